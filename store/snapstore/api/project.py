"""A project: one folder, with its snapshots, tags and runs."""

import os
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import IO, TYPE_CHECKING, Literal

from snapstore.api.run_access import RunAccess
from snapstore.errors import InputError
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
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Snapshot:
        """Stores the folder's content and adds an entry to the log. Both are on the disk when it returns.

        `rehash` reads every file, instead of trusting the stat cache for those that look unchanged.
        """
        annotation = Annotation(message, tag, labels)
        annotation.check()
        options = rule_options(exclude, include, no_ignore, tracked)
        with self._session.working(progress, cancel) as work:
            return take_snapshot(self._session, self._project, options, annotation, work, rehash=rehash)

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
        from snapstore.operations import watching

        with self._session.working(progress, cancel) as work:
            return watching.start(self._session, self._project.folder, backend, idle.total_seconds(), work)

    def stop_watcher(self) -> None:
        """Stops the project's watcher, if one is running."""
        from snapstore.operations import watching

        watching.stop(self._session, self._project.folder)

    def watcher(self) -> WatcherInfo:
        """Reports the state of the project's watcher."""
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
        """Stores a bundle or an archive, and adds it to the log. Ignore files in it are not applied."""
        from snapstore.operations import archives, import_tree

        annotation = Annotation(message, tag, labels)
        annotation.check()
        session, incoming = self._session, archives.Incoming(file, strip_components)
        with (
            archives.spooled(incoming, session.objects.layout, Work(1, progress, cancel)) as spooled,
            session.working(progress, cancel) as work,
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
        """Uploads the parts of a tree that an `s3://` or `file://` remote lacks.

        It then points the remote's `tag` at the tree. If `ref` is a tag, `tag` defaults to it. `timeout`
        limits each request, in seconds.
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
        """Downloads the tree that a tag or an id names on a remote, and adds it to the log.

        `tag` gives the tree a tag in this project. Moving an existing tag needs `force`.
        """
        from snapstore.operations import sync

        address = sync.Address(url, endpoint, timeout)
        annotation = Annotation(message, tag, labels, force)
        annotation.check()
        with self._session.working(progress, cancel, transfer=True) as work:
            return sync.pull(self._session, self._project, ref, address, annotation, work)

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
        from snapstore.operations import apply, write_plans

        options = write_plans.WriteOptions(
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
            return apply.apply_between(self._session, self._project, old, new, options, work)

    def restore(
        self,
        ref: StrPath,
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
        from snapstore.operations import restore, write_plans

        folder = None if to is None else canonical(to)
        options = rule_options(exclude, include, no_ignore, tracked)
        with self._session.working(progress, cancel) as work:
            how = write_plans.WriteOptions(kind="restore", dry_run=dry_run, paths=paths, accept=accept)
            return restore.restore(self._session, self._project, ref, folder, options, expect, how, work)

    def last_write(self) -> LogEntry | None:
        """Returns the log entry of the newest apply, restore, revert or rewind that has not been undone."""
        from snapstore.operations import undo

        last = undo.last_write(self._session, self._project)
        return None if last is None else public_log_entry(last[1])

    def undo_last(
        self,
        *,
        merge: bool = False,
        on_conflict: "OnConflict" = "fail",
        accept: Collection[str] = (),
        expect: int | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied:
        """Reverses the write that `last_write` returns, and keeps later edits.

        `expect` is the number of that log entry. If the last write is now another, it raises ConflictError.
        """
        from snapstore.operations import undo, write_plans

        options = write_plans.WriteOptions(
            kind="undo", dry_run=dry_run, merge=merge, on_conflict=on_conflict, accept=accept
        )
        with self._session.working(progress, cancel) as work:
            return undo.undo_last(self._session, self._project, expect, options, work)

    def interruption(self) -> InputError | None:
        """Returns None, unless an apply, undo or restore was interrupted, for example by a crash.

        In that case it returns the error that further writes will raise until `recover` is called.
        """
        journal = find_interrupted(self._session, self._project)
        return None if journal is None else journal.error()

    def recover(
        self,
        direction: Literal["apply", "undo"],
        *,
        skip_conflicts: bool = False,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Applied | None:
        """Resolves an interrupted apply, undo or restore. Returns None if there is none.

        The direction `apply` leaves the folder with the change made, and `undo` leaves it without. Files that
        were edited since the interruption raise ConflictError, or stay as they are with `skip_conflicts`.
        """
        from snapstore.operations import recover, write_plans

        if direction not in ("apply", "undo"):
            message = f"'{direction}' is not a direction for recovering an interrupted write"
            raise InputError("usage", message, "use apply or undo")
        options = write_plans.WriteOptions(
            kind=direction, dry_run=dry_run, on_conflict="skip" if skip_conflicts else "fail"
        )
        with self._session.working(progress, cancel) as work:
            return recover.recover(self._session, self._project, None, options, work)
