"""The driver's end of its `ray_process`."""

import importlib.util
import os
import pickle
import re
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from snapstore.errors import InputError, MachineError
from snapstore.helper_process import start_module
from snapstore.objects.paths import printable
from snapstore.tasks.cluster import frames
from snapstore.tasks.cluster.messages import Request
from snapstore.work import Work

POLL_SECONDS = 0.1

_DIAL_SECONDS = 5
_CONNECT_SECONDS = 45
_WORKER_SECONDS = 60
"""Ray itself gives a new worker this long to start, which a busy node may need."""
_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Under `uv run`, Ray would upload its process's working folder to the cluster, and that is `/`.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HOW_TO_JOIN = (
    "give the address that `ray start --head` printed; this machine must be a node of that cluster, "
    "which `ray start --address ADDRESS --num-cpus 0` makes it"
)


class Node(NamedTuple):
    id: str
    host: str
    address: str
    cpus: int

    def __str__(self) -> str:
        return self.address if self.host == self.address else f"{self.host} ({self.address})"


class LostError(Exception):
    """A call ended without an answer."""


def checked_address(address: str) -> tuple[str, int]:
    """Ray takes anything else for a wish to find a cluster, or to start one."""
    found = re.fullmatch(r"(?:([\w.-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", address, re.ASCII)
    if found is None or not 0 < int(found[3]) < 1 << 16:
        message = f"'{printable(address)}' is not the HOST:PORT of a Ray cluster's head"
        raise InputError("usage", message, _HOW_TO_JOIN)
    if importlib.util.find_spec("ray") is None:
        hint = "install the extra `ray`, here and on every node: pip install 'snapstore[ray]'"
        raise MachineError("missing_extra", "Ray is not installed", hint)
    return found[1] or found[2], int(found[3])


def _is_another_service(connection: socket.socket) -> bool:
    """Ray's head speaks HTTP/2, so it begins with a frame of settings. A silent one may only be busy."""
    if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
        return False
    connection.sendall(_HTTP2_GREETING)
    try:
        with connection.makefile("rb") as answer:
            return answer.read(4)[3:] != b"\x04"
    except TimeoutError:
        return False


def _decoded(answer: bytes) -> Any:
    try:
        return pickle.loads(answer)
    except Exception as error:
        raise LostError(f"its snapstore is not the same as the driver's ({error})") from None


class Call:
    """One request to one node. Closing it before its answer cancels it."""

    def __init__(self, connection: Connection, patience: float) -> None:
        """`patience` is the seconds that the first frame may take."""
        self._connection, self._patience = connection, patience
        self._heard_at = time.monotonic()
        self.node_id: str | None = None
        """None until Ray has placed it."""
        self.is_answered = False
        self.answer: Any = None

    def close(self) -> None:
        self._connection.close()

    def advance(self, write_log: Callable[[bytes], object] = len, *, may_queue: bool = False) -> None:
        """Waits briefly for the next frame."""
        try:
            frame = self._connection.recv_bytes() if self._connection.poll(POLL_SECONDS) else b""
        except (EOFError, OSError):
            raise LostError("the connection to Ray has ended") from None
        kind, content = frame[:1], frame[1:]
        if frame or (may_queue and self.node_id is None):
            self._heard_at = time.monotonic()
        if kind == frames.PLACED:
            self.node_id, self._patience = content.decode(), frames.SILENCE_SECONDS
            with suppress(OSError):
                self._connection.send_bytes(b"go")
        elif kind == frames.LOG:
            write_log(content)
        elif kind == frames.ANSWER:
            self.is_answered, self.answer = True, _decoded(content)
        elif kind == frames.FAILED:
            raise LostError(content.decode())
        elif time.monotonic() - self._heard_at > self._patience:
            raise LostError(f"it has not answered for {self._patience} s")

    def result(self) -> Any:
        try:
            while not self.is_answered:
                self.advance()
            return self.answer
        finally:
            self.close()


class RayLink(ExitStack):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address
        self._loss: str | None = None

    def connect(self, work: Work) -> None:
        # Ray would go on trying for many minutes.
        try:
            with socket.create_connection(checked_address(self._address), _DIAL_SECONDS) as connection:
                if _is_another_service(connection):
                    raise self._unreachable("what listens there is not Ray's head")
        except (OSError, UnicodeError) as error:
            raise self._unreachable(getattr(error, "strerror", None) or str(error)) from None
        self._control, theirs = socket.socketpair()
        self.enter_context(self._control)
        output = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            self._process = start_module(
                "snapstore.tasks.cluster.ray_process",
                self._address,
                str(theirs.fileno()),
                variables=_VARIABLES,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        self.enter_context(self._process)
        self.callback(self._process.kill)
        deadline = time.monotonic() + _CONNECT_SECONDS
        while not select.select([self._control], [], [], POLL_SECONDS)[0]:
            work.check_cancelled()
            if time.monotonic() > deadline:
                raise self._unreachable(f"no Ray there has accepted this machine within {_CONNECT_SECONDS} s")
        if (frame := self._control.recv(1 << 12)) != frames.ANSWER:
            output.seek(0)
            said = frame[1:] or b"".join(output.read().strip().splitlines()[-1:])
            raise self._unreachable(said.decode(errors="replace"))

    def _unreachable(self, cause: str) -> MachineError:
        return MachineError(
            "cluster_down", f"cannot connect to Ray at {self._address}: {cause}", _HOW_TO_JOIN
        )

    def _call(self, arguments: object, patience: float) -> Call:
        ours, theirs = Pipe()
        # If the process is gone, the call finds its connection closed.
        with suppress(OSError):
            with theirs:
                socket.send_fds(self._control, [b"c"], [theirs.fileno()])
            ours.send(arguments)
        return Call(ours, patience)

    def call(self, request: Request, nodes: Iterable[str], *, cpus: int = 0) -> Call:
        """Ray chooses one of `nodes` that has `cpus` free."""
        return self._call((list(nodes), cpus, pickle.dumps(request)), _WORKER_SECONDS)

    def nodes(self) -> list[Node]:
        """Those that Ray takes to be alive."""
        if self._loss is None:
            try:
                return [Node(*fields) for fields in self._call(None, frames.SILENCE_SECONDS).result()]
            except LostError as error:
                self._loss = str(error)
        message = f"lost the head of the Ray cluster at {self._address}: {self._loss}"
        raise MachineError("cluster_down", message, "run the tasks again once it is back")
