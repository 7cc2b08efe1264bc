"""A workspace is not flushed. What a power cut does to it is never taken for the run's work."""

import os
import shutil
import subprocess

import pytest

from snapstore import InputError, pause, platforms
from support import needs
from support.files import changes, let_clock_move, read, write

FILES = {f"src/{number}": f"content {number}\n" * 1000 for number in range(40)}


@pytest.fixture
def restart(monkeypatch):
    def with_new_boot_id():
        monkeypatch.setattr(platforms, "boot_id", lambda: "after the cut")

    return with_new_boot_id


@pytest.fixture
def run(project, host):
    write(host, FILES)
    return project.copy_in(name="job")


def test_a_real_file_system_that_lost_its_unflushed_data(project, host, tmp_path):
    write(host, FILES)
    disk, image = tmp_path / "disk", tmp_path / "disk.img"
    with needs.ext4_file_system(disk):
        run = project.copy_in(to=disk / "workspace")
        # This commits the journal, and so the names and sizes, but not the content that is still in memory.
        with (disk / "other").open("wb") as other:
            os.fsync(other.fileno())
        shutil.copyfile(image, tmp_path / "at-the-cut.img")
        subprocess.run(["umount", disk], check=True)
        subprocess.run(["mount", "-o", "loop", tmp_path / "at-the-cut.img", disk], check=True)
        assert set(read(run.workspace).values()) == {b""}
        copied = run.copy_out()
        assert (changes(copied.changes), len(copied.skipped), copied.complete) == ([], 40, False)
        run.apply()
    assert read(host) == {path: text.encode() for path, text in FILES.items()}


def test_after_a_restart_damage_is_skipped_and_work_is_staged(run, restart):
    workspace = run.workspace
    write(workspace, {"src/0": "", "src/1": FILES["src/1"][:4096], "src/2": "\0" * 20_000})
    write(workspace, {"src/3": "real work\n", "src/4": FILES["src/4"].replace("4", "X")})
    (workspace / "src/5").unlink()
    restart()
    for _ in range(2):
        copied = run.stop()
        assert changes(copied.changes) == [("modified", "src/3"), ("modified", "src/4"), ("deleted", "src/5")]
        assert [item.path for item in copied.skipped if item.incomplete] == ["src/0", "src/1", "src/2"]
    with pytest.raises(InputError, match="a power cut seems to have damaged"):
        run.execute(["true"])
    let_clock_move()
    for number in range(3):
        (workspace / f"src/{number}").touch()
    assert run.execute(["true"]).exit_code == 0
    assert run.copy_out().complete and ("modified", "src/0") in changes(run.diff())


def test_work_that_was_copied_out_before_the_cut_stays_staged(project, run, restart):
    write(run.workspace, {"new": "work\n"})
    run.copy_out()
    write(run.workspace, {"new": ""})
    restart()
    run.stop(force=True)
    assert b"".join(project.cat("job@result:new")) == b"work\n"


def test_without_a_restart_a_run_may_empty_delete_and_swap_files(project, host):
    write(host, {"pkg/__init__.py": "code\n", "pkg/old.py": "old\n", "pkg2/__init__.py": "", "f": "text\n"})
    run = project.copy_in()
    run.execute(["sh", "-c", "mv pkg t; mv pkg2 pkg; mv t pkg2; rm pkg2/old.py; : >f"])
    assert run.finish(apply=True).copied.skipped == ()
    assert read(host) == {"pkg/__init__.py": b"", "pkg2/__init__.py": b"code\n", "f": b""}


@pytest.mark.parametrize("has_restarted", [False, True])
def test_a_pooled_workspace_is_read_again_only_after_a_restart(
    project, run, restart, monkeypatch, has_restarted
):
    run.stop()
    if has_restarted:
        restart()
    points = []
    monkeypatch.setattr(pause, "hook", points.append)
    assert project.copy_in(source=run.base).copied_in.reused
    assert ("scan.before_read" in points) == has_restarted
