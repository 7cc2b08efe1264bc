"""The ways in which a run gives up its sandbox: release, stop and discard."""

from threading import Event

from snapstore.errors import os_errors
from snapstore.folder.write.journal import interruption_error
from snapstore.history import runs, transitions
from snapstore.history.runs import RunRef
from snapstore.objects import reserve
from snapstore.operations import copy_out, run_control
from snapstore.results.runs import CopyOut
from snapstore.session import Session
from snapstore.work import ProgressCallback, Work
from snapstore.workspace import kinds, pool, power_cut


def release(session: Session, ref: RunRef, *, delete: bool = False, discard: bool = False) -> None:
    """Whatever was not copied out goes with the sandbox. For a run that is gone, there is nothing to do."""
    if session.has_run(ref):
        with os_errors(), run_control.locking(session, ref):
            release_locked(session, ref, delete=delete, discard=discard)


def stop_run(
    session: Session,
    ref: RunRef,
    options: copy_out.Options,
    progress: ProgressCallback | None,
    cancel: Event | None,
    *,
    release: bool,
    delete: bool,
) -> CopyOut:
    with os_errors():
        run_control.terminate(session, ref, Work(1, progress, cancel))
        # No command may start between the copy-out and the release, or its work would be deleted.
        with run_control.locking(session, ref):
            copied = copy_out.from_workspace(session, ref, options._replace(is_last=True), progress, cancel)
            if release and (options.force or not copied.needs_sandbox):
                release_locked(session, ref, delete=delete, was_just_scanned=copied.complete)
    return copied


def release_locked(
    session: Session,
    ref: RunRef,
    *,
    delete: bool = False,
    discard: bool = False,
    was_just_scanned: bool = False,
) -> None:
    """The caller holds `run_control.locking`."""
    objects, run = session.objects, session.load_run(ref)
    workspace, sandbox = kinds.of_run(session, run), run.sandbox
    with session.working(transfer=workspace.may_stall), reserve.available(objects.layout):
        # The transition refuses this too, but only after `park` has removed the copies in the home.
        with objects.database.reading() as transaction:
            if discard and (journal := runs.unfinished_write(transaction, ref)):
                raise interruption_error(journal)
        # A command that was never seen to end may have left something running that still writes there.
        is_reusable = not delete and run.process is None and not power_cut.damaged_paths(run)
        is_parked = (
            is_reusable and sandbox is not None and sandbox.reusable and workspace.park(sandbox.home_copies)
        )
        with objects.database.writing() as transaction:
            run = runs.load_run(transaction, ref)
            was_just_scanned = was_just_scanned and not run.result_is_foreign
            is_pooled = is_parked and pool.put(
                transaction, ref.project, run, was_just_scanned=was_just_scanned
            )
            (transitions.discard if discard else transitions.release)(transaction, ref)
        if not is_pooled:
            workspace.delete()
