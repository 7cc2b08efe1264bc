"""Reading and searching a stored tree."""

import os
import random
import re

import pytest

from snapstore import InputError
from support.files import read, write


def test_a_tree_is_read_whole_in_batches_and_in_ranges(make):
    rng = random.Random(0)
    big = rng.randbytes(9 << 20)
    tree = make({"big": big, "a/small": "0123", "a/empty": ""})
    assert (tree.files, tree.bytes, "a/small" in tree, "b" in tree) == (3, len(big) + 4, True, False)
    assert [(entry.path, entry.size) for entry in tree.ls("a/")] == [("a/empty", 0), ("a/small", 4)]
    assert list(tree.read_many(["a/small", "big", "a/empty"])) == [
        ("a/small", b"0123"),
        ("big", big),
        ("a/empty", b""),
    ]
    assert (tree.read("a/small", 1, 2), tree.read("a/small", 3), tree.read("a/small", 9)) == (
        b"12",
        b"3",
        b"",
    )
    with tree.open("big") as file:
        for start in rng.sample(range(len(big)), 10):
            file.seek(start)
            assert file.read(3 << 20) == tree.read("big", start, 3 << 20) == big[start : start + (3 << 20)]
        assert file.seek(-1, os.SEEK_END) == len(big) - 1 and file.read() == big[-1:]


@pytest.mark.parametrize(
    ("path", "kind"), [("a", "not_a_file"), ("b", "unknown_path"), ("../a", "unknown_path")]
)
def test_what_is_no_file_is_named(make, path, kind):
    tree = make({"a/f": ""})
    for call in (tree.read, tree.open, lambda path: tree.read_many([path])):
        with pytest.raises(InputError) as raised:
            call(path)
        assert raised.value.kind == kind


def test_glob_agrees_with_pathlib(space, host):
    rng = random.Random(1)
    write(
        host,
        {
            "/".join([*rng.choices("ab", k=rng.randint(0, 3)), rng.choice(["x.c", ".y.c", "z"])]): ""
            for _ in range(30)
        },
    )
    tree = space.import_folder(host)
    for _ in range(200):
        pattern = "/".join(
            [*rng.choices(["a", "*", "**", "[b]"], k=rng.randint(0, 3)), rng.choice(["*.c", "?", "*"])]
        )
        # Newer Pythons give a path once for each way in which it matches.
        expected = sorted({str(path.relative_to(host)) for path in host.glob(pattern)})
        assert sorted(entry.path for entry in tree.glob(pattern)) == expected, pattern
    assert len(tree.glob("**")) == len(tree.glob("**/*"))


@pytest.mark.parametrize("pattern", ["ab", "^a", "b$", r"a\s+b", "[^a]é", "^$", "", "x*"])
def test_grep_finds_what_a_search_of_each_line_finds(make, pattern):
    rng = random.Random(pattern)
    files = {f"d/{n:02}": "".join(rng.choices("ab \né", k=rng.randint(0, 30))) for n in range(40)}
    expected = [
        (path, number, line)
        for path, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if re.search(pattern, line)
    ]
    tree = make(files | {"binary": "\0ab a b\n\n"})
    assert [(match.path, match.line, match.text) for match in tree.grep(pattern)] == expected != []


def test_grep_counts_lines_across_the_chunks_of_a_large_file(make):
    rng = random.Random(0)
    lines = [f"{number} {rng.randbytes(400).hex()}" for number in range(1, 9001)]
    found = list(make({"large": "\n".join(lines)}).grep(r"^\d+ [0-9a-f]{800}$"))
    assert [(match.line, match.text) for match in found] == list(enumerate(lines, 1))


def test_grep_keeps_to_its_paths_and_options(make):
    tree = make({"a/x.py": "A.B\r\n", "a/y.c": "a.b", "b/z.py": "a.b axb"})

    def found(pattern, **options):
        return [match.path for match in tree.grep(pattern, **options)]

    assert found("a.b", paths=["a", "a/y.c"], ignore_case=True) == ["a/x.py", "a/y.c"]
    assert found("a.b", glob="*.py") == found("ax", glob="b/*", paths="b") == ["b/z.py"]
    assert found("a.b a.b", fixed=True) == [] and next(tree.grep("A")).text == "A.B"
    with pytest.raises(InputError, match="not a regular expression"):
        tree.grep("(")


def test_a_tree_is_accepted_wherever_a_ref_is(store, project, host, tmp_path):
    write(host, {"src/f": "1"})
    old = store.tree(project.snapshot().id)
    write(host, {"src/f": "2"})
    project.snapshot()
    assert [change.path for change in project.diff(old, project.tree())] == ["src/f"]
    store.checkout(project.tree("@:src"), tmp_path / "part")
    assert read(tmp_path / "part") == {"f": b"2"}
    assert project.tag("old", old) == old.id and project.show(old).entry.entry == 1
    assert read(project.copy_in(source=old).workspace) == {"src/f": b"1"}
    project.restore(old)
    assert read(host) == {"src/f": b"1"}
