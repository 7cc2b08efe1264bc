"""Works out from the evidence when each turn had a tool or a task running, and how sure that is.

Time is counted in intervals: number N lies between the looks N - 1 and N, and the last one ends now.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.agents import AGENTS
from snapstore.history.evidence import Event, Failure, Look, Record, Turn

# An agent that was killed reports nothing more, and must not cast doubt on other agents' work for ever.
_LAPSE_NS = 3600 * 10**9
_STOPS = ("turn_end", "interrupt")


class Claim(NamedTuple):
    """A turn wrote, or may have written, these files in these intervals."""

    turn: Turn
    files: tuple[bytes, ...] | None
    """None for any file."""
    intervals: range
    doubt: str
    """Why someone else may have made the change. Empty if it is the turn's."""
    last_heard: int
    """When an event last told of the tool or the task."""
    is_gap: bool = False
    """Its lost events may have named any file."""


def claims_of(records: list[Record], looks: list[Look]) -> Iterator[Claim]:
    clock, announcing = _Clock(looks, records), dict[str, int]()
    conversations: dict[str, list[Event]] = defaultdict(list)
    reported = [record for record in records if isinstance(record, Event)]
    seeing_tools = {*AGENTS, *(event.agent for event in reported if event.kind.startswith("tool"))}
    for event in reported:
        if event.kind == "turn_end" and event.agent not in seeing_tools:
            # For a caller that reports only turns, each is one long tool.
            conversations[event.turn.conversation].append(replace(event, kind="tool"))
        conversations[event.turn.conversation].append(event)
        if event.kind == "tool_start":
            announcing.setdefault(event.agent, event.number)
    for events in conversations.values():
        yield from _Conversation(events, clock, announcing.get(events[0].agent, math.inf)).claims()


class _Clock:
    """Finds the intervals in which a change before or after an event shows."""

    def __init__(self, looks: list[Look], records: list[Record]) -> None:
        self._ends, self._beginnings = [look.number for look in looks], [look.began_after for look in looks]
        self._awaited = {look.for_event: index for index, look in enumerate(looks)}
        self._failures = {each.for_event: each.cause for each in records if isinstance(each, Failure)}

    def first_after(self, event: Event) -> int:
        """The first that can show what the agent did after the event."""
        if event.number in self._awaited:
            return self._awaited[event.number] + 1
        return bisect_right(self._ends, event.moment)

    def only_after(self, event: Event) -> int:
        """The first that shows nothing from before the event."""
        return max(self.first_after(event), self.last_before(event.number) + 1)

    def last_before(self, moment: float) -> int:
        """The last that can show a change from before that moment."""
        return bisect_left(self._beginnings, moment)

    def only_before(self, event: Event) -> int:
        """The last that shows nothing from after the event."""
        return min(self.last_before(event.number), self.first_after(event) - 1)

    def trouble_with(self, event: Event) -> str:
        if event.number in self._awaited:
            return ""
        if event.number in self._failures:
            return f"a checkpoint failed ({self._failures[event.number]})"
        return "a checkpoint was not finished in time"


class _Conversation:
    def __init__(self, events: list[Event], clock: _Clock, announcing_since: float) -> None:
        self._events, self._clock, self._announcing_since = events, clock, announcing_since
        self._positions = {event.number: position for position, event in enumerate(events)}
        self._announces = any(event.kind == "tool_start" for event in events)
        self._subagents = {e.task for e in events if e.kind in ("task_start", "tool_start", "tool")}
        self._firsts = {event.turn: event for event in reversed(events)}
        self._last_tools = {e.turn: e.number for e in events if e.kind.startswith("tool") and not e.task}

    def claims(self) -> Iterator[Claim]:
        running: dict[object, list[Event]] = defaultdict(list)
        ended: dict[object, Event] = {}
        latest: dict[tuple[Turn, str], Event] = {}
        latest_of_turn: dict[Turn, Event] = {}
        owners: dict[str, Turn] = {}
        for event in self._events:
            call = (event.task, event.call, None if event.is_unique else event.turn)
            is_repeated = event.is_unique and call in ended
            if event.kind == "tool_start" and not is_repeated and not (event.is_unique and running[call]):
                running[call].append(event)
            elif event.kind == "tool" and not is_repeated:
                if running[call]:
                    # Of equal calls it ends the last, since the end of an earlier one may have been lost.
                    yield from self._of_call(running[call].pop(), event)
                else:
                    before = latest.get((event.turn, event.task)) or latest_of_turn.get(event.turn)
                    yield from self._of_call_without_start(event, before, ended.get(call))
                ended[call] = event
            elif event.kind == "gap":
                yield self._of_gap(event)
            left_running = () if event.kind == "tool_start" else event.background or ()
            for task in (task for task in left_running if task not in self._subagents):
                yield self._of_background(event, task, owners.setdefault(task, event.turn))
            if event.kind != "task_start" and not (is_repeated and event.kind.startswith("tool")):
                latest[event.turn, event.task] = latest_of_turn[event.turn] = event
        for start in (start for starts in running.values() for start in starts):
            yield from self._of_call(start, None)
        if not self._announces and self._announcing_since > self._events[0].number:
            yield from self._of_unfinished_turns()

    def _of_call(self, start: Event, end: Event | None) -> Iterator[Claim]:
        clock, name = self._clock, start.tool or "a tool"
        if end is None:
            last, doubt = self._latest_end(start), f"the end of {name} was never reported"
        else:
            last, doubt = end.number, f"the end of {name} was reported only after its turn was over"
        sure_until = self._surely_running_until(start, end)
        troubles = (clock.trouble_with(event) for event in (start, sure_until) if event)
        files = start.files if end is None else _union(start.files, end.files)
        sure = range(clock.only_after(start), clock.only_before(sure_until) + 1) if sure_until else range(0)
        last_heard = (end or sure_until or start).number
        yield Claim(start.turn, files, sure, "", last_heard)
        possible = range(clock.first_after(start), clock.last_before(last) + 1)
        yield Claim(start.turn, files, possible, next(filter(None, troubles), doubt), last_heard)

    def _surely_running_until(self, start: Event, end: Event | None) -> Event | None:
        def stops_it(event: Event) -> bool:
            # Without an end, a tool that another follows may have been denied, or its end lost.
            hides_end = not end and (event.kind == "gap" or _is_other_call(start, event))
            return event is end or self._may_end(start, event) or hides_end

        found = self._next(start, stops_it, lapses=not end)
        return found if isinstance(found, Event) and (end or found.kind == "interrupt") else None

    def _may_end(self, start: Event, event: Event) -> bool:
        is_hit = start.task not in (event.background or ()) if start.task else event.turn == start.turn
        is_interrupt = event.kind == "interrupt" and is_hit
        return is_interrupt or (not start.task and self._begins_next_turn(start, event))

    def _begins_next_turn(self, earlier: Event, event: Event) -> bool:
        return event.turn != earlier.turn and not event.task and self._firsts[event.turn] is event

    def _latest_end(self, start: Event) -> float:
        """For a call whose end never arrived."""

        def ends_it(event: Event) -> bool:
            if start.background:
                return _ends_task(event, start.call)
            if start.task:
                return _ends_task(event, start.task)
            if event.kind in _STOPS and event.turn == start.turn and not event.task:
                # A stop that tools follow may have been delivered late, or twice.
                return event.kind == "interrupt" or event.number > self._last_tools[start.turn]
            return self._begins_next_turn(start, event)

        return _moment(self._next(start, ends_it))

    def _of_call_without_start(self, end: Event, before: Event | None, same: Event | None) -> Iterator[Claim]:
        clock, name = self._clock, end.tool or "a tool"
        was_expected = self._announces or (end.is_unique and self._announcing_since < end.number)
        last = clock.last_before(end.number)
        earliest = same if same and same.turn == end.turn else self._firsts[end.turn]
        doubt = f"the start of {name} was never reported"
        if before is not None and not was_expected:
            sure = range(clock.only_after(before), clock.only_before(end) + 1)
            yield Claim(end.turn, end.files, sure, "", end.number)
            doubt = clock.trouble_with(before) or clock.trouble_with(end) or doubt
            # The end of a tool that ran beside it may have seen its files first.
            earliest = before if end.files is None else earliest
        first = min(last, clock.first_after(earliest))
        yield Claim(end.turn, end.files, range(first, last + 1), doubt, end.number)

    def _of_gap(self, gap: Event) -> Claim:
        """Another conversation's checkpoints may have recorded its changes meanwhile."""
        earlier = (self._events[position] for position in reversed(range(self._positions[gap.number])))
        last_heard = next((event for event in earlier if event.kind != "gap"), gap)
        last = self._clock.last_before(gap.number)
        intervals = range(min(last, self._clock.first_after(last_heard)), last + 1)
        return Claim(
            gap.turn, None, intervals, f"some events were lost ({gap.note})", gap.number, is_gap=True
        )

    def _of_background(self, mention: Event, task: str, turn: Turn) -> Claim:
        end = self._next(mention, lambda event: _ends_task(event, task) or task in (event.background or ()))
        first = min(self._clock.first_after(mention), self._clock.last_before(mention.number))
        intervals = range(first, self._clock.last_before(_moment(end)) + 1)
        last_heard = end.number if isinstance(end, Event) else mention.number
        return Claim(turn, None, intervals, "a command was running in the background", last_heard)

    def _of_unfinished_turns(self) -> Iterator[Claim]:
        """Where the starts of tools are not reported, one may have followed a turn's last event."""
        working = ("turn_start", "turn_resume", "tool", "turn_end")
        for last in {e.turn: e for e in self._events if e.kind in working and not e.task}.values():
            if last.kind != "turn_end":
                end = self._next(last, partial(self._may_end, last))
                intervals = range(self._clock.first_after(last), self._clock.last_before(_moment(end)) + 1)
                doubt = "the turn was interrupted or is still going on"
                yield Claim(last.turn, None, intervals, doubt, last.number)

    def _next(self, after: Event, is_wanted: Callable[[Event], bool], *, lapses: bool = True) -> Event | int:
        """The first later event that is wanted, or else the moment at which the conversation fell silent."""
        previous = after
        for position in range(self._positions[after.number] + 1, len(self._events)):
            event = self._events[position]
            if lapses and event.number > previous.number + _LAPSE_NS:
                break
            is_from_before = event.moment < after.moment and event.kind in _STOPS
            if is_wanted(event) and not is_from_before:
                return event
            previous = event
        return previous.number + _LAPSE_NS


def _moment(end: Event | int) -> int:
    return end.number if isinstance(end, Event) else end


def _ends_task(event: Event, task: str) -> bool:
    if event.kind in _STOPS and event.background is not None:
        return task not in event.background
    return event.kind == "task_end" and event.task == task


def _is_other_call(start: Event, event: Event) -> bool:
    is_repeated = start.is_unique and event.call == start.call
    return event.kind == "tool_start" and event.task == start.task and not is_repeated


def _union(some: tuple[bytes, ...] | None, others: tuple[bytes, ...] | None) -> tuple[bytes, ...] | None:
    return others if some is None else some + (others or ())
