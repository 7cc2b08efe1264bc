"""The provider `bwrap`: bubblewrap's namespaces around the workspace."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

from snapstore.errors import MachineError
from snapstore.sandbox import home
from snapstore.sandbox.policy.model import Policy, Sourced, is_within
from snapstore.sandbox.providers import (
    bubblewrap_process,
    home_lending,
    host_needs,
    mount_points,
    mounts,
    pnpm_store,
)
from snapstore.sandbox.providers.host_network import HostNetwork
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Ended, Job, limits_summary
from snapstore.sandbox.providers.mounts import Mount

# Without a user namespace and the dropped capabilities, root would stay root inside.
_ALWAYS = (
    *("--unshare-user", "--cap-drop", "ALL"),
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--new-session"),
)
_TRIAL_SECONDS = 10
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

_known_to_work: set[str] = set()


class Bubblewrap:
    def __init__(self) -> None:
        self._program = shutil.which("bwrap")

    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        if policy.type.value == "insecure_none" and policy.required_isolation is not None:
            yield Sourced("isolation with the type insecure_none", policy.required_isolation)

    def why_unpublishable(self, policy: Policy) -> str | None:
        return None

    def check_working(self) -> None:
        if self._program is None:
            if sys.platform != "linux":
                raise MachineError("provider_down", "bwrap runs only on Linux", "choose another provider")
            hint = "install the package bubblewrap, as with `apt install bubblewrap`"
            raise MachineError("provider_down", "bwrap is not installed", hint)
        if self._program in _known_to_work:
            return
        view = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        trial = [self._program, *_ALWAYS, "--unshare-net", *view, "--", "/bin/sh", "-c", ":"]
        try:
            done = subprocess.run(
                trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_SECONDS
            )
            problem = done.returncode and (os.fsdecode(done.stderr).strip() or f"exit {done.returncode}")
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem:
            hint = _how_to_allow_namespaces()
            raise MachineError("provider_down", f"bwrap does not work here ({problem})", hint)
        _known_to_work.add(self._program)

    def summary(self, policy: Policy) -> str:
        return limits_summary(policy)

    def execute(self, job: Job) -> Ended:
        self.check_working()
        assert self._program is not None
        with (
            host_needs.temporary_folder(job.paths) as temporary,
            HostNetwork(job.policy, job.paths.overlays) as network,
        ):
            job = job._replace(policy=network.policy, paths=job.paths._replace(temporary=temporary))
            job, planned, variables, options = _planned(job)
            options += [] if network.is_shared else ["--unshare-net"]
            with mount_points.prepared(planned, job.paths.overlays):
                kept = list(_capabilities(job).values())
                return bubblewrap_process.run(self._program, options, variables, kept, job, network.starter)


def _capabilities(job: Job) -> dict[str, int]:
    """Those that its commands keep, with their numbers."""
    if os.geteuid() == 0 and _writes_only_in_store(job.policy, job.paths.workspace, job.paths.places.store):
        # Without it, Linux does not let root be root in a further user namespace.
        return {"CAP_SETFCAP": 31}
    return {}


def _planned(job: Job) -> tuple[Job, dict[str, Mount], dict[str, str], list[str]]:
    """The job with the home's overlays, the mounts, the variables, and the options but for the network."""
    workspace = os.path.join(SANDBOX_ROOT, job.paths.below_home)
    needs = host_needs.of(job, workspace)
    lent = home_lending.with_mounts(job, needs)
    job = job._replace(paths=job.paths._replace(overlays=(*job.paths.overlays, *lent.overlays)))
    variables = lent.variables | needs.variables
    if store := pnpm_store.of_project(job.paths):
        variables = pnpm_store.variables_for(store) | variables
    planned = mounts.plan(job.policy, job.paths, lent.readable, [store] if store else [], lent.view)
    for number, (place, text) in enumerate(lent.files.items()):
        if not mounts.around(planned, place).is_granted:
            home.put_file(job.paths.temporary, f"file-{number}", os.fsencode(text))
            planned[place] = Mount("bind", os.path.join(job.paths.temporary, f"file-{number}"))
    if job.policy.build_cache.value:
        os.makedirs(job.paths.build_cache, 0o700, exist_ok=True)
        place = mounts.BUILD_CACHE if mounts.BUILD_CACHE in planned else job.paths.build_cache
        variables = home.cache_variables(place) | variables
    for folder in (mount.source for mount in planned.values() if mount.kind == "empty" and mount.source):
        os.mkdir(folder)
        os.chmod(folder, 0o1777)
    options = [*_ALWAYS, *_mount_options(planned), "--chdir", variables["PWD"]]
    options += [word for name in _capabilities(job) for word in ("--cap-add", name)]
    for name, value in variables.items():
        options += ["--setenv", name, value]
    return job, planned, variables, options


def allows_nesting(policy: Policy, workspace: str, store: str) -> bool:
    """Whether a command can start bubblewrap itself. Ubuntu's AppArmor profile forbids that."""
    return not _apparmor_restricts() and (
        os.geteuid() != 0 or _writes_only_in_store(policy, workspace, store)
    )


def _writes_only_in_store(policy: Policy, workspace: str, store: str) -> bool:
    """Capabilities that root gives a file hold on the host too, so no other user may be able to reach it."""
    has_more = policy.writable or policy.build_cache.value or policy.type.value == "insecure_none"
    return not has_more and is_within(workspace, store)


def _apparmor_restricts() -> bool:
    with suppress(OSError), open(_APPARMOR_SWITCH) as switch:
        return switch.read().strip() == "1"
    return False


def _how_to_allow_namespaces() -> str:
    if _apparmor_restricts():
        return (
            "AppArmor restricts user namespaces here. Allow them for bwrap with the profile "
            "bwrap-userns-restrict: `sudo apt install apparmor-profiles && sudo cp "
            "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
            "sudo systemctl reload apparmor`"
        )
    return (
        "bwrap needs user namespaces: check that `sysctl user.max_user_namespaces` is not 0 and, "
        "inside a container, that its seccomp profile allows them"
    )


def _mount_options(planned: dict[str, Mount]) -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev")
    for place, mount in planned.items():
        if mount.kind == "empty" and not mount.source:
            yield from ("--tmpfs", place)
        elif mount.kind == "link":
            # Within a folder of the host, `mount_points` has made it.
            if mounts.around(planned, place).kind == "empty":
                yield from ("--symlink", mount.source, place)
        else:
            yield from ("--bind" if mount.writable else "--ro-bind", mount.source, place)
    # These come last, since the mounts inside them needed their folders made.
    sealed = [place for place, mount in planned.items() if mount.kind == "empty" and not mount.writable]
    for place in (*sealed, "/dev", "/"):
        yield from ("--remount-ro", place)
