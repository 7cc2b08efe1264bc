"""On a node: serves the driver's requests, one at a time, for as long as its `relay` lives."""

import os
import pickle
import queue
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import IO

from snapstore.errors import SnapstoreError, os_errors, packed
from snapstore.tasks.cluster import frames, node_attempt, node_cache, node_check
from snapstore.tasks.cluster.messages import Answer, Check, Order, Refusal, Request

_POLL_SECONDS = 0.1
# Ray passes a larger one through its object store.
_LOG_PIECE = 64 << 10


class _Link:
    """The connection to the relay."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._connection = Connection(fd)
        self._sending = threading.Lock()
        self._heard_at = time.monotonic()
        self.requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.is_lost = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                message = self._connection.recv_bytes()
                self._heard_at = time.monotonic()
                if message:
                    self.requests.put(message)
        self.is_lost.set()
        self.requests.put(None)

    @property
    def has_lease(self) -> bool:
        return time.monotonic() - self._heard_at < frames.LEASE_SECONDS

    def send(self, frame: bytes) -> None:
        with self._sending, suppress(OSError):
            self._connection.send_bytes(frame)


@contextmanager
def _watched(link: _Link, order: Order) -> Iterator[threading.Event]:
    """The event is set once the driver asks for a stop, or is gone."""
    stop, is_over, request = threading.Event(), threading.Event(), node_cache.stop_request(order.id)

    def watch() -> None:
        while not is_over.wait(_POLL_SECONDS):
            if not link.has_lease:
                link.is_lost.set()
            if link.is_lost.is_set() or os.path.exists(request):
                stop.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield stop
    finally:
        is_over.set()


@contextmanager
def _log(link: _Link) -> Iterator[IO[bytes]]:
    """A pipe, so that a command which prints faster than the driver reads waits, and fills nothing."""
    reading, writing = os.pipe()

    def forward() -> None:
        while piece := os.read(reading, _LOG_PIECE):
            link.send(frames.LOG + piece)
        os.close(reading)

    forwarder = threading.Thread(target=forward, daemon=True)
    forwarder.start()
    try:
        with open(writing, "wb", buffering=0) as log:
            yield log
    finally:
        while forwarder.is_alive() and not link.is_lost.is_set():
            forwarder.join(_POLL_SECONDS)


def _answer(link: _Link, request: Request) -> Answer:
    if isinstance(request, Check):
        return node_check.check(request)
    if not isinstance(request, Order):
        node_cache.request_stop(request.order)
        return None
    with _watched(link, request) as stop, _log(link) as log:
        return node_attempt.carry_out(request, log, stop, link.is_lost)


def _last_frame(link: _Link, request: bytes) -> bytes:
    try:
        with os_errors():
            answer = _answer(link, pickle.loads(request))
    except SnapstoreError as error:
        answer = Refusal(packed(error))
    except Exception as error:
        traceback.print_exc()
        return frames.failed(
            f"its snap process failed with {error!r}; Ray's log of the worker has the details"
        )
    return frames.ANSWER + pickle.dumps(answer)


def main() -> None:
    link = _Link(int(sys.argv[1]))
    for request in iter(link.requests.get, None):
        frame = _last_frame(link, request)
        # The driver may be trying elsewhere by now, and a command that was ended must not pass for finished.
        if link.is_lost.is_set():
            sys.exit(frames.EXIT_WITHOUT_LEASE)
        link.send(frame)


if __name__ == "__main__":
    main()
