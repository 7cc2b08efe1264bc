import itertools
import os
import random
import shutil
import threading
import tracemalloc

import pytest
from hypothesis import given

from snapstore import CancelledError, InputError, MachineError, Store, pause
from snapstore.folder import kernels
from snapstore.folder.scan import scanner
from snapstore.objects import ingest
from support import strategies
from support.files import EMPTY_FOLDER, Link, changes, let_clock_move, paths, read, scratch, write
from support.processes import snap


@given(strategies.folders)
def test_any_tree_round_trips(files):
    with scratch() as (top, store):
        snapshot = store.project(write(top / "in", files)).snapshot()
        store.checkout(snapshot.id, top / "out")
        assert read(top / "out") == files
        assert store.project(top / "out").snapshot(rehash=True).id == snapshot.id


def test_links_stay_links_and_a_fifo_is_skipped(project, host, tmp_path):
    files = {"d/f": b"x", "to-folder": Link("d"), "dangling": Link("nowhere"), "self": Link(".")}
    write(host, files)
    os.mkfifo(host / "d/pipe")
    let_clock_move()
    for snapshot in (project.snapshot(), project.snapshot()):
        assert [(item.path, item.reason) for item in snapshot.skipped] == [("d/pipe", "special_file")]
    project.checkout("@", tmp_path / "copy")
    assert read(tmp_path / "copy") == files


def test_a_folder_is_recorded_when_empty_but_not_when_it_holds_only_ignored_files(project, host):
    write(host, {".gitignore": "*.o\n", "void": EMPTY_FOLDER, "a/b/x.o": ""})
    let_clock_move()
    project.snapshot()
    assert paths(project) == [".gitignore", "void"]
    write(host, {"a/b/new.c": ""})
    project.snapshot()
    assert paths(project) == [".gitignore", "a/b/new.c", "void"]


def test_a_mode_000_folder_is_incomplete_and_never_a_deletion(host):
    write(host, {"locked/f": "1", "secret": "2", "open": "3"})
    first = snap("snapshot", host).out
    (host / "locked").chmod(0)
    (host / "secret").chmod(0)
    let_clock_move()
    for _ in range(2):
        result = snap("snapshot", host, code=4, ordinary=True)
        assert "locked   could not be read: Permission denied" in result.err
    for refs in (["@~2", "@"], ["@", "@~2"], ["@~2"]):
        document = snap("diff", "--json", *refs, cwd=host, code=4, ordinary=True).json
        assert document["changes"] == []
        assert [item["path"] for item in document["skipped"]] == ["locked", "secret"]
    (host / "locked").chmod(0o755)
    (host / "secret").chmod(0o644)
    assert snap("snapshot", host, ordinary=True).out == first


def test_files_that_appear_and_vanish_during_the_scan_do_not_stop_it(project, host, at_point):
    write(host, dict.fromkeys(["before-stat", "before-read", "to-fifo", "stays", "folder/f", "gone/f"], "x"))

    def after_listing():
        (host / "before-stat").unlink()
        write(host, {"late": ""})

    def before_reading():
        (host / "before-read").unlink()
        (host / "to-fifo").unlink()
        os.mkfifo(host / "to-fifo")

    at_point("scan.listed", after_listing)
    at_point("scan.listed", lambda: shutil.rmtree(host / "gone"))
    at_point("scan.before_read", before_reading)
    assert [item.reason for item in project.snapshot().skipped] == ["special_file"]
    assert paths(project) == ["folder/f", "stays"]
    project.snapshot()
    assert paths(project) == ["folder/f", "late", "stays"]


@pytest.mark.parametrize(("size", "point"), [(10, "scan.before_read"), (9 << 20, "scan.piece_read")])
def test_a_file_that_changes_while_it_is_read_is_read_again(project, host, at_point, size, point):
    write(host, {"f": b"a" * size})
    let_clock_move()
    at_point(point, lambda: write(host, {"f": b"b" * size}))
    project.snapshot()
    assert b"".join(project.cat("@:f")) == b"b" * size


def test_a_file_that_keeps_being_rewritten_is_reported(project, host, monkeypatch):
    numbers = itertools.count()
    monkeypatch.setattr(pause, "hook", lambda _: write(host, {"log": f"{next(numbers):05}" * next(numbers)}))
    write(host, {"log": "first"})
    (skipped,) = project.snapshot().skipped
    assert (skipped.path, skipped.reason, skipped.incomplete) == ("log", "unstable", True)


@pytest.mark.parametrize("size", [10, 9 << 20])
def test_a_file_that_only_grows_is_recorded_up_to_a_length(project, host, monkeypatch, size):
    write(host, {"log": b"x" * size})
    with (host / "log").open("ab", buffering=0) as log:
        monkeypatch.setattr(pause, "hook", lambda _: log.write(b"line\n"))
        assert project.snapshot().skipped == ()
        monkeypatch.setattr(pause, "hook", None)
    recorded = b"".join(project.cat("@:log"))
    assert len(recorded) >= size and (host / "log").read_bytes().startswith(recorded)
    assert changes(project.status()) == [("modified", "log")]


def test_our_temporary_files_are_never_listed(project, host):
    ours = [
        ".snap-0123abcd-0123456789abcdef.new",
        "d/.snap-0123abcd-0123456789abcdef.old",
        ".snap-0123456789ab.part",
    ]
    write(host, dict.fromkeys([*ours, "d/f", ".snap-notes.new"], "x"))
    project.snapshot()
    assert paths(project) == [".snap-notes.new", "d/f"]


def test_a_store_inside_the_project_is_not_entered(host):
    write(host, {"f": ""})
    with Store.open(host / "inner") as store:
        os.link(host / "inner/db/lock.mdb", host / "reader-table")
        project = store.project(host)
        assert {item.reason for item in project.snapshot().skipped} == {"store"}
        assert paths(project) == ["f"]
        with pytest.raises(InputError, match="part of the store"):
            store.project(host / "inner/packs").snapshot()


def test_a_huge_file_takes_flat_memory(project, host, tmp_path):
    with (host / "huge").open("wb") as file:
        for seed in range(40):
            file.write(random.Random(seed).randbytes(1 << 20))
            file.seek(9 << 20, os.SEEK_CUR)
    tracemalloc.start()
    try:
        with Store.open(jobs=2) as store:
            store.checkout(store.project(host).snapshot().id, tmp_path / "copy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 80 << 20
    with (host / "huge").open("ab") as file:
        file.write(b"!")
    assert project.snapshot().stored_bytes < 3 << 20


def test_a_large_tree_reports_progress_and_never_enters_an_ignored_folder(project, host, monkeypatch):
    write(host, {f"src/{i % 30}/{i}": str(i) for i in range(1500)})
    write(host, {".gitignore": "node_modules\n", "node_modules/a/b": ""})
    let_clock_move()
    listed, reports = [], []
    real_list_folder = scanner.list_folder

    def spy(root_fd, path, *rest, **options):
        listed.append(path)
        return real_list_folder(root_fd, path, *rest, **options)

    monkeypatch.setattr(scanner, "list_folder", spy)
    assert project.snapshot(progress=reports.append).read_files == 1501
    assert "reading" in {report.phase for report in reports}
    assert len(listed) == 32 and b"node_modules" not in listed
    listed.clear()
    assert project.snapshot().read_files == 0
    assert listed == []
    write(host, {"src/7/7": "edited"})
    assert project.snapshot().read_files == 1
    assert listed == [b"", b"src", b"src/7"]


def nest(folder, levels):
    fd = os.open(folder, os.O_RDONLY)
    for name in levels:
        os.mkdir(name, dir_fd=fd)
        parent, fd = fd, kernels.open_folder(fd, name.encode())
        os.close(parent)
    os.close(fd)


@pytest.mark.parametrize("levels", [["d"] * 512, ["n" * 240] * 17])
def test_paths_at_the_limits_round_trip(project, store, host, tmp_path, levels):
    empty = project.snapshot().id
    nest(host, levels)
    deep = project.snapshot().id
    project.checkout(deep, tmp_path / "copy")
    assert store.project(tmp_path / "copy").snapshot().id == deep
    assert changes(store.diff(empty, deep)) == [("added", "/".join(levels))]


@pytest.mark.parametrize(
    ("levels", "limit"), [(["d"] * 513, "512 levels"), (["n" * 241] * 17, "4,096 bytes")]
)
def test_paths_past_the_limits_are_refused_and_nothing_is_kept(project, store, host, levels, limit):
    write(host, {"big": random.Random(0).randbytes(9 << 20)})
    nest(host, levels)
    with pytest.raises(InputError, match=limit):
        project.snapshot()
    assert project.log() == [] and os.listdir(store.path / "packs") == []


def test_a_cancelled_scan_keeps_nothing(project, host):
    write(host, {"f": "1"})
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        project.snapshot(progress=lambda _: cancel.set(), cancel=cancel)
    assert project.log() == []


def test_a_snapshot_committed_in_phases_is_whole(project, host, tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "_PHASE_BLOBS", 50)
    monkeypatch.setattr(ingest, "_PHASE_RECORD_BYTES", 3000)
    write(host, {f"{i % 9}/{i % 7}/{i}": str(i) for i in range(900)})
    project.checkout(project.snapshot().id, tmp_path / "copy")
    assert read(tmp_path / "copy") == read(host)


@pytest.mark.parametrize("files", [{"Docs": "1", "docs": "2"}, {"d/link": Link("x")}, {"plain": "1"}])
def test_checkout_fails_and_leaves_nothing_where_the_tree_does_not_fit(project, host, folding_disk, files):
    write(host, files)
    with pytest.raises(MachineError, match="cannot hold"):
        project.checkout(project.snapshot().id, folding_disk / "new/copy")
    assert os.listdir(folding_disk) == []
