"""`forget`: drops log entries and finished runs. The space comes back with the next `gc`."""

import os
import time
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import takewhile

from snapstore import pause
from snapstore.errors import InputError
from snapstore.history import (
    comments,
    family,
    housekeeping,
    journals,
    log,
    projects,
    refs,
    retention,
    roots,
    runs,
    writes,
)
from snapstore.history.log import LogRecord
from snapstore.history.naming import looks_like_id
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import needed_runs
from snapstore.history.retention import Criteria, History
from snapstore.history.run_history import RunHistory
from snapstore.history.run_output import RunOutput
from snapstore.objects import record_upkeep, reserve
from snapstore.objects.gc import delete_keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.reachable import Reachable, Root
from snapstore.objects.transaction import Transaction
from snapstore.remedies import use, use_option
from snapstore.results.upkeep import Forgotten
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.run_home import RunHome


def checked_criteria(
    keep_last: int | None,
    older_than: timedelta | None,
    max_size: int | None,
    labels: Mapping[str, str] | None,
) -> Criteria:
    if min(keep_last or 0, max_size or 0, older_than.total_seconds() if older_than else 0) < 0:
        raise InputError("usage", "keep_last, older_than and max_size cannot be negative", "give 0 or more")
    before = None if older_than is None else time.time_ns() - int(older_than.total_seconds() * 1e9)
    return Criteria(keep_last, before, max_size, dict(labels or {}))


def forget(
    session: Session, words: list[str], numbers: Iterable[int], criteria: Criteria, dry_run: bool, work: Work
) -> Forgotten:
    forgotten = drop(session, words, numbers, criteria, dry_run, work)
    if not dry_run:
        compact_after(session.objects, [forgotten])
    return forgotten


def compact_after(objects: ObjectStore, forgotten: Iterable[Forgotten]) -> None:
    """It rewrites the records of the whole store, so a call for many histories does it once."""
    if any(each.entries or each.runs for each in forgotten):
        with reserve.available(objects.layout):
            record_upkeep.compact(objects)


def drop(
    session: Session, words: list[str], numbers: Iterable[int], criteria: Criteria, dry_run: bool, work: Work
) -> Forgotten:
    objects, project = session.objects, session.require_project()
    with objects.database.reading() as transaction:
        history = _load_history(objects, transaction, project)
        run_roots = {
            run.name: roots.run_root(transaction, run) for run in RunHistory.every(transaction, project)
        }
        write_roots = {write.entry: roots.write_root(write) for write in history.undoable}
        fixed = list(roots.fixed_roots(transaction, project))
    named = _named_entries(objects, project, history, words, set(numbers))
    named_runs = {word for word in words if word in history.runs}
    if not (named or named_runs or criteria.is_given):
        rules = use_option("is a rule", keep_last=100), use_option("is another", older_than=...)
        raise InputError("usage", "say what to forget", "name an entry such as `@~3`, or a run", *rules)
    fixed += [root for name, root in run_roots.items() if name in history.pinned]

    def roots_of(entries: list[LogRecord]) -> list[Root]:
        of_writes = (write_roots[entry.number] for entry in entries if entry.number in write_roots)
        of_runs = (run_roots[name] for name in {entry.run for entry in entries} if name in run_roots)
        return [*map(roots.entry_root, entries), *of_writes, *of_runs]

    def fitting(kept: list[LogRecord], candidates: list[LogRecord]) -> int:
        reachable = Reachable(objects, work)
        reachable.size_with(fixed + roots_of(kept))
        sizes = (reachable.size_with(roots_of([entry])) for entry in candidates)
        return sum(1 for _ in takewhile(lambda size: size <= (criteria.max_size or 0), sizes))

    work.begin("walking")
    dropped = retention.entries_to_drop(history, named, criteria, fitting)
    dropped_runs = retention.runs_to_drop(history, dropped, named_runs)
    released = 0
    if dropped or dropped_runs:
        reachable, kept = Reachable(objects, work), [e for e in history.entries if e.number not in dropped]
        kept_size = reachable.size_with(fixed + roots_of(kept))
        released = reachable.size_with(roots_of(history.entries)) - kept_size
    pause.point("forget.planned")
    if not dry_run and (dropped or dropped_runs):
        with reserve.available(objects.layout):
            dropped, dropped_runs = _drop_runs(session, history, dropped, dropped_runs, released)
            pause.point("forget.runs_dropped")
            delete_keys(objects, (log.entry_key(project, number) for number in sorted(dropped)), work)
    return Forgotten(tuple(sorted(dropped)), tuple(dropped_runs), released)


def drop_entries(objects: ObjectStore, project: ProjectRef, numbers: set[int], work: Work) -> None:
    """Drops log entries that belong to no run. The caller must collect the garbage afterwards."""
    with reserve.available(objects.layout):
        delete_keys(objects, (log.entry_key(project, number) for number in sorted(numbers)), work)


def _load_history(objects: ObjectStore, transaction: Transaction, project: ProjectRef) -> History:
    histories = RunHistory.every(transaction, project)
    by_name = {run.name: run.record for run in histories}
    pinned = {journal.write.run or "" for journal in journals.of_project(transaction, project)} - {""}
    pinned |= {run.name for run in histories if run.is_active(objects.read_tree)}
    pinned.update(needed_runs(transaction, project, histories, objects.read_tree))
    undoable = list(writes.standing(writes.newest_first(transaction, project)))
    return History(list(log.newest_first(transaction, project)), by_name, pinned, undoable)


def _drop_unneeded_records(transaction: Transaction, project: ProjectRef, entries: set[int]) -> None:
    """A family's results and writes stay while it has a run. Any other write stays while its entry does."""
    remaining = runs.all_runs(transaction, project)
    comments.delete_all(transaction, project, except_of=remaining)
    families = {run.family for run in remaining}
    family.delete_results(transaction, project, except_of=families)
    kept, every = set[int](), list(writes.newest_first(transaction, project))
    without_entry = (write for write in writes.standing(iter(every)) if write.entry not in entries)
    if forgotten := next(without_entry, None):
        record = projects.load_project(transaction, project)
        record.undo_floor = max(record.undo_floor, forgotten.number)
        projects.save_project(transaction, project, record)
    for write in reversed(every):
        if write.family in families or write.entry in entries or write.undoes in kept:
            kept.add(write.number)
        else:
            transaction.delete(writes.key_of(project, write))


def _named_entries(
    objects: ObjectStore, project: ProjectRef, history: History, words: list[str], numbers: set[int]
) -> set[int]:
    """`@N` or `@~N` is one entry, a run's name all its entries, and another ref each entry of that tree."""
    for number in numbers - {entry.number for entry in history.entries}:
        raise refs.unknown_entry(project, number)
    for word in words:
        if word in history.runs:
            if word in history.pinned:
                raise retention.pinned_error(word)
            numbers |= {entry.number for entry in history.entries if entry.run == word}
            continue
        if not project.is_confined and os.path.lexists(word) and not refs.is_full_id(word):
            remedy = use_option("names the entry by its number", entries=...)
            raise InputError("ambiguous_ref", f"'{word}' could mean a ref or a path", remedy)
        with objects.database.reading() as transaction:
            if numbered := refs.numbered_entry(transaction, project, word):
                numbers.add(numbered.number)
                continue
        # A tree that is damaged beyond resolving can still be named by its id.
        is_id = looks_like_id(word) and not project.is_namespace
        digits = word.lower() if is_id else refs.resolve_word(objects, project, word).tree.hex()
        matches = [entry for entry in history.entries if entry.tree.hex().startswith(digits)]
        if len(matches) > 1:
            # The latest snapshot or an undo point may have this tree too. Those stay if others match.
            spared = history.spared_unless_named()
            matches = [entry for entry in matches if entry.number not in spared] or matches
        if len({entry.tree for entry in matches}) != 1:
            how_many = "more than one tree" if matches else "no entry"
            message = f"{word} matches {how_many} in the log of {project.name}"
            raise InputError("ambiguous_ref" if matches else "unknown_ref", message, use("log", "lists them"))
        numbers |= {entry.number for entry in matches}
    return numbers


def _drop_runs(
    session: Session, history: History, numbers: set[int], names: list[str], released: int
) -> tuple[set[int], list[str]]:
    """Returns the entries that may go and the runs that went. A run that was used since the plan stays."""
    objects, project = session.objects, session.require_project()
    with objects.database.writing() as transaction:
        now = _load_history(objects, transaction, project)
        in_use = {
            name for name, run in now.runs.items() if run != history.runs.get(name) or name in now.pinned
        }
        names = [name for name in names if name in now.runs and name not in in_use]
        numbers = numbers & {entry.number for entry in now.entries if now.run_of(entry) not in in_use}
        for name in names:
            runs.delete_run(transaction, project, name)
        _drop_unneeded_records(transaction, project, {entry.number for entry in now.entries} - numbers)
        notes = housekeeping.load(transaction)
        notes.forgotten_bytes += released
        housekeeping.save(transaction, notes)
    for name in names:
        RunHome(objects.layout, now.runs[name]).delete()
        RunOutput(objects.layout, now.runs[name]).delete()
    return numbers, names
