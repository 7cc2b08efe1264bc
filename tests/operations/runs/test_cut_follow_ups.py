"""A follow-up that is killed or meets a full disk while it writes into a kept workspace."""

import signal

import pytest

from support import needs
from support.files import noise, read, write
from support.processes import snap

LARGE = noise(1, 6 << 20)
EDITS = {"large": LARGE, "text": "one\nuser\n", "new/deep/file": "new\n"}


@pytest.fixture(autouse=True)
def files(host):
    write(host, {"large": "small at first\n", "text": "one\ntwo\n"})


def follow_up(host, *flags, **options):
    return snap(
        "run", "--continue", "job", "--yes", *flags, "--", "cp", "large", "text", "new", cwd=host, **options
    )


def kill_at(host, point):
    snap("in", "--continue", "job", cwd=host, at=f"kill:{point}", code=-signal.SIGKILL)


@pytest.mark.parametrize("kind", ["pooled", "to", "overlay"])
@pytest.mark.parametrize("point", ["fill.piece_written:2", "update.placed:2"])
def test_the_next_follow_up_finishes_a_killed_one(host, tmp_path, kind, point):
    if kind == "overlay":
        needs.bubblewrap()
    flags = {"to": ["--to", tmp_path / "to"], "overlay": ["--copy", "overlay", "--provider", "bwrap"]}
    snap("run", "--name", "job", "--keep", *flags.get(kind, []), "--", "touch", "work", cwd=host)
    write(host, EDITS)
    kill_at(host, point)
    follow_up(host)
    found = read(host)
    assert (found["new/large"], found["new/text"], found["work"]) == (LARGE, b"one\nuser\n", b"")
    assert not list(tmp_path.rglob(".snap-*"))


def test_kills_in_a_row_with_edits_between_them(project, host):
    run = project.copy_in(name="job")
    for text, point in [("first", "update.placed:1"), ("second", "continue.recorded:1")]:
        write(host, {"text": text})
        kill_at(host, point)
    assert read(project.copy_in(continue_run="job").workspace) == read(host)
    assert not run.copy_out().changes


def test_an_edit_that_looks_like_half_a_write_is_not_overwritten(project, host):
    run = project.copy_in(name="job")
    write(host, EDITS)
    kill_at(host, "fill.piece_written:2")
    write(run.workspace, {"text": "one\n"})
    assert "at text" in follow_up(host, code=125).err
    assert (run.workspace / "text").read_text() == "one\n"


def test_the_next_follow_up_finishes_one_that_met_a_full_disk(host, tmp_path):
    with needs.tmpfs(tmp_path / "small", "8m") as disk:
        snap("run", "--name", "job", "--keep", "--to", disk / "to", "--", "touch", "work", cwd=host)
        write(host, EDITS)
        write(disk, {"filler": noise(2, 5 << 20)})
        assert "space" in snap("in", "--continue", "job", cwd=host, code=6).err
        (disk / "filler").unlink()
        snap("in", "--continue", "job", cwd=host)
        assert read(disk / "to") == read(host) | {"work": b""}


def test_a_run_that_fills_its_cache_is_not_told_to_delete_its_work(host, tmp_path, monkeypatch):
    needs.bubblewrap()
    with needs.tmpfs(tmp_path / "small", "24m") as disk:
        monkeypatch.setenv("SNAPSTORE_DIR", str(disk / "store"))
        script = "head -c 4M /dev/urandom >work; mkdir -p ~/.cache; cat /dev/urandom >~/.cache/blob; true"
        done = snap("run", "--name", "job", "--provider", "bwrap", "--", "sh", "-c", script, cwd=host, code=6)
        assert "its ~/.cache takes" in done.err and "The largest" not in done.err
        (blob,) = disk.rglob(".cache/blob")
        assert f"clear {blob.parent}; `snap out job` then works" in done.err
        blob.unlink()
        assert "work" in snap("out", "job", cwd=host).out
