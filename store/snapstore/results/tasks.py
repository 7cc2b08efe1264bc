"""The state of tasks, goals and their projects."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from snapstore.errors import Hint, InputError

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
            raise InputError(
                "ambiguous_task",
                message,
                Hint("name one by its project's id", "name one with `--project-id`"),
            )
        return found[0]
