"""Runs a command on this machine, in a process group of its own."""

import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress

from snapstore import platforms
from snapstore.sandbox.process.processes import Group
from snapstore.sandbox.process.supervision import POLL_SECONDS, Launch, Supervision, cannot_start, start
from snapstore.sandbox.process.terminal import Terminal

_STRAGGLER_GRACE_SECONDS = 1.0


def run_in_group(
    launch: Launch, folder: str, environment: Mapping[str, str], started: Callable[[int], None]
) -> int:
    """Returns the exit code as a shell reports it. Nothing of the command's group is left running."""
    with ExitStack() as stack:
        terminal = stack.enter_context(closing(Terminal())) if launch.foreground else None
        supervision = stack.enter_context(Supervision(launch))
        try:
            process = start(launch.command, launch.streams, cwd=folder, env=environment, process_group=0)
        except (OSError, ValueError) as error:
            raise cannot_start(launch.command[0], getattr(error, "strerror", None) or str(error)) from error
        command = _Command(process, terminal)
        stack.callback(command.end)
        # In a pipeline the terminal may be a pager's, so the command gets it only if it asks.
        if terminal is not None and (os.isatty(1) or launch.streams[1] is not None):
            terminal.lend(command.id)
        try:
            started(command.id)
        finally:
            command.waiter.start()
        code = supervision.wait(command.poll, command.group.send)
        # The command has the terminal, so it may learn of its end, and exit, before we get a signal.
        if terminal is not None and terminal.has_hung_up_on_command() and launch.on_terminate:
            launch.on_terminate(signal.SIGHUP)
        return code


class _Command:
    """It is reaped last of all, so that its id cannot pass to another group while signals are sent."""

    def __init__(self, process: "subprocess.Popen[bytes]", terminal: Terminal | None) -> None:
        self.id = process.pid
        self.group = Group(self.id, None)
        self.waiter = threading.Thread(target=self._wait, daemon=True)
        self._process = process
        self._terminal = terminal
        self._changes: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()

    def _wait(self) -> None:
        events = os.WEXITED | os.WSTOPPED | os.WNOWAIT
        while (change := platforms.waitid(self.id, events))[0] == os.CLD_STOPPED:
            # Takes the stop, which would otherwise be reported again.
            with suppress(ChildProcessError):
                platforms.waitid(self.id, os.WSTOPPED | os.WNOHANG)
            self._changes.put(change)
        self._changes.put(change)

    def poll(self) -> int | None:
        with suppress(queue.Empty):
            how, number = self._changes.get(timeout=POLL_SECONDS)
            if how != os.CLD_STOPPED:
                return number if how == os.CLD_EXITED else -number
            if self._terminal is not None:
                self._terminal.on_stopped(self.id, number)
        return None

    def end(self) -> None:
        self.group.end(_STRAGGLER_GRACE_SECONDS)
        self.waiter.join()
        self._process.wait()
