"""Finds paths through which a command would reach the project instead of its copy, and redirects them."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.history.runs import SandboxRecord
from snapstore.lending.redirect import Redirect, other_spellings
from snapstore.notices import Notice, notice
from snapstore.objects import paths as tree_paths
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers import installations

_SITE_PACKAGES = "lib/python*/site-packages"
_EDITABLE_INSTALLS = ("*.pth", "*.egg-link", "__editable__*.py", "_*_editable.py")
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "CARGO_TARGET_DIR")
_MOST_LINKS_NAMED = 5
_leak = partial(notice, "leads_to_project")


class ProjectPathLeaks:
    """For a workspace on this machine that is not mounted at the project's own path."""

    def __init__(self, project: str, workspace: str, sandbox: SandboxRecord) -> None:
        self._project = project
        self._workspace = workspace
        self._sandbox = sandbox
        folder = os.fsencode(project)
        others = other_spellings(folder, ()) + (sandbox.lending.other_spellings if sandbox.lending else [])
        self._spellings = [project, *map(os.fsdecode, others)]
        self._redirect = Redirect([folder, *others], os.fsencode(workspace))

    def variables(self) -> Mapping[str, str]:
        """This process's environment, with lent paths (with --deps, all project paths) redirected."""
        if self._sandbox.lending is None:
            return os.environ
        return {name: ":".join(map(self.redirected, value.split(":"))) for name, value in os.environ.items()}

    def redirected(self, path: str) -> str:
        lending = self._sandbox.lending
        if lending is None or not self._is_in_project(path):
            return path
        below = next(path.removeprefix(top) for top in self._spellings if is_within(path, top))
        is_lent = tree_paths.is_within(os.fsencode(below.strip("/")), set(self._sandbox.extras))
        is_meant = lending.has_dependencies or is_lent
        return self._workspace + below if is_meant and os.path.lexists(self._workspace + below) else path

    def notices(self, program: str | None, *, is_confined: bool) -> Iterator[Notice]:
        """`is_confined` means that the command cannot see the project, so a path into it fails."""
        variables = self.variables()
        found = program and installations.find(
            self.redirected(program), variables.get("PATH", ""), self._workspace
        )
        copied = self._copied_environments()
        for name in copied:
            message = (
                f"the virtualenv {name} is not ignored, so it was copied as it is, and {name}/bin still"
                " leads to the project; add it to .gitignore, and `--dev` will lend it"
            )
            yield notice("virtualenv_copied", message, name)
        reported = {os.path.join(top, name) for top in (self._project, self._workspace) for name in copied}
        for environment in _environments(variables, found):
            if environment not in reported:
                yield from self._python_notices(environment, is_confined)
        if is_confined:
            return
        if found and self._is_in_project(os.path.realpath(found)):
            yield _leak(f"the command {found} is the project's own file, not the run's copy", found)
        for name in _SEARCH_PATHS:
            for path in filter(self._is_in_project, variables.get(name, "").split(":")):
                yield _leak(f"{name} leads to {path} in the project itself, not in the run's copy", path)
        links = self._sandbox.links_to_project
        for link in map(os.fsdecode, links[:_MOST_LINKS_NAMED]):
            effect = "so a write through it changes the original"
            yield _leak(f"the link {link} leads to the project itself, {effect}", link)
        if more := links[_MOST_LINKS_NAMED:]:
            yield _leak(f"{len(more):,} more links lead to the project itself", *more)
        for path in map(os.fsdecode, self._sandbox.extras):
            yield from self._lent_notices(path)

    def _copied_environments(self) -> list[str]:
        """Those at the top of the workspace whose scripts name the project."""
        with suppress(OSError):
            return sorted(
                name for name in os.listdir(self._workspace) if self._names_project(f"{name}/bin/activate")
            )
        return []

    def _names_project(self, path: str) -> bool:
        with suppress(InputError):
            return self._redirect.is_needed_in(os.path.join(self._workspace, path))
        # It is too large to be a script or a settings file.
        return False

    def _lent_notices(self, path: str) -> Iterator[Notice]:
        lent = os.path.join(self._workspace, path)
        target = os.path.realpath(lent)
        if os.path.islink(lent) and os.path.isdir(lent) and not is_within(target, self._workspace):
            yield _leak(f"{path} is a link to {target}, which the run shares with the project", path)
        elif self._names_project(path):
            message = f"{path} names the project itself, not the run's copy; `--deps` redirects such paths"
            yield _leak(message, path)
        elif os.path.exists(os.path.join(lent, "meson-private")):
            message = f"{path}/meson-private/coredata.dat still names the project"
            yield _leak(f"{message}; set that build folder up anew", path)

    def _python_notices(self, environment: str, is_confined: bool) -> Iterator[Notice]:
        is_inside = self._is_in_project(environment)
        remedy = "use `--dev` under bwrap, or a virtualenv inside the project"
        if is_inside:
            remedy = "`--dev` lends that virtualenv"
        effect = (
            "which the sandbox cannot see" if is_confined else "so tests would run against the original code"
        )
        folder, workspace = os.fsencode(self._project), os.fsencode(self._workspace)
        redirect = Redirect([folder, *other_spellings(folder, [os.fsencode(environment)])], workspace)
        installs = (
            file
            for pattern in _EDITABLE_INSTALLS
            for file in sorted(glob.glob(os.path.join(glob.escape(environment), _SITE_PACKAGES, pattern)))
            if redirect.is_needed_in(file)
        )
        if file := next(installs, None):
            yield _leak(f"{file} leads Python to the project itself, {effect}; {remedy}", file)
        elif is_inside and not is_confined and dependencies.is_environment(os.fsencode(environment)):
            message = f"installing a package would change the project's own {environment}; {remedy}"
            yield _leak(message, environment)

    def _is_in_project(self, path: str) -> bool:
        return any(is_within(path, top) for top in self._spellings) and not is_within(path, self._workspace)


def _environments(variables: Mapping[str, str], program: str | None) -> list[str]:
    """The Python installations that a command is likely to use."""
    search_path = variables.get("PATH", "")
    programs = [program, *(installations.find(name, search_path, "/") for name in ("python", "python3"))]
    prefixes = [variables.get("VIRTUAL_ENV"), os.path.expanduser("~/.local")]
    for folder in (os.path.dirname(path) for path in programs if path):
        parent, name = os.path.split(folder)
        prefixes += (
            glob.glob(os.path.join(glob.escape(parent), "versions/*")) if name == "shims" else [parent]
        )
    return list(dict.fromkeys(os.path.realpath(prefix) for prefix in prefixes if prefix))
