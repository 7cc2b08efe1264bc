"""What each log entry changed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from snapstore.compare.tree_diff import PathFilter
from snapstore.history import checkpoints, log, naming, refs, tags, writes
from snapstore.history.log import LogRecord
from snapstore.objects import trees
from snapstore.objects.exact import plain_root
from snapstore.operations.snapshots import sources
from snapstore.results.diff import Diff, TreeView, path_filter
from snapstore.results.snapshots import LogEntry, Shown, public_log_entry
from snapstore.session import Session, StrPath

_ENTRIES_AT_ONCE = 100
# The start of a tool is noted in an earlier entry than its changes, if other tools ran meanwhile.
_ENTRIES_OF_CONTEXT = 100


class _Authors:
    """Reads only as much of the evidence as the listed entries need."""

    def __init__(self, session: Session) -> None:
        self._session, self._reach, self._since = session, _ENTRIES_OF_CONTEXT, math.inf

    @cached_property
    def _reverted(self) -> set[int]:
        with self._session.objects.database.reading() as transaction:
            of_no_run = writes.family_prefix(self._session.require_project(), 0)
            found = [write for _, write in transaction.records(of_no_run, writes.Write)]
        return {number for write in writes.standing(reversed(found)) for number in write.taken_back}

    def judged(self, record: LogRecord, entry: LogEntry) -> LogEntry:
        from snapstore.operations.checkpoints.timeline import Timeline

        if record.follows is None:
            is_reverted = record.kind == "snapshot" and record.number in self._reverted
            return replace(entry, rewound=True) if is_reverted else entry
        with self._session.working():
            if self._since > max(0, min(record.number - _ENTRIES_OF_CONTEXT, record.follows or math.inf)):
                self._reach *= 2
                self._since = max(0, (record.follows or record.number) - self._reach)
                self._timeline = Timeline(self._session.objects, self._session.require_project(), self._since)
                self._stretches = {stretch.after.number: stretch for stretch in self._timeline.stretches}
            stretch = self._stretches.get(record.number)
            author = "unknown" if stretch is None else self._timeline.author_of(stretch)
            turn = None if stretch is None else self._timeline.turn_of(stretch)
        if whole := self._timeline.joined.get(checkpoints.turn_of(record)):
            entry = replace(entry, labels={**entry.labels, "turn": whole.id})
        return replace(
            entry,
            author=author,
            rewound=record.number in self._timeline.taken_back,
            turn=None if turn is None else self._timeline.described[turn],
        )


def entries(
    session: Session, labels: Mapping[str, str] | None, before: int | None
) -> Iterator[tuple[LogRecord, LogEntry]]:
    """Newest first. It reads in short transactions, since the caller may be waiting for a pager."""
    project, names = session.require_project(), _tags_by_tree(session)
    judge = _Authors(session)
    while True:
        with session.objects.database.reading() as transaction:
            batch = list(islice(log.newest_first(transaction, project, before), _ENTRIES_AT_ONCE))
        if not batch:
            return
        for record in batch:
            if naming.has_labels(record.labels, labels):
                yield record, judge.judged(record, public_log_entry(record, names.get(record.tree, ())))
        before = batch[-1].number


def changes(
    session: Session, listed: Iterable[tuple[LogRecord, LogEntry]], only: PathFilter, renames: bool
) -> Iterator[Shown]:
    """With a filter, only the entries that changed those paths."""
    for record, entry in listed:
        with session.working():
            old, new, since = _sides(session, record)
            diff = Diff(old, new, only, renames=renames)
            is_wanted = not only.paths or bool(diff)
        if is_wanted:
            yield Shown(entry, diff, since)


def show(session: Session, ref: str | None, paths: Iterable[StrPath], renames: bool) -> Shown:
    record = refs.entry_of(session.objects, session.require_project(), ref)
    entry = public_log_entry(record, _tags_by_tree(session).get(record.tree, ()))
    old, new, since = _sides(session, record)
    return Shown(
        _Authors(session).judged(record, entry),
        Diff(old, new, path_filter(paths, old, new), renames=renames),
        since,
    )


def _sides(session: Session, record: LogRecord) -> tuple[TreeView, TreeView, int | None]:
    """The tree before the entry, the entry's own tree, and the number of the entry that holds the first."""
    objects, project = session.objects, session.require_project()
    with objects.database.reading() as transaction:
        earlier = log.predecessor(transaction, project, record)
        before = earlier.tree if earlier else log.tree_before(transaction, project, record)
    old = sources.stored_view(session, trees.EMPTY_ROOT if before is None else plain_root(objects, before))
    return (
        old,
        sources.stored_view(session, plain_root(objects, record.tree)),
        earlier.number if earlier else None,
    )


def _tags_by_tree(session: Session) -> dict[bytes, list[str]]:
    names = defaultdict(list)
    with session.objects.database.reading() as transaction:
        for tag in tags.all_tags(transaction, session.require_project()):
            names[tag.tree].append(tag.name)
    return names
