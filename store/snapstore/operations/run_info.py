"""Describes runs, and finds the run that a folder is the workspace of."""

import os
from pathlib import Path

from snapstore.history import projects, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, RunRef
from snapstore.results.runs import RunInfo
from snapstore.results.snapshots import public_time
from snapstore.session import Session
from snapstore.workspace import kinds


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
        workspace=None if workspace.folder is None else Path(os.fsdecode(workspace.folder)),
        provider=run.provider,
        command=tuple(map(os.fsdecode, run.command)),
        labels=run.labels,
        created=public_time(run.created_ns),
        pending=run.pending,
        interrupted=run.process is not None and not running,
        sandbox_id=workspace.sandbox_id(),
        exit_code=run.exit_code,
    )


def run_around(session: Session, start: bytes) -> RunRef | None:
    """The run whose workspace is nearest at or above `start`, unless a project with runs is nearer."""
    with session.objects.database.reading() as transaction:
        nearest = projects.nearest_project(transaction, start, None)
        nearest_depth = len(nearest.folder) if projects.load_project(transaction, nearest).run_count else 0
        held = [
            (each, run)
            for each in projects.all_projects(transaction)
            for run in runs.all_runs(transaction, each)
        ]
    around = []
    for project, run in held:
        folder = kinds.of_run(session, run).folder
        if (
            folder is not None
            and len(folder) > nearest_depth
            and os.path.commonpath([folder, start]) == folder
        ):
            around.append((len(folder), run.created_ns, run.ref(project._replace(folder=run.folder))))
    return max(around, key=lambda item: item[:2])[2] if around else None
