"""A project: one folder, with its snapshots, tags and runs. Each method only calls an operation."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from threading import Event
from typing import IO, TYPE_CHECKING, Any, Literal

from snapstore import operations
from snapstore.api.history_access import HistoryAccess
from snapstore.api.tree import RefLike, Tree, spelled
from snapstore.errors import InputError, os_errors
from snapstore.history import projects
from snapstore.objects import keys
from snapstore.results.diff import Diff
from snapstore.results.entries import Ignored
from snapstore.results.snapshots import (
    Checkpoint,
    Imported,
    LogEntry,
    Snapshot,
    WatcherInfo,
    public_log_entry,
)
from snapstore.results.writes import Applied, Restored, Reverted
from snapstore.session import StrPath, canonical, rule_options
from snapstore.work import Monitor, ProgressCallback, Work

if TYPE_CHECKING:
    from snapstore.api.run import Run
    from snapstore.history.evidence import TurnEvent
    from snapstore.history.runs import RunRef
    from snapstore.operations.runs.run_options import RunOptions
    from snapstore.operations.writes.write_plans import OnConflict
    from snapstore.results.policy import PolicyReport
    from snapstore.results.runs import CopyIn, RunInfo
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck


class Project(HistoryAccess):
    """A folder with its snapshots, tags and runs. Get one from `Store.project`.

    Many methods take options that adjust the ignore rules. `exclude` and `include` are patterns in the syntax
    of `.gitignore`, `no_ignore` disregards ignore files, and `tracked=False` lets Git's rules also ignore
    the files that Git tracks.
    """

    def __repr__(self) -> str:
        return f"<Project {self.name!r}>"

    @property
    def name(self) -> str:
        """The `id` given to `Store.project`, or else the canonical path of the folder."""
        return self._project.name

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(self._project.folder))

    def confined(self, *, git: bool = True) -> "Project":
        """Returns the same project, for refs that come from someone who may see nothing else.

        As in a namespace, a `str` is then never a path, and an id must be one that this project has recorded.
        Only `copy_in` takes a Git revision. `import_tree` and `pull` still trust what they are given.
        With `git=False` it takes none either, and no run is delivered to a branch or taken back from one.
        """
        kind = projects.ConfinedProjectRef if git else projects.FolderOnlyProjectRef
        return Project(self._session, kind(*self._project))

    def snapshot(
        self,
        *,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        exact: bool = False,
        rehash: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Snapshot:
        """Stores the folder's content and adds an entry to the log. Both are on the disk when it returns.

        `rehash` reads every file, instead of trusting the stat cache for those that look unchanged.
        `exact` also keeps `.git`, ignored files, modes, mtimes, hard links and FIFOs.
        """
        annotation = operations.snapshot.Annotation(message, tag, labels)
        options = rule_options(exclude, include, no_ignore, tracked)
        with self._session.working(progress, cancel) as work:
            take = operations.snapshot.take_exactly if exact else operations.snapshot.take
            return take(self._session, options, annotation, rehash, work)

    def start_watcher(
        self,
        *,
        backend: Literal["inotify", "watchman"] | None = None,
        idle: timedelta = timedelta(hours=8),
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> WatcherInfo:
        """Starts a background process that tells scans which folders changed, and waits until it is ready.

        The watcher outlives this program, and exits when no scan has used it for `idle`. A watcher that is
        already running is kept, unless its `backend` or `idle` differs.
        """
        with self._session.working(progress, cancel) as work:
            return operations.watching.start(self._session, backend, idle.total_seconds(), work)

    def stop_watcher(self) -> None:
        """Stops the project's watcher, if one is running."""
        operations.watching.stop(self._session, self._project.folder)

    def watcher(self) -> WatcherInfo:
        """Reports the state of the project's watcher."""
        return operations.watching.describe(self._session, self._project.folder)

    def import_tree(
        self,
        file: StrPath | IO[bytes],
        *,
        exact: bool = False,
        strip_components: int = 0,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Imported:
        """Stores a bundle or an archive, and adds it to the log. Ignore files in it are not applied.

        `exact` also keeps an archive's `.git`, modes, mtimes, hard links and FIFOs.
        """
        annotation = self._annotation(message, tag, labels)
        return self._import(file, strip_components, exact, annotation, progress, cancel)

    def status(self, *, progress: ProgressCallback | None = None, cancel: Event | None = None) -> Diff:
        """Compares the latest snapshot with the folder as it is now."""
        return self.diff("@:", progress=progress, cancel=cancel)

    def ignored(
        self,
        paths: Iterable[StrPath] = (),
        *,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> list[Ignored]:
        """Lists the ignored paths at or below `paths`. An ignored folder is listed without its contents."""
        with self._session.working(progress, cancel) as work:
            options = rule_options(exclude, include, no_ignore, tracked)
            return operations.ignored.list_ignored(self._session, self._project.folder, paths, options, work)

    def apply_between(
        self,
        old: RefLike,
        new: RefLike,
        *,
        paths: Iterable[StrPath] = (),
        merge: bool = False,
        on_conflict: "OnConflict" = "fail",
        accept: Collection[str] = (),
        allow_protected: bool = False,
        allow_links: bool = False,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Applies the change from the tree `old` to the tree `new` to the project's folder.

        `undo_last` reverses it. The options are those of `Run.apply`.
        """
        options = operations.write_plans.WriteOptions(
            kind="apply",
            dry_run=dry_run,
            merge=merge,
            on_conflict=on_conflict,
            accept=accept,
            paths=paths,
            allow_protected=allow_protected,
            allow_links=allow_links,
        )
        with self._session.working(progress, cancel) as work:
            return operations.apply.apply_between(
                self._session, self._project, spelled(old), spelled(new), options, work
            )

    def restore(
        self,
        ref: RefLike,
        *,
        to: StrPath | None = None,
        paths: Iterable[StrPath] = (),
        expect: str | None = None,
        accept: Collection[str] = (),
        dry_run: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Restored:
        """Makes the project's folder, or the folder `to`, match a tree.

        The folder's state is logged first, so `undo_last` can bring it back. To write exactly what a dry run
        showed, pass its `previous` as `expect`; a folder that has changed since then raises ConflictError.
        """
        session, folder = self._session, None if to is None else canonical(to)
        options = rule_options(exclude, include, no_ignore, tracked)
        how = operations.write_plans.WriteOptions(kind="restore", dry_run=dry_run, paths=paths, accept=accept)
        with session.working(progress, cancel) as work:
            return operations.restore.restore(
                session, self._project, spelled(ref), folder, options, expect, how, work
            )

    def last_write(self) -> LogEntry | None:
        """Returns the log entry of the newest apply, restore, revert, rewind or branch that is not undone."""
        last = operations.undo.last_write(self._session, self._project)
        return None if last is None else public_log_entry(last[1])

    def undo_last(
        self,
        *,
        merge: bool = False,
        on_conflict: "OnConflict" = "fail",
        accept: Collection[str] = (),
        expect: int | None = None,
        dry_run: bool = False,
        explain: bool = False,
        seen: str | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Reverses the write that `last_write` returns, and keeps later edits.

        `expect` is the number of that log entry. If the last write is now another, it raises ConflictError.
        `explain` and `seen` are as in `Run.apply`.
        """
        options = operations.write_plans.WriteOptions(
            kind="undo",
            dry_run=dry_run,
            merge=merge,
            on_conflict=on_conflict,
            accept=accept,
            explain=explain,
            seen=seen,
        )
        with self._session.working(progress, cancel) as work:
            return operations.undo.undo_last(self._session, self._project, expect, options, work)

    def interruption(self) -> InputError | None:
        """Returns None, unless an apply, undo or restore was interrupted, for example by a crash.

        In that case it returns the error that further writes will raise until `recover` is called.
        """
        with self._session.objects.database.reading() as transaction:
            if not any(transaction.keys(keys.JOURNAL)):
                return None
        journal = operations.interrupted.find_interrupted(self._session, self._project)
        return None if journal is None else journal.error()

    def recover(
        self,
        direction: Literal["apply", "undo"],
        *,
        skip_conflicts: bool = False,
        accept: Collection[str] = (),
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied | None:
        """Resolves an interrupted apply, undo or restore. Returns None if there is none.

        The direction `apply` leaves the folder with the change made, and `undo` leaves it without. Files that
        were edited since the interruption raise ConflictError, or stay as they are with `skip_conflicts`.
        """
        if direction not in ("apply", "undo"):
            message = f"'{direction}' is not a direction for recovering an interrupted write"
            raise InputError("usage", message, "use apply or undo")
        options = operations.write_plans.WriteOptions(
            kind=direction, accept=accept, dry_run=dry_run, on_conflict="skip" if skip_conflicts else "fail"
        )
        with self._session.working(progress, cancel) as work:
            return operations.recover.recover(self._session, self._project, None, options, work)

    def checkpoint(
        self,
        event: "TurnEvent",
        *,
        agent: str,
        conversation: str,
        turn: str = "",
        tool: str = "",
        message: str = "",
        call: str = "",
        files: Iterable[StrPath] | None = None,
        task: str = "",
        background: Iterable[str] | None = None,
        answers: str | None = None,
        deadline: float = math.inf,
        on_noted: Callable[[], object] | None = None,
        on_late: Callable[[], object] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Checkpoint | None:
        """Notes an event of a coding agent, and records the folder if anything has changed.

        `rewind` later decides from the events who made each change. `turn_start` is a prompt that the user
        typed, and `turn_resume` any other. `tool_start` and `tool` come before and after a tool that can
        write. `turn_end` and `interrupt` say that the agent has stopped. `task_start`, which returns None,
        and `task_end` come around a subagent. `gap` says that events were lost, and `message` why.
        If an agent of your own never reports a tool, each of its turns counts as one.

        `call` is an id that pairs a tool's two events; without one, `tool` and `message` must be equal.
        `files` are all that the tool writes, absolute or relative to the project, and None means any.
        `task` is the subagent or background command that the event is from or about. `background` has the
        ids of the commands that a tool left running or, when the agent stops, of all tasks that still run.
        On `tool_start`, `background=[call]` says that the command may outlive its turn unless its end is
        reported. `answers` is for an agent that tells only at `turn_end` that its last prompt was not typed:
        it is the prompt that was, or empty if the agent does not say which. The two turns then become one.

        `on_noted` is called before the scan. If the call fails before that, send a `gap` when you can.

        `deadline` is the `time.time()` at which the caller lets the agent continue, even if this call has not
        returned. A scan that ends after it may mix the agent's changes with the user's.

        With a `deadline`, the call does not keep the agent waiting behind an overdue checkpoint: it calls
        `on_late`, and then waits for its turn. If another call is already waiting, it returns None instead,
        because that call will record the same changes.
        """
        step = operations.checkpoint.Step(
            event, agent, conversation, turn, tool, message, call, files, task, background, answers
        )
        waiting = Work(1, progress, cancel)
        return operations.checkpoint.take(self._session, step, deadline, on_noted, on_late, waiting)

    def trim_checkpoints(
        self, *, progress: ProgressCallback | None = None, cancel: Event | None = None
    ) -> int:
        """Deletes the store's oldest checkpoints if they exceed the limits in the `[checkpoints]` settings.

        Returns how many it deleted. It costs almost nothing while the checkpoints are within the limits.
        """
        with os_errors(), Work(self._session.jobs, progress, cancel) as work:
            return operations.checkpoint_budget.trim_if_due(self._session, work)

    def revert(
        self,
        ref: str | Tree,
        *,
        paths: Iterable[StrPath] = (),
        merge: bool = True,
        on_conflict: "OnConflict" = "fail",
        accept: Collection[str] = (),
        expect: str | None = None,
        dry_run: bool = False,
        explain: bool = False,
        seen: str | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Reverted:
        """Reverses the changes of one snapshot or checkpoint in the folder, and keeps later edits.

        To write exactly what a dry run showed, pass its `result` as `expect`; any other outcome then raises
        ConflictError. `explain` and `seen` are as in `Run.apply`. `undo_last` reverses a revert.
        """
        options = operations.write_plans.WriteOptions(
            kind="revert",
            dry_run=dry_run,
            merge=merge,
            on_conflict=on_conflict,
            accept=accept,
            paths=paths,
            explain=explain,
            seen=seen,
        )
        choose = partial(operations.revert.entry_to_revert, self._session, self._project, spelled(ref))
        with self._session.working(progress, cancel) as work:
            return operations.revert.take_back(self._session, self._project, choose, expect, options, work)

    def rewind(
        self,
        *,
        turns: int = 1,
        conversation: str | None = None,
        paths: Iterable[StrPath] = (),
        merge: bool = True,
        on_conflict: "OnConflict" = "fail",
        accept: Collection[str] = (),
        expect: str | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Reverted:
        """Reverses what an agent did in its last `turns` turns, and keeps the user's edits.

        Turns that changed nothing, or have been rewound, are not counted. `conversation` is an id or a prefix
        of one, and defaults to the conversation that changed something last. A change that may not be the
        agent's is the conflict `unknown_author`. The other arguments are those of `revert`.
        """
        options = operations.write_plans.WriteOptions(
            kind="rewind", dry_run=dry_run, merge=merge, on_conflict=on_conflict, accept=accept, paths=paths
        )
        with self._session.working(progress, cancel) as work:
            choose = partial(
                operations.rewind.steps_to_rewind, self._session, turns, conversation, options.accept, work
            )
            return operations.revert.take_back(self._session, self._project, choose, expect, options, work)

    def copy_in(
        self,
        *,
        name: str | None = None,
        to: StrPath | None = None,
        source: RefLike | None = None,
        upload: bool = True,
        workspace: bool = True,
        worktree: bool = False,
        fork: str | None = None,
        continue_run: str | None = None,
        for_comments: bool = False,
        on_conflict: "OnConflict" = "fail",
        dev: bool | None = None,
        deps: bool | None = None,
        git: bool | None = None,
        tracked: bool | None = None,
        setup: str | None = None,
        copy: Literal["auto", "plain", "reflink", "overlay"] | None = None,
        with_paths: Iterable[StrPath] = (),
        isolation: Literal["reuse", "fresh"] | None = None,
        sandbox: "SandboxOptions | None" = None,
        labels: Mapping[str, str] | None = None,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Run":
        """Starts a run: records its base tree, and copies that into a workspace.

        The base is the project's folder, the ref or Git revision `source`, or nothing without `upload`. The
        workspace is in the store, or in the empty folder `to`. With `workspace=False` the run has none.
        `worktree` marks it as the stand-in for an agent's Git worktree, which `RunInfo.kind` reports.

        `fork` starts from another run's result, given as `RUN` or `RUN@N`, and keeps that run's base.
        `continue_run` starts no new run: it merges the project's edits into the run of that name. If they
        conflict with the run's work it raises ConflictError, unless `on_conflict` is `markers`. With
        `for_comments`, it is refused before anything changes unless that run has an open comment to send.

        A workspace can be lent paths that never come back in its result. `deps` lends the ignored dependency
        folders, `git` a private Git repository, and `dev` both. `with_paths` lends further ignored paths or
        patterns. `setup` is a shell command that runs before the first command. `copy` chooses how the
        workspace is made; an `overlay` needs bubblewrap, and only the run's commands can see its files. Where
        one of these options is None, the settings decide.

        `sandbox` holds options for all of the run's commands. Passing it, even empty, makes a policy that
        cannot be enforced fail here instead of in `execute`. Under bubblewrap it also lets lent paths be
        mounted instead of copied, and what no option or setting decides follows `dev_answer`.
        """
        lent = {"dev": dev, "deps": deps, "git": git, "tracked": tracked}
        shape = {**lent, "setup": setup, "copy": copy, "isolation": isolation}
        options = _run_options(
            sandbox,
            with_paths,
            to,
            shape,
            name=name,
            kind="worktree" if worktree else "command",
            labels=labels or {},
            source=spelled(source),
            upload=upload,
            fork=fork,
            continue_run=continue_run,
            markers=on_conflict == "markers",
            rules=rule_options(exclude, include, no_ignore),
            workspace=workspace,
        )
        session, monitor = self._session, Monitor(progress, cancel)
        if continue_run is None:
            if for_comments:
                raise InputError("usage", "a new run has no comments", "name a run with `continue_run`")
            return self._run(*operations.copy_in.copy_in(session, self._project, options, monitor))
        ref = operations.run_info.find(session, self._project, continue_run)
        if for_comments:
            operations.comment_prompt.require_open(session, ref)
        return self._run(ref, operations.follow_up.continue_run(session, ref, options, monitor))

    def is_revision(self, word: str) -> bool:
        """Whether `copy_in` takes that `source` for a Git revision, and not for a stored tree or a path."""
        with self._session.working():
            return operations.run_base.is_revision(self._session, self._project, word)

    def check_branch(self, name: str) -> None:
        """Raises if no run could be delivered to the Git branch `name`. Call it before a long run."""
        with os_errors():
            operations.branch.check(self._project.folder, name)

    def preview_copy_in(
        self,
        *,
        name: str | None = None,
        to: StrPath | None = None,
        source: RefLike | None = None,
        upload: bool = True,
        fork: str | None = None,
        dev: bool | None = None,
        deps: bool | None = None,
        git: bool | None = None,
        tracked: bool | None = None,
        with_paths: Iterable[StrPath] = (),
        sandbox: "SandboxOptions | None" = None,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "CopyIn":
        """Reports what `copy_in` would copy, without starting a run or storing the project's files."""
        shape = {"dev": dev, "deps": deps, "git": git, "tracked": tracked}
        rules = rule_options(exclude, include, no_ignore)
        options = _run_options(
            sandbox,
            with_paths,
            to,
            shape,
            name=name,
            source=spelled(source),
            upload=upload,
            fork=fork,
            rules=rules,
        )
        with self._session.working(progress, cancel) as work:
            return operations.copy_in.preview(self._session, self._project, options, work)

    def dev_answer(self) -> bool | None:
        """Returns what `remember_dev_answer` saved, or None."""
        with self._session.objects.database.reading() as transaction:
            return projects.load_project(transaction, self._project).wants_dev

    def remember_dev_answer(self, answer: bool) -> None:
        """Saves whether the user wants this project's runs to be lent dependencies and Git."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            record = projects.load_project(transaction, self._project)
            record.wants_dev = answer
            projects.save_project(transaction, self._project, record)

    def policy(self, sandbox: "SandboxOptions | None" = None) -> "PolicyReport":
        """Reports the policy of a run with the options `sandbox`, and which settings gave each value."""
        with os_errors():
            options = operations.policies.checked(sandbox)
            return operations.policies.describe(self._session, self._project, options)

    def check_ports(self, publish: Iterable[str | int], sandbox: "SandboxOptions | None" = None) -> None:
        """Raises now what `Run.execute` would raise for `publish`, in a new run with those options."""
        from snapstore.sandbox import resolution
        from snapstore.sandbox.network import publishing

        with os_errors():
            places = operations.policies.places_of(self._session, self._project)
            resolved = resolution.resolve(places, operations.policies.checked(sandbox))
            with operations.execute.publisher_for(publishing.parsed(publish), resolved):
                pass

    def trust(self, report: "PolicyReport") -> None:
        """Trusts the project settings that `report` lists as untrusted, until those settings change."""
        with self._session.working():
            operations.policies.add_trust(self._session, self._project, report)

    def check_policy(
        self,
        sandbox: "SandboxOptions | None" = None,
        *,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> list["PolicyCheck"]:
        """Tests the policy by trying allowed and forbidden actions in real sandboxes.

        The policy is enforced if every returned check is `ok`.
        """
        with os_errors():
            options = operations.policies.checked(sandbox)
            return operations.policies.check(self._session, self._project, options, Work(1, progress, cancel))

    def run(self, name: str | None = None) -> "Run":
        """Returns the run called `name`, by default the latest."""
        return self._run(operations.run_info.find(self._session, self._project, name))

    def runs(self, *, all: bool = False) -> "list[RunInfo]":
        """The runs that have a sandbox or staged changes, newest first. `all` adds the finished ones."""
        return operations.run_info.list_runs(self._session, self._project, with_finished=all)

    def attempts(self) -> "list[RunInfo]":
        """The staged runs to choose from if the latest run is only one of several attempts, or else none.

        Attempts are runs that were at work at the same time, or that are forks of one result.
        """
        return operations.run_info.attempts(self._session, self._project)

    def idle_runs(self, older_than: timedelta) -> "list[Run]":
        """The runs that have had no activity for that long, unless they are running or discarded.

        Activity is what `RunInfo.last_active` counts, and any edit in a kept workspace.
        """
        since_ns = time.time_ns() - int(older_than.total_seconds() * 1e9)
        return list(map(self._run, operations.run_info.idle_since(self._session, self._project, since_ns)))

    def _run(self, ref: "RunRef", copied_in: "CopyIn | None" = None) -> "Run":
        from snapstore.api.run import Run

        return Run(self._session, ref, copied_in)


def _run_options(
    sandbox: "SandboxOptions | None",
    with_paths: Iterable[StrPath],
    to: StrPath | None,
    shape: Mapping[str, Any],
    **fields: Any,
) -> "RunOptions":
    from snapstore.operations.runs.run_options import RunOptions
    from snapstore.sandbox import resolution
    from snapstore.sandbox.policy.schema import SandboxOptions

    words = [with_paths] if isinstance(with_paths, str | os.PathLike) else with_paths
    shaped = SandboxOptions(with_paths=[os.fspath(word) or "." for word in words], **shape)
    options = resolution.overlaid(sandbox or SandboxOptions(), shaped)
    folder = None if to is None else canonical(to)
    return RunOptions(sandbox=options, has_command=sandbox is not None, to=folder, **fields)
