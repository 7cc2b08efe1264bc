"""With a real LMDB that is built as on macOS, where its locks are semaphores that a killed process keeps."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import needs
from support.files import write
from support.processes import snap

pytestmark = pytest.mark.slow

KEEP_OPEN = """
import sys, snapstore
with snapstore.Store.open() as store:
    for line in sys.stdin:
        project = store.project(line.strip())
        project.snapshot()
        print(len(project.log()), flush=True)
"""

# No pause point lies inside LMDB, so this leaves the header as a process that is killed there would.
DIE_INSIDE_LMDB = """
import ctypes, mmap, sys
path, name_at, commits_hidden = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with open(path, "r+b") as file:
    header = mmap.mmap(file.fileno(), 128)
libc = ctypes.CDLL(None)
libc.sem_open.restype = ctypes.c_void_p
assert libc.sem_trywait(ctypes.c_void_p(libc.sem_open(header[name_at : name_at + 32], 0))) == 0
memoryview(header)[40:48].cast("Q")[0] -= commits_hidden
"""

OPEN_AND_CLOSE = """
import snapstore
for _ in range(100):
    with snapstore.Store.open() as store:
        store.projects()
"""


@pytest.fixture(autouse=True)
def semaphore_lmdb(own_home, host, tmp_path, monkeypatch):
    folder = os.environ.get("SNAPSTORE_TEST_SEMAPHORE_LMDB") or needs.unavailable(
        "SNAPSTORE_TEST_SEMAPHORE_LMDB is not set; see .ci/programs"
    )
    monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    snap("snapshot", write(host, {"file": "first"}))
    assert (tmp_path / "store/db/lock.mdb").read_bytes()[8:13] == b"/MDBr"
    yield
    # The last process to close the store deletes the semaphores, which would outlive the test.
    subprocess.run([sys.executable, "-c", "import snapstore as s\nwith s.Store.open() as o: o.projects()"])


@contextmanager
def other_process(host):
    """Keeps the store open, as a server does. Yields a call that snapshots there, and counts the log."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KEEP_OPEN], text=True, **pipes) as process:

        def snapshot():
            print(host, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        try:
            assert snapshot() == 2
            yield snapshot
        finally:
            process.kill()


def test_after_a_killed_writer_both_new_and_old_processes_write(host):
    with other_process(host) as snapshot_there:
        kill = {"at": "kill:database.before_commit:1", "code": -signal.SIGKILL}
        snap("snapshot", write(host, {"file": "second"}), **kill)
        snap("snapshot", host)
        snap("snapshot", write(host, {"file": "third"}), **kill)
        assert snapshot_there() == 4
        assert snap("verify", "--json").json["ok"]


@pytest.mark.parametrize(
    ("name_at", "commits_hidden"), [(8, 0), (64, 1)], ids=["taking a reader's slot", "ending a commit"]
)
@pytest.mark.parametrize("next_user", ["new", "old"])
def test_a_kill_inside_lmdb_blocks_nobody_and_loses_no_commit(
    host, tmp_path, name_at, commits_hidden, next_user
):
    with other_process(host) as snapshot_there:
        snap("snapshot", write(host, {"file": "second"}))
        arguments = [tmp_path / "store/db/lock.mdb", str(name_at), str(commits_hidden)]
        subprocess.run([sys.executable, "-c", DIE_INSIDE_LMDB, *arguments], check=True)
        write(host, {"file": "third"})
        if next_user == "new":
            snap("snapshot", host)
        assert snapshot_there() == (5 if next_user == "new" else 4)
        assert snap("verify", "--json").json["ok"]


def test_a_process_that_closes_the_store_does_not_fail_one_that_opens_it():
    processes = [subprocess.Popen([sys.executable, "-c", OPEN_AND_CLOSE]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_the_database_can_be_compacted_and_rebuilt(host, tmp_path):
    snap("gc")
    (tmp_path / "store/db/data.mdb").unlink()
    snap("verify", "--repair")
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 1
