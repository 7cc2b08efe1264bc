"""The state of tasks, goals and their projects, as frozen values."""

import json
import os
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from snapstore.errors import InputError
from snapstore.history import queues
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.objects.layout import Layout
from snapstore.objects.transaction import Transaction
from snapstore.results.snapshots import public_time
from snapstore.tasks import integration, ordering

TaskStatus: TypeAlias = Literal["pending", "in_progress", "completed", "failed", "blocked"]


class TaskInfo(Struct, frozen=True):
    """`project` is its project's name. `reason` is a stable code, and `detail` is for people."""

    task_id: str
    project_id: str | None
    project: str
    status: TaskStatus
    run: str | None
    goal: str | None
    exit_code: int | None
    reason: str | None
    detail: str
    log: Path | None
    started: datetime | None
    ended: datetime | None
    task: dict[str, Any]
    """As it was given, with every field."""


class GoalInfo(Struct, frozen=True):
    goal: str
    project_id: str | None
    project: str
    status: TaskStatus
    tasks: tuple[str, ...]


class QueueInfo(Struct, frozen=True):
    """`run` holds the work of the completed tasks, of which `pending` changes have yet to be applied."""

    project_id: str | None
    project: str
    folder: Path
    run: str | None
    pending: int
    complete: bool


class TaskReport(Struct, frozen=True):
    tasks: tuple[TaskInfo, ...]
    goals: tuple[GoalInfo, ...]
    projects: tuple[QueueInfo, ...]

    def find(self, task_id: str, *, project_id: str | None = None) -> TaskInfo:
        found = [
            t for t in self.tasks if t.task_id == task_id and project_id in (None, t.project_id, t.project)
        ]
        if not found:
            raise InputError("unknown_task", f"there is no task {task_id}", "`snap tasks status` lists them")
        if len(found) > 1:
            message = f"{len(found)} projects have a task {task_id}"
            raise InputError("ambiguous_task", message, "name one with `--project-id`")
        return found[0]


def describe(layout: Layout, project: ProjectRef, task: TaskRecord, blocker: str | None = None) -> TaskInfo:
    return TaskInfo(
        task_id=task.task_id,
        project_id=task.project_id,
        project=project.name,
        status="blocked" if blocker else task.status,
        run=task.run,
        goal=task.goal,
        exit_code=task.exit_code,
        reason="dependency" if blocker else task.reason,
        detail=f"it waits for {blocker}, which has failed" if blocker else task.detail,
        log=Path(queues.log_path(layout, project, task.task_id)) if task.run else None,
        started=public_time(task.started_ns) if task.started_ns else None,
        ended=public_time(task.ended_ns) if task.ended_ns else None,
        task=json.loads(task.document),
    )


def _status_of_all(statuses: set[TaskStatus]) -> TaskStatus:
    worst_first: tuple[TaskStatus, ...] = ("failed", "blocked")
    if len(statuses) == 1:
        return next(iter(statuses))
    return next((status for status in worst_first if status in statuses), "in_progress")


def describe_all(layout: Layout, transaction: Transaction, projects: list[ProjectRef]) -> TaskReport:
    tasks: list[TaskInfo] = []
    goals, by_project = [], []
    for project in projects:
        records = {task.task_id: task for task in queues.all_tasks(transaction, project)}
        if not records:
            continue
        blocked = ordering.blockers(records)
        own = [describe(layout, project, task, blocked.get(id)) for id, task in records.items()]
        tasks += own
        project_id = next(filter(None, (task.project_id for task in own)), None)
        by_goal = defaultdict(list)
        for task in own:
            by_goal[task.goal].append(task)
        for goal, members in by_goal.items():
            if goal is not None:
                status = _status_of_all({task.status for task in members})
                goals.append(
                    GoalInfo(goal, project_id, project.name, status, tuple(t.task_id for t in members))
                )
        run, folder = integration.find_run(transaction, project), Path(os.fsdecode(project.folder))
        complete = all(task.status == "completed" for task in own)
        name, pending = (run.name, run.pending) if run else (None, 0)
        by_project.append(QueueInfo(project_id, project.name, folder, name, pending, complete))
    return TaskReport(tuple(tasks), tuple(goals), tuple(by_project))
