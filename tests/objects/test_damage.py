import random
import shutil

import pytest

from snapstore import DamageError, Store
from snapstore.objects import index, keys
from snapstore.objects.ids import blob_id
from support.damage import flip, flipped, overwrite
from support.files import let_clock_move, read, write
from support.processes import snap
from support.sampling import sample

pytestmark = pytest.mark.slow

FILES = {"a/b/f": b"first file", "a/g": b"second file " * 20, "c/h": b"third"}


@pytest.fixture
def first(project, host):
    write(host, FILES)
    let_clock_move()
    return project.snapshot(tag="v1").id


def only_pack(store):
    (pack,) = (store.path / "packs").iterdir()
    return pack


def assert_never_wrong_and_mendable(store, project, host, first, copy):
    try:
        project.checkout(first, copy)
        assert read(copy) == read(host)
        harmless = True
    except DamageError:
        assert not copy.exists()
        harmless = False
    assert harmless or not store.verify().ok
    store.verify(repair=True)
    assert project.snapshot().id == first and store.verify().ok
    shutil.rmtree(copy, ignore_errors=True)
    project.checkout(first, copy)
    assert read(copy) == read(host)
    shutil.rmtree(copy)
    return harmless


def test_a_bit_flipped_anywhere_in_a_pack_is_refused_or_harmless_and_can_be_mended(host, tmp_path):
    write(host, FILES)
    with Store.open(tmp_path / "original") as store:
        first = store.project(host).snapshot().id
        size = only_pack(store).stat().st_size
    outcomes = set()
    for position in sample(range(0, size, 2), 8):
        with Store.open(shutil.copytree(tmp_path / "original", tmp_path / "trial")) as store:
            overwrite(only_pack(store), flipped(only_pack(store).read_bytes(), position, position // 2 % 8))
            outcomes.add(
                assert_never_wrong_and_mendable(store, store.project(host), host, first, tmp_path / "copy")
            )
        shutil.rmtree(tmp_path / "trial")
    assert outcomes == {True, False}


@pytest.mark.parametrize("prefix", [keys.TREE, keys.BLOB])
def test_a_bit_flipped_in_a_stored_tree_or_the_index_likewise(store, project, host, first, tmp_path, prefix):
    rng = random.Random(0)
    write(host, {"large": rng.randbytes(1000) * 4300})
    first = project.snapshot().id
    project.delete_tag("v1")
    project.forget(keep_last=1)
    store.gc()
    for _ in sample(range(40), 3):
        with store._session.objects.database.writing() as transaction:
            key, value = rng.choice(list(transaction.items(prefix)))
            transaction.put(key, flipped(value, rng.randrange(len(value)), rng.randrange(8)))
        assert_never_wrong_and_mendable(store, project, host, first, tmp_path / "copy")


@pytest.mark.parametrize("fate", ["is missing", "bytes instead of"])
def test_a_missing_or_truncated_pack_is_exit_5_until_it_is_repaired(store, project, host, first, fate):
    pack = only_pack(store)
    pack.unlink() if fate == "is missing" else overwrite(pack, pack.read_bytes()[:20])
    for command in (["snapshot"], ["gc"], ["in"]):
        assert fate in snap(*command, cwd=host, code=5).err
    assert snap("cat", "@:a/g", cwd=host, code=5).out == ""
    report = snap("verify", "--json", code=5).json
    assert [(item["what"], item["id"]) for item in report["affected"]] == [
        ("entry 1", first),
        ("tag v1", first),
    ]
    assert report["affected"][0]["paths"] == [{"path": "."}]
    snap("verify", "--repair", code=5)
    snap("snapshot", host)
    assert "all is whole" in snap("verify").out


def rot_the_first_files(store):
    id = blob_id(FILES["a/g"])
    with store._session.objects.database.reading() as transaction:
        frame = index.locate(id, transaction.get(keys.BLOB + id)).frame
    flip(only_pack(store), frame.offset)


def test_after_a_repair_the_rest_of_a_snapshot_stays_readable(store, project, host, first):
    write(host, {"a/new": "in another frame"})
    second = project.snapshot().id
    rot_the_first_files(store)
    store.verify(repair=True)
    assert b"".join(project.cat(f"{second[:8]}:a/new")) == b"in another frame"
    (host / "a/g").unlink()
    project.snapshot()
    assert {item.paths for item in store.verify().affected} == {("a/g",)}
    project.delete_tag("v1")
    project.forget(keep_last=1)
    store.gc()
    assert store.verify().ok


def test_gc_deletes_nothing_when_a_root_cannot_be_walked(store, project, host, first):
    write(host, {"garbage": "soon"})
    project.snapshot()
    project.forget(["@"])
    subtree = bytes.fromhex(project.resolve("@:a"))
    with store._session.objects.database.writing() as transaction:
        transaction.delete(keys.TREE + subtree)
    before = read(store.path / "packs")
    assert "entry 1 of" in snap("gc", code=5).err and read(store.path / "packs") == before
    assert [item.paths for item in store.verify().affected] == [("a",), ("a",)]


def test_apply_does_not_displace_a_file_whose_stored_copy_has_rotted(store, project, host, first):
    run = project.copy_in()
    write(run.workspace, {"a/g": "new"})
    run.copy_out()
    rot_the_first_files(store)
    with pytest.raises(DamageError):
        run.apply()
    assert read(host) == FILES and project.interruption() is None


@pytest.mark.parametrize("keep", [None, 0, 100, 8192, -4096])
def test_an_emptied_or_truncated_database_is_exit_5_and_gc_touches_nothing(host, tmp_path, keep):
    snap("snapshot", write(host, FILES))
    data = tmp_path / "store/db/data.mdb"
    data.unlink() if keep is None else data.write_bytes(data.read_bytes()[:keep])
    before = read(tmp_path / "store/packs")
    for command in ("log", "snapshot", "gc", "verify"):
        assert "its database" in snap(command, cwd=host, code=5).err
    assert read(tmp_path / "store/packs") == before


def test_a_zeroed_page_is_found_by_verify_and_stops_gc(host, tmp_path):
    write(host, {f"d{number}/f": str(number) for number in range(300)})
    snap("snapshot", host)
    data = tmp_path / "store/db/data.mdb"
    content = data.read_bytes()
    page = content.index(bytes.fromhex(snap("ls", "@", "--json", cwd=host).json["entries"][0]["id"])) // 4096
    data.write_bytes(content[: page * 4096] + bytes(4096) + content[(page + 1) * 4096 :])
    for command in ("verify", "gc"):
        assert "is inconsistent" in snap(command, code=5).err


def test_a_pack_that_is_put_back_after_a_repair_is_kept_and_taken_in_again(store, project, first, tmp_path):
    pack = only_pack(store)
    pack.rename(tmp_path / "backup")
    store.verify(repair=True)
    (tmp_path / "backup").rename(pack)
    snap("gc", code=5)
    assert snap("du", "--json").json["reclaimable_bytes"] == 0
    assert store.verify(repair=True).ok and b"".join(project.cat("@:c/h")) == FILES["c/h"]


def test_a_record_that_cannot_be_read_is_named_and_dropped_by_a_repair(store, project, first):
    project.snapshot()
    with store._session.objects.database.writing() as transaction:
        transaction.put(next(transaction.keys(keys.LOG)), b"\xc1")
    assert store.verify().problems == ("the record of log entry 1 cannot be read",)
    snap("gc", code=5)
    store.verify(repair=True)
    assert [entry.entry for entry in project.log()] == [2] and store.verify().may_lack_history
    store.gc(accept=["lost_history"])
    assert store.verify().ok
