"""Plans a fork's edit as two changes in a row: what it inherited, which the target may have, then its own."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from snapstore.compare.edits import Edit, State
from snapstore.compare.plan import Target

Waypoints: TypeAlias = Mapping[bytes, list[State | None]]
"""The states that each path went through between its edit's two ends, oldest first."""


def from_nearest(edits: Iterable[Edit], waypoints: Waypoints, target: Target) -> list[Edit]:
    """Each edit starts at the waypoint that the target has reached. One with nothing to do is dropped."""
    planned = []
    for edit in edits:
        if edit.path in waypoints:
            present = content_of(target.state(edit.path))
            reached = (state for state in (edit.old, *waypoints[edit.path]) if content_of(state) == present)
            edit = Edit(edit.path, next(reached, edit.old), edit.new)
            if edit.old == edit.new and present in (None, content_of(edit.new)):
                continue
        planned.append(edit)
    return sorted(planned, key=lambda edit: edit.path)


def content_of(state: State | None) -> tuple[object, bytes] | None:
    return (state.kind, state.id) if state else None
