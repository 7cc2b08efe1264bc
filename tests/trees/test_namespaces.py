"""What a namespace reaches, keeps and forgets."""

import io
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from snapstore import ConflictError, InputError
from support.files import noise, write


def test_a_namespace_reaches_only_its_own_trees(store, make, host, tmp_path, monkeypatch):
    secret, other = make({"dir/f": "secret"}), store.namespace("other")
    write(host, {"f": ""})
    monkeypatch.chdir(tmp_path)
    calls = [other.tree, other.resolve, other.ls, other.export, other.edit, other.show]
    calls += [
        lambda ref: other.tag("t", ref),
        lambda ref: other.diff(ref, ref),
        lambda ref: other.forget([ref]),
    ]
    calls += [
        lambda ref: other.merge(ref, ref, ref),
        lambda ref: other.push(ref, f"file://{tmp_path}/remote"),
    ]
    for call in calls:
        for ref in (secret, secret.id, secret.id[:12], secret.stat("dir").id, "0" * 64, "host", str(host)):
            with pytest.raises(InputError, match="has no tree or tag"):
                call(ref)
    assert other.add(secret) == other.tree(secret.id[:12]) == secret


def test_a_bundle_that_only_names_anothers_tree_is_refused(store, space, make):
    secret = make({"f": "secret"})
    empty = b"".join(space.export(secret, format="bundle", since=secret))
    with pytest.raises(InputError, match="is a bundle"):
        store.namespace("other").import_tar(io.BytesIO(empty))


def test_a_namespace_is_no_project_of_the_same_name(store, space, make, host):
    make({"f": ""})
    assert store.projects() == [] and store.project(host, id=space.name).log() == []
    assert [each.name for each in store.namespaces("tenant/")] == [space.name] and not store.namespaces("x")


@pytest.mark.parametrize("name", ["", "a@b", "a:b", "/a", "a//b", "a/../b", "new\nline", "n" * 201])
def test_a_name_that_could_not_be_spelled_in_a_url_is_refused(store, name):
    with pytest.raises(InputError, match="cannot name a namespace"):
        store.namespace(name)


@pytest.mark.parametrize("name", [uuid.UUID(int=7).hex, "users/1/head", "12345678"])
def test_a_tag_may_be_hex_or_have_a_slash_also_on_a_remote(store, space, make, tmp_path, name):
    tree, url = make({"f": "1"}), f"file://{tmp_path}/remote"
    space.tag(name, tree)
    make({"f": "2"})
    space.push(name, url)
    store.namespace("copy").pull(name, url, tag=name)
    assert space.tree(name) == store.namespace("copy").tree(name) == tree


def test_of_writers_who_expect_the_same_tree_only_one_moves_the_tag(space, make):
    start = make({"count": "0"})
    with pytest.raises(ConflictError, match="does not exist"):
        space.tag("head", start, expect=start)
    space.tag("head", start)

    def count(_):
        while True:
            seen = space.tree("head")
            try:
                return space.tag("head", make({"count": str(int(seen.read("count")) + 1)}, seen), expect=seen)
            except ConflictError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(12)))
    assert space.tree("head").read("count") == b"12"
    with pytest.raises(ConflictError, match="was not moved"):
        space.tag("head", start, expect=start.id)
    with pytest.raises(InputError, match="already names"):
        space.tag("head", start)


def test_retention_gc_and_repair_cover_namespaces(store, space, make, project):
    trees = [make({"f": noise(number)}) for number in range(4)]
    space.tag("first", trees[0])
    project.snapshot()
    project.snapshot()
    assert store.forget(keep_last=0, prefix="ten") == []
    assert [len(gone.entries) for _, gone in store.forget(keep_last=3, prefix="tenant/")] == [1]
    assert [len(gone.entries) for _, gone in store.forget(keep_last=0)] == [1, 2]
    assert space.name in [each.namespace for each in store.du().namespaces]
    assert store.gc().blobs == 2 and store.verify(repair=True).ok
    assert (space.tree("first").read("f"), space.tree().read("f")) == (noise(0), noise(3))
    space.delete()
    assert store.gc().blobs >= 2 and store.verify().ok
    assert (store.namespaces(), space.log(), space.tags()) == ([], [], {})


def test_no_ignore_rule_applies_to_an_import(space, project, host, tmp_path):
    write(host, {".gitignore": "*.o\n", "x.o": ""})
    tree = space.import_folder(host)
    (tmp_path / "t.tar").write_bytes(b"".join(space.export(tree)))
    assert "x.o" in tree and space.import_tar(tmp_path / "t.tar") == tree
    assert project.import_tree(tmp_path / "t.tar").id == project.resolve("@") == tree.id
