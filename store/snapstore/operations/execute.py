"""Runs a command in a run's workspace, and lets any process find and end it."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from snapstore import pause
from snapstore.errors import InputError, SnapstoreError
from snapstore.history import pool, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Process, RunRecord
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.operations import policies, preparation
from snapstore.operations.copy_out import require_sandbox
from snapstore.operations.session import Session
from snapstore.results.runs import Execution, RefusedConnection
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process import processes
from snapstore.sandbox.process.supervision import GRACE_SECONDS, POLL_SECONDS, Launch
from snapstore.sandbox.providers.interface import Job
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.sandbox.guest.connection import Guest

_CLAIM_SECONDS = 0.5


@contextmanager
def occupying(session: Session, project: ProjectRef, name: str) -> Iterator[None]:
    """Holds the lock that marks a run as running, or refuses if it is."""
    fd = open_lock(runs.lock_path(session.objects.layout, project, name))
    # Whoever merely looks at the run holds the lock for an instant too.
    deadline = time.monotonic() + _CLAIM_SECONDS
    while not try_lock(fd, fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            os.close(fd)
            raise InputError("running", f"run {name} is still running", f"`snap stop --run {name}` ends it")
        time.sleep(POLL_SECONDS)
    with holding(fd, fcntl.LOCK_EX):
        # An earlier command may have outlived the process that started it.
        _end_orphan(session, project, name)
        yield


def execute(
    session: Session, project: ProjectRef, name: str, launch: Launch, more: SandboxOptions
) -> Execution:
    """`more` adds to the options that the run started with."""
    database = session.objects.database

    def started(pid: int) -> None:
        with runs.updating(database, project, name) as run:
            stop_requested = run.process is not None and run.process.stop_requested
            birth = processes.birth_of(pid) if pid else ""
            run.process = Process(pid, birth, stop_requested, is_namespace=run.provider == "bwrap")
        pause.point("run.started")

    with occupying(session, project, name), ExitStack() as stack:
        with database.reading() as transaction:
            run = runs.load_run(transaction, project, name)
        resolved = policies.enforceable(session, project, options_of(run, more))
        paths = preparation.prepare(session, project, run, resolved, launch, stack)
        with runs.updating(database, project, name) as run:
            run.command, run.process = list(map(os.fsencode, launch.command)), Process(0, "")
            run.provider = resolved.provider_name
        try:
            ended = resolved.provider.execute(Job(name, launch, resolved.policy, paths, started=started))
        finally:
            with runs.updating(database, project, name) as run:
                stopped = run.process is not None and run.process.stop_requested
                run.process = None
    return Execution(ended.exit_code, stopped, tuple(RefusedConnection(*item) for item in ended.refused))


def options_of(run: RunRecord, more: SandboxOptions) -> SandboxOptions:
    first = policies.decode_options(require_sandbox(run).options)
    return resolution.overlaid(resolution.without_missing_paths(first, os.fsdecode(run.folder)), more)


def remote_sandbox(session: Session, run: RunRecord) -> "Guest | None":
    if (slot := pool.remote_slot(run)) is None:
        return None
    from snapstore.sandbox.guest import connection

    return connection.find(session.objects.layout, slot)


def _signal_command(session: Session, project: ProjectRef, name: str, number: int) -> bool:
    """False if the run has no command that could be signalled."""
    with session.objects.database.reading() as transaction:
        run = runs.load_run(transaction, project, name)
    if run.process is not None and (remote := remote_sandbox(session, run)):
        # If the sandbox is gone or stopped, so is the command. Other failures show at the copy-out.
        with suppress(SnapstoreError):
            remote.engine.signal(remote.record.address, number)
        return True
    if (process := _living(run.process)) is None:
        return False
    send = processes.signal_namespace if process.is_namespace else processes.signal_group
    send(process.pid, number)
    send(process.pid, signal.SIGCONT)
    return True


def _living(process: Process | None) -> Process | None:
    return process if process and process.birth and processes.birth_of(process.pid) == process.birth else None


def _end_orphan(session: Session, project: ProjectRef, name: str) -> None:
    with session.objects.database.reading() as transaction:
        run = runs.load_run(transaction, project, name)
    process = _living(run.process)
    if process is None:
        _signal_command(session, project, name, signal.SIGKILL)
    elif process.is_namespace:
        processes.end_namespace(process.pid, process.birth)
    else:
        processes.end_group(process.pid, GRACE_SECONDS)


def terminate(session: Session, project: ProjectRef, name: str, work: Work) -> None:
    """Returns once the run's command has ended, whether or not the process that started it is alive."""
    kill_at = None
    work.begin("stopping")
    while runs.is_running(session.objects.layout, project, name):
        if kill_at is None or time.monotonic() >= kill_at:
            with runs.updating(session.objects.database, project, name) as run:
                run.process = replace(run.process, stop_requested=True) if run.process else None
            if _signal_command(session, project, name, signal.SIGTERM if kill_at is None else signal.SIGKILL):
                kill_at = time.monotonic() + GRACE_SECONDS
        work.advance()
        time.sleep(POLL_SECONDS)
    _end_orphan(session, project, name)
