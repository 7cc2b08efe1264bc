"""`--continue`: merges the project's present state into a run's result, so that the run can go on."""

import os
import time
from collections.abc import Callable, Mapping
from threading import Event
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare import plan as merging
from snapstore.compare import tree_merge
from snapstore.compare.edits import all_edits
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import queues, runs, transitions
from snapstore.history.runs import RunRecord, RunRef, WorkspaceState
from snapstore.history.transitions import FollowUp, OvertakenError
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import TreeEntry
from snapstore.operations import (
    copy_out,
    moves,
    new_sandbox,
    policies,
    run_base,
    run_control,
    sensitive_paths,
    sources,
)
from snapstore.operations.loans import Decision
from snapstore.operations.new_sandbox import Order, Plan, Provided
from snapstore.operations.run_base import Base, Source
from snapstore.operations.write_plans import counted_conflicts, outcome_of
from snapstore.results.runs import CopyIn
from snapstore.results.writes import ConflictError
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import Session
from snapstore.work import ProgressCallback, Work
from snapstore.workspace import kinds, power_cut
from snapstore.workspace.protocol import Contents, Filled, Loan, delete_quietly

# A sandbox that exists cannot take these on.
_SHAPING = {
    "dev": "--dev",
    "deps": "--deps",
    "git": "--git",
    "with_paths": "--with",
    "setup": "--setup",
    "image": "--image",
}


class Request(NamedTuple):
    rules: RuleOptions
    order: Order
    labels: Mapping[str, str]
    markers: bool
    """Text conflicts are written into the files, for the command to resolve."""


def continue_run(
    session: Session, ref: RunRef, request: Request, progress: ProgressCallback | None, cancel: Event | None
) -> CopyIn:
    with os_errors(), run_control.locking(session, ref):
        run = session.load_run(ref)
        _check(session, ref, run)
        earlier, warnings = policies.earlier_options(run, request.order.options)
        plan = new_sandbox.plan(session, ref.project, request.order, earlier)
        keeps_sandbox = _collect_work(session, ref, progress, cancel)
        if keeps_sandbox:
            _check_same_sandbox(ref, request.order, earlier, plan.options)
        may_stall = plan.wish.choice.may_stall or kinds.of_run(session, run).may_stall
        try:
            with session.working(progress, cancel, transfer=may_stall) as work:
                report = _continue(session, ref, request, plan, keeps_sandbox, work)
        except OvertakenError:
            message = f"run {ref.name} was copied out or applied meanwhile; nothing was changed"
            raise ConflictError("unexpected_result", message, "run the command again") from None
    return replace(report, warnings=warnings + report.warnings)


def _check(session: Session, ref: RunRef, run: RunRecord) -> None:
    runs.require_not_discarded(run)
    with session.objects.database.reading() as transaction:
        queue = queues.find_queue(transaction, ref.project)
    if run.between or "task" in run.labels or (queue is not None and queue.run_number == run.number):
        message = f"run {run.name} belongs to the tasks or to `apply --between`, and cannot be continued"
        raise InputError("usage", message, f"`--fork {run.name}` starts a new run from its result")
    if (folder := moves.folder_of_run(session, ref.project, run)) != ref.project.folder:
        message = f"run {run.name} belongs to the folder {os.fsdecode(folder)}"
        raise InputError("usage", message, "continue it from there")


def _collect_work(
    session: Session, ref: RunRef, progress: ProgressCallback | None, cancel: Event | None
) -> bool:
    """Stages what the sandbox holds. Returns whether the run can go on in that sandbox."""
    run = session.load_run(ref)
    if run.sandbox is None:
        return False
    copied = copy_out.from_workspace(session, ref, copy_out.Options(is_last=True), progress, cancel)
    if not copied.complete:
        path = next(item.path for item in copied.skipped if item.incomplete)
        message = f"the sandbox of run {ref.name} holds work that could not be copied out, at {path}"
        raise InputError("damaged_workspace", message, f"`snap out {ref.name}` lists it, and says what to do")
    run = session.load_run(ref)
    is_usable = run.sandbox is not None and not run.sandbox.is_outdated and not run.result_is_foreign
    return is_usable and kinds.of_run(session, run).has_files


def _check_same_sandbox(ref: RunRef, order: Order, earlier: SandboxOptions, now: SandboxOptions) -> None:
    changed = [flag for name, flag in _SHAPING.items() if getattr(earlier, name) != getattr(now, name)]
    changed += ["--to"] if order.to is not None else []
    changed += ["--no-workspace"] if not order.is_wanted else []
    changed += (
        ["--provider"] if order.options.provider and earlier.provider not in (None, now.provider) else []
    )
    if changed:
        message = f"run {ref.name} has kept its sandbox, which {changed[0]} cannot change"
        raise InputError("usage", message, f"`snap stop {ref.name}` releases it, and the work stays staged")


def _continue(
    session: Session, ref: RunRef, request: Request, plan: Plan, keeps_sandbox: bool, work: Work
) -> CopyIn:
    project, objects, run = ref.project, session.objects, session.load_run(ref)
    rules = (session.load_notes(run.rules) or TreeNotes()).options.with_later(request.rules)
    rules = replace(rules, tracked=plan.wish.policy.tracked.value)
    present, notes_id = run_base.record(session, project, Source(rules), work)
    merged = _merged(session, run, present, request.markers, work)
    start = present._replace(
        view=sources.stored_view(session, merged), private=PrivatePaths(run.private, present.notes.private)
    )
    change = FollowUp(
        present.view.root.id,
        merged.id,
        notes_id,
        run_base.keeping_staged_files(session, run, present.notes),
        policies.encode_for_follow_up(plan.options),
        request.labels,
    )
    pause.point("continue.merged")

    def commit(provided: Provided) -> None:
        with objects.database.writing() as transaction:
            transitions.follow_up(transaction, objects.read_tree, project, run, change, provided.record)
            sensitive_paths.remember(transaction, project, provided.found)

    if keeps_sandbox:
        return _update_sandbox(session, ref, run, plan, start, notes_id, commit, work)
    with new_sandbox.provided(session, project, plan, start, notes_id, work) as provided:
        commit(provided)
    delete_quietly(kinds.of_run(session, run))
    return provided.report


def _merged(session: Session, run: RunRecord, present: Base, markers: bool, work: Work) -> TreeEntry:
    objects = session.objects
    edits = all_edits(objects.read_tree, run.base, run.result or run.start)
    with Ingest(objects, work) as ingest:
        merger = tree_merge.line_merger(objects, ingest, f"run {run.name}", markers=markers)
        tree, plan = tree_merge.merged(ingest, present.view.root, edits, merger)
        if conflicts := [item for item in plan.conflicts if item.reason != "marked"]:
            outcome = outcome_of(merging.Plan(conflicts=conflicts), run.name, run.result)
            message = (
                f"{counted_conflicts(outcome)} changed both here and in run {run.name}; nothing was changed"
            )
            hint = f"`--fork {run.name}` goes on without your edits"
            if not markers and any(item.reason in ("edited_both", "added_both") for item in conflicts):
                hint = f"`--on-conflict markers` hands overlapping edits to the command; {hint}"
            raise ConflictError("conflict", message, hint, outcome)
        ingest.commit()
    return objects.root(tree)


def _update_sandbox(
    session: Session,
    ref: RunRef,
    run: RunRecord,
    plan: Plan,
    start: Base,
    notes_id: bytes,
    commit: Callable[[Provided], None],
    work: Work,
) -> CopyIn:
    """The record comes first. After a kill it says that the half-written workspace holds nothing of value."""
    project, root, workspace = ref.project, start.view.root, kinds.of_run(session, run)
    found = sensitive_paths.search(session, project, start.view, work, stored=True)
    record = new_sandbox.with_sensitive_paths(runs.require_sandbox(run), found, project)
    record = replace(record, options=policies.encode_options(plan.options), is_outdated=True)
    report = new_sandbox.report(project, start, found, Decision(), Filled(leftovers=[], lent=record.lent), 0)
    commit(Provided(record, found, report))
    pause.point("continue.recorded")
    contents = Contents(root, start.notes, notes_id, start.private, project.folder, Loan())
    written_files = workspace.update(session.objects.root(runs.require_result(run)), contents, work)
    with session.objects.database.writing() as transaction:
        transitions.record_update(
            transaction, ref, WorkspaceState(root.id, time.time_ns(), power_cut.boot_id())
        )
    return replace(report, written_files=written_files, transferred_bytes=workspace.transferred_bytes())
