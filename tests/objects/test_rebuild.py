"""The database, `records` and the small files beside them: damage to any one loses nothing."""

import random
import re
import shutil
import struct

import pytest
from blake3 import blake3

from snapstore import DamageError, InputError, Store
from support.damage import flip, flipped
from support.files import read, write
from support.processes import paused, snap
from support.sampling import sample
from support.unfinished_work import UnfinishedWork

pytestmark = pytest.mark.slow

PAGE = 4096
# Of the transaction id, in each of LMDB's two meta pages.
TRANSACTION_ID = 144
LAST_PAGE = 136


@pytest.fixture
def work(tmp_path):
    return UnfinishedWork(tmp_path)


def assert_refused(work, *commands):
    before = read(work.store / "packs")
    for command in commands:
        assert "`snap verify --repair`" in snap(command, cwd=work.project, code=5).err
    assert read(work.store / "packs") == before


def change_database(change):
    def damage(store):
        data = store / "db/data.mdb"
        data.write_bytes(change(data.read_bytes()))

    return damage


FATES = {
    "deleted": lambda store: shutil.rmtree(store / "db"),
    "emptied": change_database(lambda _: b""),
    "zeroed": change_database(lambda data: bytes(len(data))),
    "cut": change_database(lambda data: data[: len(data) // 2]),
    "overwritten": change_database(lambda data: random.Random(0).randbytes(len(data))),
    "huge page count": change_database(
        lambda data: flipped(flipped(data, LAST_PAGE + 5), PAGE + LAST_PAGE + 5)
    ),
    "overflowing page count": change_database(
        lambda data: flipped(flipped(data, LAST_PAGE + 7), PAGE + LAST_PAGE + 7)
    ),
    "no marker": lambda store: (store / "snapstore.json").unlink(),
    "bad marker": lambda store: flip(store / "snapstore.json", 0),
    "bad size note": lambda store: flip(store / "db/size", 2),
}


@pytest.mark.parametrize("fate", FATES)
def test_a_repair_brings_all_history_and_work_back(work, fate):
    before = work.history()
    FATES[fate](work.store)
    assert_refused(work, "log", "snapshot", "gc", "verify")
    assert "repaired: " in snap("verify", "--repair").out
    assert work.history() == before
    work.finish()


def test_the_other_derived_files_are_simply_made_again(work):
    for name in ("db/size", "db/lock.mdb", "reserve"):
        (work.store / name).unlink()
    shutil.rmtree(work.store / "locks")
    snap("verify", "--repair")
    assert (work.store / "reserve").exists()
    work.finish()


def test_bits_flipped_at_random_in_the_database_are_repaired(work):
    before, rng, noticed = work.history(), random.Random(1), 0
    data = work.store / "db/data.mdb"
    original = data.read_bytes()
    in_use = [position for position, byte in enumerate(original) if byte]
    page_heads = [start + offset for start in range(0, len(original), PAGE) for offset in range(40)]
    rounds = sample(range(8), 1)
    places = [in_use, page_heads, range(160), range(PAGE, PAGE + 160)]
    for done, positions in enumerate(places * 16):
        # Many flips land in free pages, and which pages are free differs from run to run.
        if done >= len(places) * len(rounds) and noticed > len(rounds):
            break
        work.put_back()
        for position in rng.sample(positions, rng.choice([1, 4, 16])):
            flip(data, position, rng.randrange(8))
        noticed += bool(snap("verify", "--repair", "--json").json["problems"])
        assert work.history() == before
        with Store.open() as store:
            assert store.verify().ok
    assert noticed > len(rounds)


def test_a_commit_that_a_flipped_transaction_id_hides_is_noticed_and_comes_back(host, tmp_path):
    for number in range(3):
        write(host, {"f": random.Random(number).randbytes(5 << 20)})
        newest = snap("snapshot", host, "--json").json["id"]
    data = tmp_path / "store/db/data.mdb"
    content, packs = data.read_bytes(), read(tmp_path / "store/packs")
    id, at = max(
        (struct.unpack_from("<Q", content, at)[0], at) for at in (TRANSACTION_ID, PAGE + TRANSACTION_ID)
    )
    data.write_bytes(flipped(content, at, id.bit_length() - 1))
    for command in ("verify", "gc", "log", "snapshot"):
        assert "`snap verify --repair`" in snap(command, cwd=host, code=5).err
    assert read(tmp_path / "store/packs") == packs
    snap("verify", "--repair")
    assert snap("log", "--json", cwd=host).json["entries"][0]["id"] == newest
    assert snap("gc", "--json").json["blobs"] == 0


def test_a_database_from_an_older_backup_is_brought_up_to_date(work):
    shutil.copytree(work.store / "db", work.top / "backup")
    snap("tag", "later", "v1", cwd=work.project)
    before = work.history()
    shutil.copytree(work.top / "backup", work.store / "db", dirs_exist_ok=True)
    assert_refused(work, "log", "gc")
    assert "lacks the latest changes" in snap("verify", "--repair").out
    assert work.history() == before


@pytest.mark.parametrize(
    ("text", "command", "record"),
    [(b"second", "log", "log entry 3"), (b"\xa2v1", "tag", "a tag"), (b"\xa6staged", "ps", "a run")],
)
def test_a_flipped_bit_in_a_record_is_refused_named_and_repaired(work, text, command, record):
    before, data = work.history(), work.store / "db/data.mdb"
    data.write_bytes(data.read_bytes().replace(text, flipped(text, len(text) - 1)))
    assert_refused(work, command, "gc")
    assert f"copy of the record of {record} is damaged" in snap("verify", code=5).out
    snap("verify", "--repair")
    assert work.history() == before


def test_damage_anywhere_in_records_is_mended_from_the_database(work):
    before, rng, records = work.history(), random.Random(2), work.store / "records"
    size = records.stat().st_size
    damages = [records.unlink, lambda: records.write_bytes(records.read_bytes()[: size // 2])]
    damages += [lambda at=at: flip(records, at) for at in (0, size - 2, *rng.sample(range(size), 8))]
    for damage in damages:
        work.put_back()
        damage()
        assert work.history() == before
        with Store.open() as store:
            assert not store.verify().ok
            with pytest.raises(DamageError):
                store.gc()
            assert store.verify(repair=True).ok
        shutil.rmtree(work.store / "db")
        with Store.open() as store:
            assert store.verify(repair=True).ok
        assert work.history() == before


def test_when_both_copies_are_damaged_the_repair_says_that_history_may_be_lost(work):
    records = work.store / "records"
    flip(records, records.read_bytes().index(b"second"))
    (work.store / "db/data.mdb").write_bytes(b"damaged")
    said = snap("verify", "--repair", code=5).out
    assert "some history may be lost" in said and "repaired" not in said
    assert (work.store / "db/data.mdb.damaged").read_bytes() == b"damaged"
    assert work.history()[1].keys() == {"v1"}
    records.unlink()
    shutil.rmtree(work.store / "db")
    assert "is lost too" in snap("verify", "--repair", code=5).err
    assert_refused(work, "gc")


def lose_an_entry(host, store):
    """Damages both copies of a log entry, and returns the id of the tree that only it refers to."""
    id = snap("snapshot", "-m", "doomed", "--json", cwd=write(host, {"f": "only copy"})).json["id"]
    snap("snapshot", cwd=write(host, {"f": "later"}))
    flip(store / "records", (store / "records").read_bytes().index(b"doomed"))
    shutil.rmtree(store / "db")
    return id


def test_gc_refuses_and_verify_fails_until_the_loss_of_history_is_accepted(host, tmp_path):
    id = lose_an_entry(host, tmp_path / "store")
    for words in (["--repair"], [], ["--repair"]):
        assert snap("verify", *words, "--json", code=5).json["may_lack_history"]
    assert snap("gc", "--dry-run", "--accept", "lost_history", "--json").json["blobs"] == 1
    for words in ([], ["--dry-run"]):
        assert "`snap gc --accept lost_history`" in snap("gc", *words, code=5).err
    with Store.open() as store:
        with pytest.raises(InputError, match="lost_files"):
            store.gc(accept=["lost_files"])
        assert store.du().reclaimable_bytes == 0
    assert snap("cat", f"{id}:f", cwd=host).out == "only copy"
    assert snap("gc", "--accept", "lost_history", "--json").json["blobs"] == 1
    assert snap("verify", "--json").json["ok"] and snap("gc").code == 0


def test_trimming_checkpoints_does_not_collect_the_content_of_lost_history(host, config, tmp_path):
    id = lose_an_entry(host, tmp_path / "store")
    snap("verify", "--repair", code=5)
    write(config, {"settings.toml": '[checkpoints]\nmax_size = "1"\n'})
    with Store.open() as store:
        store.project(write(host, {"f": "3"})).checkpoint("tool", agent="a", conversation="c")
        with pytest.raises(DamageError, match="lost history"):
            store.project(host).trim_checkpoints()
    assert snap("cat", f"{id}:f", cwd=host).out == "only copy"


def test_a_repair_that_is_killed_at_any_step_does_not_hide_a_loss_of_history(host, tmp_path):
    store, saved = tmp_path / "store", tmp_path / "saved"
    id = lose_an_entry(host, store)
    shutil.copytree(store, saved)
    points = re.findall("point (.+)", snap("verify", "--repair", at="list:*:0", code=5).err)
    assert "records.replaced" in points
    for step in range(1, len(points) + 1):
        shutil.rmtree(store)
        shutil.copytree(saved, store)
        snap("verify", "--repair", at=f"kill:*:{step}", code=-9)
        with Store.open() as opened:
            with pytest.raises(DamageError):
                opened.gc()
            assert opened.verify(repair=True).may_lack_history
            assert b"".join(opened.project(host).cat(f"{id}:f")) == b"only copy"


def test_a_repair_that_is_killed_at_any_step_can_be_run_again(work):
    before = work.history()
    shutil.rmtree(work.store / "db")
    points = re.findall("point (.+)", snap("verify", "--repair", at="list:*:0").err)
    assert "repair.emptied" in points
    for step in range(1, len(points) + 1):
        work.put_back()
        shutil.rmtree(work.store / "db")
        snap("verify", "--repair", at=f"kill:*:{step}", code=-9)
        snap("gc", code=None)
        snap("verify", "--repair")
        assert work.history() == before


def test_the_database_is_not_replaced_under_a_process_that_has_it_open(store, project, host):
    project.snapshot()
    shutil.rmtree(store.path / "db")
    with pytest.raises(DamageError, match="has been deleted"):
        project.tag("lost", "@")
    assert snap("verify", "--repair", "--json", code=2).json["error"]["kind"] == "store_in_use"
    assert store.verify(repair=True).ok and len(project.log()) == 1 and project.tags() == {}


def test_a_commit_that_was_never_made_does_not_appear_later(store, project, host):
    project.snapshot()
    snap("tag", "never", "@", cwd=host, at="kill:records.appended:1", code=-9)
    project.tag("made", "@")
    shutil.rmtree(store.path / "db")
    store.verify(repair=True)
    assert list(project.tags()) == ["made"]


def test_a_reader_does_not_take_a_commit_in_progress_for_damage(project, host):
    project.snapshot()
    writer = paused("tag", "new", "@", at="records.appended", cwd=host)
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 1
    writer.communicate(b"\n")
    assert list(project.tags()) == ["new"]


def test_records_cut_within_their_compacted_part_are_not_taken_for_whole(host, tmp_path):
    snap("snapshot", "--tag", "kept", cwd=write(host, {"f": "1"}))
    snap("gc")
    records = tmp_path / "store/records"
    records.write_bytes(records.read_bytes().rpartition(b"\0SNAPREC")[0])
    shutil.rmtree(tmp_path / "store/db")
    assert snap("verify", "--repair", "--json", code=5).json["may_lack_history"]
    assert snap("cat", "kept:f", cwd=host).out == "1"
    assert snap("verify", "--json", code=5).json["problems"] == []


def test_history_whose_project_record_is_lost_comes_back_with_the_next_snapshot(host, tmp_path):
    for message in ("one", "two"):
        snap("snapshot", "-m", message, cwd=host)
    snap("gc")
    flip(records := tmp_path / "store/records", records.read_bytes().index(b"last_entry"))
    shutil.rmtree(tmp_path / "store/db")
    assert "a snapshot in that project's folder" in snap("verify", "--repair", code=5).out
    snap("gc", code=5)
    snap("snapshot", "-m", "three", cwd=host)
    snap("gc", "--accept", "lost_history")
    assert [entry["message"] for entry in snap("log", "--json", cwd=host).json["entries"]] == [
        "three",
        "two",
        "one",
    ]


def test_damage_that_the_check_of_pages_lets_pass_is_mended_by_one_repair(host, tmp_path):
    write(host, {f"f{number}": str(number) for number in range(60)})
    snap("snapshot", "--tag", "the-tag", cwd=host)
    snap("gc")
    data = tmp_path / "store/db/data.mdb"
    shutil.copytree(tmp_path / "store", tmp_path / "saved")
    # Before a key come the size of its value, its flags and its own size. At 44 are the free list's flags.
    node = data.read_bytes().index(b"the-tag") - 17 - 8
    for position, bit in [
        (node, 0),
        (node, 6),
        (node + 2, 7),
        (node + 4, 1),
        (node + 4, 2),
        (node + 6, 5),
        (44, 2),
    ]:
        flip(data, position, bit)
        if position == 44:
            flip(data, position + PAGE, bit)
        with Store.open() as store:
            assert store.verify(repair=True).ok and store.verify().ok
            assert list(store.project(host).tags()) == ["the-tag"]
            store.project(host).snapshot()
        shutil.rmtree(tmp_path / "store")
        shutil.copytree(tmp_path / "saved", tmp_path / "store")


def test_gc_does_not_take_a_damaged_place_for_an_object_of_format_1(store, project, host):
    write(host, {"precious": "only copy", "other": "1"})
    project.snapshot()
    key = b"b" + blake3(b"only copy").digest()
    with store._session.objects.database.writing() as transaction:
        transaction.put(key, b"\x90" + transaction.get(key)[1:])
    with pytest.raises(DamageError, match="nothing was deleted"):
        store.gc()
    assert store.verify(repair=True).ok and b"".join(project.cat("@:precious")) == b"only copy"
