"""Runs a command in a process group of its own, and ends such groups."""

import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, NamedTuple, TypeAlias

from snapstore.errors import InputError
from snapstore.sandbox.terminal import Terminal

Stream: TypeAlias = int | IO[bytes] | IO[str] | None

TIMED_OUT = 124
GRACE_SECONDS = 5.0

_STRAGGLER_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.02
_SIGNAL_BASE = 128
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)


class Launch(NamedTuple):
    command: Sequence[str]
    folder: bytes
    environment: Mapping[str, str]
    streams: tuple[Stream, Stream, Stream]
    foreground: bool
    timeout: float | None
    cancel: threading.Event | None


def run_command(launch: Launch, started: Callable[[int], None]) -> int:
    """Returns the exit code as a shell reports it. Nothing of the command's group is left running."""
    with ExitStack() as stack:
        terminal = stack.enter_context(closing(Terminal())) if launch.foreground else None
        supervisor = _Supervisor(launch, terminal)
        if launch.foreground:
            stack.enter_context(_handling(_PASSED_ON, supervisor.pass_on))
        return supervisor.run(started)


class _Supervisor:
    def __init__(self, launch: Launch, terminal: Terminal | None) -> None:
        self._launch = launch
        self._terminal = terminal
        self._statuses: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._kill_at: float | None = None

    def pass_on(self, number: int, _frame: object) -> None:
        self._signals.put(number)

    def run(self, started: Callable[[int], None]) -> int:
        process = _start(self._launch)
        reaper = threading.Thread(target=self._reap, args=(process,), daemon=True)
        try:
            # In a pipeline the terminal may be a pager's, so the command gets it only if it asks.
            if self._terminal is not None and (os.isatty(1) or self._launch.streams[1] is not None):
                self._terminal.lend(process.pid)
            try:
                started(process.pid)
            finally:
                reaper.start()
            return self._wait(process.pid)
        finally:
            end_group(process.pid, _STRAGGLER_GRACE_SECONDS)
            reaper.join()

    def _reap(self, process: "subprocess.Popen[bytes]") -> None:
        while process.returncode is None:
            _, status = os.waitpid(process.pid, os.WUNTRACED)
            if not os.WIFSTOPPED(status):
                process.returncode = os.waitstatus_to_exitcode(status)
            self._statuses.put(status)

    def _wait(self, group: int) -> int:
        timeout, cancel = self._launch.timeout, self._launch.cancel
        deadline = None if timeout is None else time.monotonic() + timeout
        timed_out = False
        while True:
            with suppress(queue.Empty):
                status = self._statuses.get(timeout=_POLL_SECONDS)
                if not os.WIFSTOPPED(status):
                    code = os.waitstatus_to_exitcode(status)
                    return TIMED_OUT if timed_out else code if code >= 0 else _SIGNAL_BASE - code
                if self._terminal is not None:
                    self._terminal.on_stopped(group, os.WSTOPSIG(status))
            while not self._signals.empty():
                self._send(group, self._signals.get())
            if self._kill_at is None:
                timed_out = deadline is not None and time.monotonic() >= deadline
                if timed_out or (cancel is not None and cancel.is_set()):
                    self._send(group, signal.SIGTERM)
            elif time.monotonic() >= self._kill_at:
                signal_group(group, signal.SIGKILL)

    def _send(self, group: int, number: int) -> None:
        signal_group(group, number)
        if number in (signal.SIGTERM, signal.SIGHUP):
            signal_group(group, signal.SIGCONT)
            self._kill_at = self._kill_at or time.monotonic() + GRACE_SECONDS


def _start(launch: Launch) -> "subprocess.Popen[bytes]":
    stdin, stdout, stderr = launch.streams
    try:
        return subprocess.Popen(
            launch.command,
            cwd=launch.folder,
            env=launch.environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        hint = "check the name; for pipes and `&&`, run a shell: `-- sh -c '...'`"
        raise InputError("cannot_start", f"cannot start {launch.command[0]}: {cause}", hint) from error


@contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    # A signal that is ignored, as under `nohup`, stays so.
    wanted = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def signal_group(group: int, number: int) -> bool:
    """False if nobody is left in the group."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_group(group: int, grace_seconds: float) -> None:
    deadline = time.monotonic() + grace_seconds
    if not signal_group(group, signal.SIGTERM):
        return
    while signal_group(group, signal.SIGCONT):
        if time.monotonic() >= deadline:
            signal_group(group, signal.SIGKILL)
            return
        time.sleep(_POLL_SECONDS)


def birth_of(pid: int) -> str:
    """Tells a process from a later one with the same id. Empty if there is none."""
    if not os.path.exists("/proc/self/stat"):
        listed = subprocess.run(["ps", "-o", "lstart=", "-p", str(pid)], capture_output=True, text=True)
        return listed.stdout.strip()
    try:
        with open(f"/proc/{pid}/stat", "rb") as status, open("/proc/sys/kernel/random/boot_id") as boot:
            start_time = status.read().rpartition(b")")[2].split()[19].decode()
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')} {start_time}"
    except OSError:
        return ""
