"""Undo: writes the reverse of an earlier write of any kind, by the three-way rules of an apply."""

from collections.abc import Iterator

from snapstore import operations
from snapstore.errors import InputError
from snapstore.history import log, projects, runs, writes
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.history.writes import Write
from snapstore.operations.snapshots import moved_projects
from snapstore.operations.writes.folder_transaction import FolderTransaction, writing
from snapstore.operations.writes.hazards import Hazard
from snapstore.operations.writes.write_plans import WriteOptions, outcome_of
from snapstore.remedies import use
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session
from snapstore.work import Work


def last_write(session: Session, project: ProjectRef) -> tuple[Write, LogRecord] | None:
    """The newest write that has not been undone, and its log entry. None if that one was forgotten."""
    with session.objects.database.reading() as transaction:
        write = next(writes.standing(writes.newest_first(transaction, project)), None)
        if write is None or write.number <= projects.load_project(transaction, project).undo_floor:
            return None
        return (write, entry) if (entry := log.find(transaction, project, write.entry)) else None


def undo_last(
    session: Session, project: ProjectRef, expect: int | None, options: WriteOptions, work: Work
) -> Applied:
    if (last := last_write(session, project)) is None:
        message = f"{project.name} has no apply, restore, revert or rewind to undo"
        raise InputError("nothing_to_undo", message, use("log", "shows its history"))
    written, entry = last
    with session.objects.database.reading() as transaction:
        record = runs.find_run(transaction, project, written.run or "")
        run = RunHistory(transaction, project, record) if record and record.owns(entry) else None
    there = run.record.folder if run else written.folder
    folder = entry.restored_folder or moved_projects.present_folder(
        session, project, there, entry.tree, f"the {written.kind}"
    )
    with writing(session, project, folder, options, work) as write:
        if expect not in (None, entry.number) or last_write(session, project) != last:
            raise _outdated("another apply, restore or undo has happened")
        return _undo(write, written, session.load_history(run.ref) if run else None)


def undo_run(session: Session, ref: RunRef, expect: str | None, options: WriteOptions, work: Work) -> Applied:
    folder = moved_projects.folder_of_run(session, ref.project, session.load_history(ref))
    with writing(session, ref.project, folder, options, work) as write:
        run = session.load_history(ref)
        if run.last_write is None:
            hint = use("undo_last", "reverses the project's latest write")
            raise InputError("nothing_to_undo", f"run {run.name} has no apply to undo", hint)
        if expect is not None and expect != session.base_of(run).hex():
            raise _outdated(f"run {run.name} has been applied or undone")
        return _undo(write, run.last_write, run)


def _undo(write: FolderTransaction, written: Write, run: RunHistory | None) -> Applied:
    edits = [step.reversed() for step in written.steps]
    incoming = "undo", written.number, [edit.path for edit in edits]
    write.check_seen("the write to undo", incoming, lambda: {edit.path: edit.old for edit in edits})
    if written.branches:
        undone = operations.branch.undo(
            write.session, write.project, write.folder, written, dry_run=write.options.dry_run
        )
        return write.explained(undone, edits)
    what = f"run {written.run}" if written.run else f"the {written.kind}"
    if not (written.steps or written.received or written.turns):
        message = f"an earlier version of snapstore did not keep what {what} wrote"
        remedy = use("undo", "reverses the apply of another run", run="NAME")
        raise InputError("nothing_to_undo", message, remedy)
    built_on = list(_built_on(write, written, run)) if run else []
    plan = write.plan(edits, f"before {what}", heads=[written.git_head], more_hazards=lambda _: built_on)
    result = run.latest.tree if run else None
    outcome = write.explained(
        outcome_of(plan, written.run, result, (), write.notices(), write.hazards), edits
    )
    write.refuse_conflicts(outcome, f"since {what} was applied" if written.run else f"since {what}")
    if not write.options.dry_run:
        held = {item.path for item in write.hazards} & {edit.path for edit in written.received}
        left = ({edit.path for edit in edits} - plan.received) | held
        record = Write(
            "undo",
            write.folder,
            plan.steps,
            run=written.run,
            family=written.family,
            result=written.result,
            received=[edit.reversed() for edit in written.received if edit.path not in left],
            undoes=written.number,
            left=sorted(left),
        )
        write.refuse_late_conflict(outcome, write.carry_out(record, run.ref if run else None))
    return outcome


def _built_on(write: FolderTransaction, written: Write, run: RunHistory) -> Iterator[Hazard]:
    """A relative that has changed this work again cannot stay applied without it."""
    family, received = run.family, {edit.path for edit in written.received}
    for later in (each for each in family.standing if each.number > written.number):
        base = run.base(write.session.objects.read_tree, family.results[later.result])
        for edit in later.received:
            if edit.old != edit.new and edit.path in received and base.builds_on(written, edit.path):
                detail = f"run {later.run} was applied on top of this; undo it first"
                yield Hazard("related_run", edit.path, detail)


def _outdated(cause: str) -> ConflictError:
    message = f"{cause} since the undo was previewed; nothing was undone"
    return ConflictError("unexpected_result", message, "try again, to see what it would change now")
