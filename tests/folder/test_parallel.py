"""Worker processes give the same scan and the same checkout as one process does."""

import os
import random
import signal
import sys
from threading import Event

import pytest

from snapstore import CancelledError, DamageError, InputError, MachineError, Store, pause
from snapstore.folder.scan import parallel as parallel_scan
from snapstore.folder.scan import scanner
from snapstore.folder.write import bulk_writer
from snapstore.folder.write import parallel as parallel_write
from snapstore.objects import ingest
from support import needs
from support.edits import random_edit
from support.files import let_clock_move, read, write
from support.processes import children, has_ended, paused, snap
from support.sampling import sample

pytestmark = pytest.mark.slow


@pytest.fixture
def store():
    with Store.open(jobs=3) as opened:
        yield opened


@pytest.fixture
def reached(monkeypatch):
    """Makes workers take over even a tiny job, in tiny tasks. Lists the pause points that were reached."""
    monkeypatch.setattr(scanner, "_FILES_BEFORE_WORKERS", 0)
    monkeypatch.setattr(parallel_scan, "MOST_FILES_PER_TASK", 2)
    monkeypatch.setattr(bulk_writer, "_LEAST_FILES_FOR_WORKERS", 1)
    monkeypatch.setattr(parallel_write, "TASK_FILES", 3)
    points = []
    monkeypatch.setattr(pause, "hook", points.append)
    return points


@pytest.fixture
def workers():
    """Lists this process's children, without the servers that it keeps running for other tests."""
    earlier = set(children(os.getpid()))
    return lambda: set(children(os.getpid())) - earlier


def many_files(host, count=40):
    return write(host, {f"d{n % 7}/e{n % 3}/f{n}": f"content {n}" * 50 for n in range(count)})


@pytest.mark.parametrize("seed", sample(range(6), 2))
def test_any_folder_gives_the_same_snapshot_cache_and_checkout(project, host, tmp_path, reached, seed):
    rng = random.Random(seed)
    for name in "pqrs":
        write(host, {f"{name}/a/b/x": name})
        for _ in range(40):
            random_edit(rng, host / name)
    os.mkfifo(host / "p/fifo")
    let_clock_move()
    options = {"exclude": ["/q/a"], "include": ["/q/a/b/x"]}
    taken = project.snapshot(**options)
    assert "scan.worker_answered" in reached
    with Store.open(tmp_path / "serial", jobs=1) as serial:
        expected = serial.project(host).snapshot(**options)
        assert (taken.id, taken.skipped, taken.read_files) == (
            expected.id,
            expected.skipped,
            expected.read_files,
        )
        serial.project(host).checkout("@", tmp_path / "expected")
        project.checkout("@", tmp_path / "copy")
        assert read(tmp_path / "copy") == read(tmp_path / "expected")
        modes = [
            {p.relative_to(top): p.lstat().st_mode for p in top.rglob("*")}
            for top in (tmp_path / "copy", tmp_path / "expected")
        ]
        assert modes[0] == modes[1]

        assert project.snapshot(**options).read_files == 0
        for _ in range(10):
            random_edit(rng, host / rng.choice("pqrs"))
            assert project.snapshot(**options).id == serial.project(host).snapshot(**options, rehash=True).id


def test_equal_content_is_stored_once_and_no_tree_before_its_content(
    project, store, host, reached, monkeypatch
):
    content = {f"f{n}": os.urandom(50_000) for n in range(20)} | {"large": os.urandom(5 << 20)}
    for name in "abcdef":
        write(host / name, content | {"own": name})
    monkeypatch.setattr(ingest, "_PHASE_RECORD_BYTES", 1)
    commit, checked = ingest.Ingest.commit, []

    def commit_and_verify(self):
        commit(self)
        checked.append(store.verify().problems)

    monkeypatch.setattr(ingest.Ingest, "commit", commit_and_verify)
    assert project.snapshot().stored_bytes < 1.05 * sum(map(len, content.values()))
    assert len(checked) > 6 and not any(checked)


def test_a_workspace_that_workers_filled_is_not_read_again(project, host, reached):
    run = many_files(host) and project.copy_in()
    assert read(run.workspace) == read(host) and run.copied_in.written_files == 40
    assert run.copy_out().read_files == 0


def test_folders_are_compared_without_storing_them(store, host, tmp_path, reached):
    other = many_files(tmp_path / "other")
    write(many_files(host), {"d3/e1/new": "new"})
    assert [change.path for change in store.diff(other, host)] == ["d3/e1/new"]
    assert "scan.worker_answered" in reached and store.verify().blobs == 0


def test_without_a_python_to_start_the_calling_process_does_it_all(
    project, host, tmp_path, reached, monkeypatch
):
    many_files(host)
    for number, program in enumerate(("/nowhere/python", needs.program("false"))):
        monkeypatch.setattr(sys, "executable", program)
        project.snapshot(rehash=True)
        project.checkout("@", tmp_path / f"copy{number}")
        assert read(tmp_path / f"copy{number}") == read(host)
    assert "scan.worker_answered" not in reached


def test_a_workers_errors_reach_the_caller(workers, project, store, host, tmp_path, reached):
    many_files(host)
    deep = host / "d1"
    for _ in range(520):
        (deep := deep / "x").mkdir()
    with pytest.raises(InputError, match="deeper than the limit"):
        project.snapshot()
    project.snapshot(exclude=["x"])
    (pack,) = (store.path / "packs").iterdir()
    pack.write_bytes(pack.read_bytes()[:30] + b"damage" + pack.read_bytes()[36:])
    with pytest.raises(DamageError):
        project.checkout("@", tmp_path / "copy")
    assert not (tmp_path / "copy").exists() and not workers()


def test_a_worker_that_dies_or_a_cancel_ends_the_call_and_records_nothing(
    workers, project, host, reached, at_point
):
    many_files(host)
    at_point("scan.worker_answered", lambda: [os.kill(pid, signal.SIGKILL) for pid in workers()])
    with pytest.raises(MachineError, match="a worker process was ended by Killed"):
        project.snapshot()
    at_point("scan.worker_answered", (cancel := Event()).set)
    with pytest.raises(CancelledError):
        project.snapshot(cancel=cancel)
    assert project.log() == [] and not workers()


def test_workers_end_with_a_killed_command_and_skip_what_they_cannot_read(host):
    many_files(host, 3000)
    command = paused("snapshot", "--jobs", "2", at="scan.worker_answered", cwd=host)
    workers = children(command.pid)
    command.kill()
    command.communicate()
    assert len(workers) == 2 and all(map(has_ended, workers))
    (host / "d6/e1").chmod(0)
    (host / "d6/e2/f20").chmod(0)
    taken = snap("snapshot", "--jobs", "2", "--json", cwd=host, ordinary=True, code=4).json
    assert [item["path"] for item in taken["skipped"]] == ["d6/e1", "d6/e2/f20"]
    (host / "d6/e1").chmod(0o755)
    snap("verify")
