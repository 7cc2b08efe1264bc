"""The database, `records` and the small files beside them: damage to any one loses nothing."""

import random
import re
import shutil
import struct

import pytest

from snapstore import DamageError, Store
from support.damage import flip, flipped
from support.files import read, write
from support.processes import paused, snap
from support.unfinished_work import UnfinishedWork

pytestmark = pytest.mark.slow

PAGE = 4096
# Of the transaction id, in each of LMDB's two meta pages.
TRANSACTION_ID = 144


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
    for positions in [in_use, page_heads, range(160), range(PAGE, PAGE + 160)] * 8:
        work.put_back()
        for position in rng.sample(positions, rng.choice([1, 4, 16])):
            flip(data, position, rng.randrange(8))
        noticed += bool(snap("verify", "--repair", "--json").json["problems"])
        assert work.history() == before
        with Store.open() as store:
            assert store.verify().ok
    assert noticed > 8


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
    assert "may be lost" in snap("verify", "--repair", code=None).out
    assert (work.store / "db/data.mdb.damaged").read_bytes() == b"damaged"
    assert work.history()[1].keys() == {"v1"}
    records.unlink()
    shutil.rmtree(work.store / "db")
    assert "is lost too" in snap("verify", "--repair", code=5).err
    assert_refused(work, "gc")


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
