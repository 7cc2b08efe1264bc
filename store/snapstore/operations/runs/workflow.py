"""What follows a copy-in, for `snap run`, `snap exec` and tasks alike: execute, copy out, apply, release."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Literal, NamedTuple

from snapstore.errors import InputError, SnapstoreError, os_errors
from snapstore.history import transitions
from snapstore.history.runs import RunRecord, RunRef
from snapstore.operations.runs import copy_out, release, run_control
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.operations.writes import apply
from snapstore.operations.writes.write_plans import WriteOptions
from snapstore.results.runs import CopyOut, Finished
from snapstore.results.writes import ConflictError
from snapstore.session import Session
from snapstore.work import Monitor

_NEVER_STARTED = ("provider_down", "transfer_failed")


class Finishing(NamedTuple):
    apply: bool = False
    """Applies the result if the command succeeded and the copy-out is complete."""
    review: Callable[[CopyOut], bool] | None = None
    """Sees the result first, and has it applied by returning True."""
    keep: bool = False
    allow_empty: bool = False
    write: WriteOptions = WriteOptions(kind="apply")


@contextmanager
def discarding_if_not_started(session: Session, ref: RunRef) -> Iterator[None]:
    """Around the first command of a run that was made for it."""
    try:
        yield
    except SnapstoreError as error:
        if isinstance(error, InputError) or error.kind in _NEVER_STARTED:
            with suppress(SnapstoreError):
                run = session.load_history(ref)
                if run.result is None and run.record.exit_code is None:
                    release.discard(session, ref)
                    with os_errors(), session.objects.database.writing() as transaction:
                        transitions.pass_over(transaction, ref)
        raise


def finish(session: Session, ref: RunRef, how: Finishing, monitor: Monitor) -> Finished:
    """After a conflict the changes are staged, so the sandbox is still released. Other errors keep it."""
    with os_errors(), nullcontext() if how.keep else run_control.locking(session, ref):
        options = CopyOutOptions(allow_empty=how.allow_empty, is_last=not how.keep)
        copied = copy_out.from_workspace(session, ref, options, monitor)
        is_approved = how.review is not None and how.review(copied)
        run = session.load_history(ref)
        # Whether there is anything for a branch is for the delivery to say.
        has_staged = how.write.branch is not None or any(run.staged(session.objects.read_tree))
        has_staged |= any(work.moved_submodules for work in run.latest.git) and not run.applies
        applied, withheld = None, None
        refusal: SnapstoreError | None = None
        if how.apply and has_staged and not is_approved:
            withheld = _reason_to_withhold(run.record, copied)
        if has_staged and (is_approved or (how.apply and withheld is None)):
            try:
                with session.working(*monitor) as work:
                    tree = bytes.fromhex(copied.result)
                    applied = apply.apply_run(session, ref, tree, None, how.write, work)
            except (ConflictError, InputError) as error:
                if isinstance(error, InputError) and error.kind != "nothing_staged":
                    raise
                refusal = error
        released = not (how.keep or copied.needs_sandbox)
        if released:
            release.release_locked(session, ref, is_scanned=True)
    if refusal is not None:
        raise refusal
    return Finished(copied, applied, withheld, released)


def _reason_to_withhold(run: RunRecord, copied: CopyOut) -> Literal["command_failed", "incomplete"] | None:
    if not copied.complete:
        return "incomplete"
    # A command whose end nobody saw has no exit code, and has not succeeded either.
    return "command_failed" if run.command and run.exit_code != 0 else None
