"""What of the table this machine has, for one project and one caller's environment."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers import installations
from snapstore.sandbox.toolchains import project_files, settings
from snapstore.sandbox.toolchains.table import (
    ECOSYSTEMS,
    WITH_LOGINS,
    Cache,
    Ecosystem,
    Manager,
    Settings,
    located,
)


class Folder(NamedTuple):
    """A cache or an environment of the user's."""

    path: str
    usual_place: str
    """Below a home in which no variable or setting moves it."""
    kind: Cache = Cache("")
    variable: str = ""
    """It names this very cache, or the folder that holds this environment."""
    made_for: str = ""
    """For an environment, the folder of the project that uses it."""


class Inventory:
    def __init__(self, project: str, variables: Mapping[str, str], exposed: Iterable[str] = ()) -> None:
        """No link is followed that lies in the project, or in a folder of `exposed`."""
        self._exposed = [project, *exposed]
        self._project, self._home = project, loading.home()
        self._locations = dict(variables)
        self._caller = variables
        self._search_path = variables.get("PATH", "")
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}
        """The settings, by their paths below the run's home."""
        self.managers: list[Manager] = []
        self.toolchains: list[str] = []
        """The parts of version managers."""
        self.prefixes: list[str] = []
        """Installations that need not be on the PATH."""
        self.caches: list[Folder] = []
        self.environments: list[Folder] = []

    def add_ecosystems(self, start: str, program: str) -> None:
        """Those that the project uses, and that of the command, which starts in the folder `start`."""
        found = project_files.manifest_folders(self._project, start)
        if conda := self._caller.get("CONDA_EXE") or installations.find("conda", self._search_path, "/"):
            self._locations["CONDA_ROOT"] = os.path.dirname(os.path.dirname(conda))
        for name, ecosystem in ECOSYSTEMS.items():
            if name in found or os.path.basename(program) in ecosystem.programs.split():
                self._add_ecosystem(ecosystem, found.get(name, []))

    def add_python(self) -> None:
        if folders := project_files.manifest_folders(self._project, self._project).get("Python"):
            self._add_ecosystem(ECOSYSTEMS["Python"], folders)

    def _add_ecosystem(self, ecosystem: Ecosystem, folders: list[str]) -> None:
        self._add_settings(ecosystem.settings, ecosystem.variables)
        for cache in ecosystem.caches:
            found = (each for each in self._matching(cache.path) if not self._holds_logins(each[0]))
            self.caches += (Folder(path, place, cache, _variable(cache.path)) for path, place in found)
        for template in ecosystem.environments:
            for shelf, place in self._matching(template):
                for path, folder in project_files.environments_in(glob.escape(shelf), folders):
                    if not self._is_users(path):
                        continue
                    usual_place = os.path.join(place, os.path.basename(path))
                    self.environments.append(
                        Folder(path, usual_place, variable=_variable(template), made_for=folder)
                    )
        for template in ecosystem.installations:
            for name in project_files.conda_names(folders) if "{name}" in template else [""]:
                self.prefixes += (path for path, _ in self._matching(template.format(name=name)))

    def _matching(self, template: str) -> Iterator[tuple[str, str]]:
        """The folders that exist, each with its usual place."""
        first, _, rest = template.partition("/")
        if top := self._located(first):
            for path in glob.glob(rest, root_dir=top) if rest else [""]:
                if os.path.isdir(whole := os.path.normpath(os.path.join(top, path))) and self._is_users(
                    whole
                ):
                    yield whole, os.path.normpath(os.path.join(located(first, "", {}), path))

    def _is_users(self, path: str) -> bool:
        return not installations.may_be_planted(path, self._exposed)

    def _holds_logins(self, folder: str) -> bool:
        real = os.path.realpath(folder)
        return any(is_within(place, real) for place in self._with_logins)

    @cached_property
    def _with_logins(self) -> list[str]:
        return [os.path.realpath(self._located(template)) for template in WITH_LOGINS.split()]

    def _located(self, template: str) -> str:
        return located(template, self._home, self._locations)

    def add_managers(self) -> None:
        entries = [os.path.normpath(entry) for entry in self._search_path.split(":")]
        for manager in (manager for each in ECOSYSTEMS.values() for manager in each.managers):
            root = self._located(f"${manager.root}")
            if (
                (root and self._locations.get(manager.root))
                or (root and any(is_within(entry, root) for entry in entries))
                or (manager.program and installations.find(manager.program, self._search_path, "/"))
            ):
                self._add_manager(manager, root)

    def _add_manager(self, manager: Manager, root: str) -> None:
        names = (
            name.format(MISE_ENV=glob.escape(environment))
            for name in manager.version_files.split()
            for environment in reversed(self._caller.get("MISE_ENV", "").split(","))
        )
        self.managers.append(manager._replace(version_files=" ".join(dict.fromkeys(names))))
        self._add_settings(manager.settings, manager.variables)
        self.variables |= manager.given
        if not os.path.isdir(root):
            return
        self.variables.setdefault(manager.root, os.path.normpath(root))
        parts = manager.shared_parts if manager.shared_parts and self._holds_logins(root) else manager.parts
        found = (name for pattern in parts.split() for name in glob.glob(pattern, root_dir=root))
        self.toolchains += filter(self._is_users, (os.path.normpath(f"{root}/{name}") for name in found))
        if not manager.parts:
            self.prefixes.append(root)
            # Activating a conda environment sets these for its compilers and libraries.
            inside = (item for item in self._caller.items() if item[1].startswith(root + "/"))
            self.variables |= {name: value for name, value in inside if name not in ("PATH", "OLDPWD", "_")}

    def _add_settings(self, files: Iterable[Settings], variables: str) -> None:
        passed = {name: value for name, value in self._caller.items() if settings.is_among(name, variables)}
        for file in files:
            keeps = partial(settings.is_among, patterns=file.keys)
            text, values = settings.filtered(os.path.join(self._project, self._located(file.path)), keeps)
            for key in file.locations.keys() & values.keys():
                value = values[key].replace("${user.home}", "~").replace("${HOME}", "~")
                self._locations.setdefault(file.locations[key], os.path.expanduser(value))
            if file.are_variables:
                passed = {key: value for key, value in values.items() if keeps(key)} | passed
            elif text:
                self.files[located(file.path, "", {})] = text
        self.variables |= {name: settings.without_login(value) for name, value in passed.items()}


def _variable(template: str) -> str:
    return template[1:] if template[1:].isidentifier() else ""
