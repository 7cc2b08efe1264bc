"""Lists, forgets and collects the history of a remote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

from snapstore.errors import InputError
from snapstore.history import naming, retention
from snapstore.history.log import LogRecord
from snapstore.history.retention import Criteria
from snapstore.objects.paths import printable
from snapstore.operations.exchange import remote_access
from snapstore.operations.upkeep.forget import checked_criteria
from snapstore.remedies import use, use_option
from snapstore.results.remotes import RemoteCollected, RemoteEntry, RemoteForgotten
from snapstore.results.snapshots import public_time
from snapstore.results.writes import ConflictError
from snapstore.transfer.remotes import collector
from snapstore.transfer.remotes.catalog import Catalog
from snapstore.transfer.remotes.live_objects import LiveObjects
from snapstore.transfer.remotes.records import Change, History
from snapstore.work import Work


def entries(history: History, labels: Mapping[str, str] | None) -> Iterator[RemoteEntry]:
    """Newest first."""
    names: dict[bytes, list[str]] = defaultdict(list)
    for name, tag in sorted(history.tags.items(), key=lambda item: item[0]):
        names[tag.tree].append(name)
    for entry in reversed(history.entries.values()):
        if naming.has_labels(entry.labels, labels):
            yield RemoteEntry(
                entry=entry.number,
                id=entry.tree.hex(),
                time=public_time(entry.time_ns or 0),
                message=entry.message,
                labels=entry.labels,
                base=entry.base.hex() if entry.base else None,
                tags=tuple(names[entry.tree]),
                recorded=None if entry.recorded_ns is None else public_time(entry.recorded_ns),
            )


class ForgetRequest(NamedTuple):
    words: list[str]
    tags: list[str]
    keep_last: int | None
    older_than: timedelta | None
    max_size: int | None
    labels: Mapping[str, str] | None


def forget(catalog: Catalog, request: ForgetRequest, dry_run: bool, work: Work) -> RemoteForgotten:
    """It chooses once, so that what is pushed meanwhile stays, and so does a tag that has moved."""
    criteria = checked_criteria(request.keep_last, request.older_than, request.max_size, request.labels)
    if not (request.words or request.tags or criteria.is_given):
        raise InputError("usage", "say what to forget", use_option("is a rule", keep_last=100))
    history, url = catalog.load_whole(), catalog.connection.url
    tags = {
        name: history.tags[name].tree for name in (_stored_name(history, each, url) for each in request.tags)
    }
    named = _named(history, request.words, tags, url)
    if request.older_than is not None:
        age_ns = int(request.older_than.total_seconds() * 1e9)
        criteria = criteria._replace(before_ns=catalog.connection.now_ns() - age_ns)
    dropped = _to_drop(catalog, named, tags, criteria, work)

    def change(history: History) -> Change | None:
        if moved := [name for name, tree in tags.items() if history.tagged(name) not in (None, tree)]:
            message = f"a push has just moved the tag {printable(moved[0])}; nothing was forgotten"
            raise ConflictError("tag_moved", message, use("Remote.log", "shows that push"))
        return Change(forgotten=sorted(dropped), tags=dict.fromkeys(tags))

    if (dropped or tags) and not dry_run:
        if catalog.is_format_1:
            # Its entries have no lasting numbers before the upgrade.
            catalog.load_to_write(work)
            return forget(catalog, request, dry_run, work)
        catalog.commit(change, work)
    return RemoteForgotten(tuple(sorted(dropped)), tuple(tags), dry_run)


def _stored_name(history: History, tag: str, url: str) -> str:
    naming.check_text(tag, "tag")
    if (name := history.stored_name(tag)) is None:
        raise InputError(
            "unknown_ref", f"{url} has no tag {printable(tag[:200])}", use("Remote.tags", "lists them")
        )
    return name


def _named(history: History, words: Iterable[str], deleted_tags: Mapping[str, bytes], url: str) -> set[int]:
    found = [remote_access.find(history, word, url) for word in words]
    trees = {each.tree for each in found if each.entry is None}
    for name, tag in history.tags.items():
        if tag.tree in trees and name not in deleted_tags:
            message = (
                f"the tag {printable(name)} keeps {tag.tree.hex()[:12]} on the remote; nothing was forgotten"
            )
            raise InputError("tag_exists", message, use_option("deletes that tag too", tags=[name]))
    numbers = {each.entry for each in found if each.entry is not None}
    return numbers | {entry.number for entry in history.entries.values() if entry.tree in trees}


def _to_drop(
    catalog: Catalog, named: set[int], deleted_tags: Mapping[str, bytes], criteria: Criteria, work: Work
) -> set[int]:
    history = catalog.history
    tagged = {tag.tree for name, tag in history.tags.items() if name not in deleted_tags}
    # It tells whoever pulls the tag what that tree is.
    newest = {each.tree: each.number for each in history.entries.values() if each.number not in named}
    describing = {newest[tree] for tree in tagged if tree in newest}

    def fitting(kept: list[LogRecord], candidates: list[LogRecord]) -> int:
        live = LiveObjects(catalog.connection, history, work)
        live.size_with([*tagged, *(entry.tree for entry in kept)])
        too_many = (
            n for n, each in enumerate(candidates) if live.size_with([each.tree]) > (criteria.max_size or 0)
        )
        return next(too_many, len(candidates))

    records = [
        LogRecord(entry.number, "snapshot", entry.tree, entry.time_ns or 0, labels=entry.labels)
        for entry in reversed(history.entries.values())
    ]
    return (
        retention.entries_to_drop(retention.History(records, {}, set(), []), named, criteria, fitting)
        - describing
    )


def collect(catalog: Catalog, grace: timedelta, dry_run: bool, work: Work) -> RemoteCollected:
    if grace < timedelta(0):
        raise InputError("usage", "the grace period cannot be negative", "give 0 or more")
    done = collector.collect(catalog, int(grace.total_seconds() * 1e9), dry_run, work)
    return RemoteCollected(
        freed_bytes=max(0, sum(done.deleted.values()) - sum(done.written.values())),
        deleted_packs=len(done.deleted),
        packs=len(done.kept),
        bytes=sum(done.kept.values()),
        unfinished_bytes=done.waiting_bytes,
        complete=done.is_complete,
        dry_run=dry_run,
    )
