"""Keeps the checkpoints of all projects within the user's limits on their size and age."""

import fcntl
import time
from itertools import pairwise, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import operations, quantities
from snapstore.history import (
    checkpoints,
    housekeeping,
    log,
    notebook,
    projects,
    roots,
    tags,
    writes,
)
from snapstore.history.evidence import Look
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.objects.locks import open_lock, try_lock
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.reachable import Reachable, Root
from snapstore.objects.transaction import Transaction
from snapstore.operations.checkpoints.timeline import Stretch, Timeline
from snapstore.sandbox.policy.loading import checkpoint_settings
from snapstore.session import Session
from snapstore.work import Work

# A trim walks the whole store. To keep trims rare, each goes well below the size limit, and the age limit
# may be passed by a little.
_SHARE_LEFT_AFTER_TRIM = 0.75
_MOST_OVERDUE_NS = 86_400 * 10**9
# What an entry and the index of its new objects take in the database, its pack and `records`, as measured.
_BYTES_BESIDE_CONTENT = 4096


class _Step(NamedTuple):
    entry: LogRecord
    by: str | None
    """`agent` or `user`, if all of its changes are surely the latest turn's, or the user's."""


class _Checkpoints(NamedTuple):
    """The checkpoints of one project, sorted by whether a trim may drop them."""

    droppable: list[LogRecord]
    kept: list[Root]
    """All else that the project refers to."""
    latest_steps: list[_Step]
    """The entries since the latest turn began, oldest first."""


def charge(transaction: Transaction, entry: LogRecord, stored_bytes: int) -> None:
    """Keeps the running totals by which `trim_if_due` decides."""
    notes = housekeeping.load(transaction)
    notes.checkpoint_bytes += stored_bytes + _BYTES_BESIDE_CONTENT
    notes.oldest_checkpoint_ns = notes.oldest_checkpoint_ns or entry.time_ns
    housekeeping.save(transaction, notes)


def trim_if_due(session: Session, waiting: Work) -> int:
    """Returns how many checkpoints it has dropped."""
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
        notebook.remove_older(objects.layout, now - max(max_age_ns, _MOST_OVERDUE_NS))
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
        known = list(projects.all_projects(transaction))
    found = {
        project: _survey(objects, project, 0 if project.key == in_use.key else too_old) for project in known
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


def _survey(objects: ObjectStore, project: ProjectRef, abandoned_before_ns: int) -> _Checkpoints:
    with objects.database.reading() as transaction:
        entries = list(log.newest_first(transaction, project))
    recorded = list(checkpoints.among(entries))
    spared: set[int | None] = set()
    latest_steps: list[_Step] = []
    if recorded and recorded[0].time_ns >= abandoned_before_ns:
        spared, latest_steps = _of_latest_turn(objects, project)
        spared.add(recorded[0].number)
    with objects.database.reading() as transaction:
        tagged = {tag.tree for tag in tags.all_tags(transaction, project)}
        # Without the entry before it, what a lasting entry changed could be neither shown nor reverted.
        lasting = (e for e in entries if e.kind == "snapshot" and (e.follows is None or e.tree in tagged))
        spared |= {before.number for e in lasting if (before := log.predecessor(transaction, project, e))}
        droppable = [entry for entry in recorded if entry.number not in spared and entry.tree not in tagged]
        numbers = {entry.number for entry in droppable}
        kept = [
            *(roots.entry_root(entry) for entry in entries if entry.number not in numbers),
            *(roots.run_root(transaction, run) for run in RunHistory.every(transaction, project)),
            *map(roots.write_root, writes.newest_first(transaction, project)),
            *roots.fixed_roots(transaction, project),
        ]
    return _Checkpoints(droppable, kept, latest_steps)


def _of_latest_turn(objects: ObjectStore, project: ProjectRef) -> tuple[set[int | None], list[_Step]]:
    """The entries without which it could not be rewound, and all since it began, oldest first."""
    from snapstore.operations.checkpoints.rewind import StandingTurns

    timeline = Timeline(objects, project)
    standing = StandingTurns(timeline)
    if (turn := standing.last_to_write()) is None:
        return set(), []
    # A hole after the turn's last change could not be told from a forgotten rest of it.
    during = [each for each in timeline.stretches if timeline.beginnings[turn] <= each.after.time_ns]

    def sole_author(stretch: Stretch) -> str | None:
        if stretch.before is None or stretch.after.follows is None:
            return None
        if timeline.author_of(stretch) == "user":
            return "user"
        is_standing = checkpoints.turn_of(stretch.after) == turn and turn in timeline.standing_turns(stretch)
        is_alone = all(change.turns == {turn: ""} for change in timeline.changes(stretch))
        return "agent" if is_standing and is_alone else None

    steps = [_Step(stretch.after, sole_author(stretch)) for stretch in during]
    needed = {entry.number for each in during for entry in (each.before, each.after) if entry}
    inner = {one.entry.number for one, next in pairwise(steps) if one.by and one.by == next.by}
    return {*(needed - inner)}, steps


def _bridge(transaction: Transaction, project: ProjectRef, steps: list[_Step], dropped: set[int]) -> None:
    """Makes each step that remains cover the changes and the evidence of the dropped steps before it."""
    covered: list[LogRecord] = []
    for step, by in steps:
        covered.append(step)
        if step.number in dropped:
            continue
        if by and len(covered) > 1:
            labels = {name: value for name, value in step.labels.items() if name != "recorded"}
            bridged = replace(
                step,
                follows=covered[0].follows,
                labels=labels | {"by": by},
                evidence=[
                    replace(record, entry=each.number)
                    if isinstance(record, Look) and record is each.evidence[-1] and each is not step
                    else record
                    for each in covered
                    for record in each.evidence
                ],
                is_bridged=True,
                moved_in={path: id for each in covered for path, id in each.moved_in.items()},
            )
            log.rewrite(transaction, project, bridged)
        covered = []
