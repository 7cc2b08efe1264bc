"""The provider `local`: the command works on a copy, and nothing confines it."""

import os
from collections.abc import Iterator, Mapping

from snapstore.sandbox import home
from snapstore.sandbox.policy.model import Policy, Sourced
from snapstore.sandbox.process.isolated import IsolatedCommand
from snapstore.sandbox.process.process_group import run_in_group
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers import home_lending
from snapstore.sandbox.providers.interface import Ended, Job, SandboxPaths

# Variables that would lead Git in the workspace to the repository of whoever started the run.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_PNPM_IMPORT_METHOD = ("npm_config_package_import_method", "pnpm_config_package_import_method")


class Local:
    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        network = policy.network
        if policy.required_isolation is not None:
            yield Sourced("isolation", policy.required_isolation)
        if not policy.writes_workspace:
            yield Sourced("a read-only workspace", policy.type.origin)
        if policy.type.value != "insecure_none":
            yield from (Sourced("a read-only path", grant.origin) for grant in policy.read_only)
        if policy.no_temporary_writes.value:
            yield Sourced("a ban on temporary files", policy.no_temporary_writes.origin)
        if network.mode.value != "allow_all":
            yield Sourced(f"the network mode {network.mode.value}", network.mode.origin)
        if network.hosts is not None:
            yield Sourced("a list of hosts", network.hosts.origin)

    def why_unpublishable(self, policy: Policy) -> str | None:
        return None

    def check_working(self) -> None:
        """It needs nothing of the machine."""

    def summary(self, policy: Policy) -> str:
        return "the command works on a copy, but nothing isolates it from this machine"

    def execute(self, job: Job) -> Ended:
        paths = job.paths
        environment = {key: value for key, value in job.caller_variables.items() if key not in _GIT_LOCATIONS}
        environment |= unshared_variables(paths, environment)
        if job.policy.needs_own_home:
            # Otherwise the command would find, and change, the originals.
            moved = job.policy.agent.preset.moved_by if job.policy.agent else {}
            environment = {k: v for k, v in environment.items() if not _is_xdg_home(k) and k not in moved}
            environment["HOME"] = paths.home
        if job.policy.build_cache.value:
            environment |= home.cache_variables(paths.build_cache)
        environment |= home_lending.without_isolation(job)
        environment |= job.own_variables(paths.workspace)

        def run_second(launch: Launch) -> int:
            from snapstore.sandbox.process.supervised import command_plan, run_supervised

            plan = command_plan(launch, job.variables_beside(environment, launch))
            with IsolatedCommand(launch) as isolated:
                return run_supervised(launch, isolated, plan)

        if job.publisher:
            job.publisher.serve(None)
        with job.sharing(run_second):
            return Ended(run_in_group(job.launch, environment["PWD"], environment, job.started))


def unshared_variables(paths: SandboxPaths, present: Mapping[str, str]) -> dict[str, str]:
    """They keep tools in a workspace that lies at its real path from reaching what is around it."""
    ceilings = [os.path.dirname(paths.workspace_root), present.get("GIT_CEILING_DIRECTORIES", "")]
    variables = {"GIT_CEILING_DIRECTORIES": ":".join(filter(None, ceilings))}
    if paths.lent:
        # These tools would link to the files of their caches, which the project's own packages share.
        variables["UV_LINK_MODE"] = "copy"
        if any(os.path.exists(os.path.join(paths.workspace, path, ".pnpm")) for path in paths.lent):
            variables |= dict.fromkeys(_PNPM_IMPORT_METHOD, "clone-or-copy")
    return variables


def _is_xdg_home(variable: str) -> bool:
    return variable.startswith("XDG_") and variable.endswith("_HOME")
