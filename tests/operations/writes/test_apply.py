import os
import shutil
import stat

import pytest

from snapstore import ConflictError, InputError
from support.files import EMPTY_FOLDER, SPECIAL, Executable, Link, changes, read, stats, write

LINES = "".join(f"{number}\n" for number in range(1, 10))


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def reasons(items):
    return {item.path: item.reason for item in items}


def conflicts_of(call, **options):
    with pytest.raises(ConflictError) as caught:
        call(**options)
    return reasons(caught.value.conflicts)


@pytest.fixture
def staged(project, host):
    """staged(base, edits, remove) gives a run that has been copied out."""

    def stage(base, edits=(), remove=()):
        write(host, {**base, "keep": ""})
        run = project.copy_in()
        for name in remove:
            path = run.workspace / name
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        write(run.workspace, dict(edits))
        run.copy_out()
        return run

    return stage


def test_only_the_edited_file_is_touched(staged, host):
    run = staged({str(number): "old" for number in range(100)}, {"7": "new"})
    before = stats(host)
    assert [(item.path, item.status) for item in run.apply().applied] == [("7", "modified")]
    assert [path.name for path, _ in before.items() - stats(host).items()] == ["7"]
    assert (run.state, run.base) == ("applied", run.result)
    with pytest.raises(InputError, match="already been applied"):
        run.apply()


def test_a_round_trip_over_links_and_a_fifo_changes_nothing(staged, host):
    os.mkfifo(host / "pipe")
    run = staged({"d/f": "", "link": Link("d"), "dangling": Link("x")})
    before = stats(host)
    assert run.apply().applied == () and stats(host) == before
    assert read(host)["pipe"] == SPECIAL


def test_three_deliveries_from_one_sandbox_have_no_false_conflict(staged, host):
    run = staged({"f": "first"})
    for content in (b"second", b"third", b"first"):
        write(run.workspace, {"f": content})
        run.copy_out()
        run.apply()
        assert read(host)["f"] == content
    for content in (b"third", b"second", b"first"):
        run.undo()
        assert read(host)["f"] == content
    with pytest.raises(InputError, match="no apply to undo"):
        run.undo()


def test_permission_bits_are_the_hosts_apart_from_a_changed_executable_bit(project, host):
    write(host, {"script": Executable(b"1"), "key": "1", "third": "1", "gone": "1"})
    for name, bits in (("key", 0o600), ("third", 0o640), ("gone", 0o600)):
        (host / name).chmod(bits)
    run = project.copy_in()
    for name in ("script", "key"):
        (run.workspace / name).write_text("2")
    (run.workspace / "third").chmod(0o755)
    (run.workspace / "gone").unlink()
    assert [c.new.kind for c in run.copy_out().changes if c.path == "third"] == ["executable"]
    run.apply()
    assert [mode(host / name) for name in ("script", "key", "third")] == [0o755, 0o600, 0o750]
    run.undo()
    assert [mode(host / name) for name in ("script", "key", "third", "gone")] == [0o755, 0o600, 0o640, 0o600]
    assert (run.state, read(host)["gone"]) == ("staged", b"1")


def test_files_and_folders_swap_places_and_back(staged, host):
    run = staged({"a": "1", "b/deep/f": "2"}, {"a/deep/f": "3", "b": "4", "void": EMPTY_FOLDER}, remove="ab")
    before = read(host)
    run.apply()
    assert read(host) == read(run.workspace) and run.base == run.result
    run.undo()
    assert read(host) == before and run.base == run.info().start


@pytest.mark.parametrize("mine", ["old/mine", "old/.env"])
def test_deleting_a_folder_takes_only_the_bases_files(staged, host, mine):
    run = staged({".gitignore": ".env\n", "old/f": "", "old/sub/g": ""}, remove=["old"])
    write(host, {mine: "precious"})
    write(run.workspace, {"old": "a file"})
    run.copy_out()
    assert conflicts_of(run.apply) == {"old": "in_the_way"}
    (run.workspace / "old").unlink()
    run.copy_out()
    run.apply()
    assert read(host / "old") == {mine[4:]: b"precious"} and run.state == "applied"


def test_an_ignored_file_in_the_way_is_a_conflict(project, host):
    write(host, {"f": "mine", "g": ""})
    run = project.copy_in(exclude=["f"])
    write(run.workspace, {"f": "theirs"})
    run.copy_out(include=["f"])
    assert conflicts_of(run.apply) == {"f": "added_both"}


def test_nothing_is_written_through_a_link(staged, host, tmp_path):
    run = staged({"d/f": "1", "d/g": "1"}, {"d/f": "2", "d/new": ""}, remove=["d/g"])
    (host / "d").rename(tmp_path / "outside")
    write(host, {"d": Link(str(tmp_path / "outside"))})
    assert conflicts_of(run.apply) == dict.fromkeys(["d/f", "d/g", "d/new"], "parent_is_link")
    assert read(tmp_path / "outside") == {"f": b"1", "g": b"1"}


def test_links_and_protected_paths_are_skipped_and_listed(staged, host):
    edits = {"lib": Link("/etc"), "new/link": Link("x"), ".claude/settings.json": "{}", "ok": "1"}
    run = staged({"lib/a/f": "1"}, edits, remove=["lib"])
    expected = {"lib": "link", "lib/a/f": "link", "new/link": "link", ".claude/settings.json": "protected"}
    assert reasons(run.apply().skipped) == expected
    assert read(host) == {"lib/a/f": b"1", "ok": b"1", "keep": b""}
    assert [item.path for item in run.apply(allow_protected=True).applied] == [".claude/settings.json"]


def test_a_conflict_writes_nothing_and_the_same_change_is_none(staged, host):
    run = staged(dict.fromkeys("abcde", "0"), {"a": "run", "c": "run", "d": "same", "e": "run"}, remove="b")
    write(host, {"a": "mine", "b": "mine", "d": "same"})
    (host / "c").unlink()
    before = stats(host)
    assert conflicts_of(run.apply) == {"a": "edited_both", "b": "deleted_there", "c": "deleted_here"}
    assert stats(host) == before and run.base == run.info().start
    assert [item.path for item in run.apply(on_conflict="skip").applied] == ["e"]
    assert [change.path for change in run.diff()] == ["a", "b", "c"] and run.state == "staged"


def test_selected_paths_apply_and_the_rest_stays_staged(staged, host):
    run = staged({"a/f": "0", "b": "0"}, {"a/f": "1", "a/new/g": "1", "b": "1"})
    run.apply(["a/new/g"])
    run.apply(["a"])
    assert read(host) == {"a/f": b"1", "a/new/g": b"1", "b": b"0", "keep": b""}
    assert changes(run.diff()) == [("modified", "b")]
    with pytest.raises(InputError, match="matches nothing"):
        run.apply(["nothing"])


def test_a_merged_edit_survives_the_next_delivery_and_the_undo(staged, host):
    run = staged({"f": LINES}, {"f": LINES.replace("1", "run")})
    write(host, {"f": LINES.replace("5", "mine")})
    assert [item.path for item in run.apply(merge=True).merged] == ["f"]
    write(run.workspace, {"f": LINES.replace("1", "run").replace("9", "again")})
    run.copy_out()
    run.apply(merge=True)
    assert (host / "f").read_text() == "run\n2\n3\n4\nmine\n6\n7\n8\nagain\n"
    run.undo()
    run.undo()
    assert (host / "f").read_text() == LINES.replace("5", "mine")


def test_a_change_of_mode_merges_with_a_change_of_content(staged, host):
    run = staged({"f": b"\0old"}, {"f": b"\0new"})
    (host / "f").chmod(0o700)
    assert conflicts_of(run.apply) == {"f": "edited_both"}
    run.apply(merge=True)
    assert (read(host)["f"], mode(host / "f")) == (Executable(b"\0new"), 0o700)


def test_markers_are_written_only_on_request_and_only_into_text(staged, host):
    run = staged({"f": "0\n", "bin": b"\0"}, {"f": "run\n", "bin": b"\0run"})
    write(host, {"f": "mine\n", "bin": b"\0mine"})
    assert conflicts_of(run.apply, merge=True) == {"bin": "edited_both", "f": "edited_both"}
    assert reasons(run.apply(on_conflict="markers").conflicts) == {"bin": "edited_both", "f": "marked"}
    assert (host / "f").read_text() == f"<<<<<<< yours\nmine\n=======\nrun\n>>>>>>> run {run.name}\n"
    assert read(host)["bin"] == b"\0mine"


def test_undo_keeps_later_edits(staged, host):
    run = staged({"f": LINES}, {"f": LINES.replace("1", "run"), "new/g": ""})
    run.apply()
    write(host, {"f": LINES.replace("1", "run").replace("9", "later"), "new/mine": ""})
    assert conflicts_of(run.undo) == {"f": "edited_both"}
    run.undo(merge=True)
    assert read(host) == {"f": LINES.replace("9", "later").encode(), "new/mine": b"", "keep": b""}


def test_expect_refuses_any_other_result(staged, host):
    run = staged({}, {"f": "reviewed"})
    reviewed = run.result
    write(run.workspace, {"f": "slipped in"})
    run.copy_out()
    assert conflicts_of(run.apply, expect=reviewed) == {} and "f" not in read(host)
    run.apply(result=reviewed, expect=reviewed[:8])
    assert read(host)["f"] == b"reviewed" and changes(run.diff()) == [("modified", "f")]


def test_between_takes_one_step_back_and_keeps_later_edits(project, host):
    for files in ({"a": "1", "b": "1"}, {"a": "2", "c": "2"}, {"b": "3"}):
        write(host, files)
        project.snapshot()
    assert project.apply_between("@~1", "@~2", dry_run=True).run is None
    project.apply_between("@~1", "@~2")
    assert read(host) == {"a": b"1", "b": b"3"} and project.runs(all=True) == []
    assert changes(project.show().changes) == [("modified", "a"), ("deleted", "c")]
    project.undo_last()
    assert not project.status() and project.runs() == []


def test_names_that_the_host_folds_together_are_refused_before_any_write(store, folding_disk):
    host = write(folding_disk / "p", {"Readme": "1"})
    run = store.project(host).copy_in()
    write(run.workspace, {"Docs/a": "1", "docs/a": "2", "README": "3", "fine": ""})
    run.copy_out()
    assert conflicts_of(run.apply) == dict.fromkeys(["Docs/a", "docs/a", "README"], "name_folded")
    assert os.listdir(host) == ["Readme"]


def test_a_rename_of_case_alone_keeps_the_file_on_a_folding_host(store, folding_disk):
    host = write(folding_disk / "p", {"Foo": "1", "Dir/f": "2", "g": "3"})
    run = store.project(host).copy_in()
    for name in ("Foo", "Dir"):
        (run.workspace / name).rename(run.workspace / name.lower())
    write(run.workspace, {"g": "edited", "new": "4"})
    run.copy_out()
    run.apply()
    assert {path: file.content for path, file in read(host).items()} == {
        "foo": b"1",
        "dir/f": b"2",
        "g": b"edited",
        "new": b"4",
    }
    run.undo()
    assert sorted(os.listdir(host)) == ["Dir", "Foo", "g"]


def test_an_edit_in_the_same_second_conflicts_on_a_coarse_clock(store, one_second_disk):
    host = write(one_second_disk / "p", {"f": "aaa"})
    run = store.project(host).copy_in(to=one_second_disk / "box")
    write(run.workspace, {"f": "bbb"})
    write(host, {"f": "ccc"})
    run.copy_out()
    assert conflicts_of(run.apply) == {"f": "edited_both"}


def test_a_large_apply_is_whole(staged, host):
    run = staged({f"d/{i}": "old" for i in range(150)}, {f"d/{i}": f"new {i}" for i in range(50, 250)})
    run.apply()
    assert read(host) == read(run.workspace)


def test_an_undo_that_skipped_a_conflict_can_be_finished_later(staged, host):
    run = staged({"a": "0", "b": "0"}, {"b": "run"}, remove="a")
    run.apply()
    write(host, {"b": "mine"})
    assert conflicts_of(run.undo, expect=run.info().start) == {}
    run.undo(on_conflict="skip")
    assert changes(run.diff()) == [("deleted", "a")]
    write(host, {"b": "run"})
    run.undo()
    assert read(host) == {"a": b"0", "b": b"0", "keep": b""} and run.base == run.info().start
