import os
import random

import pytest

from snapstore import Store, diff_folders
from snapstore.folder.kernels import stats
from snapstore.folder.scan import stat_cache
from support.edits import random_edit
from support.files import EMPTY_FOLDER, Link, changes, let_clock_move, paths, read, write
from support.sampling import sample

pytestmark = pytest.mark.slow


def rewrite_keeping_mtime(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_same_size_edit_with_the_mtime_put_back_is_seen(project, host):
    write(host, {"d/f": "old"})
    let_clock_move()
    project.snapshot()
    rewrite_keeping_mtime(host / "d/f", b"new")
    assert changes(project.status()) == [("modified", "d/f")]


@pytest.mark.parametrize("disk", ["host", "one_second_disk"])
def test_a_thousand_rounds_of_write_and_snapshot_miss_nothing(store, request, disk):
    folder = write(request.getfixturevalue(disk) / "p", {"d/f": "0000"})
    project = store.project(folder)
    for round in sample(range(1000), 200):
        content = b"%04d" % round
        rewrite_keeping_mtime(folder / "d/f", content)
        project.snapshot()
        assert b"".join(project.cat("@:d/f")) == content


def test_a_new_name_in_the_same_second_is_seen(store, one_second_disk):
    project = store.project(write(one_second_disk / "p", {"d": EMPTY_FOLDER}))
    for number in range(20):
        write(project.folder, {f"d/{number}": ""})
        assert project.snapshot().files == number + 1


def test_an_edit_in_the_second_of_a_checkout_is_seen(store, project, host, one_second_disk):
    write(host, {"f": "old"})
    project.checkout(project.snapshot().id, one_second_disk / "copy")
    rewrite_keeping_mtime(one_second_disk / "copy/f", b"new")
    assert changes(project.diff("@", one_second_disk / "copy")) == [("modified", "f")]


def test_touching_every_file_keeps_the_id(project, host):
    write(host, {"a": "1", "d/b": "2"})
    let_clock_move()
    first = project.snapshot()
    for path in host.rglob("*"):
        os.utime(path)
    second = project.snapshot()
    assert (second.id, second.read_files, second.stored_bytes) == (first.id, 2, 0)


def test_a_checkout_seeds_the_cache(store, project, host, tmp_path):
    write(host, {"a": "1", "d/b": "2", "d/l": Link("b")})
    first = project.snapshot()
    project.checkout("@", tmp_path / "copy")
    second = store.project(tmp_path / "copy").snapshot()
    assert (second.id, second.read_files) == (first.id, 0)


def test_what_status_hashed_is_still_stored_by_the_next_snapshot(project, host):
    project.snapshot()
    write(host, {"a/b/f": "content"})
    let_clock_move()
    assert changes(project.status()) == [("added", "a/b/f")]
    project.snapshot()
    assert b"".join(project.cat("@:a/b/f")) == b"content"


def test_a_path_in_the_tree_is_tracked_by_status_but_not_by_the_next_snapshot(project, host):
    write(host, {"build/deep/f": "1"})
    project.snapshot()
    write(host, {".gitignore": "build/\n", "build/deep/f": "22", "build/deep/new": ""})
    let_clock_move()
    assert changes(project.status()) == [("added", ".gitignore"), ("modified", "build/deep/f")]
    project.snapshot()
    assert paths(project) == [".gitignore"]


def test_of_two_interleaved_scans_only_one_writes_the_cache(project, host, at_point):
    write(host, {"a/b/f": "1", "a/c/f": "1"})
    let_clock_move()
    project.snapshot()
    write(host, {"a/c/f": "22"})

    def another_scan():
        write(host, {"a/b/f": "333"})
        let_clock_move()
        project.snapshot()

    let_clock_move()
    at_point("snapshot.scanned", another_scan)
    project.snapshot()
    project.snapshot()
    assert b"".join(project.cat("@:a/b/f")) == b"333"


@pytest.mark.parametrize("seed", sample(range(int(os.environ.get("SNAPSTORE_TEST_SEEDS", "25"))), 4))
def test_the_cached_scan_equals_a_fresh_one_after_any_edits(project, host, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    if seed % 3 == 0:
        monkeypatch.setattr(stat_cache, "_PHASE_BYTES", 500)
    history = [project.snapshot().id]
    with Store.open(tmp_path / "oracle") as other:
        oracle = other.project(host)
        oracle.snapshot()
        for _ in range(25):
            for _ in range(rng.randint(0, 5)):
                random_edit(rng, host)
            if rng.random() < 0.8:
                let_clock_move()
            options = rng.choice(
                [{}, {}, {}, {}, {"exclude": ["b"]}, {"include": ["a/c.o"]}, {"no_ignore": True}]
            )
            if rng.random() < 0.4:
                earlier = rng.choice(history)
                with other._session.objects.database.writing() as transaction:
                    stat_cache.drop_cache(transaction, bytes(host))
                assert project.diff(earlier, **options).new_id == oracle.diff(earlier, **options).new_id
            else:
                cached, fresh = project.snapshot(**options), oracle.snapshot(rehash=True, **options)
                assert (cached.id, cached.skipped) == (fresh.id, fresh.skipped)
                history.append(cached.id)
    project.checkout(project.snapshot(no_ignore=True).id, tmp_path / "copy")
    assert changes(diff_folders(host, tmp_path / "copy")) == []
    assert read(tmp_path / "copy").items() <= read(host).items()


@pytest.mark.parametrize(
    ("mtime", "ctime", "trusted"),
    [
        (9.5, 9.5, True),
        (9.99, 9.99, False),
        (1.5, 9.99, False),
        (99.5, 9.5, True),
        (8, 8, False),
        (7, 7, True),
    ],
)
def test_which_timestamps_are_trusted_at_second_ten(mtime, ctime, trusted):
    packed = stats.STAT.pack(0o100644, 1, 1, int(mtime * 1e9), int(ctime * 1e9))
    assert stats.if_trusted(packed, 10 * 10**9) == (packed if trusted else stats.UNTRUSTED)


def test_rules_outside_an_unchanged_root_are_read_again(store, host):
    write(host, {".git/HEAD": "ref: refs/heads/main\n", "app/a.log": "", "app/b.txt": ""})
    let_clock_move()
    project = store.project(host / "app")
    assert project.snapshot().files == project.snapshot().files == 2
    write(host, {".gitignore": "*.log\n"})
    assert project.snapshot().files == 1
    assert project.snapshot(no_ignore=True).files == 2
