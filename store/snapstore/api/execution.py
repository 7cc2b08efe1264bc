"""Runs a command in a run's workspace, and lets any process find and end it."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from snapstore import pause
from snapstore.api.copy_out import require_sandbox
from snapstore.api.outcomes import Execution
from snapstore.api.session import Session
from snapstore.errors import InputError
from snapstore.history import pool, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Process, RunRecord
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.sandbox import processes
from snapstore.sandbox.processes import Launch
from snapstore.work import Work

# Variables that would lead Git in the workspace to the repository of whoever started the run.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_POLL_SECONDS = 0.02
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
        time.sleep(_POLL_SECONDS)
    with holding(fd, fcntl.LOCK_EX):
        # An earlier command may have outlived the process that started it.
        _end_orphan(session, project, name)
        yield


def execute(session: Session, project: ProjectRef, name: str, launch: Launch) -> Execution:
    """`launch.folder` is relative to the workspace, and `launch.environment` adds to this process's."""
    database = session.objects.database

    def started(pid: int) -> None:
        with runs.updating(database, project, name) as run:
            run.process = Process(pid, processes.birth_of(pid))
        pause.point("run.started")

    with occupying(session, project, name):
        with runs.updating(database, project, name) as run:
            launch = _in_workspace(session, run, launch)
            run.command, run.process = list(map(os.fsencode, launch.command)), Process(0, "")
        try:
            code = processes.run_command(launch, started)
        finally:
            with runs.updating(database, project, name) as run:
                stopped = run.process is not None and run.process.stop_requested
                run.process = None
    return Execution(code, stopped)


def _in_workspace(session: Session, run: RunRecord, launch: Launch) -> Launch:
    require_sandbox(run)
    workspace = pool.workspace_of(session.objects.layout, run)
    if workspace is None:
        raise InputError("usage", f"run {run.name} has no workspace", "start it without `--no-workspace`")
    folder = os.path.realpath(os.path.join(workspace, launch.folder))
    if not os.path.isdir(folder) or os.path.commonpath([workspace, folder]) != workspace:
        message = f"the workspace has no folder {os.fsdecode(launch.folder or workspace)}"
        raise InputError("missing_folder", message, "`--workdir` is relative to the project's root")
    environment = _environment(run.name, os.fsdecode(workspace), launch.environment)
    return launch._replace(folder=folder, environment={**environment, "PWD": os.fsdecode(folder)})


def _environment(name: str, workspace: str, extra: Mapping[str, str]) -> dict[str, str]:
    environment = {key: value for key, value in os.environ.items() if key not in _GIT_LOCATIONS}
    ceilings = [os.path.dirname(workspace), environment.get("GIT_CEILING_DIRECTORIES", "")]
    environment["GIT_CEILING_DIRECTORIES"] = ":".join(filter(None, ceilings))
    return {**environment, **extra, "SNAPSTORE_RUN": name, "SNAPSTORE_SANDBOX_ROOT": workspace}


def _living_process(session: Session, project: ProjectRef, name: str) -> Process | None:
    with session.objects.database.reading() as transaction:
        process = runs.load_run(transaction, project, name).process
    return process if process and process.birth and processes.birth_of(process.pid) == process.birth else None


def _end_orphan(session: Session, project: ProjectRef, name: str) -> None:
    if process := _living_process(session, project, name):
        processes.end_group(process.pid, processes.GRACE_SECONDS)


def terminate(session: Session, project: ProjectRef, name: str, work: Work) -> None:
    """Returns once the run's command has ended, whether or not the process that started it is alive."""
    kill_at = None
    work.begin("stopping")
    while runs.is_running(session.objects.layout, project, name):
        process = _living_process(session, project, name)
        if process is not None and (kill_at is None or time.monotonic() >= kill_at):
            with runs.updating(session.objects.database, project, name) as run:
                run.process = replace(run.process, stop_requested=True) if run.process else None
            processes.signal_group(process.pid, signal.SIGTERM if kill_at is None else signal.SIGKILL)
            processes.signal_group(process.pid, signal.SIGCONT)
            kill_at = time.monotonic() + processes.GRACE_SECONDS
        work.advance()
        time.sleep(_POLL_SECONDS)
    _end_orphan(session, project, name)
