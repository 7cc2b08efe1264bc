"""Gives a bubblewrap sandbox the host's network, but not its abstract Unix sockets, such as X11's.

Those belong to the network namespace. Landlock can hide them. Without that, the sandbox gets a namespace of
its own, and each TCP or UDP socket that it asks for is made outside. Failing that too, it gets the proxy.
"""

import os
import queue
import select
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.model import Network, Policy, Sourced
from snapstore.sandbox.providers import rulesets
from snapstore.sandbox.supervisor import kernel

T = TypeVar("T")
Starter: TypeAlias = Callable[[Callable[[], "subprocess.Popen[bytes]"]], "subprocess.Popen[bytes]"]

_FIRST_THAT_GIVES_DESCRIPTORS = (5, 9)
_EVERY_HOST = Network(hosts=Sourced(Gate(allow=("0.0.0.0/0", "::/0"), allows_by_default=True)))


class HostNetwork(ExitStack):
    """Landlock and filters hold for one thread, so bubblewrap is started from a thread that has them.

    That thread lasts until the end, since bubblewrap dies with it.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.is_shared = False
        """Whether the sandbox stays in the host's network namespace."""
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        threading.Thread(target=self._serve, daemon=True).start()
        self.callback(self._calls.put, None)
        if not self.policy.network.is_open:
            return self
        if rulesets.abi() >= rulesets.SCOPES_ABI:
            with rulesets.without_abstract_sockets() as ruleset:
                self.starter(partial(kernel.restrict, ruleset))
            self.is_shared = True
        elif not self._pass_sockets_in():
            self.policy = self.policy._replace(network=_EVERY_HOST)
        return self

    def starter(self, call: Callable[[], T]) -> T:
        self._calls.put(call)
        if isinstance(outcome := self._outcomes.get(), Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def _serve(self) -> None:
        for call in iter(self._calls.get, None):
            try:
                self._outcomes.put(call())
            except Exception as error:
                self._outcomes.put(error)

    def _pass_sockets_in(self) -> bool:
        from snapstore.sandbox.providers import seccomp

        if kernel.linux_version() >= _FIRST_THAT_GIVES_DESCRIPTORS and os.uname().machine in seccomp.MACHINES:
            with suppress(OSError):
                listener = self.starter(
                    partial(kernel.add_filter, seccomp.asking_for_internet_sockets(), listens=True)
                )
                threading.Thread(target=_answer_all, args=(listener,), daemon=True).start()
                return True
        return False


def _answer_all(listener: int) -> None:
    """Until no process or thread has the filter any longer."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        kernel.answer_one(listener, _socket_outside)
    os.close(listener)


def _socket_outside(call: kernel.Call) -> int:
    family, kind, protocol = map(call.integer, range(3))
    return call.give(kernel.checked(kernel.libc.socket(family, kind | socket.SOCK_CLOEXEC, protocol)), kind)
