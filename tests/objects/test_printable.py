import os

import pytest

from snapstore.objects.paths import printable
from snapstore.platforms import folded


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("src/café".encode(), "src/café"),
        (b"a\xe9\n\x1b[2J", r"a\xe9\n\x1b[2J"),
        ("\u202e\ud800", r"\u202e\ud800"),
    ],
)
def test_a_printable_path_is_one_line_of_valid_unicode(path, shown):
    assert printable(path) == shown


def test_a_long_path_keeps_both_ends():
    shown = printable(b"top/" + b"a/" * 2000 + b"name")
    assert shown.startswith("top/") and shown.endswith("/name") and len(shown) < 300


def test_folding_joins_case_and_both_forms_of_an_accent():
    assert folded(os.fsencode("CAF\xc9")) == folded("cafe\u0301") != folded("cafe")
