"""Every change to a run's record, and every new result or write. docs/architecture.md explains the model.

Each transition runs in the caller's write transaction. It loads the run by its `RunRef`, so that it
never reaches a later run of the same name.
"""

import sys
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from snapstore.compare import protected
from snapstore.history import family, journals, log, projects, queues, runs, writes
from snapstore.history.family import Result
from snapstore.history.journals import Journal
from snapstore.history.log import LogKind
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import Process, RunKind, RunRecord, RunRef, SandboxRecord
from snapstore.history.writes import Write
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import ReadTree


class OvertakenError(Exception):
    """The run has a newer result, or another base, than the caller saw."""


def start(
    transaction: Transaction,
    project: ProjectRef,
    name: str | None,
    first: Result,
    *,
    parent: RunRef | None = None,
    kind: RunKind = "command",
    sandbox: SandboxRecord | None = None,
    provider: str = "local",
    labels: Mapping[str, str] | None = None,
    options: str | None = None,
    started_empty: bool = False,
) -> RunRef:
    """A run with no `name` gets one. `parent` is the run that it forks."""
    forked = None if parent is None else runs.load_run(transaction, parent)
    name = runs.unused_name(transaction, project) if name is None else name
    runs.check_name_is_free(transaction, project, name)
    record = projects.load_project(transaction, project)
    record.run_count += 1
    projects.save_project(transaction, project, record)
    family_number = forked.family if forked else projects.take_number(transaction, project)
    run = RunRecord(
        name,
        record.run_count,
        project.folder,
        time.time_ns(),
        family_number,
        kind,
        parent=forked.name if forked else None,
        labels=dict(labels or {}),
        options=options,
        started_empty=forked.started_empty if forked else started_empty,
        sandbox=sandbox,
        provider=provider,
    )
    if run.kind != "task":
        _make_latest(transaction, run.ref(project))
    _log(transaction, project, run, "copy_in", first)
    _append(transaction, project, run, first)
    _save(transaction, project, run)
    return run.ref(project)


def update_sandbox(transaction: Transaction, ref: RunRef, **fields: object) -> None:
    run = runs.load_run(transaction, ref)
    _save(transaction, ref.project, replace(run, sandbox=replace(runs.require_sandbox(run), **fields)))


def record_options(transaction: Transaction, ref: RunRef, of_sandbox: str, for_follow_up: str) -> None:
    run = runs.load_run(transaction, ref)
    sandbox = replace(runs.require_sandbox(run), options=of_sandbox)
    _save(transaction, ref.project, replace(run, sandbox=sandbox, options=for_follow_up))


def begin_command(transaction: Transaction, ref: RunRef, command: list[bytes], provider: str) -> None:
    run = runs.load_run(transaction, ref)
    runs.require_sandbox(run)
    run = replace(run, command=command, provider=provider, process=Process(), exit_code=None)
    _save(transaction, ref.project, replace(run, commands=run.commands + 1))


def record_process(transaction: Transaction, ref: RunRef, process: Process) -> None:
    run = runs.load_run(transaction, ref)
    _save(transaction, ref.project, replace(run, process=replace(process, stop_requested=_is_stopping(run))))


def request_stop(transaction: Transaction, ref: RunRef) -> None:
    run = runs.load_run(transaction, ref)
    if run.process is not None:
        _save(transaction, ref.project, replace(run, process=replace(run.process, stop_requested=True)))


def end_command(transaction: Transaction, ref: RunRef, exit_code: int | None, **fields: object) -> bool:
    """Returns whether the command had been asked to stop. `fields` are those that only a node knew."""
    run = runs.load_run(transaction, ref)
    _save(transaction, ref.project, replace(run, process=None, exit_code=exit_code, **fields))
    return _is_stopping(run)


def record_result(transaction: Transaction, read: ReadTree, seen: RunHistory, result: Result) -> RunHistory:
    """Adds what a copy-out found. Raises OvertakenError rather than let an older scan follow a newer."""
    now, project = _unchanged_since(transaction, seen, result), seen.ref.project
    run, latest = now.record, now.latest
    is_repeat = now.result and (latest.tree, latest.commands) == (result.tree, run.commands)
    entry = _log(transaction, project, run, "copy_out", result)
    index = latest.index if is_repeat and now.last_index else now.last_index + 1
    staged = now.base(read, replace(result, number=sys.maxsize)).count_staged()
    counted = replace(result, staged=staged, protected_version=protected.VERSION)
    _append(transaction, project, run, replace(counted, index=index, entry=entry))
    return RunHistory.load(transaction, seen.ref)


def rebase(transaction: Transaction, seen: RunHistory, result: Result, **fields: object) -> None:
    """Puts the run on a new scan of the project, for a follow-up or for tasks. `fields` are its record's."""
    project = seen.ref.project
    run = replace(_unchanged_since(transaction, seen, result).record, folder=project.folder, **fields)
    if run.kind == "command" and result.base is not None:
        _log(transaction, project, run, "copy_in", replace(result, tree=result.base))
    _append(transaction, project, run, result)
    _save(transaction, project, run)
    _make_latest(transaction, seen.ref)


def merge_task(transaction: Transaction, whole: RunHistory, task: RunRef, result: Result) -> None:
    """The run `whole` takes over the work of a task's run."""
    _append(transaction, task.project, _unchanged_since(transaction, whole, result).record, result)
    _make_latest(transaction, whole.ref)
    _save(transaction, task.project, replace(runs.load_run(transaction, task), closed="merged"))


def begin_write(transaction: Transaction, journal: Journal, ref: RunRef | None) -> None:
    """Stores the journal. For the write of a run, it notes the folder as the project's present place."""
    if ref is not None:
        run = runs.load_run(transaction, ref)
        if journal.write.kind == "apply":
            runs.require_not_discarded(run)
        _save(transaction, ref.project, replace(run, folder=journal.write.folder))
    projects.save_project(transaction, journal.project, projects.load_project(transaction, journal.project))
    journals.save(transaction, journal)


def end_write(transaction: Transaction, journal: Journal) -> None:
    """Turns the journal into a write of the history."""
    project, write = journal.project, journal.write
    journals.delete(transaction, journal)
    if not (write.steps or write.received or write.undoes or write.turns):
        return
    run = runs.find_run(transaction, project, write.run or "")
    result = transaction.load(family.result_key(project, write.family, write.result), Result)
    # A later run may have taken the name.
    if run is not None and result is not None and result.run == run.number:
        # An undo stages the work again, so it also takes back a discard that came after the apply.
        closed = None if write.kind == "undo" and run.discarded else run.closed
        _save(transaction, project, replace(run, folder=write.folder, closed=closed))
    if write.kind == "apply":
        assert write.after is not None
        entry = log.append(
            transaction,
            project,
            "apply",
            write.after,
            rules=result.rules if result else None,
            labels=run.labels if run else None,
            run=write.run,
            write="apply",
            before=write.before,
        )
        write = replace(write, entry=entry.number)
    _append_write(transaction, project, write)


def record_branches(transaction: Transaction, project: ProjectRef, write: Write) -> None:
    """For a delivery to a Git branch, or its undo. Git moves a branch in one step, so it has no journal."""
    if write.kind == "branch":
        assert write.after is not None
        name = write.branches[-1].name.decode(errors="replace")
        entry = log.append(
            transaction, project, "branch", write.after, message=name, run=write.run, write="branch"
        )
        write = replace(write, entry=entry.number)
    _append_write(transaction, project, write)


def release(transaction: Transaction, ref: RunRef, first_location: str | None) -> None:
    """A run that is released with no result has nothing left, and counts as discarded."""
    run = RunHistory.load(transaction, ref)
    closed = run.record.closed if run.result else "discarded"
    released = replace(run.record, sandbox=None, process=None, closed=closed, first_location=first_location)
    _save(transaction, ref.project, released)


def discard(transaction: Transaction, ref: RunRef, *, had_staged: bool) -> None:
    run = runs.load_run(transaction, ref)
    refuse_if_being_written(transaction, ref)
    if had_staged and run.kind == "integration":
        queues.note_discarded(transaction, ref.project, run.number, run.name)
    _save(transaction, ref.project, replace(run, sandbox=None, process=None, closed="discarded"))


def pass_over(transaction: Transaction, ref: RunRef) -> None:
    """For a run that was discarded since it could not start: the run before it is the latest again."""
    if projects.load_project(transaction, ref.project).last_run != ref.name:
        return
    others = [
        run
        for run in RunHistory.every(transaction, ref.project)
        if run.record.kind != "task"
        and not (run.record.discarded and run.result is None and run.record.exit_code is None)
    ]
    if others:
        _make_latest(transaction, max(others, key=lambda run: run.start.number).ref)


def refuse_if_being_written(transaction: Transaction, ref: RunRef) -> None:
    for journal in journals.of_project(transaction, ref.project):
        if journal.write.run == ref.name:
            raise journal.error()


def _unchanged_since(transaction: Transaction, seen: RunHistory, result: Result) -> RunHistory:
    now = RunHistory.load(transaction, seen.ref)
    runs.require_not_discarded(now.record)
    if now.latest.number != seen.latest.number:
        raise OvertakenError
    # A base of its own counts as holding every earlier write, so the caller must have seen them all.
    if result.base is not None:
        for journal in journals.of_project(transaction, seen.ref.project):
            if journal.write.family == now.record.family:
                raise journal.error()
        if len(now.family.writes) != len(seen.family.writes):
            raise OvertakenError
    return now


def _log(transaction: Transaction, project: ProjectRef, run: RunRecord, kind: LogKind, result: Result) -> int:
    private = result.private if kind == "copy_out" else {}
    notes: dict[str, Any] = {"rules": result.rules, "permissions": private}
    return log.append(
        transaction, project, kind, result.tree, labels=run.labels, run=run.name, **notes
    ).number


def _append(transaction: Transaction, project: ProjectRef, run: RunRecord, result: Result) -> None:
    number = projects.take_number(transaction, project)
    result = replace(result, number=number, time_ns=time.time_ns(), run=run.number, commands=run.commands)
    transaction.save(family.result_key(project, run.family, number), result)


def _append_write(transaction: Transaction, project: ProjectRef, write: Write) -> None:
    write = replace(write, number=projects.take_number(transaction, project), time_ns=time.time_ns())
    transaction.save(writes.key_of(project, write), write)


def _save(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    transaction.save(runs.run_key(project, run.name), run)


def _is_stopping(run: RunRecord) -> bool:
    return run.process is not None and run.process.stop_requested


def _make_latest(transaction: Transaction, ref: RunRef) -> None:
    """The latest run is the one that `snap diff` and `snap apply` mean."""
    record = replace(projects.load_project(transaction, ref.project), last_run=ref.name)
    projects.save_project(transaction, ref.project, record)
