"""The part of a home folder that belongs to one run. It lasts as long as the run can be continued.

Its files move into the run's sandbox before a command, and back out at the release. In between they are
below the store's `homes`, where a folder that no such run names is garbage. They are never stored as
content, so no bundle or remote can hold them.
"""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import DecodeError, Struct, msgpack

from snapstore import pause
from snapstore.folder import kernels
from snapstore.folder.roots import open_root
from snapstore.folder.write import merging
from snapstore.folder.write.removal import make_writable, remove_absolute
from snapstore.history.runs import RunRecord
from snapstore.objects import disk, paths
from snapstore.objects.layout import Layout
from snapstore.sandbox import home, home_copies

_SECOND_NS = 10**9


class _Copies(Struct):
    """What the run's present sandbox got from the user's home."""

    asked: list[bytes] = []
    files: dict[bytes, tuple[int, int]] = {}
    """The size and the mtime of each file and link."""
    folders: list[bytes] = []


class RunHome:
    def __init__(self, layout: Layout, run: RunRecord) -> None:
        self._layout = layout
        self._top = os.fsencode(os.path.join(layout.homes, run.folder_name))
        self._copies_file = self._top + b"/copies"
        self.folder = self._top + b"/home"

    def has_files(self) -> bool:
        return os.path.isdir(self.folder) and bool(os.listdir(self.folder))

    @contextmanager
    def opened(self) -> Iterator[int]:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        os.chmod(self.folder, 0o700)
        with open_root(self.folder) as folder:
            yield folder

    @contextmanager
    def receiving(self, *, replace: bool) -> Iterator[bytes]:
        """An empty folder, whose entries join the home when the block ends. So none arrives in part."""
        arriving = self._top + b"/arriving"
        with self.opened() as own:
            remove_absolute(arriving)
            os.mkdir(arriving, 0o700)
            try:
                yield arriving
                with open_root(arriving) as source:
                    merging.move_entries(
                        source, own, gives_way=lambda *found: not replace and _is_among(*found)
                    )
            finally:
                remove_absolute(arriving)

    def add_copies(self, wanted: Mapping[str, str]) -> None:
        """Copies the user's files to those paths of the home, beside what the run has written in them.

        Each is copied once for a sandbox, so that a login which the command has renewed stays valid.
        """
        copies = self._load_copies() if wanted else _Copies()
        if not (
            lacking := {path: real for path, real in wanted.items() if os.fsencode(path) not in copies.asked}
        ):
            return
        with self.receiving(replace=False) as arriving:
            home_copies.copy_into(os.fsdecode(arriving), lacking, self._layout.root)
            _note_entries(arriving, copies)
            self._save_copies(copies)
            pause.point("home.copied")
        copies.asked += map(os.fsencode, lacking)
        self._save_copies(copies)

    def shared_caches(self) -> list[bytes]:
        """The package caches that another run may get: those that nothing of the user's was copied into."""
        copied = set(self._load_copies().folders)
        return [path for path in home.PACKAGE_CACHES if path not in copied]

    def put_away(self) -> None:
        """Once the sandbox has given the files back: drops the copies that the run has not changed.

        A follow-up copies them again, and so gets the user's present login.
        """
        if os.path.exists(self._copies_file):
            copies = self._load_copies()
            copies.asked = []
            self._save_copies(copies)
            with self.opened() as own:
                _drop_unchanged(own, copies)
            os.unlink(self._copies_file)
        if not self.has_files():
            self.delete()

    def delete(self) -> None:
        if os.path.lexists(self._top):
            remove_absolute(self._top)

    def disk_usage(self) -> int:
        return disk.usage(self._top)

    def problem(self, *, repair: bool) -> str | None:
        if self._read_copies() is not None:
            return None
        if repair:
            self._save_copies(self._load_copies())
        return f"the list {paths.printable(self._copies_file)} cannot be read"

    def _load_copies(self) -> _Copies:
        """Without the list, every file counts as the run's, and every cache as holding a copy."""
        return self._read_copies() or _Copies(folders=list(home.PACKAGE_CACHES))

    def _read_copies(self) -> _Copies | None:
        try:
            with open(self._copies_file, "rb") as file:
                return msgpack.decode(file.read(), type=_Copies)
        except FileNotFoundError:
            return _Copies()
        except DecodeError:
            return None

    def _save_copies(self, copies: _Copies) -> None:
        disk.replace_file(os.fsdecode(self._copies_file), msgpack.encode(copies))


def spare_folders(layout: Layout, all_runs: Iterable[RunRecord]) -> list[str]:
    """The folders below `homes` that no run can use again."""
    held = {run.folder_name for run in all_runs if run.sandbox or run.can_be_continued}
    return [os.path.join(layout.homes, name) for name in set(disk.names_in(layout.homes)) - held]


def _database_of(name: bytes) -> bytes:
    """SQLite's side files fit only their own database, so they are all the run's or all the user's."""
    return re.sub(rb"-(wal|shm|journal)\Z", b"", name)


def _is_among(name: bytes, present: list[bytes]) -> bool:
    return any(_database_of(name) + ending in present for ending in (b"", b"-wal", b"-shm", b"-journal"))


def _note_entries(top: bytes, copies: _Copies) -> None:
    """Gives each file a time that survives a tar, and that any write changes: a whole second in the past."""
    latest = int(time.time()) - 2
    pending = [b""]
    for folder in pending:
        with os.scandir(os.path.join(top, folder)) as entries:
            for entry in entries:
                path, found = paths.join(folder, entry.name), entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode):
                    pending.append(path)
                    continue
                time_ns = min(int(found.st_mtime), latest) * _SECOND_NS
                os.utime(entry.path, ns=(time_ns, time_ns), follow_symlinks=False)
                copies.files[path] = found.st_size, time_ns
    copies.folders += pending[1:]


def _drop_unchanged(own: int, copies: _Copies) -> None:
    for path in sorted({b"", *copies.folders}, reverse=True):
        # The run may have deleted the folder, or put a link there.
        with suppress(OSError):
            with kernels.folder_below(own, path) as folder:
                make_writable(folder)
                unchanged, changed = defaultdict(list), set()
                for name in kernels.names_in(folder):
                    found = os.lstat(name, dir_fd=folder)
                    if copies.files.get(paths.join(path, name)) == (found.st_size, found.st_mtime_ns):
                        unchanged[_database_of(name)].append(name)
                    else:
                        changed.add(_database_of(name))
                for name in (name for key in unchanged.keys() - changed for name in unchanged[key]):
                    os.unlink(name, dir_fd=folder)
            if path:
                with kernels.folder_below(own, paths.split(path)[0]) as parent:
                    os.rmdir(paths.split(path)[1], dir_fd=parent)
