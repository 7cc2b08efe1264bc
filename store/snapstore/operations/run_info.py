"""Finds a run by its name, and describes it for callers."""

import os
from contextlib import suppress
from pathlib import Path

from snapstore.errors import DamageError, Hint, InputError, os_errors, unless_disk_is_full
from snapstore.history import bases, projects, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.results.runs import RunInfo
from snapstore.results.snapshots import public_time
from snapstore.session import Session
from snapstore.workspace import kinds


def find(session: Session, project: ProjectRef, name: str | None) -> RunRef:
    """With no `name`, the project's latest run."""
    folder = Path(os.fsdecode(project.folder))
    session.upgrade_if_old()
    with session.objects.database.reading() as transaction:
        record = projects.load_project(transaction, project)
        if not record.run_count and folder.is_relative_to(session.objects.layout.workspaces):
            hint = Hint(
                "use the project's own folder",
                "run `snap` in the project's folder, or name that with `-C DIR`",
            )
            raise InputError("unknown_run", "this is a workspace, which no run holds any longer", hint)
        name = record.last_run if name is None else name
        if name is None:
            hint = Hint(
                "a copy-in starts one", "`snap run` and `snap in` start one; `-C DIR` chooses another project"
            )
            raise InputError("unknown_run", f"the project {project.name} has no runs", hint)
        return runs.load_named(transaction, project, name).ref(project)


def describe(session: Session, history: RunHistory) -> RunInfo:
    run, objects = history.record, session.objects
    is_running = run.process is not None and runs.is_running(objects.layout, history.ref.project, run.name)
    workspace, (pending, held_back) = kinds.of_run(session, run), history.staged(objects.read_tree)
    return RunInfo(
        name=run.name,
        state=history.state(is_running=is_running, has_staged=bool(pending or held_back)),
        start=history.start.tree.hex(),
        base=_base(session, history).hex(),
        result=history.result.tree.hex() if history.result else None,
        has_sandbox=run.sandbox is not None,
        workspace=Path(os.fsdecode(workspace.folder))
        if workspace.folder and workspace.is_open_to_others
        else None,
        provider=run.provider,
        command=tuple(map(os.fsdecode, run.command)),
        labels=run.labels,
        created=public_time(run.created_ns),
        pending=pending,
        interrupted=run.process is not None and not is_running,
        sandbox_id=workspace.sandbox_id(),
        exit_code=run.exit_code,
        parent=run.parent,
        commits=tuple(run.commits),
        held_back=held_back,
        last_active=public_time(history.last_active_ns),
    )


def _base(session: Session, run: RunHistory) -> bytes:
    """A full disk or a damaged tree must not hide the run, since discarding it may be the way out."""
    with suppress(DamageError):
        with unless_disk_is_full(), os_errors():
            return session.base_of(run)
        return bases.in_memory(session.objects.read_tree, run.family, run.latest)[0]
    return run.start.tree


def list_runs(session: Session, project: ProjectRef, *, with_finished: bool) -> list[RunInfo]:
    session.upgrade_if_old()
    with session.objects.database.reading() as transaction:
        found = [RunHistory(transaction, project, run) for run in runs.all_runs(transaction, project)]
    return [
        describe(session, run) for run in found if with_finished or run.is_active(session.objects.read_tree)
    ]
