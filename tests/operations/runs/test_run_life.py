"""Handles, overlapping steps and results from elsewhere: no order of them drops or reverts work."""

import mmap
import shutil

import pytest

from snapstore import ConflictError, InputError
from support.files import changes, let_clock_move, read, write


@pytest.fixture
def run(project, host):
    write(host, {"f": "base\n", "g": "base\n"})
    return project.copy_in(name="job")


def elsewhere(project, run, folder, files):
    project.checkout(run.base, folder)
    return write(folder, files)


@pytest.mark.parametrize("end", ["stop", "finish"])
def test_the_last_copy_out_sees_a_second_write_through_a_memory_map(project, run, end):
    with (run.workspace / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:4] = b"one!"
        let_clock_move()
        run.copy_out()
        mapped[:4] = b"two!"
        getattr(run, end)()
    assert b"".join(project.cat("job@result:f")) == b"two!\n"


def test_a_write_through_a_memory_map_does_not_reach_the_next_run(project, host, run):
    with (run.workspace / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:4] = b"one!"
        let_clock_move()
        run.copy_out()
        run.apply()
        mapped[:4] = b"two!"
        run.release()
    following = project.copy_in()
    assert following.copied_in.reused and read(following.workspace) == read(host)


def test_an_older_scan_never_replaces_a_newer_result(project, host, run, at_point):
    def overtake():
        write(run.workspace, {"f": "newer\n"})
        project.run("job").copy_out()
        project.run("job").apply()

    write(run.workspace, {"f": "older\n"})
    at_point("out.scanned", overtake)
    assert changes(run.copy_out().changes) == []
    assert (run.state, read(host)["f"]) == ("applied", b"newer\n")


def test_an_overtaken_result_from_elsewhere_is_refused(project, run, at_point, tmp_path):
    write(run.workspace, {"f": "newer\n"})
    at_point("out.scanned", run.copy_out)
    with pytest.raises(ConflictError, match="nothing was staged"):
        run.copy_out(elsewhere(project, run, tmp_path / "other", {"f": "older\n"}))
    assert b"".join(project.cat("job@result:f")) == b"newer\n"


def test_a_reviewed_result_is_applied_until_a_newer_one_has_been(host, run):
    write(run.workspace, {"f": "one\n"})
    reviewed = run.copy_out().result
    write(run.workspace, {"f": "two\n"})
    run.copy_out()
    run.apply()
    with pytest.raises(ConflictError, match="has newer work"):
        run.apply(result=reviewed)
    assert read(host)["f"] == b"two\n"
    run.undo()
    run.apply(result=reviewed)
    assert read(host)["f"] == b"one\n"


@pytest.mark.parametrize("end", ["stop", "finish"])
def test_no_command_starts_between_the_last_copy_out_and_the_release(project, run, at_point, end):
    def start_command():
        with pytest.raises(InputError, match="stopping or releasing run job"):
            project.run("job").execute(["touch", "late"])

    at_point("out.scanned", start_command)
    getattr(run, end)()
    assert not run.info().has_sandbox


def test_a_handle_never_reaches_a_later_run_of_its_name(project, host, run):
    run.discard()
    new = project.copy_in(name="job")
    write(new.workspace, {"f": "work\n"})
    new.copy_out()
    before = new.info()
    for harmless in (run.discard, run.release, run.terminate):
        harmless()
    for refused in (
        run.info,
        run.copy_out,
        run.apply,
        run.undo,
        run.stop,
        run.finish,
        lambda: run.execute(["true"]),
    ):
        with pytest.raises(InputError, match="a new run has taken its name"):
            refused()
    assert (new.info(), read(new.workspace)["f"], read(host)["f"]) == (before, b"work\n", b"base\n")


def test_the_workspace_does_not_revert_an_applied_result_from_elsewhere(project, store, host, run, tmp_path):
    write(run.workspace, {"g": "own\n"})
    run.copy_out(elsewhere(project, run, tmp_path / "other", {"f": "foreign\n"}))
    run.apply()
    store.gc()
    assert changes(run.stop().changes) == [("modified", "g")]
    run.apply()
    assert read(host) == {"f": b"foreign\n", "g": b"own\n"}
    run.undo()
    run.undo()
    assert read(host) == {"f": b"base\n", "g": b"base\n"}


def test_stop_refuses_to_choose_between_two_unapplied_results(project, run, tmp_path):
    write(run.workspace, {"g": "own\n"})
    staged = run.copy_out(elsewhere(project, run, tmp_path / "other", {"f": "foreign\n"})).result
    with pytest.raises(ConflictError, match="unapplied work in a result from a folder"):
        run.stop()
    assert run.info().has_sandbox
    assert run.stop(force=True).result == staged


def test_a_copy_out_replaces_an_unapplied_result_from_elsewhere_only_by_force(project, run, tmp_path):
    staged = run.copy_out(elsewhere(project, run, tmp_path / "other", {"f": "foreign\n"})).result
    with pytest.raises(ConflictError, match="unapplied work in a result from a folder"):
        run.copy_out()
    assert run.result == staged
    assert not run.copy_out(force=True).changes and project.resolve(f"{run.name}@1") == staged


def test_the_workspace_is_copied_out_after_a_partial_tar_was_applied(project, run, tmp_path):
    folder = write(tmp_path / "sent", {"f": "foreign\n"})
    run.copy_out(tar=shutil.make_archive(folder, "tar", folder), partial=True)
    run.apply()
    write(run.workspace, {"g": "own\n"})
    assert changes(run.copy_out().changes) == [("modified", "g")]


def test_an_undo_from_a_subfolder_reaches_the_folder_of_a_project_with_an_id(store, host):
    project = store.project(write(host, {"sub/f": "1"}), id="app")
    project.snapshot()
    write(host, {"sub/f": "2"})
    project.restore("@")
    store.project(host / "sub", id="app").undo_last()
    assert read(host) == {"sub/f": b"2"}


def test_an_undo_stages_a_discarded_run_again(project, host, run):
    write(run.workspace, {"g": "own\n"})
    run.copy_out()
    run.apply()
    run.discard()
    project.undo_last()
    assert run.state == "staged" and run.apply().applied[0].path == "g"


def test_a_release_stages_the_work_that_was_not_copied_out(project, run):
    write(run.workspace, {"g": "own\n"})
    run.release()
    assert not run.info().has_sandbox and changes(run.diff()) == [("modified", "g")]
    untouched = project.copy_in()
    untouched.release()
    assert untouched.state == "discarded"


def test_an_undo_under_a_result_from_elsewhere_stages_the_workspace_again(project, host, run, tmp_path):
    write(run.workspace, {"g": "own\n"})
    run.copy_out()
    run.apply()
    run.copy_out(elsewhere(project, run, tmp_path / "other", {}))
    run.undo()
    assert changes(run.copy_out().changes) == [("modified", "g")]


@pytest.mark.parametrize(
    ("script", "options", "applied", "withheld", "released"),
    [
        ("echo new >f", {"apply": True}, True, None, True),
        ("echo new >f", {"apply": True, "keep": True}, True, None, False),
        ("echo new >f", {}, False, None, True),
        ("echo new >f; exit 3", {"apply": True}, False, "command_failed", True),
        ("echo new >f; exit 3", {"review": lambda copied: bool(copied.changes)}, True, None, True),
    ],
)
def test_finish_copies_out_applies_and_releases(host, run, script, options, applied, withheld, released):
    exit_code = run.execute(["sh", "-c", script]).exit_code
    finished = run.finish(**options)
    assert (finished.applied is not None, finished.withheld, finished.released) == (
        applied,
        withheld,
        released,
    )
    assert read(host)["f"] == (b"new\n" if applied else b"base\n")
    assert (run.info().has_sandbox, run.info().exit_code) == (not released, exit_code)


def test_after_a_conflict_finish_has_staged_and_released(host, run):
    write(run.workspace, {"f": "run\n"})
    write(host, {"f": "user\n"})
    with pytest.raises(ConflictError):
        run.finish(apply=True)
    assert (run.state, run.info().has_sandbox) == ("staged", False)


class TestProjectWithAnId:
    @pytest.fixture
    def moved(self, store, host, tmp_path):
        write(host, {"f": "base\n", "sub/g": "base\n"})
        run = store.project(host, id="web").copy_in(name="job")
        write(run.workspace, {"f": "run\n"})
        run.stop()
        return host.rename(tmp_path / "moved")

    def test_apply_and_undo_follow_the_move(self, store, moved, tmp_path):
        store.project(moved, id="web").run().apply()
        assert read(moved)["f"] == b"run\n"
        again = moved.rename(tmp_path / "again")
        store.project(again, id="web").undo_last()
        assert read(again)["f"] == b"base\n"

    def test_with_two_folders_it_refuses_and_names_both(self, store, host, moved):
        shutil.copytree(moved, host)
        with pytest.raises(InputError, match=f"made in {host}, but this is {moved}"):
            store.project(moved, id="web").run().apply()
        assert read(host)["f"] == read(moved)["f"] == b"base\n"

    def test_from_an_unrelated_folder_it_names_the_one_that_it_writes(self, store, host, moved, tmp_path):
        moved.rename(host)
        (warning,) = store.project(write(tmp_path / "other", {}), id="web").run().apply().warnings
        assert str(host) in warning and read(host)["f"] == b"run\n"

    def test_a_subfolder_is_not_taken_for_it(self, store, moved):
        write(moved, {"sub/f": "", "sub/sub/g": ""})
        with pytest.raises(InputError, match="does not look like that project"):
            store.project(moved / "sub", id="web").run().apply()


class TestUndoLast:
    def applied(self, project, name, files):
        run = project.copy_in(name=name)
        write(run.workspace, files)
        run.finish(apply=True)
        return run

    def test_it_goes_back_through_applies_and_restores_and_keeps_later_edits(self, project, store, host):
        write(host, {"f": "base\n", "g": "base\n"})
        project.snapshot()
        early = project.copy_in(name="early")
        self.applied(project, "late", {"f": "late\n"})
        write(early.workspace, {"g": "early\n"})
        early.finish(apply=True)
        project.restore("@")
        write(host, {"mine": "kept\n"})
        store.gc()
        for run, f, g in (
            (None, b"late\n", b"early\n"),
            ("early", b"late\n", b"base\n"),
            ("late", b"base\n", b"base\n"),
        ):
            assert project.last_write().run == project.undo_last().run == run
            assert read(host) == {"f": f, "g": g, "mine": b"kept\n"}
        with pytest.raises(InputError, match="no apply, restore, revert or rewind to undo"):
            project.undo_last()

    def test_it_reverses_the_apply_of_a_run_that_was_discarded_since(self, project, host):
        write(host, {"f": "base\n"})
        self.applied(project, "first", {"a": ""})
        self.applied(project, "second", {"b": ""}).discard()
        project.copy_in(name="second")
        project.undo_last()
        assert read(host).keys() == {"f", "a"} and project.run("second").state == "open"

    def test_it_refuses_if_another_write_came_after_the_list(self, project, host):
        write(host, {"f": "base\n"})
        self.applied(project, "first", {"a": ""})
        listed = project.last_write().entry
        self.applied(project, "second", {"b": ""})
        with pytest.raises(ConflictError, match="since the undo was previewed"):
            project.undo_last(expect=listed)


def test_the_last_copy_out_distrusts_what_another_scan_has_cached(project, store, host, tmp_path):
    write(host, {"f": "base\n"})
    run = project.copy_in(name="job", to=tmp_path / "mine")
    with (run.workspace / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:4] = b"one!"
        let_clock_move()
        store.project(run.workspace).snapshot()
        mapped[:4] = b"two!"
        run.stop()
    assert b"".join(project.cat("job@result:f")) == b"two!\n"
