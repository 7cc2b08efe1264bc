"""Describes a run for callers."""

import os
from pathlib import Path

from snapstore.history import runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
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
