"""Frees the locks that a killed process leaves held, where LMDB uses POSIX semaphores, as on macOS.

LMDB has one lock for writers and one for its table of readers. On Linux they are robust mutexes, which
the kernel frees. A semaphore stays taken, and whoever waits for it hangs and ignores Ctrl-C. So LMDB is
allowed to take each one only while we hold an `flock`, which the kernel does free. Whoever has the
`flock` knows that no living process holds the semaphore, and resets it.
"""

import fcntl
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from snapstore import platforms

# The header of `lock.mdb` in LMDB 0.9, which `lib_version=0` selects.
_HEADER_BYTES = 128
_READER_NAME, _LAST_COMMIT, _WRITER_NAME = slice(8, 40), slice(40, 48), slice(64, 96)


def are_named_in(reader_table: int) -> bool:
    """Whether the open file `lock.mdb` was set up by an LMDB that uses semaphores."""
    header = os.pread(reader_table, _HEADER_BYTES, 0)
    return header[_READER_NAME].startswith(b"/MDBr") and header[_WRITER_NAME].startswith(b"/MDBw")


def prepare_to_open(reader_table: int) -> None:
    """Opening the database takes the readers' semaphore. The caller holds the `flock` on its folder."""
    if not are_named_in(reader_table):
        return
    try:
        # This is LMDB's own test for being the only user, in which case it makes new semaphores.
        fcntl.lockf(reader_table, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
    except (BlockingIOError, PermissionError):
        with closing(_Semaphore(os.pread(reader_table, _HEADER_BYTES, 0)[_READER_NAME])) as readers:
            readers.reset()


class _Semaphore:
    def __init__(self, padded_name: bytes) -> None:
        from ctypes import c_void_p

        sem_open = platforms.libc().sem_open
        sem_open.restype = c_void_p
        self._handle = c_void_p(sem_open(padded_name.partition(b"\0")[0], 0))
        # SEM_FAILED is 0 on Linux and -1 on macOS.
        if self._handle.value in (None, c_void_p(-1).value):
            raise platforms.last_error()

    def close(self) -> None:
        platforms.libc().sem_close(self._handle)

    def reset(self) -> None:
        """Sets its value to 1. macOS cannot read the value, so this first counts it down to 0."""
        while platforms.libc().sem_trywait(self._handle) == 0:
            pass
        platforms.call_libc("sem_post", self._handle)


class Semaphores:
    """The semaphores of a database that this process has open. Close the database before `resources`."""

    def __init__(self, folder: int, reader_table: int, resources: ExitStack) -> None:
        self._folder = folder
        self._threads = threading.Lock()
        """An `flock` does not keep out the threads that share its descriptor."""
        self._header = resources.enter_context(mmap.mmap(reader_table, _HEADER_BYTES))
        self._readers = resources.enter_context(closing(_Semaphore(self._header[_READER_NAME])))
        self._writers = resources.enter_context(closing(_Semaphore(self._header[_WRITER_NAME])))

    @contextmanager
    def using_reader_table(self) -> Iterator[None]:
        with self._threads:
            try:
                fcntl.flock(self._folder, fcntl.LOCK_EX)
                self._readers.reset()
                yield
            finally:
                fcntl.flock(self._folder, fcntl.LOCK_UN)

    def prepare_to_write(self, last_commit: int) -> None:
        """The caller holds the store's `write` lock, and has read `last_commit` from the data file."""
        # A writer that was killed just after its commit has not announced it in the header. The next one
        # would start from the commit before, and overwrite pages that the newest commit uses.
        with memoryview(self._header) as header, header[_LAST_COMMIT].cast("Q") as announced:
            announced[0] = last_commit
        self._writers.reset()
