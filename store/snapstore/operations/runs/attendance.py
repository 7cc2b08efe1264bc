"""Attending to a run from its command to its apply, and what others learn of that: `wait` and `logs`."""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from snapstore import pause
from snapstore.errors import InputError, MachineError, SnapstoreError, os_errors, unless_disk_is_full
from snapstore.folder.roots import closing_fd
from snapstore.history import runs
from snapstore.history.run_output import RunOutput, Status
from snapstore.history.runs import RunRef
from snapstore.objects.locks import claim, is_locked, open_lock
from snapstore.remedies import use
from snapstore.session import Session
from snapstore.work import Work

_POLL_SECONDS = 0.05
_CLAIM_SECONDS = 0.2
_LARGEST_PIPE = 1 << 20
_GAP = b"\n[snap: output is missing here, since the log could not be written]\n"


class Attendance:
    """What the block of `Run.attending` reports. Set `exit_code` last: without one, `wait` fails."""

    def __init__(self) -> None:
        self.exit_code: int | None = None
        self.log: int | None = None
        """With `log=True`, a descriptor. `Run.logs` shows what is written to it."""
        self.log_start = bytearray()
        """The first of that output, which explains a failed start even once the run has been discarded."""


@contextmanager
def attending(session: Session, ref: RunRef, *, log: bool) -> Iterator[Attendance]:
    run, attendance = session.load_run(ref), Attendance()
    output = RunOutput(session.objects.layout, run)
    with ExitStack() as stack:
        is_ours, earlier = False, Status(-1, None)
        # Work that a full disk has stranded must still be reachable with a command.
        with unless_disk_is_full() if not log else ExitStack(), os_errors():
            output.create()
            if claim(stack.enter_context(closing_fd(open_lock(output.status_file))), _CLAIM_SECONDS):
                earlier = (output.status() if os.path.getsize(output.status_file) else None) or earlier
                output.save_status(Status(run.commands + 1, None))
                is_ours = True
        if log and not is_ours:
            message = f"another snap command is at work on run {ref.name}"
            raise InputError("running", message, use("wait", "waits for it", run=ref.name))
        try:
            with _logging(output, attendance) if log else ExitStack():
                yield attendance
        finally:
            with suppress(OSError, SnapstoreError):
                now = session.load_run(ref)
                if now.discarded:
                    output.delete()
                elif is_ours:
                    pause.point("run.before_status")
                    # A command that another process began meanwhile must not hide a failure.
                    number = run.commands + 1 if attendance.exit_code == 0 else now.commands
                    has_begun = now.commands > run.commands
                    output.save_status(Status(number, attendance.exit_code) if has_begun else earlier)


@contextmanager
def _logging(output: RunOutput, attendance: Attendance) -> Iterator[None]:
    """Through a pipe, so that the log stays bounded, and no command can rewrite it."""
    with os_errors():
        output.append(b"")
    (reader, attendance.log), (wake, waker) = os.pipe(), os.pipe()

    def copy() -> None:
        poller, is_last, gap = select.poll(), False, b""
        for fd in (reader, wake):
            poller.register(fd, select.POLLIN)
        # A process that has escaped may hold the pipe open for ever, so its end is not awaited.
        while not is_last:
            is_last = wake in dict(poller.poll())
            data = b""
            with suppress(BlockingIOError):
                data = os.read(reader, _LARGEST_PIPE)
            attendance.log_start += data[: max(0, (1 << 16) - len(attendance.log_start))]
            try:
                output.append(gap + data)
                gap = b""
            except OSError:
                # A full disk must not hold the command up.
                gap = _GAP
                pause.point("run.log_failed")

    os.set_blocking(reader, False)
    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(waker)
        thread.join()
        for fd in (reader, attendance.log, wake):
            os.close(fd)


def _is_at_work(session: Session, ref: RunRef, output: RunOutput) -> bool:
    return is_locked(output.status_file) or runs.is_running(session.objects.layout, ref.project, ref.name)


def wait(session: Session, ref: RunRef, timeout: float | None, work: Work) -> int:
    output = RunOutput(session.objects.layout, session.load_run(ref))
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        run, status = session.load_run(ref), output.status()
        is_idle = not _is_at_work(session, ref, output)
        if is_idle and (run, status) == (session.load_run(ref), output.status()):
            break
        if deadline is not None and time.monotonic() >= deadline and not is_idle:
            raise InputError(
                "running", f"run {ref.name} is still running", use("stop", "ends it", run=ref.name)
            )
        work.advance()
        time.sleep(0 if is_idle else _POLL_SECONDS)
    runs.require_not_discarded(run)
    is_attended = status is not None and status.command >= run.commands
    if not (run.commands or is_attended):
        raise InputError("usage", f"run {ref.name} has had no command", use("runs", "lists the runs"))
    code = status.exit_code if status and is_attended else run.exit_code
    if code is None:
        message = f"the snap process of run {ref.name} ended before its work was done"
        way = (
            use("stop", "stages the work", run=ref.name)
            if run.sandbox
            else use("diff", "shows what is staged", run=ref.name)
        )
        raise MachineError("run_killed", message, way)
    return code


def logs(session: Session, ref: RunRef, work: Work, *, follow: bool) -> Iterator[bytes]:
    run = session.load_run(ref)
    runs.require_not_discarded(run)
    output = RunOutput(session.objects.layout, run)
    if not output.has_log():
        message = f"run {ref.name} has no log, since only a detached command's output is kept"
        raise InputError("no_log", message, use("start", "starts a command in the background"))
    return _pieces(session, ref, output, work, follow=follow)


def _pieces(session: Session, ref: RunRef, output: RunOutput, work: Work, *, follow: bool) -> Iterator[bytes]:
    position = 0
    with os_errors():
        while True:
            may_grow = follow and _is_at_work(session, ref, output)
            start, data = output.read(position)
            if start > position:
                yield b"\n" * bool(position) + f"[snap: {start - position:,} bytes were dropped]\n".encode()
            position = start + len(data)
            work.advance()
            if data:
                yield data
            elif may_grow:
                time.sleep(_POLL_SECONDS)
            else:
                return
