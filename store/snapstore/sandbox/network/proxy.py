"""The HTTP proxy, with CONNECT, that is the only way out of a sandbox limited to a list of hosts."""

import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from snapstore.sandbox.policy import hosts
from snapstore.sandbox.policy.hosts import Address, Gate, Reason
from snapstore.sandbox.providers.interface import Refusal

# Above the ports that the kernel hands out, and far from those that servers like.
PORT = 61080

_MOST_CONNECTIONS = 256
_MOST_REFUSALS_KEPT = 100
_LONGEST_HEAD = 64 << 10
_PIECE = 1 << 16
_PATIENCE_SECONDS = 30
_REPLACED_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
LOOPBACK = ("127.0.0.1", "::1")

NewSocket = Callable[[socket.AddressFamily], socket.socket]


class _Request(NamedTuple):
    host: str
    port: int
    is_tunnel: bool
    to_send: bytes


class _ReplyError(Exception):
    def __init__(self, status: str, text: str) -> None:
        body = f"snapstore: {text}\n"
        headers = f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
        self.response = f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}".encode()


class Proxy:
    """`inside` makes a socket of the given family in the sandbox's own network, where the proxy listens.

    For a sandbox that has none, the caller passes each connection to `take`.
    """

    def __init__(self, gates: list[Gate], inside: NewSocket | None = None) -> None:
        self._gates = gates
        self._inside = inside
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._closed = False
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._refused: dict[tuple[str, int], Refusal] = {}
        if inside is not None:
            self._open.add(listener := inside(socket.AF_INET))
            # The sandbox has no other interface than loopback, which may not be up yet.
            listener.bind(("", PORT))
            listener.listen(_MOST_CONNECTIONS)
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def take(self, client: socket.socket) -> None:
        if self._room.acquire(blocking=False):
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()
        else:
            client.close()

    @property
    def refused(self) -> tuple[Refusal, ...]:
        with self._lock:
            return tuple(self._refused.values())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in self._open:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while self._room.acquire():
                client, _ = listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    @contextmanager
    def _tracked(self, connection: socket.socket) -> Iterator[socket.socket]:
        with closing(connection):
            with self._lock:
                if self._closed:
                    raise ConnectionAbortedError
                self._open.add(connection)
            try:
                yield connection
            finally:
                with self._lock:
                    self._open.discard(connection)

    def _serve(self, client: socket.socket) -> None:
        try:
            with suppress(OSError), self._tracked(client):
                try:
                    request = _read_request(client)
                    server = self._connect_inside(request) or self._connect_outside(request)
                except _ReplyError as reply:
                    client.sendall(reply.response)
                    return
                with self._tracked(server):
                    _relay(client, server, request)
        finally:
            self._room.release()

    def _connect_inside(self, request: _Request) -> socket.socket | None:
        """For a loopback address, a server inside the sandbox takes precedence over one on the host."""
        address = hosts.as_address(request.host)
        is_loopback = request.host == "localhost" or (address is not None and address.is_loopback)
        if not is_loopback or request.port == PORT or self._inside is None:
            return None
        for candidate in LOOPBACK if address is None else [request.host]:
            with suppress(OSError):
                return connected(self._inside, candidate, request.port)
        return None

    def _connect_outside(self, request: _Request) -> socket.socket:
        host, port = request.host, request.port
        for address in self._allowed_addresses(host, port):
            try:
                # The address that was checked, and not the name, which could resolve differently now.
                return connected(socket.socket, str(address), port)
            except OSError as error:
                cause = error.strerror or str(error)
        raise _ReplyError("502 Bad Gateway", f"cannot connect to {host}: {cause}")

    def _allowed_addresses(self, host: str, port: int) -> list[Address]:
        literal = hosts.as_address(host)
        # A DNS query can leak data, so a name that is refused anyway is not looked up.
        if literal is None and host != "localhost" and (reason := hosts.refusal(self._gates, host, None)):
            raise self._refuse(host, port, reason, None)
        addresses = [literal] if literal is not None else _look_up(host)
        if not addresses:
            if reason := hosts.refusal(self._gates, host, hosts.ANY_PUBLIC_ADDRESS):
                raise self._refuse(host, port, reason, None)
            raise _ReplyError("502 Bad Gateway", f"cannot look up {host}")
        reasons = {address: hosts.refusal(self._gates, host, address) for address in addresses}
        if allowed := [address for address, reason in reasons.items() if reason is None]:
            return allowed
        first = min(addresses, key=lambda address: address.version)
        raise self._refuse(host, port, reasons[first] or "not_listed", first)

    def _refuse(self, host: str, port: int, reason: Reason, address: Address | None) -> _ReplyError:
        remedy = {"not_listed": host, "private_address": str(address)}.get(reason)
        with self._lock:
            if len(self._refused) < _MOST_REFUSALS_KEPT:
                self._refused[host, port] = Refusal(host, port, reason, remedy)
        return _ReplyError("403 Forbidden", f"the sandbox's policy refuses connections to {host}")


def connected(new: NewSocket, address: str, port: int) -> socket.socket:
    connection = new(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.settimeout(_PATIENCE_SECONDS)
        connection.connect((address, port))
    except OSError:
        connection.close()
        raise
    return connection


def _look_up(name: str) -> list[Address]:
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        return [address for *_, place in found if (address := hosts.as_address(str(place[0]))) is not None]
    return []


def _read_request(client: socket.socket) -> _Request:
    client.settimeout(_PATIENCE_SECONDS)
    received = b""
    while (end := re.search(rb"\r?\n\r?\n", received)) is None:
        if len(received) > _LONGEST_HEAD or not (piece := client.recv(_PIECE)):
            raise _ReplyError("400 Bad Request", "the request's headers are too long or incomplete")
        received += piece
    try:
        return _parse(received[: end.start()].splitlines(), received[end.end() :])
    except ValueError:
        raise _ReplyError("400 Bad Request", "this proxy takes only CONNECT and http:// URLs") from None


def _parse(head: list[bytes], rest: bytes) -> _Request:
    first_line, *headers = head
    method, target, version = first_line.decode("latin-1").split(" ")
    is_tunnel = method == "CONNECT"
    url = urlsplit(f"http://{target}" if is_tunnel else target)
    if url.scheme != "http" or not url.hostname:
        raise ValueError(target)
    host, port = hosts.usual_host(url.hostname), url.port or (443 if is_tunnel else 80)
    if is_tunnel:
        return _Request(host, port, True, rest)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    # The server must not be asked for another host than the one that was checked.
    own = f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\nConnection: close"
    kept = [line for line in headers if line.partition(b":")[0].strip().lower() not in _REPLACED_HEADERS]
    return _Request(host, port, False, b"\r\n".join([own.encode("latin-1"), *kept, b"", rest]))


def _relay(client: socket.socket, server: socket.socket, request: _Request) -> None:
    if request.is_tunnel:
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
    server.sendall(request.to_send)
    join(client, server)


def join(client: socket.socket, server: socket.socket) -> None:
    """Carries bytes both ways until both sides have finished."""
    for connection in (client, server):
        connection.settimeout(None)
    upward = threading.Thread(target=_pump, args=(client, server), daemon=True)
    upward.start()
    _pump(server, client)
    upward.join()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(_PIECE):
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
