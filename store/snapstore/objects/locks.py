"""Locks on `flock`, which the kernel releases when their process dies."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from snapstore.errors import os_errors
from snapstore.objects import disk
from snapstore.work import Work

_POLL_SECONDS = 0.01
_LONG_WAIT_SECONDS = 2
_COLLECTOR = "`snap gc` or `snap verify --repair`"
_TRANSFER = "a transfer to or from a remote, a container or a cloud sandbox"


def open_lock(path: str) -> int:
    with os_errors("cannot open the lock", path):
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def claim(fd: int, seconds: float) -> bool:
    """Tries for that long to take the lock exclusively, since `is_locked` holds it for an instant."""
    deadline = time.monotonic() + seconds
    while not (is_claimed := try_lock(fd, fcntl.LOCK_EX)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return is_claimed


def is_locked(path: str) -> bool:
    """Whether someone holds that lock exclusively."""
    with suppress(FileNotFoundError), disk.opened(path, os.O_RDONLY) as fd:
        return not try_lock(fd, fcntl.LOCK_SH)
    return False


@contextmanager
def holding(
    fd: int, mode: int, work: Work | None = None, on_long_wait: Callable[[], object] | None = None
) -> Iterator[int]:
    """Locks `fd` and closes it afterwards. With `work`, a wait is reported and can be cancelled."""
    owner = os.getpid()
    try:
        if work is None and on_long_wait is None:
            fcntl.flock(fd, mode)
        elif not try_lock(fd, mode):
            _wait(fd, mode, work or Work(), on_long_wait)
        yield fd
    finally:
        # Closing is not enough: a child forked meanwhile shares the descriptor and would keep the lock.
        if os.getpid() == owner:
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _wait(fd: int, mode: int, work: Work, on_long_wait: Callable[[], object] | None) -> None:
    work.begin("waiting")
    long_from = time.monotonic() + _LONG_WAIT_SECONDS
    while not try_lock(fd, mode):
        work.advance()
        if on_long_wait is not None and time.monotonic() >= long_from:
            on_long_wait()
            on_long_wait = None
        time.sleep(_POLL_SECONDS)


class StoreLock:
    """Shared by whoever reads or adds objects, and exclusive to whoever deletes them."""

    def __init__(self, folder: str) -> None:
        self._objects = os.path.join(folder, "objects")
        # Everyone passes the gate first. A collector closes it while it waits, or it could wait for ever.
        self._gate = os.path.join(folder, "gate")
        self._transfers = os.path.join(folder, "transfers")
        self._thread = threading.local()
        self.on_wait: Callable[[str], object] | None = None
        """Is told what a call is waiting for, once the wait has become long."""

    def announcing(self, awaited: str) -> Callable[[], object] | None:
        return None if self.on_wait is None else partial(self.on_wait, awaited)

    @contextmanager
    def held(self, work: Work | None = None, *, exclusive: bool = False) -> Iterator[None]:
        """A thread that holds the lock may ask for it again, shared."""
        if getattr(self._thread, "holds", False):
            if exclusive:
                raise RuntimeError("the store's lock cannot be made exclusive while it is held")
            yield
            return
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        announce = self.announcing("other snap commands that use the store" if exclusive else _COLLECTOR)
        with (
            holding(open_lock(self._gate), mode, work, announce) as gate,
            holding(open_lock(self._objects), mode, work, announce),
        ):
            fcntl.flock(gate, fcntl.LOCK_UN)
            with self.held_by_caller():
                yield

    @contextmanager
    def held_if_free(self) -> Iterator[bool]:
        """Holds it exclusively, or yields False at once."""
        fd = open_lock(self._objects)
        if not try_lock(fd, fcntl.LOCK_EX):
            os.close(fd)
            yield False
            return
        with holding(fd, fcntl.LOCK_EX), self.held_by_caller():
            yield True

    @contextmanager
    def held_by_caller(self) -> Iterator[None]:
        """Keeps this thread from asking for the lock, which it or the process that it works for holds."""
        self._thread.holds = True
        try:
            yield
        finally:
            self._thread.holds = False

    def transfer(self, work: Work, *, exclusive: bool = False) -> AbstractContextManager[int]:
        """Shared by calls that talk to a remote or a guest, which may stall. Take it before `held`.

        A collector takes it exclusively before it closes the gate. So a stalled transfer delays only
        the collector, and not every command that would queue up behind it.
        """
        awaited = _TRANSFER if exclusive else _COLLECTOR
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        return holding(open_lock(self._transfers), mode, work, self.announcing(awaited))
