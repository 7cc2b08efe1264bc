"""The ways in which a run gives up its sandbox: release, stop and discard."""

from contextlib import suppress

from snapstore import pause
from snapstore.errors import (
    DamageError,
    InputError,
    MachineError,
    SnapstoreError,
    os_errors,
    unless_disk_is_full,
)
from snapstore.history import transitions
from snapstore.history.refs import Named
from snapstore.history.run_output import RunOutput
from snapstore.history.runs import RunRecord, RunRef
from snapstore.objects import reserve
from snapstore.operations.runs import copy_out, run_control
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.remedies import use
from snapstore.results.runs import CopyOut
from snapstore.sandbox.agents import logins
from snapstore.session import Session
from snapstore.work import Monitor, Work
from snapstore.workspace import kinds, pool, power_cut
from snapstore.workspace.protocol import Workspace
from snapstore.workspace.run_home import RunHome


def release(session: Session, ref: RunRef, *, delete: bool, force: bool) -> None:
    """Stages what the workspace has gained since the last copy-out, unless `force` drops it."""
    if not session.has_run(ref):
        return
    with os_errors(), run_control.locking(session, ref):
        run = session.load_run(ref)
        workspace = kinds.of_run(session, run)
        if not force and workspace.has_files and not workspace.is_gone():
            options = CopyOutOptions(is_last=True, only_if_changed=True)
            copied = copy_out.from_workspace(session, ref, options, Monitor())
            if copied.needs_sandbox:
                look = use("copy_out", "says why, and can include or exclude an ignored path", run=ref.name)
                drop = use("stop", "drops it", run=ref.name, force=True)
                raise InputError("needs_sandbox", copy_out.left_behind(ref, copied), look, drop)
        release_locked(session, ref, delete=delete, force=force)


def discard(session: Session, ref: RunRef) -> None:
    if session.has_run(ref):
        with os_errors(), run_control.locking(session, ref):
            release_locked(session, ref, discard=True)


def stop_run(
    session: Session, ref: RunRef, options: CopyOutOptions, monitor: Monitor, *, release: bool, delete: bool
) -> CopyOut:
    with os_errors():
        run_control.terminate(session, ref, Work(1, *monitor))
        # No command may start between the copy-out and the release, or its work would be deleted.
        with run_control.locking(session, ref):
            copied = copy_out.from_workspace(session, ref, options._replace(is_last=True), monitor)
            if release and (options.force or not copied.needs_sandbox):
                release_locked(session, ref, delete=delete, is_scanned=copied.complete, force=options.force)
    return copied


def release_locked(
    session: Session,
    ref: RunRef,
    *,
    delete: bool = False,
    discard: bool = False,
    is_scanned: bool = False,
    force: bool = False,
) -> None:
    """The caller holds `run_control.locking`. `is_scanned` says that it has just copied out in full.

    With `force`, it goes on even if the run's home cannot be saved.
    """
    objects, history = session.objects, session.load_history(ref)
    run, sandbox = history.record, history.record.sandbox
    workspace = kinds.of_run(session, run)
    with session.working(transfer=workspace.may_stall), reserve.available(objects.layout):
        if discard:
            # The transition refuses this too, but only after the home has been cleared.
            with objects.database.reading() as transaction:
                transitions.refuse_if_being_written(transaction, ref)
        had_staged = discard and any(history.staged(objects.read_tree))
        # A command that was never seen to end may have left something running that still writes there.
        is_reusable = not delete and run.process is None and not power_cut.damaged_paths(run)
        is_reusable = is_reusable and sandbox is not None and sandbox.reusable
        own = RunHome(objects.layout, run)
        keeps_home = not discard and run.can_be_continued and history.result is not None
        had_home_files = True
        try:
            logins.fetch_renewals(objects.layout)
            if keeps_home:
                had_home_files = save_home(session, run, workspace)
            elif is_reusable:
                had_home_files = workspace.give_back_home(own, is_wanted=False)
        except (OSError, SnapstoreError):
            if keeps_home and not force:
                raise
            is_reusable = False
            with suppress(OSError, SnapstoreError):
                own.put_away()
        pause.point("release.home_saved")
        base = None
        if is_reusable:
            with suppress(DamageError), unless_disk_is_full():
                base = Named(session.base_of(history, history.in_workspace), history.in_workspace.rules)
            base = base if base and workspace.park() else None
        with objects.database.writing() as transaction:
            is_scanned = is_scanned and history.latest is history.in_workspace
            is_pooled = base and pool.put(
                transaction,
                ref.project,
                run,
                base,
                was_just_scanned=is_scanned,
                had_home_files=had_home_files,
            )
            if discard:
                transitions.discard(transaction, ref, had_staged=had_staged)
            else:
                transitions.release(transaction, ref, kinds.first_location(run))
        if not keeps_home:
            own.delete()
        if discard:
            RunOutput(objects.layout, run).delete()
        if not is_pooled:
            workspace.delete()


def save_home(session: Session, run: RunRecord, workspace: Workspace) -> bool:
    """Takes the run's files out of its sandbox's home, for a follow-up. Returns whether there were any."""
    own, had_files = RunHome(session.objects.layout, run), False
    try:
        with os_errors():
            logins.fetch_renewals(session.objects.layout)
            had_files = workspace.give_back_home(own, is_wanted=True)
    except (InputError, MachineError) as error:
        if error.kind != "sandbox_gone":
            message = f"run {run.name} keeps its sandbox, since its home could not be saved: {error.message}"
            drop = use("stop", "releases it without the home", run=run.name, force=True)
            raise type(error)(error.kind, message, *error.remedies, drop) from error
    pause.point("release.home_moved")
    own.put_away()
    return had_files
