"""The conflicts that are not about content. Each refuses before anything is written, and can be accepted."""

import os
import shutil
import sqlite3
import struct
from contextlib import closing

import pytest

from snapstore import ConflictError, InputError
from support import needs
from support.files import Link, read, write
from support.processes import commit_all, git, snap

TEXT = "".join(f"line {number}\n" for number in range(9))


def staged(project, work):
    run = project.copy_in()
    work(run.workspace)
    run.stop()
    return run


def refused(host, call, **options):
    before = read(host)
    with pytest.raises(ConflictError) as refusal:
        call(**options)
    assert read(host) == before
    return [(item.path, item.reason) for item in refusal.value.conflicts]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_is_not_deleted_while_its_new_place_is_skipped(project, host, is_replaced):
    write(host, {"launch.json": TEXT, "other": "", **({".vscode/tasks.json": "{}"} if is_replaced else {})})

    def work(folder):
        write(folder, {"other": "edited", ".vscode/tasks.json": TEXT})
        (folder / "launch.json").unlink()

    run = staged(project, work)
    assert (
        refused(host, run.apply)
        == refused(host, run.apply, on_conflict="ours")
        == [("launch.json", "needs_skipped")]
    )
    assert not run.apply(on_conflict="skip").complete
    assert (read(host)["other"], read(host)["launch.json"]) == (b"edited", TEXT.encode())
    assert run.apply(allow_protected=True).complete and "launch.json" not in read(host)


def test_the_target_of_a_link_is_not_deleted_while_the_links_change_is_skipped(project, host):
    write(host, {"v1/f": TEXT, "current": Link("v1"), "other": ""})

    def work(folder):
        (folder / "v1").rename(folder / "v2")
        (folder / "current").unlink()
        (folder / "current").symlink_to("v2")

    run = staged(project, work)
    assert refused(host, run.apply) == [("v1/f", "needs_skipped")]
    assert not run.apply(accept=["needs_skipped"]).complete and run.state == "staged"
    assert run.apply(allow_links=True).complete and (host / "current/f").exists()


@pytest.mark.parametrize("on_conflict", ["ours", "skip", "theirs"])
def test_both_halves_of_a_move_are_settled_together(project, host, on_conflict):
    write(host, {"lib/util.py": TEXT, "other": ""})
    run = staged(project, lambda folder: shutil.move(folder / "lib/util.py", folder / "helpers.py"))
    write(host, {"helpers.py": "mine"})
    run.apply(on_conflict=on_conflict)
    files = {path: content for path, content in read(host).items() if path.endswith(".py")}
    kept = {"helpers.py": b"mine", "lib/util.py": TEXT.encode()}
    assert files == ({"helpers.py": TEXT.encode()} if on_conflict == "theirs" else kept)
    assert run.state == ("staged" if on_conflict == "skip" else "applied")


@pytest.mark.parametrize("command", ["undo", "revert", "recover"])
def test_no_other_write_splits_a_move(project, host, command):
    write(host, {"util.py": TEXT, "other": ""})
    project.snapshot()
    run = staged(project, lambda folder: (folder / "util.py").rename(folder / "helpers.py"))
    if command == "recover":
        snap("apply", "--yes", cwd=host, at="kill:write.journalled:1", code=-9)
        write(host, {"helpers.py": "mine"})
        outcome = project.recover("apply", skip_conflicts=True)
    else:
        run.apply()
        project.snapshot()
        write(host, {"util.py": "mine"})
        outcome = (
            run.undo(on_conflict="skip") if command == "undo" else project.revert("@", on_conflict="skip")
        )
    assert not outcome.complete and sorted(read(host).values()) == [b"", TEXT.encode(), b"mine"]


@pytest.mark.parametrize(
    ("rules", "remove"),
    [
        ({".gitignore": "api/data/\n"}, lambda api: api.rename(api.with_name("server"))),
        ({"api/.gitignore": "data/\n"}, shutil.rmtree),
    ],
)
def test_an_ignored_folder_is_not_exposed_by_the_removal_of_its_parent(project, host, rules, remove):
    write(host, {**rules, "api/main.py": TEXT, "api/data/rows": "", "other": ""})
    run = staged(project, lambda folder: (remove(folder / "api"), write(folder, {".gitignore": ""})))
    assert refused(host, run.apply) == [("api/data", "exposes_ignored")]


def test_an_ignored_file_is_not_left_behind_by_its_rule_file(project, host):
    write(host, {"api/.gitignore": "notes.txt\n", "api/main.py": TEXT, "api/notes.txt": "mine", "other": ""})
    run = staged(project, lambda folder: (folder / "api").rename(folder / "server"))
    assert refused(host, run.apply) == [("api/notes.txt", "exposes_ignored")]
    run.apply(on_conflict="skip")
    assert [item.path for item in project.ignored()] == ["api/notes.txt"] and run.state == "staged"
    (host / "api/notes.txt").rename(host / "server/notes.txt")
    assert run.apply().complete and not (host / "api").exists()


def test_a_rewind_does_not_expose_an_ignored_file(project, host):
    write(host, {"api/.gitignore": ".env\n", "api/.env": "KEY=1"})
    project.checkpoint("turn_start", agent="a", conversation="c")
    (host / "api").rename(host / "server")
    project.checkpoint("turn_end", agent="a", conversation="c")
    assert refused(host, project.rewind) == [("server/.env", "exposes_ignored")]
    project.rewind(accept=["exposes_ignored"])
    assert read(host).keys() == {"api/.gitignore", "server/.env"}


def test_an_edited_rule_may_uncover_anything_but_a_secret(project, host):
    write(host, {".gitignore": "local\nnotes\n", "local/.env": "KEY=1", "notes": ""})
    assert staged(project, lambda folder: write(folder, {".gitignore": "local\n"})).apply().complete
    run = staged(project, lambda folder: write(folder, {".gitignore": "other\n"}))
    assert refused(host, run.apply) == [("local", "exposes_ignored")]


@pytest.mark.parametrize("refs", ["loose", "packed", "reftable"])
def test_a_write_does_not_land_on_another_branch_at_another_commit(project, host, refs, monkeypatch):
    if refs == "reftable":
        monkeypatch.setenv("PATH", needs.git_with_fsmonitor() + os.pathsep + os.environ["PATH"])
    commit_all(write(host, {"f": "1\n"}), "first", *["--ref-format=reftable"] * (refs == "reftable"))
    project.snapshot()
    run = staged(project, lambda folder: write(folder, {"f": "2\n"}))
    commit_all(host, "still on main")
    git("checkout", "-b", "topic", cwd=host)
    if refs == "packed":
        git("pack-refs", "--all", cwd=host)
    assert run.apply(dry_run=True).complete
    commit_all(host, "on topic")
    assert refused(host, run.apply, on_conflict="skip") == [(".", "other_branch")]
    run.apply(accept=["other_branch"])
    assert refused(host, project.restore, ref="@") == [(".", "other_branch")]
    git("checkout", "main", cwd=host)
    assert refused(host, project.undo_last) == [(".", "other_branch")]


def test_an_interrupted_apply_is_not_finished_on_another_branch_or_called_complete(project, host):
    commit_all(write(host, {"f": "1"}))
    staged(project, lambda folder: write(folder, {"f": "2", ".mcp.json": "{}"}))
    snap("apply", "--yes", cwd=host, at="kill:write.journalled:1", code=-9)
    git("checkout", "-b", "topic", cwd=host)
    commit_all(host, "on topic")
    assert refused(host, project.recover, direction="apply") == [(".", "other_branch")]
    snap("apply", "--yes", "--accept", "other_branch", cwd=host, code=4)


def test_the_rest_of_a_run_can_follow_its_first_part_onto_a_new_branch(project, host):
    commit_all(write(host, {"f": "1"}))
    run = staged(project, lambda folder: write(folder, {"a": "", "b": ""}))
    git("checkout", "-b", "topic", cwd=host)
    run.apply(["a"])
    commit_all(host, "the first part")
    assert run.apply().complete


def test_a_database_is_not_restored_beside_the_log_of_another(project, host):
    write(host, {".gitignore": "*-wal\n*-shm\n", "diary": "1", "diary-journal": "not a database"})
    with closing(sqlite3.connect(host / "app.db", isolation_level=None)) as database:
        database.executescript("pragma journal_mode=wal; create table t(x); pragma wal_checkpoint")
        project.snapshot()
        database.executescript("insert into t values (1); pragma wal_checkpoint")
        write(host, {"diary": "2"})
        assert refused(host, project.restore, ref="@") == [("app.db", "database_log")]
    assert len(list(project.restore("@").changes)) == 2


def test_an_unknown_reason_cannot_be_accepted(project):
    with pytest.raises(
        InputError, match="'edited_both' is not the reason of a conflict that can be accepted"
    ):
        project.undo_last(accept=["edited_both"])


def test_a_replaced_file_keeps_its_extended_attributes_and_its_acl(project, host):
    write(host, {"f": "1", "other": ""})
    entries = [(1, 6, -1), (2, 4, 1234), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    attributes = {"user.origin": b"download", "system.posix_acl_access": acl}
    try:
        for name, value in attributes.items():
            os.setxattr(host / "f", name, value)
    except (AttributeError, OSError) as error:
        needs.unavailable(f"this file system has no extended attributes: {error}")
    run = staged(project, lambda folder: write(folder, {"f": "2"}))
    for step, content in ((run.apply, b"2"), (run.undo, b"1")):
        step()
        assert read(host)["f"] == content and (host / "f").stat().st_mode & 0o777 == 0o640
        assert {name: os.getxattr(host / "f", name) for name in attributes} == attributes


def test_a_fork_is_not_applied_without_the_work_that_the_project_has_lost_again(project, host):
    write(host, {"other": ""})
    parent = staged(project, lambda folder: write(folder, {"lib.py": TEXT}))
    parent.apply()
    fork = project.copy_in(fork=parent.name)
    write(fork.workspace, {"main.py": "import lib"})
    fork.stop()
    (host / "lib.py").unlink()
    assert refused(host, fork.apply) == [("lib.py", "related_run")]
    write(host, {"lib.py": TEXT + "mine"})
    assert fork.apply(dry_run=True).complete
    (host / "lib.py").unlink()
    assert fork.apply(accept=["related_run"]).complete and read(host).keys() == {"other", "main.py"}


@pytest.mark.parametrize("has_work", [True, False])
def test_a_follow_up_does_not_carry_work_onto_another_branch(host, has_work):
    commit_all(write(host, {"f": "1"}))
    snap("run", "--name", "a", "--", "touch", "earlier" if has_work else "f", cwd=host)
    git("checkout", "-b", "topic", cwd=host)
    commit_all(host, "on topic")
    snap("run", "--continue", "a", "--yes", "--", "touch", "later", cwd=host, code=3 if has_work else 0)
    assert (host / "later").exists() != has_work


def test_conflict_markers_are_found_in_another_file_that_was_there(host):
    write(host, {"f": "1\n", "g": "g\n"})
    snap("run", "--name", "a", "--", "sh", "-c", "echo 2 > f", cwd=host)
    write(host, {"f": "3\n"})
    follow_up = ["run", "--continue", "a", "--on-conflict", "markers", "--yes", "--", "mv", "f", "g"]
    assert "markers" in snap(*follow_up, cwd=host, code=3).err
    assert read(host) == {"f": b"3\n", "g": b"g\n"}


def test_an_empty_file_stays_with_the_folder_that_cannot_move(project, host):
    write(host, {"old/__init__.py": "", "old/main.py": TEXT, "other": ""})
    run = staged(project, lambda folder: (folder / "old").rename(folder / "new"))
    before = read(write(host, {"new": "mine"}))
    run.apply(on_conflict="ours")
    assert read(host) == before


def test_a_release_does_not_choose_between_two_results(project, host, tmp_path):
    run = project.copy_in()
    write(run.workspace, {"work": ""})
    run.copy_out()
    run.copy_out(write(tmp_path / "elsewhere", {"other": ""}))
    with pytest.raises(ConflictError) as refusal:
        run.release()
    assert refusal.value.kind == "two_results" and (run.workspace / "work").exists()


@pytest.mark.parametrize("way", ["fork", "continue_run"])
def test_a_doubtful_deletion_stays_in_doubt_after_the_moved_file_was_dropped(project, host, way):
    write(host, {".gitignore": "build\n", "notes.md": TEXT})
    run = project.copy_in()
    write(run.workspace, {"build/notes.md": TEXT})
    (run.workspace / "notes.md").unlink()
    run.stop(force=True, delete=True)
    later = project.copy_in(**{way: run.name})
    write(later.workspace, {"new": ""})
    later.stop()
    assert not later.apply().complete and {"notes.md", "new"} <= read(host).keys()
    later.apply(paths=["notes.md"])
    assert "notes.md" not in read(host)
