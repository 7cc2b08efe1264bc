"""Lends ignored paths and Git to a workspace on this machine.

Each such workspace has a folder under the store's `lent`, which no command can write. It holds the overlays'
work folders, what the private repositories need, and the stamps of the copies.
"""

import os
import shutil
import stat
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from snapstore import platforms
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.folder import dependencies, ignored_sizes, monorepos, overlay
from snapstore.folder.roots import open_root
from snapstore.folder.write import merging
from snapstore.folder.write.removal import remove_path
from snapstore.history.runs import Lending, SandboxRecord
from snapstore.lending.mirror import Mirror, Stamps
from snapstore.lending.monorepo_copy import MonorepoCopy
from snapstore.lending.private_git import PrivateRepository
from snapstore.lending.redirect import Redirect, other_spellings
from snapstore.objects import paths
from snapstore.objects.ids import short_digest
from snapstore.objects.object_store import ObjectStore
from snapstore.sandbox.providers import other_owners, overlays
from snapstore.sandbox.providers.interface import Overlay, SandboxPaths
from snapstore.work import Work
from snapstore.workspace.protocol import Contents, Loan, Monorepo

# bubblewrap takes longer for every further mount.
_MOST_OVERLAYS = 200
_MOST_LISTED = 1000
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
        loan, project = contents.loan, contents.project_folder
        package = loan.monorepo.package if loan.monorepo else b""
        at_root = self._replace(workspace=monorepos.around(self.workspace, package))
        how, spellings = at_root._lend_paths(
            monorepos.around(project, package), _from_root(loan), work, may_overlay
        )
        how = {paths.from_folder(package, path): way for path, way in how.items()}
        folders = [source.folder for source in loan.repositories]
        for repository, source in zip(self.repositories(folders), loan.repositories, strict=True):
            repository.create(source, objects, contents)
            how[paths.join(source.folder, b".git")] = "borrowed"
        needs = loan.has_dependencies, loan.at_project_path
        return Lending(folders, spellings, *needs, loan.all_masked, package), how

    def renew_monorepo(self, monorepo: Monorepo, sandbox: SandboxRecord, work: Work) -> None:
        """For a follow-up: brings in the user's edits there. What was lent, built or edited stays."""
        assert sandbox.lending is not None
        copy, lent = self._monorepo_copy(monorepo.package), sandbox.lent_from_root
        own = [item.path for item in copy.changes(monorepo.root, lent)]
        redirect = Redirect([monorepo.root, *sandbox.lending.other_spellings], copy.folder)
        copy.update(monorepo, lent, own, None if sandbox.lending.needs_project_path else redirect, work)

    def changes_outside(self, project: bytes, sandbox: SandboxRecord) -> list[SkippedPath]:
        package = sandbox.package
        found = self._monorepo_copy(package).changes(
            monorepos.around(project, package), sandbox.lent_from_root
        )
        edits_first = sorted(found, key=lambda item: item.reason is SkipReason.IGNORED)[:_MOST_LISTED]
        return [replace(item, path=paths.from_folder(package, item.path)) for item in edits_first]

    def _monorepo_copy(self, package: bytes) -> MonorepoCopy:
        return MonorepoCopy(monorepos.around(self.workspace, package), package, self.state + b"/monorepo")

    def _lend_paths(
        self, project: bytes, loan: Loan, work: Work, may_overlay: bool
    ) -> tuple[dict[bytes, str], list[bytes]]:
        """With a monorepo, the workspace and `project` are the roots. Also returns the other spellings."""
        stamps_file = self.state + b"/stamps"
        spellings = other_spellings(project, (os.path.join(project, path) for path in loan.paths))
        places = [project, *spellings, *loan.link_targets.values()]
        conditions = (places, loan.at_project_path, loan.has_dependencies, platforms.boot_id())
        earlier = _Copies(conditions, {})
        with suppress(OSError, DecodeError), open(stamps_file, "rb") as found:
            if (copies := msgpack.decode(found.read(), type=_Copies)).conditions == conditions:
                earlier = copies
        os.makedirs(self.state, exist_ok=True)
        with open_root(self.state) as state_fd:
            merging.move_entries(state_fd, None, [b"monorepo"] if loan.monorepo else [])
        redirect, how = self._redirect(project, spellings, loan), {}
        if monorepo := loan.monorepo:
            copy = MonorepoCopy(self.workspace, monorepo.package, self.state + b"/monorepo")
            copy.update(monorepo, loan.paths, (), None if loan.at_project_path else redirect, work)
            how[b""] = "copy"
        if may_overlay and loan.at_project_path:
            how |= dict.fromkeys(self._overlaid(project, loan), "overlay")
        if copied := [path for path in loan.paths if path not in how]:
            work.begin("lending")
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
        return how, spellings

    def repositories(self, folders: list[bytes]) -> list[PrivateRepository]:
        return [PrivateRepository(self.workspace, folder, self.state, n) for n, folder in enumerate(folders)]

    def completed(self, paths: SandboxPaths, sandbox: SandboxRecord, *, has_mounts: bool) -> SandboxPaths:
        """Adds to `paths` what a command needs in order to use what was lent."""
        if (lending := sandbox.lending) is None:
            return paths
        planned = self.remaining_overlays(os.fsencode(paths.places.project), sandbox).values()
        # Through a link that an earlier command left, an overlay would write to a folder of the host.
        safe = [item for item in planned if _is_plain_folder(item.upper) and _is_plain_folder(item.lower)]
        # Masks are made for each command, since the last one may have replaced an upper folder.
        for item in safe:
            inside = os.path.relpath(os.fsencode(item.upper), self.workspace) + b"/"
            for path in (path for path in lending.masked if path.startswith(inside)):
                _mask(item, path[len(inside) :])
        borrowed = (own.borrowed_folders() for own in self.repositories(lending.repositories))
        return paths._replace(
            has_dependencies=lending.has_dependencies,
            at_project_path=has_mounts and lending.has_dependencies,
            overlays=(*paths.overlays, *safe),
            lent=tuple(map(os.fsdecode, (*sandbox.extras, *sandbox.lent_outside))),
            package=os.fsdecode(lending.package),
            other_spellings=tuple(map(os.fsdecode, lending.other_spellings)),
            is_redirected=not lending.needs_project_path,
            borrowed_objects=tuple(
                (os.fsdecode(place), os.fsdecode(real)) for each in borrowed for place, real in each
            ),
        )

    def remaining_overlays(self, project: bytes, sandbox: SandboxRecord) -> dict[bytes, Overlay]:
        """By lent path. Where a command has removed one, whatever is there now is the run's own."""
        overlaid = [path for path, how in sandbox.lent.items() if how == "overlay"]
        planned = zip(overlaid, self._overlays(project, overlaid), strict=True)
        return {path: item for path, item in planned if not os.path.lexists(item.removed_to)}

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
        unlinked = sorted(set(loan.paths).difference(loan.link_targets), key=lambda p: (p.count(b"/"), p))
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
                lower=os.fsdecode(os.path.normpath(os.path.join(project, path))),
                upper=os.fsdecode(os.path.normpath(os.path.join(self.workspace, path))),
                work=os.fsdecode(self.state + b"/work-%d" % number),
                removed_to=os.fsdecode(self.state + b"/removed-" + short_digest(path).hex().encode()),
                is_all_ours=True,
            )
            for number, path in enumerate(lent)
        ]


def _from_root(loan: Loan) -> Loan:
    """The project's paths and the monorepo's, all from the monorepo's root."""
    if loan.monorepo is None:
        return loan
    outer, moved = loan.monorepo.loan, partial(paths.join, loan.monorepo.package)
    return loan._replace(
        paths=(*outer.paths, *map(moved, loan.paths)),
        link_targets={**outer.link_targets, **{moved(path): to for path, to in loan.link_targets.items()}},
        masked=(*outer.masked, *map(moved, loan.masked)),
    )


def _suits_overlay(project: bytes, path: bytes) -> bool:
    folder = os.path.join(project, path)
    # Build scripts often rename their output or a folder in it, which an overlay does not allow.
    if dependencies.is_often_replaced(path) and ignored_sizes.is_small(
        folder, _MOST_ENTRIES_COPIED, _MOST_BYTES_COPIED
    ):
        return False
    with suppress(OSError):
        found = os.lstat(folder)
        is_ours = stat.S_ISDIR(found.st_mode) and (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())
        # Files that were copied up before each command would pass for the run's own.
        return is_ours and not any(other_owners.search(os.fsdecode(folder)))
    return False


def _mask(item: Overlay, path: bytes) -> None:
    """Deletes `path` from the overlay, unless the run has put something else there or on the way."""
    folder, name = paths.split(path)
    if other_owners.make_folders(item, os.fsdecode(folder)):
        with open_root(os.path.join(os.fsencode(item.upper), folder)) as upper, suppress(FileExistsError):
            if os.path.lexists(os.path.join(os.fsencode(item.lower), path)):
                overlay.make_whiteout(upper, name)


def _is_plain_folder(path: str | bytes) -> bool:
    return os.path.realpath(path) == path and os.path.isdir(path)
