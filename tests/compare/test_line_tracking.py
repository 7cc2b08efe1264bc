import random
from itertools import takewhile
from operator import eq

import pytest

from snapstore.compare.line_tracking import LineTracker
from support.tracked_lines import Editor


@pytest.mark.parametrize(
    ("old", "new", "places"),
    [
        ("a } b }", "n a } b }", [1, 2, 3, 4]),
        ("a } b }", "a } b n }", [0, 1, 2, 4]),
        ("a } } b c", "a } } b C", [0, 1, 2, 3, None]),
        # Either brace may be the new one, or the one that is left.
        ("a } b", "a } n } b", [0, None, 4]),
        ("a } } b", "a } b", [0, None, None, 2]),
        # The brace of a function that was replaced is not that of the new one.
        ("a f } g z }", "a F } G z }", [0, None, None, None, None, 5]),
        # Nor does a bracket or the end of the file show that the last statement is the same one.
        ("f x r", "g y z r", [None, None, None]),
        ("a b f r } z y", "a b g h r } Z y", [0, 1, None, None, 5, None, None]),
        # One of two equal lines has kept the neighbour above, and the other the one below.
        ("i } r", "} r i } p i", [None, None, 1]),
        ("a } b } c }", "a } c }", [0, None, None, None, 2, 3]),
        # A block that moves takes its lines along; a line alone proves nothing.
        ("a } b c d", "c d a } b", [2, 3, 4, 0, 1]),
        ("a r b c d", "a b c r d", [0, None, 1, 2, 4]),
        # A copy.
        ("f x y", "f x y g x y", [0, None, None]),
        ("f x y z", "f x y z g x y", [0, 1, 2, 3]),
        ("x x x", "x x x x", [None, None, None]),
        ("a b", "", [None, None]),
    ],
)
def test_a_line_is_followed_only_where_its_place_is_clear(old, new, places):
    tracker = LineTracker(old.encode().split(), new.encode().split())
    assert [tracker.follow(line) for line in range(len(places))] == places


def outcomes(seed, *, free):
    """Yields each line of a random text, its true place after edits, the place found, and both texts."""
    editor = Editor(rng := random.Random(seed), free=free)
    old = new = editor.lines(rng.choice([3, 10, 60]))
    for _ in range(rng.choice([1, 2, 4, 10])):
        new = editor.edited(new)
    tracker = LineTracker(*([line.text.encode() for line in lines] for lines in (old, new)))
    places = {line: at for at, line in enumerate(new)}
    for at, line in enumerate(old):
        if (found := tracker.follow(at)) is not None:
            assert new[found].text == line.text, seed
        yield at, places.get(line), found, [[each.text for each in lines] for lines in (old, new)]


def shared(old, new, was, now):
    """How many lines around those two places are equal. An end of the text counts as one."""
    old, new = ([None, *lines, None] for lines in (old, new))
    sides = [(old[was + 1 :], new[now + 1 :]), (old[was + 1 :: -1], new[now + 1 :: -1])]
    return sum(len(list(takewhile(bool, map(eq, *side)))) for side in sides)


def test_a_line_is_never_taken_for_another_through_random_edits():
    surviving = followed = 0
    for seed in range(4000):
        for _, true, found, _ in outcomes(seed, free=False):
            assert found in (true, None), seed
            surviving, followed = surviving + (true is not None), followed + (found is not None)
    assert followed > 0.7 * surviving


def test_a_rewritten_line_is_followed_only_where_it_looks_like_the_surviving_one():
    """Deleting a line and writing an equal one can give the files that leaving it alone gives.

    So this asks what the texts can show: it has a neighbour left, and no equal line fits as well.
    """
    for seed in range(4000):
        for at, true, found, (old, new) in outcomes(seed, free=True):
            if found not in (true, None):
                rivals = [(at, now) for now in range(len(new)) if now != found]
                rivals += [(was, found) for was in range(len(old)) if was != at]
                best = max([2, *(shared(old, new, *rival) for rival in rivals)])
                assert shared(old, new, at, found) > best, seed
