"""Editing and merging trees, against the same work on real folders."""

import io
import os
import random
import shutil
from pathlib import Path

import pytest

from snapstore import InputError
from support.files import disk_usage, noise, write

LINES = [f"{number}\n" for number in range(12)]


def edit_both(rng, edit, root):
    """Makes one random edit in the folder and in the editor, which must refuse what the folder does."""
    name, other = ("/".join(rng.choices("abc", k=rng.randint(1, 3))) for _ in range(2))
    path, target, action = root / name, root / other, rng.choice("wwwwlmrvc")
    lines = LINES.copy()
    lines[rng.randrange(0, 12, 3)] = f"{rng.random()}\n"
    executable = rng.choice([None, None, True, False])

    def is_folder(path):
        return path.is_dir() and not path.is_symlink()

    def is_blocked(path):
        return any(os.path.lexists(above) and not is_folder(above) for above in path.parents)

    call, is_possible = {
        "w": (lambda: edit.write(name, "".join(lines), executable=executable), not is_folder(path)),
        "l": (lambda: edit.symlink(name, "nowhere"), not is_folder(path)),
        "m": (lambda: edit.mkdir(name), is_folder(path) or not os.path.lexists(path)),
        "r": (lambda: edit.remove(name), os.path.lexists(path)),
    }.get(action) or (
        lambda: (edit.move if action == "v" else edit.copy)(name, other),
        os.path.lexists(path)
        and (
            path == target
            or (
                not (is_blocked(target) or target.is_relative_to(path) or is_folder(target))
                and not (is_folder(path) and os.path.lexists(target))
            )
        ),
    )
    if is_blocked(path) or not is_possible:
        with pytest.raises(InputError):
            call()
        return
    call()
    if action in "vc" and path == target:
        return
    (target if action in "vc" else path).parent.mkdir(parents=True, exist_ok=True)
    if action == "w":
        path.unlink() if path.is_symlink() else None
        path.write_text("".join(lines))
        path.chmod(0o755 if executable else 0o644) if executable is not None else None
    elif action == "l":
        path.unlink(missing_ok=True)
        path.symlink_to("nowhere")
    elif action == "m":
        path.mkdir(exist_ok=True)
    elif action == "r":
        shutil.rmtree(path) if is_folder(path) else path.unlink()
    elif action == "v":
        path.rename(target)
    elif is_folder(path):
        shutil.copytree(path, target, symlinks=True)
    else:
        target.unlink(missing_ok=True)
        shutil.copy(path, target, follow_symlinks=False)


def edited(space, rng, tree, root, count):
    with space.edit(tree) as edit:
        for _ in range(count):
            edit_both(rng, edit, root)
        seen = (edit.stat("").id, edit.ls())
    assert seen == (edit.tree.id, edit.tree.ls())
    return edit.tree


@pytest.mark.parametrize("seed", range(15))
def test_any_edits_give_the_id_of_the_same_edits_on_a_folder(store, space, host, seed):
    rng, tree = random.Random(seed), None
    for _ in range(4):
        tree = edited(space, rng, tree, host, 15)
        assert tree == store.namespace("oracle").import_folder(host)
    assert store.verify().ok


@pytest.mark.parametrize("seed", range(30))
def test_a_merge_agrees_with_an_apply(store, space, project, host, tmp_path, seed):
    rng, markers = random.Random(seed), bool(seed % 2)
    base = edited(space, rng, None, host, 15)
    copy = Path(shutil.copytree(host, tmp_path / "theirs", symlinks=True))
    ours, theirs = edited(space, rng, base, host, 6), edited(space, rng, base, copy, 6)
    merged = space.merge(base, ours, theirs, markers=markers)
    on_conflict = "markers" if markers else "skip"
    applied = project.apply_between(base, theirs, merge=True, on_conflict=on_conflict, allow_links=True)
    assert merged.conflicts == applied.conflicts
    assert merged.merged == tuple(item.path for item in applied.merged)
    if not any(conflict.reason == "marked" for conflict in merged.conflicts):
        assert merged.tree == space.import_folder(host)


def test_a_merge_joins_lines_and_names_conflicts(space, make):
    base = make({"f": "1\n2\n3\n", "g": "g\n"})
    ours, theirs = (
        make({"f": "one\n2\n3\n", "g": "o\n"}, base),
        make({"f": "1\n2\nthree\n", "g": "t\n"}, base),
    )
    merged = space.merge(base, ours, theirs)
    assert (merged.tree.read("f"), merged.tree.read("g"), merged.merged) == (
        b"one\n2\nthree\n",
        b"o\n",
        ("f",),
    )
    assert [(conflict.path, conflict.reason) for conflict in merged.conflicts] == [("g", "edited_both")]
    marked = space.merge(base, ours, theirs, markers=True).tree
    assert marked.read("g") == b"<<<<<<< yours\no\n=======\nt\n>>>>>>> theirs\n"


@pytest.mark.parametrize(
    "path",
    [
        "",
        ".",
        "/abs",
        "../up",
        "a/../b",
        "nul\0",
        ".git/hooks/x",
        "x/.GIT",
        "n" * 256,
        "d/" * 600 + "f",
        "\ud800",
        "dir",
        "dir/f/below",
    ],
)
def test_a_bad_path_is_refused_and_changes_nothing(space, make, path):
    base = make({"dir/f": "1"})
    with space.edit(base) as edit, pytest.raises(InputError) as raised:
        edit.write(path, "x")
    assert raised.value.kind in ("bad_path", "in_the_way", "limit") and edit.tree == base


def test_a_move_cannot_pass_the_limit_on_depth(space, make):
    with space.edit(make({"d/" * 500 + "f": ""})) as edit, pytest.raises(InputError, match="deeper"):
        edit.move("d", "e/" * 20 + "d")


def test_a_half_finished_edit_stores_nothing(store, space):
    class Failing(io.RawIOBase):
        def read(self, size):
            raise RuntimeError

    with pytest.raises(RuntimeError), space.edit() as edit:
        edit.write("kept in vain", noise(0))
        with pytest.raises(InputError, match="not finished"):
            _ = edit.tree
        edit.write("broken", Failing())
    with pytest.raises(InputError, match="was not stored"):
        _ = edit.tree
    with pytest.raises(InputError, match="has ended"):
        edit.mkdir("late")
    assert store.namespaces() == [] and store.gc().blobs == 0


def test_an_edit_of_a_tree_that_was_collected_meanwhile_is_refused(store, space, make):
    edit = space.edit(make({"deep/f": "1"}))
    edit.write("g", "2")
    space.delete()
    store.gc()
    with pytest.raises(InputError, match="forgotten or deleted"):
        edit.commit()
    assert store.namespaces() == []


def test_an_edit_is_stored_as_a_delta(store, make):
    content = random.Random(0).randbytes(1 << 20)
    base = make({"f": content})
    make({"unrelated": ""})
    before = disk_usage(store.path / "packs")
    assert make({"f": content + b"!"}, base).read("f") == content + b"!"
    assert disk_usage(store.path / "packs") - before < 20_000


def test_private_files_stay_private_through_edits_merges_and_tags(store, space, make, host, tmp_path):
    write(host, {"keys/id": "k", "key": "k2", "open": ""})
    (host / "keys").chmod(0o700)
    (host / "keys/id").chmod(0o600)
    (host / "key").chmod(0o600)
    base = space.import_folder(host)
    with space.edit(base) as edit:
        edit.move("keys", "moved/keys")
        edit.copy("key", "twin")
        edit.write("key", "new")
    space.tag("head", space.merge(base, make({"other": ""}, base), edit.tree).tree)
    make({})
    space.forget(keep_last=1)
    space.checkout("head", tmp_path / "out")
    names = ["moved/keys", "moved/keys/id", "key", "twin", "open"]
    assert [(tmp_path / "out" / name).stat().st_mode & 0o007 for name in names] == [0, 0, 0, 0, 4]
