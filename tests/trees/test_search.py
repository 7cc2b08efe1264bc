import random
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from snapstore import DamageError, InputError, Store
from snapstore.operations.trees import search

_ATOMS = st.sampled_from(["ab", "ks", "Ab", "é", "b", ".", r"\s", "^", "$", r"\b", "[ak]", r"\n", "(?!ab)"])
_PATTERNS = st.recursive(
    _ATOMS,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}", "{}|{}", "({}){}", "(?i:{}){}", "(?:{})?{}", "(?:{})+{}", "(?-i:{}){}"]),
        inner,
        inner,
    ),
    max_leaves=5,
)
_PIECES = st.sampled_from(["ab", "AB", "Ab", "ks", "\u212a\u017f", "é", "É", " ", "\n", "\udcff"])


@settings(max_examples=500)
@given(_PATTERNS, st.lists(_PIECES).map("".join), st.booleans(), st.integers(1, 20))
@example("ks", "\u212a\u017f", True, 20)
@example("(?i:ab)b", "ABb", False, 20)
def test_skipping_lines_never_loses_a_match(pattern, content, ignore_case, size):
    compiled = search.compiled(pattern, fixed=False, ignore_case=ignore_case)
    raw = content.encode(errors="surrogateescape")
    pieces = [raw[start : start + size] for start in range(0, len(raw), size)]
    lines = [line.removesuffix("\n") for line in re.findall(".*\n|.+", content)]
    expected = [(number, line) for number, line in enumerate(lines, 1) if compiled.search(line)]
    assert [(match.line, match.text) for match in search.grep([(b"a", pieces)], compiled)] == expected


@pytest.mark.parametrize("size", [100_000, 6 << 20])
def test_damage_does_not_pass_for_no_match(store, make, size):
    # Random bytes are stored as they are, so the frame still decompresses and only the hash can tell.
    content = random.Random(1).randbytes(size).replace(b"\0", b"x")
    tree = make({"a": content})
    assert list(tree.grep("no such words")) == []
    marker = content[size // 2 :][:16]
    (pack,) = (path for path in store.path.rglob("*.pack") if marker in path.read_bytes())
    pack.chmod(0o600)
    pack.write_bytes(pack.read_bytes().replace(marker, bytes(16)))
    with pytest.raises(DamageError):
        list(tree.grep("no such words"))


def test_a_word_is_found_at_the_end_of_a_long_file_and_after_a_nul(make):
    tree = make({"a": "filler\n" * 2000 + "\0\nword", "b": "filler\n" * 2000 + "wor"})
    assert [(match.path, match.line) for match in tree.grep("word")] == [("a", 2002)]


def test_lines_are_numbered_across_the_chunks_of_a_large_file(make):
    content = "".join(f"line {number} of many\n" for number in range(1, 400_001))
    found = make({"large": content}).grep("line (7|200000|200001|399999) ")
    assert [(match.line, match.text) for match in found] == [
        (number, f"line {number} of many") for number in (7, 200_000, 200_001, 399_999)
    ]


def test_a_search_goes_on_after_a_collection_has_moved_its_files(store, space, make):
    files = {
        f"file-{number:02}": random.Random(number).randbytes(100_000).hex() + "\nword" for number in range(60)
    }
    kept = make(dict.fromkeys(list(files)[::2]), make(files))
    space.forget(keep_last=1)
    with Store.open(store.path, jobs=1) as other:
        found = other.namespace(space.name).tree(kept).grep("word")
        first = next(found)
        collected = store.gc()
        assert collected.rewritten_packs
        assert [match.path for match in (first, *found)] == list(files)[1::2]


@pytest.mark.parametrize("pattern", ["^first;$", "^f.*;$", "(?i)^FIRST;$", r";\r$"])
def test_anchors_see_past_crlf_and_a_byte_order_mark(make, pattern):
    found = make({"a": "\ufefffirst;\r\nfirst x\r\nfirst;\r\n"}).grep(pattern)
    assert [match.line for match in found] == [1, 3]


def test_a_glob_takes_braces(make):
    tree = make(dict.fromkeys(["a.c", "b/a.h", "a.py", "{x,y}"], "word"))
    assert [match.path for match in tree.grep("word", glob="*.{c,h}")] == ["a.c", "b/a.h"]
    assert [entry.path for entry in tree.glob("{x,y}")] == ["{x,y}"]
    for pattern in ("{a.c,b/a.h}", "{a,b}" * 30):
        with pytest.raises(InputError, match="braces"):
            tree.glob(pattern)


def test_a_pattern_that_python_would_misread_is_refused(make):
    tree = make({"a": "word \\<\nnext [[:alpha:]]\n"})
    for pattern in ("w[[:alpha:]]rd", r"\<word\>", "word\nnext"):
        with pytest.raises(InputError):
            tree.grep(pattern)
    assert [match.line for match in tree.grep("w[^\n]*" + r"\\<")] == [1]
    assert [match.line for match in tree.grep("[[:alpha:]]", fixed=True)] == [2]
