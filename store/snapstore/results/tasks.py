"""The state of tasks, goals and their projects."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from snapstore.errors import InputError
from snapstore.notices import Notice, WithNotices
from snapstore.remedies import use, use_option

TaskStatus: TypeAlias = Literal["pending", "in_progress", "completed", "failed", "blocked"]


class TaskInfo(WithNotices, frozen=True):
    """The state of one task. `project` is the name of its project."""

    task_id: str
    project_id: str | None
    project: str
    status: TaskStatus
    run: str | None
    goal: str | None
    exit_code: int | None
    reason: str | None
    """A stable code for why it failed or is blocked. `detail` explains it to people."""
    detail: str
    log: Path | None
    started: datetime | None
    ended: datetime | None
    task: dict[str, Any]
    """The task as it was added, with all of its fields."""
    notices: tuple[Notice, ...] = ()
    """About the workspace of its last attempt."""
    node: str | None = None
    """The node of a cluster that its last attempt was placed on."""


class GoalInfo(Struct, frozen=True):
    """The tasks of one project that share a `goal`, and their combined status."""

    goal: str
    project_id: str | None
    project: str
    status: TaskStatus
    tasks: tuple[str, ...]


class QueueInfo(Struct, frozen=True):
    """The state of one project's task queue."""

    project_id: str | None
    project: str
    folder: Path
    run: str | None
    """The run in which the work of the completed tasks is staged."""
    pending: int
    """How many of that run's changes have yet to be applied."""
    complete: bool
    """Whether every task has completed."""
    held_back: int = 0
    """How many more changes an apply skips without further options: links and protected paths."""
    branch: str | None = None
    """The Git branch that has all of that run's work, if it has been delivered to one."""


class TaskReport(Struct, frozen=True):
    """The state of all tasks, also summed up by goal and by project."""

    tasks: tuple[TaskInfo, ...]
    goals: tuple[GoalInfo, ...]
    projects: tuple[QueueInfo, ...]

    def find(self, task_id: str, *, project_id: str | None = None) -> TaskInfo:
        """Returns the one task with that id. `project_id` may also be the name of its project."""
        found = [
            t for t in self.tasks if t.task_id == task_id and project_id in (None, t.project_id, t.project)
        ]
        if not found:
            message = f"there is no task {task_id}"
            raise InputError("unknown_task", message, use("TaskBoard.status", "lists them"))
        if len(found) > 1:
            message = f"{len(found)} projects have a task {task_id}"
            raise InputError("ambiguous_task", message, use_option("chooses the project", project_id=...))
        return found[0]
