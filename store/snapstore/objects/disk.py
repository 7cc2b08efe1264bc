"""Writes files durably, and measures the space that they take."""

import heapq
import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from snapstore.errors import os_errors
from snapstore.platforms import flush

_ZERO_BLOCK = bytes(4096)


@contextmanager
def opened(path: str | bytes, flags: int) -> Iterator[int]:
    """A file that this creates is private."""
    fd = os.open(path, flags, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


def flush_path(path: str) -> None:
    with opened(path, os.O_RDONLY) as fd:
        flush(fd)


def names_in(folder: str) -> list[str]:
    """For the store's folders that are made only when they are first needed."""
    return os.listdir(folder) if os.path.isdir(folder) else []


def write_all(fd: int, data: bytes | memoryview) -> None:
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(fd, remaining) :]


def append_flushed(fd: int, end: int, data: bytes) -> int:
    """Writes at `end`, and returns the new end. A failure gives the space back."""
    try:
        os.lseek(fd, end, os.SEEK_SET)
        write_all(fd, data)
        flush(fd)
    except OSError:
        with suppress(OSError):
            os.ftruncate(fd, end)
        raise
    return end + len(data)


def replace_file(path: str, content: bytes) -> None:
    """After a crash the file is the old one or the new one. Only one process at a time may do this."""
    unfinished = path + ".tmp"
    with os_errors("cannot write", path):
        with opened(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
            try:
                write_all(fd, content)
                flush(fd)
            except OSError:
                os.unlink(unfinished)
                raise
        os.rename(unfinished, path)
        flush_path(os.path.dirname(path))


def remove(path: str) -> None:
    with os_errors("cannot delete", path), suppress(FileNotFoundError):
        os.unlink(path)


def write_sparse(fd: int, data: bytes) -> None:
    """Appends to a new file, and leaves a hole for each long run of zeros."""
    view, position = memoryview(data), 0
    while (hole := data.find(_ZERO_BLOCK, position)) >= 0:
        write_all(fd, view[position:hole])
        position = hole
        while data.startswith(_ZERO_BLOCK, position):
            position += len(_ZERO_BLOCK)
        end = os.lseek(fd, position - hole, os.SEEK_CUR)
        if position == len(data):
            os.ftruncate(fd, end)
    write_all(fd, view[position:])


def punch_holes(path: str, ranges: Iterable[tuple[int, int]]) -> None:
    """Gives back the whole pages between each start and end, on a file system that can."""
    with suppress(OSError):
        os.chmod(path, 0o600)
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            for start, end in ranges:
                first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
                if first < last and sys.platform == "linux":
                    data.madvise(mmap.MADV_REMOVE, first, last - first)


def free_bytes(path: str) -> int:
    usage = os.statvfs(path)
    return usage.f_bavail * usage.f_frsize


def usage(path: str | bytes, is_shared: Callable[[bytes], bool] | None = None) -> int:
    """The bytes that a file, or a folder with all in it, takes. What cannot be read counts as nothing."""
    sizes = _sizes_below(os.fsencode(path))
    return sum(size for each, size in sizes if not (size and is_shared and is_shared(each)))


def largest_files(folder: bytes, count: int) -> list[tuple[bytes, int]]:
    """Each with its path below `folder`, and the bytes that it takes."""
    largest = heapq.nlargest(count, _sizes_below(folder), key=lambda item: item[1])
    return [(os.path.relpath(path, folder), size) for path, size in largest if not os.path.isdir(path)]


def _sizes_below(top: bytes) -> Iterator[tuple[bytes, int]]:
    pending = [top]
    while pending:
        current = pending.pop()
        with suppress(OSError):
            found = os.lstat(current)
            yield current, found.st_blocks * 512
            if stat.S_ISDIR(found.st_mode):
                pending += [current + b"/" + name for name in os.listdir(current)]
