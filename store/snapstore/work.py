"""What one long call shares among its parts: threads, progress and cancellation."""

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Generic, Self, TypeAlias, TypeVar

from msgspec import Struct

from snapstore.errors import CancelledError

T = TypeVar("T")

_REPORT_INTERVAL = 0.05
_MOST_DEFAULT_JOBS = 16


class Progress(Struct, frozen=True):
    """How far one phase of a call has come. `total_files` is None while it is unknown."""

    phase: str
    files: int
    bytes: int
    total_files: int | None


ProgressCallback: TypeAlias = Callable[[Progress], object]


def default_jobs() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_DEFAULT_JOBS)


class Work:
    """The calling thread runs all the Python; workers get only calls that release the GIL for long."""

    def __init__(
        self, jobs: int = 1, progress: ProgressCallback | None = None, cancel: Event | None = None
    ) -> None:
        self.jobs = jobs
        self.cancel = cancel
        self._progress = progress
        self._pool: ThreadPoolExecutor | None = None
        self.begin("starting")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def submit(self, call: Callable[[], T]) -> Future[T]:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.jobs, thread_name_prefix="snapstore")
        return self._pool.submit(call)

    def begin(self, phase: str, total_files: int | None = None) -> None:
        self._phase = phase
        self._total_files = total_files
        self._files = 0
        self._bytes = 0
        self._next_report = 0.0

    def advance(self, files: int = 0, size: int = 0) -> None:
        self._files += files
        self._bytes += size
        if self._progress is not None and time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_INTERVAL
            self._progress(Progress(self._phase, self._files, self._bytes, self._total_files))
        self.check_cancelled()

    def check_cancelled(self) -> None:
        if self.cancel is not None and self.cancel.is_set():
            raise CancelledError("cancelled", "the call was cancelled", "call it again to start over")


class Pipeline(Generic[T]):
    """Runs a bounded number of calls on workers, and hands their results back in order."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._running: deque[tuple[Future[T], Callable[[T], None]]] = deque()

    def put(self, call: Callable[[], T], then: Callable[[T], None]) -> None:
        """Starts `call`. Its result reaches `then` on this thread, during a later `put` or `drain`."""
        self._running.append((self._work.submit(call), then))
        while len(self._running) > 2 * self._work.jobs + 1:
            self._finish_oldest()

    def drain(self) -> None:
        while self._running:
            self._finish_oldest()

    def abandon(self) -> None:
        """Waits for the calls that have begun, so that the descriptors they use can be closed."""
        while self._running:
            future, _ = self._running.pop()
            if not future.cancel():
                future.exception()

    def _finish_oldest(self) -> None:
        future, then = self._running[0]
        result = future.result()
        self._running.popleft()
        then(result)
