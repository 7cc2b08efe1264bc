"""Who may use a run's workspace now, and how any process finds and ends the run's command."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from snapstore.errors import InputError
from snapstore.history import runs, transitions
from snapstore.history.runs import Process, RunRecord, RunRef
from snapstore.objects.locks import claim, holding, open_lock
from snapstore.remedies import use
from snapstore.sandbox.process.processes import Group, ProcessTree
from snapstore.sandbox.process.supervision import GRACE_SECONDS, POLL_SECONDS
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import kinds

_CLAIM_SECONDS = 0.5


@contextmanager
def locking(session: Session, ref: RunRef, *, for_command: bool = False) -> Iterator[None]:
    """Locks the run against other commands, final copy-outs and releases. Refuses if one is under way."""
    # The locks go by name, so a handle on an earlier run of that name must not get as far as them.
    session.load_run(ref)
    place = session.objects.layout, ref.project, ref.name
    with _claim(session, ref, runs.workspace_lock_path(*place)), ExitStack() as command_lock:
        command_lock.enter_context(_claim(session, ref, runs.command_lock_path(*place)))
        _end_orphan(session, ref)
        if not for_command:
            command_lock.close()
        yield


def _claim(session: Session, ref: RunRef, path: str) -> AbstractContextManager[int]:
    fd = open_lock(path)
    if not claim(fd, _CLAIM_SECONDS):
        os.close(fd)
        if runs.is_running(session.objects.layout, ref.project, ref.name):
            message = f"run {ref.name} is still running"
            raise InputError("running", message, use("stop", "ends it", run=ref.name))
        message = f"another snap command is stopping or releasing run {ref.name}"
        raise InputError("running", message, use("runs", "shows the run's state once that is done"))
    return holding(fd, fcntl.LOCK_EX)


def terminate(session: Session, ref: RunRef, work: Work) -> None:
    """Returns once the run's command has ended, whether or not the process that started it is alive."""
    kill_at = None
    work.begin("stopping")
    while session.has_run(ref) and runs.is_running(session.objects.layout, ref.project, ref.name):
        if kill_at is None or time.monotonic() >= kill_at:
            with session.objects.database.writing() as transaction:
                transitions.request_stop(transaction, ref)
            number = signal.SIGTERM if kill_at is None else signal.SIGKILL
            if _signal_command(session, session.load_run(ref), number):
                kill_at = time.monotonic() + GRACE_SECONDS
        work.advance()
        time.sleep(POLL_SECONDS)
    if session.has_run(ref):
        _end_orphan(session, ref)


def _signal_command(session: Session, run: RunRecord, number: int) -> bool:
    """False if the run has no command that could be signalled."""
    if run.process is not None and kinds.of_run(session, run).signal(number):
        return True
    if (found := _on_this_machine(run.process)) is None or not found.send(number):
        return False
    found.send(signal.SIGCONT)
    return True


def _on_this_machine(process: Process | None) -> Group | ProcessTree | None:
    if process is None or process.pid is None:
        return None
    return (ProcessTree if process.is_namespace else Group)(process.pid, process.birth)


def _end_orphan(session: Session, ref: RunRef) -> None:
    """Ends a command that has outlived the process that started it."""
    run = session.load_run(ref)
    if found := _on_this_machine(run.process):
        found.end(GRACE_SECONDS)
    else:
        _signal_command(session, run, signal.SIGKILL)
