"""Kills, full disks, crowds, and machines that cannot hold a store."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from snapstore import MachineError, Store, platforms
from snapstore.objects import keys
from support import needs
from support.damage import fill
from support.files import noise, read, write
from support.processes import SNAP, command, paused, snap
from support.sampling import sample

pytestmark = pytest.mark.slow

COMMANDS = {
    "snapshot": ["snapshot"],
    "out": ["out", "--run", "open"],
    "gc": ["gc"],
    "forget": ["forget", "--keep-last", "0"],
}


def build(place, host):
    """A store with something for each command to do. Returns the content of each acknowledged tag."""
    acknowledged = {}
    with Store.open(place) as store:
        project = store.project(host)
        for number in range(6):
            write(
                host,
                {"d/f": noise(number), "same": noise(100), **{f"w/{i:0200}": str(number) for i in range(99)}},
            )
            tag = f"tag{number}" if number % 3 == 0 else None
            project.snapshot(tag=tag)
            acknowledged |= {tag: read(host)} if tag else {}
        shutil.rmtree(host / "w")
        run = project.copy_in(name="open")
        project.copy_in().stop()
        project.forget(entries=[2, 3, 5])
        write(run.workspace, {"d/f": noise(7, 700_000)})
        write(host, {"d/f": noise(8, 700_000)})
    return acknowledged


def assert_whole(place, host, acknowledged):
    with Store.open(place) as store:
        assert store.verify().ok
        project = store.project(host)
        for tag, files in acknowledged.items():
            project.checkout(tag, host.parent / "copy")
            assert read(host.parent / "copy") == files
            shutil.rmtree(host.parent / "copy")
        assert all(project.resolve(entry.id) for entry in project.log())
        project.run("open").copy_out()
        project.snapshot()
        assert b"".join(project.cat("open@result:d/f")) == noise(7, 700_000)
        assert b"".join(project.cat("@:d/f")) == noise(8, 700_000)
        store.gc()
        assert store.verify().ok


def trials(place, host, name):
    """Yields each pause point that the command passes, with the store put back as it was."""
    original = host.parent / "original"
    acknowledged = build(original, host)
    shutil.copytree(original, place)
    points = re.findall("point (.+)", snap(*COMMANDS[name], "--store", place, cwd=host, at="list:*:0").err)
    assert "database.before_commit" in points
    for step in sample(range(1, len(points) + 1), 3):
        shutil.rmtree(place)
        shutil.copytree(original, place)
        yield step
        assert_whole(place, host, acknowledged)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_at_any_pause_point_loses_nothing(host, tmp_path, name):
    for step in trials(tmp_path / "store", host, name):
        snap(*COMMANDS[name], cwd=host, at=f"kill:*:{step}", code=-9)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_disk_that_fills_at_any_pause_point_loses_nothing(host, tmp_path, name):
    codes = set()
    with needs.tmpfs(tmp_path / "small", "16m") as small:
        for step in trials(small / "store", host, name):
            process = paused(*COMMANDS[name], "--store", small / "store", at="*", occurrence=step, cwd=host)
            fill(small)
            _, errors = process.communicate(b"\n")
            said = {0: b"", 4: b"too full to delete", 6: b"No space left"}
            assert said[process.returncode] in errors, errors
            codes.add(process.returncode)
            (small / "filler").unlink()
    assert codes - {6} and (6 in codes or name in ("gc", "forget"))


@pytest.mark.parametrize("is_killed", [False, True])
def test_forget_and_gc_work_on_a_disk_that_is_already_full(host, tmp_path, is_killed):
    with needs.tmpfs(tmp_path / "small", "24m") as small:
        place = {"SNAPSTORE_DIR": str(small / "store")}
        for number in range(4):
            write(host, {f"{i % 50}/{i}": noise(number * 1000 + i, 4000) for i in range(800)})
            snap("snapshot", host, env=place)
        fill(small)
        write(host, {"more": noise(-1)})
        assert snap("snapshot", host, "--json", env=place, code=6).json["error"]["kind"] == "disk_full"
        snap("forget", "--keep-last", "1", cwd=host, env=place)
        if is_killed:
            snap("gc", env=place, at="kill:gc.frames_released:1", code=-9)
            snap("verify", env=place)
            shutil.rmtree(small / "store/db")
            snap("verify", "--repair", env=place)
        else:
            assert snap("gc", "--json", env=place).json["freed_bytes"] > 9_000_000
        snap("snapshot", host, env=place)
        snap("verify", env=place)


@pytest.mark.parametrize("has_garbage", [False, True])
def test_gc_says_what_it_had_no_room_for(host, tmp_path, has_garbage):
    with needs.tmpfs(tmp_path / "small", "24m") as small:
        place = {"SNAPSTORE_DIR": str(small / "store")}
        write(host, {str(number): noise(number, 4000) for number in range(2000)})
        snap("snapshot", host, env=place)
        if has_garbage:
            (host / "0").unlink()
            snap("snapshot", host, env=place)
            snap("forget", "--keep-last", "1", cwd=host, env=place)
        fill(small)
        tight = snap("gc", env=place, code=4 if has_garbage else 0)
        assert "no room to rewrite 1 pack" in tight.out
        assert ("too full to delete all forgotten content" in tight.err) == has_garbage
        (small / "filler").unlink()
        roomy = snap("gc", "--json", env=place).json
        assert roomy["postponed_packs"] == 0 < roomy["rewritten_packs"]


def test_a_store_cannot_be_created_on_a_full_disk(host, tmp_path):
    with needs.tmpfs(tmp_path / "small", "1m") as small:
        fill(small)
        assert "No space left" in snap("snapshot", host, "--store", small / "store", code=6).err
        (small / "filler").unlink()
        snap("snapshot", host, "--store", small / "store")


@pytest.mark.parametrize("name", ["snapshot", "out", "gc"])
def test_no_commit_refers_to_bytes_that_were_not_yet_flushed(host, tmp_path, name):
    build(tmp_path / "store", host)
    calls = "trace=write,pwrite64,writev,pwritev,fsync,fdatasync,openat"
    trace = [needs.program("strace"), "-f", "-y", "-s0", "-e", calls, "-o", tmp_path / "trace"]
    subprocess.run([*trace, *SNAP, *COMMANDS[name]], cwd=host, check=True, capture_output=True)
    unflushed, written, committed = set(), set(), set()
    for call, path, arguments in re.findall(
        r'^\d+ +(\w+)\((?:\d+<|[^"\n]*")([^>"]+)(.*)', (tmp_path / "trace").read_text(), re.M
    ):
        is_seal = call == "pwrite64" and ", 1, " in arguments
        if call in ("fsync", "fdatasync"):
            # The folder counts only once the packs in it are flushed.
            if not path.endswith("/packs") or not any(other.endswith(".pack") for other in unflushed):
                unflushed.discard(path)
        elif path.endswith(".pack") and "O_CREAT" in arguments:
            unflushed.add(os.path.dirname(path))
        elif "write" in call and path.endswith((".pack", "/records")) and not is_seal:
            assert path.endswith(".pack") or not unflushed
            unflushed.add(path)
            written.add(path.rpartition(".")[2].rpartition("/")[2])
        elif "write" in call and path.endswith("db/data.mdb"):
            assert not unflushed
            committed |= written
    assert committed == {"pack", "records"}


def test_eight_processes_snapshot_while_one_is_killed(store, tmp_path):
    def eight_snapshots(number):
        folder = tmp_path / f"p{number}"
        for round in range(8):
            write(folder, {"shared": noise(round), "own": f"{number} {round}"})
            if (number, round) == (0, 3):
                return snap("snapshot", folder, at="kill:database.before_commit:1", code=-9)
            snap("snapshot", folder)
        return None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(eight_snapshots, range(8)))
    assert [len(project.log()) for project in store.projects()] == [3] + [8] * 7
    assert store.verify().ok


HIDE_THE_LAST_COMMIT = """
import os, signal, sys, snapstore
database = snapstore.Store.open()._session.objects.database
with database.writing(), open(sys.argv[1], "r+b", buffering=0) as table:
    newest = database.file._environment.last_commit()
    table.seek(table.read(128).rindex(newest.to_bytes(8, "little")))
    table.write((newest - 1).to_bytes(8, "little"))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_commit_that_a_killed_writer_never_announced_is_not_taken_for_garbage(store, project, host):
    """No pause point reaches inside LMDB's commit, so the state that such a kill leaves is made by hand."""
    for number in range(12):
        write(host, {"f": noise(number)})
        id = project.snapshot().id
    subprocess.run([sys.executable, "-c", HIDE_THE_LAST_COMMIT, store.path / "db/lock.mdb"])
    assert len(project.log()) == 11
    store.gc()
    assert project.log()[0].id == id and store.verify().ok


KILLED_READERS = """
import os, signal, snapstore
for _ in range(200):
    if os.fork() == 0:
        store = snapstore.Store.open()
        with store._session.objects.database.reading():
            os.kill(os.getpid(), signal.SIGKILL)
    assert os.wait()[1] == signal.SIGKILL
"""


def test_the_store_opens_after_200_readers_are_killed(project, host):
    project.snapshot()
    subprocess.run([sys.executable, "-c", KILLED_READERS], check=True)
    snap("snapshot", host)
    assert len(project.log()) == 2


AFTER_FORK = """
import os, snapstore
with snapstore.Store.open() as store:
    project = store.project(".")
    if os.fork() == 0:
        for attempt in (project.snapshot, project.log, snapstore.Store.open):
            try:
                attempt()
            except snapstore.InputError as error:
                print(error.kind, flush=True)
        raise SystemExit
    os.wait()
    print(project.snapshot().entry)
"""


def test_use_after_fork_is_refused_and_leaves_the_parent_working(host):
    printed = subprocess.check_output([sys.executable, "-c", AFTER_FORK], cwd=host, text=True)
    assert printed.split() == ["forked", "forked", "forked", "1"]


def test_an_address_space_limit_works_until_the_database_outgrows_it(host, tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    snap("snapshot", write(host, {"f": "1"}), "--jobs", "2", preexec_fn=limited)
    with Store.open() as store, store._session.objects.database.writing() as transaction:
        transaction.put(keys.BLOB + b"ballast", bytes(300 << 20))
    write(host, {f"d{number}/f": str(number) for number in range(500)})
    assert "`ulimit -v`" in snap("snapshot", host, "--jobs", "2", preexec_fn=limited, code=6).err
    shutil.rmtree(tmp_path / "store")


def test_a_read_only_file_system_is_refused(host, tmp_path):
    with needs.tmpfs(tmp_path / "disk", "8m") as point:
        snap("snapshot", host, "--store", point / "store")
        subprocess.run(["mount", "-o", "remount,ro", point], check=True)
        for place in ("store", "new"):
            assert (
                snap("log", "--json", "--store", point / place, code=6).json["error"]["kind"] == "read_only"
            )
        assert platforms.file_system(point) == ("tmpfs", False)


def test_a_network_file_system_is_refused(tmp_path, monkeypatch):
    """With a stand-in for the kernel's answer: no network file system is mounted."""
    monkeypatch.setattr(platforms, "file_system", lambda _: platforms.FileSystem("nfs4", True))
    with pytest.raises(MachineError, match=r"network file system \(nfs4\)"):
        Store.open()
    assert os.listdir(tmp_path / "store") == []


def test_ctrl_c_ends_a_wait_for_the_write_lock(store, host):
    with store._session.objects.database.writing():
        waiting = paused("snapshot", host, at="snapshot.scanned")
        waiting.stdin.close()
        while not re.search(rf"-> FLOCK .* {waiting.pid} ", Path("/proc/locks").read_text()):
            assert waiting.poll() is None
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait() == 130


def test_a_process_with_the_id_of_another_in_its_own_namespace_is_told_so(project, host):
    def as_first_process(words):
        return [*needs.own_namespaces(), "--pid", "--fork", "--kill-child", *words]

    project.snapshot()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    waiting = as_first_process(command(["snapshot"], "wait:snapshot.scanned:1"))
    with subprocess.Popen(waiting, cwd=host, **pipes) as first:
        assert first.stderr.readline() == b"paused\n"
        second = subprocess.run(as_first_process([*SNAP, "log"]), cwd=host, capture_output=True, text=True)
        first.communicate(b"\n")
    assert second.returncode == 6 and "another PID namespace has the id 1 too" in second.stderr
    assert first.returncode == 0 and len(project.log()) == 2
