"""Comparing two folders by their bytes gives what two full scans give."""

import os
import random
import shutil
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapstore import CancelledError, InputError, diff_folders
from snapstore.folder.kernels.pure import comparison
from snapstore.folder.kernels.pure.comparison import EQUAL, FOLDERS, TOO_LARGE, UNPROVEN
from snapstore.folder.roots import open_root
from snapstore.folder.scan import equal_entries
from snapstore.operations.snapshots import diff_sides
from support import needs
from support.files import EMPTY_FOLDER, Executable, Link, changes, noise, scratch, write
from support.processes import snap

NAMES = [
    "a",
    "b",
    "c",
    "a.o",
    "a-",
    ".git",
    ".GIT",
    ".g\u200cit",
    ".gitignore",
    ".snap-0123456789ab.part",
    "é",
]
PATTERNS = ["*.o", "a", "b/", "/c", "a/b", "/a/b/c", "*"]
PIECE = 128 << 10


@pytest.fixture(params=["native", "pure"])
def kernels(request):
    return needs.native_kernels() if request.param == "native" else comparison


def verdicts(kernels, old, new, names, folder=b"", avoided=b"", largest=1 << 20):
    with open_root(bytes(old)) as one, open_root(bytes(new)) as other:
        joined = b"".join(name.encode() + b"\0" for name in names)
        return list(kernels.compare_batch(one, other, (folder,), (joined,), avoided, largest))


def test_names_come_sorted_and_no_link_is_followed(kernels, tmp_path):
    many = sorted(f"{number}é" * 20 for number in range(300))
    write(tmp_path / "root", {"e": EMPTY_FOLDER, "link": Link("d"), **{f"d/{name}": "" for name in many}})
    with open_root(bytes(tmp_path / "root")) as root:
        found = kernels.names_batch(root, (b"", b"d", b"e", b"link", b"missing"))
    assert found == [b"d\0e\0link\0", "\0".join([*many, ""]).encode(), b"", None, None]


def test_each_pair_gets_its_verdict(kernels, tmp_path):
    pairs = {
        "equal": ("text", "text", EQUAL),
        "empty": ("", "", EQUAL),
        "bytes": ("text", "test", UNPROVEN),
        "longer": ("text", "text\n", UNPROVEN),
        "mode": ("text", Executable(b"text"), UNPROVEN),
        "link": (Link("equal"), Link("equal"), EQUAL),
        "target": (Link("equal"), Link("empty"), UNPROVEN),
        "kind": (Link("text"), "text", UNPROVEN),
        "folder": (EMPTY_FOLDER, EMPTY_FOLDER, FOLDERS),
        "large": (bytes(2 << 20), bytes(2 << 20), TOO_LARGE),
    }
    for size in (PIECE - 1, PIECE, PIECE + 1, 3 * PIECE):
        pairs[f"same{size}"] = (noise(1, size), noise(1, size), EQUAL)
        pairs[f"last{size}"] = (bytes(size), bytes(size - 1) + b"x", UNPROVEN)
    old, new = (write(tmp_path / str(side), {k: v[side] for k, v in pairs.items()}) for side in (0, 1))
    for side in (old, new):
        os.mkfifo(side / "fifo")
    expected = [verdict for *_, verdict in pairs.values()]
    assert verdicts(kernels, old, new, [*pairs, "fifo", "missing"]) == [*expected, UNPROVEN, UNPROVEN]
    assert verdicts(kernels, old, new, ["equal", "empty"], b"missing") == [UNPROVEN] * 2
    avoided = comparison.INODE.pack((found := (new / "equal").stat()).st_dev, found.st_ino)
    assert verdicts(kernels, old, new, ["equal", "empty"], avoided=avoided) == [UNPROVEN, EQUAL]


def random_path(rng):
    return "/".join(rng.choice(NAMES[:3] if rng.random() < 0.75 else NAMES) for _ in range(rng.randint(1, 4)))


def edit(rng, roots):
    """Makes the same change in each of `roots`, as far as it fits there."""
    path, choice = random_path(rng), rng.random()
    text = rng.choice([b"", b"a\n", b"b\n", b"a\nb\nc\nd\n", b"a\nb\nc\ne\n", b"\0"])
    for place in (root / path for root in roots):
        if not all(folder.is_dir() or not os.path.lexists(folder) for folder in place.parents):
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.is_dir() and not place.is_symlink():
            if choice > 0.2:
                continue
            shutil.rmtree(place)
        place.unlink(missing_ok=True)
        if choice < 0.1:
            continue
        if choice < 0.7:
            place.write_bytes(text)
            place.chmod(0o755 if choice < 0.25 else 0o600 if choice < 0.3 else 0o644)
        elif choice < 0.8:
            place.symlink_to(f"nowhere{len(text)}")
        elif choice < 0.95:
            place.mkdir()
        else:
            os.mkfifo(place)


def outcome(compare, old, new, **options):
    try:
        diff = compare(old, new, **options)
    except InputError as error:
        return error.kind, error.message
    listed = [(item.status, item.old, item.new, item.added, item.removed) for item in diff]
    return listed, diff.skipped, bool(diff), b"".join(diff.patch())


@given(st.integers(0, 1 << 32))
def test_the_shortcut_gives_what_two_full_scans_give(seed):
    rng = random.Random(seed)
    with scratch() as (folder, store), pytest.MonkeyPatch.context() as patch:
        patch.setattr(equal_entries, "_BATCH_NAMES", rng.choice([1, 3, 256]))
        patch.setattr(equal_entries, "_LARGEST_IN_BATCH", rng.choice([1, 1 << 20]))
        old, new = write(folder / "old", {}), write(folder / "new", {})
        for _ in range(rng.randint(0, 40)):
            edit(rng, [old, new])
        for _ in range(12):
            options = {
                "exclude": rng.sample(PATTERNS, rng.choice([0, 0, 1, 2])),
                "include": rng.sample(PATTERNS, rng.choice([0, 0, 1])),
                "paths": [
                    random_path(rng)[: rng.choice([1, 3, 99])] for _ in range(rng.choice([0, 0, 1, 2]))
                ],
                "renames": rng.random() < 0.5,
                "gitignore": rng.random() < 0.1,
            }
            compare = rng.choice([diff_folders, store.diff])
            assert outcome(compare, old, new, ids=False, **options) == outcome(compare, old, new, **options)
            edit(rng, [rng.choice([old, new])])


def test_only_what_differs_is_hashed(tmp_path, monkeypatch):
    files = {"same/deep/file": "same", "mixed/same": "same", "mixed/edited": "old", "large": bytes(40 << 20)}
    old, new = write(tmp_path / "old", files), write(tmp_path / "new", {**files, "mixed/edited": "new"})
    scans, scan = [], diff_sides.scan
    monkeypatch.setattr(diff_sides, "scan", lambda *call: scans.append(scan(*call)) or scans[-1])
    assert changes(diff_folders(old, new, ids=False)) == [("modified", "mixed/edited")]
    assert not diff_folders(old, old, ids=False)
    assert [found.read_files for found in scans] == [1, 1, 0, 0]


@pytest.mark.parametrize("offset", [0, (16 << 20) - 1, 16 << 20, (32 << 20) - 1])
def test_one_byte_in_a_large_file_is_found(tmp_path, offset):
    old, new = (write(tmp_path / side, {"large": bytes(32 << 20)}) for side in ("old", "new"))
    with open(new / "large", "r+b") as file:
        os.pwrite(file.fileno(), b"x", offset)
    assert changes(diff_folders(old, new, ids=False)) == [("modified", "large")]


def test_what_neither_side_can_read_is_still_reported(tmp_path):
    files = {"a/secret": "text", "b/empty": "", "c/locked/file": "", "d/listed/file": "", "e/fine": ""}
    for side in ("old", "new"):
        root = write(tmp_path / side, files)
        for path, mode in {"a/secret": 0, "b/empty": 0, "c/locked": 0, "d/listed": 0o444}.items():
            (root / path).chmod(mode)
    code = (
        "import snapstore; print(*(i.path for i in snapstore.diff_folders('old', 'new', ids=False).skipped))"
    )
    printed = subprocess.check_output([*needs.ordinary_user(), sys.executable, "-c", code], cwd=tmp_path)
    for side in ("old", "new"):
        for path in ("c/locked", "d/listed"):
            (tmp_path / side / path).chmod(0o755)
    assert printed.split() == [b"a/secret", b"b/empty", b"c/locked", b"d/listed/file"]


def test_an_open_store_in_both_folders_is_not_entered():
    with scratch() as (folder, store):
        found = outcome(store.diff, folder, folder, ids=False)
        assert found == outcome(store.diff, folder, folder)
        assert [item.reason for item in found[1]] == ["store"]


def test_an_equal_path_that_is_too_deep_is_still_refused(tmp_path):
    for side in ("old", "new"):
        subprocess.run(["mkdir", "-p", tmp_path / side / ("d/" * 513)], check=True)
    found = outcome(diff_folders, tmp_path / "old", tmp_path / "new", ids=False)
    assert found[0] == "limit"


def test_a_diff_without_ids_gives_no_wrong_ones(tmp_path):
    old, new = (write(tmp_path / side, {"same": "", "file": side}) for side in ("old", "new"))
    diff = diff_folders(old, new, ids=False)
    [change] = diff
    assert [hunk.id for hunk in change.hunks()] == [None]
    for ask in (lambda: diff.old_id, lambda: diff.new_id, lambda: change.id):
        with pytest.raises(InputError, match="ids=False"):
            ask()
    document = snap("diff", old, new, "--json").json
    assert (document["from"], document["to"]) == ((whole := diff_folders(old, new)).old_id, whole.new_id)


def test_the_comparison_can_be_cancelled(tmp_path):
    old, new = (write(tmp_path / side, {"file": ""}) for side in ("old", "new"))
    (cancel := threading.Event()).set()
    with pytest.raises(CancelledError):
        diff_folders(old, new, ids=False, cancel=cancel)
