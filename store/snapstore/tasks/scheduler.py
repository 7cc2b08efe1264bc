"""Runs the queues of some projects until nothing more can start."""

import fcntl
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from snapstore import pause
from snapstore.errors import InputError, MachineError, SnapstoreError, with_prefix
from snapstore.history import queues
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.objects.locks import holding, open_lock
from snapstore.operations.runs import policies
from snapstore.operations.writes.write_plans import BranchOptions
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import Session
from snapstore.tasks import attempts, git_checks, integration, ordering
from snapstore.tasks.claims import Claims
from snapstore.work import Work, default_jobs

if TYPE_CHECKING:
    from snapstore.tasks.cluster.cluster import Cluster

_POLL_SECONDS = 0.1


class _Queue:
    """What the scheduler knows of one project."""

    def __init__(self, session: Session, project: ProjectRef) -> None:
        self.project = project
        self.session = session._replace(project=project)
        self.tasks: dict[str, TaskRecord] = {}
        self.running: dict[str, Claims] = {}
        self.claims = cache(Claims)
        self._version = -1
        self.is_rebased = False

    def refresh(self) -> bool:
        """Reloads the tasks if another call has added or retried some. Returns whether it did."""
        with self.session.objects.database.reading() as transaction:
            record = queues.find_queue(transaction, self.project)
            if record is None or record.version == self._version:
                return False
            self._version = record.version
            self.tasks = {task.task_id: task for task in queues.all_tasks(transaction, self.project)}
        return True

    def startable(self) -> Iterator[TaskRecord]:
        # A stopped attempt is pending in the store a moment before it has reported back.
        ready = (task for task in ordering.ready(self.tasks) if task.task_id not in self.running)
        waiting = ((task, self.claims(tuple(task.claims))) for task in ready)
        return ordering.startable(waiting, self.running.values())


@dataclass
class Scheduler:
    """This thread decides and merges. Each attempt has a thread of its own."""

    jobs: int | None
    """By default, one for each core of this machine or of the cluster."""
    sandbox: SandboxOptions
    timeout: float | None
    merge: bool
    on_change: Callable[[ProjectRef, TaskRecord], object]
    work: Work
    source: str | None
    branch: BranchOptions | None
    accept: Collection[str]
    cluster: "Cluster | None"

    def run(self, session: Session, projects: list[ProjectRef]) -> None:
        # Every scheduler takes its locks in the same order, so that no two wait for each other.
        self._queues = [_Queue(session, project) for project in sorted(projects, key=lambda item: item.key)]
        self._stop = threading.Event()
        self._ended: queue.SimpleQueue[tuple[_Queue, TaskRecord | BaseException]] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        with ExitStack() as locks:
            for item in self._queues:
                lock = open_lock(queues.lock_path(session.objects.layout, item.project))
                announce = session.objects.lock.announcing(f"the running tasks of {item.project.name}")
                locks.enter_context(holding(lock, fcntl.LOCK_EX, self.work, announce))
                item.refresh()
                self._check_policies(item)
            self._check_git()
            if self.cluster is not None and self._queues:
                sessions = [item.session for item in self._queues]
                locks.enter_context(self.cluster.connected(sessions, self.work))
            for item in self._queues:
                self._prepare(item)
            try:
                self._loop()
            finally:
                self._wind_down()

    def _check_policies(self, item: _Queue) -> None:
        check = policies.check_ahead if self.cluster is None else self.cluster.policy
        for task in {task.options: task for task in item.tasks.values() if task.is_unfinished}.values():
            try:
                check(item.session, item.project, attempts.options_of(task, self.sandbox))
            except SnapstoreError as error:
                raise with_prefix(f"task {task.task_id}", error) from None

    def _check_git(self) -> None:
        if self.source is None and self.branch is None:
            return
        starts = {
            item.project: integration.starting_point(item.session, item.project, self.source)
            for item in self._queues
            if item.tasks
        }
        if self.branch is not None:
            git_checks.check_branch(self.branch, starts)

    def _prepare(self, item: _Queue) -> None:
        """Requeues the attempts that a dead scheduler left unfinished, and rebases the staged work."""
        session, project, tasks = item.session, item.project, item.tasks.values()
        for task in tasks:
            if task.status == "in_progress" and task.exit_code is None:
                item.tasks[task.task_id] = attempts.abandon(session, project, task)
        with session.objects.database.reading() as transaction:
            run = integration.find_run(transaction, project)
        if (run and any(run.staged(session.objects.read_tree))) or any(task.is_unfinished for task in tasks):
            with session.working(self.work.progress, self.work.cancel) as work:
                tracked, source = self._wants_tracked(item), self.source if item.tasks else None
                integration.rebase(session, project, work, merge=self.merge, tracked=tracked, source=source)
            item.is_rebased = bool(item.tasks)

    def _wants_tracked(self, item: _Queue) -> bool:
        """A project's tasks share one tree, so one that asks for the tracked files gets them for all."""
        resolve = partial(resolution.resolve_workspace, policies.places_of(item.session, item.project))
        distinct = {task.options: task for task in item.tasks.values()}.values()
        options = (attempts.options_of(task, self.sandbox) for task in distinct)
        return any(resolve(each).policy.workspace.tracked.value for each in options)

    def _loop(self) -> None:
        for item in self._queues:
            for task in item.tasks.values():
                if task.status == "in_progress":
                    self._launch(item, task)
        has_news = True
        while True:
            self.work.check_cancelled()
            if self.cluster is not None:
                self.cluster.tell_news()
            refreshed = [item.refresh() for item in self._queues]
            if has_news or any(refreshed):
                self._start_what_can()
            if not self._running():
                return
            has_news = self._take_one_report()

    def _running(self) -> int:
        return sum(len(item.running) for item in self._queues)

    def _start_what_can(self) -> None:
        """The project with the fewest running tasks goes first."""
        candidates = {item: item.startable() for item in self._queues}
        most = self.jobs or (default_jobs() if self.cluster is None else self.cluster.cpus())
        while candidates and self._running() < most:
            item = min(candidates, key=lambda item: len(item.running))
            if (task := next(candidates[item], None)) is None:
                del candidates[item]
                continue
            if not item.is_rebased:
                self._prepare(item)
            if (begun := attempts.begin(item.session, item.project, task)) is None:
                item.refresh()
                candidates[item] = item.startable()
            else:
                pause.point("task.begun")
                self._launch(item, begun)

    def _launch(self, item: _Queue, task: TaskRecord) -> None:
        def attempt() -> None:
            try:
                self._ended.put((item, self._attempt(item, task).carry_out(self.sandbox, self.timeout)))
            except BaseException as error:
                self._ended.put((item, error))

        item.running[task.task_id] = item.claims(tuple(task.claims))
        thread = threading.Thread(target=attempt, name=f"task {task.task_id}", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        self._note(item, task)

    def _attempt(self, item: _Queue, task: TaskRecord) -> attempts.Attempt:
        if self.cluster is None:
            return attempts.Attempt(item.session, item.project, task, self._stop)
        from snapstore.tasks.cluster.cluster_attempt import ClusterAttempt

        return ClusterAttempt(item.session, item.project, task, self._stop, self.cluster)

    def _note(self, item: _Queue, task: TaskRecord) -> None:
        item.tasks[task.task_id] = task
        self.on_change(item.project, task)

    def _take_one_report(self) -> bool:
        try:
            item, task = self._ended.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return False
        if isinstance(task, BaseException):
            raise task
        if task.status == "in_progress":
            try:
                with item.session.working() as work:
                    task = integration.complete(item.session, item.project, task, self.accept, work)
            except (InputError, MachineError) as error:
                if isinstance(error, MachineError) and error.kind != "git_failed":
                    raise
                task = replace(task, status="failed", reason=error.kind, detail=error.message)
        if task.status == "failed":
            attempts.save(item.session, item.project, task := replace(task, ended_ns=time.time_ns()))
        del item.running[task.task_id]
        self._note(item, task)
        return True

    def _wind_down(self) -> None:
        """Ends the commands that still run. A result that is not merged now is merged by the next run."""
        self._stop.set()
        for thread in self._threads:
            thread.join()
        with suppress(SnapstoreError):
            while not self._ended.empty():
                self._take_one_report()
