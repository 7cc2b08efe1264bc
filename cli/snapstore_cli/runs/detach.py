"""`run --detach`: a child does all of `snap run`, and leaves the terminal once the command has started."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from snapstore import Attendance, SnapstoreError
from snapstore_cli import exits
from snapstore_cli.context import Context
from snapstore_cli.output import log_text, notices
from snapstore_cli.output.console import Console

_LEFT_SESSION, _STARTED = b"L", b"S"


class Background:
    """The child's side."""

    def __init__(self, to_parent: int, inherited: list[int]) -> None:
        self._to_parent, self._inherited = to_parent, inherited
        self._terminal: list[int] = []
        self._has_started = False

    @contextmanager
    def leaving(self, context: Context, attendance: Attendance) -> Iterator[None]:
        """The block writes to the run's log. If it fails before the command starts, the caller sees why."""
        assert attendance.log is not None
        console, as_json = context.console, context.args.json
        console.clear_progress()
        os.setsid()
        self._tell_parent(_LEFT_SESSION)
        self._terminal = [os.dup(fd) for fd in (1, 2)]
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        _redirect(attendance.log, attendance.log)
        context.console, context.args.json = Console(quiet=console.quiet), False
        context.console.report, context.console.notices = console.report, console.notices
        try:
            yield
        except SnapstoreError as error:
            if self._has_started:
                notices.report_error(context.console, error, as_json=False)
            raise
        finally:
            if not self._has_started:
                _redirect(*self._terminal)
                context.console, context.args.json = console, as_json
            else:
                with open(os.devnull, "wb") as nowhere:
                    _redirect(nowhere.fileno(), nowhere.fileno())

    def show_failed_start(self, console: Console, attendance: Attendance) -> None:
        """Such as the output of the setup command."""
        if not self._has_started:
            console.prompt(b"".join(log_text.harmless([bytes(attendance.log_start)])).decode())

    def started(self, log: int, announce: Callable[[], None]) -> None:
        _redirect(*self._terminal)
        with suppress(OSError):
            announce()
        _redirect(log, log)
        # Whoever reads the caller's output, as `$(...)` does, waits until all have closed it.
        for fd in (*self._terminal, *self._inherited):
            os.close(fd)
        self._has_started = True
        self._tell_parent(_STARTED)

    def _tell_parent(self, news: bytes) -> None:
        with suppress(OSError):
            os.write(self._to_parent, news)


def _redirect(output: int, errors: int) -> None:
    for stream, target, fd in ((sys.stdout, output, 1), (sys.stderr, errors, 2)):
        with suppress(OSError):
            stream.flush()
        os.dup2(target, fd)


def _inherited(report: str | None) -> list[int]:
    """The caller's further descriptors, such as a pipe or a lock. One may be the report, as with `>(...)`."""
    found = []
    with suppress(OSError):
        for fd in map(int, os.listdir("/dev/fd")):
            # That of the listing itself is closed by now.
            with suppress(OSError):
                if fd > 2 and os.get_inheritable(fd) and not (report and _is_file(fd, report)):
                    found.append(fd)
    return found


def _is_file(fd: int, path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.fstat(fd), os.stat(path))


def fork(report: str | None) -> Background | int:
    """Call it before the store is opened, since that does not survive a fork. The parent gets a code."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.close(reader)
        return Background(writer, _inherited(report))
    os.close(writer)

    def pass_on(number: int, _: object) -> None:
        os.kill(child, number)

    def take(handler: Callable[[int, object], None], *numbers: int) -> None:
        for number in numbers:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, handler)

    take(pass_on, signal.SIGTERM)
    # So far, the terminal signals the child itself.
    take(lambda *_: None, signal.SIGINT)
    while news := os.read(reader, 1):
        if news == _STARTED:
            return exits.DONE
        take(pass_on, signal.SIGINT)
    take(lambda *_: None, signal.SIGTERM, signal.SIGINT)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code > 0 else exits.NEVER_STARTED
