"""Runs a command on this machine, in a process group of its own."""

import os
import queue
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial

from snapstore.sandbox.process import processes
from snapstore.sandbox.process.supervision import POLL_SECONDS, Launch, Supervision, cannot_start
from snapstore.sandbox.process.terminal import Terminal

_STRAGGLER_GRACE_SECONDS = 1.0


def run_in_group(
    launch: Launch, folder: str, environment: Mapping[str, str], started: Callable[[int], None]
) -> int:
    """Returns the exit code as a shell reports it. Nothing of the command's group is left running."""
    with ExitStack() as stack:
        terminal = stack.enter_context(closing(Terminal())) if launch.foreground else None
        supervision = stack.enter_context(Supervision(launch))
        group = _Group(_start(launch, folder, environment), terminal)
        stack.callback(group.end)
        # In a pipeline the terminal may be a pager's, so the command gets it only if it asks.
        if terminal is not None and (os.isatty(1) or launch.streams[1] is not None):
            terminal.lend(group.id)
        try:
            started(group.id)
        finally:
            group.reaper.start()
        return supervision.wait(group.poll, partial(processes.signal_group, group.id))


class _Group:
    def __init__(self, process: "subprocess.Popen[bytes]", terminal: Terminal | None) -> None:
        self.id = process.pid
        self.reaper = threading.Thread(target=self._reap, daemon=True)
        self._process = process
        self._terminal = terminal
        self._statuses: queue.SimpleQueue[int] = queue.SimpleQueue()

    def _reap(self) -> None:
        while self._process.returncode is None:
            _, status = os.waitpid(self.id, os.WUNTRACED)
            if not os.WIFSTOPPED(status):
                self._process.returncode = os.waitstatus_to_exitcode(status)
            self._statuses.put(status)

    def poll(self) -> int | None:
        with suppress(queue.Empty):
            status = self._statuses.get(timeout=POLL_SECONDS)
            if not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if self._terminal is not None:
                self._terminal.on_stopped(self.id, os.WSTOPSIG(status))
        return None

    def end(self) -> None:
        processes.end_group(self.id, _STRAGGLER_GRACE_SECONDS)
        self.reaper.join()


def _start(launch: Launch, folder: str, environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    stdin, stdout, stderr = launch.streams
    try:
        return subprocess.Popen(
            launch.command,
            cwd=folder,
            env=environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else None
        raise cannot_start(launch.command[0], cause or str(error)) from error
