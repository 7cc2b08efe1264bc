"""Each project's queue of tasks."""

import os
from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from snapstore.history.projects import ProjectRef, load_project, save_project
from snapstore.history.run_history import RunHistory
from snapstore.notices import Notice
from snapstore.objects import keys
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import ReadTree

StoredStatus: TypeAlias = Literal["pending", "in_progress", "completed", "failed"]


class QueueRecord(Struct, omit_defaults=True):
    sandbox_root: bytes
    added_from: bytes
    """The folder of the project from which the tasks were added."""
    run: str | None = None
    run_number: int = 0
    """These two name the run that holds the integration tree."""
    task_count: int = 0
    version: int = 0
    """Incremented by every change from outside the scheduler, so that it knows to reload the tasks."""


class TaskRecord(Struct, omit_defaults=True):
    task_id: str
    document: str
    """The task as it was given, in JSON."""
    project_id: str | None = None
    goal: str | None = None
    command: list[str] = []
    options: str | None = None
    claims: list[bytes] = []
    depends_on: list[str] = []
    timeout: float | None = None
    allow_empty: bool = False
    number: int = 0
    status: StoredStatus = "pending"
    run: str | None = None
    exit_code: int | None = None
    """Once it is set, the command is not run again, whatever happens to the scheduler."""
    merged_into: int = 0
    """The number of the run that got its work."""
    reason: str | None = None
    detail: str = ""
    started_ns: int | None = None
    ended_ns: int | None = None
    notices: tuple[Notice, ...] = ()
    prompt: str | None = None
    node: str | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("pending", "in_progress")


def _task_key(project: ProjectRef, task_id: str) -> bytes:
    return keys.TASK + project.key + short_digest(task_id.encode())


def find_queue(transaction: Transaction, project: ProjectRef) -> QueueRecord | None:
    return transaction.load(keys.QUEUE + project.key, QueueRecord)


def save_queue(transaction: Transaction, project: ProjectRef, queue: QueueRecord) -> None:
    save_project(transaction, project, load_project(transaction, project))
    transaction.save(keys.QUEUE + project.key, queue)


def sandbox_roots(transaction: Transaction) -> set[bytes]:
    return {queue.sandbox_root for _, queue in transaction.records(keys.QUEUE, QueueRecord)}


def all_tasks(transaction: Transaction, project: ProjectRef) -> list[TaskRecord]:
    """In the order in which they were added."""
    records = transaction.records(keys.TASK + project.key, TaskRecord)
    return sorted((task for _, task in records), key=lambda task: task.number)


def find_task(transaction: Transaction, project: ProjectRef, task_id: str) -> TaskRecord | None:
    return transaction.load(_task_key(project, task_id), TaskRecord)


def save_task(transaction: Transaction, project: ProjectRef, task: TaskRecord) -> None:
    transaction.save(_task_key(project, task.task_id), task)


def delete_task(transaction: Transaction, project: ProjectRef, task_id: str) -> None:
    transaction.delete(_task_key(project, task_id))


def note_discarded(transaction: Transaction, project: ProjectRef, run_number: int, run_name: str) -> None:
    """Fails the completed tasks whose work was in the discarded run, so that no dependent builds on it."""
    if (queue := find_queue(transaction, project)) is None:
        return
    for task in all_tasks(transaction, project):
        if task.status == "completed" and task.merged_into == run_number:
            task.status, task.reason = "failed", "discarded"
            task.detail = f"its work was discarded with run {run_name}"
            save_task(transaction, project, task)
            queue.version += 1
            save_queue(transaction, project, queue)


def needed_runs(
    transaction: Transaction, project: ProjectRef, every: list[RunHistory], read: ReadTree
) -> Iterator[str]:
    """The runs that must not be forgotten for the sake of tasks, even if they have nothing staged."""
    queue, by_number = find_queue(transaction, project), {run.record.number: run for run in every}
    for whole in (run for run in every if run.record.kind == "integration" and not run.record.discarded):
        # Later tasks start from it, with its revision and the work that only a branch has.
        is_next = queue and queue.run and queue.run_number == whole.record.number and not whole.applies
        if is_next and any(
            whole.deliveries or task.status != "completed" for task in all_tasks(transaction, project)
        ):
            yield whole.name
        if any(whole.staged(read)):
            merged = (by_number.get(result.task[1]) for result in whole.results if result.task)
            for run in (run for run in merged if run and not (run.record.discarded or run.is_on_a_branch)):
                if any(work.messages for work in run.latest.git):
                    yield run.name


def log_path(layout: Layout, project: ProjectRef, task_id: str) -> str:
    return os.path.join(layout.logs, f"{short_digest(_task_key(project, task_id)).hex()}.log")


def lock_path(layout: Layout, project: ProjectRef) -> str:
    """Locked by the project's scheduler."""
    return layout.lock(f"tasks-{project.key.hex()}")
