import random
import subprocess
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapstore import diff_folders
from snapstore.compare import patch as patches
from snapstore.compare.file_pair import FilePair, Side
from snapstore.objects.ids import blob_id
from snapstore.objects.trees import Kind, TreeEntry
from support import needs, strategies
from support.files import EMPTY_FOLDER, Executable, Link, changes, read, scratch, write
from support.processes import commit_all, git, snap


def without_empty_folders(files):
    return {path: value for path, value in files.items() if value is not EMPTY_FOLDER}


def check_git_applies(old, new, **options):
    old, new = without_empty_folders(old), without_empty_folders(new)
    with scratch() as (top, store):
        ids = [
            store.project(write(top / name, files)).snapshot().id for name, files in (("a", old), ("b", new))
        ]
        patch = b"".join(store.diff(*ids, **options).patch())
        git("apply", "--allow-empty", "--whitespace=nowarn", cwd=top / "a", input=patch)
        assert without_empty_folders(read(top / "a")) == new
        return patch


@given(strategies.folders, strategies.folders, st.booleans())
def test_git_apply_turns_any_folder_into_any_other(old, new, renames):
    check_git_applies(old, new, renames=renames)


@given(st.dictionaries(strategies.names, st.tuples(strategies.contents, strategies.contents), max_size=4))
def test_git_apply_reproduces_any_edit(edits):
    check_git_applies({n: pair[0] for n, pair in edits.items()}, {n: pair[1] for n, pair in edits.items()})


def test_awkward_changes_in_one_patch():
    noise = random.Random(0).randbytes(5 << 20)
    old = {"end": b"a\nb", "bin": b"\0one", "mode": b"x\n", "was-link": Link("t"), "gone": b"", "d/f": b"1\n"}
    new = {
        "end": b"a\nb\n",
        "bin": b"\0" + noise,
        "mode": Executable(b"x\n"),
        "was-link": b"t",
        "new": b"",
        "d": b"2",
    }
    check_git_applies(old, new)


@pytest.mark.parametrize("sides", [("@",), ("HEAD",), (".", "../new"), ()])
def test_a_binary_patch_applies_in_a_sha256_repository(host, tmp_path, sides):
    old, new = {"edited": b"\0one", "gone": b"\0"}, {"edited": b"\0two", "added": b"\0\0"}
    commit_all(write(host, old), "first", "--object-format=sha256")
    write(tmp_path / "new", new)
    edit = ("sh", "-c", r"rm gone; printf '\0two' >edited; printf '\0\0' >added")
    snap("snapshot", cwd=host)
    if sides in (("@",), ("HEAD",)):
        subprocess.run(edit, cwd=host, check=True)
    elif not sides:
        snap("run", "--", *edit, cwd=host)
    patch = snap("diff", "--patch", *sides, cwd=host).out
    git("stash", "--include-untracked", cwd=host)
    git("apply", cwd=host, input=patch.encode())
    assert {path.name: path.read_bytes() for path in host.glob("[!.]*")} == new


def test_moved_files_are_paired_by_content_or_by_similar_lines(tmp_path):
    text = b"".join(b"line %d\n" % number for number in range(20))
    old = {"same": b"\0data", "similar": text, "unrelated": b"a\nb\n"}
    new = {"d/same": Executable(b"\0data"), "d/other name": text + b"more\n", "fresh": b"c\nd\n"}
    assert b"rename from similar\nrename to d/other name\n" in check_git_applies(old, new, renames=True)
    diff = diff_folders(write(tmp_path / "a", old), write(tmp_path / "b", new), renames=True)
    assert changes(diff) == [
        ("renamed", "d/other name"),
        ("renamed", "d/same"),
        ("added", "fresh"),
        ("deleted", "unrelated"),
    ]


def test_the_patch_program_applies_it_under_a_prefix(tmp_path):
    write(tmp_path, {"top/sub/a b": "1\n2\n", "new/a b": "1\n3\n"})
    patch = snap("diff", "top/sub", "new", "--patch", "--prefix", "sub").raw
    subprocess.run([needs.program("patch"), "-s", "-p1"], cwd=tmp_path / "top", input=patch, check=True)
    assert read(tmp_path / "top/sub") == read(tmp_path / "new")


def test_200000_shuffled_lines_show_counts_and_still_patch(tmp_path):
    lines = [b"line %d\n" % number for number in range(200_000)]
    write(tmp_path, {"a/f": b"".join(lines)})
    random.Random(0).shuffle(lines)
    write(tmp_path, {"b/f": b"".join(lines)})
    view = snap("diff", "a", "b").out
    assert "changed lines are too many to show" in view and len(view) < 400
    git("apply", cwd=tmp_path / "a", input=snap("diff", "a", "b", "--patch").raw)
    assert read(tmp_path / "a") == read(tmp_path / "b")


def test_cases_that_git_is_strict_about():
    check_git_applies({"lib": Link("x")}, {"lib.old": Link("x"), "lib/f": b"1"}, renames=True)
    check_git_applies({}, {"c /e": b"", "c /b": b"\0"})


@given(st.integers(0, 1 << 32))
def test_a_patch_from_an_excerpt_is_the_one_from_the_whole_texts(seed):
    rng = random.Random(seed)

    def side(lines):
        content = b"".join(lines)[: rng.choice([None, None, -1])]
        return Side(b"f", TreeEntry(b"f", Kind.FILE, blob_id(content), len(content)), lambda *_: [content])

    for _ in range(50):
        choices = [
            b"%d%s\n" % (n, b"\r" * rng.choice([0, 1, 20, 200])) for n in range(rng.choice([1, 2, 30]))
        ]
        old = rng.choices(choices, k=rng.choice([0, 3, 60, 600]))
        new, context = list(old), rng.choice([0, 1, 3, 3, 40])
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randint(0, 2)] = rng.choices(choices, k=rng.randint(0, 2))
        sides = side(old), side(new)
        quick = b"".join(patches.file_patch(FilePair(*sides), context, b"", "sha1"))
        with mock.patch.object(patches, "excerpt", return_value=None):
            assert quick == b"".join(patches.file_patch(FilePair(*sides), context, b"", "sha1"))
