"""Copy-in, copy-out and the workspace pool."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given

from snapstore import InputError, MachineError, Store
from snapstore.objects import blobs
from snapstore.workspace import pool
from support import strategies
from support.files import EMPTY_FOLDER, Link, changes, let_clock_move, read, scratch, stats, write
from support.processes import git


def reasons(items):
    return {item.path: item.reason for item in items}


def test_the_workspace_has_what_was_recorded_and_no_git_or_ignored_file(project, host):
    kept = {".gitignore": b"*.o\n", "a/f": b"1", "link": Link("a"), "void": EMPTY_FOLDER}
    write(host, {**kept, "a/x.o": "12345", ".git/HEAD": "", "a/.git": ""})
    run = project.copy_in()
    assert read(run.workspace) == kept
    assert [(item.path, item.size) for item in run.copied_in.largest_ignored] == [("a/x.o", 5)]
    assert (run.state, run.copy_out().read_files, run.result) == ("open", 0, run.base)
    assert [entry.kind for entry in project.log()] == ["copy_out", "copy_in"]


def test_a_save_during_copy_in_is_no_change_and_survives(project, host, at_point):
    write(host, {"f": "first", "g": ""})
    at_point("scan.before_read", lambda: write(host, {"f": "during the read"}))
    at_point("in.recorded", lambda: write(host, {"f": "after the read"}))
    run = project.copy_in()
    assert changes(run.copy_out().changes) == []
    run.apply()
    assert read(host)["f"] == b"after the read"


def test_emptying_the_ignore_file_brings_no_flood_and_loses_nothing(project, host):
    write(host, {".gitignore": "target/\n", "target/mine": "1", "src/f": "2"})
    run = project.copy_in()
    write(run.workspace, {".gitignore": "", "target/built": ""})
    copied = run.stop()
    assert changes(copied.changes) == [("modified", ".gitignore")]
    assert reasons(copied.skipped) == {"target": "rule_lifted"} and not run.info().has_sandbox
    run.apply()
    assert read(host) == {".gitignore": b"", "target/mine": b"1", "src/f": b"2"}
    assert changes(run.copy_out(include=["/target"]).changes) == [("added", "target/built")]
    assert changes(project.copy_in(continue_run=run.name).copy_out().changes) == [("added", "target/built")]


def test_ignoring_a_tracked_folder_deletes_nothing(project, host):
    write(host, {".gitignore": "target/\n", "src/f": "1"})
    run = project.copy_in()
    write(run.workspace, {".gitignore": "src/\n", "src/f": "22", "src/new": ""})
    copied = run.copy_out()
    assert changes(copied.changes) == [("modified", ".gitignore"), ("modified", "src/f")]
    assert reasons(copied.skipped) == {"src/new": "newly_ignored"} and not copied.needs_sandbox


def test_rules_that_were_not_copied_still_hold_in_the_workspace(project, host):
    write(host, {"logs/.gitignore": "*\n", ".gitignore": "*.o\n", "nested/f": ""})
    git("init", cwd=host)
    git("init", cwd=host / "nested")
    write(host, {".git/info/exclude": "private\n"})
    run = project.copy_in()
    write(run.workspace, dict.fromkeys(["logs/today", "private", "x.o", "nested/x.o"], ""))
    copied = run.copy_out()
    assert changes(copied.changes) == [("added", "nested/x.o")]
    assert [item.path for item in copied.skipped] == ["logs/today", "private", "x.o"] and copied.complete


def test_a_force_added_file_is_left_out_until_included_and_never_deleted(project, host):
    write(host, {".gitignore": "dist/\n", "dist/app.js": "1"})
    git("init", cwd=host)
    git("add", "-f", "dist/app.js", cwd=host)
    for include in ([], ["dist/app.js"]):
        run = project.copy_in(include=include)
        assert (run.workspace / "dist/app.js").exists() == bool(include)
        run.stop()
        run.apply()
        assert (host / "dist/app.js").exists()


def test_git_data_never_comes_back(project, host):
    write(host, {"sub/f": ""})
    run = project.copy_in()
    write(run.workspace, dict.fromkeys([".git/hooks/pre-commit", "sub/.git/config", ".GIT/config"], "x"))
    run.copy_out()
    skipped = run.apply(allow_protected=True).skipped
    assert reasons(skipped) == {".git": "git", "sub/.git": "git", ".GIT": "git"}
    assert read(host) == {"sub/f": b""}


def test_a_deleted_or_emptied_workspace_is_an_error(project, host):
    write(host, {"f": "1"})
    run = project.copy_in()
    (run.workspace / "f").unlink()
    with pytest.raises(InputError, match="deletes every file of its base"):
        run.copy_out()
    assert run.result is None
    assert changes(run.copy_out(allow_empty=True).changes) == [("deleted", "f")]
    shutil.rmtree(run.workspace)
    with pytest.raises(InputError, match="has been deleted"):
        run.copy_out(allow_empty=True)
    run.discard()
    assert read(project.copy_in().workspace) == {"f": b"1"}


def test_a_file_replaced_by_a_fifo_is_no_deletion(project, host):
    write(host, {"f": "1", "g": ""})
    run = project.copy_in()
    (run.workspace / "f").unlink()
    os.mkfifo(run.workspace / "f")
    copied = run.stop()
    assert not copied.changes and reasons(copied.skipped) == {"f": "special_file"}
    assert read(project.copy_in().workspace) == read(host)


def test_a_copy_out_that_overlaps_the_release_stages_nothing(project, host, at_point):
    write(host, {"f": "1"})
    run = project.copy_in()
    staged = run.copy_out().result
    write(run.workspace, {"f": "late"})
    at_point("out.scanned", lambda: run.release(force=True))
    with pytest.raises(InputError, match="no longer has a sandbox"):
        run.copy_out()
    assert run.result == staged


def test_runs_are_staged_apart_and_outlive_their_sandbox_and_the_process(store, project, host):
    write(host, {"f": "0"})
    runs = [project.copy_in(name=name) for name in ("one", "two")]
    for run in runs:
        write(run.workspace, {run.name: run.name})
        run.stop(delete=True)
    store.close()
    with Store.open() as again:
        project = again.project(host)
        assert [(info.name, info.state, info.pending) for info in project.runs()] == [
            ("two", "staged", 1),
            ("one", "staged", 1),
        ]
        assert changes(project.run("one").diff()) == [("added", "one")]
        assert b"".join(project.cat("two@result:two")) == b"two"
        assert os.listdir(again.path / "workspaces") == []
        with pytest.raises(InputError, match="has no runs"):
            again.project(host.parent).run()


def test_other_ways_to_start_and_end_a_run(project, host, tmp_path):
    write(host, {".gitignore": "*.o\n", "f": "old"})
    project.snapshot()
    write(host, {"f": "new"})
    assert read(project.copy_in(source="@").workspace)["f"] == b"old"
    assert read(project.copy_in(upload=False).workspace) == {}
    subtree = project.copy_in(source=write(tmp_path / "other", {".gitignore": "*.x\n"}))
    write(subtree.workspace, {"a.x": ""})
    assert not subtree.copy_out().changes

    own = project.copy_in(to=tmp_path / "box")
    own.discard()
    assert read(tmp_path / "box") == read(host)
    bare = project.copy_in(workspace=False)
    write(tmp_path / "box", {"g": "", "x.o": ""})
    assert bare.info().workspace is None
    assert changes(bare.copy_out(tmp_path / "box").changes) == [("added", "g")]


def test_with_gives_a_private_copy_that_never_comes_back_or_reaches_the_next_run(project, host):
    write(host, {".gitignore": "node_modules\n", "web/node_modules/a/i.js": "1", "web/node_modules/.git": ""})
    run = project.copy_in(with_paths=["web/node_modules"])
    assert read(run.workspace / "web") == {"node_modules/a/i.js": b"1"}
    write(run.workspace, {"web/node_modules/a/i.js": "changed"})
    assert not run.stop().changes and (host / "web/node_modules/a/i.js").read_text() == "1"
    assert list(read(project.copy_in().workspace)) == [".gitignore"]
    with pytest.raises(InputError, match="a path that the run's rules ignore"):
        project.copy_in(with_paths=[".gitignore"])


def test_copy_in_fails_where_the_workspace_cannot_hold_the_tree(project, host, folding_disk):
    write(host, {"link": Link("x")})
    with pytest.raises(MachineError, match="cannot hold"):
        project.copy_in(to=folding_disk / "box")
    assert project.runs(all=True) == []


def test_secrets_are_named_and_a_warm_copy_in_reads_only_what_changed(project, host, monkeypatch):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nnot really\n"
    write(
        host,
        {
            ".env": "",
            ".env.example": "",
            "a/id_rsa": "",
            "id_rsa.pub": "",
            "deploy": key,
            ".aws/credentials": "",
        },
    )
    write(host, {"cert.pem": "-----BEGIN CERTIFICATE-----\n", "notes": "about\n" + key})
    expected = {
        ".env": "env_file",
        "a/id_rsa": "private_key",
        "deploy": "private_key",
        ".aws/credentials": "credentials",
    }
    let_clock_move()
    assert reasons(project.preview_copy_in().secrets) == expected
    assert reasons(project.copy_in(workspace=False).copied_in.secrets) == expected

    write(host, {"deploy": "harmless", "other": key})
    read_ids, read_batch = [], blobs.BlobReader.read_batch
    monkeypatch.setattr(
        blobs.BlobReader, "read_batch", lambda self, ids: read_ids.extend(ids) or read_batch(self, ids)
    )
    report = project.copy_in(workspace=False, exclude=[".env"]).copied_in
    assert sorted(reasons(report.secrets)) == [".aws/credentials", "a/id_rsa", "other"]
    assert report.read_files == len(read_ids) == 2


def test_git_in_a_workspace_finds_no_repository_above_it(project, host, tmp_path, monkeypatch):
    git("init", cwd=tmp_path)
    write(host, {"f": ""})
    assert (
        subprocess.run(["git", "status"], cwd=project.copy_in().workspace, capture_output=True).returncode
        == 128
    )
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    run = project.copy_in(to=tmp_path / "box")
    assert run.execute(["git", "status"], stderr=subprocess.DEVNULL).exit_code == 128


def test_reuse_writes_only_differences_and_keeps_only_what_both_runs_ignore(project, host):
    write(host, {".gitignore": "deps/\nout/\n", "same": "1", "edited": "2", "mode": "3", "d/f": "4"})
    first = project.copy_in()
    workspace = first.workspace
    write(workspace, {"edited": "by the run", "junk/f": "", "deps/lib": "5", "out/o": "", ".git/HEAD": ""})
    write(workspace, {"cache/.gitignore": "*\n", "cache/deep/f": ""})
    (workspace / "mode").chmod(0o400)
    (workspace / "d").chmod(0o500)
    first.stop()
    inode = (workspace / "same").stat().st_ino

    write(host, {".gitignore": "deps/\n", "new": "6"})
    second = project.copy_in()
    assert (second.workspace, second.copied_in.reused, second.copied_in.written_files) == (workspace, True, 3)
    assert read(workspace) == {**read(host), "deps/lib": b"5"}
    assert (workspace / "same").stat().st_ino == inode
    assert [(workspace / name).stat().st_mode for name in ("mode", "d")] == [
        (host / name).stat().st_mode for name in ("mode", "d")
    ]
    assert not second.copy_out().changes


def test_an_included_file_of_the_last_base_does_not_stay(project, host):
    write(host, {".gitignore": ".env\n", ".env": "secret"})
    project.copy_in(include=[".env"]).stop()
    assert list(read(project.copy_in().workspace)) == [".gitignore"]


def test_a_warm_run_reads_and_writes_only_the_files_it_edits(project, host):
    write(host, {f"d{i % 5}/{i}": str(i) for i in range(100)})
    project.copy_in().stop()
    let_clock_move()
    project.copy_in().stop()
    run = project.copy_in()
    before = stats(run.workspace)
    write(run.workspace, {"d1/1": "edited", "d2/2": "edited"})
    assert (run.copied_in.read_files, run.copied_in.written_files, run.copy_out().read_files) == (0, 0, 2)
    assert len(before.items() - stats(run.workspace).items()) == 2


@given(strategies.folders, strategies.folders, strategies.folders)
def test_a_reused_workspace_equals_a_fresh_one(first, left_behind, second):
    with scratch() as (top, store):
        project = store.project(write(top / "host", first))
        run = project.copy_in()
        shutil.rmtree(run.workspace)
        write(run.workspace, left_behind)
        run.discard()
        shutil.rmtree(top / "host")
        write(top / "host", second)
        run = project.copy_in()
        assert run.copied_in.reused and read(run.workspace) == second
        assert run.copy_out().result == run.base


def test_fresh_workspaces_stay_out_of_the_pool_which_is_bounded(store, project, host, monkeypatch):
    monkeypatch.setattr(pool, "MOST_IDLE", 2)
    runs = [project.copy_in() for _ in range(3)]
    assert len({run.workspace for run in runs}) == 3
    for run in runs:
        run.stop()
    fresh = project.copy_in(isolation="fresh")
    fresh.stop()
    assert not fresh.copied_in.reused and len(os.listdir(store.path / "workspaces")) == 2
    assert not store.project(write(host.parent / "other", {})).copy_in().copied_in.reused
