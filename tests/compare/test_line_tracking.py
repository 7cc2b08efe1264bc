import random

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
        ("a f } g z }", "a F } G z }", [0, None, None, None, 4, 5]),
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
    """Yields each line of a random text, its true place after edits, the place found, and the editor."""
    editor = Editor(rng := random.Random(seed), free=free)
    old = new = editor.lines(rng.choice([3, 10, 60]))
    for _ in range(rng.choice([1, 2, 4, 10])):
        new = editor.edited(new)
    tracker = LineTracker(*([line.text.encode() for line in lines] for lines in (old, new)))
    places = {line: at for at, line in enumerate(new)}
    for at, line in enumerate(old):
        if (found := tracker.follow(at)) is not None:
            assert new[found].text == line.text, seed
        yield line, places.get(line), found, editor


def test_a_line_is_never_taken_for_another_through_random_edits():
    surviving = followed = 0
    for seed in range(4000):
        for _, true, found, _ in outcomes(seed, free=False):
            assert found in (true, None), seed
            surviving, followed = surviving + (true is not None), followed + (found is not None)
    assert followed > 0.7 * surviving


def test_only_removing_a_line_and_writing_an_equal_one_can_mislead():
    followed = misled = 0
    for seed in range(4000):
        for _, true, found, editor in outcomes(seed, free=True):
            followed += found is not None
            if found not in (true, None):
                assert editor.removed & editor.written, seed
                misled += 1
    assert misled < followed / 75
