"""Finds runs by name, by age or as attempts at one job, and describes them for callers."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise, product
from pathlib import Path

from snapstore.errors import DamageError, InputError, SnapstoreError, os_errors, unless_disk_is_full
from snapstore.folder.ignore.rules import Rules
from snapstore.history import projects, runs
from snapstore.history.git_work import short_name
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.remedies import use
from snapstore.results.runs import Commit, Ref, RunInfo
from snapstore.results.snapshots import public_time
from snapstore.session import Session
from snapstore.workspace import kinds
from snapstore.workspace.protocol import copy_request


def find(session: Session, project: ProjectRef, name: str | None) -> RunRef:
    """With no `name`, the project's latest run."""
    folder = Path(os.fsdecode(project.folder))
    session.upgrade_if_old()
    with session.objects.database.reading() as transaction:
        record = projects.load_project(transaction, project)
        if not record.run_count and folder.is_relative_to(session.objects.layout.workspaces):
            hint = use("Store.project", "names the project's own folder", folder=...)
            raise InputError("unknown_run", "this is a workspace, which no run holds any longer", hint)
        name = record.last_run if name is None else name
        if name is None:
            ways = (use("copy_in", "starts one"), use("Store.project", "chooses another project", folder=...))
            raise InputError("unknown_run", f"the project {project.name} has no runs", *ways)
        return runs.load_named(transaction, project, name).ref(project)


def describe(session: Session, history: RunHistory) -> RunInfo:
    run, objects = history.record, session.objects
    is_running = run.process is not None and runs.is_running(objects.layout, history.ref.project, run.name)
    workspace, (pending, held_back) = kinds.of_run(session, run), history.staged(objects.read_tree)
    folder = workspace.folder
    return RunInfo(
        name=run.name,
        state=history.state(is_running=is_running, has_staged=bool(pending or held_back)),
        start=history.start.tree.hex(),
        base=_base(session, history).hex(),
        result=history.result.tree.hex() if history.result else None,
        has_sandbox=run.sandbox is not None,
        workspace=Path(os.fsdecode(folder)) if folder and workspace.is_open_to_others else None,
        provider=run.provider,
        command=tuple(map(os.fsdecode, run.command)),
        labels=run.labels,
        created=public_time(run.created_ns),
        pending=pending,
        interrupted=run.process is not None and not is_running,
        sandbox_id=workspace.sandbox_id(),
        exit_code=run.exit_code,
        parent=run.parent,
        commits=tuple(commit.subject for commit in commits_of(history)) or tuple(run.commits),
        held_back=held_back,
        last_active=public_time(history.last_active_ns),
        kind=run.kind,
        can_undo=history.last_write is not None,
        refs=refs_of(history),
        branches=tuple(dict.fromkeys(os.fsdecode(write.branches[-1].name) for write in history.deliveries)),
    )


def commits_of(run: RunHistory) -> tuple[Commit, ...]:
    messages = (message for work in run.latest.git for message in work.messages)
    return tuple(Commit(message.partition("\n\n")[0].replace("\n", " "), message) for message in messages)


def refs_of(run: RunHistory) -> tuple[Ref, ...]:
    pending = {(work.folder, name) for work, name in run.undelivered_refs}
    return tuple(
        Ref(
            os.fsdecode(short_name(name)),
            ref.commit.decode(),
            ref.subject,
            os.fsdecode(work.folder),
            (work.folder, name) in pending,
            ref.is_aside,
        )
        for work in run.latest.git
        for name, ref in work.refs.items()
    )


def _base(session: Session, run: RunHistory) -> bytes:
    """A full disk or a damaged tree must not hide the run, since discarding it may be the way out."""
    with suppress(DamageError):
        with unless_disk_is_full(), os_errors():
            return session.base_of(run)
        return run.base(session.objects.read_tree).id
    return run.start.tree


def _histories(session: Session, project: ProjectRef) -> list[RunHistory]:
    session.upgrade_if_old()
    with session.objects.database.reading() as transaction:
        return RunHistory.every(transaction, project)


def list_runs(session: Session, project: ProjectRef, *, with_finished: bool) -> list[RunInfo]:
    found, read = _histories(session, project), session.objects.read_tree
    return [describe(session, run) for run in found if with_finished or run.is_active(read)]


def attempts(session: Session, project: ProjectRef) -> list[RunInfo]:
    read, latest = session.objects.read_tree, find(session, project, None)
    staged = [
        run for run in _histories(session, project) if run.record.kind != "task" and any(run.staged(read))
    ]
    found = [run for run in staged if run.ref == latest]
    # The list grows during the loop, so that an attempt's own rivals are found too.
    for run in found:
        found += [other for other in staged if other not in found and _are_rivals(run, other)]
    return [describe(session, run) for run in staged if run in found and len(found) > 1]


def _are_rivals(first: RunHistory, second: RunHistory) -> bool:
    a, b = (run.family.results.get(run.results[0].parent) for run in (first, second))
    if a and b and (a.run, a.tree) == (b.run, b.tree):
        return True
    spans = product(_times_at_work(first), _times_at_work(second))
    return any(max(one[0], other[0]) < min(one[1], other[1]) for one, other in spans)


def _times_at_work(run: RunHistory) -> Iterator[tuple[int, int]]:
    """The work in a result was done at some time since the result before it."""
    for before, after in pairwise(run.results):
        if after.origin != "rebase" and (before.tree, before.commands) != (after.tree, after.commands):
            yield before.time_ns, after.time_ns
    if run.record.process is not None:
        yield run.latest.time_ns, time.time_ns()


def idle_since(session: Session, project: ProjectRef, since_ns: int) -> list[RunRef]:
    return [
        run.ref
        for run in _histories(session, project)
        if not (run.record.discarded or runs.is_running(session.objects.layout, project, run.name))
        and run.last_active_ns <= since_ns
        and not _may_have_edits(session, run, since_ns)
    ]


def _may_have_edits(session: Session, run: RunHistory, since_ns: int) -> bool:
    """Whether its workspace changed after `since_ns`. What cannot be read or dated counts as a change."""
    workspace, sandbox, last = kinds.of_run(session, run.record), run.record.sandbox, run.in_workspace
    with suppress(OSError, SnapstoreError):
        if sandbox is None or not workspace.has_files or workspace.is_gone():
            return False
        if workspace.folder is not None:
            return any(changed_ns > since_ns for changed_ns in _change_times(workspace.folder))
        rules = session.load_notes(last.rules) or Rules()
        request = copy_request(session.objects.root(last.tree), rules, last.options, sandbox.extras)
        with session.working(transfer=workspace.may_stall) as work, session.ingest(work) as ingest:
            return workspace.scan(request, ingest, work).root.id != last.tree
    return True


def _change_times(root: bytes) -> Iterator[int]:
    """Of ignored paths too, since they can hold work."""
    yield os.lstat(root).st_ctime_ns
    for folder, folders, files in os.walk(root):
        yield from (os.lstat(os.path.join(folder, name)).st_ctime_ns for name in chain(folders, files))
