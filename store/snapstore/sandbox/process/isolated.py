"""The streams and the signals of a command that is isolated on this machine."""

import os
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Protocol, Self

from snapstore.errors import InputError
from snapstore.folder.roots import closing_fd
from snapstore.remedies import use, use_option
from snapstore.sandbox.process.pty_relay import PtyRelay, owns_terminal
from snapstore.sandbox.process.supervision import Launch, Supervision, cannot_start

_CAPABILITY = "security.capability"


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
            for fd in {fd for fd in self.streams if fd >= 0}:
                stack.enter_context(_gaining_no_privilege(fd))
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


@contextmanager
def _gaining_no_privilege(fd: int) -> Iterator[None]:
    """Through a redirected stream, a command could leave a privileged program outside its sandbox."""
    try:
        before = os.fstat(fd).st_mode
    except OSError:
        before = 0
    if not stat.S_ISREG(before):
        yield
        return
    capability = _capability(fd)
    # The stream may be closed before the command's end.
    with closing_fd(os.dup(fd)) as file:
        try:
            yield
        finally:
            if gained := (mode := os.fstat(file).st_mode) & ~before & (stat.S_ISUID | stat.S_ISGID):
                os.fchmod(file, stat.S_IMODE(mode) & ~gained)
            if _capability(file) not in (None, capability):
                os.removexattr(file, _CAPABILITY)


def _capability(fd: int) -> bytes | None:
    with suppress(OSError):
        return os.getxattr(fd, _CAPABILITY) if hasattr(os, "getxattr") else None
    return None


def could_not_run(launch: Launch, cause: str) -> InputError:
    ways = use_option("lets the sandbox see a program", read_only=...), use("policy", "lists what it sees")
    return cannot_start(launch.command[0], cause, *ways)
