"""A run: one copy of a project, and what came back from it."""

import io
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from threading import Event, current_thread, main_thread
from typing import IO

from snapstore.errors import InputError, os_errors
from snapstore.folder.write.journal import Journal
from snapstore.history import pool, queues, refs, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, RunState
from snapstore.operations import apply, copy_out, execute, policies, preparation, slots, sources
from snapstore.operations.apply import OnConflict, Options
from snapstore.operations.interrupted import interruption_error, journals_of
from snapstore.operations.session import Session, StrPath, rule_options
from snapstore.results.diff import Diff, path_filter
from snapstore.results.policy import PolicyReport
from snapstore.results.runs import CopyIn, CopyOut, Execution, RunInfo
from snapstore.results.snapshots import public_time
from snapstore.results.writes import Applied
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import Launch
from snapstore.work import ProgressCallback, Work


class Run:
    """Get one from `Project.copy_in` or `Project.run`. Its properties ask the store each time."""

    def __init__(
        self, session: Session, project: ProjectRef, name: str, copied_in: CopyIn | None = None
    ) -> None:
        self._session = session
        self._project = project
        self.name = name
        self.copied_in = copied_in
        """What `copy_in` found and wrote; None on a run that was looked up later."""

    def __repr__(self) -> str:
        return f"<Run {self.name!r}>"

    def info(self) -> RunInfo:
        return describe(self._session, self._project, self._record())

    @property
    def state(self) -> RunState:
        return self.info().state

    @property
    def base(self) -> str:
        """What was copied in, advanced by each apply."""
        return self.info().base

    @property
    def result(self) -> str | None:
        return self.info().result

    @property
    def workspace(self) -> Path:
        """Raises InputError if the run has none, or has released it."""
        workspace = self.info().workspace
        if workspace is None:
            message = f"run {self.name} has no workspace on this machine"
            raise InputError("released", message, "`snap in` starts a new run")
        return workspace

    def execute(
        self,
        command: Sequence[StrPath],
        *,
        sandbox: SandboxOptions | None = None,
        workdir: StrPath = ".",
        env: Mapping[str, str] | None = None,
        stdin: int | IO[bytes] | IO[str] | None = None,
        stdout: int | IO[bytes] | IO[str] | None = None,
        stderr: int | IO[bytes] | IO[str] | None = None,
        timeout: float | None = None,
        foreground: bool = False,
        cancel: Event | None = None,
    ) -> Execution:
        """Runs `command` under the project's policy, and ends what it leaves running. It copies nothing out.

        `sandbox` adds to the options that the run started with, and `env` to the command's variables.
        The streams are files or descriptors, and by default this process's. With `foreground`, the
        command gets the terminal and this process's signals.
        """
        if isinstance(command, str) or not command:
            raise InputError("usage", "a command is a list of its arguments", 'such as ["sh", "-c", "make"]')
        for stream in (stdin, stdout, stderr):
            if isinstance(stream, io.BytesIO | io.StringIO) or stream == subprocess.PIPE:
                raise InputError(
                    "usage", "a stream is a real file or a descriptor", "try tempfile.TemporaryFile()"
                )
        if foreground and current_thread() is not main_thread():
            raise InputError("usage", "only the main thread can pass signals on", "leave `foreground` out")
        arguments, folder = [os.fspath(word) for word in command], os.fsdecode(refs.normalize_path(workdir))
        if any("\0" in text for pair in (arguments, *(env or {}).items()) for text in pair):
            raise InputError("usage", "a command or a variable holds a NUL", "leave it out")
        launch = Launch(arguments, folder, env or {}, (stdin, stdout, stderr), foreground, timeout, cancel)
        with os_errors():
            return execute.execute(
                self._session, self._project, self.name, launch, sandbox or SandboxOptions()
            )

    def policy(self, sandbox: SandboxOptions | None = None) -> PolicyReport:
        """What `execute` would enforce now."""
        options = execute.options_of(self._record(), sandbox or SandboxOptions())
        with os_errors():
            return policies.describe(self._session, self._project, options)

    def terminate(self, *, progress: ProgressCallback | None = None, cancel: Event | None = None) -> None:
        """Ends the run's command, if it has one, whichever process started it."""
        with os_errors():
            execute.terminate(self._session, self._project, self.name, Work(1, progress, cancel))

    def copy_out(
        self,
        source: StrPath | None = None,
        *,
        tar: StrPath | IO[bytes] | None = None,
        strip_components: int = 0,
        partial: bool = False,
        deleted: Iterable[StrPath] = (),
        allow_empty: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> CopyOut:
        """Records the workspace, or else the folder or ref `source`, or a `tar`, and stages it.

        It may be repeated. With `partial`, the tar and `deleted` hold only what has changed since the
        last copy-out, or the copy-in.
        """
        spelled = (path.split(b"/")[strip_components:] for path in refs.normalize_paths(deleted))
        removed = tuple(filter(None, map(b"/".join, spelled)))
        if (source is not None and tar is not None) or (partial and tar is None) or (removed and not partial):
            message = (
                "a source and a tar exclude each other, `partial` needs a tar, and `deleted` needs `partial`"
            )
            raise InputError("usage", message, "`snap out --help` shows the usage")
        options = rule_options(exclude, include, no_ignore)
        with self._session.working(progress, cancel) as work:
            record = self._record()
            origin = (
                copy_out.Source() if source is None else copy_out.source_named(self._session, source, work)
            )
            if tar is not None:
                from snapstore.operations.archives import Incoming

                onto = self._session.objects.root(record.result or record.start) if partial else None
                origin = copy_out.Source(tar=Incoming(tar, strip_components, onto, removed))
            return copy_out.copy_out(self._session, self._project, record, origin, options, allow_empty, work)

    def diff(self, *, paths: Iterable[StrPath] = (), renames: bool = False) -> Diff:
        """What is staged: the base against the result."""
        session = self._session
        with session.working():
            run = self._record()
            views = [
                sources.stored_view(session, session.objects.root(t))
                for t in (run.base, runs.require_result(run))
            ]
            return Diff(views[0], views[1], path_filter(paths, *views), renames=renames)

    def apply(
        self,
        paths: Iterable[StrPath] = (),
        *,
        merge: bool = False,
        on_conflict: OnConflict = "fail",
        allow_protected: bool = False,
        expect: str | None = None,
        result: str | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Writes the staged changes into the project's folder, or raises ConflictError and writes nothing.

        `expect` refuses any result with another id. `result` applies that tree, such as the result that
        was reviewed, even if a copy-out has staged a newer one since.
        """
        options = Options(dry_run, merge, on_conflict, allow_protected, paths)
        session, project = self._session, self._project
        with session.working(progress, cancel) as work:
            run = self._record()
            if journal := self._unfinished_write():
                if refs.normalize_paths(paths):
                    raise interruption_error(journal)
                if expect is not None:
                    apply.check_expected(run, journal.purpose.result or runs.require_result(run), expect)
                if outcome := apply.recover(session, run.folder, "apply", options, work):
                    return outcome
            tree = None if result is None else refs.resolve_word(session.objects, project, result).tree
            return apply.apply_run(session, project, run, tree, expect, options, work)

    def undo(
        self,
        *,
        merge: bool = False,
        on_conflict: OnConflict = "fail",
        expect: str | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Reverses the run's last apply by the same three-way rules, and stages its changes again.

        `expect` refuses unless the run's base is still that tree.
        """
        options = Options(dry_run, merge, on_conflict)
        session = self._session
        with session.working(progress, cancel) as work:
            run = self._record()
            if self._unfinished_write() and (
                outcome := apply.recover(session, run.folder, "undo", options, work)
            ):
                return outcome
            return apply.undo(session, self._project, run, expect, options, work)

    def release(self, *, delete: bool = False) -> None:
        """Gives the sandbox up, and with it whatever was not copied out. `delete` skips the pool."""
        self._release(delete=delete, discard=False)

    def stop(
        self,
        *,
        release: bool = True,
        delete: bool = False,
        force: bool = False,
        allow_empty: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> CopyOut:
        """Ends the command, copies out, and releases the sandbox unless it holds what the result lacks.

        `force` releases it even then, and if the workspace is gone.
        """
        self.terminate(progress=progress, cancel=cancel)
        with self._session.working(progress, cancel) as work:
            copied = copy_out.last_copy_out(
                self._session, self._project, self._record(), allow_empty, force, work
            )
        if release and (force or not copied.needs_sandbox):
            self.release(delete=delete)
        return copied

    def discard(self) -> None:
        """Drops the run's sandbox, staged changes and undo points. Its trees stay until it is forgotten."""
        self._release(delete=False, discard=True)

    def _release(self, *, delete: bool, discard: bool) -> None:
        session, project = self._session, self._project
        with session.working(), execute.occupying(session, project, self.name):
            if discard and (journal := self._unfinished_write()):
                raise interruption_error(journal)
            delete = delete or not preparation.ready_for_pool(session, self._record())
            with session.objects.database.writing() as transaction:
                run = runs.load_run(transaction, project, self.name)
                if discard:
                    if run.base != run.result and not run.settled and "task" not in run.labels:
                        queues.note_discarded(transaction, project, run.number, run.name)
                    runs.drop_undo_records(transaction, project, run)
                    run.discarded, run.pending, run.holds_protected = True, 0, False
                run.settled = run.settled or run.base == run.result
                run.discarded = run.discarded or run.result is None
                to_delete = pool.release(transaction, project, run, delete=delete)
                runs.save_run(transaction, project, run)
            if to_delete is not None:
                slots.delete(session.objects, to_delete)

    def _unfinished_write(self) -> Journal | None:
        journals = journals_of(self._session, self._project)
        return next((journal for journal in journals if journal.purpose.run == self.name), None)

    def _record(self) -> RunRecord:
        with self._session.objects.database.reading() as transaction:
            return runs.load_run(transaction, self._project, self.name)


def describe(session: Session, project: ProjectRef, run: RunRecord) -> RunInfo:
    layout = session.objects.layout
    running = run.process is not None and runs.is_running(layout, project, run.name)
    workspace = pool.workspace_of(layout, run)
    return RunInfo(
        name=run.name,
        state=run.state(running=running),
        start=run.start.hex(),
        base=run.base.hex(),
        result=None if run.result is None else run.result.hex(),
        has_sandbox=run.sandbox is not None,
        workspace=None if workspace is None else Path(os.fsdecode(workspace)),
        provider=run.provider,
        command=tuple(map(os.fsdecode, run.command)),
        labels=run.labels,
        created=public_time(run.created_ns),
        pending=run.pending,
        interrupted=run.process is not None and not running,
        sandbox_id=remote.record.id if (remote := execute.remote_sandbox(session, run)) else None,
    )
