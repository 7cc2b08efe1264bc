"""`gc` compresses each pack harder, once."""

import random
import shutil

import pytest

from snapstore import DamageError, Store
from snapstore.objects import index, keys
from snapstore.objects.ids import blob_id
from snapstore.operations.upkeep import space
from snapstore.work import Work
from support.files import read, write


def prose(seed):
    words = [random.Random(number).randbytes(4).hex() for number in range(3000)]
    return " ".join(random.Random(seed).choices(words, k=40_000)).encode()


@pytest.fixture
def files(project, host):
    write(host, files := {f"f{number}": prose(number) for number in range(6)})
    project.snapshot()
    return files


def packs(store):
    return read(store.path / "packs")


def size(store):
    return sum(map(len, packs(store).values()))


def test_gc_shrinks_a_pack_that_has_no_garbage_and_then_leaves_it(store, project, files, tmp_path):
    before = size(store)
    assert store.gc(dry_run=True).rewritten_packs == store.gc().rewritten_packs == 1
    assert size(store) < 0.85 * before
    dense = packs(store)
    assert store.gc().rewritten_packs == 0 and packs(store) == dense
    project.checkout("@", tmp_path / "copy")
    assert read(tmp_path / "copy") == files and store.verify().ok


def test_the_collection_after_a_trim_keeps_dense_content_dense(store, project, host):
    text = prose(0) + prose(1)
    write(host, {f"f{number:03}": text[number * 7000 :][:7000] for number in range(100)})
    project.snapshot()
    store.gc()
    dense = size(store)
    # Each frame loses a file, and so is compressed again, together with a new pack.
    write(host, {"f000": "new", "f099": "newer"})
    project.snapshot()
    project.forget(keep_last=1)
    with Work() as work:
        assert space.collect_content_when_idle(store._session, work)
    assert size(store) < dense and store.verify().ok


def test_a_rebuilt_database_knows_which_packs_are_dense(store, files, tmp_path):
    store.gc()
    shutil.copytree(store.path, tmp_path / "other", ignore=shutil.ignore_patterns("db"))
    with Store.open(tmp_path / "other") as other:
        other.verify(repair=True)
        assert other.gc().rewritten_packs == 0 and packs(other) == packs(store)


def test_damage_in_a_frame_is_carried_over_and_still_found(store, project, files):
    [pack] = (store.path / "packs").iterdir()
    damaged = bytearray(pack.read_bytes())
    with store._session.objects.database.reading() as transaction:
        id = blob_id(files["f0"])
        offset = index.locate(id, transaction.get(keys.BLOB + id)).frame.offset
    damaged[offset : offset + 4] = b"junk"
    pack.write_bytes(damaged)
    store.gc()
    assert not store.verify().ok
    with pytest.raises(DamageError):
        project.tree("@").read("f0")
    assert project.tree("@").read("f5") == files["f5"]
