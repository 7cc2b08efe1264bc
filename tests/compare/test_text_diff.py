import random

import pytest

from snapstore.compare import lines, text_diff
from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Lines, split_lines
from snapstore.compare.selection import with_blocks


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(lines, "_CHUNK_BYTES", 7)
    monkeypatch.setattr(text_diff, "_MOST_LINES_AT_ONCE", 24)
    monkeypatch.setattr(text_diff, "_COMPARED_BYTES", 8)
    monkeypatch.setattr(text_diff, "_MARGIN_BYTES", 4)


def random_text(rng):
    return b"".join(rng.choices([b"a", b"b", b"\n", b"a\n", b"\r\n", b"long line\n"], k=rng.randint(0, 120)))


def test_lines_are_those_of_a_plain_split():
    rng = random.Random(1)
    for _ in range(300):
        text = Lines(content := random_text(rng))
        plain = split_lines(content)
        start, end = sorted(rng.choices(range(len(plain) + 1), k=2))
        assert (len(text), text.between(start, end)) == (len(plain), plain[start:end])
        assert text.text(start, end) == b"".join(plain[start:end])
        assert text.line_at(text.offset(start)) == start


@pytest.mark.parametrize("most_blocks", [2, 1000])
def test_a_text_that_is_compared_in_stretches_gets_a_correct_diff(monkeypatch, most_blocks):
    monkeypatch.setattr(text_diff, "_MOST_BLOCKS", most_blocks)
    rng = random.Random(2)
    for _ in range(1000):
        old = new = random_text(rng)
        for _ in range(rng.randint(0, 4)):
            at = rng.randint(0, len(new))
            new = new[:at] + random_text(rng)[: rng.choice([0, 3, 200])] + new[at + rng.choice([0, 3, 50]) :]
        blocks = text_diff.blocks_between(Lines(old), Lines(new))
        assert with_blocks(Lines(old), Lines(new), blocks) == new
        ends = [(0, 0), *((block.old_end, block.new_end) for block in blocks)]
        for number, (block, (old_end, new_end)) in enumerate(zip(blocks, ends, strict=False)):
            assert block.old_start - old_end == block.new_start - new_end >= bool(number)


@pytest.mark.parametrize("middle", [b"same\n" * 500, b"".join(b"%d\n" % number for number in range(500))])
def test_changes_at_both_ends_leave_the_middle_alone(middle):
    blocks = text_diff.blocks_between(Lines(b"x\n" + middle + b"x\n"), Lines(b"longer\n" + middle + b"y\n"))
    assert blocks == [Block(0, 1, 0, 1), Block(501, 502, 501, 502)]
