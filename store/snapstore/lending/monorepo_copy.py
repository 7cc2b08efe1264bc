"""The copy of a monorepo's other files, which lies around the workspace of one of its packages.

It is writable, since builds write beside those files and Landlock cannot make a part of the home read-only.
No result can hold a path outside the project. So an edit there makes the result incomplete instead.
"""

import filecmp
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from blake3 import blake3
from msgspec import DecodeError, Struct, msgpack

from snapstore import platforms
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.ignore.rules import GITIGNORE, RuleBook, Rules
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.write.reset import usual_mode
from snapstore.lending.mirror import Mirror, Stamps, stats_in
from snapstore.lending.redirect import Redirect
from snapstore.objects import disk, paths
from snapstore.work import Work
from snapstore.workspace.protocol import Monorepo


class _Given(Struct):
    conditions: tuple[bytes, bool, str] | None = None
    """The stamps spare a copy only for the same root and redirection, and until the machine restarts."""
    rules: Rules = Rules()
    stamps: Stamps = {}
    ids: dict[bytes, bytes] = {}


class MonorepoCopy(NamedTuple):
    folder: bytes
    package: bytes
    """The workspace's path in `folder`."""
    given_file: bytes

    def update(
        self,
        monorepo: Monorepo,
        lent: Collection[bytes],
        own: Collection[bytes],
        redirect: Redirect | None,
        work: Work,
    ) -> None:
        """Makes it equal to the monorepo, but for the package, the `lent` paths and the run's `own`."""
        work.begin("lending")
        earlier, conditions = self._given(), (monorepo.root, redirect is not None, platforms.boot_id())
        known = earlier.stamps if earlier.conditions == conditions else {}
        with open_root(self.folder) as folder_fd:
            mirror = Mirror(monorepo.root, self.folder, folder_fd, known, work, redirect=redirect)
            mirror.update_sources(monorepo.files, {self.package, *lent, *own}, usual_mode(self.folder))
        given = _Given(conditions, monorepo.rules, mirror.stamps, dict(monorepo.files))
        # What the run has edited or deleted still counts from what it was given.
        for path in earlier.stamps.keys() & own:
            given.stamps[path], given.ids[path] = earlier.stamps[path], earlier.ids.get(path, b"")
        disk.replace_file(os.fsdecode(self.given_file), msgpack.encode(given))

    def changes(self, root: bytes, lent: Collection[bytes]) -> Iterator[SkippedPath]:
        """What commands have done outside the package and the `lent` paths."""
        given, spared = self._given(), {self.package, *lent}
        book, missing = RuleBook(given.rules), dict(given.stamps)
        expected = {folder for path in (*missing, *spared) for folder in paths.parents(path)}
        pending = [b""]
        for folder in pending:
            try:
                entries = stats_in(os.path.join(self.folder, folder), None)
            except PermissionError:
                yield SkippedPath(folder, SkipReason.UNREADABLE)
                continue
            for name, packed in entries.items():
                path, mode = paths.join(folder, name), stats.STAT.unpack(packed)[0]
                if path in spared or stats.kind_of(mode) is None:
                    continue
                is_folder = stat.S_ISDIR(mode)
                stamp = None if is_folder else missing.pop(path, None)
                if stamp is None and path not in expected and self._is_ignored(book, path, is_folder):
                    yield SkippedPath(path, SkipReason.IGNORED)
                elif is_folder:
                    pending.append(path)
                elif not (self._is_as_given(given, path, packed) or self._equals_original(root, path)):
                    yield SkippedPath(path, SkipReason.OUTSIDE_PROJECT, "edited" if stamp else "added")
        for path in missing:
            if os.path.lexists(os.path.join(root, path)):
                yield SkippedPath(path, SkipReason.OUTSIDE_PROJECT, "deleted")

    def _is_ignored(self, book: RuleBook, path: bytes, is_folder: bool) -> bool:
        if book.ignoring_pattern(path, is_folder):
            return True
        if not is_folder:
            return dependencies.is_output(path)
        folder = os.path.join(self.folder, path)
        marks = dependencies.marks_in(folder)
        return dependencies.is_made_by_tool(path, marks, is_ignored=False) or _ignores_itself(folder)

    def _is_as_given(self, given: _Given, path: bytes, packed: bytes) -> bool:
        """Tools rewrite a lock file as it was."""
        if not (then := given.stamps.get(path, b"")[-len(packed) :]) or then == packed:
            return bool(then)
        mode, size = stats.STAT.unpack(packed)[:2]
        old_mode, old_size = stats.STAT.unpack(then)[:2]
        if stat.S_ISREG(mode) and (stats.kind_of(mode), size) == (stats.kind_of(old_mode), old_size):
            with suppress(OSError), open(os.path.join(self.folder, path), "rb") as file:
                hasher = blake3()
                while piece := file.read(1 << 20):
                    hasher.update(piece)
                return hasher.digest() == given.ids.get(path)
        return False

    def _equals_original(self, root: bytes, path: bytes) -> bool:
        """The user may have carried an edit over by hand."""
        both = os.path.join(self.folder, path), os.path.join(root, path)
        with suppress(OSError):
            if len({stats.kind_of(os.lstat(each).st_mode) for each in both}) == 1:
                if os.path.islink(both[0]):
                    return os.readlink(both[0]) == os.readlink(both[1])
                return filecmp.cmp(*both, shallow=False)
        return False

    def _given(self) -> _Given:
        """Without the file, each path is compared with its original."""
        with suppress(FileNotFoundError, DecodeError), open(self.given_file, "rb") as file:
            return msgpack.decode(file.read(), type=_Given)
        return _Given()


def _ignores_itself(folder: bytes) -> bool:
    """Tools keep a folder of theirs out of Git in this way, so that the project needs no rule for it."""
    with suppress(InputError):
        return b"*" in read_outside_file(folder, GITIGNORE).splitlines()
    return False
