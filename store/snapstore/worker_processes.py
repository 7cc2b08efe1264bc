"""Worker processes, for the large jobs whose Python would otherwise all run on the calling thread.

Each is one of our modules, started afresh: a fork is not safe beside threads or an open database. They write
nothing to the store and hold no lock, and each ends when its connection does.
"""

import gc
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from snapstore.errors import MachineError
from snapstore.helper_process import start_module
from snapstore.remedies import use
from snapstore.work import Work

# Beyond this many, they only wait for the calling process.
_MOST_WORKERS = 8
_BUFFER_BYTES = 4 << 20
_POLL_MILLISECONDS = 50
_SIZES = struct.Struct("=QQ")
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
# Otherwise glibc gives each batch's memory back to the kernel, and the next batch faults it in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(8 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


class Connection:
    """Like multiprocessing's `Connection`, but without its three extra copies of a large payload."""

    def __init__(self, fd: int) -> None:
        self._stream = socket.socket(fileno=fd)
        # The program may have called `socket.setdefaulttimeout`.
        self._stream.setblocking(True)
        self.payload = b""
        """What came beside the last message."""

    def fileno(self) -> int:
        return self._stream.fileno()

    def send(self, message: object, payload: bytes = b"") -> None:
        pickled = pickle.dumps(message)
        self._stream.sendall(_SIZES.pack(len(pickled), len(payload)) + pickled, _NO_SIGNAL)
        if payload:
            self._stream.sendall(payload, _NO_SIGNAL)

    def recv(self) -> Any:
        pickled, self.payload = map(self._read, _SIZES.unpack(self._read(_SIZES.size)))
        return pickle.loads(pickled)

    def close(self) -> None:
        self._stream.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := self._stream.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += piece
        return data


class WorkerProcesses:
    """A pool of workers. If none could be started, `idle` is empty and the caller does the work itself."""

    def __init__(self, module: str, setup: object, descriptors: Sequence[int], work: Work) -> None:
        self._work = work
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        self._ready: list[Connection] = []
        self.idle: list[Connection] = []
        self.busy: set[Connection] = set()
        try:
            with suppress(OSError):
                for _ in range(min(work.jobs, _MOST_WORKERS)):
                    self._start(module, descriptors).send(setup)
            for connection in self._processes:
                with suppress(OSError, EOFError):
                    if connection.recv() is None:
                        self.idle.append(connection)
        except BaseException:
            self.close()
            raise

    def assign(self, task: object) -> Connection:
        worker = self.idle.pop()
        self.busy.add(worker)
        self.send(worker, task)
        return worker

    def finished(self, worker: Connection) -> None:
        self.busy.remove(worker)
        self.idle.append(worker)

    def send(self, worker: Connection, message: object) -> None:
        try:
            worker.send(message)
        except ConnectionError:
            raise self._lost(worker) from None

    def receive(self) -> tuple[Connection, Any]:
        """The next message of any busy worker. An error of the worker's is raised here."""
        while not self._ready:
            self._work.check_cancelled()
            poller = select.poll()
            for worker in self.busy:
                poller.register(worker, select.POLLIN)
            ready = dict(poller.poll(_POLL_MILLISECONDS))
            self._ready = [worker for worker in self.busy if worker.fileno() in ready]
        worker = self._ready.pop()
        try:
            message = worker.recv()
        except (EOFError, OSError):
            raise self._lost(worker) from None
        if isinstance(message, Exception):
            raise message
        return worker, message

    def close(self) -> None:
        for connection, process in self._processes.items():
            process.kill()
            connection.close()
        for process in self._processes.values():
            process.wait()

    def _start(self, module: str, descriptors: Sequence[int]) -> Connection:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            with suppress(OSError):
                theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            fds = [theirs.fileno(), *descriptors]
            process = start_module(module, str(fds[0]), variables=_KEEP_MEMORY, pass_fds=fds, **silent)
            connection = Connection(ours.detach())
        self._processes[connection] = process
        return connection

    def _lost(self, worker: Connection) -> MachineError:
        process = self._processes[worker]
        process.kill()
        code = process.wait()
        ending = f"by {signal.strsignal(-code)}" if code < 0 else f"with exit code {code}"
        ways = ("try again", use("Store.open", "starts no workers, in case memory is short", jobs=1))
        return MachineError("io", f"a worker process was ended {ending}", *ways)


def serve(prepare: Callable[[Connection, Any], Callable[[Any], object]]) -> None:
    """A worker's main loop. `prepare` gets the setup, and returns what answers each task."""
    connection = Connection(int(sys.argv[1]))
    # A task makes many objects and hardly any cycles.
    gc.set_threshold(100_000)
    with suppress(EOFError, ConnectionError):
        try:
            answer = prepare(connection, connection.recv())
            connection.send(None)
            while True:
                connection.send(answer(connection.recv()))
        except Exception as error:
            connection.send(error)
