"""Groups changed lines, with some lines around them, into hunks."""

from collections.abc import Sized
from typing import Literal

from msgspec import Struct

from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Lines


class Line(Struct, frozen=True, gc=False):
    """One line of a hunk. `text` keeps its line end. Numbers start at 1, or are None on a side without it."""

    status: Literal["context", "removed", "added"]
    old_number: int | None
    new_number: int | None
    text: bytes


class Hunk(Struct, frozen=True):
    """Changed lines with their context. As in a unified diff, an empty side starts at the line before."""

    old_start: int
    old_lines: int
    new_start: int
    new_lines: int
    lines: list[Line]
    id: str | None = None
    """Pass it in `hunks` to `Run.apply` to apply just this hunk. None without whitespace or ids."""


def groups(blocks: list[Block], context: int) -> list[list[Block]]:
    """The blocks of each hunk."""
    found: list[list[Block]] = []
    for block in blocks:
        if not found or block.old_start - found[-1][-1].old_end > 2 * context:
            found.append([])
        found[-1].append(block)
    return found


def extent(old: Sized, group: list[Block], context: int) -> Block:
    first, last = group[0], group[-1]
    before, after = min(context, first.old_start), min(context, len(old) - last.old_end)
    return Block(
        first.old_start - before, last.old_end + after, first.new_start - before, last.new_end + after
    )


def header(whole: Block) -> tuple[int, int, int, int]:
    old_count, new_count = whole.old_end - whole.old_start, whole.new_end - whole.new_start
    return whole.old_start + bool(old_count), old_count, whole.new_start + bool(new_count), new_count


def hunk(old: Lines, new: Lines, group: list[Block], context: int, id: str | None) -> Hunk:
    whole = extent(old, group, context)
    lines: list[Line] = []
    old_at = whole.old_start
    for old_start, old_end, new_start, new_end in [*group, (whole.old_end,) * 2 + (whole.new_end,) * 2]:
        shift = new_start - old_start
        for number, text in enumerate(old.between(old_at, old_start), old_at + 1):
            lines.append(Line("context", number, number + shift, text))
        for number, text in enumerate(old.between(old_start, old_end), old_start + 1):
            lines.append(Line("removed", number, None, text))
        for number, text in enumerate(new.between(new_start, new_end), new_start + 1):
            lines.append(Line("added", None, number, text))
        old_at = old_end
    return Hunk(*header(whole), lines, id)
