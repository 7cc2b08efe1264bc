"""Runs a command in a run's workspace, and lets any process find and end it."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from snapstore import pause
from snapstore.api import policies
from snapstore.api.copy_out import require_sandbox
from snapstore.api.outcomes import Execution, RefusedConnection
from snapstore.api.session import Session
from snapstore.errors import InputError
from snapstore.history import pool, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Process, RunRecord
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.sandbox import home, processes, resolution
from snapstore.sandbox.policy.model import Policy
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.providers.interface import Job, Site
from snapstore.sandbox.supervision import GRACE_SECONDS, POLL_SECONDS, Launch
from snapstore.work import Work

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
            run.process = Process(pid, processes.birth_of(pid), is_namespace=run.provider == "bwrap")
        pause.point("run.started")

    with occupying(session, project, name), ExitStack() as stack:
        with database.reading() as transaction:
            run = runs.load_run(transaction, project, name)
        resolved = policies.enforceable(session, project, options_of(run, more))
        site = _site(session, project, run, stack)
        _check_folder(site.workspace, launch.folder)
        _copy_home(session, project, run, resolved.policy, site)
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
    return resolution.overlaid(policies.decode_options(require_sandbox(run).options), more)


def _site(session: Session, project: ProjectRef, run: RunRecord, stack: ExitStack) -> Site:
    layout, sandbox = session.objects.layout, require_sandbox(run)
    workspace = pool.workspace_of(layout, run)
    if workspace is None:
        raise InputError("usage", f"run {run.name} has no workspace", "start it without `--no-workspace`")
    if sandbox.slot is not None:
        own_home = os.fsdecode(pool.home_path(layout, sandbox.slot))
    else:
        own_home = stack.enter_context(home.temporary())
    site = policies.site_of(session, project, os.fsdecode(workspace), own_home)
    return site._replace(protected=tuple(map(os.fsdecode, sandbox.protected)))


def _check_folder(workspace: str, sub_folder: str) -> None:
    folder = os.path.realpath(os.path.join(workspace, sub_folder))
    if not os.path.isdir(folder) or os.path.commonpath([workspace, folder]) != workspace:
        message = f"the workspace has no folder {sub_folder or workspace}"
        raise InputError("missing_folder", message, "`--workdir` is relative to the project's root")


def _copy_home(session: Session, project: ProjectRef, run: RunRecord, policy: Policy, site: Site) -> None:
    """Each path is copied once for a run, so that a login which the command has renewed stays valid."""
    sandbox = require_sandbox(run)
    wanted = [path for path, _ in policy.home_copy if os.fsencode(path) not in sandbox.home_copies]
    for path in wanted:
        if path.partition("/")[0] == os.path.basename(site.workspace):
            message = f"the copy of ~/{path} would lie in the workspace, which has the same name"
            raise InputError("usage", message, "`--ro` shows the sandbox a path in its own place")

    def record(copies: list[bytes]) -> None:
        if wanted and sandbox.slot is not None:
            with runs.updating(session.objects.database, project, run.name) as stored:
                require_sandbox(stored).home_copies = copies

    # The record comes first, so that no crash can leave a copy for the next run to find.
    record([*sandbox.home_copies, *map(os.fsencode, wanted)])
    try:
        home.copy_into(site.home, wanted, site.places.store)
    except BaseException:
        if home.remove_copies(os.fsencode(site.home), map(os.fsencode, wanted)):
            record(sandbox.home_copies)
        raise


def _living_process(session: Session, project: ProjectRef, name: str) -> Process | None:
    with session.objects.database.reading() as transaction:
        process = runs.load_run(transaction, project, name).process
    return process if process and process.birth and processes.birth_of(process.pid) == process.birth else None


def _end_orphan(session: Session, project: ProjectRef, name: str) -> None:
    if process := _living_process(session, project, name):
        if process.is_namespace:
            processes.end_namespace(process.pid, process.birth)
        else:
            processes.end_group(process.pid, GRACE_SECONDS)


def terminate(session: Session, project: ProjectRef, name: str, work: Work) -> None:
    """Returns once the run's command has ended, whether or not the process that started it is alive."""
    kill_at = None
    work.begin("stopping")
    while runs.is_running(session.objects.layout, project, name):
        process = _living_process(session, project, name)
        if process is not None and (kill_at is None or time.monotonic() >= kill_at):
            with runs.updating(session.objects.database, project, name) as run:
                run.process = replace(run.process, stop_requested=True) if run.process else None
            send = processes.signal_namespace if process.is_namespace else processes.signal_group
            send(process.pid, signal.SIGTERM if kill_at is None else signal.SIGKILL)
            send(process.pid, signal.SIGCONT)
            kill_at = time.monotonic() + GRACE_SECONDS
        work.advance()
        time.sleep(POLL_SECONDS)
    _end_orphan(session, project, name)
