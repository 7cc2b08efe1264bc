"""Groups changed lines, with some lines around them, into hunks."""

from collections.abc import Iterator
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
    """Pass it in `hunks` to `Run.apply` to apply just this hunk. None if whitespace was ignored."""


def groups(blocks: list[Block], context: int) -> Iterator[list[Block]]:
    """The blocks of each hunk."""
    group: list[Block] = []
    for block in blocks:
        if group and block.old_start - group[-1].old_end > 2 * context:
            yield group
            group = []
        group.append(block)
    if group:
        yield group


def extent(old: Lines, group: list[Block], context: int) -> Block:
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
        lines += (Line("context", n, n + shift, text) for n, text in _numbered(old, old_at, old_start))
        lines += (Line("removed", n, None, text) for n, text in _numbered(old, old_start, old_end))
        lines += (Line("added", None, n, text) for n, text in _numbered(new, new_start, new_end))
        old_at = old_end
    return Hunk(*header(whole), lines, id)


def _numbered(text: Lines, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    return enumerate(text.between(start, end), start + 1)
