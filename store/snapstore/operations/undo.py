"""Undo: reverses a run's last apply, or the project's last restore, by the three-way rules of an apply."""

from snapstore.compare.edits import Edit, State, all_edits
from snapstore.compare.plan import Plan, make_plan
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import Hint, InputError
from snapstore.folder.write.journal import Purpose
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import log, runs
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, RunRef, UndoRecord
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import trees
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction
from snapstore.operations import forks, moves
from snapstore.operations.folder_transaction import FolderTransaction, writing
from snapstore.operations.interrupted import refuse_if_interrupted
from snapstore.operations.write_plans import (
    WriteOptions,
    carry_out_for_run,
    outcome_of,
    plan_with,
    refuse_conflicts,
    refuse_late_conflict,
)
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session
from snapstore.work import Work


def undo_run(session: Session, ref: RunRef, expect: str | None, options: WriteOptions, work: Work) -> Applied:
    project = ref.project
    folder = moves.folder_of_run(session, project, session.load_run(ref))
    with writing(session, folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, project, folder)
        with session.objects.database.reading() as transaction:
            run = runs.load_run(transaction, ref)
            last = runs.last_apply(transaction, project, run)
        if last is None:
            message = f"run {run.name} has no apply to undo"
            raise InputError(
                "nothing_to_undo",
                message,
                Hint(
                    "`undo_last` reverses the project's last apply or restore",
                    "`snap undo --last` reverses the project's last apply or restore",
                ),
            )
        if expect is not None and expect != run.base.hex():
            raise _list_is_outdated(f"run {run.name} has been applied or undone")
        plan = plan_with(write, [step.reversed() for step in last.steps], options, f"before run {run.name}")
        outcome = outcome_of(plan, run.name, run.result, warnings=write.warnings(plan, project))
        refuse_conflicts(outcome, options, "undo", f"since run {run.name} was applied")
        if not options.dry_run:
            purpose = _purpose(session.objects, write, project, run, last, plan)
            refuse_late_conflict(outcome, carry_out_for_run(write, plan, purpose, project, run), "undo")
            forks.follow(session.objects, project, run, work)
        return outcome


def last_write(session: Session, project: ProjectRef) -> LogRecord | None:
    """The log entry of the newest apply or restore that has not been undone."""
    with session.objects.database.reading() as transaction:
        entries = (entry for entry in log.newest_first(transaction, project) if not entry.undone)
        return next(
            (e for e in entries if e.kind == "restore" or _is_standing_apply(transaction, project, e)), None
        )


def undo_last(
    session: Session, project: ProjectRef, expect: int | None, options: WriteOptions, work: Work
) -> Applied:
    entry = last_write(session, project)
    if entry is None:
        raise InputError(
            "nothing_to_undo",
            f"{project.name} has no apply, restore, revert or rewind to undo",
            "`snap log` shows its history",
        )
    if expect not in (None, entry.number):
        raise _list_is_outdated("another apply, restore or undo has happened")
    if entry.kind == "restore":
        if entry.restored is None or not session.objects.has_tree(entry.restored):
            message = "the last change was a restore, and the store does not know what that one wrote"
            raise InputError(
                "nothing_to_undo", message, f"`snap restore {entry.tree.hex()[:12]}` goes back to before it"
            )
        return _undo_restore(session, project, entry, entry.restored, options, work)
    with session.objects.database.reading() as transaction:
        run = _run_of(transaction, project, entry)
        if run is not None and run.applies and _is_ambiguous(transaction, project, run, entry):
            message = (
                f"run {run.name} was applied and undone by snapstore 0.1, which did not record the order"
            )
            raise InputError("nothing_to_undo", message, "`snap undo NAME` reverses one run's last apply")
    # Going on to an older apply would reverse something that the user does not mean.
    if run is None or run.discarded:
        message = f"the last apply was of run {entry.run}, whose undo point has been discarded"
        raise InputError("nothing_to_undo", message, "`snap undo NAME` reverses the apply of an earlier run")
    return undo_run(session, run.ref(project), run.base.hex(), options, work)


def _run_of(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> RunRecord | None:
    run = runs.find_run(transaction, project, entry.run or "")
    return run if run is not None and run.owns(entry) else None


def _is_standing_apply(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> bool:
    if entry.kind != "apply":
        return False
    run = _run_of(transaction, project, entry)
    # 0.1 did not mark an entry as undone, but its run shows it.
    return run is None or run.applies > 0 or (run.discarded and not run.between)


def _is_ambiguous(transaction: Transaction, project: ProjectRef, run: RunRecord, entry: LogRecord) -> bool:
    last = runs.last_apply(transaction, project, run)
    if last is not None and last.entry:
        return last.entry != entry.number
    entries = (
        each for each in log.newest_first(transaction, project) if each.kind == "apply" and not each.undone
    )
    return sum(map(run.owns, entries)) > run.applies


def _undo_restore(
    session: Session,
    project: ProjectRef,
    entry: LogRecord,
    restored: bytes,
    options: WriteOptions,
    work: Work,
) -> Applied:
    folder = entry.restored_folder or project.folder
    with writing(session, folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, project, folder)
        if last_write(session, project) != entry:
            raise _list_is_outdated("another apply, restore or undo has happened")
        edits = all_edits(session.objects.read_tree, restored, entry.tree)
        notes = session.load_notes(entry.rules) or TreeNotes()
        plan = plan_with(
            write, edits, options, "before the restore", PrivatePaths(notes.private), tighten=True
        )
        outcome = outcome_of(
            plan, None, None, warnings=write.warnings(plan, project, notes, "before the restore")
        )
        refuse_conflicts(outcome, options, "undo", "since the restore", "snap undo --last")
        if not options.dry_run:
            left = [edit.reversed() for edit in edits if edit.path not in plan.received]
            purpose = Purpose("undo", project.folder, project.id, steps_left=left, restore_entry=entry.number)
            refuse_late_conflict(outcome, write.carry_out(plan, purpose), "undo")
        return outcome


def _list_is_outdated(cause: str) -> ConflictError:
    message = f"{cause} since the undo was previewed; nothing was undone"
    return ConflictError(
        "unexpected_result", message, "run `snap undo` again to see what it would change now"
    )


def _purpose(
    objects: ObjectStore,
    write: FolderTransaction,
    project: ProjectRef,
    run: RunRecord,
    last: UndoRecord,
    plan: Plan,
) -> Purpose:
    """Takes the apply out of the run's base, and out of the workspace's base if that holds it too."""
    left = [step for step in last.steps if step.path not in plan.received]
    read = objects.read_tree
    base_after = last.base_after if last.base_after and objects.has_tree(last.base_after) else None
    reversal = all_edits(read, base_after or run.base, last.base_before)
    if base_after is None:
        written = {step.path for step in last.steps}
        reversal = [edit for edit in reversal if edit.path in written]
    kept = {step.path for step in left}
    reversal = [edit for edit in reversal if edit.path not in kept]

    def without_apply(base: bytes) -> bytes:
        target = TreeTarget(read, trees.root_entry(read, base))
        reversed_there = make_plan(reversal, target)
        states = {step.path: step.new for step in reversed_there.steps}
        if run.rebased:
            states |= _rebased_states(target, reversed_there, reversal, plan)
        return write.tree_with(base, states)

    is_in_base = run.result_is_foreign or not last.is_foreign
    is_in_workspace_base = run.result_is_foreign and not last.is_foreign and run.sandbox is not None
    return Purpose(
        "undo",
        write.folder,
        project.id,
        run.name,
        base_after=without_apply(run.base) if is_in_base else run.base,
        steps_left=left,
        workspace_base_after=without_apply(run.workspace_base) if is_in_workspace_base else None,
    )


def _rebased_states(
    base: TreeTarget, in_base: Plan, reversal: list[Edit], in_folder: Plan
) -> dict[bytes, State | None]:
    """The base's new states for files in which a rebase has mixed the apply with the user's edits."""
    mixed = {conflict.path for conflict in in_base.conflicts}
    before_apply = {edit.path: edit.new for edit in reversal}
    states = {}
    for step in in_folder.steps:
        if step.path in mixed:
            based = base.state(step.path)
            # If the user has edited it again since, the result lacks that edit and must not replace it.
            is_as_rebased = step.old is not None and based is not None and step.old.id == based.id
            states[step.path] = step.new if is_as_rebased else before_apply[step.path]
    return states
