"""Finds the lines that differ between two lists of lines, in bounded time and memory."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count
from operator import ne
from typing import NamedTuple, TypeAlias

MAX_TEXT_BYTES = 64 << 20

_BINARY_PROBE_BYTES = 8000
# The minimal diff takes a bit for each pair of lines. One stretch gets 50 MB; one file a few seconds.
_MOST_PAIRS_AT_ONCE = 400_000_000
_PAIRS_BUDGET = 20 * _MOST_PAIRS_AT_ONCE
_DEEPEST_SPLIT = 8
_WINDOW_LINES = 4000

_Match: TypeAlias = tuple[int, int, int]
"""Where a run of equal lines starts in the old text and in the new, and its length."""


class Block(NamedTuple):
    """Old lines `old_start:old_end` were replaced by new lines `new_start:new_end`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def is_binary(content: bytes) -> bool:
    return content.find(b"\0", 0, _BINARY_PROBE_BYTES) >= 0


class PairBudget:
    """How many pairs of lines one file may still spend on minimal diffs."""

    pairs = _PAIRS_BUDGET


def changed_blocks(old: list[bytes], new: list[bytes], budget: PairBudget | None = None) -> list[Block]:
    """Always a correct diff. It is a minimal one unless tens of thousands of lines lie between changes."""
    blocks = []
    old_at = new_at = 0
    matches = _Matcher(old, new, budget or PairBudget()).matches(Block(0, len(old), 0, len(new)), depth=0)
    for old_start, new_start, length in [*matches, (len(old), len(new), 0)]:
        if old_start > old_at or new_start > new_at:
            blocks.append(Block(old_at, old_start, new_at, new_start))
        old_at, new_at = old_start + length, new_start + length
    return _slid_down(blocks, old, new)


def _slid_down(blocks: list[Block], old: list[bytes], new: list[bytes]) -> list[Block]:
    """Among repeated lines an insertion or deletion has several places. Always take the last."""
    slid: list[Block] = []
    for block in reversed(blocks):
        limit = slid[-1].old_start if slid else len(old)
        shift = 0
        if block.old_start == block.old_end or block.new_start == block.new_end:
            is_insertion = block.old_start == block.old_end
            lines, start, end = (new, *block[2:]) if is_insertion else (old, *block[:2])
            while block.old_end + shift < limit and lines[start + shift] == lines[end + shift]:
                shift += 1
        if shift:
            block = Block(*(position + shift for position in block))
        if slid and block.old_end == limit:
            later = slid.pop()
            block = Block(block.old_start, later.old_end, block.new_start, later.new_end)
        slid.append(block)
    return slid[::-1]


class _Matcher(NamedTuple):
    old: list[bytes]
    new: list[bytes]
    budget: PairBudget

    def matches(self, stretch: Block, depth: int) -> Iterator[_Match]:
        old_start, old_end, new_start, new_end = stretch
        old_lines, new_lines = self._lines(stretch)
        head = _common_start(old_lines, new_lines)
        tail = _common_start(old_lines[head:][::-1], new_lines[head:][::-1])
        if head:
            yield old_start, new_start, head
        middle = Block(old_start + head, old_end - tail, new_start + head, new_end - tail)
        pairs = (middle.old_end - middle.old_start) * (middle.new_end - middle.new_start)
        if 1 < pairs <= min(_MOST_PAIRS_AT_ONCE, self.budget.pairs):
            self.budget.pairs -= pairs
            yield from self._minimal(middle)
        elif pairs > 1 and depth < _DEEPEST_SPLIT:
            yield from self._split(middle, depth)
        if tail:
            yield middle.old_end, middle.new_end, tail

    def _lines(self, stretch: Block) -> tuple[list[bytes], list[bytes]]:
        return self.old[stretch.old_start : stretch.old_end], self.new[stretch.new_start : stretch.new_end]

    def _minimal(self, stretch: Block) -> Iterator[_Match]:
        from rapidfuzz.distance import Indel

        old, new = self._lines(stretch)
        numbers = {line: number for number, line in enumerate(dict.fromkeys(old), 1)}
        opcodes = Indel.opcodes([numbers[line] for line in old], [numbers.get(line, 0) for line in new])
        for tag, old_from, old_to, new_from, _ in opcodes.as_list():
            if tag == "equal":
                yield stretch.old_start + old_from, stretch.new_start + new_from, old_to - old_from

    def _split(self, stretch: Block, depth: int) -> Iterator[_Match]:
        """Cuts a stretch that is too large at lines that both sides have equally often, the rarest."""
        anchors = _longest_rising(_rare_line_pairs(*self._lines(stretch)))
        if not anchors:
            yield from self._by_windows(stretch)
            return
        old_at, new_at = stretch.old_start, stretch.new_start
        for old_offset, new_offset in anchors:
            old_line, new_line = stretch.old_start + old_offset, stretch.new_start + new_offset
            if old_line > old_at and new_line > new_at:
                yield from self.matches(Block(old_at, old_line, new_at, new_line), depth + 1)
            yield old_line, new_line, 1
            old_at, new_at = old_line + 1, new_line + 1
        yield from self.matches(Block(old_at, stretch.old_end, new_at, stretch.new_end), depth + 1)

    def _by_windows(self, stretch: Block) -> Iterator[_Match]:
        """For text with no rare lines: compares a window at a time, and trusts its first half."""
        old_at, old_end, new_at, new_end = stretch
        while old_at < old_end and new_at < new_end:
            window = Block(
                old_at, min(old_at + _WINDOW_LINES, old_end), new_at, min(new_at + _WINDOW_LINES, new_end)
            )
            is_last = (window.old_end, window.new_end) == (old_end, new_end)
            middle, new_middle = old_at + _WINDOW_LINES // 2, new_at + _WINDOW_LINES // 2
            trusted = [match for match in self._minimal(window) if is_last or match[0] < middle]
            yield from trusted
            if is_last:
                return
            old_start, new_start, length = trusted[-1] if trusted else (middle, new_middle, 0)
            old_at, new_at = old_start + length, new_start + length
            if old_at < middle and new_at < new_middle:
                old_at = middle


def _common_start(old: list[bytes], new: list[bytes]) -> int:
    unequal_positions = compress(count(), map(ne, old, new))
    return next(unequal_positions, min(len(old), len(new)))


def _rare_line_pairs(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """Pairs each line's first place in `old` with its first in `new`, and so on, in the order of `old`."""
    old_counts, new_counts = Counter(old), Counter(new)
    balanced = {line: times for line, times in old_counts.items() if new_counts[line] == times}
    rarest = min(balanced.values(), default=0)
    places: dict[bytes, list[int]] = {line: [] for line, times in balanced.items() if times == rarest}
    for position in reversed(range(len(new))):
        if new[position] in places:
            places[new[position]].append(position)
    return [(position, places[line].pop()) for position, line in enumerate(old) if line in places]


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence whose second members increase, as in patience diff."""
    lowest_ends: list[int] = []
    lengths = []
    for _, value in pairs:
        length = bisect_left(lowest_ends, value)
        lowest_ends[length : length + 1] = [value]
        lengths.append(length)
    chosen = []
    wanted = len(lowest_ends) - 1
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == wanted:
            chosen.append(pair)
            wanted -= 1
    return chosen[::-1]
