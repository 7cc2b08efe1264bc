"""Which tasks may start, which are blocked, and whether their dependencies are valid. It does no I/O."""

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from snapstore.errors import InputError
from snapstore.history.queues import TaskRecord
from snapstore.tasks.claims import Claims

K = TypeVar("K")

# Each waiting task is compared with those before it, so only so many are looked at.
_LOOK_AHEAD = 100


def check_dependencies(tasks: Mapping[str, TaskRecord]) -> None:
    for task in tasks.values():
        for needed in task.depends_on:
            if needed not in tasks:
                message = f"task {task.task_id} depends on {needed}, which is not a task of its project"
                raise InputError("bad_task", message, "a task can depend only on tasks of the same project")
    try:
        graphlib.TopologicalSorter({id: task.depends_on for id, task in tasks.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        message = f"task {cycle[0]} depends on itself: {' -> '.join(cycle)}"
        raise InputError("bad_task", message, "remove one of those dependencies") from None


def blockers(tasks: Mapping[str, TaskRecord]) -> dict[str, str]:
    """Maps each blocked task to the failed task that it depends on, directly or not."""
    dependents = defaultdict(list)
    for task in tasks.values():
        for needed in task.depends_on:
            dependents[needed].append(task.task_id)
    blocked: dict[str, str] = {}
    pending = [(id, id) for id, task in tasks.items() if task.status == "failed"]
    for id, cause in pending:
        for dependent in dependents[id]:
            if dependent not in blocked and tasks[dependent].status == "pending":
                blocked[dependent] = cause
                pending.append((dependent, cause))
    return blocked


def ready(tasks: Mapping[str, TaskRecord]) -> Iterator[TaskRecord]:
    for task in tasks.values():
        if task.status == "pending" and all(tasks[id].status == "completed" for id in task.depends_on):
            yield task


def startable(waiting: Iterable[tuple[K, Claims]], held: Iterable[Claims]) -> Iterator[K]:
    """The tasks whose paths are free. A waiting task reserves its paths, so later ones cannot starve it."""
    taken = list(held)
    for key, claims in islice(waiting, _LOOK_AHEAD):
        if not any(map(claims.overlaps, taken)):
            yield key
        taken.append(claims)
