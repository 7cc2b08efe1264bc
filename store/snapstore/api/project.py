"""A project: one folder, with its snapshots, tags and runs."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import IO, TYPE_CHECKING, Any, Literal

from snapstore import pause
from snapstore.api.history_access import HistoryAccess
from snapstore.compare.skipped import worth_telling
from snapstore.errors import Hint, InputError, os_errors
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.write.journal import interruption_error
from snapstore.history import log, naming, projects, runs, tags
from snapstore.history.tags import TagRecord
from snapstore.operations.interrupted import find_interrupted
from snapstore.results.diff import Diff
from snapstore.results.entries import Ignored, public_skipped
from snapstore.results.snapshots import (
    Imported,
    LogEntry,
    Snapshot,
    Transferred,
    WatcherInfo,
    public_log_entry,
)
from snapstore.results.writes import Applied, Restored
from snapstore.session import StrPath, canonical, rule_options
from snapstore.work import ProgressCallback, Work

# What only runs need is imported where it is used, so that a snapshot does not wait for it.
if TYPE_CHECKING:
    from snapstore.api.run import Run
    from snapstore.operations.new_sandbox import Order
    from snapstore.operations.write_plans import OnConflict
    from snapstore.results.policy import PolicyReport
    from snapstore.results.runs import CopyIn, RunInfo
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck


class Project(HistoryAccess):
    """Get one from `Store.project`. `exclude` and `include` take patterns in the syntax of `.gitignore`."""

    def __repr__(self) -> str:
        return f"<Project {self.name!r}>"

    @property
    def name(self) -> str:
        """The id that it was given, or else the canonical path of its folder."""
        return self._project.name

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(self._project.folder))

    def snapshot(
        self,
        *,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        rehash: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Snapshot:
        """Records the folder. When it returns, the snapshot is on the disk. `rehash` reads every file."""
        naming.check_text(message, "message")
        naming.check_labels(labels)
        if tag is not None:
            naming.check_name(tag, "tag")
        session, project = self._session, self._project
        options = rule_options(exclude, include, no_ignore, tracked)
        request = ScanRequest(project.folder, options, rehash=rehash, trusts_watcher=True)
        with (
            session.working(progress, cancel, writes=True) as work,
            session.steady(project.folder, work),
            session.recording(request, work) as recording,
        ):
            root, rules = recording.scan.root, recording.store_notes()
            pause.point("snapshot.scanned")
            with recording.committing() as transaction:
                if tag is not None:
                    tags.set_tag(transaction, project, TagRecord(tag, root.id, rules), force=False)
                entry = log.append(
                    transaction, project, "snapshot", root.id, rules=rules, message=message, labels=labels
                )
        return Snapshot(
            id=root.id.hex(),
            entry=entry.number,
            project=project.name,
            files=root.files_below,
            bytes=root.size,
            read_files=recording.scan.read_files,
            stored_bytes=recording.ingest.stored_bytes,
            skipped=public_skipped(worth_telling(recording.scan.skipped)),
            watched=recording.scan.cache is not None and recording.scan.cache.was_narrowed,
        )

    def start_watcher(
        self,
        *,
        backend: Literal["inotify", "watchman"] | None = None,
        idle: timedelta = timedelta(hours=8),
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> WatcherInfo:
        """Starts a background process with which scans check only what changed, and waits until it is ready.

        It outlives this program, and ends when no scan has used it for `idle`. One that is running is kept,
        unless it has another `backend` or `idle`.
        """
        from snapstore.operations import watching

        with self._session.working(progress, cancel, writes=True) as work:
            return watching.start(self._session, self._project.folder, backend, idle.total_seconds(), work)

    def stop_watcher(self) -> None:
        from snapstore.operations import watching

        watching.stop(self._session, self._project.folder)

    def watcher(self) -> WatcherInfo:
        from snapstore.operations import watching

        return watching.describe(self._session, self._project.folder)

    def import_tree(
        self,
        file: StrPath | IO[bytes],
        *,
        strip_components: int = 0,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Imported:
        """Stores a bundle, or the whole of a tar, plain or compressed, and logs it."""
        from snapstore.operations import archives, import_tree

        annotation = import_tree.Annotation(message, tag, labels)
        annotation.check()
        session, incoming = self._session, archives.Incoming(file, strip_components)
        with (
            archives.spooled(incoming, session.objects.layout, Work(1, progress, cancel)) as spooled,
            session.working(progress, cancel, writes=True) as work,
        ):
            return import_tree.import_stream(session, self._project, spooled, annotation, work)

    def push(
        self,
        ref: StrPath,
        url: str,
        *,
        tag: str | None = None,
        endpoint: str | None = None,
        timeout: float = 120,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Transferred:
        """Sends what an `s3://` or `file://` remote lacks of a tree, and then moves the remote's `tag`.

        A `ref` that is a tag is the default for `tag`. `timeout` is the seconds that one request may take.
        """
        from snapstore.operations import sync

        address = sync.Address(url, endpoint, timeout)
        with self._session.working(progress, cancel, transfer=True) as work:
            return sync.push(self._session, self._project, ref, address, tag, work)

    def pull(
        self,
        ref: str,
        url: str,
        *,
        message: str = "",
        tag: str | None = None,
        force: bool = False,
        labels: Mapping[str, str] | None = None,
        endpoint: str | None = None,
        timeout: float = 120,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Transferred:
        """Fetches what the store lacks of a remote's tag or id, and logs it.

        `tag` is a name for it here. Moving a tag that exists needs `force`.
        """
        from snapstore.operations import import_tree, sync

        address, annotation = (
            sync.Address(url, endpoint, timeout),
            import_tree.Annotation(message, tag, labels, force),
        )
        annotation.check()
        with self._session.working(progress, cancel, transfer=True, writes=True) as work:
            return sync.pull(self._session, self._project, ref, address, annotation, work)

    def status(self, *, progress: ProgressCallback | None = None, cancel: Event | None = None) -> Diff:
        """The latest snapshot against the folder."""
        return self.diff("@:", progress=progress, cancel=cancel)

    def ignored(
        self,
        paths: Iterable[StrPath] = (),
        *,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> list[Ignored]:
        """What the rules leave out, at or below `paths`. An ignored folder stands for all that is in it."""
        from snapstore.operations.ignored import list_ignored

        with self._session.working(progress, cancel) as work:
            options = rule_options(exclude, include, no_ignore, tracked)
            return list_ignored(self._session, self._project.folder, paths, options, work)

    def copy_in(
        self,
        *,
        name: str | None = None,
        to: StrPath | None = None,
        source: StrPath | None = None,
        upload: bool = True,
        workspace: bool = True,
        fork: str | None = None,
        continue_run: str | None = None,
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
        """Starts a run: records its base and fills a workspace, in the store or in the empty folder `to`.

        The base is the project's folder, the ref `source`, or nothing without `upload`. `fork` starts from
        the result `RUN` or `RUN@N` and keeps that run's base. `continue_run` starts no new run: it merges
        the project's edits into the one of that name, and raises ConflictError unless they fit or
        `on_conflict` is `markers`.

        `deps` lends the ignored dependency folders, `git` a private repository, and `dev` both. `with_paths`
        are further ignored paths or patterns to lend. `setup` is a shell command that runs before the first
        command. `copy` is how the workspace is made; an `overlay` is no folder that other programs can open,
        and needs bubblewrap. None leaves each to the settings.

        The run's commands keep the options in `sandbox`. If that is given, a policy that cannot be enforced
        is refused now rather than by `execute`, and under bubblewrap lending needs no copy.
        """
        from snapstore.api.run import Run
        from snapstore.operations import copy_in, run_base

        naming.check_labels(labels)
        session, rules = self._session, rule_options(exclude, include, no_ignore)
        shape = {
            "dev": dev,
            "deps": deps,
            "git": git,
            "tracked": tracked,
            "setup": setup,
            "copy": copy,
            "isolation": isolation,
        }
        order = _order(sandbox, with_paths, to, shape)._replace(is_wanted=workspace, is_empty=not upload)
        if continue_run is None:
            request = copy_in.Request(run_base.Source(rules, source, upload), order, name, fork, labels)
            return Run(session, *copy_in.copy_in(session, self._project, request, progress, cancel))
        from snapstore.operations import follow_up

        if name not in (None, continue_run) or source is not None or fork is not None or not upload:
            message = "--continue takes no --name, --from, --fork or --no-upload"
            raise InputError(
                "usage",
                message,
                Hint(
                    "a fork starts a new run from another's result",
                    "`--fork NAME` starts a new run from another's result",
                ),
            )
        if "@" in continue_run:
            message = f"--continue takes a run's name, and {continue_run} is one of its trees"
            raise InputError(
                "usage",
                message,
                Hint(
                    "a fork of NAME@N goes on from an earlier result",
                    "`--fork NAME@N` goes on from an earlier result",
                ),
            )
        ref = self.run(continue_run)._ref
        going_on = follow_up.Request(rules, order, labels or {}, markers=on_conflict == "markers")
        return Run(session, ref, follow_up.continue_run(session, ref, going_on, progress, cancel))

    def preview_copy_in(
        self,
        *,
        name: str | None = None,
        to: StrPath | None = None,
        source: StrPath | None = None,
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
        """What `copy_in` would send. It starts no run and stores nothing of the project's folder."""
        from snapstore.operations import copy_in, run_base

        order = _order(sandbox, with_paths, to, {"dev": dev, "deps": deps, "git": git, "tracked": tracked})
        base = run_base.Source(rule_options(exclude, include, no_ignore), source, upload)
        with self._session.working(progress, cancel) as work:
            return copy_in.preview(
                self._session,
                self._project,
                copy_in.Request(base, order._replace(is_empty=not upload), name, fork),
                work,
            )

    def dev_answer(self) -> bool | None:
        """What `remember_dev_answer` was told. Only `snap run` acts on it."""
        with self._session.objects.database.reading() as transaction:
            return projects.load_project(transaction, self._project).wants_dev

    def remember_dev_answer(self, answer: bool) -> None:
        """Keeps the user's answer to whether this project's runs should get dependencies and Git."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            record = projects.load_project(transaction, self._project)
            record.wants_dev = answer
            projects.save_project(transaction, self._project, record)

    def policy(self, sandbox: "SandboxOptions | None" = None) -> "PolicyReport":
        """What a run with those options would enforce, with the layer that set each value."""
        from snapstore.operations import policies

        with os_errors():
            return policies.describe(self._session, self._project, policies.checked(sandbox))

    def trust(self, report: "PolicyReport") -> None:
        """Allows what `report` lists as untrusted, until the project's own settings change."""
        from snapstore.operations import policies

        with self._session.working():
            policies.add_trust(self._session, self._project, report)

    def check_policy(
        self,
        sandbox: "SandboxOptions | None" = None,
        *,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> list["PolicyCheck"]:
        """Tries what the policy forbids and allows, in real sandboxes. It holds if every check is `ok`."""
        from snapstore.operations import policies

        with os_errors():
            return policies.check(
                self._session, self._project, policies.checked(sandbox), Work(1, progress, cancel)
            )

    def run(self, name: str | None = None) -> "Run":
        """The run of that name, or else the latest."""
        from snapstore.api.run import Run

        with self._session.objects.database.reading() as transaction:
            record = projects.load_project(transaction, self._project)
            if not record.run_count and self.folder.is_relative_to(self._session.objects.layout.workspaces):
                hint = Hint(
                    "use the project's own folder",
                    "run `snap` in the project's folder, or name that with `-C DIR`",
                )
                raise InputError("unknown_run", "this is a workspace, which no run holds any longer", hint)
            name = record.last_run if name is None else name
            if name is None:
                hint = Hint(
                    "a copy-in starts one",
                    "`snap run` and `snap in` start one; `-C DIR` chooses another project",
                )
                raise InputError("unknown_run", f"the project {self.name} has no runs", hint)
            return Run(self._session, runs.load_named(transaction, self._project, name).ref(self._project))

    def runs(self, *, all: bool = False) -> "list[RunInfo]":
        """The runs that have a sandbox or staged changes, newest first. `all` adds the finished ones."""
        from snapstore.operations.run_info import describe

        with self._session.objects.database.reading() as transaction:
            records = runs.all_runs(transaction, self._project)
        return [describe(self._session, self._project, run) for run in records if all or run.is_active]

    def apply_between(
        self,
        old: StrPath,
        new: StrPath,
        *,
        paths: Iterable[StrPath] = (),
        merge: bool = False,
        on_conflict: "OnConflict" = "fail",
        allow_protected: bool = False,
        allow_links: bool = False,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Applies the change from one tree to another. It becomes a run, so that it can be undone."""
        from snapstore.operations import apply, write_plans

        options = write_plans.WriteOptions(dry_run, merge, on_conflict, allow_protected, paths, allow_links)
        with self._session.working(progress, cancel, writes=not dry_run) as work:
            return apply.apply_between(self._session, self._project, old, new, options, work)

    def restore(
        self,
        ref: StrPath,
        *,
        to: StrPath | None = None,
        paths: Iterable[StrPath] = (),
        expect: str | None = None,
        dry_run: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Restored:
        """Makes the project's folder, or `to`, match a tree. It logs the folder's state first.

        `expect` refuses unless that state is the `previous` which a dry run gave.
        """
        from snapstore.operations import restore

        folder, options = (
            None if to is None else canonical(to),
            rule_options(exclude, include, no_ignore, tracked),
        )
        with self._session.working(progress, cancel, writes=not dry_run) as work:
            return restore.restore(
                self._session, self._project, ref, folder, paths, options, expect, dry_run, work
            )

    def last_write(self) -> LogEntry | None:
        """The log entry of the newest apply or restore that has not been undone."""
        from snapstore.operations import undo

        record = undo.last_write(self._session, self._project)
        return None if record is None else public_log_entry(record)

    def undo_last(
        self,
        *,
        merge: bool = False,
        on_conflict: "OnConflict" = "fail",
        expect: int | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Reverses `last_write` and keeps later edits. `expect` refuses unless its entry has that number."""
        from snapstore.operations import undo, write_plans

        options = write_plans.WriteOptions(dry_run, merge, on_conflict)
        with self._session.working(progress, cancel, writes=not dry_run) as work:
            return undo.undo_last(self._session, self._project, expect, options, work)

    def interruption(self) -> InputError | None:
        """If an apply, undo or restore was cut short, the error with which the next would be refused."""
        journal = find_interrupted(self._session, self._project)
        return None if journal is None else interruption_error(journal)

    def recover(
        self,
        direction: Literal["apply", "undo"],
        *,
        skip_conflicts: bool = False,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied | None:
        """Ends a write that was cut short: with its change made, or taken back. None if there is none."""
        from snapstore.operations import recover, write_plans

        options = write_plans.WriteOptions(dry_run, on_conflict="skip" if skip_conflicts else "fail")
        with self._session.working(progress, cancel, writes=not dry_run) as work:
            return recover.recover(self._session, self._project, None, direction, options, work)


def _order(
    sandbox: "SandboxOptions | None",
    with_paths: Iterable[StrPath],
    to: StrPath | None,
    shape: Mapping[str, Any],
) -> "Order":
    from snapstore.operations.new_sandbox import Order
    from snapstore.sandbox import resolution
    from snapstore.sandbox.policy.schema import SandboxOptions

    words = [with_paths] if isinstance(with_paths, str | os.PathLike) else with_paths
    shaped = SandboxOptions(with_paths=[os.fspath(word) or "." for word in words], **shape)
    options = resolution.overlaid(sandbox or SandboxOptions(), shaped)
    return Order(options, has_command=sandbox is not None, to=None if to is None else canonical(to))
