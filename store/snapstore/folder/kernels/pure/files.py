"""System-call loops over files."""

import os
from contextlib import closing, suppress

from snapstore.folder.kernels import stats
from snapstore.folder.kernels.stats import PROBE_HEADER, STAT
from snapstore.folder.roots import closing_fd
from snapstore.objects import disk, paths, reflinks

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_READING, _CREATING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, os.O_WRONLY | os.O_CREAT | os.O_EXCL


def open_folder(root: int, path: bytes, /) -> int:
    """Opens a folder below `root`, following no link at any level."""
    folder = root
    try:
        for name in path.split(b"/") if path else [b"."]:
            parent = folder
            try:
                folder = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
            finally:
                if parent != root:
                    os.close(parent)
    except OSError as error:
        error.filename = path
        raise
    return folder


def names_in(folder: int, /) -> list[bytes]:
    """In byte order."""
    # One call to encode them all is much faster than one for each.
    return sorted(filter(None, os.fsencode("/".join(os.listdir(folder))).split(b"/")))


def stat_columns(packed: bytes, /) -> tuple[list[int], list[int], int]:
    """The mode and the size of each packed stat, and the latest of all their mtimes and ctimes."""
    if len(packed) % STAT.size:
        raise ValueError("a stat is cut short")
    modes, sizes, _, mtimes, ctimes = zip(*STAT.iter_unpack(packed), strict=True) if packed else [()] * 5
    return list(modes), list(sizes), max((0, *mtimes, *ctimes))


def stat_batch(folder: int, entry_names: tuple[bytes, ...], /) -> bytes:
    """The packed stat of each name in `folder`."""
    return b"".join([_stat(folder, name) for name in entry_names])


def check_batch(root: int, probes: tuple[bytes, ...], /) -> bytes:
    """For each probe, 1 if the folder and every name in it still have the stats given, else 0."""
    return bytes(_probe_holds(root, probe) for probe in probes)


def read_batch(root: int, paths: tuple[bytes, ...], packed_stats: bytes, /) -> list[bytes | None]:
    """Each file's bytes; None if it could not be read or, after reading, its stat is not the one given."""
    with closing(_FileOpener(root)) as opener:
        pairs = zip(paths, stats.split(packed_stats), strict=True)
        return [_read_exactly(opener, path, expected) for path, expected in pairs]


def create_batch(
    root: int, paths: tuple[bytes, ...], contents: tuple[bytes | memoryview, ...], executable: bytes, /
) -> bytes:
    """Creates files that must not exist yet, and returns their packed stats."""
    with closing(_FileOpener(root)) as opener:
        return b"".join([_create(opener, *file) for file in zip(paths, contents, executable, strict=True)])


def clone_batch(source: int, root: int, paths: tuple[bytes, ...], executable: bytes, /) -> bytes:
    """Creates a reflink of each file of `source`. Returns for each its source's packed stat, then its own.

    Both are zeros where that failed, and the new file may then be left empty.
    """
    with closing(_FileOpener(source)) as originals, closing(_FileOpener(root)) as copies:
        return b"".join([_clone(originals, copies, *file) for file in zip(paths, executable, strict=True)])


class _FileOpener:
    """The folder of the previous path stays open, since a batch lists each folder's files together."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._path = b""
        self._fd: int | None = None

    def open(self, path: bytes, flags: int, is_executable: int = 0) -> closing_fd:
        folder, name = paths.split(path)
        if self._fd is None or folder != self._path:
            self.close()
            self._fd, self._path = open_folder(self._root, folder), folder
        mode = 0o777 if is_executable else 0o666
        return closing_fd(os.open(name, flags | os.O_NOFOLLOW, mode, dir_fd=self._fd))

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def _stat(folder: int, name: bytes) -> bytes:
    try:
        return stats.pack(os.lstat(name, dir_fd=folder))
    except OSError as error:
        return STAT.pack(0, error.errno, 0, 0, 0)


def _probe_holds(root: int, probe: bytes) -> bool:
    if len(probe) < PROBE_HEADER.size:
        return False
    names_start, stats_start, stats_end = stats.probe_offsets(probe)
    if stats_end > len(probe):
        return False
    entry_names = tuple(probe[names_start:stats_start].split(b"\0")[:-1])
    with (
        suppress(OSError, ValueError),
        closing_fd(open_folder(root, probe[PROBE_HEADER.size : names_start])) as folder,
    ):
        return stats.pack(os.fstat(folder)) + stat_batch(folder, entry_names) == probe[stats_start:stats_end]
    return False


def _read_exactly(opener: _FileOpener, path: bytes, expected: bytes) -> bytes | None:
    size = STAT.unpack(expected)[1]
    with suppress(OSError), opener.open(path, _READING) as fd:
        # pread fails on a FIFO that has taken the file's place, where read would consume it.
        content = os.pread(fd, size, 0)
        return content if len(content) == size and stats.pack(os.fstat(fd)) == expected else None
    return None


def _clone(originals: _FileOpener, copies: _FileOpener, path: bytes, is_executable: int) -> bytes:
    with (
        suppress(OSError),
        originals.open(path, _READING) as original,
        copies.open(path, _CREATING, is_executable) as copy,
    ):
        reflinks.clone(original, copy)
        return stats.pack(os.fstat(original)) + stats.pack(os.fstat(copy))
    return bytes(2 * STAT.size)


def _create(opener: _FileOpener, path: bytes, content: bytes | memoryview, is_executable: int) -> bytes:
    try:
        with opener.open(path, _CREATING, is_executable) as fd:
            disk.write_all(fd, content)
            return stats.pack(os.fstat(fd))
    except OSError as error:
        error.filename = path
        raise
