"""Finds a run by its name, and describes it for callers."""

import os
from pathlib import Path

from snapstore.errors import Hint, InputError
from snapstore.history import projects, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, RunRef
from snapstore.results.runs import RunInfo
from snapstore.results.snapshots import public_time
from snapstore.session import Session
from snapstore.workspace import kinds


def find(session: Session, project: ProjectRef, name: str | None) -> RunRef:
    """With no `name`, the project's latest run."""
    folder = Path(os.fsdecode(project.folder))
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


def describe(session: Session, project: ProjectRef, run: RunRecord) -> RunInfo:
    running = run.process is not None and runs.is_running(session.objects.layout, project, run.name)
    workspace = kinds.of_run(session, run)
    return RunInfo(
        name=run.name,
        state=run.state(running=running),
        start=run.start.hex(),
        base=run.base.hex(),
        result=None if run.result is None else run.result.hex(),
        has_sandbox=run.sandbox is not None,
        workspace=Path(os.fsdecode(workspace.folder))
        if workspace.folder and workspace.is_open_to_others
        else None,
        provider=run.provider,
        command=tuple(map(os.fsdecode, run.command)),
        labels=run.labels,
        created=public_time(run.created_ns),
        pending=run.pending,
        interrupted=run.process is not None and not running,
        sandbox_id=workspace.sandbox_id(),
        exit_code=run.exit_code,
        parent=run.parent,
        commits=tuple(run.commits),
    )
