"""History that is stored as changes: its size, its chains, and what `gc` and a repair make of it."""

import errno
import os
import random
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snapstore import DamageError
from snapstore.objects import index, keys
from snapstore.objects.deltas import LONGEST_CHAIN
from support.damage import flip
from support.files import disk_usage, noise, read, scratch, write


def cat(project, ref):
    return b"".join(project.cat(ref))


def longest_chain(store):
    with store._session.objects.database.reading() as transaction:
        values = {key[1:]: value for each in (keys.BLOB, keys.TREE) for key, value in transaction.items(each)}
    return max(len(list(index.chain(id, value, values.get))) - 1 for id, value in values.items())


def everything_stored(store):
    """Random bytes do not compress, so they can be looked for in the files as they are."""
    return b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())


@pytest.fixture
def versions(project, host):
    """Each snapshot's id, with the content of its file `f`."""
    content, taken = noise(0, 50_000), {}
    for number in range(1, 6):
        content += noise(number, 40)
        write(host, {"f": content})
        taken[project.snapshot().id] = content
    return taken


def test_many_small_edits_cost_little_in_one_pack_with_bounded_chains(store, project, host):
    content, taken = noise(0), {}
    for number in range(3 * LONGEST_CHAIN):
        content = content[: number * 999] + b"edit" + content[number * 999 :]
        write(host, {"d/f": content})
        taken[project.snapshot().id] = content
    (pack,) = (store.path / "packs").iterdir()
    assert pack.stat().st_size < len(content) + 700 * len(taken)
    assert longest_chain(store) == LONGEST_CHAIN
    assert all(cat(project, f"{id}:d/f") == content for id, content in taken.items())


def test_an_edit_in_a_wide_folder_does_not_store_the_folder_again(project, host):
    write(host, {f"file{number}": str(number) for number in range(2000)})
    assert project.snapshot().stored_bytes > 100_000
    write(host, {"file1000": "edited"})
    assert project.snapshot().stored_bytes < 1000


def test_scattered_rows_of_a_database_do_not_store_its_chunks_again(project, host):
    with closing(sqlite3.connect(host / "data.db", isolation_level=None)) as database:
        database.execute("create table rows as select 0 as id, x'' as value where 0")
        database.execute("begin")
        database.executemany("insert into rows values (?, ?)", ((id, noise(id, 900)) for id in range(7000)))
        database.execute("commit")
        assert project.snapshot().stored_bytes > 6_000_000
        database.execute("update rows set value = ? where id % 350 = 0", [noise(-1, 900)])
    assert project.snapshot().stored_bytes < 600_000
    assert cat(project, "@:data.db") == (host / "data.db").read_bytes()


def test_a_run_stores_its_edits_as_changes(store, project, host):
    write(host, {"f": noise(0)})
    run = project.copy_in()
    before = disk_usage(store.path / "packs")
    write(run.workspace, {"f": noise(0) + b"edit"})
    run.copy_out()
    assert disk_usage(store.path / "packs") - before < 5000


def test_forgotten_bytes_leave_the_store_even_from_a_base_and_do_not_come_back(store, project, host):
    secret, name = noise(1, 64), noise(2, 20).hex()
    write(host, {"f": noise(0) + secret})
    project.snapshot(message=name)
    for ending in (b"1", b"2"):
        write(host, {"f": noise(0) + ending})
        project.snapshot()
    assert secret in everything_stored(store) and longest_chain(store) == 2
    project.forget(keep_last=2)
    shutil.rmtree(store.path / "db")
    assert store.verify(repair=True).ok and [entry.entry for entry in project.log()] == [3, 2]
    store.gc()
    assert secret not in everything_stored(store) and name.encode() not in everything_stored(store)
    assert disk_usage(store.path / "packs") < 1.1 * len(noise(0))
    assert [cat(project, f"{ref}:f") for ref in ("@~1", "@")] == [noise(0) + b"1", noise(0) + b"2"]


def test_a_projects_size_counts_the_bases_that_it_needs(store, project, versions):
    project.forget(keep_last=1)
    assert 50_000 < store.du().projects[0].bytes < 55_000


def test_a_damaged_base_names_all_that_it_affects_and_a_snapshot_mends_them(store, project, host, versions):
    (pack,) = (store.path / "packs").iterdir()
    flip(pack, 1000)
    with pytest.raises(DamageError):
        cat(project, "@:f")
    for repair in (False, True):
        affected = store.verify(repair=repair).affected
        assert {(item.id, item.paths) for item in affected} == {(id, ("f",)) for id in versions}
    assert project.snapshot().id in versions
    assert len(store.verify(repair=True).affected) == len(versions) - 1
    write(host, {"f": next(iter(versions.values()))})
    project.snapshot()
    assert store.verify().ok
    project.tag("mended", list(versions)[2])
    project.restore("mended")
    assert read(host) == {"f": list(versions.values())[2]}
    store.gc()
    assert all(cat(project, f"{id}:f") == content for id, content in versions.items())


def test_a_bad_sector_under_a_base_stops_neither_a_snapshot_nor_a_repair(
    store, project, host, versions, monkeypatch
):
    real_read = os.pread

    def read_with_bad_sector(fd, size, offset):
        if os.readlink(f"/proc/self/fd/{fd}") == str(pack) and offset <= 4096 < offset + size:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real_read(fd, size, offset)

    (pack,) = (store.path / "packs").iterdir()
    monkeypatch.setattr(os, "pread", read_with_bad_sector)
    write(host, {"f": (content := [*versions.values()][-1] + b"more")})
    project.snapshot()
    assert {item.id for item in store.verify(repair=True).affected if "f" in item.paths} == versions.keys()
    assert cat(project, "@:f") == content


def test_a_tree_that_an_interrupted_gc_has_half_deleted_cannot_be_tagged(store, project, host, at_point):
    write(host, {f"f{number}": str(number) for number in range(40)} | {"d/x": "x"})
    old = project.snapshot().id
    shutil.rmtree(host / "d")
    project.snapshot()
    write(host, {f"f{number}": f"new {number}" for number in range(40)})
    project.snapshot()
    project.forget(keep_last=1)
    at_point("gc.trees_deleted", lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        store.gc()
    with pytest.raises(DamageError, match="only a part"):
        project.tag("kept", old)
    store.gc()
    assert store.verify().ok


def test_no_delta_is_made_on_a_base_that_has_rotted(store, project, host, versions):
    (pack,) = (store.path / "packs").iterdir()
    flip(pack, 1000)
    write(host, {"f": (content := [*versions.values()][-1] + b"more")})
    project.snapshot()
    assert cat(project, "@:f") == content


ACTIONS = st.lists(
    st.tuples(
        st.sampled_from(["edit"] * 5 + ["go back", "forget", "forget", "gc", "rebuild"]), st.integers(0, 999)
    ),
    min_size=8,
    max_size=30,
)


@settings(max_examples=settings().max_examples * 15 // 100)
@given(ACTIONS)
def test_every_snapshot_that_is_kept_reads_back_whatever_happens_around_it(actions):
    with scratch() as (top, store):
        files = {f"{folder}/{name}": noise(name, 600) for folder in ("a", "a/b") for name in range(6)}
        project = store.project(write(top / "host", files))
        kept, states = {}, [files]
        for action, seed in [("edit", 0), *actions]:
            rng = random.Random(seed)
            if action == "gc":
                store.gc()
            elif action == "rebuild":
                shutil.rmtree(store.path / "db")
                assert store.verify(repair=True).ok
            elif action == "forget":
                if kept:
                    del kept[entry := rng.choice(list(kept))]
                    project.forget(entries=[entry])
            else:
                path = rng.choice(sorted(files)[::4])
                files = (
                    {**files, path: files[path] + noise(seed, 9)} if action == "edit" else rng.choice(states)
                )
                states.append(files)
                write(top / "host", files)
                kept[project.snapshot().entry] = files
        store.gc()
        assert store.verify().ok and {entry.entry for entry in project.log()} == kept.keys()
        for entry in project.log():
            project.checkout(entry.id, top / str(entry.entry))
            assert read(top / str(entry.entry)) == kept[entry.entry]
