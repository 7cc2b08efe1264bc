"""Chooses what a rewind takes back: the agent's own changes, in the last turns of a conversation."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice

from snapstore.compare.edits import State, visible
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import projects
from snapstore.history.evidence import Turn
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.notices import notice
from snapstore.operations.checkpoints import moved_in
from snapstore.operations.checkpoints.checkpoint import changes_since
from snapstore.operations.checkpoints.timeline import RIVAL, Change, Stretch, Timeline
from snapstore.operations.writes.hazards import WHOLE_WRITE, Hazard
from snapstore.operations.writes.revert import Span, Steps
from snapstore.remedies import use
from snapstore.session import Session
from snapstore.work import Work


class StandingTurns:
    """The turns that changed something, or may have, and have not been rewound."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.stretches: dict[Turn, list[Stretch]] = defaultdict(list)
        self.gaps: dict[Turn, Hazard] = {}
        """Where part of a turn cannot be taken back at all."""
        for stretch in timeline.stretches:
            for turn in timeline.standing_turns(stretch):
                self.stretches[turn].append(stretch)
                if stretch.before is None:
                    self.gaps[turn] = _gap(stretch)
        if broken := [each for each in timeline.stretches if each.before is None and not each.is_first]:
            self._cut_short(broken[-1])
        self._counts = cache(self._has_changes)

    def _cut_short(self, broken: Stretch) -> None:
        """A turn that began before this stretch may have had a part in the entries that were forgotten."""
        known_from = broken.after.evidence[0].number if broken.after.evidence else broken.after.time_ns
        since = [event for event in self._timeline.events if event.number >= known_from]
        # Any other event opens a turn only if the prompt was lost, unless the agent reports none.
        prompting = {event.agent for event in since if event.kind in ("turn_start", "gap")}
        whole = {
            e.turn for e in since if e.opens_turn and (e.kind == "turn_start" or e.agent not in prompting)
        }
        earlier = (turn for turn in self.stretches if self._timeline.beginnings[turn] < known_from)
        for turn in {*earlier, *(event.turn for event in since)} - whole:
            if self._timeline.rewound_at(turn) < known_from:
                self.gaps[turn] = _gap(broken)
                self.stretches.setdefault(turn, [broken])

    def changes_of(self, turn: Turn, stretch: Stretch) -> Iterator[Change]:
        return (change for change in self._timeline.changes(stretch) if turn in change.turns)

    def _has_changes(self, turn: Turn) -> bool:
        """A turn that took back all of its own changes has none."""
        first: dict[bytes, State | None] = {}
        last: dict[bytes, State | None] = {}
        for stretch in self.stretches[turn]:
            for edit in (change.reversal for change in self.changes_of(turn, stretch)):
                if last.get(edit.path, edit.new) != edit.new:
                    return True
                first.setdefault(edit.path, edit.new)
                last[edit.path] = edit.old
        return first != last or turn in self.gaps

    def last_to_write(self) -> Turn | None:
        pairs = [(stretch, turn) for turn, stretches in self.stretches.items() for stretch in stretches]
        began = self._timeline.beginnings
        pairs.sort(key=lambda pair: (pair[0].after.time_ns, began[pair[1]]), reverse=True)
        wrote = (turn for each, turn in pairs if each.before is None or any(self.changes_of(turn, each)))
        return next(filter(self._counts, wrote), None)

    def newest_first(self, conversation: str) -> Iterator[Turn]:
        turns = [turn for turn in self.stretches if turn.conversation == conversation]
        return filter(self._counts, sorted(turns, key=self._timeline.beginnings.__getitem__, reverse=True))


def _gap(stretch: Stretch) -> Hazard:
    if stretch.is_first:
        causes = [claim.doubt for claim in stretch.claims if claim.doubt]
        detail = f"the agent began before the first checkpoint: {causes[0] if causes else 'none was taken'}"
        return Hazard("unknown_author", WHOLE_WRITE, detail)
    detail = f"part of the turn has been forgotten, with the checkpoints before @{stretch.after.number}"
    return Hazard("forgotten_entries", WHOLE_WRITE, detail)


def steps_to_rewind(
    session: Session, turns: int, conversation: str | None, accept: Collection[str], work: Work
) -> Steps:
    project = session.require_project()
    if turns < 1:
        raise InputError("usage", f"cannot rewind {turns} turns", "give 1 or more")
    timeline = Timeline(session.objects, project)
    recorded = len(timeline.stretches)
    if timeline.open_claims:
        timeline.extend_to(_present(session, timeline, work))
    standing = StandingTurns(timeline)
    chosen = list(
        islice(standing.newest_first(_conversation(project, timeline, standing, conversation)), turns)
    )
    if not chosen:
        raise _nothing_left(project, timeline)

    claiming: dict[int, set[Turn]] = defaultdict(set)
    for turn in chosen:
        for stretch in standing.stretches[turn]:
            claiming[id(stretch)].add(turn)
    entries: list[LogRecord] = []
    spans: list[Span] = []
    hazards: dict[bytes, Hazard] = {}
    only_copies: dict[bytes, bytes] = {}
    in_span: set[bytes] = set()
    for position, stretch in reversed(list(enumerate(timeline.stretches))):
        ours = claiming.get(id(stretch))
        if not ours or stretch.before is None:
            continue
        changes = timeline.changes(stretch)
        theirs = [change for change in changes if not ours.isdisjoint(change.turns)]
        if not theirs:
            continue
        doubts = {change.reversal.path: doubt for change in theirs if (doubt := _doubt(change, ours))}
        for edit in visible([change.reversal for change in theirs if change.reversal.path in doubts]):
            detail = f"this change may not be the agent's, since {doubts[edit.path]}"
            hazards[edit.path] = Hazard("unknown_author", edit.path, detail)
        taken = {change.reversal.path for change in theirs}
        taken -= set() if "unknown_author" in accept else doubts.keys()
        left = {change.reversal.path for change in changes} - taken
        only_copies |= {path: blob for path, blob in stretch.after.moved_in.items() if path in taken}
        # Consecutive steps are reversed as one, which avoids conflicts between the agent's own edits.
        newer = spans[-1] if spans and spans[-1].before is stretch.after else None
        if newer and newer.left.isdisjoint(taken) and in_span.isdisjoint(left):
            newer.left.update(left)
            spans[-1] = newer._replace(before=stretch.before)
            in_span |= taken
        else:
            spans.append(Span(stretch.before, stretch.after, left))
            in_span = taken
        if position < recorded:
            entries.append(stretch.after)

    gaps = [standing.gaps[turn] for turn in chosen if turn in standing.gaps]
    gaps += [] if hazards else _doubtful_beginning(timeline, chosen[-1])
    described = tuple(timeline.described[turn] for turn in chosen)
    return Steps(
        f"rewinding {len(chosen)} turn{'s' * (len(chosen) > 1)} of {described[0].agent}",
        entries,
        spans,
        gaps=tuple(notice("turn_incomplete", gap.detail) for gap in dict.fromkeys(gaps)),
        hazards=(*dict.fromkeys(gaps), *sorted(hazards.values())),
        moved_in=only_copies,
        turns=described,
    )


def _doubt(change: Change, ours: set[Turn]) -> str:
    """Where only turns that are rewound together were at work, it does not matter which one wrote."""
    if ours.issuperset(change.turns) and RIVAL in change.turns.values():
        return ""
    return next(doubt for turn, doubt in change.turns.items() if turn in ours)


def _doubtful_beginning(timeline: Timeline, turn: Turn) -> list[Hazard]:
    """A turn whose prompt was not reported may go on from the turn before, as after a task's notification."""
    events = [event for event in timeline.events if event.turn.conversation == turn.conversation]
    earlier = [event for event in events if event.number < timeline.beginnings[turn]]
    if any(event.kind == "turn_start" and event.turn == turn for event in events):
        return []
    if any(event.kind == "turn_start" for event in earlier):
        detail = "the turn's prompt was never reported, so it may be the rest of an earlier turn"
        return [Hazard("unknown_author", WHOLE_WRITE, detail)]
    return []


def _present(session: Session, timeline: Timeline, work: Work) -> LogRecord:
    """The folder as it is now, as the entry that the next checkpoint would be."""
    project, objects = session.require_project(), session.objects
    last = timeline.stretches[-1].after if timeline.stretches else None
    request = ScanRequest(
        project.folder, RuleOptions(tracked=True), objects.root(last.tree) if last else None
    )
    with session.recording(request, work) as recording:
        found, rules = recording.scan, recording.store_notes()
        with recording.committing() as transaction:
            number = projects.load_project(transaction, project).last_entry + 1
    arrived = moved_in.among(changes_since(session, last, found), project.folder, timeline.file_clock_ns)
    return LogRecord(number, "snapshot", found.root.id, time.time_ns(), rules, moved_in=arrived)


def _conversation(
    project: ProjectRef, timeline: Timeline, standing: StandingTurns, prefix: str | None
) -> str:
    if prefix is None:
        if (turn := standing.last_to_write()) is None:
            raise _nothing_left(project, timeline)
        return turn.conversation
    began = timeline.beginnings
    known = list(
        dict.fromkeys(turn.conversation for turn in sorted(began, key=began.__getitem__, reverse=True))
    )
    matching = [prefix] if prefix in known else [id for id in known if id.startswith(prefix)]
    if len(matching) == 1:
        return matching[0]
    if not known:
        raise _nothing_left(project, timeline)
    kind, how_many = ("ambiguous_ref", "more than one") if matching else ("unknown_ref", "no")
    message = f"{how_many} conversation in {project.name} has an id that begins with '{prefix}'"
    raise InputError(kind, message, f"the latest are {', '.join((matching or known)[:5])}")


def _nothing_left(project: ProjectRef, timeline: Timeline) -> InputError:
    if any(map(timeline.rewound_at, timeline.beginnings)) or timeline.taken_back:
        message = f"no turn that changed {project.name} is left to rewind"
        return InputError("nothing_to_undo", message, use("undo_last", "brings back the last one that was"))
    message = f"no checkpoint of {project.name} holds an agent's changes"
    remedy = use("checkpoint", "records an agent's steps, when a turn starts and around each tool")
    return InputError("nothing_to_undo", message, remedy)
