"""Readies a sandbox for a command, and afterwards for the pool."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from snapstore.errors import InputError
from snapstore.history import pool, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.operations import policies
from snapstore.operations.copy_out import require_sandbox
from snapstore.operations.session import Session
from snapstore.sandbox import home
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import TASK_FILE, SandboxPaths
from snapstore.sandbox.resolution import Resolution


def prepare(
    session: Session,
    project: ProjectRef,
    run: RunRecord,
    resolved: Resolution,
    launch: Launch,
    stack: ExitStack,
) -> SandboxPaths:
    """What `stack` gets is to be done once the command has ended."""
    if resolved.is_guest or pool.remote_slot(run):
        return _prepare_remote(session, project, run, resolved, launch)
    return _prepare_here(session, project, run, resolved, launch, stack)


def _prepare_here(
    session: Session,
    project: ProjectRef,
    run: RunRecord,
    resolved: Resolution,
    launch: Launch,
    stack: ExitStack,
) -> SandboxPaths:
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
    paths = policies.sandbox_paths(session, project, os.fsdecode(workspace), own_home)
    with _home_copies(session, project, run, resolved, paths) as wanted:
        home.copy_into(own_home, wanted, paths.places.store)
    if launch.task is not None:
        home.put_file(own_home, TASK_FILE, launch.task)
    return paths._replace(protected=tuple(map(os.fsdecode, sandbox.protected)))


def _prepare_remote(
    session: Session, project: ProjectRef, run: RunRecord, resolved: Resolution, launch: Launch
) -> SandboxPaths:
    from snapstore.operations import remote_runs

    guest = remote_runs.ready_for(session.objects.layout, run, resolved, launch)
    paths = policies.sandbox_paths(session, project, guest.workspace, guest.record.home)
    with _home_copies(session, project, run, resolved, paths) as wanted:
        remote_runs.copy_home(guest, wanted, paths.places.store)
    if launch.task is not None:
        guest.put_in_home(TASK_FILE, launch.task)
    guest.before_command()
    return paths._replace(address=guest.record.address)


def _check_folder(workspace: str, sub_folder: str) -> None:
    folder = os.path.realpath(os.path.join(workspace, sub_folder))
    if not os.path.isdir(folder) or os.path.commonpath([workspace, folder]) != workspace:
        message = f"the workspace has no folder {sub_folder or workspace}"
        raise InputError("missing_folder", message, "`--workdir` is relative to the project's root")


@contextmanager
def _home_copies(
    session: Session, project: ProjectRef, run: RunRecord, resolved: Resolution, paths: SandboxPaths
) -> Iterator[list[str]]:
    """Each path is copied once for a run, so that a login which the command has renewed stays valid."""
    sandbox = require_sandbox(run)
    wanted = [path for path, _ in resolved.policy.home_copy if os.fsencode(path) not in sandbox.home_copies]
    for path in wanted:
        if path.partition("/")[0] == os.path.basename(paths.workspace):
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
        from snapstore.operations import remote_runs

        return remote_runs.park(layout, sandbox.slot, sandbox.home_copies)
    return not sandbox.home_copies or home.remove_copies(
        pool.home_path(layout, sandbox.slot), sandbox.home_copies
    )
