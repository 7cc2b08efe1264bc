import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapstore.tasks import ordering
from snapstore.tasks.claims import Claims


def claims(*paths):
    return Claims(path.encode() for path in paths)


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ("src/a.py", "src/b.py", False),
        ("src", "src/api/a.py", True),
        ("src/a", "src/ab", False),
        ("README.md", "readme.MD", True),
        ("src/api/**", "src/web/**", False),
        ("src/**/a.py", "src/web/b.py", True),
        ("*.md", "src/a.py", False),
        ("*.md", "a*", True),
        ("app/[slug]/page.js", "app/[slug]", True),
        ("", "anything", True),
    ],
)
def test_which_claims_overlap(one, other, overlap):
    assert claims(one).overlaps(claims(other)) == claims(other).overlaps(claims(one)) == overlap


def joined(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3).map("/".join)


patterns = st.lists(joined(["a", "b", "A", "a.c", "*", "**", "*.c", "[ab]", "[!A]", "?"]), max_size=2)


@given(patterns, patterns, st.lists(joined(["a", "b", "A", "a.c", "[ab]"]), min_size=20, max_size=20))
def test_claims_that_cover_one_path_always_overlap(one, other, paths):
    if any(claims(*one).covers(path.encode()) and claims(*other).covers(path.encode()) for path in paths):
        assert claims(*one).overlaps(claims(*other))


def test_many_stars_take_no_exponential_time():
    assert not claims("**/" * 200 + "*a" * 50 + "b").covers(b"a/" * 200 + b"a" * 200)


def test_a_wide_task_that_waits_keeps_later_narrow_ones_from_its_paths():
    waiting = [("wide", claims("src")), ("narrow", claims("src/b")), ("apart", claims("docs"))]
    assert list(ordering.startable(waiting, [claims("src/a")])) == ["apart"]
    assert list(ordering.startable(waiting, [])) == ["wide", "apart"]
