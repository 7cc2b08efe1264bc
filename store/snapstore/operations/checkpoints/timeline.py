"""Decides who made each change that a project's checkpoints hold, file by file."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from snapstore.compare.edits import Edit, State, all_edits, is_folder
from snapstore.history import checkpoints, log, writes
from snapstore.history.checkpoints import Author
from snapstore.history.evidence import Event, Look, Record, Turn
from snapstore.history.log import LogRecord
from snapstore.history.notebook import NotebookFile
from snapstore.history.projects import ProjectRef
from snapstore.history.writes import Write
from snapstore.objects import paths
from snapstore.objects.object_store import ObjectStore
from snapstore.operations.checkpoints.claims import Claim, claims_of
from snapstore.results.snapshots import AgentTurn

RIVAL = "another turn or conversation was at work too"
"""The only doubt about a turn that was surely at work."""


class Change(NamedTuple):
    reversal: Edit
    turns: dict[Turn, str]
    """Those that may have made it, each with the reason for doubt, if there is one. Empty for the user."""


class Stretch(Struct, dict=True):
    """The time from one recorded state of the folder to the next."""

    before: LogRecord | None
    """None for the first, and where the entry has been forgotten."""
    after: LogRecord
    claims: list[Claim]
    began_ns: int = 0
    is_first: bool = False
    changes: list[Change] | None = None


class Timeline:
    def __init__(self, objects: ObjectStore, project: ProjectRef, since: int = 0) -> None:
        """It reads the log back to the entry numbered `since`."""
        self._objects, self._project = objects, project
        # In this order, a checkpoint that is taken meanwhile can repeat records, but not hide them.
        noted = NotebookFile(objects.layout, project).read().records
        with objects.database.reading() as transaction:
            entries = takewhile(lambda entry: entry.number >= since, log.newest_first(transaction, project))
            self._entries = {entry.number: entry for entry in reversed(list(entries))}
            oldest = min((entry.time_ns for entry in self._entries.values()), default=0)
            self._writes = list(
                takewhile(lambda write: write.time_ns >= oldest, writes.newest_first(transaction, project))
            )
        self.stretches: list[Stretch] = []
        """Oldest first."""
        self.events: list[Event] = []
        self.open_claims: list[Claim] = []
        """Those that reach past the last look."""
        self._read(noted)

    def _read(self, noted: list[Record]) -> None:
        records: list[Record] = []
        looks: list[Look] = []
        by_interval: dict[int, Stretch] = {}
        self._state, self._state_ns = 0, 0
        for holder in (*checkpoints.among(self._entries.values()), None):
            held = noted if holder is None else holder.evidence
            if holder is not None and not held:
                self._advance(holder, holder.time_ns)
            for record in (each for each in held if not records or each.number > records[-1].number):
                records.append(record)
                is_own = holder is not None and record is held[-1]
                if isinstance(record, Look) and (is_own or record.entry):
                    found = holder if is_own else self._entries.get(record.entry)
                    is_new = found is not None and (is_own or found.follows is None)
                    if found is not None and is_new and found.number != self._state:
                        by_interval[len(looks)] = self._advance(found, record.number)
                    elif holder is None or not holder.is_bridged:
                        self._state, self._state_ns = record.entry, record.number
                    looks.append(record)
        self.file_clock_ns = looks[-1].file_clock_ns if looks else 0
        self.joined = {each.joined: each.turn for each in records if isinstance(each, Event) and each.joined}
        """For a turn that has proved to be the rest of another, that other."""
        records = [
            replace(each, turn=self.joined[each.turn], opens_turn=False)
            if isinstance(each, Event) and each.turn in self.joined
            else each
            for each in records
        ]
        self.events = [record for record in records if isinstance(record, Event)]
        intervals = [index for index, stretch in by_interval.items() if not stretch.after.is_bridged]
        for claim in claims_of(records, looks):
            reached = (
                intervals[at] for at in range(bisect_left(intervals, claim.intervals.start), len(intervals))
            )
            for interval in takewhile(claim.intervals.__contains__, reached):
                by_interval[interval].claims.append(claim)
            if len(looks) in claim.intervals:
                self.open_claims.append(claim)

    def _advance(self, entry: LogRecord, moment_ns: int) -> Stretch:
        follows = self._state if entry.follows is None else entry.follows
        is_unbroken = self._state in (follows, 0) or self._state in self._entries
        stretch = Stretch(self._entries.get(follows) if is_unbroken else None, entry, [], self._state_ns)
        stretch.is_first = not follows and not self._state
        if entry.follows is not None and (entry.is_bridged or not entry.evidence):
            stretch.claims = list(_claims_by_label(entry))
        self.stretches.append(stretch)
        self._state, self._state_ns = entry.number, moment_ns
        return stretch

    def extend_to(self, present: LogRecord) -> None:
        """Adds the time since the last look. `present` stands for the folder as it is, and is in no log."""
        before, is_first = self._entries.get(self._state), not self._state
        self.stretches.append(Stretch(before, present, self.open_claims, self._state_ns, is_first))

    def changes(self, stretch: Stretch) -> list[Change]:
        if stretch.changes is None:
            before = stretch.before or stretch.after
            reversals = all_edits(self._objects.read_tree, stretch.after.tree, before.tree)
            during = self._writes_during(stretch)
            written, judge = _written_by(during), _Judge(stretch.claims)
            # A tool may run `snap apply`. But to take back a rewind would bring back another turn.
            rewound = _written_by([write for write in during if self._moves_through_turns(write)])
            stretch.changes = []
            by_path = {edit.path: edit for edit in reversals}
            # A tool that deletes what a rewind has just brought back leaves no difference between the trees.
            for edit in (rewound | by_path).values():
                turns = judge.turns_of(edit)
                is_all_snaps = _reverses(edit, written.get(edit.path))
                if is_all_snaps and (edit.path in rewound or all(turns.values())):
                    turns = {}
                elif edit.path in rewound:
                    turns = dict.fromkeys(turns, "a rewind or its undo wrote the file too")
                stretch.changes.append(Change(edit, turns))
        return stretch.changes

    def _writes_during(self, stretch: Stretch) -> list[Write]:
        """The rewinds, applies and other writes to the folder, newest first."""
        return [
            write
            for write in self._writes
            if stretch.began_ns < write.time_ns < stretch.after.time_ns
            and write.folder == self._project.folder
        ]

    def _moves_through_turns(self, write: Write) -> bool:
        return any(
            each.kind == "rewind" and (each is write or each.number == write.undoes) for each in self._writes
        )

    def author_of(self, stretch: Stretch) -> Author:
        if not stretch.claims:
            return "user"
        turns = [change.turns for change in self.changes(stretch)]
        if stretch.before is None or any(any(each.values()) for each in turns):
            return "unknown"
        return "user" if not any(turns) else "agent" if all(turns) else "both"

    def turn_of(self, stretch: Stretch) -> Turn | None:
        """The one that made its changes, or during which the user did. None for edits before a prompt."""
        labelled = checkpoints.turn_of(stretch.after)
        labelled = self.joined.get(labelled, labelled)
        changes = self.changes(stretch) if stretch.claims else []
        if writers := dict.fromkeys(turn for change in changes for turn in change.turns):
            return labelled if labelled in writers else next(iter(writers))
        kinds = [record.kind for record in stretch.after.evidence if isinstance(record, Event)]
        is_during = kinds[-1] != "turn_start" if kinds else stretch.after.labels["by"] == "agent"
        return labelled if is_during else None

    @cached_property
    def described(self) -> dict[Turn, AgentTurn]:
        entries = checkpoints.among(self._entries.values())
        mentions = [(checkpoints.turn_of(entry), entry.labels["agent"], entry.prompt) for entry in entries]
        mentions += [(e.turn, e.agent, e.note if e.kind == "turn_start" else "") for e in self.events]
        found: dict[Turn, AgentTurn] = {}
        for turn, agent, prompt in mentions:
            if turn not in found or not found[turn].prompt:
                found[turn] = AgentTurn(agent, *turn, prompt)
        return found

    @cached_property
    def _reversing_writes(self) -> list[Write]:
        # A restore may have brought back what an earlier rewind took.
        since_restore = takewhile(
            lambda each: (each.kind, each.folder) != ("restore", self._project.folder),
            writes.standing(iter(self._writes)),
        )
        return list(since_restore)

    @cached_property
    def taken_back(self) -> set[int]:
        """The entries that a rewind or a revert has reversed, for one turn at least."""
        return {number for write in self._reversing_writes for number in write.taken_back}

    @cached_property
    def _reverted(self) -> set[int]:
        return {n for write in self._reversing_writes if not write.turns for n in write.taken_back}

    @cached_property
    def _rewinds(self) -> dict[Turn, Write]:
        return {turn: write for write in reversed(self._reversing_writes) for turn in write.turns}

    def rewound_at(self, turn: Turn) -> int:
        return self._rewinds[turn].time_ns if turn in self._rewinds else 0

    def standing_turns(self, stretch: Stretch) -> list[Turn]:
        """Those that claim it, and whose part of it has not been taken back."""
        if stretch.after.number in self._reverted:
            return []
        # What was in doubt when a turn was rewound has been decided.
        standing = (
            claim.turn
            for claim in stretch.claims
            if min(claim.last_heard, stretch.after.time_ns) > self.rewound_at(claim.turn)
        )
        return list(dict.fromkeys(standing))

    @cached_property
    def beginnings(self) -> dict[Turn, int]:
        """When each turn was first heard of."""
        by_labels = {
            claim.turn: claim.last_heard for each in reversed(self.stretches) for claim in each.claims
        }
        by_events = {event.turn: event.number for event in reversed(self.events)}
        for prompt in (event for event in self.events if event.kind == "turn_start"):
            by_events[prompt.turn] = min(by_events[prompt.turn], prompt.moment)
        return by_events | {turn: min(at, by_events.get(turn, at)) for turn, at in by_labels.items()}


def _claims_by_label(entry: LogRecord) -> Iterator[Claim]:
    doubt = "a checkpoint was not finished in time" if checkpoints.is_partly_recorded(entry) else ""
    if doubt or entry.labels["by"] == "agent":
        yield Claim(checkpoints.turn_of(entry), None, range(0), doubt, entry.time_ns)


def _written_by(newest_first: list[Write]) -> dict[bytes, Edit]:
    """The sum of these writes at each path, unless they only put it back.

    Where someone else wrote in between, it has only the last of them.
    """
    found: dict[bytes, Edit] = {}
    for step in (step for write in reversed(newest_first) for step in write.steps):
        earlier = found.get(step.path)
        is_joined = earlier is not None and _content(earlier.new) == _content(step.old)
        found[step.path] = Edit(step.path, earlier.old, step.new) if earlier and is_joined else step
    return {path: edit for path, edit in found.items() if _content(edit.old) != _content(edit.new)}


def _reverses(reversal: Edit, edit: Edit | None) -> bool:
    sides = (_content(reversal.new), _content(reversal.old))
    return edit is not None and sides == (_content(edit.old), _content(edit.new))


def _content(state: State | None) -> object:
    return state and (state.kind, state.id)


class _Judge:
    """Weighs the claims on one stretch."""

    def __init__(self, claims: Iterable[Claim]) -> None:
        self._on_any: list[Claim] = []
        # In lower case, since a tool may spell a name otherwise than a file system that ignores case.
        self._on_path: dict[bytes, list[Claim]] = {}
        self._on_folder: dict[bytes, list[Claim]] = {}
        for claim in claims:
            if claim.files is None:
                self._on_any.append(claim)
            for path in claim.files or ():
                self._on_path.setdefault(path.lower(), []).append(claim)
                for folder in paths.parents(path.lower()):
                    self._on_folder.setdefault(folder, []).append(claim)

    def turns_of(self, edit: Edit) -> dict[Turn, str]:
        path = edit.path.lower()
        named = [claim for each in (path, *paths.parents(path)) for claim in self._on_path.get(each, ())]
        if is_folder(edit.old) or is_folder(edit.new):
            named += self._on_folder.get(path, ())
        is_named = any(not claim.doubt for claim in named)
        claims = named + [claim for claim in self._on_any if claim.is_gap or not is_named]
        turns = {claim.turn: claim.doubt for claim in sorted(claims, key=lambda claim: not claim.doubt)}
        if len(turns) == 1:
            return turns
        return {turn: doubt or RIVAL for turn, doubt in turns.items()}
