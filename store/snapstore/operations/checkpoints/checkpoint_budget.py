"""Keeps the checkpoints of all projects within the user's limits on their size and age."""

import fcntl
import time
from itertools import pairwise, takewhile
from typing import NamedTuple

from snapstore import operations, quantities
from snapstore.history import (
    checkpoints,
    housekeeping,
    log,
    open_turns,
    projects,
    roots,
    tags,
    writes,
)
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.objects.locks import open_lock, try_lock
from snapstore.objects.reachable import Reachable, Root
from snapstore.objects.transaction import Transaction
from snapstore.session import Session
from snapstore.work import Work

# A trim walks the whole store. To keep trims rare, each goes well below the size limit, and the age limit
# may be passed by a little.
_SHARE_LEFT_AFTER_TRIM = 0.75
_MOST_OVERDUE_NS = 86_400 * 10**9
# What an entry and the index of its new objects take in the database, its pack and `records`, as measured.
_BYTES_BESIDE_CONTENT = 4096


class _Checkpoints(NamedTuple):
    """The checkpoints of one project, sorted by whether a trim may drop them."""

    droppable: list[LogRecord]
    kept: list[Root]
    """All else that the project refers to."""
    latest_steps: list[LogRecord]
    """The unbroken end of the latest turn, newest first."""


def charge(transaction: Transaction, entry: LogRecord, stored_bytes: int) -> None:
    """Keeps the running totals by which `trim_if_due` decides."""
    notes = housekeeping.load(transaction)
    notes.checkpoint_bytes += stored_bytes + _BYTES_BESIDE_CONTENT
    notes.oldest_checkpoint_ns = notes.oldest_checkpoint_ns or entry.time_ns
    housekeeping.save(transaction, notes)


def trim_if_due(session: Session, waiting: Work) -> int:
    """Returns how many checkpoints it has dropped."""
    from snapstore.sandbox.policy.loading import checkpoint_settings

    objects, limits, now = session.objects, checkpoint_settings(), time.time_ns()
    max_age_ns = int(quantities.parse_duration(limits.max_age).total_seconds() * 1e9)
    max_size = quantities.parse_size(limits.max_size)
    with objects.database.reading() as transaction:
        before = housekeeping.load(transaction)
    overdue = now - max_age_ns - min(max_age_ns // 10, _MOST_OVERDUE_NS)
    if before.checkpoint_bytes <= max_size and not 0 < before.oldest_checkpoint_ns < overdue:
        return 0
    with open(open_lock(objects.layout.lock("checkpoint-budget")), "rb") as lock:
        if not try_lock(lock.fileno(), fcntl.LOCK_EX):
            return 0
        with session.working(waiting.progress, waiting.cancel) as work:
            dropped, size, oldest_ns = _trim(session, max_size, now - max_age_ns, now, work)
        open_turns.remove_older(objects.layout, now - max(max_age_ns, _MOST_OVERDUE_NS))
        # If others keep the store busy, the totals stay as they are, and a later call tries again.
        if operations.space.collect_content_when_idle(session, waiting):
            with session.working(), objects.database.writing() as transaction:
                notes = housekeeping.load(transaction)
                notes.checkpoint_bytes += size - before.checkpoint_bytes
                notes.oldest_checkpoint_ns = oldest_ns
                housekeeping.save(transaction, notes)
    return dropped


def _trim(session: Session, max_size: int, too_old: int, now: int, work: Work) -> tuple[int, int, int]:
    """Returns how many it has dropped, the size of the rest, and the time of the oldest that may go next."""
    objects, in_use = session.objects, session.require_project()
    with objects.database.reading() as transaction:
        found = {
            project: _survey(transaction, project, 0 if project.key == in_use.key else too_old)
            for project in projects.all_projects(transaction)
        }
    work.begin("walking")
    reachable = Reachable(objects, work)
    fixed_size = reachable.size_with(root for each in found.values() for root in each.kept)
    candidates = [(entry, project) for project, each in found.items() for entry in each.droppable]
    candidates.sort(key=lambda item: item[0].time_ns, reverse=True)
    fitting, size, oldest_ns = 0, 0, now
    for entry, _ in takewhile(lambda item: item[0].time_ns >= too_old, candidates):
        content = reachable.size_with([roots.entry_root(entry)]) - fixed_size
        size_with_it = content + (fitting + 1) * _BYTES_BESIDE_CONTENT
        if size_with_it > max_size * _SHARE_LEFT_AFTER_TRIM:
            break
        fitting, size, oldest_ns = fitting + 1, size_with_it, entry.time_ns
    for project, each in found.items():
        if numbers := {entry.number for entry, owner in candidates[fitting:] if owner == project}:
            with objects.database.writing() as transaction:
                _bridge(transaction, project, each.latest_steps, numbers)
            operations.forget.drop_entries(objects, project, numbers, work)
    return len(candidates) - fitting, size, oldest_ns


def _survey(transaction: Transaction, project: ProjectRef, abandoned_before_ns: int) -> _Checkpoints:
    """Keeps the first and last state of the latest turn, so that it can be rewound whatever its size."""
    entries = list(log.newest_first(transaction, project))
    recorded = list(checkpoints.among(entries))
    unbroken = takewhile(lambda pair: checkpoints.continues(*pair), pairwise(recorded))
    latest_steps = recorded[:1] + [earlier for _, earlier in unbroken]
    spared: set[int | None] = set()
    if recorded and recorded[0].time_ns >= abandoned_before_ns:
        spared = {recorded[0].number}
        if recorded[0].labels["by"] == "agent":
            spared.add(latest_steps[-1].follows)
    tagged = {tag.tree for tag in tags.all_tags(transaction, project)}
    # Without the entry before it, what a lasting entry changed could be neither shown nor reverted.
    lasting = (e for e in entries if e.kind == "snapshot" and (e.follows is None or e.tree in tagged))
    spared |= {before.number for entry in lasting if (before := log.predecessor(transaction, project, entry))}
    droppable = [entry for entry in recorded if entry.number not in spared and entry.tree not in tagged]
    numbers = {entry.number for entry in droppable}
    kept = [
        *(roots.entry_root(entry) for entry in entries if entry.number not in numbers),
        *map(roots.run_root, RunHistory.every(transaction, project)),
        *map(roots.write_root, writes.newest_first(transaction, project)),
        *roots.fixed_roots(transaction, project),
    ]
    return _Checkpoints(droppable, kept, latest_steps)


def _bridge(transaction: Transaction, project: ProjectRef, steps: list[LogRecord], dropped: set[int]) -> None:
    """Relinks the steps that remain, so that each also covers the changes of the dropped steps before it."""
    follows = steps[-1].follows
    for step in reversed(steps):
        if step.number not in dropped:
            if step.follows != follows:
                log.relink(transaction, project, step, follows)
            follows = step.number
