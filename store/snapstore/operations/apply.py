"""Apply: writes a run's staged changes, or the change between two trees, into the project's folder."""

import os
import time

from msgspec.structs import replace

from snapstore.compare.edits import edits_to_apply
from snapstore.compare.plan import Plan
from snapstore.compare.skipped import SkipReason
from snapstore.errors import Hint, InputError, joined_hints, option_hint
from snapstore.folder import dependencies
from snapstore.folder.write.journal import Purpose
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import naming, runs, transitions
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, RunRef, UndoRecord
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.operations import changed_files, forks, hunk_selection, ignored_work, moves, privacy, sources
from snapstore.operations.folder_transaction import FolderTransaction, writing
from snapstore.operations.interrupted import refuse_if_interrupted
from snapstore.operations.safe_links import SafeLinks
from snapstore.operations.write_plans import (
    WriteOptions,
    carry_out_for_run,
    outcome_of,
    plan_with,
    refuse_conflicts,
    refuse_late_conflict,
)
from snapstore.results.diff import path_filter
from snapstore.results.entries import skipped_by_write
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session, StrPath
from snapstore.work import Work


def apply_run(
    session: Session, ref: RunRef, result: bytes | None, expect: str | None, options: WriteOptions, work: Work
) -> Applied:
    """`result` is a tree to apply in place of the run's present result."""
    folder = moves.folder_of_run(session, ref.project, session.load_run(ref))
    with writing(session, folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, ref.project, folder)
        # Another apply may have moved the base while this one waited for the folder.
        with session.objects.database.reading() as transaction:
            run = runs.load_run(transaction, ref)
            result = result or runs.require_result(run)
            if result != run.result:
                _check_not_outdated(run, result, runs.last_apply(transaction, ref.project, run))
        if expect is not None:
            check_expected(run, result, expect)
        notes = session.load_notes(run.rules)
        private = PrivatePaths(run.private, notes.private if notes else {})
        outcome = _apply(session, ref.project, write, run, result, options, notes, private)
        forks.follow(session.objects, ref.project, run, work)
        return outcome


def _check_not_outdated(run: RunRecord, result: bytes, last_apply: UndoRecord | None) -> None:
    """Against today's base, an outdated result would read as a change that reverts the newer work."""
    number = run.number_of(result)
    if number is not None and number < max(
        run.oldest_comparable, last_apply.result_number if last_apply else 0
    ):
        message = f"run {run.name} has newer work than the result {result.hex()[:12]}; nothing was applied"
        raise ConflictError(
            "unexpected_result",
            message,
            Hint(
                "the run's diff shows what is staged now",
                f"`snap diff --run {run.name}` shows what is staged now",
            ),
        )


def apply_between(
    session: Session, project: ProjectRef, old: StrPath, new: StrPath, options: WriteOptions, work: Work
) -> Applied:
    before, after = (sources.whole(session, ref, work) for ref in (old, new))
    base, result = before.entry.id, after.entry.id
    with writing(session, project.folder, work, dry_run=options.dry_run) as write:
        refuse_if_interrupted(session, project, project.folder)
        with session.objects.database.reading() as transaction:
            name = runs.unused_name(transaction, project)
        run = RunRecord(name, 0, project.folder, time.time_ns(), base, base, result=result, between=True)
        return _apply(
            session, project, write, run, result, options, None, privacy.private_paths(session, after)
        )


def _apply(
    session: Session,
    project: ProjectRef,
    write: FolderTransaction,
    run: RunRecord,
    result: bytes,
    options: WriteOptions,
    notes: TreeNotes | None,
    private: PrivatePaths,
) -> Applied:
    # The run of an `apply --between` gets its number when it is stored.
    objects, is_new = session.objects, run.number == 0
    views = (sources.stored_view(session, objects.root(tree)) for tree in (run.base, result))
    only = path_filter(options.paths, *views)
    links = SafeLinks(objects, write.folder, result, allow_protected=options.allow_protected)
    edits, skipped = edits_to_apply(
        objects.read_tree,
        run.base,
        result,
        only,
        allow_protected=options.allow_protected,
        links=lambda edit: options.allow_links and links.allows(edit),
    )
    edits, doubtful = ignored_work.without_doubtful_deletions(edits, run, only)
    skipped += doubtful
    whole = edits
    if options.hunks is not None:
        pairs = list(changed_files.pairs(session, run.base, result, only))
        edits, skipped = hunk_selection.narrowed(
            session, pairs, result, options.hunks, (edits, skipped), write.work
        )
    elif run.settled and run.delivered and run.applies and not edits and not options.dry_run:
        message = f"run {run.name} has already been applied"
        ways = [Hint("undoing the run reverses that", f"`snap undo --run {run.name}` reverses that")]
        if any(item.reason is SkipReason.PROTECTED for item in skipped):
            ways.append(option_hint("allow_protected", "applies the protected paths that were skipped"))
        if not options.allow_links and any(item.reason is SkipReason.LINK for item in skipped):
            ways.append(option_hint("allow_links", "applies the links that were skipped"))
        raise InputError("nothing_staged", message, joined_hints(", and ", ways))
    inherited = forks.warn_of_differences(objects, write, run, result, only)
    moved_to = changed_files.move_finder(session, run.base, result, only)
    label = "the change" if is_new else f"run {run.name}"
    plan = plan_with(write, edits, options, label, private, moved_to=moved_to, with_winners=True)
    if options.hunks is not None and options.winner == "theirs":
        hunk_selection.refuse_partial_overwrite(plan, edits, whole)
    outcome = outcome_of(
        plan,
        None if is_new else run.name,
        result,
        skipped_by_write(skipped, run.skipped, only),
        write.warnings(plan, project, notes, f"when run {run.name} started")
        + _dependency_warning(plan)
        + _marker_warnings(objects, run, plan)
        + inherited,
    )
    since = "since that change" if is_new else f"since run {run.name} started"
    refuse_conflicts(
        outcome, options, "apply", since, "" if options.hunks is None else "snap apply --hunk ID..."
    )
    if options.dry_run or (is_new and not plan.steps) or (options.hunks is not None and not edits):
        return outcome
    base = write.tree_with(run.base, {edit.path: edit.new for edit in edits if edit.path in plan.received})
    purpose = Purpose("apply", write.folder, project.id, run.name, result, base)
    if is_new:
        late = write.carry_out(plan, purpose, lambda t: transitions.start_between(t, project, run))
    else:
        late = carry_out_for_run(write, plan, purpose, project, run)
    refuse_late_conflict(outcome, late, "apply")
    return replace(outcome, run=run.name)


def _dependency_warning(plan: Plan) -> tuple[str, ...]:
    changed = [step.path for step in plan.steps if step.new and dependencies.is_manifest(step.path)]
    if not changed:
        return ()
    named = paths.listed(sorted(changed, key=len), 1)
    return (f"this changes {named}, so dependencies may need installing in the project",)


def _marker_warnings(objects: ObjectStore, run: RunRecord, plan: Plan) -> tuple[str, ...]:
    blobs = BlobReader(objects)
    # Files that this apply merges are left out, since a dry run does not store their content.
    marked = set(run.marked) - plan.merged - {conflict.path for conflict in plan.conflicts}
    written = ((step.path, step.new) for step in plan.steps if step.path in marked)
    return tuple(
        f"{os.fsdecode(path)} still has the conflict markers that a follow-up wrote"
        for path, new in written
        if new and new.kind in REGULAR_KINDS and b"\n<<<<<<< " in b"\n" + blobs.read(new.id)
    )


def check_expected(run: RunRecord, result: bytes, expect: str) -> None:
    if not naming.looks_like_id(expect):
        raise InputError(
            "usage", f"--expect takes a tree id, not '{expect}'", "give at least 8 digits of the result's id"
        )
    if not result.hex().startswith(expect.lower()):
        message = (
            f"the result of run {run.name} is {result.hex()[:12]}, not {expect[:12]}; nothing was applied"
        )
        raise ConflictError(
            "unexpected_result",
            message,
            Hint(
                "the run's diff shows what is staged now",
                f"`snap diff --run {run.name}` shows what is staged now",
            ),
        )
