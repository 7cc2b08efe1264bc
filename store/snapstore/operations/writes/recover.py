"""Ends a write that was cut short, with its change made or taken back."""

from msgspec.structs import replace

from snapstore.history import journals
from snapstore.history.journals import Journal
from snapstore.history.projects import ProjectRef
from snapstore.operations.snapshots import moved_projects
from snapstore.operations.writes import hazards
from snapstore.operations.writes.folder_transaction import writing
from snapstore.operations.writes.interrupted import journals_of
from snapstore.operations.writes.write_plans import WriteOptions, counted, outcome_of
from snapstore.remedies import use
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session
from snapstore.work import Work


def recover(
    session: Session, project: ProjectRef, run: str | None, options: WriteOptions, work: Work
) -> Applied | None:
    """An `apply` ends with the change made and an `undo` with it taken back. None if nothing was cut short.

    With `run`, only a write of that run counts.
    """
    moved_projects.follow_interrupted_write(session, project)
    for journal in journals_of(session, project):
        if run in (None, journal.write.run) and (outcome := _recover(session, journal, options, work)):
            return outcome
    return None


def _recover(session: Session, seen: Journal, options: WriteOptions, work: Work) -> Applied | None:
    with writing(session, seen.project, seen.write.folder, options, work, is_recovery=True) as write:
        with session.objects.database.reading() as transaction:
            journal = journals.in_folder(transaction, write.folder)
        if journal is None:
            return None
        cut = journal.write
        forward = (cut.kind == "undo") == (options.kind == "undo")
        plan = write.plan_recovery(journal, forward=forward)
        if forward and "other_branch" not in options.accept:
            write.hazards += hazards.other_branch(plan, write.folder, [cut.git_head])
        outcome = outcome_of(plan, cut.run, cut.after, hazards=write.hazards)
        is_whole = not forward or (cut.is_complete and not cut.left)
        outcome = replace(outcome, complete=outcome.complete and is_whole)
        unwritten = replace(outcome, applied=())
        write.refuse_hazards(unwritten)
        if plan.conflicts and options.on_conflict == "fail":
            message = f"{counted(outcome.conflicts)} changed here since the {cut.kind} was cut short"
            effect = "keeps those as they are and does the rest"
            hint = use("recover", effect, options.kind, skip_conflicts=True)
            raise ConflictError("conflict", message, hint, outcome=unwritten)
        if not options.dry_run:
            write.refuse_late_conflict(outcome, write.recover(journal, plan, forward=forward))
        return outcome
