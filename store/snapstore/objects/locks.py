"""Locks on `flock`, which the kernel releases when their process dies."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from snapstore.errors import os_errors
from snapstore.work import Work

_POLL_SECONDS = 0.01


def open_lock(path: str) -> int:
    with os_errors("cannot open the lock", path):
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: str) -> bool:
    """Whether someone holds that lock exclusively."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(fd, fcntl.LOCK_SH)
    finally:
        os.close(fd)


@contextmanager
def holding(fd: int, mode: int, work: Work | None = None) -> Iterator[int]:
    """Locks `fd` and closes it afterwards. With `work`, a wait is reported and can be cancelled."""
    owner = os.getpid()
    try:
        if work is None:
            fcntl.flock(fd, mode)
        elif not try_lock(fd, mode):
            work.begin("waiting")
            while not try_lock(fd, mode):
                work.advance()
                time.sleep(_POLL_SECONDS)
        yield fd
    finally:
        # Closing is not enough: a child forked meanwhile shares the descriptor and would keep the lock.
        if os.getpid() == owner:
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


class StoreLock:
    """Shared by whoever reads or adds objects, and exclusive to whoever deletes them."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "objects")
        # Everyone passes the gate first. A collector closes it while it waits, or it could wait for ever.
        self._gate = os.path.join(folder, "gate")
        self._thread = threading.local()

    @contextmanager
    def held(self, work: Work | None = None, *, exclusive: bool = False) -> Iterator[None]:
        """A thread that holds the lock may ask for it again, shared."""
        if getattr(self._thread, "holds", False):
            if exclusive:
                raise RuntimeError("the store's lock cannot be made exclusive while it is held")
            yield
            return
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        with holding(open_lock(self._gate), mode, work) as gate, holding(open_lock(self._path), mode, work):
            fcntl.flock(gate, fcntl.LOCK_UN)
            self._thread.holds = True
            try:
                yield
            finally:
                self._thread.holds = False
