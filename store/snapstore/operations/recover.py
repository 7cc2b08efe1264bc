"""Ends a write that was cut short, with its change made or taken back."""

from typing import Literal

from msgspec.structs import replace

from snapstore.errors import Hint, InputError
from snapstore.folder.write.journal import load_journal
from snapstore.history.projects import ProjectRef
from snapstore.operations import moves
from snapstore.operations.folder_transaction import writing
from snapstore.operations.interrupted import journals_of
from snapstore.operations.write_plans import WriteOptions, counted_conflicts, outcome_of, refuse_late_conflict
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session
from snapstore.work import Work


def recover(
    session: Session,
    project: ProjectRef,
    run: str | None,
    command: Literal["apply", "undo"],
    options: WriteOptions,
    work: Work,
) -> Applied | None:
    """`apply` ends with the change made and `undo` with it taken back. None if nothing was cut short.

    With `run`, only a write of that run counts.
    """
    if command not in ("apply", "undo"):
        raise InputError(
            "usage",
            f"'{command}' is not a direction for recovering an interrupted write",
            "use apply or undo",
        )
    moves.follow_interrupted_write(session, project)
    for journal in journals_of(session, project):
        if run in (None, journal.purpose.run) and (
            outcome := _recover(session, journal.folder, command, options, work)
        ):
            return outcome
    return None


def _recover(
    session: Session, folder: bytes, command: Literal["apply", "undo"], options: WriteOptions, work: Work
) -> Applied | None:
    with writing(session, folder, work, dry_run=options.dry_run) as write:
        with session.objects.database.reading() as transaction:
            journal = load_journal(transaction, folder)
        if journal is None:
            return None
        forward = (journal.purpose.action == "undo") == (command == "undo")
        plan = write.plan_recovery(journal, forward=forward)
        outcome = outcome_of(plan, journal.purpose.run, journal.purpose.result)
        if plan.conflicts and options.on_conflict == "fail":
            message = (
                f"{counted_conflicts(outcome)} changed here since the {journal.purpose.action} was cut short"
            )
            hint = Hint(
                'on_conflict="skip" keeps those as they are and does the rest',
                f"`snap {command} --on-conflict skip` keeps those as they are and does the rest",
            )
            raise ConflictError("conflict", message, hint, replace(outcome, applied=()))
        if not options.dry_run:
            refuse_late_conflict(outcome, write.recover(journal, plan, forward=forward), command)
        return outcome
