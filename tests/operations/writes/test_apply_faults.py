"""Kills, I/O errors and other people's edits at every step of a write."""

import shutil
import threading

import pytest

from snapstore import CancelledError, ConflictError, InputError, MachineError, pause, platforms
from support.files import EMPTY_FOLDER, Executable, read, write
from support.processes import paused, snap
from support.sampling import EXHAUSTIVE, sample

pytestmark = pytest.mark.slow

OLD = {"edit": b"old", "gone/f": b"old", "to-folder": b"old", "to-file/f": b"old", "same": b"1"}
NEW = {
    "edit": Executable(b"new"),
    "new/deep/f": b"new",
    "to-folder/f": b"new",
    "to-file": b"new",
    "same": b"1",
}
NEW["void"] = EMPTY_FOLDER


@pytest.fixture
def run(project, host):
    write(host, OLD)
    run = project.copy_in()
    shutil.rmtree(run.workspace)
    write(run.workspace, NEW)
    run.copy_out()
    return run


def count_points(*command, cwd):
    return snap(*command, cwd=cwd, at="list:*:0").err.count("point ")


def assert_each_file_is_whole(host):
    for path, value in read(host).items():
        assert ".snap-" in path or value is EMPTY_FOLDER or value in (OLD.get(path), NEW.get(path))
    assert "edit" in read(host)


def assert_consistent(run, host):
    assert (read(host), run.state) in ((OLD, "staged"), (NEW, "applied"))
    assert run.base == (run.result if run.state == "applied" else run.info().start)


@pytest.mark.parametrize("killed", ["apply", "undo"])
@pytest.mark.parametrize("then", ["apply", "undo"])
def test_after_a_kill_at_any_step_apply_ends_all_new_and_undo_all_old(project, run, host, killed, then):
    def bring_to(state):
        if run.state != state:
            run.apply() if state == "applied" else run.undo()

    start = "staged" if killed == "apply" else "applied"
    bring_to(start)
    recoveries = 0
    steps = sample(range(1, count_points(killed, "--yes", cwd=host) + 1), 6)
    for step in steps:
        bring_to(start)
        snap(killed, "--yes", cwd=host, at=f"kill:*:{step}", code=-9)
        assert_each_file_is_whole(host)
        if project.interruption():
            recoveries += 1
            getattr(run, then)()
            assert read(host) == (NEW if then == "apply" else OLD)
        assert_consistent(run, host)
    assert recoveries > (20 if EXHAUSTIVE else 1)


@pytest.mark.parametrize("exchange", [True, False], ids=["renameat2", "plain renames"])
def test_an_io_error_at_any_step_ends_all_old_or_can_be_finished(project, run, host, monkeypatch, exchange):
    if not exchange:
        monkeypatch.setattr(platforms, "_call_if_supported", lambda *_: False)
    rolled_back = 0
    for failing_step in range(1, 200):
        steps = iter(range(1, 1000))

        def fail(name, steps=steps, failing_step=failing_step):
            if name.startswith(("write.", "database.", "pack.")) and next(steps) == failing_step:
                raise OSError(5, "Input/output error")

        monkeypatch.setattr(pause, "hook", fail)
        try:
            run.apply()
            break
        except MachineError:
            monkeypatch.setattr(pause, "hook", None)
        rolled_back += read(host) == OLD
        if project.interruption():
            run.apply()
        assert_consistent(run, host)
        if run.state == "applied":
            run.undo()
    assert rolled_back > 20 and read(host) == NEW


@pytest.mark.parametrize("path", ["edit", "gone/f", "to-folder", "new/deep/f", "to-file/mine"])
def test_an_edit_at_any_moment_between_plan_and_move_survives(run, host, monkeypatch, path):
    refused = 0
    for editing_step in range(1, 40):
        steps, edited = iter(range(1, 1000)), []

        def edit(name, steps=steps, editing_step=editing_step, edited=edited):
            if name.startswith("write.") and next(steps) == editing_step:
                try:
                    edited.append(write(host, {path: b"mine"}))
                except OSError:
                    return  # By now a folder stands there, or a file above it.

        monkeypatch.setattr(pause, "hook", edit)
        try:
            run.apply()
        except ConflictError:
            refused += 1
            assert read(host).items() >= {(p, v) for p, v in OLD.items() if p != path}
        monkeypatch.setattr(pause, "hook", None)
        after = read(host)
        assert not any(".snap-" in name for name in after)
        assert not edited or after[path] in (b"mine", Executable(b"mine"))
        shutil.rmtree(host)
        write(host, OLD)
        if run.state == "applied":
            run.undo()
    assert refused > 5


def test_a_save_that_was_displaced_just_before_a_kill_is_put_back(project, host):
    write(host, {"f": "old"})
    run = project.copy_in()
    write(run.workspace, {"f": "new"})
    run.copy_out()
    applying = paused("apply", "--yes", at="write.displaced", cwd=host)
    (displaced,) = host.glob(".snap-*")
    displaced.write_text("saved through an open descriptor")
    applying.kill()
    applying.communicate()
    with pytest.raises(ConflictError):
        run.apply()
    assert read(host) == {"f": b"saved through an open descriptor"}


def test_until_it_is_mended_in_refuses_and_other_commands_mention_it(run, host):
    snap("apply", "--yes", cwd=host, at="kill:write.moved:3", code=-9)
    assert "was cut short" in snap("in", cwd=host, code=2).err
    assert "`snap apply` finishes it" in snap("ps", cwd=host).err
    with pytest.raises(InputError, match="cut short"):
        run.discard()
    snap("apply", "--yes", "--", "edit", cwd=host, code=2)
    snap("apply", "--yes", "--expect", "0" * 8, cwd=host, code=3)
    assert ".snap-" not in snap("ls", "-r", snap("snapshot", host).out.strip()).out
    write(host, {"edit": "neither old nor new"})
    assert "edit   edited on both sides" in snap("apply", "--yes", cwd=host, code=3).err
    snap("apply", "--yes", "--on-conflict", "skip", cwd=host, code=4)
    assert read(host) == {**NEW, "edit": b"neither old nor new"}
    assert [change.path for change in run.diff()] == ["edit"]


@pytest.mark.parametrize(("then", "expected"), [("apply", NEW), ("undo", OLD)])
def test_a_killed_restore_is_finished_or_reversed(run, host, then, expected):
    snap("restore", f"{run.name}@result", "--yes", cwd=host, at="kill:write.moved:4", code=-9)
    snap(then, "--yes", cwd=host)
    assert read(host) == expected


@pytest.mark.parametrize("locked", ["gone", "to-file", "."])
def test_a_folder_that_is_not_writable_leaves_the_host_all_old(run, host, locked):
    (host / locked).chmod(0o555)
    assert "Permission denied" in snap("apply", "--yes", cwd=host, code=6, ordinary=True).err
    (host / locked).chmod(0o755)
    assert (read(host), run.state) == (OLD, "staged")
    snap("apply", "--yes", cwd=host, ordinary=True)
    assert read(host) == NEW


def test_a_cancelled_apply_rolls_back(run, host, at_point):
    cancel = threading.Event()
    at_point("write.staged", cancel.set)
    with pytest.raises(CancelledError):
        run.apply(cancel=cancel)
    assert (read(host), run.state) == (OLD, "staged")


def test_two_applies_at_once_take_turns_and_lose_nothing(project, host):
    write(host, {"f": "1\n2\n3\n4\n5\n"})
    for name, content in (("one", "one\n2\n3\n4\n5\n"), ("two", "1\n2\n3\n4\ntwo\n")):
        run = project.copy_in(name=name)
        write(run.workspace, {"f": content, name: ""})
        run.copy_out()
    first = paused("apply", "--yes", "--run", "one", at="write.all_staged", cwd=host)
    assert project.interruption() is None

    def let_the_first_go_on(progress):
        if progress.phase == "waiting" and first.returncode is None:
            first.communicate(b"\n")

    project.run("two").apply(merge=True, progress=let_the_first_go_on)
    assert first.returncode == 0
    assert read(host) == {"f": b"one\n2\n3\n4\ntwo\n", "one": b"", "two": b""}


@pytest.mark.parametrize("same_change", ["deletion", "edit", "new file"])
def test_a_rollback_keeps_a_change_that_the_user_made_too(project, host, at_point, same_change):
    write(host, {"a": "old\n", "gone": "old\n", "z": "old\n"})
    run = project.copy_in()
    write(run.workspace, {"a": "new\n", "new": "new\n", "z": "new\n"})
    (run.workspace / "gone").unlink()
    run.copy_out()
    expected = read(host)

    def user_does_the_same():
        if same_change == "deletion":
            (host / "gone").unlink()
            del expected["gone"]
        else:
            name = "z" if same_change == "edit" else "new"
            write(host, {name: "new\n"})
            expected[name] = b"new\n"

    at_point("write.all_staged", user_does_the_same)
    with pytest.raises(ConflictError, match="that change was kept"):
        run.apply()
    assert read(host) == expected


def test_a_killed_apply_moves_with_a_project_that_has_an_id(host, tmp_path):
    write(host, {"a": "old\n", "b": "old\n"})
    snap("run", "--project", "web", "--", "sh", "-c", "echo new >a; echo new >b", cwd=host)
    snap("apply", "--project", "web", "--yes", cwd=host, at="kill:write.moved:1", code=-9)
    moved = host.rename(tmp_path / "moved")
    assert snap("ls", "-r", snap("snapshot", moved).out.strip()).out.count("\n") == 2
    assert "was cut short" in snap("in", "--project", "web", cwd=moved, code=2).err
    snap("apply", "--project", "web", "--yes", cwd=moved)
    assert read(moved) == {"a": b"new\n", "b": b"new\n"}
