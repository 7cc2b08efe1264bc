"""The provider `bwrap`: bubblewrap's namespaces around the workspace."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from snapstore.errors import MachineError
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.remedies import use_option
from snapstore.sandbox import home
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import Policy, Sourced, is_within
from snapstore.sandbox.process.supervision import cannot_start
from snapstore.sandbox.providers import bubblewrap_process, installations, mount_points, mounts, overlays
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Ended, Job, SandboxPaths, network_summary
from snapstore.sandbox.providers.mounts import Mount

# Without a user namespace and the dropped capabilities, root would stay root inside.
_ALWAYS = (
    *("--unshare-user", "--cap-drop", "ALL"),
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--new-session"),
)
_OF_THIS_MACHINE = ("PATH", "USER", "LOGNAME", "SHELL", "PYENV_VERSION", "VIRTUAL_ENV")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
_PNPM_STORE = rb"""(?m)^\s*"?storeDir"?: *["']?(/[^\0\n"']*)/v\d+["']?,?$"""
_TRIAL_SECONDS = 10
_USE_DOCKER = use_option("isolates the command in a container", provider="docker", image=...)
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

_known_to_work: set[str] = set()


class Bubblewrap:
    def __init__(self) -> None:
        self._program = shutil.which("bwrap")

    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        if policy.type.value == "insecure_none" and policy.required_isolation is not None:
            yield Sourced("isolation with the type insecure_none", policy.required_isolation)

    def check_working(self) -> None:
        if self._program is None:
            if sys.platform != "linux":
                raise MachineError("provider_down", "bwrap runs only on Linux", _USE_DOCKER)
            hint = "install the package bubblewrap, as with `apt install bubblewrap`"
            raise MachineError("provider_down", "bwrap is not installed", hint, _USE_DOCKER)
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
            raise MachineError("provider_down", f"bwrap does not work here ({problem})", hint, _USE_DOCKER)
        _known_to_work.add(self._program)

    def summary(self, policy: Policy) -> str:
        parts = {
            "workspace_readonly": ["the workspace is read-only"],
            "workspace_readwrite": ["writes stay in the workspace"],
            "insecure_none": ["all is open, but the store is hidden and the project read-only"],
        }[policy.type.value]
        for grants, kind in ((policy.writable, "writable"), (policy.read_only, "read-only")):
            if grants:
                parts.append(f"{len(grants)} more {kind} {'path' if len(grants) == 1 else 'paths'}")
        if policy.no_temporary_writes.value:
            parts.append("no temporary files")
        return ", ".join([*parts, network_summary(policy)])

    def execute(self, job: Job) -> Ended:
        self.check_working()
        assert self._program is not None
        variables = _variables(job)
        programs = _needed_paths(job, variables.get("PATH", os.defpath))
        if rustup := _rustup_home(job):
            variables = {"RUSTUP_HOME": rustup} | variables
            programs.append(rustup)
        if store := _pnpm_store(job.paths):
            variables = {"npm_config_store_dir": store, "pnpm_config_store_dir": store} | variables
        planned = mounts.plan(job.policy, job.paths, programs, [store] if store else [])
        if job.policy.build_cache.value:
            os.makedirs(job.paths.build_cache, 0o700, exist_ok=True)
            place = mounts.BUILD_CACHE if mounts.BUILD_CACHE in planned else job.paths.build_cache
            variables = home.cache_variables(place) | variables
        options = [*_ALWAYS, *_mount_options(planned), "--chdir", variables["PWD"]]
        options += [] if job.policy.network.is_open else ["--unshare-net"]
        for name, value in variables.items():
            options += ["--setenv", name, value]
        with mount_points.prepared(planned, job.paths.overlays):
            return bubblewrap_process.run(self._program, options, job)


def _how_to_allow_namespaces() -> str:
    with suppress(OSError), open(_APPARMOR_SWITCH) as switch:
        if switch.read().strip() == "1":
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


def _variables(job: Job) -> dict[str, str]:
    variables = {**job.harmless_variables(*_OF_THIS_MACHINE), "HOME": SANDBOX_ROOT}
    network = job.policy.network
    if network.is_open:
        # The machine's own proxy may be the only way out, but a password for it is not harmless.
        proxies = job.harmless_variables(*_PROXY_VARIABLES, "NO_PROXY", "no_proxy")
        variables |= {name: value for name, value in proxies.items() if "@" not in value}
    elif not network.is_blocked:
        from snapstore.sandbox.network.proxy import PORT

        variables |= dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PORT}")
        variables["NODE_USE_ENV_PROXY"] = "1"
    user_base = os.path.join(loading.home(), ".local")
    program = installations.find(job.launch.command[0], variables.get("PATH", ""), job.paths.workspace)
    if program and os.path.dirname(os.path.realpath(program)) == os.path.realpath(f"{user_base}/bin"):
        # Python looks for what `pip install --user` put there below $HOME, which is another folder now.
        variables["PYTHONUSERBASE"] = user_base
    variables |= job.own_variables(os.path.join(SANDBOX_ROOT, job.paths.below_home))
    if job.paths.at_project_path:
        variables["PWD"] = os.path.normpath(os.path.join(job.paths.places.project, job.launch.folder))
    return variables


def _rustup_home(job: Job) -> str | None:
    """The `cargo` on the PATH only starts a toolchain that it looks for below the home."""
    rustup = job.caller_variables.get("RUSTUP_HOME") or os.path.join(loading.home(), ".rustup")
    if (job.paths.at_project_path or job.paths.lent) and os.path.isdir(rustup):
        return rustup if installations.find("rustup", job.caller_variables.get("PATH", ""), "/") else None
    return None


def _pnpm_store(paths: SandboxPaths) -> str | None:
    """pnpm refuses to add to lent packages that came from a store at another path."""
    for path in paths.lent:
        if os.path.basename(path) == "node_modules":
            state = read_outside_file(os.fsencode(os.path.join(paths.places.project, path, ".modules.yaml")))
            if found := re.search(_PNPM_STORE, state):
                return os.path.normpath(os.fsdecode(found[1]))
    return None


def _needed_paths(job: Job, search_path: str) -> list[str]:
    paths, name = job.paths, job.launch.command[0]
    folder = os.path.join(paths.workspace, job.launch.folder)
    layers = [item.lower for item in paths.overlays if item.upper == paths.workspace]
    on_host = partial(_on_host, paths)
    needed = installations.Installations(search_path, [paths.workspace, *layers], on_host)
    for path in paths.lent:
        needed.add_environment(os.path.join(paths.places.project, path))
    # Only a missing program is judged here, and one that may exist only inside the sandbox is not.
    is_inside = name.startswith((SANDBOX_ROOT, "..")) or SANDBOX_ROOT in search_path
    if program := needed.find(name, folder):
        needed.add_program(program, folder)
        for interpreter in installations.interpreter_of(program)[:1]:
            exists = os.path.exists(on_host(os.path.join(folder, interpreter)))
            if not exists and not interpreter.startswith(SANDBOX_ROOT):
                raise cannot_start(name, f"its interpreter {interpreter} does not exist")
    elif not is_inside and not os.path.islink(on_host(os.path.join(folder, name))):
        cause = "there is no such executable file" if "/" in name else "it is not on the PATH"
        raise cannot_start(name, cause)
    return needed.paths


def _on_host(paths: SandboxPaths, path: str) -> str:
    """The file that the sandbox will find at `path`, with the workspace and its overlays in place."""
    if not (paths.at_project_path or paths.overlays):
        return path
    path = os.path.normpath(path)
    for spelling in (paths.places.project, *paths.other_spellings) if paths.at_project_path else ():
        if is_within(path, spelling):
            path = paths.workspace + path.removeprefix(spelling)
            break
    return overlays.on_host(paths.overlays, path)


def _mount_options(planned: dict[str, Mount]) -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev")
    for place, mount in planned.items():
        if mount.kind == "empty":
            yield from ("--tmpfs", place)
        elif mount.kind == "link":
            yield from ("--symlink", mount.source, place)
        else:
            yield from ("--bind" if mount.writable else "--ro-bind", mount.source, place)
    # These come last, since the mounts inside them needed their folders made.
    sealed = [place for place, mount in planned.items() if mount.kind == "empty" and not mount.writable]
    for place in (*sealed, "/dev", "/"):
        yield from ("--remount-ro", place)
