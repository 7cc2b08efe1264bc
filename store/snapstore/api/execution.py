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
from snapstore.api import policies
from snapstore.api.copy_out import require_sandbox
from snapstore.api.outcomes import Execution, RefusedConnection
from snapstore.api.session import Session
from snapstore.errors import InputError, SnapstoreError
from snapstore.history import pool, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Process, RunRecord
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.sandbox import home, processes, resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.providers.interface import TASK_FILE, Job, Site
from snapstore.sandbox.resolution import Resolution
from snapstore.sandbox.supervision import GRACE_SECONDS, POLL_SECONDS, Launch
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.sandbox.remote.box import Box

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
        if resolved.is_remote or pool.remote_slot(run):
            site = _prepare_remote(session, project, run, resolved, launch)
        else:
            site = _prepare_here(session, project, run, resolved, launch, stack)
        with runs.updating(database, project, name) as run:
            run.command, run.process = list(map(os.fsencode, launch.command)), Process(0, "")
            run.provider = resolved.provider_name
        try:
            ended = resolved.provider.execute(Job(name, launch, resolved.policy, site, started=started))
        finally:
            with runs.updating(database, project, name) as run:
                stopped = run.process is not None and run.process.stop_requested
                run.process = None
    return Execution(ended.exit_code, stopped, tuple(RefusedConnection(*item) for item in ended.refused))


def options_of(run: RunRecord, more: SandboxOptions) -> SandboxOptions:
    first = policies.decode_options(require_sandbox(run).options)
    return resolution.overlaid(resolution.without_missing_paths(first, os.fsdecode(run.folder)), more)


def _prepare_here(
    session: Session,
    project: ProjectRef,
    run: RunRecord,
    resolved: Resolution,
    launch: Launch,
    stack: ExitStack,
) -> Site:
    layout, sandbox = session.objects.layout, require_sandbox(run)
    workspace = pool.workspace_of(layout, run)
    if workspace is None:
        raise InputError("usage", f"run {run.name} has no workspace", "start it without `--no-workspace`")
    _check_folder(os.fsdecode(workspace), launch.folder)
    if sandbox.slot is not None:
        own_home = os.fsdecode(pool.home_path(layout, sandbox.slot))
        # Reuse tells the usual permissions from this folder's, which the command may change.
        stack.callback(home.restore_mode, own_home, os.stat(own_home).st_mode)
    else:
        own_home = stack.enter_context(home.temporary())
    site = policies.site_of(session, project, os.fsdecode(workspace), own_home)
    with _home_copies(session, project, run, resolved, site) as wanted:
        home.copy_into(own_home, wanted, site.places.store)
    if launch.task is not None:
        home.put_file(own_home, TASK_FILE, launch.task)
    return site._replace(protected=tuple(map(os.fsdecode, sandbox.protected)))


def _prepare_remote(
    session: Session, project: ProjectRef, run: RunRecord, resolved: Resolution, launch: Launch
) -> Site:
    from snapstore.api import remote_runs

    box = remote_runs.ready_for(session.objects.layout, run, resolved, launch)
    site = policies.site_of(session, project, box.workspace, box.record.home)
    with _home_copies(session, project, run, resolved, site) as wanted:
        remote_runs.copy_home(box, wanted, site.places.store)
    if launch.task is not None:
        box.put_in_home(TASK_FILE, launch.task)
    box.before_command()
    return site._replace(address=box.record.address)


def _check_folder(workspace: str, sub_folder: str) -> None:
    folder = os.path.realpath(os.path.join(workspace, sub_folder))
    if not os.path.isdir(folder) or os.path.commonpath([workspace, folder]) != workspace:
        message = f"the workspace has no folder {sub_folder or workspace}"
        raise InputError("missing_folder", message, "`--workdir` is relative to the project's root")


@contextmanager
def _home_copies(
    session: Session, project: ProjectRef, run: RunRecord, resolved: Resolution, site: Site
) -> Iterator[list[str]]:
    """Each path is copied once for a run, so that a login which the command has renewed stays valid."""
    sandbox = require_sandbox(run)
    wanted = [path for path, _ in resolved.policy.home_copy if os.fsencode(path) not in sandbox.home_copies]
    for path in wanted:
        if path.partition("/")[0] == os.path.basename(site.workspace):
            message = f"the copy of ~/{path} would lie in the workspace, which has the same name"
            raise InputError("usage", message, "`--ro` shows the sandbox a path in its own place")
    if not wanted or sandbox.slot is None:
        yield wanted
        return
    # If the copying is cut short, this home must not go to another run with half of a login in it.
    with runs.updating(session.objects.database, project, run.name) as stored:
        require_sandbox(stored).reusable = False
    yield wanted
    with runs.updating(session.objects.database, project, run.name) as stored:
        copies = [*sandbox.home_copies, *map(os.fsencode, wanted)]
        stored.sandbox = replace(sandbox, home_copies=copies)


def ready_for_pool(session: Session, run: RunRecord) -> bool:
    """Takes the copies from the user's home out. False if the sandbox should rather be deleted."""
    layout, sandbox = session.objects.layout, run.sandbox
    if sandbox is None or sandbox.slot is None or not sandbox.reusable:
        return False
    if pool.remote_slot(run):
        from snapstore.api import remote_runs

        return remote_runs.park(layout, sandbox.slot, sandbox.home_copies)
    return not sandbox.home_copies or home.remove_copies(
        pool.home_path(layout, sandbox.slot), sandbox.home_copies
    )


def remote_sandbox(session: Session, run: RunRecord) -> "Box | None":
    if (slot := pool.remote_slot(run)) is None:
        return None
    from snapstore.sandbox.remote import box

    return box.find(session.objects.layout, slot)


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
