"""A project's integration tree: one staged run, into which each task's result is merged in the store."""

import os
import re
import time
from collections.abc import Collection

from msgspec.structs import replace

from snapstore import operations, pause
from snapstore.compare import tree_merge
from snapstore.compare.edits import Edit, all_edits, is_folder, visible
from snapstore.compare.plan import Plan
from snapstore.compare.skipped import worth_telling
from snapstore.errors import InputError
from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rules import SNAPIGNORE, RuleBook, RuleOptions, Rules
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import projects, queues, runs, transitions
from snapstore.history.family import Result
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.history.run_history import RunHistory
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.transaction import Transaction
from snapstore.operations.runs import rebase as rebasing
from snapstore.operations.runs import run_base
from snapstore.operations.snapshots.sources import refuse_incomplete
from snapstore.operations.writes import hazards
from snapstore.operations.writes.interrupted import refuse_if_interrupted
from snapstore.remedies import use, use_option
from snapstore.results.writes import ConflictError
from snapstore.session import Session
from snapstore.tasks import git_checks
from snapstore.tasks.claims import Claims
from snapstore.work import Work

_MOST_NAMED = 5


def find_run(transaction: Transaction, project: ProjectRef) -> RunHistory | None:
    queue = queues.find_queue(transaction, project)
    run = runs.find_run(transaction, project, queue.run) if queue and queue.run else None
    # A later run may have taken the name of one that was discarded.
    is_current = queue and run and run.number == queue.run_number and not run.discarded
    return RunHistory(transaction, project, run) if run and is_current else None


def free_run_name(transaction: Transaction, project: ProjectRef, stem: str) -> str:
    stem = re.sub(r"[^\w.-]", "-", stem, flags=re.ASCII)[:100]
    name, number = stem, 1
    while runs.find_run(transaction, project, name) is not None:
        number += 1
        name = f"{stem}-{number}"
    return name


def _rules_after(session: Session, ingest: Ingest, rules: bytes | None, steps: list[Edit]) -> bytes | None:
    """Later tasks start under the ignore files that earlier ones left."""
    if not any(hazards.is_rule_file(step.path) for step in steps):
        return rules
    ingest.commit()
    notes = session.load_notes(rules) or TreeNotes()
    after = hazards.rules_after(notes, steps, BlobReader(session.objects).read)
    return ingest.add_blob(replace(notes, folders=after.folders).to_blob())


def _scan_request(transaction: Transaction, project: ProjectRef, tracked: bool) -> ScanRequest:
    """Excludes other projects that have tasks and lie under a sandbox root inside this project."""
    inside = []
    for other in projects.all_projects(transaction):
        queue = queues.find_queue(transaction, other)
        root = queue.sandbox_root + b"/" if queue else b""
        is_apart = root.startswith(project.folder + b"/") and other.folder.startswith(root)
        if is_apart and queues.all_tasks(transaction, other):
            inside.append(other.folder[len(project.folder) + 1 :])
    return ScanRequest(project.folder, RuleOptions(tuple(map(literal_pattern, inside)), tracked=tracked))


def revision_of(session: Session, run: RunHistory) -> bytes:
    """The commit that it stays at. Empty if it follows the project's folder."""
    notes = session.load_notes(run.latest.rules) or TreeNotes()
    return (notes.revision or {}).get(b"", b"")


def starting_point(
    session: Session, project: ProjectRef, source: str | None
) -> tuple[RunHistory | None, bytes]:
    """The run that the next tasks go on with, if any, and the commit that they start from, if any."""
    with session.objects.database.reading() as transaction:
        run = find_run(transaction, project)
        has_more = any(task.is_unfinished for task in queues.all_tasks(transaction, project))
    has_staged = run is not None and any(run.staged(session.objects.read_tree))
    # A run that has been applied in full stays as it is, so that it can be undone.
    if run is not None and run.applies and not has_staged and has_more:
        run = None
    present = revision_of(session, run) if run else b""
    if run is not None and run.deliveries and not has_staged and has_more and not present:
        # The project's own files have that work now, and may have changed it since.
        run = None if git_checks.is_merged(run) else run
    if source is None:
        return run, present
    if not (wanted := operations.git_revisions.commit_named(project.folder, source)):
        message = f"Git knows no commit named '{paths.printable(os.fsencode(source))}' in {project.name}"
        raise InputError("unknown_ref", message, "`git branch --all` lists the branches")
    if run is not None and wanted != present and (has_staged or not has_more):
        began = f"the commit {present[:12].decode()}" if present else "the project's folder"
        ways = use("apply", "delivers that work", run=run.name), use("discard", "drops it", run=run.name)
        raise ConflictError(
            "conflict",
            f"the tasks of {project.name} have started from {began}, not from {wanted[:12].decode()}",
            "without a revision, they go on from there",
            *(ways if has_staged else ()),
        )
    return run if wanted == present else None, wanted


def rebase(
    session: Session, project: ProjectRef, work: Work, *, merge: bool, tracked: bool, source: str | None
) -> None:
    """Moves the unapplied work onto a fresh scan of the project, unless it stays at a Git revision.

    On ConflictError, that work is unchanged.
    """
    objects = session.objects
    with session.read_lock(project.folder, work):
        refuse_if_interrupted(session, project, project.folder)
        with objects.database.reading() as transaction:
            request = _scan_request(transaction, project, tracked)
        run, revision = starting_point(session, project, source)
        if revision:
            if run is None:
                _start_at_revision(session, project, source or "", request.options, work)
            return
        with session.recording(request, work) as recording:
            refuse_incomplete(os.fsdecode(project.folder), worth_telling(recording.scan.skipped))
            mistakes.refuse_doubtful(project.folder, recording.scan.rules, SNAPIGNORE)
            base, rules = recording.scan.root, recording.store_notes()
            with recording.committing():
                pass
            tree, plan = rebasing.onto(session, run, base, work, merge=merge) if run else (base.id, Plan())
            if run and plan.conflicts:
                raise rebasing.refusal(
                    run,
                    plan,
                    f"edits in {project.name} conflict with its tasks' unapplied work; no task was started",
                    use_option("merges edits that do not overlap", merge=True),
                    use("apply", "in that project's folder marks them", run=run.name, on_conflict="markers"),
                    *[use("TaskBoard.clear", "leaves that work to its branch")] * run.is_on_a_branch,
                )
            rules_now = _rules_after(session, recording.ingest, rules, plan.steps)
            pause.point("tasks.rebased")
            with recording.ingest.committing() as transaction:
                if run is None or find_run(transaction, project) is None:
                    run, tree = _new_run(transaction, project, base.id, rules), base.id
                result = run.latest.followed_by("rebase", tree, base=base.id, rules=rules_now)
                transitions.rebase(transaction, run, result)


def _start_at_revision(
    session: Session, project: ProjectRef, source: str, options: RuleOptions, work: Work
) -> None:
    with session.ingest(work) as ingest:
        start = run_base.at_revision(session, project, source, options, work, ingest)
        tree, rules = start.view.root.id, ingest.add_blob(start.notes.to_blob())
        with ingest.committing() as transaction:
            run = _new_run(transaction, project, tree, rules)
            transitions.rebase(transaction, run, run.latest.followed_by("rebase", tree, base=tree))


def _new_run(transaction: Transaction, project: ProjectRef, base: bytes, rules: bytes) -> RunHistory:
    queue = queues.find_queue(transaction, project)
    assert queue is not None
    name = free_run_name(transaction, project, "tasks")
    first = Result("copy_in", base, base=base, rules=rules)
    ref = transitions.start(transaction, project, name, first, kind="integration")
    queue.run, queue.run_number = ref.name, ref.number
    queues.save_queue(transaction, project, queue)
    return RunHistory.load(transaction, ref)


def let_go(session: Session, transaction: Transaction, project: ProjectRef) -> None:
    """Makes later tasks start afresh, unless work is staged."""
    run, queue = find_run(transaction, project), queues.find_queue(transaction, project)
    if run and queue and not (run.applies or any(run.staged(session.objects.read_tree))):
        queues.save_queue(transaction, project, replace(queue, run=None))


def require_run(transaction: Transaction, project: ProjectRef) -> RunHistory:
    if (run := find_run(transaction, project)) is None:
        message = "the run that gathers the tasks' work has been discarded"
        raise InputError("nothing_staged", message, use("TaskBoard.retry", "queues a task again"))
    return run


def _is_declared(edit: Edit, claims: Claims) -> bool:
    is_only_a_folder = all(state is None or is_folder(state) for state in (edit.old, edit.new))
    return claims.covers(edit.path) or (is_only_a_folder and claims.leads_into(edit.path))


def _ignored_claims(session: Session, own: Result, task: TaskRecord) -> list[bytes]:
    book, objects = RuleBook(session.load_notes(own.rules) or Rules()), session.objects
    ignored = (path for path in task.claims if path and book.ignoring_pattern(path, True))
    result = objects.root(own.tree)
    return [path for path in ignored if trees.find(objects.read_tree, result, path) is None]


def complete(
    session: Session, project: ProjectRef, task: TaskRecord, accept: Collection[str], work: Work
) -> TaskRecord:
    """Merges the task's result and marks it completed, in one commit. Or returns it as failed, unsaved.

    Only one thread does this, and only the scheduler changes an integration tree's result.
    """
    objects = session.objects
    with objects.database.reading() as transaction:
        own = RunHistory(transaction, project, runs.load_named(transaction, project, task.run or ""))
        whole = require_run(transaction, project)
    gathered, result = whole.latest, own.require_result()
    edits = all_edits(objects.read_tree, own.start.tree, result.tree)
    claims, aside = Claims(task.claims), ""
    if result.git:
        for reason, detail in git_checks.reasons_not_to_merge(session, own, edits, accept):
            return replace(task, status="failed", reason=reason, detail=detail)
        aside = git_checks.work_aside(own)
    if outside := [edit.path for edit in visible(edits) if not _is_declared(edit, claims)]:
        detail = f"it changed paths outside its affects_files: {paths.listed(outside, _MOST_NAMED)}"
        return replace(task, status="failed", reason="undeclared_edit", detail=detail)
    with session.ingest(work) as ingest:
        tree, plan = tree_merge.merged(ingest, objects.root(gathered.tree), edits)
        if plan.conflicts:
            named = paths.listed([item.path for item in plan.conflicts], _MOST_NAMED)
            detail = f"its changes conflict with others at {named}"
            return replace(task, status="failed", reason="conflict", detail=detail)
        rules = _rules_after(session, ingest, gathered.rules, plan.steps)
        task = replace(task, status="completed", merged_into=whole.ref.number, ended_ns=time.time_ns())
        if ignored := _ignored_claims(session, result, task):
            named = paths.listed(ignored, _MOST_NAMED)
            task.detail = f"these paths are ignored, so they are not in its result: {named}"
        task.detail = "; ".join(filter(None, (task.detail, aside)))
        pause.point("task.before_merge")
        with ingest.committing() as transaction:
            require_run(transaction, project)
            private = gathered.private | result.private
            merged = gathered.followed_by(
                "task", tree, rules=rules, private=private, task=(task.task_id, own.ref.number)
            )
            transitions.merge_task(transaction, whole, own.ref, merged)
            queues.save_task(transaction, project, task)
    pause.point("task.merged")
    return task
