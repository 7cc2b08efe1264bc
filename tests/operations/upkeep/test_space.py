"""`forget`, `gc` and `du`."""

import os
import shutil
import time
from datetime import timedelta

import pytest

from snapstore import InputError, Store
from snapstore.history import housekeeping
from snapstore.objects import keys
from snapstore.operations.upkeep import gc_advice
from support.files import Link, disk_usage, noise, read, write
from support.processes import paused, snap


def numbers(project):
    return [entry.entry for entry in project.log()]


def packs(store):
    return list((store.path / "packs").iterdir())


@pytest.fixture
def five(project, host):
    ids = []
    for number in range(1, 6):
        write(host, {"d/f": noise(number), "same": "same"})
        ids.append(project.snapshot(labels={"odd": str(number % 2)}).id)
    return ids


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"keep_last": 2}, [5, 4]),
        ({"keep_last": 0}, [5]),
        ({"keep_last": 0, "refs": ["@"]}, []),
        ({"refs": ["@~1"], "entries": [1]}, [5, 3, 2]),
        ({"older_than": timedelta(days=1)}, [5, 4, 3, 2, 1]),
        ({"older_than": timedelta(0), "keep_last": 3}, [5, 4, 3]),
        ({"labels": {"odd": "1"}}, [5, 4, 2]),
        ({"labels": {"odd": "0"}, "keep_last": 1}, [5, 4, 3, 1]),
        ({"max_size": 350_000}, [5, 4, 3]),
        ({"max_size": 0}, [5]),
    ],
)
def test_what_forget_drops(project, five, options, left):
    planned = project.forget(dry_run=True, **options)
    assert len(project.log()) == 5
    assert project.forget(**options) == planned and numbers(project) == left
    assert project.snapshot().entry == 6


def test_forget_needs_something_to_go_by(project, five):
    for options in ({}, {"entries": [9]}, {"refs": ["0" * 8]}):
        with pytest.raises(InputError):
            project.forget(**options)


def test_gc_frees_what_was_forgotten_and_nothing_else(store, project, five):
    project.tag("kept", five[0])
    assert store.gc().trees == 0 and len(packs(store)) == 1
    assert 300_000 < project.forget(keep_last=1).released_bytes < 310_000
    before, promised = read(store.path / "packs"), store.gc(dry_run=True)
    assert read(store.path / "packs") == before
    collected = store.gc()
    assert (collected.trees, collected.blobs) == (promised.trees, promised.blobs) == (6, 3)
    assert disk_usage(store.path / "packs") < 210_000 and collected.freed_bytes > 290_000
    assert b"".join(project.cat("kept:d/f")) == noise(1) and store.verify().ok
    with pytest.raises(InputError):
        project.resolve(five[1])


def test_the_chunks_of_a_large_file_live_and_die_with_it(store, project, host):
    for content in (noise(1, 9 << 20), noise(1, 9 << 20)[: 6 << 20]):
        write(host, {"big": content})
        project.snapshot()
    project.forget(keep_last=1)
    store.gc()
    assert b"".join(project.cat("@:big")) == content and disk_usage(store.path / "packs") < 6.3 * 2**20


def test_unapplied_work_sandboxes_and_the_latest_undo_point_are_never_dropped(store, project, host):
    write(host, {"f": "0"})
    for name in ("old", "undoable", "staged", "discarded", "open"):
        run = project.copy_in(name=name)
        write(run.workspace, {"f": name})
        if name != "open":
            run.stop()
        if name in ("old", "undoable"):
            write(host, {"f": "only ever on the host"})
            run.apply(on_conflict="markers")
    project.run("discarded").discard()
    assert sorted(project.forget(keep_last=0).runs) == ["discarded", "old"]
    with pytest.raises(InputError, match="unapplied work"):
        project.forget(["staged"])
    store.gc()
    project.run("undoable").undo()
    assert read(host) == {"f": b"only ever on the host"}
    assert b"".join(project.cat("staged@result:f")) == b"staged"
    assert project.run("open").copy_out().changes and store.verify().ok


def test_an_interrupted_write_keeps_what_it_displaced(store, project, host):
    write(host, {"f": "snapshot"})
    project.snapshot()
    write(host, {"f": "mine"})
    snap("restore", "@", "--yes", cwd=host, at="kill:write.all_moved:1", code=-9)
    project.forget(entries=[1, 2])
    store.gc()
    with pytest.raises(InputError, match="not a direction for recovering"):
        project.recover("back")
    project.recover("undo")
    assert read(host) == {"f": b"mine"}


def test_gc_drops_idle_workspaces_and_stale_caches_but_never_a_project(store, project, host):
    write(host, {"f": noise(0)})
    id = project.snapshot().id
    busy = project.copy_in()
    project.copy_in().stop()
    usage = store.du()
    assert usage.reclaimable_bytes > 100_000 and usage.projects[0].idle_workspaces == 1
    assert [run.workspace_bytes > 100_000 for run in usage.projects[0].runs] == [False, True]
    assert usage.total_bytes == pytest.approx(disk_usage(store.path), rel=0.03)
    shutil.rmtree(host)
    assert store.gc().workspaces == 1 and read(busy.workspace) == {"f": noise(0)}
    with store._session.objects.database.reading() as transaction:
        assert (
            len(list(transaction.keys(keys.CACHED_ROOT)))
            == len(list(transaction.keys(keys.CACHED_FOLDER)))
            == 1
        )
    assert snap("--project", host, "log", "--json").json["entries"][-1]["id"] == id


def test_the_database_is_compacted_only_when_no_other_process_has_it_open(store, project, host):
    for round in range(30):
        write(host, {str(number): f"{round} {number}" for number in range(200)})
        project.snapshot()
    project.forget(keep_last=1)
    size = (store.path / "db/data.mdb").stat().st_size
    assert not snap("gc", "--json").json["compacted"]
    assert store.gc().compacted and (store.path / "db/data.mdb").stat().st_size < size / 4
    project.snapshot()
    assert not snap("gc", "--json").json["compacted"]
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 2 and snap("verify")


def test_content_that_is_snapshotted_again_while_gc_is_about_to_delete_it_reads_whole(
    store, project, host, five
):
    project.forget(["@"], keep_last=0)
    collector = paused("gc", at="gc.planned")

    def let_it_go_on(progress):
        if progress.phase == "waiting" and collector.returncode is None:
            collector.communicate(b"\n")

    assert project.snapshot(progress=let_it_go_on).stored_bytes > 100_000
    assert collector.returncode == 0 and b"".join(project.cat("@:d/f")) == noise(5)


def test_a_reader_that_is_half_way_neither_blocks_gc_nor_loses_its_place(store, project, host):
    write(host, {"big": noise(1, 9 << 20), "junk": noise(2, 9 << 20)})
    project.snapshot()
    (host / "junk").unlink()
    project.snapshot()
    pieces = project.cat("@:big")
    first = next(pieces)
    snap("forget", "--keep-last", "1", cwd=host)
    assert snap("gc", "--json").json["rewritten_packs"] >= 1
    assert first + b"".join(pieces) == noise(1, 9 << 20)


def test_ten_killed_snapshots_leave_nothing_after_gc(store, project, host, tmp_path):
    write(host, {str(number): noise(number, 600_000) for number in range(20)})
    for number in range(10):
        snap("snapshot", host, at=f"kill:pack.frame_written:{number + 2}", code=-9)
    project.snapshot()
    assert store.gc().deleted_packs == 10 and store.verify().ok
    with Store.open(tmp_path / "one") as one:
        one.project(host).snapshot()
    assert disk_usage(store.path) <= 1.01 * disk_usage(tmp_path / "one")
    assert sorted(os.listdir(store.path / "db")) == ["data.mdb", "lock.mdb", "size"]


def test_the_notice_comes_at_most_once_a_day_and_only_when_much_could_be_freed(
    store, project, five, monkeypatch
):
    project.forget(keep_last=1)
    assert store.daily_advice() is None
    monkeypatch.setattr(gc_advice, "_NOTICEABLE_BYTES", 1000)
    assert store.daily_advice().reclaimable_bytes > 400_000
    assert store.daily_advice() is None
    tomorrow = time.time_ns() + 86_401 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: tomorrow)
    assert store.daily_advice() is not None
    store.gc()
    assert store.daily_advice() is None


def test_the_command_line_gives_the_notice(store, project, host):
    with store._session.objects.database.writing() as transaction:
        housekeeping.save(transaction, housekeeping.Housekeeping(forgotten_bytes=3 << 30))
    assert snap("snapshot", host).err == "hint: `snap gc` could free about 3.0 GiB\n"
    assert snap("snapshot", host).err == ""
    assert f"{host}  (2 log entries)" in snap("du").out
    assert (
        snap("forget", "--max-size", "0k", "--dry-run", cwd=host).out
        == "Would forget 1 log entry and 0 runs\n  entry 1\n"
    )


def test_forgetting_a_tree_does_not_move_the_latest_snapshot(project, host):
    for content in "aba":
        write(host, {"f": content})
        id = project.snapshot().id
    assert project.forget([id]).entries == (1,)


def test_a_skipped_link_or_protected_path_keeps_its_run_staged(project, host):
    for name, files in (("link", {"l": Link("x")}), ("protected", {".mcp.json": "{}"})):
        run = project.copy_in(name=name)
        write(run.workspace, files)
        run.stop()
        assert not run.apply().complete
    assert project.forget(keep_last=0).runs == ()
    assert [(info.state, info.pending, info.held_back) for info in project.runs()] == [("staged", 0, 1)] * 2
