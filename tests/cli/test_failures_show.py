"""Nothing that went wrong ends in exit 0, a wait without end, or a message that blames something else."""

import os
import subprocess
import sys

import pytest

from support import needs
from support.files import read, write
from support.processes import SNAP, paused, snap


def with_closed_stdout(*args, cwd=None):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as stdout:
        done = subprocess.run([*SNAP, *args], cwd=cwd, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert "Broken" not in done.stderr
    return done.returncode


def test_a_closed_pipe_is_quiet_and_keeps_the_exit_code(host, tmp_path):
    write(host, {"f": os.urandom(100_000)})
    snap("snapshot", cwd=host)
    write(host, {"g": "new\n"})
    assert with_closed_stdout("--help") == with_closed_stdout("export", "@", cwd=host) == 0
    assert with_closed_stdout("diff", "@", "--exit-code", cwd=host) == 1
    assert with_closed_stdout("run", "--json", "--", "false", cwd=host) == 1
    for pack in (tmp_path / "store/packs").iterdir():
        pack.unlink()
    assert with_closed_stdout("verify") == with_closed_stdout("verify", "--json") == 5


def test_an_export_into_a_named_pipe_fails_if_the_reader_leaves(host, tmp_path):
    write(host, {"f": os.urandom(1 << 20)})
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen([sys.executable, "-c", "import sys; open(sys.argv[1], 'rb').close()", pipe]):
        assert "Broken pipe" in snap("export", host, "-o", pipe, code=6).err


@pytest.mark.parametrize("words", [["out", "--tar", "-"], ["import", "-"]])
def test_a_stalled_pipe_delays_no_other_command(host, words):
    write(host, {"f": os.urandom(1 << 20)})
    snap("in", "--name", "job", "--no-workspace", cwd=host)
    archive = snap("export", "job@base", cwd=host).raw
    with subprocess.Popen(
        [*SNAP, *words], cwd=host, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as reader:
        # This is more than a pipe holds, so it returns only once the command is reading.
        reader.stdin.write(archive[:500_000])
        reader.stdin.flush()
        snap("gc")
        reader.stdin.write(archive[500_000:])
    assert reader.returncode == 0


def test_a_stalled_transfer_delays_only_gc_which_says_so(host, tmp_path):
    write(host, {"f": "1\n"})
    snap("snapshot", cwd=host)
    push = paused("push", "@", f"file://{tmp_path}/remote", at="push.packs_sent", cwd=host)
    with push, subprocess.Popen([*SNAP, "gc"], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as gc:
        assert gc.stderr.readline().startswith(b"Waiting for a transfer to or from a remote")
        snap("snapshot", cwd=host)
        push.communicate(b"\n")
    assert (push.returncode, gc.returncode) == (0, 0)


def test_every_way_that_moves_a_tree_with_gaps_says_so(host, tmp_path):
    write(host, {"f": "1\n", "locked": "2\n"})
    (host / "locked").chmod(0)
    tree = snap("snapshot", cwd=host, ordinary=True, code=4).out.strip()
    url = f"file://{tmp_path}/remote"
    snap("export", "@", "--format", "bundle", "-o", tmp_path / "bundle", cwd=host, code=4)
    for words in (
        ["push", "@", url],
        ["pull", tree, url],
        ["import", tmp_path / "bundle"],
        ["in", "--from", "@"],
    ):
        assert [item["path"] for item in snap(*words, "--json", cwd=host, code=4).json["skipped"]] == [
            "locked"
        ]
    ran = snap("run", "--json", "--", "true", cwd=host, ordinary=True, code=4).json
    assert ([item["path"] for item in ran["skipped"]], ran["exit_code"]) == (["locked"], 0)


def test_a_run_that_fills_the_disk_has_a_way_out_that_keeps_its_work(host, tmp_path, monkeypatch):
    write(host, {"f": "base\n"})
    with needs.tmpfs(tmp_path / "small", "24m") as disk:
        monkeypatch.setenv("SNAPSTORE_DIR", str(disk / "store"))
        script = "echo work >f; cat /dev/urandom >huge.bin; true"
        done = snap("run", "--yes", "--name", "job", "--", "sh", "-c", script, cwd=host, code=6)
        assert "`snap out job --exclude PATTERN`" in done.err and "The largest: huge.bin" in done.err
        snap("out", "job", "--exclude", "huge.bin", cwd=host)
        snap("stop", "job", "--yes", "--delete", cwd=host)
        snap("apply", "job", "--yes", cwd=host)
    assert read(host) == {"f": b"work\n"}


def test_a_restore_into_a_read_only_folder_names_the_folder(host):
    write(host, {"locked/f": "1\n", "locked/g": "2\n"})
    snap("snapshot", cwd=host)
    (host / "locked/f").unlink()
    (host / "locked").chmod(0o555)
    done = snap("restore", "@", "--yes", cwd=host, ordinary=True, code=6)
    assert f"the folder {host}/locked is not writable" in done.err and f"chmod u+w {host}/locked" in done.err


@pytest.mark.parametrize("name", ["what?", "what?/inside"])
def test_a_name_that_the_file_system_forbids_is_named_as_the_cause(folding_disk, tmp_path, name):
    host = write(folding_disk / "host", {"f": "1\n"})
    snap("in", "--name", "job", "--no-workspace", cwd=host)
    snap("out", "--from", write(tmp_path / "result", {"f": "1\n", name: "2\n"}), cwd=host)
    for words in (
        ["apply", "--yes"],
        ["checkout", write(tmp_path / "tree", {name: ""}), folding_disk / "copy"],
    ):
        assert "cannot hold what?: it does not allow that name" in snap(*words, cwd=host, code=6).err
    assert os.listdir(host) == ["f"]
