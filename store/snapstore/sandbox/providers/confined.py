"""What `landlock` and `seatbelt` share. They mount nothing, so the command sees the real paths."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from snapstore.sandbox import home, proof
from snapstore.sandbox.policy.model import Policy, Sourced
from snapstore.sandbox.process.isolated import IsolatedCommand
from snapstore.sandbox.process.supervised import command_plan, run_supervised
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers import home_lending, host_needs, mounts, pnpm_store
from snapstore.sandbox.providers.interface import Ended, Job, limits_summary
from snapstore.sandbox.providers.local import unshared_variables
from snapstore.sandbox.providers.mounts import Access


class Limits(NamedTuple):
    job: Job
    access: dict[str, Access]
    """By real path. The innermost counts, and comes last."""
    scratch: str
    """A folder that the command cannot reach itself."""


class Confinement(NamedTuple):
    """It serves all commands of one sandbox, so no path is looked up again once a command could change it."""

    plan: Callable[[Launch, list[int]], dict[str, object]]
    """For the supervisor of a command with those streams."""
    inherited: tuple[int, ...] = ()


class Confined(ABC):
    system_paths: tuple[str, ...] = ()
    """What programs need to read on this system, beside the usual folders."""

    @abstractmethod
    def version(self) -> str:
        """All on which it depends whether the limits hold. Raises a MachineError if it is not there."""

    @abstractmethod
    def confinement(self, limits: Limits, stack: ExitStack) -> Confinement: ...

    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        if policy.type.value == "insecure_none" and policy.required_isolation is not None:
            yield Sourced("isolation with the type insecure_none", policy.required_isolation)
        if not policy.writes_workspace:
            yield Sourced("a read-only workspace", policy.type.origin)
        for grant in (*policy.read_only, *policy.writable):
            if not os.path.isabs(grant.place):
                yield Sourced(f"the path {grant.place} relative to the workspace", grant.origin)

    def why_unpublishable(self, policy: Policy) -> str | None:
        return None if policy.network.is_open else "with a restricted network, it lets no server start"

    def check_working(self) -> None:
        proof.require(self, type(self).__name__.lower(), self.version())

    def summary(self, policy: Policy) -> str:
        return limits_summary(policy)

    def execute(self, job: Job) -> Ended:
        paths, policy = job.paths, job.policy
        needs = host_needs.of(job, paths.workspace)
        lent = home_lending.without_mounts(job, needs)
        variables = lent.variables | needs.variables
        access = mounts.host_access(policy, paths, [*self.system_paths, *lent.readable])
        access |= {folder: "read" for _, folder in paths.borrowed_objects if folder not in access}
        access |= dict.fromkeys((paths.home, paths.workspace), "write")
        if policy.build_cache.value:
            os.makedirs(paths.build_cache, 0o700, exist_ok=True)
            access[paths.build_cache] = "write"
            variables = home.cache_variables(paths.build_cache) | variables
        own_store = variables.get("npm_config_store_dir", f"{paths.home}/.local/share/pnpm/store")
        variables |= pnpm_store.redirect(paths, own_store)
        with ExitStack() as stack:
            scratch = stack.enter_context(host_needs.temporary_folder(paths))
            os.mkdir(temporary := os.path.join(scratch, "t"))
            access[temporary] = "read" if policy.no_temporary_writes.value else "write"
            java = variables.pop("JAVA_TOOL_OPTIONS", "")
            variables = _own_folders(paths.home, temporary, java) | unshared_variables(paths, {}) | variables
            confinement = self.confinement(Limits(job, access, scratch), stack)
            proxy = None
            if policy.network.gates and not policy.network.is_blocked:
                from snapstore.sandbox.network.proxy import Proxy

                proxy = stack.enter_context(closing(Proxy(policy.network.gates)))
            take = proxy.take if proxy else lambda connection: connection.close()

            def run(launch: Launch, started: Callable[[int], None] = lambda _: None) -> int:
                with IsolatedCommand(launch) as isolated:
                    plan = command_plan(launch, job.variables_beside(variables, launch))
                    plan |= confinement.plan(launch, isolated.streams)
                    return run_supervised(launch, isolated, plan, confinement.inherited, started, take)

            if job.publisher:
                job.publisher.serve(None)
            with job.sharing(run):
                code = run(job.launch, job.started)
            return Ended(code, proxy.refused if proxy else ())


def _own_folders(own_home: str, temporary: str, java_options: str) -> dict[str, str]:
    """tmux and Java ignore TMPDIR, and Java ignores HOME too."""
    java = shlex.join([f"-Djava.io.tmpdir={temporary}", f"-Duser.home={own_home}"])
    return {
        "TMPDIR": temporary,
        "TMUX_TMPDIR": temporary,
        "JAVA_TOOL_OPTIONS": f"{java} {java_options}".strip(),
    }
