"""What a folder holds right now at the paths that a plan asks about, hashed afresh."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from snapstore import platforms
from snapstore.compare.edits import State, is_folder
from snapstore.folder import kernels, temporary_names
from snapstore.folder.kernels import stats
from snapstore.folder.scan.file_reader import VANISHED, FileReader
from snapstore.objects import paths
from snapstore.objects.trees import Kind

_WITHOUT_MODES = frozenset({"exfat", "fuseblk", "msdos", "ntfs", "vfat"})
_UNREADABLE = State(Kind.UNREADABLE)


def keeps_modes(folder: bytes) -> bool:
    return platforms.file_system(folder).type not in _WITHOUT_MODES


def observe(reader: FileReader, path: bytes) -> State | None:
    folder_path, name = paths.split(path)
    try:
        with kernels.folder_below(reader.root_fd, folder_path) as folder:
            mode = os.lstat(name, dir_fd=folder).st_mode
    except OSError as error:
        return None if error.errno in VANISHED else _UNREADABLE
    kind = stats.kind_of(mode)
    if kind is None or kind is Kind.DIRECTORY:
        return State(kind, permissions=stat.S_IMODE(mode))
    file = reader.read_now(path)
    if file.id is None:
        return _UNREADABLE if file.problem else None
    return State(file.kind, file.id, file.size, None if file.kind is Kind.SYMLINK else stat.S_IMODE(mode))


class FolderTarget:
    """Looks at each path once. If `reader` stores what it reads, all that a plan displaces is stored."""

    def __init__(self, root: bytes, reader: FileReader) -> None:
        self._root = root
        self._reader = reader
        self._states: dict[bytes, State | None] = {b"": State(Kind.DIRECTORY)}
        self._listings: dict[bytes, frozenset[bytes]] = {b"": self._list(b"")}

    @cached_property
    def keeps_modes(self) -> bool:
        return keeps_modes(self._root)

    def state(self, path: bytes) -> State | None:
        if path not in self._states:
            unseen = [folder for folder in paths.parents(path) if folder not in self._states]
            for each in reversed([path, *unseen]):
                self._states[each] = self._look_at(each)
        return self._states[path]

    def names_in(self, folder: bytes) -> Collection[bytes]:
        self.state(folder)
        return self._listings.get(folder, ())

    def folds(self, folder: bytes, name: bytes, other: bytes) -> bool:
        listing = self.names_in(folder)
        if name in listing and other in listing:
            return False
        with kernels.folder_below(self._reader.root_fd, self.nearest_folder(paths.join(folder, name))) as fd:
            if other in listing:
                return _exists(fd, name)
            # Neither exists, so only a trial can tell.
            prefix = temporary_names.probe_prefix()
            name, other = _differing_parts(name, other)
            os.close(os.open(prefix + name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd))
            try:
                return _exists(fd, prefix + other)
            finally:
                os.unlink(prefix + name, dir_fd=fd)

    def nearest_folder(self, path: bytes) -> bytes:
        """The deepest folder above `path` that exists."""
        return next((folder for folder in paths.parents(path) if is_folder(self.state(folder))), b"")

    def _look_at(self, path: bytes) -> State | None:
        folder, name = paths.split(path)
        # Going by the listing keeps `foo` from being taken for `Foo` where case is folded.
        if name not in self._listings.get(folder, ()):
            return None
        state = self._observe(path)
        if is_folder(state):
            try:
                self._listings[path] = self._list(path)
            except OSError:
                return _UNREADABLE
        return state

    def _observe(self, path: bytes) -> State | None:
        return observe(self._reader, path)

    def _list(self, path: bytes) -> frozenset[bytes]:
        with kernels.folder_below(self._reader.root_fd, path) as folder:
            return frozenset(map(os.fsencode, os.listdir(folder)))


def _exists(folder: int, name: bytes) -> bool:
    with suppress(FileNotFoundError):
        os.lstat(name, dir_fd=folder)
        return True
    return False


def _differing_parts(name: bytes, other: bytes) -> tuple[bytes, bytes]:
    """Shortens two long names to where they differ, so that a prefix fits before them."""
    if max(len(name), len(other)) < 200:
        return name, other
    one, two = os.fsdecode(name), os.fsdecode(other)
    start = next((i for i, pair in enumerate(zip(one, two, strict=False)) if pair[0] != pair[1]), 0)
    return os.fsencode(one[start : start + 40]), os.fsencode(two[start : start + 40])
