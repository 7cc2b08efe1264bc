"""Lets other processes run commands in a sandbox that this one holds.

The process that started the sandbox starts them all, so they get the policy that it enforces, whatever the
settings say by now. The one that asks gets a byte once it has been admitted. It then sends its streams, a
`Request` and a byte for each signal, and in the end gets a `Reply`.
"""

import json
import math
import os
import queue
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Self

from snapstore import platforms
from snapstore.errors import SnapstoreError, from_os_error, packed, unpacked
from snapstore.folder.roots import closing_fd
from snapstore.objects import disk
from snapstore.sandbox.process.isolated import IsolatedCommand
from snapstore.sandbox.process.supervision import POLL_SECONDS, TIMED_OUT, Launch, Supervision, shell_code

_LENGTH_BYTES = 4
_PATIENCE_SECONDS = 10
_QUIET_SECONDS = 1
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


class Request(NamedTuple):
    command: list[str]
    folder: str
    variables: dict[str, str]
    options: str
    """The sandbox flags that came with it, as JSON."""
    prompt: str | None = None


class Reply(NamedTuple):
    exit_code: int = 0
    was_cut_off: bool = False
    """It was ended because the whole run was."""
    error: Any = None
    """As `errors.packed` gives it."""


class Host:
    """Listens at `path`. Requests wait there until the sandbox is `open`."""

    def __init__(self, path: str, is_stopping: Callable[[], bool], on_wait: Callable[[], object] | None):
        self._path, self._is_stopping, self._on_wait = path, is_stopping, on_wait
        self._listener = socket.socket(socket.AF_UNIX)
        self._lock = threading.Lock()
        self._running: dict[threading.Thread, queue.SimpleQueue[int]] = {}
        self._is_closed = False
        self._terminated = threading.Event()
        self.cut_off_with = 0
        """The exit code that stands for why second commands were ended, if any were."""
        self.interrupted_with = 0
        """The exit code that stands for the signal with which the first command was told to end, if any."""

    def __enter__(self) -> Self:
        # On a full disk, the first command can still run.
        with suppress(OSError), _address(self._path) as address:
            disk.remove(self._path)
            self._listener.bind(address)
            os.chmod(self._path, 0o600)
            self._listener.listen()
        return self

    def __exit__(self, *_: object) -> None:
        disk.remove(self._path)
        self._listener.close()

    def watching(self, first: Launch) -> Launch:
        """Whatever terminates the first command then ends the others too."""

        def on_terminate(number: int) -> None:
            self.interrupted_with = shell_code(-number)
            if number == signal.SIGTERM:
                self._terminated.set()

        return first._replace(on_terminate=on_terminate)

    @contextmanager
    def open(self, first: Launch, run: Callable[[Request, Launch], int]) -> Iterator[None]:
        """The block runs the first command. Its end waits until no other is left."""
        began, (wake, waker) = time.monotonic(), os.pipe()
        accepting = threading.Thread(target=self._accept, args=(wake, run), daemon=True)
        accepting.start()
        try:
            yield
        except BaseException:
            self._terminated.set()
            raise
        finally:
            try:
                deadline = math.inf if first.timeout is None else began + first.timeout
                self._wait_for_all(first._replace(timeout=None, on_start=None, on_terminate=None), deadline)
            finally:
                os.close(waker)
                accepting.join()
                os.close(wake)

    def _wait_for_all(self, launch: Launch, deadline: float) -> None:
        if self._close_if_idle():
            return

        def send(number: int) -> None:
            # If the first command's terminal is closed, the work in another one goes on.
            if number in _ENDING:
                self._cut_off(shell_code(-number))

        def poll() -> int | None:
            if time.monotonic() >= deadline:
                self._cut_off(TIMED_OUT)
            if self._terminated.is_set() or self._is_stopping():
                send(signal.SIGTERM)
            time.sleep(POLL_SECONDS)
            return 0 if self._close_if_idle() else None

        try:
            with Supervision(launch) as supervision:
                # Whoever reads the announcement may press Ctrl-C at once, so its handler comes first.
                if self._on_wait and not (self._terminated.is_set() or self._is_stopping()):
                    self._on_wait()
                supervision.wait(poll, send)
        finally:
            send(signal.SIGTERM)
            for thread in list(self._running):
                thread.join()

    def _cut_off(self, exit_code: int) -> None:
        with self._lock:
            self._is_closed = True
            if self._running and not self.cut_off_with:
                self.cut_off_with = exit_code
                for signals in self._running.values():
                    # An interactive shell ignores SIGTERM.
                    signals.put(signal.SIGHUP)
                    signals.put(signal.SIGTERM)

    def _close_if_idle(self) -> bool:
        with self._lock:
            self._is_closed |= not self._running
            return not self._running

    def _accept(self, wake: int, run: Callable[[Request, Launch], int]) -> None:
        poller = select.poll()
        for fd in (wake, self._listener.fileno()):
            poller.register(fd, select.POLLIN)
        with suppress(OSError):
            while wake not in dict(poller.poll()):
                client, signals = self._listener.accept()[0], queue.SimpleQueue[int]()
                thread = threading.Thread(target=self._serve, args=(client, signals, run), daemon=True)
                with self._lock:
                    if self._is_closed:
                        client.close()
                        return
                    self._running[thread] = signals
                    thread.start()

    def _serve(
        self, client: socket.socket, signals: "queue.SimpleQueue[int]", run: Callable[[Request, Launch], int]
    ) -> None:
        try:
            with client, suppress(OSError, EOFError), ExitStack() as stack:
                client.settimeout(_PATIENCE_SECONDS)
                client.sendall(b"\0")
                received = socket.recv_fds(client, 1, 3)[1]
                for fd in received:
                    os.set_inheritable(stack.enter_context(closing_fd(fd)), False)
                request = Request(*_receive(client))
                client.settimeout(None)
                listening = threading.Thread(target=_pass_signals, args=(client, signals), daemon=True)
                listening.start()
                stack.callback(listening.join)
                stack.callback(_shut, client)
                streams = received[0], received[1], received[2]
                launch = Launch(
                    request.command,
                    request.folder,
                    request.variables,
                    streams,
                    signals=signals,
                    prompt=request.prompt,
                )
                try:
                    reply = Reply(run(request, launch) or self.cut_off_with, bool(self.cut_off_with))
                except SnapstoreError as error:
                    reply = Reply(error=packed(error))
                except OSError as error:
                    reply = Reply(error=packed(from_os_error(error, "cannot enter the sandbox")))
                _send(client, reply)
        finally:
            with self._lock:
                del self._running[threading.current_thread()]


def _pass_signals(client: socket.socket, signals: "queue.SimpleQueue[int]") -> None:
    with suppress(OSError):
        while number := client.recv(1):
            signals.put(number[0])
    # A command does not outlive the process that asked for it.
    signals.put(signal.SIGKILL)


def _shut(client: socket.socket) -> None:
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


class _Remote(NamedTuple):
    connection: socket.socket

    def send(self, number: int) -> bool:
        with suppress(OSError):
            return bool(self.connection.send(bytes([number])))
        return False


def ask(path: str, launch: Launch, options: str, on_wait: Callable[[], object] | None) -> Reply | None:
    """Runs the command, on a terminal of its own. None if nobody at `path` takes it.

    Raises EOFError if the process that took it was killed.
    """
    with socket.socket(socket.AF_UNIX) as connection, ExitStack() as stack:
        poller = select.poll()
        poller.register(connection, select.POLLIN)

        def has_news() -> bool:
            return bool(poller.poll(POLL_SECONDS * 1000))

        try:
            with _address(path) as address:
                connection.connect(address)
            if given_up_with := _wait_for_admission(has_news, launch, on_wait):
                return Reply(given_up_with)
            if not connection.recv(1):
                return None
        except (FileNotFoundError, ConnectionError):
            return None
        isolated = stack.enter_context(IsolatedCommand(launch))
        request = Request(list(launch.command), launch.folder, dict(launch.variables), options, launch.prompt)
        reply = Reply()

        def poll() -> int | None:
            nonlocal reply
            if not has_news():
                return None
            reply = Reply(*_receive(connection))
            return reply.exit_code

        try:
            socket.send_fds(connection, [b"\0"], _real_descriptors(isolated.streams, stack))
            _send(connection, request)
            code = isolated.wait(poll, _Remote(connection))
        except ConnectionError:
            raise EOFError from None
    if reply.error is not None:
        raise unpacked(reply.error)
    return reply._replace(exit_code=code)


def _wait_for_admission(
    has_news: Callable[[], bool], launch: Launch, on_wait: Callable[[], object] | None
) -> int:
    """The host may be busy with a setup command, or suspended. Returns an exit code if we give up, or 0."""
    given_up_with, announce_at = 0, time.monotonic() + _QUIET_SECONDS

    def send(number: int) -> None:
        nonlocal given_up_with
        if number in (*_ENDING, signal.SIGHUP):
            given_up_with = shell_code(-number)

    def poll() -> int | None:
        nonlocal announce_at
        if on_wait and time.monotonic() >= announce_at:
            announce_at = math.inf
            on_wait()
        return given_up_with or (0 if has_news() else None)

    with Supervision(launch._replace(on_start=None)) as supervision:
        return supervision.wait(poll, send)


def _real_descriptors(streams: list[int], stack: ExitStack) -> list[int]:
    found: list[int] = []
    for fd in streams:
        if fd == subprocess.DEVNULL:
            fd = stack.enter_context(closing_fd(os.open(os.devnull, os.O_RDWR)))
        found.append(found[1] if fd == subprocess.STDOUT else fd)
    return found


@contextmanager
def _address(path: str) -> Iterator[str]:
    """A socket's address may have about 100 bytes, which the store's path alone can exceed."""
    folder, name = os.path.split(path)
    with disk.opened(folder, os.O_RDONLY) as fd:
        yield f"/proc/self/fd/{fd}/{name}" if platforms.has_proc() else path


def _send(connection: socket.socket, message: Request | Reply) -> None:
    # Unlike msgspec, json can write the text of an argument that is not UTF-8.
    encoded = json.dumps(message).encode()
    connection.sendall(len(encoded).to_bytes(_LENGTH_BYTES) + encoded)


def _receive(connection: socket.socket) -> Any:
    return json.loads(_exactly(connection, int.from_bytes(_exactly(connection, _LENGTH_BYTES))))


def _exactly(connection: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        if not (piece := connection.recv(size - len(received))):
            raise EOFError
        received += piece
    return received
