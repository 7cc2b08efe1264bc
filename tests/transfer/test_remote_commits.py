"""The commit of a push or a `gc`, when others commit first or its answer is lost."""

import random
from contextlib import contextmanager
from pathlib import Path

import pytest

from snapstore import Store, pause
from snapstore.transfer import pack_writer
from snapstore.transfer.remotes import catalog, collector, new_epoch
from snapstore.transfer.remotes.connection import Connection
from support.remotes import holds, noise, objects_in, packs_in, pull_everything

pytestmark = pytest.mark.slow

FILES = noise(1, files=4, size=3000)
SECRET = random.Random(0).randbytes(2000)


@pytest.fixture
def remote(store, tmp_path):
    return store.remote(f"file://{tmp_path}/remote")


@pytest.fixture
def push(store, remote):
    def pushed(files, *, host="a", **options):
        space = store.namespace(host)
        with space.edit() as edit:
            for name, content in files.items():
                edit.write(name, content)
        return space.push(edit.tree, remote, **options).id

    return pushed


@contextmanager
def each_time_at(point, *actions):
    """Runs the next action whenever the block reaches that point. An action passes it freely."""
    remaining = list(actions)

    def hook(name):
        if name == point and remaining:
            pause.hook = None
            remaining.pop(0)()
            pause.hook = hook

    pause.hook = hook
    try:
        yield
    finally:
        pause.hook = None
    assert not remaining


def lose_the_answer(monkeypatch, meanwhile):
    """The next conditional put is carried out, and its retry is refused."""

    def put_if(*arguments):
        monkeypatch.setattr(Connection, "put_if", real)
        assert real(*arguments)
        meanwhile()
        return False

    real = Connection.put_if
    monkeypatch.setattr(Connection, "put_if", put_if)


@pytest.mark.parametrize("bytes_in_head", [64 << 10, 0])
def test_a_gc_that_loses_the_race_adds_only_what_has_changed(remote, push, monkeypatch, bytes_in_head):
    monkeypatch.setattr(new_epoch, "_MOST_BYTES_IN_HEAD", bytes_in_head)
    secret = push({**FILES, "secret": SECRET}, host="b", message="the-secret-message")
    old, main = push({**FILES, "old": b""}, tag="old"), push(FILES, tag="main")
    remote.forget(secret)
    late, segments = [], []

    def count_segments():
        segments.append(sum(key.startswith("catalog/") for key in objects_in(remote.url)))

    with each_time_at(
        "remote.before_commit",
        lambda: (count_segments(), late.append(push({**FILES, "new": b"1"}, tag="main"))),
        lambda: remote.forget(old, tags="old"),
        # Its base is forgotten, and the first attempt has condemned the pack of that.
        lambda: (count_segments(), late.append(push(FILES | {"secret": SECRET[500:]}, host="b"))),
    ):
        assert remote.gc().complete
    assert bytes_in_head == 0 or segments[0] == segments[1]
    assert remote.tags() == {"main": late[0]} and [each.id for each in remote.log()] == [*late[::-1], main]
    assert pull_everything(remote.url) == {main, *late}
    assert not holds(remote.url, SECRET[:100], b"the-secret-message")


def test_a_gc_says_so_if_pushes_keep_relying_on_a_forgotten_tree(remote, push, monkeypatch):
    monkeypatch.setattr(collector, "_MOST_ROUNDS", 1)
    remote.forget(push({**FILES, "secret": SECRET}))
    with each_time_at("remote_gc.repacked", lambda: push(FILES)):
        assert not remote.gc().complete
    assert len(pull_everything(remote.url)) == 1 and holds(remote.url, SECRET[:100])
    assert remote.gc().complete and not holds(remote.url, SECRET[:100])


def test_a_new_host_that_uses_a_small_pack_does_not_make_gc_start_over(remote, push, tmp_path):
    def push_from_a_new_store():
        with Store.open(tmp_path / "new") as new:
            with new.namespace("new").edit() as edit:
                edit.write("copy", FILES["d0/1-0"])
            new.namespace("new").push(edit.tree, remote.url)

    push(FILES)
    push({**FILES, "new": b"1"})
    with each_time_at("remote_gc.repacked", push_from_a_new_store):
        assert remote.gc().packs == 3
    assert len(pull_everything(remote.url)) == 3


def test_a_gc_whose_answer_is_lost_spares_the_segments_of_later_pushes(remote, push, monkeypatch):
    monkeypatch.setattr(catalog, "_MOST_BYTES_IN_HEAD", 0)
    remote.forget(push({"secret": SECRET}))
    ids = {push(FILES)}
    lose_the_answer(monkeypatch, lambda: ids.add(push({**FILES, "new": b""})))
    assert remote.gc().complete and not holds(remote.url, SECRET[:100])
    assert pull_everything(remote.url) == ids and len(ids) == 2


def test_a_push_whose_answer_is_lost_counts_once_even_after_a_gc(remote, push, monkeypatch):
    push(FILES, tag="main")
    later = []
    lose_the_answer(
        monkeypatch, lambda: (later.append(push({}, host="b", tag="main", force=True)), remote.gc())
    )
    own = push({**FILES, "new": b""}, tag="main")
    assert [each.id for each in remote.log()][:2] == [*later, own] and len(remote.log()) == 3
    assert remote.tags() == {"main": later[0]}


@pytest.mark.parametrize("gc_takes", ["nothing", "the base", "the pack", "the pack, and forgets that"])
def test_a_push_sends_again_only_if_gc_took_what_it_needs(remote, push, gc_takes):
    def gc():
        [own] = set(packs_in(remote.url)) - before
        pack = Path(remote.url.removeprefix("file://"), own)
        content = pack.read_bytes()
        if gc_takes == "the base":
            remote.forget(base)
        if gc_takes.startswith("the pack"):
            remote.gc()
        else:
            # To `gc` it looks as if the pack had arrived after its listing.
            pack.unlink()
            remote.gc()
            pack.write_bytes(content)
        if gc_takes.endswith("forgets that"):
            remote.gc()

    base = push(FILES)
    before = set(packs_in(remote.url))
    with each_time_at("push.packs_sent", gc):
        id = push({**FILES, "new": b""})
    assert id in pull_everything(remote.url) and len(packs_in(remote.url)) == 2


def test_a_push_takes_nothing_from_a_condemned_pack(remote, push, monkeypatch):
    monkeypatch.setattr(pack_writer, "PACK_TARGET", 4000)
    remote.forget(push(FILES))
    with each_time_at("remote.committed", lambda: push({**FILES, "new": b""}, host="b")):
        remote.gc()
    assert len(pull_everything(remote.url)) == 1


def test_a_push_of_a_forgotten_tree_sends_it_again_if_gc_takes_it(remote, push):
    remote.forget(id := push(FILES))
    with each_time_at("push.packs_sent", remote.gc):
        push(FILES)
    assert pull_everything(remote.url) == {id}


@pytest.mark.parametrize("pack_size", [8000, 16 << 20])
def test_a_gc_starts_over_if_another_got_ahead_and_leaves_nothing_behind(
    remote, push, monkeypatch, pack_size
):
    monkeypatch.setattr(pack_writer, "PACK_TARGET", pack_size)
    remote.forget(push({"a": FILES["d0/1-0"], "secret": SECRET}))
    id = push({"a": FILES["d0/1-0"]})
    with each_time_at("remote_gc.repacked", remote.gc):
        done = remote.gc()
    assert done.complete and done.unfinished_bytes == 0 and len(packs_in(remote.url)) == done.packs
    assert pull_everything(remote.url) == {id}


def test_a_gc_deletes_a_segment_that_came_after_its_listing(remote, push, monkeypatch):
    def listing(connection, folder, *pattern):
        listed = real(connection, folder, *pattern)
        if folder == "catalog":
            monkeypatch.setattr(Connection, "list", real)
            remote.forget(push({}, message="the-secret-message"))
        return listed

    monkeypatch.setattr(catalog, "_MOST_BYTES_IN_HEAD", 0)
    push(FILES)
    real = Connection.list
    monkeypatch.setattr(Connection, "list", listing)
    assert remote.gc().complete and Connection.list is real and not holds(remote.url, b"the-secret-message")


def test_two_edits_of_a_forgotten_file_both_stay_whole(remote, push, monkeypatch):
    """One becomes the base of the other, in a pack that the other's tree did not need before."""
    monkeypatch.setattr(pack_writer, "PACK_TARGET", 1)
    first = push({"f": SECRET})
    push({"f": SECRET}, host="b")
    ids = {push({"f": SECRET + host.encode()}, host=host) for host in "ab"}
    remote.forget(first)
    assert remote.gc().bytes < 2 * len(SECRET) and pull_everything(remote.url) == ids


def test_a_repeated_push_is_an_entry_that_the_rules_take_for_new(store, remote, push):
    space, first = store.namespace("a"), push(FILES)
    space.push(first, remote)
    second = push({})
    space.push(first, remote)
    space.push(first, remote, base=second)
    assert [(each.id, each.base) for each in remote.log()] == [
        (first, second),
        (first, None),
        (second, first),
        (first, None),
    ]
