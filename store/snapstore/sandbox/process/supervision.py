"""Waits for a command, whatever runs it: its time limit, cancellation, and the signals passed on to it."""

import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple, Self, TypeAlias

from snapstore.errors import InputError
from snapstore.remedies import Remedy

Stream: TypeAlias = int | IO[bytes] | IO[str] | None
Starter: TypeAlias = Callable[[Callable[[], "subprocess.Popen[bytes]"]], "subprocess.Popen[bytes]"]
"""Makes the call that starts a process, from the thread whose limits that process is to inherit."""

TIMED_OUT = 124
GRACE_SECONDS = 5.0
POLL_SECONDS = 0.02

_SIGNAL_BASE = 128
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)


class Launch(NamedTuple):
    command: Sequence[str]
    folder: str = ""
    """Where it starts, relative to the workspace."""
    variables: Mapping[str, str] = {}
    """What the caller adds."""
    streams: tuple[Stream, Stream, Stream] = (None, None, None)
    foreground: bool = False
    timeout: float | None = None
    cancel: threading.Event | None = None
    task: bytes | None = None
    """The content of the file that $SNAPSTORE_TASK names."""
    publish: Mapping[int, int] = {}
    """The ports of its servers, each by the port at which this machine is to reach it."""
    on_start: Callable[[], None] | None = None
    """Is called once the command's program is known to run."""
    on_terminate: Callable[[int], None] | None = None
    """Is called with SIGTERM or SIGHUP when it is sent one, for whatever reason."""
    signals: "queue.SimpleQueue[int] | None" = None
    """Only for a second command: those of the process that asked for it, which relays its terminal too."""
    prompt: str | None = None
    """For an agent. Until it has been made a part of `command`, that is only what the user typed."""
    sends_comments: bool = False
    """Whether the run's open comments are to follow the prompt."""

    def descriptors(self) -> list[int]:
        """The three streams' descriptors. subprocess's constants, which are negative, stay as they are."""
        return [
            number if stream is None else stream if isinstance(stream, int) else stream.fileno()
            for number, stream in enumerate(self.streams)
        ]


def start(command: Sequence[str], streams: Sequence[Stream], **options: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(command, stdin=streams[0], stdout=streams[1], stderr=streams[2], **options)


def cannot_start(program: str, cause: str, *remedies: Remedy | str) -> InputError:
    usual = "check the name, or give its path; for pipes and `&&`, run a shell: `-- sh -c '...'`"
    return InputError("cannot_start", f"cannot start {program}: {cause}", *(remedies or [usual]))


def shell_code(code: int) -> int:
    """Python gives a death by signal as a negative code."""
    return code if code >= 0 else _SIGNAL_BASE - code


class Supervision:
    """Enter it before the command starts, so that no signal is lost."""

    def __init__(self, launch: Launch, *also_passed_on: int) -> None:
        self._passed_on = (*_PASSED_ON, *also_passed_on) if launch.foreground else ()
        self._launch = launch
        self._signals: queue.SimpleQueue[int] = launch.signals or queue.SimpleQueue()
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in self._passed_on:
            # A signal that is ignored, as under `nohup`, stays so.
            if signal.getsignal(number) is not signal.SIG_IGN:
                self._previous_handlers[number] = signal.signal(number, lambda got, _: self._signals.put(got))
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def wait(self, poll: Callable[[], int | None], send: Callable[[int], object]) -> int:
        """`poll` waits about POLL_SECONDS for the exit code. A command that ignores SIGTERM is killed."""
        timeout, cancel = self._launch.timeout, self._launch.cancel
        deadline = None if timeout is None else time.monotonic() + timeout
        kill_at, timed_out = None, False
        if self._launch.on_start:
            self._launch.on_start()
        while (code := poll()) is None:
            if kill_at is None:
                timed_out = deadline is not None and time.monotonic() >= deadline
                if timed_out or (cancel is not None and cancel.is_set()):
                    self._signals.put(signal.SIGTERM)
            elif time.monotonic() >= kill_at:
                send(signal.SIGKILL)
            while not self._signals.empty():
                send(number := self._signals.get())
                if number in (signal.SIGTERM, signal.SIGHUP):
                    if self._launch.on_terminate:
                        self._launch.on_terminate(number)
                    send(signal.SIGCONT)
                    kill_at = kill_at or time.monotonic() + GRACE_SECONDS
        return TIMED_OUT if timed_out else shell_code(code)
