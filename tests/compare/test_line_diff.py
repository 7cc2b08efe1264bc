import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapstore.compare import line_diff
from snapstore.compare.line_diff import Block, changed_blocks
from snapstore.compare.lines import split_lines

texts = st.lists(st.sampled_from([b"a", b"b", b"c", b"d", b"e"]), max_size=25)


def applied(old, new, blocks):
    result, at = [], 0
    for block in blocks:
        assert block.old_start > at or not result
        result += old[at : block.old_start]
        assert len(result) == block.new_start
        result += new[block.new_start : block.new_end]
        at = block.old_end
    return result + old[at:]


def size(blocks):
    return sum(b.old_end - b.old_start + b.new_end - b.new_start for b in blocks)


def common_length(old, new):
    row = [0] * (len(new) + 1)
    for line in old:
        previous, row = row, [0]
        for column, other in enumerate(new):
            row.append(previous[column] + 1 if line == other else max(row[-1], previous[column + 1]))
    return row[-1]


@given(texts, texts)
def test_a_diff_is_correct_and_minimal(old, new):
    blocks = changed_blocks(old, new)
    assert applied(old, new, blocks) == new
    assert size(blocks) == len(old) + len(new) - 2 * common_length(old, new)


@given(texts, texts)
def test_a_diff_that_is_split_to_bound_its_cost_is_still_correct(old, new):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_diff, "_MOST_PAIRS_AT_ONCE", 6)
        patch.setattr(line_diff, "_WINDOW_LINES", 4)
        assert applied(old, new, changed_blocks(old, new)) == new


@pytest.mark.parametrize("distinct", [100_000, 1000])
def test_a_few_edits_to_a_huge_file_stay_a_few(distinct):
    rng = random.Random(1)
    old = [b"%d" % (number % distinct) for number in range(100_000)]
    new = list(old)
    for position in rng.sample(range(len(old)), 20):
        new[position] = b"edited"
    assert size(changed_blocks(old, new)) == 40


def test_an_insertion_among_repeated_lines_takes_the_last_place():
    assert changed_blocks([b"x", b"}", b"y"], [b"z", b"}", b"f", b"}", b"w"])[0].old_start == 0
    assert changed_blocks([b"a", b"a"], [b"a", b"a", b"a"]) == [Block(2, 2, 2, 3)]


@given(st.binary())
def test_lines_end_only_at_line_feeds(content):
    lines = split_lines(content)
    assert b"".join(lines) == content
    assert all(line.endswith(b"\n") for line in lines[:-1]) and not any(b"\n" in x[:-1] for x in lines)


def test_a_few_edits_to_a_huge_file_without_rare_lines_stay_a_few():
    rng = random.Random(2)
    old = [rng.choice([b"0", b"1"]) for _ in range(30_000)]
    new = [*old[:5], b"x", *old[6:15_000], *old[15_003:29_900], b"y", *old[29_901:], b"0", b"1"]
    blocks = changed_blocks(old, new)
    assert applied(old, new, blocks) == new and size(blocks) < 30
