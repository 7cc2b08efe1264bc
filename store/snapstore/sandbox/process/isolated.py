"""The streams and the signals of a command that is isolated on this machine."""

import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Protocol, Self

from snapstore.errors import InputError
from snapstore.remedies import use, use_option
from snapstore.sandbox.process.pty_relay import PtyRelay, owns_terminal
from snapstore.sandbox.process.supervision import Launch, Supervision, cannot_start


class Signalled(Protocol):
    def send(self, number: int) -> bool: ...


class IsolatedCommand(ExitStack):
    """Enter it before the command starts, and give that `streams`. They have no terminal of the user's."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self._launch = launch
        self.streams = launch.descriptors()
        self.terminal: PtyRelay | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._supervision = stack.enter_context(Supervision(self._launch, signal.SIGTSTP))
            terminals = {fd for fd in self.streams if fd >= 0 and os.isatty(fd)}
            if terminals and self._launch.signals is None:
                takes_over = self._launch.foreground and owns_terminal(*self.streams[:2])
                self.terminal = stack.enter_context(closing(PtyRelay(self.streams, takes_over=takes_over)))
                self.streams = [self.terminal.slave if fd in terminals else fd for fd in self.streams]
            self.push(stack.pop_all())
        return self

    def wait(self, poll: Callable[[], int | None], tree: Signalled | None) -> int:
        def send(number: int) -> None:
            if number == signal.SIGWINCH and self.terminal is not None:
                self.terminal.resize()
            elif number == signal.SIGTSTP and tree:
                tree.send(signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
                tree.send(signal.SIGCONT)
            elif tree:
                tree.send(number)

        return self._supervision.wait(poll, send)


def could_not_run(launch: Launch, cause: str) -> InputError:
    ways = use_option("lets the sandbox see a program", read_only=...), use("policy", "lists what it sees")
    return cannot_start(launch.command[0], cause, *ways)
