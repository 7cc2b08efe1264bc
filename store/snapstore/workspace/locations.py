"""The folders below the store's `workspaces`.

A location is `ID/NAME`: the sandbox's home, and in it the workspace, named like the project's folder.
An id that begins with a provider's name stands for a guest there, and holds only that guest's record.
A location that neither a run nor the pool names is garbage, so a crash leaks nothing for good.
"""

import os

from snapstore.folder.ignore.repositories import enclosing_work_tree
from snapstore.history.projects import ProjectRef
from snapstore.objects import disk, reflinks
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout

_BARRIER = "This file keeps Git, run in a workspace below, from finding a repository above the store.\n"


def id_of(location: str) -> str:
    return location.partition("/")[0]


def id_of_folder(folder: bytes) -> str:
    """For a workspace that is the caller's."""
    return short_digest(folder).hex()[:10]


def provider_of(location: str) -> str | None:
    return id_of(location).rpartition("-")[0] or None


def workspace_path(layout: Layout, location: str) -> bytes:
    return os.fsencode(os.path.join(layout.workspaces, location))


def home_path(layout: Layout, location: str) -> bytes:
    return workspace_path(layout, id_of(location))


def name_for(project: ProjectRef) -> str:
    name = os.path.basename(project.folder).decode(errors="replace")[:60]
    return "project" if not name or name.lower().startswith(".git") else name


def create(layout: Layout, name: str, guest_provider: str | None = None) -> str:
    location = f"{os.urandom(5).hex()}/{name}"
    if guest_provider is not None:
        location = f"{guest_provider}-{location}"
    os.makedirs(home_path(layout, location) if guest_provider else workspace_path(layout, location))
    return location


def create_again(layout: Layout, location: str) -> bool:
    """False if its id is taken."""
    try:
        os.makedirs(home_path(layout, location))
    except FileExistsError:
        return False
    os.makedirs(workspace_path(layout, location))
    return True


def remove(layout: Layout, location: str) -> None:
    from snapstore.folder.write.removal import remove_absolute

    # Once the home is gone, a follow-up may take the id.
    remove_lent(layout, id_of(location))
    remove_absolute(home_path(layout, location))


def lent_path(layout: Layout, id: str) -> bytes:
    """What `lending` keeps for the workspace with that id."""
    return os.fsencode(os.path.join(layout.lent, id))


def remove_lent(layout: Layout, id: str) -> None:
    from snapstore.folder.write.removal import remove_absolute

    if os.path.isdir(layout.lent):
        remove_absolute(lent_path(layout, id))


def disk_usage(layout: Layout, location: str) -> int:
    lent_bytes = disk.usage(lent_path(layout, id_of(location)))
    return usage_beside_layers(layout, home_path(layout, location)) + lent_bytes


def usage_beside_layers(layout: Layout, folder: str | bytes) -> int:
    """Leaves out reflinked files, whose blocks count as their layer's."""
    return disk.usage(folder, reflinks.is_shared if os.path.isdir(layout.layers) else None)


def fence_off_git(layout: Layout) -> None:
    """Git gives up its search for a repository at a `.git` file that it cannot understand."""
    if enclosing_work_tree(os.fsencode(layout.root)) is not None:
        with open(os.path.join(layout.workspaces, ".git"), "w") as barrier:
            barrier.write(_BARRIER)
