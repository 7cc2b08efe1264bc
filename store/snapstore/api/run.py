"""A run: one copy of a project, and what came back from it."""

import io
import os
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from threading import Event, current_thread, main_thread
from typing import IO, TYPE_CHECKING

from snapstore import operations
from snapstore.api.project import Project
from snapstore.api.run_comments import RunComments
from snapstore.api.tree import RefLike, spelled
from snapstore.errors import InputError, os_errors
from snapstore.history import journals, refs, runs
from snapstore.history.runs import RunRef, RunState
from snapstore.notices import Notice
from snapstore.operations.runs import copy_out, execute, policies, release, run_control, run_info
from snapstore.operations.runs.release import stop_run
from snapstore.operations.snapshots import sources
from snapstore.operations.writes.write_plans import OnConflict, WriteOptions, branch_options
from snapstore.remedies import use
from snapstore.results.diff import Diff, path_filter
from snapstore.results.policy import PolicyReport
from snapstore.results.runs import CopyIn, CopyOut, Execution, Finished, RunCommit, RunInfo, RunResult
from snapstore.results.writes import Applied
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import Launch
from snapstore.session import Session, StrPath, rule_options
from snapstore.work import Monitor, ProgressCallback, Work

if TYPE_CHECKING:
    from snapstore.operations.runs.attendance import Attendance


class Run(RunComments):
    """One copy of a project, and the changes made to it. Get one from `Project.copy_in` or `Project.run`.

    The usual order is `execute`, `copy_out`, `diff`, `apply` and `release`. Its properties read the store on
    each access. If a later run reuses the name, this object still refers to the original run.
    """

    def __init__(self, session: Session, ref: RunRef, copied_in: CopyIn | None = None) -> None:
        self._session = session._replace(project=ref.project)
        self._ref = ref
        self.name = ref.name
        self.copied_in = copied_in
        """What `copy_in` found and wrote; None on a run that was looked up later."""

    def __repr__(self) -> str:
        return f"<Run {self.name!r}>"

    def info(self) -> RunInfo:
        """Returns the run's present state, read in one step."""
        return run_info.describe(self._session, self._session.load_history(self._ref))

    @property
    def project(self) -> Project:
        return Project(self._session, self._ref.project)

    @property
    def state(self) -> RunState:
        return self.info().state

    @property
    def base(self) -> str:
        """The id of the tree that was copied in, updated with the changes of each apply."""
        return self.info().base

    @property
    def result(self) -> str | None:
        """The id of the tree that was last copied out, or None before the first copy-out."""
        return self.info().result

    @property
    def workspace(self) -> Path:
        """The folder with the run's files. Raises InputError if there is no such folder on this machine."""
        workspace = self.info().workspace
        if workspace is None:
            message = f"run {self.name} has no workspace that is a folder on this machine"
            raise InputError("released", message, use("copy_in", "starts a new run"))
        return workspace

    def execute(
        self,
        command: Sequence[StrPath] = (),
        *,
        prompt: str | None = None,
        comments: bool = False,
        sandbox: SandboxOptions | None = None,
        workdir: StrPath = ".",
        env: Mapping[str, str] | None = None,
        stdin: int | IO[bytes] | IO[str] | None = None,
        stdout: int | IO[bytes] | IO[str] | None = None,
        stderr: int | IO[bytes] | IO[str] | None = None,
        timeout: float | None = None,
        foreground: bool = False,
        discard_if_not_started: bool = False,
        publish: Iterable[str | int] = (),
        beside: bool = True,
        on_start: Callable[[], None] | None = None,
        cancel: Event | None = None,
    ) -> Execution:
        """Runs `command` in the workspace under the project's policy, and ends processes left behind.

        It does not copy the changes out; call `copy_out` or `finish` for that. `sandbox` adds to the options
        that the run started with, and `env` adds environment variables. The streams must be real files or
        descriptors, and default to this process's. With `foreground`, the command gets the terminal and this
        process's signals. `discard_if_not_started` discards a new run if its command cannot be started.
        `publish` has the ports of its servers that this machine's loopback is to reach, as PORT or
        "HOST_PORT:PORT". `on_start` is called once the command runs.

        If the run's command is running, this one runs beside it in the same sandbox, whose policy `sandbox`
        then cannot change. The first call returns when both have ended. With `beside=False`, it is refused.

        Without `command`, the run's agent starts. `prompt` becomes the last argument. A built-in agent also
        takes its own arguments in place of `command`, and resumes the run's conversation if there is one.

        With `comments`, the open comments follow the prompt, as many as fit into one argument. They count as
        sent once the command runs. It is refused if none is open, and never runs beside another command.
        """
        session, ref, streams = self._session, self._ref, (stdin, stdout, stderr)
        discarding = operations.workflow.discarding_if_not_started
        with discarding(session, ref) if discard_if_not_started else nullcontext():
            arguments = checked_command(command, env or {}, streams, foreground)
            launch = _launch(arguments, workdir, env, timeout, publish)
            launch = launch._replace(prompt=prompt, sends_comments=comments)
            launch = launch._replace(streams=streams, foreground=foreground, cancel=cancel, on_start=on_start)
            return execute.execute(session, ref, launch, sandbox or SandboxOptions(), may_be_second=beside)

    def shell_command(self) -> list[str]:
        """Returns the command for `execute` that starts the user's shell, or one that the sandbox has."""
        return execute.shell_command(self._session, self._ref)

    def start(
        self,
        command: Sequence[StrPath] = (),
        *,
        prompt: str | None = None,
        comments: bool = False,
        sandbox: SandboxOptions | None = None,
        workdir: StrPath = ".",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        publish: Iterable[str | int] = (),
        apply: bool = False,
        keep: bool = False,
        merge: bool = False,
        on_conflict: OnConflict = "fail",
        accept: Collection[str] = (),
        allow_empty: bool = False,
        branch: str | None = None,
        message: str | None = None,
        force: bool = False,
    ) -> None:
        """Does `execute` and then `finish` in a background process, which outlives this one.

        It returns once the command runs, and raises if that cannot start. The command has no input. `logs`
        gives its output, `wait` its outcome, and `stop` ends it.
        """
        launch = _launch(checked_command(command, env or {}, (), False), workdir, env, timeout, publish)
        launch = launch._replace(prompt=prompt, sends_comments=comments)
        target = branch_options(branch, None, message, force)
        write = WriteOptions(
            kind="apply", merge=merge, on_conflict=on_conflict, accept=tuple(accept), branch=target
        )
        how = operations.workflow.Finishing(apply or target is not None, None, keep, allow_empty, write)
        session, background = self._session, operations.background
        background.start(
            background.Order(
                session.objects.layout.root, session.jobs, self._ref, launch, policies.checked(sandbox), how
            )
        )

    def attending(self, *, log: bool = False) -> "AbstractContextManager[Attendance]":
        """For a block that executes a command and deals with its result, as `snap run` does.

        `wait` waits for the whole block, and returns the `exit_code` that it sets. With `log`, the block
        gets a descriptor for the output that `logs` is to show.
        """
        return operations.attendance.attending(self._session, self._ref, log=log)

    def wait(self, *, timeout: float | None = None, cancel: Event | None = None) -> int:
        """Waits for the run's command and for what follows it, and returns the exit code of `snap run`.

        That is the command's, or else 3 after a conflict and 4 if work was left out. It raises MachineError
        if the process that attended to the run was killed, and InputError after `timeout` seconds.
        """
        with os_errors():
            return operations.attendance.wait(self._session, self._ref, timeout, Work(1, None, cancel))

    def logs(self, *, follow: bool = False, cancel: Event | None = None) -> Iterator[bytes]:
        """Yields the output of the run's detached commands as they wrote it, up to its last 32 MiB.

        With `follow`, it goes on until the run has ended.
        """
        with os_errors():
            return operations.attendance.logs(self._session, self._ref, Work(1, None, cancel), follow=follow)

    def finish(
        self,
        *,
        apply: bool = False,
        review: Callable[[CopyOut], bool] | None = None,
        keep: bool = False,
        merge: bool = False,
        on_conflict: OnConflict = "fail",
        accept: Collection[str] = (),
        allow_empty: bool = False,
        branch: str | None = None,
        message: str | None = None,
        force: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Finished:
        """Does what `snap run` does after its command: copies out, perhaps applies, and releases the sandbox.

        With `apply`, the result is applied if the command succeeded and the copy-out is complete. `review` is
        called with the copy-out first; if it returns True, the result is applied regardless. The sandbox is
        kept with `keep`, or if it holds work that could not be copied out. A conflict raises ConflictError,
        and the changes stay staged. `branch` implies `apply`, and delivers the result as `apply` describes.
        """
        target = branch_options(branch, None, message, force)
        write = WriteOptions(kind="apply", merge=merge, on_conflict=on_conflict, accept=accept, branch=target)
        how = operations.workflow.Finishing(apply or target is not None, review, keep, allow_empty, write)
        return operations.workflow.finish(self._session, self._ref, how, Monitor(progress, cancel))

    def policy(self, sandbox: SandboxOptions | None = None) -> PolicyReport:
        """Reports the policy that `execute` would enforce now, given the further options `sandbox`."""
        with os_errors():
            return execute.policy_for(self._session, self._ref, sandbox or SandboxOptions())

    def notices_for(
        self, command: Sequence[StrPath] = (), *, sandbox: SandboxOptions | None = None
    ) -> tuple[Notice, ...]:
        """Warns of ways in which `command` would reach the original project instead of the run's copy.

        An example is an editable Python install that points at the project. It also warns of what would keep
        a coding agent from working. With neither a command nor an agent, the warnings are for someone who
        works in the workspace with no sandbox.
        """
        words = [os.fspath(word) for word in command]
        with os_errors():
            return execute.notices_for(self._session, self._ref, words, sandbox or SandboxOptions())

    def warnings_for(
        self, command: Sequence[StrPath] = (), *, sandbox: SandboxOptions | None = None
    ) -> tuple[str, ...]:
        """Returns the messages of `notices_for`."""
        return tuple(item.message for item in self.notices_for(command, sandbox=sandbox))

    def terminate(self, *, progress: ProgressCallback | None = None, cancel: Event | None = None) -> None:
        """Ends the run's command if one is running, even if another process started it."""
        with os_errors():
            run_control.terminate(self._session, self._ref, Work(1, progress, cancel))

    def copy_out(
        self,
        source: RefLike | None = None,
        *,
        tar: StrPath | IO[bytes] | None = None,
        strip_components: int = 0,
        partial: bool = False,
        deleted: Iterable[StrPath] = (),
        allow_empty: bool = False,
        force: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> CopyOut:
        """Records the workspace as the run's result, which stages its changes for `apply`.

        The result can come from the folder or ref `source`, or from a `tar`, instead. Each call replaces the
        previous result; but the workspace replaces an unapplied result from elsewhere only with `force`.
        With `partial`, the tar holds only the files changed since the last copy-out (or the
        copy-in), and `deleted` lists the paths removed since. A result that keeps no top-level path of the
        base is refused unless `allow_empty` is set. After the release, `include` still stages the ignored
        files that were stored with the result.
        """
        source = spelled(source)
        stripped = (path.split(b"/")[strip_components:] for path in refs.normalize_paths(deleted))
        removed = tuple(filter(None, map(b"/".join, stripped)))
        if (source is not None and tar is not None) or (partial and tar is None) or (removed and not partial):
            message = (
                "a source and a tar exclude each other, `partial` needs a tar, and `deleted` needs `partial`"
            )
            raise InputError("usage", message, "give a source, or else a tar")
        session, ref = self._session, self._ref
        rules = rule_options(exclude, include, no_ignore, tracked)
        options = copy_out.CopyOutOptions(rules, allow_empty, force=force, is_partial=partial)
        if tar is None:
            if source is None:
                return copy_out.from_workspace(session, ref, options, Monitor(progress, cancel))
            with session.working(progress, cancel) as work:
                return copy_out.from_elsewhere(session, ref, source, options, work)
        runs.require_sandbox(session.load_run(ref))
        incoming = operations.archives.Incoming(tar, strip_components, deleted=removed)
        with (
            operations.archives.spooled(incoming, session, Work(1, progress, cancel)) as spooled,
            session.working(progress, cancel) as work,
        ):
            return copy_out.from_elsewhere(session, ref, spooled, options, work)

    def results(self) -> list[RunResult]:
        """Lists the results that its copy-outs have staged, oldest first."""
        return operations.run_views.results(self._session.load_history(self._ref))

    def commits(self) -> list[RunCommit]:
        """Lists the commits that the run has added to its HEAD, oldest first and without merges."""
        with self._session.working():
            return operations.run_views.commits(self._session, self._session.load_history(self._ref))

    def diff(
        self,
        *,
        paths: Iterable[StrPath] = (),
        renames: bool = False,
        since: int | None = None,
        commit: str | None = None,
    ) -> Diff:
        """Returns the staged changes: the difference between the run's base and its result.

        With `since`, it returns what the run has changed after the result `RUN@since`, without the project's
        edits that a follow-up took in. For 0, that is all its work, applied or not. With `commit`, the id of
        one of `commits`, it returns what that commit changes.
        """
        if since is not None and commit is not None:
            raise InputError("usage", "`since` and `commit` exclude each other", "give one of them")
        session = self._session
        with session.working() as work:
            run = session.load_history(self._ref)
            result = run.require_result()
            if commit is not None:
                trees = operations.run_views.sides_of_commit(session, run, commit, work)
            elif since is not None:
                trees = (operations.run_views.caught_up(session, run, since, work), result.tree)
            else:
                trees = (session.base_of(run), result.tree)
            views = [sources.stored_view(session, session.objects.root(tree)) for tree in trees]
            return Diff(views[0], views[1], path_filter(paths, *views), renames=renames)

    def apply(
        self,
        paths: Iterable[StrPath] = (),
        *,
        hunks: Iterable[str] | None = None,
        merge: bool = False,
        on_conflict: OnConflict = "fail",
        accept: Collection[str] = (),
        allow_protected: bool = False,
        allow_links: bool = False,
        expect: str | None = None,
        result: str | None = None,
        branch: str | None = None,
        ref: str | None = None,
        message: str | None = None,
        force: bool = False,
        dry_run: bool = False,
        explain: bool = False,
        seen: str | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Writes the staged changes into the project's folder.

        `paths` and `hunks` (the ids of hunks or of whole changes) select a part, and the rest stays staged.

        A path that has changed in the project too is a conflict. By default that raises ConflictError, and
        nothing is written. `merge` merges edits that do not overlap, and `on_conflict` decides about the
        others. Protected paths and symbolic links are skipped unless `allow_protected` or `allow_links` is
        set, and stay staged. `accept` names the reasons of other conflicts to go ahead despite.

        Two arguments guard against a copy-out that happens after a review. `expect` raises ConflictError
        unless the result has that id. `result` applies that tree even if a newer result is staged, but not if
        the newer one has been applied.

        A dry run with `explain` describes each conflict, and returns the token `seen`. With that, a later
        call raises ConflictError if the run, or the project at a path that it would write, has changed since.

        With `branch`, the folder stays as it is. That Git branch gets the run's commits, and a last one with
        `message` for what the run left uncommitted. `ref` delivers another of the run's `refs` instead. A
        branch that exists is moved only forwards, unless `force` is set.
        """
        options = WriteOptions(
            kind="apply",
            dry_run=dry_run,
            merge=merge,
            on_conflict=on_conflict,
            accept=accept,
            paths=paths,
            hunks=hunks,
            allow_protected=allow_protected,
            allow_links=allow_links,
            branch=branch_options(branch, ref, message, force),
            explain=explain,
            seen=seen,
        )
        session, own = self._session, self._ref
        with session.working(progress, cancel) as work:
            with session.objects.database.reading() as transaction:
                runs.load_run(transaction, own)
                unfinished = journals.of_project(transaction, own.project)
            for journal in (each for each in unfinished if each.write.run == own.name):
                if (
                    refs.normalize_paths(paths)
                    or hunks is not None
                    or branch is not None
                    or explain
                    or seen is not None
                ):
                    raise journal.error()
                if expect is not None:
                    written = journal.write.after or session.load_history(own).latest.tree
                    operations.apply.check_expected(own.name, written, expect)
                if outcome := operations.recover.recover(session, own.project, own.name, options, work):
                    return outcome
            tree = None if result is None else refs.resolve_word(session.objects, own.project, result).tree
            return operations.apply.apply_run(session, own, tree, expect, options, work)

    def undo(
        self,
        *,
        merge: bool = False,
        on_conflict: OnConflict = "fail",
        accept: Collection[str] = (),
        expect: str | None = None,
        dry_run: bool = False,
        explain: bool = False,
        seen: str | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Reverses the run's last apply or branch, keeps later edits, and stages the run's changes again.

        With `expect`, it raises ConflictError unless the run's `base` still has that id. `explain` and `seen`
        are as in `apply`.
        """
        options = WriteOptions(
            kind="undo",
            dry_run=dry_run,
            merge=merge,
            on_conflict=on_conflict,
            accept=accept,
            explain=explain,
            seen=seen,
        )
        session, ref = self._session, self._ref
        with session.working(progress, cancel) as work:
            session.load_run(ref)
            recovered = None
            if not explain and seen is None:
                recovered = operations.recover.recover(session, ref.project, ref.name, options, work)
            return recovered or operations.undo.undo_run(session, ref, expect, options, work)

    def release(self, *, delete: bool = False, force: bool = False) -> None:
        """Gives up the sandbox. Work that was not copied out is staged first, unless `force` drops it.

        The workspace may be kept for a later run to reuse, unless `delete` is set.
        """
        release.release(self._session, self._ref, delete=delete, force=force)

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
        """Ends the command, copies out, and releases the sandbox.

        The sandbox is kept if it holds work that could not be copied out. `force` releases it even then, and
        even if its workspace has disappeared. With `release=False` it is always kept.
        """
        options = copy_out.CopyOutOptions(allow_empty=allow_empty, force=force)
        monitor = Monitor(progress, cancel)
        return stop_run(self._session, self._ref, options, monitor, release=release, delete=delete)

    def discard(self) -> None:
        """Drops the run's sandbox and staged changes. Its trees and undo points stay until `forget`."""
        release.discard(self._session, self._ref)


def _launch(
    arguments: list[str],
    workdir: StrPath,
    env: Mapping[str, str] | None,
    timeout: float | None,
    publish: Iterable[str | int],
) -> Launch:
    launch = Launch(arguments, os.fsdecode(refs.normalize_path(workdir)), dict(env or {}), timeout=timeout)
    if not publish:
        return launch
    from snapstore.sandbox.network import publishing

    return launch._replace(publish=publishing.parsed(publish))


def checked_command(
    command: Sequence[StrPath], env: Mapping[str, str], streams: Iterable[object], foreground: bool
) -> list[str]:
    if isinstance(command, str):
        message = "the command must be a list of arguments"
        raise InputError("usage", message, 'pass a list such as ["sh", "-c", "make"]')
    for stream in streams:
        if isinstance(stream, io.BytesIO | io.StringIO) or stream == subprocess.PIPE:
            message = "stdin, stdout and stderr must be real files or descriptors"
            raise InputError("usage", message, "try tempfile.TemporaryFile()")
    if foreground and current_thread() is not main_thread():
        message = "`foreground` forwards signals, which only the main thread can do"
        raise InputError("usage", message, "leave `foreground` out")
    arguments = [os.fspath(word) for word in command]
    if any("\0" in text for pair in (arguments, *env.items()) for text in pair):
        message = "the command or an environment variable contains a NUL character"
        raise InputError("usage", message, "remove it")
    return arguments
