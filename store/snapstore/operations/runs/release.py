"""The ways in which a run gives up its sandbox: release, stop and discard."""

from contextlib import suppress

from snapstore.errors import DamageError, InputError, os_errors, unless_disk_is_full
from snapstore.history import transitions
from snapstore.history.refs import Named
from snapstore.history.runs import RunRef
from snapstore.objects import reserve
from snapstore.operations.runs import copy_out, run_control
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.remedies import use
from snapstore.results.runs import CopyOut
from snapstore.session import Session
from snapstore.work import Monitor, Work
from snapstore.workspace import kinds, pool, power_cut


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
        release_locked(session, ref, delete=delete)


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
                release_locked(session, ref, delete=delete, is_scanned=copied.complete)
    return copied


def release_locked(
    session: Session, ref: RunRef, *, delete: bool = False, discard: bool = False, is_scanned: bool = False
) -> None:
    """The caller holds `run_control.locking`. `is_scanned` says that it has just copied out in full."""
    objects, history = session.objects, session.load_history(ref)
    run, sandbox = history.record, history.record.sandbox
    workspace = kinds.of_run(session, run)
    with session.working(transfer=workspace.may_stall), reserve.available(objects.layout):
        if discard:
            # The transition refuses this too, but only after `park` has removed the copies in the home.
            with objects.database.reading() as transaction:
                transitions.refuse_if_being_written(transaction, ref)
        had_staged = discard and any(history.staged(objects.read_tree))
        # A command that was never seen to end may have left something running that still writes there.
        is_reusable = not delete and run.process is None and not power_cut.damaged_paths(run)
        base = None
        if is_reusable and sandbox is not None and sandbox.reusable:
            with suppress(DamageError), unless_disk_is_full():
                base = Named(session.base_of(history, history.in_workspace), history.in_workspace.rules)
            base = base if base and workspace.park(sandbox.home_copies) else None
        with objects.database.writing() as transaction:
            is_scanned = is_scanned and history.latest is history.in_workspace
            is_pooled = base and pool.put(transaction, ref.project, run, base, was_just_scanned=is_scanned)
            if discard:
                transitions.discard(transaction, ref, had_staged=had_staged)
            else:
                transitions.release(transaction, ref)
        if not is_pooled:
            workspace.delete()
