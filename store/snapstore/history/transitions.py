"""Every change to a run's record. docs/architecture.md has the diagram.

Each transition runs in the caller's write transaction. It loads the run by its `RunRef`, so that it
never reaches a later run of the same name. Where the caller has worked from an earlier look at the
record, it passes that as `seen`, and the transition refuses if the run has moved on since.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.compare.edits import edits_to_apply, visible
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.write.journal import Journal, interruption_error
from snapstore.history import log, projects, queues, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Process, RunRecord, RunRef, SandboxRecord, UndoRecord, WorkspaceState
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import ReadTree

_EARLIER_RESULTS_KEPT = 100
_ID_BYTES_KEPT = 8


class OvertakenError(Exception):
    """The run has a newer result or another base than the caller saw."""


class NewResult(NamedTuple):
    tree: bytes
    options: RuleOptions
    skipped: list[SkippedPath]
    moved_away: dict[bytes, bytes]
    private: dict[bytes, int]
    workspace_state: WorkspaceState | None
    """None for a foreign result, one that did not come from the workspace."""


def start(
    transaction: Transaction,
    project: ProjectRef,
    name: str | None,
    tree: bytes,
    rules: bytes,
    *,
    sandbox: SandboxRecord | None = None,
    provider: str = "local",
    labels: Mapping[str, str] | None = None,
    is_latest: bool = True,
    options: str | None = None,
    fork_of: RunRecord | None = None,
    started_empty: bool = False,
) -> RunRecord:
    """`fork_of` is the parent as it stood at the result `tree`. The new run takes over its base."""
    name, number = runs.reserve_name(transaction, project, name, is_latest=is_latest)
    run = RunRecord(name, number, project.folder, time.time_ns(), tree, tree, rules)
    run = replace(run, labels=dict(labels or {}), provider=provider, sandbox=sandbox, options=options)
    run = replace(run, started_empty=started_empty or (fork_of is not None and fork_of.started_empty))
    if fork_of is not None:
        run = replace(
            run,
            parent=fork_of.name,
            marked=fork_of.marked,
            inherited=fork_of.inherited,
            base=fork_of.base,
            out_options=fork_of.out_options,
            private=fork_of.private,
        )
    log.append(transaction, project, "copy_in", tree, rules=rules, labels=run.labels, run=name)
    return _save(transaction, project, run)


def start_between(transaction: Transaction, project: ProjectRef, planned: RunRecord) -> None:
    """Saves the run that records an `apply --between`. It is called just before the write begins."""
    _, number = runs.reserve_name(transaction, project, planned.name)
    _save(transaction, project, replace(planned, number=number))


def record_home_copies(transaction: Transaction, ref: RunRef, copied: list[bytes], *, reusable: bool) -> None:
    run = runs.load_run(transaction, ref)
    sandbox = runs.require_sandbox(run)
    sandbox = replace(sandbox, home_copies=sandbox.home_copies + copied, reusable=reusable)
    _save(transaction, ref.project, replace(run, sandbox=sandbox))


def begin_command(transaction: Transaction, ref: RunRef, command: list[bytes], provider: str) -> None:
    run = runs.load_run(transaction, ref)
    runs.require_sandbox(run)
    run = replace(run, command=command, provider=provider, process=Process(0, ""), exit_code=None)
    _save(transaction, ref.project, replace(run, has_new_command=True))


def record_setup(transaction: Transaction, ref: RunRef) -> None:
    run = runs.load_run(transaction, ref)
    _save(transaction, ref.project, replace(run, sandbox=replace(runs.require_sandbox(run), is_set_up=True)))


def record_process(transaction: Transaction, ref: RunRef, process: Process) -> None:
    run = runs.load_run(transaction, ref)
    _save(transaction, ref.project, replace(run, process=replace(process, stop_requested=_is_stopping(run))))


def request_stop(transaction: Transaction, ref: RunRef) -> None:
    run = runs.load_run(transaction, ref)
    if run.process is not None:
        _save(transaction, ref.project, replace(run, process=replace(run.process, stop_requested=True)))


def end_command(transaction: Transaction, ref: RunRef, exit_code: int | None) -> bool:
    """Returns whether the command had been asked to stop."""
    run = runs.load_run(transaction, ref)
    _save(transaction, ref.project, replace(run, process=None, exit_code=exit_code))
    return _is_stopping(run)


def record_commits(transaction: Transaction, ref: RunRef, subjects: list[str]) -> None:
    if (run := runs.load_run(transaction, ref)).commits != subjects:
        _save(transaction, ref.project, replace(run, commits=subjects))


def record_result(
    transaction: Transaction, read: ReadTree, project: ProjectRef, seen: RunRecord, new: NewResult
) -> RunRecord:
    """Raises OvertakenError rather than let an older scan replace a newer result."""
    run = runs.load_run(transaction, seen.ref(project))
    # If it was released during the scan, the scan may have seen it half deleted or reused.
    sandbox = runs.require_sandbox(run)
    _check_unchanged(run, seen)
    is_foreign, is_new = new.workspace_state is None, run.has_new_command or new.tree != run.result
    number = runs.last_result_number(run) + 1
    run = _with_result(run, new.tree)
    if is_foreign != run.result_is_foreign:
        # A write that is under way will set the base, so it must find the same one.
        if journal := runs.unfinished_write(transaction, seen.ref(project)):
            raise interruption_error(journal)
        sandbox = replace(sandbox, base=run.base if is_foreign else None)
        run = replace(run, base=run.workspace_base, oldest_comparable=run.results)
    run = replace(
        run,
        sandbox=replace(sandbox, last_seen=new.workspace_state or sandbox.last_seen),
        result_is_foreign=is_foreign,
        out_options=new.options,
        skipped=new.skipped,
        moved_away=new.moved_away,
        private=new.private,
    )
    run = _with_pending(read, run)
    entry = log.append(
        transaction,
        project,
        "copy_out",
        new.tree,
        rules=run.rules,
        labels=run.labels,
        run=run.name,
        permissions=run.private,
    )
    if is_new:
        log.amend(transaction, project, entry.number, result_number=number)
        run = replace(run, numbered_results=number, numbered_entry=entry.number, has_new_command=False)
    _note_base(transaction, project, run)
    return _save(transaction, project, replace(run, settled=run.settled and run.pending == 0))


def begin_write(transaction: Transaction, project: ProjectRef, seen: RunRecord, folder: bytes) -> None:
    """Checks that an apply or an undo may start, and notes `folder` as the project's present place."""
    run = runs.load_run(transaction, seen.ref(project))
    runs.require_not_discarded(run)
    if (run.base, run.oldest_comparable) != (seen.base, seen.oldest_comparable):
        raise OvertakenError
    if run.folder != folder:
        _save(transaction, project, replace(run, folder=folder))


def record_apply(transaction: Transaction, read: ReadTree, journal: Journal) -> None:
    project, run = _owner(transaction, journal)
    base, result = journal.purpose.base_after, journal.purpose.result
    assert base is not None
    if journal.steps or base != run.base:
        run = replace(run, applies=run.applies + 1)
        entry = log.append(
            transaction, project, "apply", result or base, rules=run.rules, labels=run.labels, run=run.name
        )
        number = run.number_of(result or base) or 0
        undo = UndoRecord(journal.steps, run.base, base, run.result_is_foreign, number, entry.number)
        transaction.save(runs.undo_key(project, run), undo)
    run = _with_pending(read, replace(run, base=base, delivered=True))
    _end_write(transaction, project, replace(run, settled=run.pending == 0 or run.between))


def record_undo(transaction: Transaction, read: ReadTree, journal: Journal) -> None:
    project, run = _owner(transaction, journal)
    purpose, last = journal.purpose, runs.last_apply(transaction, project, run)
    assert last is not None and purpose.base_after is not None
    if purpose.steps_left:
        transaction.save(runs.undo_key(project, run), replace(last, steps=purpose.steps_left))
    else:
        transaction.delete(runs.undo_key(project, run))
        log.amend(transaction, project, last.entry, undone=True)
        run = replace(run, applies=run.applies - 1)
    if run.sandbox is not None and purpose.workspace_base_after is not None:
        run = replace(run, sandbox=replace(run.sandbox, base=purpose.workspace_base_after))
    run = _with_pending(read, replace(run, base=purpose.base_after, delivered=False))
    _end_write(transaction, project, replace(run, settled=run.base == run.result))


def record_rollback(transaction: Transaction, journal: Journal) -> None:
    _end_write(transaction, *_owner(transaction, journal))


def rebase(
    transaction: Transaction, read: ReadTree, ref: RunRef, base: bytes, result: bytes, rules: bytes | None
) -> None:
    """Puts the run that gathers tasks on a new scan of the project."""
    run = runs.load_run(transaction, ref)
    is_new_base = base != run.base
    run = replace(_with_result(run, result), folder=ref.project.folder, base=base, rules=rules, rebased=True)
    if is_new_base:
        run = replace(run, oldest_comparable=run.results)
    _stage_as_latest(transaction, read, ref.project, run)


class FollowUp(NamedTuple):
    base: bytes
    """The project as it is now."""
    merged: bytes
    """`base`, with the run's work merged in."""
    rules: bytes
    out_options: RuleOptions
    options: str
    labels: Mapping[str, str]
    marked: list[bytes]


def follow_up(
    transaction: Transaction,
    read: ReadTree,
    project: ProjectRef,
    seen: RunRecord,
    new: FollowUp,
    sandbox: SandboxRecord,
) -> None:
    """Puts the run on a new scan of the project, with the sandbox in which it goes on."""
    run = runs.load_run(transaction, seen.ref(project))
    runs.require_not_discarded(run)
    _check_unchanged(run, seen)
    if journal := runs.unfinished_write(transaction, seen.ref(project)):
        raise interruption_error(journal)
    run = replace(
        _with_result(run, new.merged),
        folder=project.folder,
        start=new.merged,
        base=new.base,
        rules=new.rules,
        out_options=new.out_options,
        options=new.options,
        labels={**run.labels, **new.labels},
        sandbox=sandbox,
        result_is_foreign=False,
        rebased=True,
        oldest_comparable=run.results + 1,
        numbered_entry=0,
        marked=sorted({*run.marked, *new.marked}),
    )
    log.append(transaction, project, "copy_in", new.base, rules=new.rules, labels=run.labels, run=run.name)
    _stage_as_latest(transaction, read, project, run)


def record_update(transaction: Transaction, ref: RunRef, state: WorkspaceState) -> None:
    """Notes that a follow-up has written the user's edits into the workspace."""
    run = runs.load_run(transaction, ref)
    sandbox = replace(runs.require_sandbox(run), outdated=[], last_seen=state)
    _save(transaction, ref.project, replace(run, sandbox=sandbox))


def move_fork_base(
    transaction: Transaction, read: ReadTree, project: ProjectRef, seen: RunRecord, base: bytes
) -> None:
    """Moves a fork's base after its parent was applied or undone, unless the fork has changed meanwhile."""
    ref = seen.ref(project)
    if not runs.exists(transaction, ref) or runs.unfinished_write(transaction, ref):
        return
    run = runs.load_run(transaction, ref)
    if (run.base, run.start, run.result_is_foreign) == (seen.base, seen.start, False):
        run = _with_pending(read, replace(run, base=base))
        _note_base(transaction, project, run)
        _save(transaction, project, replace(run, settled=run.settled and run.pending == 0))


def merge_task(
    transaction: Transaction, read: ReadTree, whole: RunRef, task: RunRef, result: bytes, rules: bytes | None
) -> None:
    """The run `whole` takes over the work of a task's run, which is then settled."""
    run, own = runs.load_run(transaction, whole), runs.load_run(transaction, task)
    run = replace(_with_result(run, result), rules=rules, private=run.private | own.private)
    _stage_as_latest(transaction, read, whole.project, run)
    _save(transaction, task.project, replace(own, settled=True, pending=0, holds_protected=False))


def release(transaction: Transaction, ref: RunRef) -> None:
    """A run that is released with no result has nothing left, and counts as discarded."""
    run = runs.load_run(transaction, ref)
    run = replace(run, sandbox=None, process=None, settled=run.settled or run.base == run.result)
    _save(transaction, ref.project, replace(run, discarded=run.discarded or run.result is None))


def discard(transaction: Transaction, ref: RunRef) -> None:
    run = runs.load_run(transaction, ref)
    if journal := runs.unfinished_write(transaction, ref):
        raise interruption_error(journal)
    if run.base != run.result and not run.settled and "task" not in run.labels:
        queues.note_discarded(transaction, ref.project, run.number, run.name)
    runs.drop_undo_records(transaction, ref.project, run)
    _save(transaction, ref.project, replace(run, discarded=True, applies=0, pending=0, holds_protected=False))
    release(transaction, ref)


def _save(transaction: Transaction, project: ProjectRef, run: RunRecord) -> RunRecord:
    transaction.save(runs.run_key(project, run.name), run)
    return run


def _is_stopping(run: RunRecord) -> bool:
    return run.process is not None and run.process.stop_requested


def _owner(transaction: Transaction, journal: Journal) -> tuple[ProjectRef, RunRecord]:
    """A run cannot be discarded or forgotten while it has a journal, so here its name is enough."""
    project = projects.owner_of(journal)
    return project, replace(
        runs.load_named(transaction, project, journal.purpose.run or ""), folder=journal.folder
    )


def _with_result(run: RunRecord, result: bytes) -> RunRecord:
    earlier = [*run.earlier_results, run.result[:_ID_BYTES_KEPT]] if run.result else []
    earlier = earlier[-_EARLIER_RESULTS_KEPT:]
    return replace(run, result=result, results=run.results + 1, earlier_results=earlier, delivered=False)


def _with_pending(read: ReadTree, run: RunRecord) -> RunRecord:
    edits, skipped = edits_to_apply(read, run.base, run.result or run.base)
    holds_protected = any(item.reason is SkipReason.PROTECTED for item in skipped)
    return replace(run, pending=len(visible(edits)), holds_protected=holds_protected)


def _end_write(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    if run.between:
        run = replace(run, discarded=run.applies == 0, holds_protected=False)
    _note_base(transaction, project, run)
    _save(transaction, project, run)


def _note_base(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    """A fork of this result must know how much of it the project has received."""
    log.amend(transaction, project, run.numbered_entry, base=run.base)


def _check_unchanged(run: RunRecord, seen: RunRecord) -> None:
    if (run.results, run.result, run.base) != (seen.results, seen.result, seen.base):
        raise OvertakenError


def _stage_as_latest(transaction: Transaction, read: ReadTree, project: ProjectRef, run: RunRecord) -> None:
    """The latest run is the one that `snap diff` and `snap apply` mean."""
    _save(transaction, project, replace(_with_pending(read, run), settled=run.base == run.result))
    record = replace(projects.load_project(transaction, project), last_run=run.name)
    projects.save_project(transaction, project, record)
