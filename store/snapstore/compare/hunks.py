"""Groups changed lines, with some lines around them, into hunks."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from snapstore.compare.line_diff import Block


class Line(Struct, frozen=True, gc=False):
    """One line of a hunk. `text` keeps its line end. Numbers count from 1; None on the side that lacks it."""

    status: Literal["context", "removed", "added"]
    old_number: int | None
    new_number: int | None
    text: bytes


class Hunk(Struct, frozen=True):
    """As in a unified diff, a side with no lines starts at the number of the line before it."""

    old_start: int
    old_lines: int
    new_start: int
    new_lines: int
    lines: list[Line]


def hunks(old: list[bytes], new: list[bytes], blocks: list[Block], context: int) -> Iterator[Hunk]:
    group: list[Block] = []
    for block in blocks:
        if group and block.old_start - group[-1].old_end > 2 * context:
            yield _hunk(old, new, group, context)
            group = []
        group.append(block)
    if group:
        yield _hunk(old, new, group, context)


def _hunk(old: list[bytes], new: list[bytes], group: list[Block], context: int) -> Hunk:
    before = min(context, group[0].old_start)
    after = min(context, len(old) - group[-1].old_end)
    old_from, new_from = group[0].old_start - before, group[0].new_start - before
    old_to, new_to = group[-1].old_end + after, group[-1].new_end + after
    lines: list[Line] = []
    old_at = old_from
    for block in [*group, Block(old_to, old_to, new_to, new_to)]:
        shift = block.new_start - block.old_start
        lines += [Line("context", i + 1, i + shift + 1, old[i]) for i in range(old_at, block.old_start)]
        lines += [Line("removed", i + 1, None, old[i]) for i in range(block.old_start, block.old_end)]
        lines += [Line("added", None, i + 1, new[i]) for i in range(block.new_start, block.new_end)]
        old_at = block.old_end
    old_count, new_count = old_to - old_from, new_to - new_from
    return Hunk(old_from + bool(old_count), old_count, new_from + bool(new_count), new_count, lines)
