"""Compares two texts of any length, by cutting them into stretches whose lines fit into memory."""

from collections.abc import Iterator

from snapstore.compare.line_diff import Block, PairBudget, changed_blocks
from snapstore.compare.lines import Excerpt, Lines, split_lines

_MOST_LINES_AT_ONCE = 400_000
_MOST_BLOCKS = 500_000
_PROBE_LINES = (16, 1)
_PROBE_PLACES = (1 / 2, 1 / 4, 3 / 4, 3 / 8, 5 / 8)
_LONGEST_PROBE_BYTES = 4096
_COMPARED_BYTES = 1 << 20
# A stretch keeps this much equal text at each end, since that will be read as the context of a hunk.
_MARGIN_BYTES = 400


def blocks_between(old: Lines, new: Lines) -> list[Block]:
    """Always a correct diff. Past half a million changes, the rest of the text counts as replaced."""
    blocks: list[Block] = []
    budget = PairBudget()
    for stretch in _stretches(old, new, Block(0, len(old), 0, len(new))):
        if len(blocks) > _MOST_BLOCKS:
            return [*blocks[:-1], blocks[-1]._replace(old_end=len(old), new_end=len(new))]
        for block in _blocks_within(old, new, stretch, budget):
            if blocks and blocks[-1].old_end == block.old_start:
                blocks[-1] = blocks[-1]._replace(old_end=block.old_end, new_end=block.new_end)
            else:
                blocks.append(block)
    return blocks


def excerpt(old: bytes, new: bytes, context: int) -> tuple[int, Excerpt, Excerpt, list[Block]] | None:
    """Only the lines around the changes: how many precede them, both sides, and the blocks within those.

    It finds the blocks of `blocks_between` without counting or splitting all lines. None if the changes
    lie too far apart, or the excerpt has fewer than `context` lines around them.
    """
    head, tail = _equal_ends(old, 0, len(old), new, 0, len(new))
    if len(old) + len(new) - 2 * (head + tail) > _MOST_LINES_AT_ONCE:
        return None
    old_lines = Excerpt(split_lines(old[head : len(old) - tail]))
    new_lines = Excerpt(split_lines(new[head : len(new) - tail]))
    blocks = changed_blocks(old_lines, new_lines)
    if not blocks or (head and blocks[0].old_start < context):
        return None
    if tail and len(old_lines) - blocks[-1].old_end < context:
        return None
    return old.count(b"\n", 0, head), old_lines, new_lines, blocks


def _blocks_within(old: Lines, new: Lines, stretch: Block, budget: PairBudget) -> list[Block]:
    old_start, old_end, new_start, new_end = stretch
    if old_start == old_end or new_start == new_end:
        return [stretch] if old_start < old_end or new_start < new_end else []
    found = changed_blocks(old.between(old_start, old_end), new.between(new_start, new_end), budget)
    return [Block(a + old_start, b + old_start, c + new_start, d + new_start) for a, b, c, d in found]


def _stretches(old: Lines, new: Lines, stretch: Block) -> Iterator[Block]:
    """Cuts `stretch` into parts that are small enough to diff. The text between the parts is equal."""
    old_start, old_end, new_start, new_end = stretch = _without_equal_ends(old, new, stretch)
    old_lines, new_lines = range(old_start, old_end), range(new_start, new_end)
    if not (old_lines and new_lines) or len(old_lines) + len(new_lines) <= _MOST_LINES_AT_ONCE:
        yield stretch
        return
    if len(old_lines) <= len(new_lines):
        old_cut, new_cut = _cut(old, old_lines, new, new_lines)
    else:
        new_cut, old_cut = _cut(new, new_lines, old, old_lines)
    yield from _stretches(old, new, Block(old_start, old_cut, new_start, new_cut))
    yield from _stretches(old, new, Block(old_cut, old_end, new_cut, new_end))


def _without_equal_ends(old: Lines, new: Lines, stretch: Block) -> Block:
    old_from, old_to = old.offset(stretch.old_start), old.offset(stretch.old_end)
    new_from, new_to = new.offset(stretch.new_start), new.offset(stretch.new_end)
    head, tail = _equal_ends(old.content, old_from, old_to, new.content, new_from, new_to)
    old_start, old_end = old.divide_at(old_from + head), old.divide_at(old_to - tail)
    return Block(old_start, old_end, new.divide_at(new_from + head), new.divide_at(new_to - tail))


def _equal_ends(
    old: bytes, old_from: int, old_to: int, new: bytes, new_from: int, new_to: int
) -> tuple[int, int]:
    """How many bytes of whole lines can be left out at the start and at the end."""
    most, view = min(old_to - old_from, new_to - new_from), memoryview(new)
    equal = _equal_bytes(old, old_from, view, new_from, most)
    head = max(0, old.rfind(b"\n", old_from, old_from + max(0, equal - _MARGIN_BYTES)) + 1 - old_from)
    equal = _equal_bytes(old, old_to, view, new_to, most - equal, backwards=True)
    return head, old_to - (old.find(b"\n", old_to - equal + _MARGIN_BYTES, old_to) + 1 or old_to)


def _equal_bytes(
    one: bytes, at: int, other: memoryview, other_at: int, most: int, *, backwards: bool = False
) -> int:
    """How many bytes are equal from those offsets on. It may count too few, by less than a margin."""
    equal, step, least = 0, min(_COMPARED_BYTES, most), _MARGIN_BYTES // 4
    while step > least:
        shift = -equal - step if backwards else equal
        if one.startswith(other[other_at + shift : other_at + shift + step], at + shift):
            equal += step
            step = min(step, most - equal)
        else:
            step //= 2
    return equal


def _cut(shorter: Lines, its_range: range, longer: Lines, their_range: range) -> tuple[int, int]:
    """A line in each text at which the two probably correspond, and so can be cut."""
    start, end = longer.offset(their_range.start), longer.offset(their_range.stop)
    for length in _PROBE_LINES if len(its_range) > 8 else ():
        for place in _PROBE_PLACES:
            line = its_range[int(len(its_range) * place)]
            probe = b"\n" + shorter.text(line, min(line + length, its_range.stop))[:_LONGEST_PROBE_BYTES]
            expected = longer.offset(their_range[int(len(their_range) * place)]) - 1
            later = longer.content.find(probe, expected, end)
            nearer_than = start if later < 0 else max(start, 2 * expected - later)
            found = longer.content.rfind(probe, nearer_than, min(end, expected + len(probe)))
            if (found := later if found < 0 else found) >= 0:
                return line, longer.line_at(found + 1)
    return its_range[len(its_range) // 2], their_range[len(their_range) // 2]
