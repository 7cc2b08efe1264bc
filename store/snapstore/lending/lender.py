"""Lends ignored paths and Git to a workspace on this machine.

Each such workspace has a folder under the store's `lent`, which no command can write. It holds the overlays'
work folders, what the private repositories need, and the stamps of the copies.
"""

import os
import shutil
import stat
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError, Struct, msgpack

from snapstore import platforms
from snapstore.folder import dependencies, ignored_sizes, overlay
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_absolute, remove_path
from snapstore.history.runs import Lending, SandboxRecord
from snapstore.lending.mirror import Mirror, Stamps
from snapstore.lending.private_git import PrivateRepository
from snapstore.lending.redirect import Redirect, other_spellings
from snapstore.objects import paths
from snapstore.objects.object_store import ObjectStore
from snapstore.sandbox.providers import overlays
from snapstore.sandbox.providers.interface import Overlay, SandboxPaths
from snapstore.work import Work
from snapstore.workspace.protocol import Contents, Loan

# bubblewrap takes longer for every further mount.
_MOST_OVERLAYS = 200
_MOST_ENTRIES_COPIED, _MOST_BYTES_COPIED = 2000, 64 << 20


class _Copies(Struct):
    """The stamps hold only for the same project and redirection, and until the machine restarts."""

    conditions: tuple[list[bytes], bool, bool, str]
    stamps: Stamps
    are_reflinks: bool = False


class Lender(NamedTuple):
    workspace: bytes
    state: bytes
    """The workspace's folder under `lent`."""

    def lend(
        self, objects: ObjectStore, contents: Contents, work: Work, *, may_overlay: bool
    ) -> tuple[Lending, dict[bytes, str]]:
        """Also returns how each path was lent. Copies that an earlier run left are brought up to date."""
        loan, project, stamps_file = contents.loan, contents.project_folder, self.state + b"/stamps"
        spellings = other_spellings(project, (os.path.join(project, path) for path in loan.paths))
        places = [project, *spellings, *loan.link_targets.values()]
        conditions = (places, loan.at_project_path, loan.has_dependencies, platforms.boot_id())
        earlier = _Copies(conditions, {})
        with suppress(OSError, DecodeError), open(stamps_file, "rb") as found:
            if (copies := msgpack.decode(found.read(), type=_Copies)).conditions == conditions:
                earlier = copies
        if os.path.lexists(self.state):
            remove_absolute(self.state)
        os.makedirs(self.state)
        overlaid = self._overlaid(project, loan) if may_overlay and loan.at_project_path else []
        how = dict.fromkeys(overlaid, "overlay")
        if copied := [path for path in loan.paths if path not in how]:
            work.begin("lending")
            redirect = self._redirect(project, spellings, loan)
            with open_root(self.workspace) as workspace_fd:
                mirror = Mirror(project, self.workspace, workspace_fd, earlier.stamps, work)
                mirror.followed, mirror.masked = loan.link_targets, frozenset(loan.masked)
                for path in copied:
                    # Without --deps, a file such as .env is copied as it is.
                    is_tooling = loan.has_dependencies or dependencies.found_at(project, path, is_folder=True)
                    is_link = path not in loan.link_targets and os.path.islink(os.path.join(project, path))
                    mirror.update(path, redirect if is_tooling or is_link else None)
            are_reflinks = mirror.copier.has_cloned or earlier.are_reflinks
            how |= dict.fromkeys(copied, "reflink" if are_reflinks else "copy")
            with open(stamps_file, "wb") as file:
                file.write(msgpack.encode(_Copies(conditions, mirror.stamps, are_reflinks)))
        folders = [source.folder for source in loan.repositories]
        for repository, source in zip(self.repositories(folders), loan.repositories, strict=True):
            repository.create(source, objects, contents)
            how[paths.join(source.folder, b".git")] = "borrowed"
        return Lending(folders, spellings, loan.has_dependencies, loan.at_project_path, [*loan.masked]), how

    def repositories(self, folders: list[bytes]) -> list[PrivateRepository]:
        return [PrivateRepository(self.workspace, folder, self.state, n) for n, folder in enumerate(folders)]

    def completed(self, paths: SandboxPaths, sandbox: SandboxRecord, *, has_mounts: bool) -> SandboxPaths:
        """Adds to `paths` what a command needs in order to use what was lent."""
        if (lending := sandbox.lending) is None:
            return paths
        overlaid = [path for path, how in sandbox.lent.items() if how == "overlay"]
        planned = self._overlays(os.fsencode(paths.places.project), overlaid)
        # Through a link that an earlier command left, an overlay would write to a folder of the host.
        safe = [item for item in planned if _is_plain_folder(item.upper) and _is_plain_folder(item.lower)]
        # Masks are made for each command, since the last one may have replaced an upper folder.
        for item in safe:
            inside = os.fsencode(item.upper)[len(self.workspace) + 1 :] + b"/"
            for path in (path for path in lending.masked if path.startswith(inside)):
                _mask(item, path[len(inside) :])
        borrowed = (own.borrowed_folders() for own in self.repositories(lending.repositories))
        return paths._replace(
            has_dependencies=lending.has_dependencies,
            at_project_path=has_mounts and lending.has_dependencies,
            overlays=(*paths.overlays, *safe),
            lent=tuple(map(os.fsdecode, sandbox.extras)),
            other_spellings=tuple(map(os.fsdecode, lending.other_spellings)),
            is_redirected=not lending.needs_project_path,
            borrowed_objects=tuple(
                (os.fsdecode(place), os.fsdecode(real)) for each in borrowed for place, real in each
            ),
        )

    def _redirect(self, project: bytes, spellings: list[bytes], loan: Loan) -> Redirect | None:
        """The scripts of a linked virtualenv name the link's target, and would install into the original."""
        seen_at = project if loan.at_project_path else self.workspace
        targets = {
            spelling: os.path.join(seen_at, path)
            for path, target in loan.link_targets.items()
            for spelling in (target, *other_spellings(target, [target]))
        }
        if loan.at_project_path:
            return Redirect((), project, targets) if targets else None
        return Redirect([project, *spellings], self.workspace, targets)

    def _overlaid(self, project: bytes, loan: Loan) -> list[bytes]:
        """Makes the upper folders, and returns their paths. There are none if overlays do not work here."""
        unlinked = (path for path in loan.paths if path not in loan.link_targets)
        chosen = [path for path in unlinked if _suits_overlay(project, path)][:_MOST_OVERLAYS]
        planned = self._overlays(project, chosen)
        for item in planned:
            os.makedirs(item.upper, exist_ok=True)
        if not chosen or overlays.problem(planned) is not None:
            return []
        with open_root(self.workspace) as workspace_fd:
            for path, item in zip(chosen, planned, strict=True):
                remove_path(workspace_fd, path)
                os.mkdir(item.upper)
                os.chmod(item.upper, stat.S_IMODE(os.stat(item.lower).st_mode) | stat.S_IRWXU)
                # A folder that ignores itself would otherwise pass for a new, empty one of the run's.
                if os.path.isfile(rules := os.path.join(item.lower, ".gitignore")):
                    shutil.copy2(rules, item.upper, follow_symlinks=False)
        return chosen

    def _overlays(self, project: bytes, lent: list[bytes]) -> list[Overlay]:
        return [
            Overlay(
                lower=os.fsdecode(os.path.join(project, path)),
                upper=os.fsdecode(os.path.join(self.workspace, path)),
                work=os.fsdecode(self.state + b"/work-%d" % number),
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


def _mask(item: Overlay, path: bytes) -> None:
    """Deletes `path` from the overlay, unless the run has put something else there or on the way."""
    lower, upper = os.fsencode(item.lower), os.fsencode(item.upper)
    *folders, last = path.split(b"/")
    for name in folders:
        lower, upper = os.path.join(lower, name), os.path.join(upper, name)
        if not os.path.isdir(lower):
            return
        if not os.path.lexists(upper):
            os.mkdir(upper)
            os.chmod(upper, stat.S_IMODE(os.stat(lower).st_mode) | stat.S_IRWXU)
        elif not _is_plain_folder(upper) or overlay.is_opaque(os.fsdecode(upper)):
            return
    with open_root(upper) as folder, suppress(FileExistsError):
        if os.path.lexists(os.path.join(lower, last)):
            overlay.make_whiteout(folder, last)


def _is_plain_folder(path: str | bytes) -> bool:
    return os.path.realpath(path) == path and os.path.isdir(path)
