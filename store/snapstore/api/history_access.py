"""The methods of a Project that work on its log, tags and checkpoints."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import islice
from threading import Event
from typing import TYPE_CHECKING

from snapstore.api.tree_access import TreeAccess
from snapstore.compare.tree_diff import PathFilter
from snapstore.errors import InputError, os_errors
from snapstore.history import naming, refs, tags
from snapstore.history.projects import ProjectRef
from snapstore.history.tags import TagRecord
from snapstore.operations import log_changes, sources
from snapstore.results.snapshots import Checkpoint, LogEntry, Shown
from snapstore.results.writes import Reverted
from snapstore.session import Session, StrPath
from snapstore.work import ProgressCallback, Work

if TYPE_CHECKING:
    from snapstore.operations.checkpoint import TurnEvent
    from snapstore.operations.write_plans import OnConflict
    from snapstore.results.upkeep import Forgotten


class HistoryAccess(TreeAccess):
    def __init__(self, session: Session, project: ProjectRef) -> None:
        super().__init__(session._replace(project=project))
        self._project = project

    def log(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        before: int | None = None,
        paths: Iterable[StrPath] = (),
    ) -> list[LogEntry]:
        """Returns the log entries, newest first.

        `labels` keeps the entries that have all of those labels, `before` the entries with a lower number,
        and `paths` the entries that changed something at or below one of those paths.
        """
        _check_page(limit, before)
        if paths:
            return [
                each.entry for each in self.changes(labels=labels, limit=limit, before=before, paths=paths)
            ]
        listed = log_changes.entries(self._session, self._project, labels, before)
        return [entry for _, entry in islice(listed, limit)]

    def changes(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        before: int | None = None,
        paths: Iterable[StrPath] = (),
        renames: bool = False,
    ) -> Iterator[Shown]:
        """As `log`, but lazily yields each entry together with its diff."""
        _check_page(limit, before)
        session, only = self._session, PathFilter(refs.normalize_paths(paths))
        listed = log_changes.entries(session, self._project, labels, before)
        return islice(log_changes.changes(session, self._project, listed, only, renames=renames), limit)

    def show(self, ref: str | None = None, *, paths: Iterable[StrPath] = (), renames: bool = False) -> Shown:
        """Returns a log entry, by default the latest, together with its diff."""
        with self._session.working():
            return log_changes.show(self._session, self._project, ref, paths, renames=renames)

    def tags(self) -> dict[str, str]:
        """Maps the name of each tag to its tree id."""
        with self._session.objects.database.reading() as transaction:
            return {tag.name: tag.tree.hex() for tag in tags.all_tags(transaction, self._project)}

    def tag(self, name: str, ref: StrPath = "@:", *, force: bool = False) -> str:
        """Tags a tree, by default the latest snapshot, and returns its id. Moving a tag needs `force`."""
        naming.check_name(name, "tag")
        session = self._session
        with session.working() as work:
            tree = sources.complete(session, ref, work)
            sources.require_stored(session, tree)
            rules = None if tree.sub_path else refs.rules_of(session.objects, self._project, tree)
            with session.objects.database.writing() as transaction:
                tags.set_tag(transaction, self._project, TagRecord(name, tree.entry.id, rules), force=force)
        return tree.entry.id.hex()

    def delete_tag(self, name: str) -> str:
        """Deletes a tag, and returns the id that it named."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            return tags.delete_tag(transaction, self._project, name).tree.hex()

    def checkpoint(
        self,
        event: "TurnEvent",
        *,
        agent: str,
        conversation: str,
        turn: str = "",
        tool: str = "",
        message: str = "",
        deadline: float = math.inf,
        on_late: Callable[[], object] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Checkpoint | None:
        """Records the folder after a step of a coding agent, if anything has changed.

        The changes count as the user's if `event` is `turn_start`, and as the agent's if it is `tool` or
        `turn_end`.

        `deadline` is the `time.time()` at which the caller lets the agent continue, even if this call has not
        returned. A scan that ends after it may mix the agent's changes with the user's, so its entry is
        marked as partly recorded.

        With a `deadline`, the call does not keep the agent waiting behind an overdue checkpoint: it calls
        `on_late`, and then waits for its turn. If another call is already waiting, it returns None instead,
        because that call will record the same changes.
        """
        from snapstore.operations import checkpoint

        step = checkpoint.Step(event, agent, conversation, turn, tool, message)
        return checkpoint.take(
            self._session, self._project, step, deadline, on_late or (lambda: None), Work(1, progress, cancel)
        )

    def trim_checkpoints(
        self, *, progress: ProgressCallback | None = None, cancel: Event | None = None
    ) -> int:
        """Deletes the store's oldest checkpoints if they exceed the limits in the `[checkpoints]` settings.

        Returns how many it deleted. It costs almost nothing while the checkpoints are within the limits.
        """
        from snapstore.operations import checkpoint_budget

        with os_errors(), Work(self._session.jobs, progress, cancel) as work:
            budget = checkpoint_budget.from_settings()
            return checkpoint_budget.trim_if_due(self._session, self._project, budget, work)

    def revert(
        self,
        ref: str,
        *,
        paths: Iterable[StrPath] = (),
        merge: bool = True,
        on_conflict: "OnConflict" = "fail",
        accept: Collection[str] = (),
        expect: str | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Reverted:
        """Reverses the changes of one snapshot or checkpoint in the folder, and keeps later edits.

        To write exactly what a dry run showed, pass its `result` as `expect`; any other outcome then raises
        ConflictError. `undo_last` reverses a revert.
        """
        from snapstore.operations import revert, write_plans

        options = write_plans.WriteOptions(
            kind="revert", dry_run=dry_run, merge=merge, on_conflict=on_conflict, accept=accept, paths=paths
        )
        choose = partial(revert.entry_to_revert, self._session, self._project, ref)
        with self._session.working(progress, cancel) as work:
            return revert.take_back(self._session, self._project, choose, expect, options, work)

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

        Turns that changed nothing are not counted. `conversation` is an id or a prefix of one, and defaults
        to the conversation that changed something last. The other arguments are those of `revert`.
        """
        from snapstore.operations import revert, rewind, write_plans

        options = write_plans.WriteOptions(
            kind="rewind", dry_run=dry_run, merge=merge, on_conflict=on_conflict, accept=accept, paths=paths
        )
        with self._session.working(progress, cancel) as work:
            choose = partial(rewind.steps_to_rewind, self._session, self._project, turns, conversation, work)
            return revert.take_back(self._session, self._project, choose, expect, options, work)

    def forget(
        self,
        refs: Iterable[str] = (),
        *,
        entries: Iterable[int] = (),
        keep_last: int | None = None,
        older_than: timedelta | None = None,
        max_size: int | None = None,
        labels: Mapping[str, str] | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Forgotten":
        """Removes log entries and finished runs from the history. `Store.gc` then frees their space.

        `refs` and `entries` name what to remove. `keep_last`, `older_than`, `max_size` and `labels` are
        retention rules, which remove an entry only if every given rule allows it.

        Tags, unapplied work and runs that hold a sandbox are never removed. The latest snapshot and the
        latest undo and restore points are removed only if they are named.
        """
        from snapstore.history.retention import Criteria
        from snapstore.operations import forget

        if min(keep_last or 0, max_size or 0, older_than.total_seconds() if older_than else 0) < 0:
            raise InputError(
                "usage", "keep_last, older_than and max_size cannot be negative", "give 0 or more"
            )
        before = None if older_than is None else time.time_ns() - int(older_than.total_seconds() * 1e9)
        criteria = Criteria(keep_last, before, max_size, dict(labels or {}))
        words = [refs] if isinstance(refs, str) else list(refs)
        with self._session.working(progress, cancel) as work:
            return forget.forget(
                self._session.objects, self._project, words, entries, criteria, dry_run, work
            )


def _check_page(limit: int | None, before: int | None) -> None:
    if min(limit or 0, before or 0) < 0:
        raise InputError("usage", "limit and before cannot be negative", "give 0 or more")
