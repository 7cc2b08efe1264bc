"""Gives a bubblewrap sandbox the host's network, but not its abstract Unix sockets, such as X11's.

Those belong to the network namespace. Landlock can hide them. Without that, the sandbox gets a namespace of
its own, and each TCP or UDP socket that it asks for is made outside. Failing that too, it gets the proxy.
"""

import os
import queue
import select
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, TypeVar

from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.model import Network, Policy, Sourced
from snapstore.sandbox.providers import rulesets
from snapstore.sandbox.providers.interface import Overlay
from snapstore.sandbox.supervisor import kernel

T = TypeVar("T")

_FIRST_THAT_GIVES_DESCRIPTORS = (5, 9)
_EVERY_HOST = Network(hosts=Sourced(Gate(allow=("0.0.0.0/0", "::/0"), allows_by_default=True)))


class HostNetwork(ExitStack):
    """Landlock and filters hold for one thread, so bubblewrap is started from a thread that has them.

    That thread lasts until the end, since bubblewrap dies with it.
    """

    def __init__(self, policy: Policy, overlays: Iterable[Overlay] = ()) -> None:
        """A process can have only one filter that asks, so this one also serves to remove `overlays`."""
        super().__init__()
        self._removable = [item for item in overlays if item.removed_to]
        self.policy = policy
        self.is_shared = False
        """Whether the sandbox stays in the host's network namespace."""
        self._one_call = threading.Lock()
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        threading.Thread(target=self._serve, daemon=True).start()
        self.callback(self._calls.put, None)
        is_open = self.policy.network.is_open
        if is_open and rulesets.abi() >= rulesets.SCOPES_ABI:
            with rulesets.without_abstract_sockets() as ruleset:
                self.starter(partial(kernel.restrict, ruleset))
            self.is_shared = True
        needs_sockets = is_open and not self.is_shared
        if not self._answer_calls(sockets=needs_sockets) and needs_sockets:
            self.policy = self.policy._replace(network=_EVERY_HOST)
        return self

    def starter(self, call: Callable[[], T]) -> T:
        with self._one_call:
            self._calls.put(call)
            outcome = self._outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def _serve(self) -> None:
        for call in iter(self._calls.get, None):
            try:
                self._outcomes.put(call())
            except Exception as error:
                self._outcomes.put(error)

    def _answer_calls(self, *, sockets: bool) -> bool:
        """Returns whether the kernel will pass them on."""
        if not (sockets or self._removable):
            return False
        from snapstore.sandbox.providers import seccomp
        from snapstore.sandbox.providers.overlay_removal import OverlayRemoval

        if kernel.linux_version() >= _FIRST_THAT_GIVES_DESCRIPTORS and os.uname().machine in seccomp.MACHINES:
            with suppress(OSError):
                program = seccomp.asking_for(internet_sockets=sockets, folder_removals=bool(self._removable))
                removal, names = self.enter_context(OverlayRemoval(self._removable)), seccomp.call_names()
                listener = self.starter(partial(kernel.add_filter, program, listens=True))

                def answer(call: kernel.Call) -> int | None:
                    return _socket_outside(call) if names[call.number] == "socket" else removal.answer(call)

                threading.Thread(target=_answer_all, args=(listener, answer), daemon=True).start()
                return True
        return False


def _answer_all(listener: int, answer: Callable[[kernel.Call], int | None]) -> None:
    """Until no process or thread has the filter any longer."""
    kernel.hand_over_directly(listener)
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        kernel.answer_one(listener, answer)
    os.close(listener)


def _socket_outside(call: kernel.Call) -> int:
    family, kind, protocol = map(call.integer, range(3))
    return call.give(kernel.checked(kernel.libc.socket(family, kind | socket.SOCK_CLOEXEC, protocol)), kind)
