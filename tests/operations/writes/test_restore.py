import shutil

import pytest
from hypothesis import given

from snapstore import ConflictError, InputError
from support import strategies
from support.files import Link, changes, read, scratch, stats, write
from support.processes import git, snap


@given(strategies.folders, strategies.folders)
def test_any_folder_is_restored_to_any_other_and_back(wanted, present):
    with scratch() as (top, store):
        project = store.project(write(top / "host", wanted))
        id = project.snapshot().id
        shutil.rmtree(top / "host")
        write(top / "host", present)
        restored = project.restore("@")
        assert read(top / "host") == wanted and project.resolve("@") == id
        assert changes(restored.changes) == changes(store.diff(restored.previous, id))
        project.restore(restored.previous)
        assert read(top / "host") == present


def test_only_differences_are_written_and_a_dry_run_writes_nothing(project, host):
    write(host, {"same": "1", "a/f": "1", "b": "1", "link": Link("same")})
    project.snapshot()
    write(host, {"a/f": "2", "b": "2"})
    before = stats(host)
    assert changes(project.restore("@", dry_run=True).changes) == [("modified", "a/f"), ("modified", "b")]
    assert stats(host) == before and len(project.log()) == 1
    previous = project.restore("@", paths=["b"]).previous
    assert [path.name for path, _ in before.items() - stats(host).items()] == ["b"]
    assert (project.log()[0].kind, project.log()[0].id) == ("restore", previous)


def test_what_either_set_of_rules_ignores_is_never_touched(project, host):
    write(host, {".gitignore": "then\n", "d/f": ""})
    project.snapshot(exclude=["flagged"])
    ignored = {"then": b"1", "d/then/x": b"2", "new/now": b"3", "flagged": b"4"}
    write(host, {".gitignore": "now\n", "new/other": "", **ignored})
    project.restore("@")
    assert read(host) == {".gitignore": b"then\n", "d/f": b"", **ignored}


def test_an_ignored_file_where_a_file_must_go_is_a_conflict(project, host):
    write(host, {".gitignore": "*.o\n", "p": "file"})
    project.snapshot()
    (host / "p").unlink()
    write(host, {"p/x.o": "", "extra": ""})
    with pytest.raises(ConflictError) as caught:
        project.restore("@")
    assert [item.path for item in caught.value.conflicts] == ["p"] and "extra" in read(host)


def test_a_sub_path_needs_a_folder_of_its_own(project, host, tmp_path):
    write(host, {".gitignore": "*.o\n", "src/f": "1"})
    project.snapshot()
    with pytest.raises(InputError, match="only a part"):
        project.restore("@:src")
    project.restore("@:src", to=write(tmp_path / "other", {"g": "", "x.o": ""}))
    assert read(tmp_path / "other") == {"f": b"1", "x.o": b""}


def test_a_folder_that_could_not_be_read_is_never_deleted(host):
    write(host, {"locked/f": "1", "g": "1"})
    (host / "locked").chmod(0)
    snap("snapshot", host, code=4, ordinary=True)
    (host / "locked").chmod(0o755)
    write(host, {"g": "2"})
    document = snap("restore", "@", "--yes", "--json", cwd=host, code=4).json
    assert [item["path"] for item in document["skipped"]] == ["locked"]
    assert read(host) == {"locked/f": b"1", "g": b"1"}


def test_private_files_come_back_private_when_a_restore_is_taken_back(project, host):
    project.snapshot()
    write(host, {"private/key": "1"})
    (host / "private/key").chmod(0o600)
    (host / "private").chmod(0o700)
    project.restore(project.restore("@").previous)
    assert [(host / name).stat().st_mode & 0o777 for name in ("private", "private/key")] == [0o700, 0o600]


@pytest.mark.parametrize("added", ["clone", "worktree"])
def test_a_repository_that_was_added_since_is_left_alone_unless_named(project, host, added):
    write(host, {"f": "1\n", "vendor/old/f": "1\n"})
    for folder in (host / "vendor/old", host):
        git("init", cwd=folder)
        git("add", "f", cwd=folder)
        git("-c", "user.name=n", "-c", "user.email=n@example.com", "commit", "-m", "m", cwd=folder)
    project.snapshot()
    git(*(["clone", "."] if added == "clone" else ["worktree", "add"]), "trees/new", cwd=host)
    write(host, {"trees/new/unsaved": "work\n", "vendor/old/f": "2\n", "trees/stray": ""})
    restored = project.restore("@")
    assert [(item.path, item.reason) for item in restored.skipped] == [("trees/new", "repository")]
    assert changes(restored.changes) == [("deleted", "trees/stray"), ("modified", "vendor/old/f")]
    assert ("deleted", "trees/new/unsaved") in changes(project.restore("@", paths=["trees/new"]).changes)
