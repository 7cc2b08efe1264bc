"""The worker threads, progress reports and cancellation of one long call."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from msgspec import Struct

from snapstore.errors import CancelledError, MachineError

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


class Monitor(NamedTuple):
    """How a caller follows and cancels an operation that starts a `Work` for each of its steps."""

    progress: ProgressCallback | None = None
    cancel: Event | None = None


def default_jobs() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_DEFAULT_JOBS)


class Future(Generic[T]):
    """Replaces concurrent.futures, whose import of `logging` would slow a warm snapshot by 5%."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._call: Callable[[], T] | None = call
        self._outcome: list[T] = []
        self._error: BaseException | None = None
        self._unfinished = Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        call, self._call = self._call, None
        try:
            if call is not None:
                self._outcome.append(call())
        except BaseException as error:
            self._error = error
            # On the calling thread this may be Ctrl-C, which must not wait for its turn.
            if not isinstance(error, Exception):
                raise
        finally:
            self._unfinished.release()

    @property
    def is_finished(self) -> bool:
        return not self._unfinished.locked()

    def result(self) -> T:
        with self._unfinished:
            if self._error is not None:
                raise self._error
            return self._outcome[0]

    def abandon(self) -> None:
        """Cancels the call, or waits for it if it has already started."""
        self._call = None
        with self._unfinished:
            self._outcome.clear()


class Work:
    """The calling thread runs all the Python; workers get only calls that release the GIL for long.

    There is one worker fewer than `jobs`, since one more would take turns on the calling thread's core.
    """

    def __init__(
        self, jobs: int = 1, progress: ProgressCallback | None = None, cancel: Event | None = None
    ) -> None:
        self.jobs = jobs
        self.cancel = cancel
        self.progress = progress
        self._queue: SimpleQueue[Future[Any] | None] = SimpleQueue()
        self._workers: list[Thread] = []
        self.begin("starting")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for _ in self._workers:
            self._queue.put(None)
        # A stream that is still open at exit is closed when threads can no longer be joined.
        while self._workers and not sys.is_finalizing():
            self._workers.pop().join()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        if len(self._workers) < max(1, self.jobs - 1):
            worker = Thread(target=self._serve, name="snapstore", daemon=True)
            try:
                worker.start()
                self._workers.append(worker)
            except RuntimeError as error:
                if not self._workers:
                    hint = "raise the limits that `ulimit -v` and `ulimit -u` show"
                    raise MachineError("address_space", f"cannot start a thread: {error}", hint) from None
                self.jobs = len(self._workers)
        future = Future(call)
        self._queue.put(future)
        return future

    def wait_for(self, future: Future[T]) -> T:
        """The calling thread is one of the jobs: it runs waiting tasks itself rather than sleep."""
        with suppress(Empty):
            while self.jobs > 1 and not future.is_finished and (waiting := self._queue.get_nowait()):
                waiting.run()
        return future.result()

    def _serve(self) -> None:
        if sys.platform == "linux":
            # Everything waits on the calling thread, so a worker that wakes must not push it off its core.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        while future := self._queue.get():
            future.run()

    def begin(self, phase: str, total_files: int | None = None) -> None:
        self._phase = phase
        self._total_files = total_files
        self._files = 0
        self._bytes = 0
        self._next_report = 0.0

    def advance(self, files: int = 0, size: int = 0) -> None:
        self._files += files
        self._bytes += size
        if self.progress is not None and time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_INTERVAL
            self.progress(Progress(self._phase, self._files, self._bytes, self._total_files))
        self.check_cancelled()

    def check_cancelled(self) -> None:
        if self.cancel is not None and self.cancel.is_set():
            raise CancelledError("cancelled", "the call was cancelled", "call it again to start over")


class _Deferred(Future[T]):
    def result(self) -> T:
        if not self.is_finished:
            self.run()
        return super().result()

    def abandon(self) -> None:
        self._call = None


class InlineWork(Work):
    """Starts no thread. It is for a worker process, which has one core to itself.

    A call runs only once its result is needed, so that the result is still in the CPU's cache.
    """

    def submit(self, call: Callable[[], T]) -> Future[T]:
        return _Deferred(call)


class Pipeline(Generic[T]):
    """Runs a bounded number of calls on workers, and hands their results back in order.

    A `with` block drains it at the end. After an error, it abandons the remaining calls instead.
    """

    def __init__(self, work: Work, depth: int = 2) -> None:
        """`depth` is how many calls may be under way for each worker."""
        self._work = work
        self._most_running = 0 if isinstance(work, InlineWork) else depth * work.jobs + 1
        self._running: deque[tuple[Future[T], Callable[[T], None]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.drain()
        finally:
            self.abandon()

    def put(self, call: Callable[[], T], then: Callable[[T], None] = lambda _: None) -> None:
        """Starts `call`. Its result reaches `then` on this thread, during a later `put` or `drain`."""
        self._running.append((self._work.submit(call), then))
        while len(self._running) > self._most_running:
            self._finish_oldest()

    def drain(self) -> None:
        while self._running:
            self._finish_oldest()

    def abandon(self) -> None:
        """Waits for the calls that have begun, so that the descriptors they use can be closed."""
        while self._running:
            self._running.pop()[0].abandon()

    def _finish_oldest(self) -> None:
        future, then = self._running[0]
        result = self._work.wait_for(future)
        self._running.popleft()
        then(result)
