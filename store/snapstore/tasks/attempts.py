"""One attempt at one task: copy in, run, copy out. Each step can be resumed after a crash."""

import json
import os
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import IO

from msgspec.structs import replace

from snapstore import pause
from snapstore.api.run import Run
from snapstore.errors import CancelledError, InputError, SnapstoreError, os_errors
from snapstore.history import queues, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable, printable_sentence
from snapstore.operations.runs import copy_in, execute, policies, workflow
from snapstore.operations.runs.run_options import RunOptions
from snapstore.operations.runs.workflow import Finishing
from snapstore.remedies import use
from snapstore.results.runs import Execution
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
    return replace(task, status="pending", detail="", merged_into=0, node=None, **cleared)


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
        try:
            has_unstored_work = run.stop(release=False, allow_empty=True).needs_sandbox
        except SnapstoreError as error:
            info = run.info()
            has_files = error.kind != "sandbox_gone" and (info.workspace or info.sandbox_id)
            has_unstored_work = bool(info.command and has_files)
        if not has_unstored_work:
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
            return replace(
                self.task, status="failed", reason=error.kind, detail=printable_sentence(error.message)
            )

    def _execute(self, options: SandboxOptions, timeout: float | None) -> None:
        session, (ref, notices, _) = self.session, self._copy_in(options, has_workspace=True)
        with self._log() as log:
            launch = self._launch(timeout)._replace(streams=(subprocess.DEVNULL, log, log), cancel=self.stop)
            self._tell(log, notices + Run(session, ref).notices_for(launch.command))
            started = time.monotonic()
            with workflow.discarding_if_not_started(session, ref):
                ended = execute.execute(session, ref, launch, SandboxOptions())
        self._note_end(ended, timeout if has_timed_out(ended, timeout, started) else None)

    def _copy_in(
        self, options: SandboxOptions, *, has_workspace: bool
    ) -> tuple[RunRef, tuple[Notice, ...], RunHistory]:
        """Also returns the run that it starts from."""
        session, project = self.session, self.project
        with session.objects.database.reading() as transaction:
            source = integration.require_run(transaction, project)
        request = RunOptions(
            name=self.task.run,
            kind="task",
            labels={"task": self.task.task_id},
            source=source.latest,
            sandbox=options,
            workspace=has_workspace,
            has_command=has_workspace,
        )
        ref, copied_in = copy_in.copy_in(session, project, request, Monitor(cancel=self.stop), source)
        self.task = replace(self.task, notices=())
        pause.point("task.copied_in")
        return ref, copied_in.notices, source

    def _launch(self, timeout: float | None) -> Launch:
        task = self.task
        with self.session.objects.database.reading() as transaction:
            queue = queues.find_queue(transaction, self.project)
        assert queue is not None
        document = {**json.loads(task.document), "sandbox_root": os.fsdecode(queue.sandbox_root)}
        return Launch(
            task.command,
            variables={"SNAPSTORE_TASK_ID": task.task_id},
            timeout=timeout,
            task=json.dumps(document).encode(),
            prompt=task.prompt,
        )

    def _log(self) -> IO[bytes]:
        layout = self.session.objects.layout
        os.makedirs(layout.logs, exist_ok=True)
        return open(queues.log_path(layout, self.project, self.task.task_id), "wb", buffering=0)

    def _tell(self, log: IO[bytes], notices: Sequence[Notice]) -> None:
        write_notices(log, notices)
        self.task = replace(self.task, notices=self.task.notices + storable(notices))

    def _note_end(
        self, ended: Execution, limit: float | None, failure: tuple[str, str] | None = None
    ) -> None:
        """`limit` is the time limit that ended it, if one did. `failure` has a reason and its detail."""
        if self.stop.is_set():
            raise cancelled()
        reason, detail = None, ""
        if limit is not None:
            reason, detail = "timeout", f"it was ended after {limit:g} s"
        elif ended.stopped:
            reason, detail = "stopped", "`snap stop` ended it"
        elif ended.exit_code:
            reason, detail = "exit_code", f"its command exited with {ended.exit_code}"
        if reason and ended.refused:
            detail += f"; the sandbox refused {', '.join(dict.fromkeys(item.host for item in ended.refused))}"
        if failure:
            reason, detail = reason or failure[0], "; ".join(filter(None, (detail, failure[1])))
        task = replace(self.task, exit_code=ended.exit_code, reason=reason, detail=detail)
        self.task = save(self.session, self.project, task)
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


def cancelled() -> CancelledError:
    return CancelledError("cancelled", "the tasks were stopped", "run them again")


def has_timed_out(ended: Execution, timeout: float | None, started: float) -> bool:
    return timeout is not None and ended.exit_code == TIMED_OUT and time.monotonic() - started >= timeout


def write_notices(log: IO[bytes], notices: Iterable[Notice]) -> None:
    log.writelines(os.fsencode(f"snap: warning: {item.message}\n") for item in notices)


def storable(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    """The database takes only valid Unicode."""
    return tuple(
        notice(item.kind, item.message.encode(errors="replace").decode(), *map(printable, item.paths))
        for item in notices
    )
