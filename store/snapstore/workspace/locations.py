"""The folders below the store's `workspaces`.

A location is `ID/NAME`: the sandbox's home, and in it the workspace, named like the project's folder.
An id that begins with a provider's name stands for a guest there, and holds only that guest's record.
A location that neither a run nor the pool names is garbage, so a crash leaks nothing for good.
"""

import os

from snapstore.folder.ignore.repositories import enclosing_work_tree
from snapstore.folder.roots import open_root
from snapstore.history.projects import ProjectRef
from snapstore.objects.layout import Layout

_BARRIER = "This file keeps Git, run in a workspace below, from finding a repository above the store.\n"


def id_of(location: str) -> str:
    return location.partition("/")[0]


def provider_of(location: str) -> str | None:
    return id_of(location).rpartition("-")[0] or None


def workspace_path(layout: Layout, location: str) -> bytes:
    return os.fsencode(os.path.join(layout.workspaces, location))


def home_path(layout: Layout, location: str) -> bytes:
    return workspace_path(layout, id_of(location))


def ids_on_disk(layout: Layout) -> set[str]:
    return set(os.listdir(layout.workspaces)) - {".git"} if os.path.isdir(layout.workspaces) else set()


def create(layout: Layout, project: ProjectRef, guest_provider: str | None = None) -> str:
    name = os.path.basename(project.folder).decode(errors="replace")[:60]
    if not name or name.lower().startswith(".git"):
        name = "project"
    location = f"{os.urandom(5).hex()}/{name}"
    if guest_provider is not None:
        location = f"{guest_provider}-{location}"
    os.makedirs(home_path(layout, location) if guest_provider else workspace_path(layout, location))
    return location


def remove(layout: Layout, location: str) -> None:
    from snapstore.folder.write.removal import remove_path

    with open_root(os.fsencode(layout.workspaces)) as workspaces:
        remove_path(workspaces, os.fsencode(id_of(location)))


def fence_off_git(layout: Layout) -> None:
    """Git gives up its search for a repository at a `.git` file that it cannot understand."""
    if enclosing_work_tree(os.fsencode(layout.root)) is not None:
        with open(os.path.join(layout.workspaces, ".git"), "w") as barrier:
            barrier.write(_BARRIER)
