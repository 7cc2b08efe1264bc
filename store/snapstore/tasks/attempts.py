"""One attempt at one task: copy in, run, copy out. Each step can be resumed after a crash."""

import json
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from msgspec.structs import replace

from snapstore import pause
from snapstore.api.run import Run
from snapstore.errors import CancelledError, InputError, SnapstoreError, os_errors
from snapstore.history import queues, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.history.runs import RunRef
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable
from snapstore.operations.runs import copy_in, execute, policies, workflow
from snapstore.operations.runs.run_options import RunOptions
from snapstore.operations.runs.workflow import Finishing
from snapstore.remedies import use
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import TIMED_OUT, Launch
from snapstore.session import Session
from snapstore.tasks import integration
from snapstore.work import Monitor


def options_of(task: TaskRecord, defaults: SandboxOptions) -> SandboxOptions:
    return resolution.overlaid(defaults, policies.decode_options(task.options))


def as_new(task: TaskRecord) -> TaskRecord:
    cleared = {"run": None, "exit_code": None, "reason": None, "started_ns": None, "ended_ns": None}
    return replace(task, status="pending", detail="", merged_into=0, **cleared)


def save(session: Session, project: ProjectRef, task: TaskRecord) -> TaskRecord:
    with session.objects.database.writing() as transaction:
        queues.save_task(transaction, project, task)
    return task


def begin(session: Session, project: ProjectRef, task: TaskRecord) -> TaskRecord | None:
    """Marks the task in progress. Returns None if its stored record has changed meanwhile.

    The run's name is saved before the run exists, so that a crash cannot leave a run that no task names.
    """
    with session.objects.database.writing() as transaction:
        if queues.find_task(transaction, project, task.task_id) != task:
            return None
        name = integration.free_run_name(transaction, project, f"task-{task.task_id}")
        task = replace(task, status="in_progress", run=name, started_ns=time.time_ns())
        queues.save_task(transaction, project, task)
    return task


def run_of(session: Session, project: ProjectRef, task: TaskRecord) -> RunRef | None:
    """The task's run. None if it was never created, or if another run has its name by now."""
    with session.objects.database.reading() as transaction:
        run = runs.find_run(transaction, project, task.run or "")
    return run.ref(project) if run and run.kind == "task" and run.labels.get("task") == task.task_id else None


def abandon(session: Session, project: ProjectRef, task: TaskRecord) -> TaskRecord:
    """Ends an attempt whose command did not finish. What it wrote stays readable in its run."""
    if ref := run_of(session, project, task):
        run = Run(session, ref)
        with suppress(SnapstoreError):
            run.stop(release=False, allow_empty=True)
        close(run)
    return save(session, project, as_new(task))


def close(run: Run) -> None:
    """Discards the run of an earlier attempt, unless it has commits. Only the user discards those."""
    info = run.info()
    if not any(ref.pending for ref in info.refs):
        run.discard()
    elif info.has_sandbox:
        run.release(force=True)


@dataclass
class Attempt:
    """Its `carry_out` runs on a thread of its own."""

    session: Session
    project: ProjectRef
    task: TaskRecord
    stop: Event

    def carry_out(self, defaults: SandboxOptions, timeout: float | None) -> TaskRecord:
        """Returns the task as failed, as pending if it was stopped, or else ready to be merged."""
        try:
            with os_errors():
                if self.task.exit_code is None:
                    self._execute(options_of(self.task, defaults), self.task.timeout or timeout)
                return self._collect()
        except CancelledError:
            return abandon(self.session, self.project, self.task)
        except SnapstoreError as error:
            return replace(self.task, status="failed", reason=error.kind, detail=printable(error.message))

    def _execute(self, options: SandboxOptions, timeout: float | None) -> None:
        session, project, task = self.session, self.project, self.task
        with session.objects.database.reading() as transaction:
            source = integration.require_run(transaction, project)
            queue = queues.find_queue(transaction, project)
        assert queue is not None
        request = RunOptions(
            name=task.run,
            kind="task",
            labels={"task": task.task_id},
            source=source.latest,
            sandbox=options,
            has_command=True,
        )
        ref, copied_in = copy_in.copy_in(session, project, request, Monitor(cancel=self.stop), source)
        pause.point("task.copied_in")
        document = {**json.loads(task.document), "sandbox_root": os.fsdecode(queue.sandbox_root)}
        os.makedirs(session.objects.layout.logs, exist_ok=True)
        with open(queues.log_path(session.objects.layout, project, task.task_id), "wb", buffering=0) as log:
            launch = Launch(
                task.command,
                variables={"SNAPSTORE_TASK_ID": task.task_id},
                streams=(subprocess.DEVNULL, log, log),
                timeout=timeout,
                cancel=self.stop,
                task=json.dumps(document).encode(),
                prompt=task.prompt,
            )
            notices = copied_in.notices + Run(session, ref).notices_for(launch.command)
            log.writelines(os.fsencode(f"snap: warning: {item.message}\n") for item in notices)
            task = replace(task, notices=tuple(map(_storable, notices)))
            started = time.monotonic()
            with workflow.discarding_if_not_started(session, ref):
                ended = execute.execute(session, ref, launch, SandboxOptions())
        if self.stop.is_set():
            raise CancelledError("cancelled", "the tasks were stopped", "run them again")
        reason, detail = None, ""
        if timeout is not None and ended.exit_code == TIMED_OUT and time.monotonic() - started >= timeout:
            reason, detail = "timeout", f"it was ended after {timeout:g} s"
        elif ended.stopped:
            reason, detail = "stopped", "`snap stop` ended it"
        elif ended.exit_code:
            reason, detail = "exit_code", f"its command exited with {ended.exit_code}"
        if reason and ended.refused:
            detail += f"; the sandbox refused {', '.join(dict.fromkeys(item.host for item in ended.refused))}"
        task = replace(task, exit_code=ended.exit_code, reason=reason, detail=detail)
        self.task = save(session, project, task)
        pause.point("task.executed")

    def _collect(self) -> TaskRecord:
        session, task = self.session, self.task
        if (ref := run_of(session, self.project, task)) is None:
            message = f"its run {task.run} is gone"
            raise InputError("unknown_run", message, use("TaskBoard.retry", "queues it again"))
        if task.reason == "stopped":
            # `snap stop` releases the sandbox, and may have done so already.
            with suppress(InputError):
                workflow.finish(session, ref, Finishing(keep=True, allow_empty=task.allow_empty), Monitor())
        elif session.load_run(ref).sandbox is not None:
            finished = workflow.finish(session, ref, Finishing(allow_empty=task.allow_empty), Monitor())
            if not finished.released and not task.reason:
                detail = f"some of its files could not be copied out; see `snap out --run {task.run}`"
                task = replace(task, reason="incomplete", detail=detail)
        pause.point("task.copied_out")
        return replace(task, status="failed") if task.reason else task


def _storable(item: Notice) -> Notice:
    """The database takes only valid Unicode."""
    return notice(item.kind, item.message.encode(errors="replace").decode(), *map(printable, item.paths))
