"""Lends ignored paths and Git to a workspace on this machine.

Each such workspace has a folder under the store's `lent`, which no command can write. It holds the overlays'
work folders, what the private repositories need, and the stamps of the copies.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

from msgspec import DecodeError, Struct, msgpack

from snapstore import platforms
from snapstore.folder import dependencies, ignored_sizes
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_path
from snapstore.history.runs import Lending, SandboxRecord
from snapstore.lending import private_git
from snapstore.lending.mirror import Mirror, Stamps
from snapstore.lending.redirect import Redirect, other_spellings
from snapstore.notices import Notice, notice
from snapstore.objects import paths
from snapstore.objects.layout import Layout
from snapstore.sandbox.providers import overlays
from snapstore.sandbox.providers.interface import Overlay, SandboxPaths
from snapstore.work import Work
from snapstore.workspace import locations
from snapstore.workspace.protocol import Contents, Loan

# bubblewrap takes longer for every further mount.
_MOST_OVERLAYS = 200
_MOST_ENTRIES_COPIED, _MOST_BYTES_COPIED = 2000, 64 << 20
_STAMPS = b"stamps"


_Conditions: TypeAlias = tuple[list[bytes], bool, bool, str]


class _Copies(Struct):
    """The stamps hold only for the same project and redirection, and until the machine restarts."""

    conditions: _Conditions
    stamps: Stamps
    are_reflinks: bool = False


def lend(
    layout: Layout, id: str, workspace: bytes, contents: Contents, work: Work, *, may_overlay: bool
) -> tuple[Lending, dict[bytes, str]]:
    """Also returns how each path was lent. Copies that an earlier run left are brought up to date."""
    loan, project, state = contents.loan, contents.project_folder, locations.lent_path(layout, id)
    spellings = other_spellings(project, (os.path.join(project, path) for path in loan.paths))
    conditions = ([project, *spellings], loan.at_project_path, loan.has_dependencies, platforms.boot_id())
    earlier = _earlier_copies(state, conditions)
    locations.remove_lent(layout, id)
    os.makedirs(state)
    overlaid = _overlaid(project, workspace, state, loan) if may_overlay and loan.at_project_path else []
    how = dict.fromkeys(overlaid, "overlay")
    if copied := [path for path in loan.paths if path not in how]:
        work.begin("lending")
        with open_root(workspace) as workspace_fd:
            redirect = None if loan.at_project_path else Redirect([project, *spellings], workspace)
            mirror = Mirror(project, workspace, workspace_fd, earlier.stamps, work)
            for path in copied:
                # Without --deps, a file such as .env is copied as it is.
                is_tooling = loan.has_dependencies or dependencies.found_at(project, path, is_folder=True)
                mirror.update(path, redirect if is_tooling else None)
        are_reflinks = mirror.copier.has_cloned or earlier.are_reflinks
        how |= dict.fromkeys(copied, "reflink" if are_reflinks else "copy")
        with open(os.path.join(state, _STAMPS), "wb") as file:
            file.write(msgpack.encode(_Copies(conditions, mirror.stamps, are_reflinks)))
    for number, repository in enumerate(loan.repositories):
        private_git.create(repository, project, workspace, state, number)
        how[paths.join(repository.folder, b".git")] = "borrowed"
    folders = [repository.folder for repository in loan.repositories]
    return Lending(folders, spellings, loan.has_dependencies, loan.at_project_path), how


def renew_repositories(
    layout: Layout, id: str, workspace: bytes, contents: Contents, lent: Lending
) -> Iterator[Notice]:
    """Replaces each private repository that has no work of its own. Yields a notice for any other."""
    state = locations.lent_path(layout, id)
    for source in contents.loan.repositories:
        folder = os.path.normpath(os.path.join(workspace, source.folder))
        if source.folder not in lent.repositories or not _is_plain_folder(os.fsdecode(folder)):
            continue
        number = lent.repositories.index(source.folder)
        if private_git.is_current(source, folder, state, number):
            continue
        if private_git.has_own_work(source, folder):
            if not private_git.has_same_head(source, state, number):
                message = (
                    "the run's own Git repository lacks your new commits, so they look like uncommitted"
                    " changes in the sandbox; if the command discards them, the result will revert them"
                )
                yield (
                    notice(
                        "stale_repository",
                        message,
                        os.path.join(source.folder, b".git"),
                    )
                )
            continue
        with open_root(workspace) as workspace_fd:
            remove_path(workspace_fd, paths.join(source.folder, b".git"))
        private_git.create(source, contents.project_folder, workspace, state, number)


def completed(
    layout: Layout, id: str, paths: SandboxPaths, sandbox: SandboxRecord, *, has_mounts: bool
) -> SandboxPaths:
    """Adds to `paths` what a command needs in order to use what was lent."""
    lending, state = sandbox.lending, locations.lent_path(layout, id)
    if lending is None:
        return paths
    project, workspace = os.fsencode(paths.places.project), os.fsencode(paths.workspace)
    planned = _overlays(
        project, workspace, state, [path for path, how in sandbox.lent.items() if how == "overlay"]
    )
    borrowed = (private_git.borrowed_folders(state, number) for number in range(len(lending.repositories)))
    return paths._replace(
        at_project_path=has_mounts and lending.has_dependencies,
        # Through a link that an earlier command left, an overlay would write to a folder of the host.
        overlays=(
            *paths.overlays,
            *(item for item in planned if _is_plain_folder(item.upper) and _is_plain_folder(item.lower)),
        ),
        lent=tuple(map(os.fsdecode, sandbox.extras)),
        other_spellings=tuple(map(os.fsdecode, lending.other_spellings)),
        is_redirected=not lending.needs_project_path,
        borrowed_objects=tuple(os.fsdecode(folder) for folders in borrowed for folder in folders),
    )


def _earlier_copies(state: bytes, conditions: _Conditions) -> _Copies:
    with suppress(OSError, DecodeError), open(os.path.join(state, _STAMPS), "rb") as file:
        if (copies := msgpack.decode(file.read(), type=_Copies)).conditions == conditions:
            return copies
    return _Copies(conditions, {})


def _overlaid(project: bytes, workspace: bytes, state: bytes, loan: Loan) -> list[bytes]:
    """Makes the upper folders, and returns their paths. There are none if overlays do not work here."""
    chosen = [path for path in loan.paths if _suits_overlay(project, path)][:_MOST_OVERLAYS]
    for path in chosen:
        os.makedirs(os.path.join(workspace, path), exist_ok=True)
    if not chosen or overlays.problem(_overlays(project, workspace, state, chosen)) is not None:
        return []
    with open_root(workspace) as workspace_fd:
        for path in chosen:
            remove_path(workspace_fd, path)
            original, upper = os.path.join(project, path), os.path.join(workspace, path)
            os.mkdir(upper)
            os.chmod(upper, stat.S_IMODE(os.stat(original).st_mode) | stat.S_IRWXU)
            # A folder that ignores itself would otherwise pass for a new, empty one of the run's.
            if os.path.isfile(rules := os.path.join(original, b".gitignore")):
                shutil.copy2(rules, os.path.join(upper, b".gitignore"), follow_symlinks=False)
    return chosen


def _overlays(project: bytes, workspace: bytes, state: bytes, lent: list[bytes]) -> list[Overlay]:
    return [
        Overlay(
            lower=os.fsdecode(os.path.join(project, path)),
            upper=os.fsdecode(os.path.join(workspace, path)),
            work=os.fsdecode(state + b"/work-%d" % number),
        )
        for number, path in enumerate(lent)
    ]


def _suits_overlay(project: bytes, path: bytes) -> bool:
    folder = os.path.join(project, path)
    # Build scripts often begin by removing their output, and a mount point cannot be removed.
    if dependencies.is_often_removed(path) and ignored_sizes.is_small(
        folder, _MOST_ENTRIES_COPIED, _MOST_BYTES_COPIED
    ):
        return False
    with suppress(OSError):
        found = os.lstat(folder)
        # An overlay in a user namespace can copy up only what belongs to our own user and group.
        return stat.S_ISDIR(found.st_mode) and (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())
    return False


def _is_plain_folder(path: str) -> bool:
    return os.path.realpath(path) == path and os.path.isdir(path)
