"""A project: one folder, with its snapshots, tags and runs."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import IO, TYPE_CHECKING, Literal

from snapstore.api.run_access import RunAccess
from snapstore.errors import InputError
from snapstore.folder.write.journal import interruption_error
from snapstore.operations.annotation import Annotation
from snapstore.operations.interrupted import find_interrupted
from snapstore.operations.snapshot import take_snapshot
from snapstore.results.diff import Diff
from snapstore.results.entries import Ignored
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

# Most operations are imported where they are used, so that a snapshot does not wait for them to load.
if TYPE_CHECKING:
    from snapstore.operations.write_plans import OnConflict


class Project(RunAccess):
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
        annotation = Annotation(message, tag, labels)
        annotation.check()
        options = rule_options(exclude, include, no_ignore, tracked)
        with self._session.working(progress, cancel, writes=True) as work:
            return take_snapshot(self._session, self._project, options, annotation, work, rehash=rehash)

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

        annotation = Annotation(message, tag, labels)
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
        from snapstore.operations import sync

        address = sync.Address(url, endpoint, timeout)
        annotation = Annotation(message, tag, labels, force)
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

        folder = None if to is None else canonical(to)
        options = rule_options(exclude, include, no_ignore, tracked)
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
