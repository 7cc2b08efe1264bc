"""Finds paths through which a command would reach the project instead of its copy.

It redirects those that it can, and refuses the command if one is left that is known to falsify its result.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.history.runs import SandboxRecord
from snapstore.lending import editable_installs
from snapstore.lending.editable_installs import EditableInstall
from snapstore.lending.linked_paths import LinkedCopies
from snapstore.lending.redirect import Redirect, other_spellings
from snapstore.notices import Notice, notice
from snapstore.objects import paths as tree_paths
from snapstore.remedies import use_option
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers import installations
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Job

_OUTPUT_PATH = "CARGO_TARGET_DIR"
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", _OUTPUT_PATH)
_MESON_STATE = "meson-private/coredata.dat"
_MOST_LINKS_NAMED = 5
_leak = partial(notice, "leads_to_project")


class ProjectPathLeaks:
    """For a workspace on this machine that is not mounted at the project's own path."""

    def __init__(
        self, project: str, workspace: str, sandbox: SandboxRecord, provider: str, program: str | None
    ) -> None:
        """Without a `program`, it is for a person who works there with an environment that we cannot set."""
        # Where a monorepo is lent, a path into any of it leads to an original.
        self._package, self._start = os.fsdecode(sandbox.package and b"/" + sandbox.package), workspace
        self._project = project = project.removesuffix(self._package)
        self._workspace = workspace = workspace.removesuffix(self._package)
        self._lent = sandbox.lent_from_root
        self._sandbox = sandbox
        self._provider = provider
        self._program = program
        self._sees_project = provider == "local"
        self._linked = LinkedCopies(project, workspace, self._lent)
        folder = os.fsencode(project)
        others = other_spellings(folder, ()) + (sandbox.lending.other_spellings if sandbox.lending else [])
        self._spellings = [project, *map(os.fsdecode, others)]
        self._redirect = Redirect([folder, *others], os.fsencode(workspace))

    def redirected(self, job: Job) -> Job:
        launch, variables = job.launch, dict(job.launch.variables)
        job = job._replace(caller_variables=self._variables)
        # PYTHONPATH is easily lost, as in `PYTHONPATH=. pytest`. That is safe only where imports then fail.
        if not self._sees_project:
            seen_at = f"{SANDBOX_ROOT}/{job.paths.below_home}" if self._provider == "bwrap" else self._start
            folders = [
                seen_at.removesuffix(self._package) + folder.removeprefix(self._workspace)
                for install in self._installs
                for folder in install.search_folders
            ]
            if folders:
                given = job.own_variables(seen_at).get("PYTHONPATH")
                variables["PYTHONPATH"] = ":".join(dict.fromkeys(filter(None, [given, *folders])))
        command = [self._path(launch.command[0], is_meant=True), *launch.command[1:]]
        return job._replace(launch=launch._replace(command=command, variables=variables))

    def check(self) -> None:
        """Raises if the command would work on the project where it means to work on its copy."""
        for leak, advice in self._harmful():
            remedy = use_option("starts the command anyway", allow_project_paths=True)
            raise InputError("unenforceable", leak.message, advice, remedy)

    def notices(self, *, is_checked: bool) -> Iterator[Notice]:
        """`is_checked` leaves out what `check` refuses."""
        if not is_checked:
            for leak, advice in self._harmful():
                yield notice(leak.kind, f"{leak.message}; {advice}", *leak.paths)
        if not self._sees_project:
            for name in self._copied_environments():
                leak, advice = _copied_environment(name)
                yield notice(leak.kind, f"{leak.message}; {advice}", name)
            return
        for path in filter(self._names_project, map(os.fsdecode, self._lent)):
            message = f"{path} names the project itself, not the run's copy; `--deps` redirects such paths"
            yield _leak(message, path)

    def _harmful(self) -> Iterator[tuple[Notice, str]]:
        """Each with what the user can do about it."""
        effect = "so tests would run against the original code"
        if not self._sees_project:
            effect = "which the sandbox cannot see"
        for environment, file, search_folders in self._installs:
            if self._sees_project or not search_folders:
                advice = "use `--dev`, under bwrap or with an ignored virtualenv inside the project"
                if self._is_in_project(environment) or is_within(environment, self._workspace):
                    advice = "`--dev` lends that virtualenv, if it is ignored"
                elif search_folders:
                    advice = f"choose an isolating provider, or {advice}"
                yield _leak(f"{file} leads Python to the project itself, {effect}", file), advice
        if self._sees_project:
            yield from self._harmful_without_isolation()

    def _harmful_without_isolation(self) -> Iterator[tuple[Notice, str]]:
        if links := self._sandbox.links_to_project:
            named = tree_paths.listed(links, _MOST_LINKS_NAMED)
            message = f"a write through a link would change the project itself: {named}"
            yield _leak(message, *links), "make such a link relative, or ignore it and lend it with `--with`"
        yield from map(_copied_environment, self._copied_environments())
        reported = {install.environment for install in self._installs}
        for found in editable_installs.environments(self._variables, self._executable):
            is_own = self._is_in_project(found) and dependencies.is_environment(os.fsencode(found))
            if is_own and found not in reported:
                message = f"installing a package would change the project's own {found}"
                yield _leak(message, found), "`--dev` lends it"
        lend_it = "`--dev` or `--with PATH` lends it"
        if (command := self._executable) and self._is_in_project(os.path.realpath(command)):
            message = f"the command {command} is the project's own file, not the run's copy"
            yield _leak(message, command), lend_it
        for name in _SEARCH_PATHS:
            for path in filter(self._is_in_project, self._variables.get(name, "").split(":")):
                if name == _OUTPUT_PATH or os.path.exists(path):
                    message = f"{name} leads to {path} in the project itself, not in the run's copy"
                    yield _leak(message, path), lend_it
        for path in map(os.fsdecode, self._lent):
            if self._is_meson_folder_of_project(path):
                message = f"{path}/{_MESON_STATE} still names the project"
                yield _leak(message, path), f"leave it out with `--exclude /{path}`, and set it up anew"

    @cached_property
    def _variables(self) -> dict[str, str]:
        """This process's environment, as the command gets it."""
        variables = {}
        for name, value in os.environ.items():
            is_meant = self._program is not None and (name == "PATH" or name in _SEARCH_PATHS)
            is_made = is_meant and name == _OUTPUT_PATH
            parts = (self._path(part, is_meant=is_meant, is_made=is_made) for part in value.split(":"))
            variables[name] = ":".join(parts)
        return variables

    @cached_property
    def _executable(self) -> str | None:
        if self._program is None:
            return None
        program = self._path(self._program, is_meant=True)
        return installations.find(program, self._variables.get("PATH", ""), self._start)

    @cached_property
    def _installs(self) -> list[EditableInstall]:
        return list(editable_installs.find(self._project, self._workspace, self._variables, self._executable))

    def _path(self, path: str, *, is_meant: bool, is_made: bool = False) -> str:
        """The workspace's version of a lent path. With --deps or `is_meant`, of any path that it has.

        `is_made` says that the command makes the path, so it need not exist.
        """
        lending = self._sandbox.lending
        # bubblewrap mounts the workspace at this machine's path only if something was lent.
        if not os.path.isabs(path) or (lending is None and self._provider == "bwrap"):
            return path
        path = self._linked.path(path, self._workspace)
        if not self._is_in_project(path):
            return path
        below = next(path.removeprefix(top) for top in self._spellings if is_within(path, top))
        is_lent = tree_paths.is_within(os.fsencode(below.strip("/")), set(self._lent))
        is_meant = is_meant or is_lent or (lending is not None and lending.has_dependencies)
        copy = self._workspace + below
        return copy if is_meant and (is_made or os.path.lexists(copy)) else path

    def _copied_environments(self) -> list[str]:
        """Those at the top of the workspace whose scripts name the project."""
        with suppress(OSError):
            names = sorted(os.listdir(self._start))
            return [name for name in names if self._names_project(f"{self._start}/{name}/bin/activate")]
        return []

    def _names_project(self, path: str) -> bool:
        with suppress(InputError):
            return self._redirect.is_needed_in(os.path.join(self._workspace, path))
        # It is too large to be a script or a settings file.
        return False

    def _is_meson_folder_of_project(self, path: str) -> bool:
        with suppress(OSError), open(os.path.join(self._workspace, path, _MESON_STATE), "rb") as file:
            state = file.read().replace(os.fsencode(self._workspace), b"")
            return any(os.fsencode(spelling) in state for spelling in self._spellings)
        return False

    def _is_in_project(self, path: str) -> bool:
        return any(is_within(path, top) for top in self._spellings) and not is_within(path, self._workspace)


def _copied_environment(name: str) -> tuple[Notice, str]:
    message = (
        f"the virtualenv {name} is not ignored, so it was copied as it is, and {name}/bin still leads to the"
        " project"
    )
    return notice("virtualenv_copied", message, name), "add it to .gitignore, and `--dev` will lend it"
