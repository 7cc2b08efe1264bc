"""Makes servers in a sandbox reachable on this machine's loopback interface, and on no other."""

import errno
import os
import re
import select
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Self

from snapstore.errors import InputError
from snapstore.objects.paths import printable
from snapstore.remedies import use_option
from snapstore.sandbox.network.proxy import LOOPBACK, NewSocket, connected, join

_HIGHEST_PORT = 65535


def parsed(entries: Iterable[str | int]) -> dict[int, int]:
    """The port in the sandbox, by the port on this machine."""
    ports: dict[int, int] = {}
    for entry in map(str, [entries] if isinstance(entries, str | int) else entries):
        found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", entry)
        outer, inner = (int(found[1] or found[2]), int(found[2])) if found else (0, 0)
        if not (0 < outer <= _HIGHEST_PORT and 0 < inner <= _HIGHEST_PORT):
            hint = (
                f"give PORT or HOST_PORT:PORT, each from 1 to {_HIGHEST_PORT}; the address is always loopback"
            )
            raise InputError("usage", f"cannot publish '{printable(entry)}'", hint)
        if ports.setdefault(outer, inner) != inner:
            raise InputError("usage", f"the host's port {outer} is published twice", "give each its own")
    return ports


class Publisher(ExitStack):
    """Entering it takes the ports, so that one in use is refused before anything starts."""

    def __init__(self, ports: Mapping[int, int]) -> None:
        super().__init__()
        self._ports = ports
        self._listeners: dict[socket.socket, int] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for port in self._ports:
                for address in LOOPBACK:
                    if listener := _listening(address, port, self._ports[port]):
                        self._listeners[stack.enter_context(listener)] = port
            self.push(stack.pop_all())
        return self

    def serve(self, inside: NewSocket | None) -> None:
        """`inside` makes a socket in the sandbox's network. None if that is this machine's own."""
        for listener, port in list(self._listeners.items()):
            if inside is None and self._ports[port] == port:
                # The server itself needs this port, and is reachable there.
                del self._listeners[listener]
                listener.close()
            elif inside is None and self._ports.get(target := self._ports[port], target) != target:
                message = f"port {target} is needed both by a server and to publish another"
                raise InputError(
                    "usage", message, "an open network is this machine's; choose another host port"
                )
        wake, waker = os.pipe()
        thread = threading.Thread(target=self._accept, args=(wake, inside or socket.socket), daemon=True)
        thread.start()
        self.callback(os.close, wake)
        self.callback(thread.join)
        self.callback(os.close, waker)

    def _accept(self, wake: int, inside: NewSocket) -> None:
        poller = select.poll()
        for fd in (wake, *(listener.fileno() for listener in self._listeners)):
            poller.register(fd, select.POLLIN)
        while wake not in (ready := dict(poller.poll())):
            for listener, port in self._listeners.items():
                if listener.fileno() in ready:
                    with suppress(OSError):
                        arguments = listener.accept()[0], inside, self._ports[port]
                        threading.Thread(target=_forward, args=arguments, daemon=True).start()


def _listening(address: str, port: int, inner: int) -> socket.socket | None:
    """None on a machine without IPv6."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        if family == socket.AF_INET6 and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
            return None
        is_used = error.errno == errno.EADDRINUSE
        cause = "it is in use" if is_used else os.strerror(error.errno or 0).lower()
        remedy = use_option("chooses another port on this machine", publish=[f"HOST_PORT:{inner}"])
        kind = "port_in_use" if is_used else "usage"
        raise InputError(kind, f"cannot publish on port {port}: {cause}", remedy) from None
    listener.setblocking(False)
    return listener


def _forward(client: socket.socket, inside: NewSocket, port: int) -> None:
    """A server that listens on `localhost` may have either address."""
    with client:
        for address in LOOPBACK:
            with suppress(OSError), connected(inside, address, port) as server:
                join(client, server)
                return
