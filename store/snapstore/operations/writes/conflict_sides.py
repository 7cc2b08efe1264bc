"""Describes conflicts for someone who has to settle them: the clashing lines, and the choices that work."""

import os
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from snapstore.compare import line_diff, line_merge
from snapstore.compare.edits import Edit, State, is_folder
from snapstore.compare.plan import Merge, Settling, Target, make_plan
from snapstore.objects import paths
from snapstore.objects.ids import blob_id
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.results.writes import Conflict, ConflictChoice, Overlap


class ConflictSides(Struct, dict=True):
    edits: list[Edit]
    target: Target
    read_blob: Callable[[bytes], bytes]
    read_present: Callable[[bytes, State], bytes]
    marking: Merge
    """A merge that writes conflict markers, and stores nothing."""
    moved_to: Callable[[bytes], bytes | None]
    offered: tuple[ConflictChoice, ...]

    def __post_init__(self) -> None:
        self._by_path = {edit.path: edit for edit in self.edits}
        self._sorted = sorted(self._by_path)

    def described(self, conflicts: tuple[Conflict, ...]) -> tuple[Conflict, ...]:
        moves = [(item.path, item.moved_to) for item in conflicts if item.moved_to]
        partners = {path: move for move in moves for path in move}
        return tuple(
            item if item.can_accept else self._described(item, partners.get(item.path, (item.path,)))
            for item in conflicts
        )

    def _described(self, conflict: Conflict, ends: tuple[str, ...]) -> Conflict:
        together = sorted({self._outermost(os.fsencode(path)) for path in ends})
        edits = [self._by_path[path] for top in together for path in self._at_or_below(top)]
        # What the folder would take for the same name is not part of what a `seen` token names.
        offered = () if conflict.reason == "name_folded" else self.offered
        return replace(
            conflict,
            choices=tuple(choice for choice in offered if self._works(choice, edits)),
            together=tuple(map(os.fsdecode, together)),
            overlaps=self._overlaps(conflict),
        )

    def _outermost(self, path: bytes) -> bytes:
        """A file that a folder replaces, or the reverse, is settled together with the folder's contents."""
        above = filter(None, map(self._by_path.get, paths.parents(path)))
        return min((edit.path for edit in above if edit.old and edit.new), default=path)

    def _at_or_below(self, top: bytes) -> list[bytes]:
        start, end = (bisect_left(self._sorted, top + after) for after in (b"/", b"0"))
        return [top] * (top in self._by_path) + self._sorted[start:end]

    def _works(self, choice: ConflictChoice, edits: list[Edit]) -> bool:
        if choice == "markers":
            plan = make_plan(edits, self.target, self.marking, Settling(None, self.moved_to))
            return {reason for _, reason in plan.conflicts} == {"marked"}
        plan = make_plan(edits, self.target, None, Settling(choice, self.moved_to))
        return not plan.conflicts and bool(plan.steps) == (choice == "theirs")

    def _overlaps(self, conflict: Conflict) -> tuple[Overlap, ...]:
        path = os.fsencode(conflict.path)
        if (edit := self._by_path.get(path)) is None or conflict.reason == "move_blocked":
            return ()
        arrival = self._by_path.get(os.fsencode(conflict.moved_to or ""), edit)
        old, present, new = sides = edit.old, self.target.state(path), arrival.new
        if any(side and not is_folder(side) and not _may_be_text(side) for side in sides):
            return ()
        base, theirs = (self.read_blob(s.id) if s and not is_folder(s) else None for s in (old, new))
        ours = None
        if present and not is_folder(present):
            with suppress(OSError):
                ours = self.read_present(path, present)
            if ours is None or blob_id(ours) != present.id:
                return ()
        if any(line_diff.is_binary(text or b"") for text in (base, ours, theirs)):
            return ()
        return tuple(Overlap(*found) for found in line_merge.overlaps(base or b"", ours, theirs))


def _may_be_text(state: State) -> bool:
    return state.kind in REGULAR_KINDS and state.size <= line_diff.MAX_TEXT_BYTES
