"""Describes tasks, goals and their projects for callers."""

import json
import os
from collections import defaultdict
from pathlib import Path

from snapstore.history import queues
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.objects.layout import Layout
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction
from snapstore.results.snapshots import public_time
from snapstore.results.tasks import GoalInfo, QueueInfo, TaskInfo, TaskReport, TaskStatus
from snapstore.tasks import integration, ordering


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
        notices=task.notices,
        node=task.node,
    )


def _status_of_all(tasks: list[TaskInfo]) -> TaskStatus:
    statuses = {task.status for task in tasks}
    if len(statuses) == 1:
        return statuses.pop()
    return "failed" if "failed" in statuses else "blocked" if "blocked" in statuses else "in_progress"


def describe_all(objects: ObjectStore, transaction: Transaction, projects: list[ProjectRef]) -> TaskReport:
    tasks: list[TaskInfo] = []
    goals, by_project = [], []
    for project in projects:
        records = {task.task_id: task for task in queues.all_tasks(transaction, project)}
        if not records:
            continue
        blocked = ordering.blockers(records)
        own = [describe(objects.layout, project, task, blocked.get(id)) for id, task in records.items()]
        tasks += own
        project_id = next(filter(None, (task.project_id for task in own)), None)
        by_goal = defaultdict(list)
        for task in own:
            if task.goal is not None:
                by_goal[task.goal].append(task)
        for goal, members in by_goal.items():
            ids = tuple(task.task_id for task in members)
            goals.append(GoalInfo(goal, project_id, project.name, _status_of_all(members), ids))
        run, folder = integration.find_run(transaction, project), Path(os.fsdecode(project.folder))
        complete = all(task.status == "completed" for task in own)
        name, pending, held_back = (run.name, *run.staged(objects.read_tree)) if run else (None, 0, 0)
        delivered = (
            (write for write in run.deliveries if write.completes) if run and run.is_on_a_branch else ()
        )
        branch = next((os.fsdecode(write.branches[-1].name) for write in delivered), None)
        by_project.append(
            QueueInfo(project_id, project.name, folder, name, pending, complete, held_back, branch)
        )
    return TaskReport(tuple(tasks), tuple(goals), tuple(by_project))
