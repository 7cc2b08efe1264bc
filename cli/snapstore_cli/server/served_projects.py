"""The projects that a server offers, by the names that its routes have for them."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Container
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec import Struct

from snapstore import InputError, Project, Store
from snapstore_cli.server.saved import Saved


class _Name(Struct):
    name: str
    folder: bytes


class ServedProjects:
    def __init__(
        self,
        store: Store,
        allowed_roots: list[Path],
        report_gaps: Callable[[Project], None],
        *,
        saves_names: bool,
    ) -> None:
        """Clients may add any folder at or below `allowed_roots`, which are canonical.

        `report_gaps` tells a project of the events that this machine's hooks have lost. With
        `saves_names`, a name means one folder for every server of the store, now and later.
        """
        self.report_gaps = report_gaps
        self._store = store
        self._allowed_roots = allowed_roots
        self._by_name: dict[str, Project] = {}
        self._lock = threading.Lock()
        self._names = Saved(store, "projects", _Name) if saves_names else None

    def by_name(self) -> dict[str, Project]:
        with self._lock:
            return dict(self._by_name)

    def get(self, name: str) -> Project:
        if (project := self._by_name.get(name)) is None:
            message = f"no project {name} is served"
            raise InputError("unknown_project", message, "GET /api/v1/projects lists them")
        if os.path.realpath(project.folder) != str(project.folder):
            message = f"the way to the folder of {name} now leads through a link"
            raise InputError("folder_not_allowed", message, "put the folder back, or add it by its real path")
        return project

    def add(self, project: Project) -> str:
        """Returns its name. A folder that is served already keeps the name that it has."""
        with self._lock:
            for name, other in self._by_name.items():
                if other.folder == project.folder:
                    return name
            folder = project.folder
            name = _saved_name(self._names, folder) if self._names else _free_name(folder, self._by_name)
            self._by_name[name] = project.confined()
            return name

    def add_earlier(self) -> None:
        """Serves the folders below the allowed roots that were served before, and are still there."""
        for saved in self._names.all().values() if self._names and self._allowed_roots else ():
            if os.path.realpath(saved.folder) == saved.folder:
                with suppress(InputError):
                    self.add_for_client(os.fsdecode(saved.folder))

    def add_for_client(self, folder: str) -> str:
        if not os.path.isabs(folder):
            raise InputError("usage", f"{folder} is not an absolute path", "give one that begins with /")
        project = self._store.project(folder)
        # This comes first, so that no answer tells what exists elsewhere.
        if not any(map(project.folder.is_relative_to, self._allowed_roots)):
            roots = ", ".join(map(str, self._allowed_roots)) or "none"
            hint = f"the server was started with these roots for new projects: {roots}"
            raise InputError("folder_not_allowed", f"{folder} is not below an allowed root", hint)
        if project.folder.is_relative_to(self._store.path):
            raise InputError("inside_store", f"{folder} is part of the store", "name a project's folder")
        if not os.path.isdir(project.folder):
            raise InputError("missing_folder", f"{folder} is not an existing folder", "check the path")
        return self.add(project)


def _free_name(folder: Path, taken: Container[str]) -> str:
    stem = re.sub(r"[^\w.-]|^\.", "_", folder.name, flags=re.ASCII) or "project"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def _saved_name(names: Saved[_Name], folder: Path) -> str:
    key = hashlib.sha256(bytes(folder)).hexdigest()
    with names.locked():
        if (saved := names.get(key)) is None:
            saved = _Name(_free_name(folder, {each.name for each in names.all().values()}), bytes(folder))
            names.put(key, saved)
    return saved.name
