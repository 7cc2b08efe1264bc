"""Worker processes, for the large jobs whose Python would otherwise all run on the calling thread.

Each is one of our modules, started afresh: a fork is not safe beside threads or an open database. They write
nothing to the store and hold no lock, and each ends when its connection does.
"""

import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from snapstore.errors import MachineError
from snapstore.helper_process import start_module
from snapstore.work import Work

# Beyond this many, they only wait for the calling process.
_MOST_WORKERS = 8
_BUFFER_BYTES = 4 << 20
_POLL_SECONDS = 0.05


class WorkerProcesses:
    """`idle` is empty where none can be started, and the caller then does the work itself."""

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
            ready = wait(self.busy, _POLL_SECONDS)
            self._ready = [worker for worker in self.busy if worker in ready]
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
            process = start_module(
                module, str(theirs.fileno()), pass_fds=[theirs.fileno(), *descriptors], **silent
            )
            connection = Connection(ours.detach())
        self._processes[connection] = process
        return connection

    def _lost(self, worker: Connection) -> MachineError:
        process = self._processes[worker]
        process.kill()
        code = process.wait()
        ending = f"by {signal.strsignal(-code)}" if code < 0 else f"with exit code {code}"
        hint = "try again; if memory is short, `--jobs 1` starts no such process"
        return MachineError("io", f"a worker process was ended {ending}", hint)


def serve(prepare: Callable[[Connection, Any], Callable[[Any], object]]) -> None:
    """A worker's main loop. `prepare` gets the setup, and returns what answers each task."""
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        try:
            answer = prepare(connection, connection.recv())
            connection.send(None)
            while True:
                connection.send(answer(connection.recv()))
        except Exception as error:
            connection.send(error)
