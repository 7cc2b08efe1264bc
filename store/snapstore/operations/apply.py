"""Apply and undo, and the recovery of a write that was cut short."""

import os
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from snapstore.compare.edits import Edit, visible
from snapstore.compare.plan import PathConflict, Plan
from snapstore.errors import InputError, damaged
from snapstore.folder.write.journal import Purpose, load_journal
from snapstore.history import naming, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, UndoRecord
from snapstore.operations import sources, staging
from snapstore.operations.folder_transaction import FolderTransaction, writing
from snapstore.operations.interrupted import refuse_if_interrupted
from snapstore.operations.session import Session, StrPath
from snapstore.results.diff import path_filter
from snapstore.results.entries import Skipped
from snapstore.results.writes import Applied, Conflict, ConflictError, Written
from snapstore.work import Work

OnConflict: TypeAlias = Literal["fail", "skip", "markers"]

_MERGEABLE = ("edited_both",)


class Options(NamedTuple):
    dry_run: bool
    merge: bool = False
    on_conflict: OnConflict = "fail"
    allow_protected: bool = False
    paths: Iterable[StrPath] = ()


def apply_run(
    session: Session,
    project: ProjectRef,
    run: RunRecord,
    result: bytes | None,
    expect: str | None,
    options: Options,
    work: Work,
) -> Applied:
    with writing(session, run.folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, run.folder)
        # Another apply may have moved the base while this one waited for the folder.
        with session.objects.database.reading() as transaction:
            run = runs.load_run(transaction, project, run.name)
        result = result or runs.require_result(run)
        if expect is not None:
            check_expected(run, result, expect)
        return _apply(session, project, write, run, result, options, is_new=False)


def apply_between(
    session: Session, project: ProjectRef, old: StrPath, new: StrPath, options: Options, work: Work
) -> Applied:
    base, result = (sources.whole(session, ref, work).entry.id for ref in (old, new))
    with writing(session, project.folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, project.folder)
        with session.objects.database.reading() as transaction:
            name = runs.unused_name(transaction, project)
        run = RunRecord(name, 0, project.folder, time.time_ns(), base, base, result=result, between=True)
        return _apply(session, project, write, run, result, options, is_new=True)


def _apply(
    session: Session,
    project: ProjectRef,
    write: FolderTransaction,
    run: RunRecord,
    result: bytes,
    options: Options,
    *,
    is_new: bool,
) -> Applied:
    objects = session.objects
    views = (sources.stored_view(session, objects.root(tree)) for tree in (run.base, result))
    only = path_filter(options.paths, *views)
    edits, remarks = staging.edits_between(
        objects.read_tree, run.base, result, only, allow_protected=options.allow_protected
    )
    if run.settled and run.delivered and run.applies and not edits and not options.dry_run:
        message = f"run {run.name} has already been applied"
        hint = f"`snap undo --run {run.name}` reverses that"
        if any(remark.reason == "protected" for remark in remarks):
            hint += ", and `--allow-protected` applies the protected paths that it left"
        raise InputError("nothing_staged", message, hint)
    plan = _plan(write, edits, options, "the change" if is_new else f"run {run.name}")
    outcome = outcome_of(
        plan, None if is_new else run.name, result, staging.skipped_paths(remarks, run.skipped, only)
    )
    since = "since that change" if is_new else f"since run {run.name} started"
    _refuse_conflicts(outcome, options, "apply", since)
    if options.dry_run or (is_new and not plan.steps):
        return outcome
    base = write.tree_with(run.base, {edit.path: edit.new for edit in edits if edit.path in plan.received})
    purpose = Purpose("apply", project.folder, project.id, run.name, result, base)
    _refuse_late_conflict(outcome, write.carry_out(plan, purpose, run if is_new else None), "apply")
    return replace(outcome, run=run.name)


def undo(
    session: Session, project: ProjectRef, run: RunRecord, expect: str | None, options: Options, work: Work
) -> Applied:
    with writing(session, run.folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, run.folder)
        with session.objects.database.reading() as transaction:
            run = runs.load_run(transaction, project, run.name)
            last = transaction.load(runs.undo_key(project, run), UndoRecord)
        if not run.applies:
            message = f"run {run.name} has no apply to undo"
            raise InputError("nothing_to_undo", message, "`snap log` shows which runs were applied")
        if expect is not None and expect != run.base.hex():
            message = f"run {run.name} has been applied or undone since the list was made; nothing was undone"
            raise ConflictError("unexpected_result", message, "run `snap undo` again to see the new list")
        if last is None:
            raise damaged(f"the record of the last apply of run {run.name} is missing")
        plan = _plan(write, [step.reversed() for step in last.steps], options, f"before run {run.name}")
        outcome = outcome_of(plan, run.name, run.result, ())
        _refuse_conflicts(outcome, options, "undo", f"since run {run.name} was applied")
        if not options.dry_run:
            left = [step for step in last.steps if step.path not in plan.received]
            base = write.tree_keeping(last.base_before, run.base, {step.path for step in left})
            purpose = Purpose("undo", project.folder, project.id, run.name, base_after=base, steps_left=left)
            _refuse_late_conflict(outcome, write.carry_out(plan, purpose), "undo")
        return outcome


def recover(
    session: Session, folder: bytes, command: Literal["apply", "undo"], options: Options, work: Work
) -> Applied | None:
    """`apply` ends with the change made and `undo` with it taken back. None if nothing was cut short."""
    if command not in ("apply", "undo"):
        raise InputError("usage", f"'{command}' is no way to end a write", "use apply or undo")
    with writing(session, folder, work, dry_run=options.dry_run) as write:
        with session.objects.database.reading() as transaction:
            journal = load_journal(transaction, folder)
        if journal is None:
            return None
        forward = (journal.purpose.action == "undo") == (command == "undo")
        plan = write.plan_recovery(journal, forward=forward)
        outcome = outcome_of(plan, journal.purpose.run, journal.purpose.result, ())
        if plan.conflicts and options.on_conflict == "fail":
            message = f"{_counted(outcome)} changed here since the {journal.purpose.action} was cut short"
            hint = f"`snap {command} --on-conflict skip` keeps those as they are and does the rest"
            raise ConflictError("conflict", message, hint, replace(outcome, applied=()))
        if not options.dry_run:
            _refuse_late_conflict(outcome, write.recover(journal, plan, forward=forward), command)
        return outcome


def _plan(write: FolderTransaction, edits: list[Edit], options: Options, label: str) -> Plan:
    if options.on_conflict not in ("fail", "skip", "markers"):
        raise InputError(
            "usage", f"'{options.on_conflict}' is no way to treat conflicts", "use fail, skip or markers"
        )
    markers = options.on_conflict == "markers"
    return write.plan(edits, write.merger(label, markers=markers) if options.merge or markers else None)


def check_expected(run: RunRecord, result: bytes, expect: str) -> None:
    if not naming.looks_like_id(expect):
        raise InputError(
            "usage", f"--expect takes a tree id, which '{expect}' is not", "give 8 digits or more"
        )
    if not result.hex().startswith(expect.lower()):
        message = (
            f"the result of run {run.name} is {result.hex()[:12]}, not {expect[:12]}; nothing was applied"
        )
        raise ConflictError("unexpected_result", message, f"`snap diff --run {run.name}` shows it")


def conflicts_of(conflicts: Iterable[PathConflict]) -> tuple[Conflict, ...]:
    return tuple(Conflict(os.fsdecode(path), reason) for path, reason in conflicts)


def outcome_of(plan: Plan, run: str | None, result: bytes | None, skipped: tuple[Skipped, ...]) -> Applied:
    combined = plan.merged | {conflict.path for conflict in plan.conflicts}
    applied = [
        Written(
            os.fsdecode(step.path),
            "added" if step.old is None else "deleted" if step.new is None else "modified",
        )
        for step in visible(plan.steps)
        if step.path not in combined
    ]
    merged = tuple(Written(os.fsdecode(path), "modified") for path in sorted(plan.merged))
    return Applied(
        run, result.hex() if result else None, tuple(applied), merged, conflicts_of(plan.conflicts), skipped
    )


def _counted(outcome: Applied) -> str:
    return "1 file" if len(outcome.conflicts) == 1 else f"{len(outcome.conflicts):,} files"


def _refuse_conflicts(outcome: Applied, options: Options, command: str, since: str) -> None:
    if not outcome.conflicts or options.on_conflict != "fail":
        return
    ways = ["`--on-conflict skip` does the rest"]
    if any(conflict.reason in _MERGEABLE for conflict in outcome.conflicts):
        merge = "`--merge` merges edits that do not overlap"
        ways.insert(
            0, "`--on-conflict markers` writes both versions into the file" if options.merge else merge
        )
    done = "undone" if command == "undo" else "applied"
    message = f"{_counted(outcome)} changed here {since}; nothing was {done}"
    run = f" --run {outcome.run}" if outcome.run else ""
    hint = f"with `snap {command}{run}`, {'; '.join(ways)}"
    raise ConflictError("conflict", message, hint, replace(outcome, applied=(), merged=()))


def _refuse_late_conflict(outcome: Applied, conflict: PathConflict | None, command: str) -> None:
    if conflict is not None:
        message = f"{os.fsdecode(conflict.path)} changed during the {command}, and that change was kept"
        nothing_written = replace(outcome, applied=(), merged=(), conflicts=conflicts_of([conflict]))
        raise ConflictError("conflict", message, f"run `snap {command}` again", nothing_written)
