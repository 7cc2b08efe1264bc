"""`TaskBoard`: the public class that adds, runs, lists and retries tasks."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any

from snapstore import operations
from snapstore.api.project import Project
from snapstore.api.run import Run
from snapstore.errors import InputError, SnapstoreError, limit_passed, os_errors, with_prefix
from snapstore.history import projects, queues
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import QueueRecord, TaskRecord
from snapstore.notices import Notice
from snapstore.objects.locks import open_lock, try_lock
from snapstore.objects.transaction import Transaction
from snapstore.operations.runs import policies
from snapstore.operations.writes.write_plans import BranchOptions, WriteOptions, branch_options
from snapstore.remedies import use, use_option
from snapstore.results.policy import PolicyReport
from snapstore.results.tasks import QueueInfo, TaskInfo, TaskReport
from snapstore.results.writes import Applied, ConflictError
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import StrPath, canonical, checked_jobs
from snapstore.tasks import attempts, integration, ordering, status, task_files
from snapstore.tasks.scheduler import Scheduler
from snapstore.work import ProgressCallback, Work

if TYPE_CHECKING:
    from snapstore.tasks.cluster.cluster import Cluster


class TaskBoard:
    """Adds, runs and lists the tasks of `project` and of the projects under `sandbox_root`.

    A task with no `project_id` belongs to `project`. Without a `sandbox_root`, new tasks use `./sandbox`, and
    the board also covers every queue that was added from `project`.
    """

    def __init__(self, project: Project, sandbox_root: StrPath | None = None) -> None:
        self._session = project._session
        self._current = project._project
        self._root = canonical("sandbox" if sandbox_root is None else sandbox_root)
        self._has_own_root = sandbox_root is not None

    def _projects(self, transaction: Transaction) -> list[ProjectRef]:
        def is_ours(project: ProjectRef, queue: QueueRecord) -> bool:
            is_under_root = queue.sandbox_root == self._root and project.folder.startswith(self._root + b"/")
            was_added_here = queue.added_from == self._current.folder and not self._has_own_root
            return project.key == self._current.key or is_under_root or was_added_here

        every = ((item, queues.find_queue(transaction, item)) for item in projects.all_projects(transaction))
        ours = (project for project, queue in every if queue is not None and is_ours(project, queue))
        # A project with an id may have moved since it was last recorded.
        return [self._current if project.key == self._current.key else project for project in ours]

    def add(self, tasks: StrPath | Iterable[Mapping[str, Any]], *, update: bool = False) -> list[str]:
        """As `enqueue`, but returns the messages of its notices."""
        return [item.message for item in self.enqueue(tasks, update=update)]

    def enqueue(self, tasks: StrPath | Iterable[Mapping[str, Any]], *, update: bool = False) -> list[Notice]:
        """Queues the tasks of a file, or the given ones, and returns any notices. An error queues none.

        An id that is already queued is refused. With `update`, an unchanged task is left as it is, and a
        changed one replaces a pending or failed task with the same id.
        """
        source = os.fspath(tasks) if isinstance(tasks, str | os.PathLike) else "the tasks"
        reader = task_files.TaskReader(source, os.fsdecode(self._root), self._current)
        by_project = reader.read_file() if isinstance(tasks, str | os.PathLike) else reader.read(tasks)
        with self._session.working():
            for project, new in by_project.items():
                self._check_runnable(project, new)
            with self._session.objects.database.writing() as transaction:
                for project, new in by_project.items():
                    self._enqueue(transaction, project, new, update=update)
                for project in by_project:
                    with os_errors("cannot create", project.folder):
                        os.makedirs(project.folder, exist_ok=True)
        return reader.notices

    def _check_runnable(self, project: ProjectRef, tasks: list[TaskRecord]) -> None:
        self._session.objects.layout.check_outside(project.folder)
        places = policies.places_of(self._session, project)
        for task in {(task.options, bool(task.command)): task for task in tasks}.values():
            try:
                command = resolution.command_of(places, policies.decode_options(task.options)) or task.command
            except SnapstoreError as error:
                raise with_prefix(f"task {task.task_id}", error) from None
            if not command:
                message = f"neither task {task.task_id} nor its agent has a command"
                raise InputError("bad_task", message, "give one of them a `command`")

    def _enqueue(
        self, transaction: Transaction, project: ProjectRef, new: list[TaskRecord], *, update: bool
    ) -> None:
        queue = queues.find_queue(transaction, project) or QueueRecord(self._root, self._current.folder)
        every = {task.task_id: task for task in queues.all_tasks(transaction, project)}
        seen: set[str] = set()
        for task in new:
            old = every.get(task.task_id)
            if task.task_id in seen:
                message = f"task {task.task_id} is given twice"
                raise InputError("bad_task", message, "give each task an id of its own")
            seen.add(task.task_id)
            if old is not None and update and old.document == task.document:
                continue
            if old is not None and not (update and old.status in ("pending", "failed")):
                message = f"{project.name} already has a task {task.task_id}, which is {old.status}"
                hint = "choose another id"
                raise InputError("bad_task", message, hint, use("TaskBoard.clear", "empties the queue"))
            queue.task_count += 1
            task.number = old.number if old else queue.task_count
            every[task.task_id] = task
            queues.save_task(transaction, project, task)
        if len(every) > task_files.MAX_TASKS:
            message = f"{project.name} would have more than {task_files.MAX_TASKS:,} tasks"
            raise limit_passed(message, use("TaskBoard.clear", "empties its queue"))
        ordering.check_dependencies(every)
        queue.sandbox_root, queue.added_from = self._root, self._current.folder
        queue.version += 1
        queues.save_queue(transaction, project, queue)

    def status(self) -> TaskReport:
        """The present state of every task on the board."""
        with self._session.objects.database.reading() as transaction:
            return status.describe_all(self._session.objects, transaction, self._projects(transaction))

    def policies(self, sandbox: SandboxOptions | None = None) -> list[tuple[Project, PolicyReport]]:
        """The policies that unfinished tasks would run under, so that the caller can ask for trust first."""
        with self._session.objects.database.reading() as transaction:
            distinct = {
                (project, task.options): attempts.options_of(task, policies.checked(sandbox))
                for project in self._projects(transaction)
                for task in queues.all_tasks(transaction, project)
                if task.is_unfinished
            }
        wanted = ((Project(self._session, project), options) for (project, _), options in distinct.items())
        return [(project, project.policy(options)) for project, options in wanted]

    def run(
        self,
        *,
        jobs: int | None = None,
        sandbox: SandboxOptions | None = None,
        timeout: float | None = None,
        merge: bool = False,
        source: str | None = None,
        branch: str | None = None,
        message: str | None = None,
        force: bool = False,
        accept: Collection[str] = (),
        ray: str | None = None,
        remote: str | None = None,
        on_notice: Callable[[Notice], object] | None = None,
        on_change: Callable[[TaskInfo], object] | None = None,
        on_delivery: Callable[[QueueInfo, Applied | SnapstoreError], object] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> TaskReport:
        """Runs tasks, `jobs` at a time, until no more can start.

        It first waits for any other process that is running these projects' tasks. `sandbox` and `timeout`
        are defaults for tasks that set none. With `merge`, the user's edits since the last call are merged
        line by line with the tasks' staged work.

        With `source`, the tasks start clean at that Git revision, and those of later calls do too. With
        `branch`, each project whose tasks have all completed is delivered as `Run.apply` describes.
        `on_delivery` gets each outcome or refusal; without it, the first refusal is raised at the end.
        `accept` names the reasons of conflicts despite which a task is merged, or a branch is made.

        With `ray`, the HOST:PORT of a Ray cluster's head, the commands run on its nodes, and their trees
        travel through the URL `remote`. `on_notice` is told which nodes are used, left out or lost.
        """
        cluster = _cluster(ray, remote, on_notice or (lambda _: None))
        target = branch_options(branch, None, message, force)
        accept = WriteOptions(kind="apply", accept=accept).accept

        def tell(project: ProjectRef, task: TaskRecord) -> None:
            if on_change is not None:
                on_change(status.describe(self._session.objects.layout, project, task))

        with self._session.objects.database.reading() as transaction:
            chosen = self._projects(transaction)
        jobs = None if jobs is None else checked_jobs(jobs)
        sandbox, work = policies.checked(sandbox), Work(1, progress, cancel)
        with os_errors():
            Scheduler(jobs, sandbox, timeout, merge, tell, work, source, target, accept, cluster).run(
                self._session, chosen
            )
        report, refusals = self.status(), []
        if target is None:
            return report
        by_name = {project.name: project for project in chosen}
        for queue in (each for each in report.projects if each.complete and each.project in by_name):
            outcome: Applied | SnapstoreError
            try:
                outcome = self._deliver(by_name[queue.project], queue, target, accept, work)
            except (ConflictError, InputError) as error:
                refusals.append(outcome := error)
            if on_delivery is not None:
                on_delivery(queue, outcome)
        if refusals and on_delivery is None:
            raise refusals[0]
        return self.status()

    def _deliver(
        self, project: ProjectRef, queue: QueueInfo, to: BranchOptions, accept: Collection[str], work: Work
    ) -> Applied:
        with self._session.objects.database.reading() as transaction:
            whole = integration.require_run(transaction, project)
        apply = partial(
            Run(self._session, whole.ref).apply,
            branch=to.name,
            message=to.message,
            force=to.force,
            accept=accept,
            progress=work.progress,
            cancel=work.cancel,
        )
        # A second record of the same delivery would give `undo` nothing to reverse.
        if queue.branch == to.name:
            planned = apply(dry_run=True)
            tip = operations.git_revisions.commit_named(project.folder, f"refs/heads/{to.name}")
            if tip and tip.decode() == planned.commit:
                return planned
        return apply()

    def retry(self, task_id: str, *, project_id: str | None = None) -> TaskInfo:
        """Makes a failed task pending again, which unblocks its dependents.

        Its earlier run is discarded, unless that has undelivered commits or work that is left in its sandbox.
        """
        session, found = self._session, self.status().find(task_id, project_id=project_id)
        with session.working(), session.objects.database.writing() as transaction:
            project = next(item for item in self._projects(transaction) if item.name == found.project)
            task = queues.find_task(transaction, project, task_id)
            queue = queues.find_queue(transaction, project)
            if task is None or queue is None or task.status != "failed":
                hint = found.detail if found.status == "blocked" else "only a failed task can be retried"
                raise InputError("not_failed", f"task {task_id} is {found.status}", hint)
            queue.version += 1
            queues.save_queue(transaction, project, queue)
            queues.save_task(transaction, project, attempts.as_new(task))
        with suppress(InputError):
            ref = attempts.run_of(session, project, task)
            if ref and not (run := Run(session, ref)).info().has_sandbox and run.state == "staged":
                attempts.close(run)
        return status.describe(session.objects.layout, project, attempts.as_new(task))

    def clear(self) -> int:
        """Forgets every task and its log, and returns how many. Their runs and the staged work stay.

        If nothing is staged, later tasks no longer go on from an earlier revision or branch.
        """
        session, layout, logs = self._session, self._session.objects.layout, []
        with session.working(), ExitStack() as locks, session.objects.database.writing() as transaction:
            for project in self._projects(transaction):
                locks.callback(os.close, lock := open_lock(queues.lock_path(layout, project)))
                if not try_lock(lock, fcntl.LOCK_EX):
                    message = f"the tasks of {project.name} are running"
                    raise InputError("running", message, "wait until they end, or stop them first")
                integration.let_go(session, transaction, project)
                for task in queues.all_tasks(transaction, project):
                    queues.delete_task(transaction, project, task.task_id)
                    logs.append(queues.log_path(layout, project, task.task_id))
        for path in logs:
            with suppress(FileNotFoundError):
                os.unlink(path)
        return len(logs)


def _cluster(ray: str | None, remote: str | None, on_notice: Callable[[Notice], object]) -> "Cluster | None":
    if ray is None and remote is None:
        return None
    if ray is None:
        raise InputError(
            "usage", "only tasks on a cluster use a remote", use_option("names the cluster", ray=...)
        )
    if remote is None:
        message = "the nodes of a cluster need a remote, through which they get the files"
        raise InputError("usage", message, use_option("names a bucket or a shared folder", remote=...))
    from snapstore.tasks.cluster.cluster import Cluster

    return Cluster(ray, remote, on_notice)
