"""What a namespace must keep of a tree, what it says once it no longer has it, and what that costs."""

import pytest

from snapstore import InputError
from snapstore.objects import record_upkeep
from snapstore.objects.object_store import ObjectStore
from support.files import write


@pytest.mark.parametrize("way", ["add by id", "tag by id", "tag a folder"])
def test_a_private_file_stays_private_however_its_tree_arrives(store, space, tmp_path, way):
    (write(tmp_path / "source", {"sub/key": "secret", "sub/open": ""}) / "sub/key").chmod(0o600)
    tree, other = space.import_folder(tmp_path / "source"), store.namespace("other")
    if way == "add by id":
        other.add(store.tree(tree.id), tag="kept")
    elif way == "tag by id":
        other.tag("kept", store.tree(tree.id))
    else:
        other.add(tree)
        other.tag("kept", "@:sub")
        other.forget("@")
    space.delete()
    store.gc()
    with other.edit("kept") as edit:
        edit.write("new", "")
    other.checkout(edit.tree, tmp_path / "out")
    [key] = (tmp_path / "out").rglob("key")
    assert key.stat().st_mode & 0o777 == 0o600 and (key.parent / "open").stat().st_mode & 0o004


def test_a_deleted_tree_is_not_reported_as_damage(store, space, make):
    tree = make({"a/b": "1", "c/d": "2"})
    tree.stat("a/b")
    edit = space.edit(tree)
    space.delete()
    store.gc()
    for call in (lambda: tree.read("a/b"), lambda: tree.ls("c"), lambda: space.tag("x", tree), edit.commit):
        with pytest.raises(InputError, match="was forgotten or deleted from tenant/chat"):
            call()


def test_text_that_is_not_unicode_gets_a_clear_error(space, make):
    with pytest.raises(InputError, match="not valid Unicode at character 1"):
        make({"a": "x\ud800"})
    with pytest.raises(InputError, match="not valid Unicode"):
        make({}).read("\ud800")


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_a_folder_is_read_once_for_all_its_files(make, monkeypatch):
    tree = make({f"wide/{number}": "x" * number for number in range(20)})
    reads = counted(monkeypatch, ObjectStore, "read_tree")
    assert [tree.stat(f"wide/{number}").size for number in range(20)] == list(range(20))
    assert len(reads) == 2


def test_retention_for_many_namespaces_rewrites_the_records_once(store, monkeypatch):
    for name in "aabbcc":
        store.namespace(name).edit().commit()
    rewrites = counted(monkeypatch, record_upkeep, "compact")
    assert [forgotten.entries for _, forgotten in store.forget(keep_last=1)] == [(1,)] * 3
    assert len(rewrites) == 1
