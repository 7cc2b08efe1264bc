"""Decides which log entries and runs `forget` drops. It changes nothing."""

from collections.abc import Callable
from typing import NamedTuple

from snapstore.errors import InputError
from snapstore.history.log import LogRecord
from snapstore.history.naming import has_labels
from snapstore.history.runs import RunRecord
from snapstore.history.writes import Write
from snapstore.remedies import use


class Criteria(NamedTuple):
    """An entry is dropped only if it meets every criterion that is set."""

    keep_last: int | None
    before_ns: int | None
    max_size: int | None
    labels: dict[str, str]

    @property
    def is_given(self) -> bool:
        return self != Criteria(None, None, None, {})


class History(NamedTuple):
    entries: list[LogRecord]
    """Newest first."""
    runs: dict[str, RunRecord]
    pinned: set[str]
    """The runs that have a sandbox, unapplied work or an unfinished write, and so are never forgotten."""
    undoable: list[Write]
    """Newest first."""

    def run_of(self, entry: LogRecord) -> str | None:
        """The name of the entry's run. None if it has none, the run is gone, or a later run has its name."""
        run = self.runs.get(entry.run or "")
        return run.name if run is not None and run.owns(entry) else None

    def spared_unless_named(self) -> set[int]:
        """The entries that no criterion drops: `@`, and the last apply and restore that can be undone."""
        snapshots = (e.number for kind in ("snapshot", "import") for e in self.entries if e.kind == kind)
        applies = (write.entry for write in self.undoable if write.kind == "apply")
        restores = (write.entry for write in self.undoable if write.kind not in ("apply", "branch"))
        return {next(numbers, 0) for numbers in (snapshots, applies, restores)}


def entries_to_drop(
    history: History,
    named: set[int],
    criteria: Criteria,
    fitting: Callable[[list[LogRecord], list[LogRecord]], int],
) -> set[int]:
    """The numbers of the entries to drop.

    `fitting(kept, candidates)` returns how many leading candidates fit in `max_size` together with `kept`.
    """
    for entry in history.entries:
        if entry.number in named and history.run_of(entry) in history.pinned:
            raise pinned_error(entry.run or "")
    if not criteria.is_given:
        return named
    spared = history.spared_unless_named()
    matching = [entry for entry in history.entries if has_labels(entry.labels, criteria.labels)]
    candidates = [
        entry
        for entry in matching[criteria.keep_last or 0 :]
        if entry.number not in spared | named
        and history.run_of(entry) not in history.pinned
        and (criteria.before_ns is None or entry.time_ns <= criteria.before_ns)
    ]
    if criteria.max_size is not None:
        droppable = named | {entry.number for entry in candidates}
        kept = [entry for entry in history.entries if entry.number not in droppable]
        candidates = candidates[fitting(kept, candidates) :]
    return named | {entry.number for entry in candidates}


def runs_to_drop(history: History, dropped: set[int], named_runs: set[str]) -> list[str]:
    """A finished run is dropped together with its last log entry."""
    remembered = {entry.run for entry in history.entries if entry.number not in dropped}
    kept = (remembered | history.pinned) - named_runs
    return [name for name in history.runs if name not in kept]


def pinned_error(name: str) -> InputError:
    message = f"run {name} has a sandbox or unapplied work, so it cannot be forgotten"
    return InputError("run_not_finished", message, use("discard", "must come first", run=name))
