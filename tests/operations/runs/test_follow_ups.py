"""`--continue`, `--fork` and `RUN@N`."""

import signal
from datetime import timedelta

import pytest

from snapstore import ConflictError, InputError
from support.files import changes, read, write
from support.processes import snap

LINES = "".join(f"line {number}\n" for number in range(9))


@pytest.fixture(autouse=True)
def files(host):
    write(host, {"text": LINES, "other": "other\n", ".gitignore": "*.log\n"})


def worked(run, files, *, keep=False):
    write(run.workspace, files)
    run.copy_out() if keep else run.stop()
    return run


def sh(host, script, *flags, **options):
    return snap("run", *flags, "--", "sh", "-ec", script, cwd=host, **options)


@pytest.mark.parametrize("keep", [False, True])
def test_a_follow_up_sees_the_users_edits_and_stages_all_of_the_runs_work_and_no_more(project, host, keep):
    worked(project.copy_in(name="job"), {"text": "run\n" + LINES, "first": "1"}, keep=keep)
    write(host, {"text": LINES + "user\n", "mine": "mine"})
    (host / "other").unlink()
    run = project.copy_in(continue_run="job")
    expected = read(host) | {"text": f"run\n{LINES}user\n".encode(), "first": b"1"}
    assert read(run.workspace) == expected
    worked(run, {"second": "2"})
    assert changes(run.diff()) == [("added", "first"), ("added", "second"), ("modified", "text")]
    assert changes(project.diff("job@start", "job@result")) == [("added", "second")]
    run.apply()
    assert read(host) == expected | {"second": b"2"}


def test_a_kept_sandbox_keeps_its_ignored_files_and_its_latest_edits(project, host):
    first = project.copy_in(name="job")
    write(first.workspace, {"never copied out": "", "build.log": "kept"})
    write(host, {"mine": ""})
    run = project.copy_in(continue_run="job")
    assert read(run.workspace).keys() >= {"never copied out", "build.log", "mine"}
    assert changes(run.diff()) == [("added", "never copied out")]
    with pytest.raises(InputError, match="so its --deps cannot change"):
        project.copy_in(continue_run="job", deps=True)


@pytest.mark.parametrize("keep", [[], ["--keep"]])
def test_a_conflict_changes_nothing_unless_it_is_handed_to_the_command(host, project, keep):
    sh(host, "echo run > other", "--name", "job", *keep)
    write(host, {"other": "user\n"})
    before = project.run("job").info()
    assert "other   edited on both sides" in sh(host, "echo started", "--continue", "job", code=125).err
    assert snap("in", "--continue", "job", "--json", cwd=host, code=3).json["conflicts"][0]["path"] == "other"
    assert project.run("job").info() == before
    marked = sh(
        host, "cat other; echo both > other", "--continue", "job", "--on-conflict", "markers", "--yes"
    )
    assert "<<<<<<<" in marked.out and "user\n" in marked.out and read(host)["other"] == b"both\n"


def test_a_follow_up_keeps_the_flags_but_no_value_of_a_variable(host, tmp_path):
    write(host, {"lent.log": "lent\n", "private": ""})
    flags = ["--with", "lent.log", "--exclude", "private", "--env", "TOKEN=hunter2", "--label", "a=b"]
    assert "`snap run --continue job -- COMMAND`" in sh(host, "true", "--name", "job", *flags).err
    again = sh(host, 'cat lent.log; test ! -e private; echo "$TOKEN"', "--continue", "job")
    assert again.out == "lent\n\n" and "the value of TOKEN went with the sandbox" in again.err
    assert snap("ps", "--all", "--json", cwd=host).json["runs"][0]["labels"] == {"a": "b"}


def test_a_follow_up_after_an_apply_stages_only_what_is_new_and_both_can_be_undone(project, host):
    before = read(host)
    worked(project.copy_in(name="job"), {"text": "one\n" + LINES}).apply()
    write(host, {"mine": ""})
    run = worked(project.copy_in(continue_run="job"), {"second": ""})
    assert changes(run.diff()) == [("added", "second")]
    run.apply()
    run.undo()
    run.undo()
    assert read(host) == before | {"mine": b""}
    assert changes(run.diff()) == [("added", "second"), ("modified", "text")]


def test_a_rule_that_the_user_adds_drops_no_staged_file(project, host):
    worked(project.copy_in(name="job"), {"made.gen": "work"})
    write(host, {".gitignore": "*.gen\n"})
    run = worked(project.copy_in(continue_run="job"), {})
    assert changes(run.diff()) == [("added", "made.gen")]


@pytest.mark.parametrize("point", ["continue.merged", "continue.recorded"])
def test_a_killed_follow_up_reverts_no_edit_of_the_users(project, host, point):
    sh(host, "echo run > first; touch kept.log", "--name", "job", "--keep")
    write(host, {"other": "user\n"})
    snap("in", "--continue", "job", cwd=host, at=f"kill:{point}:1", code=-signal.SIGKILL)
    write(project.run("job").workspace, {"later": "later\n"})
    assert [change["path"] for change in snap("out", "--json", cwd=host).json["changes"]] == [
        "first",
        "later",
    ]
    assert (
        sh(host, "cat first other later kept.log", "--continue", "job", "--yes").out == "run\nuser\nlater\n"
    )
    assert (read(host)["first"], read(host)["other"]) == (b"run\n", b"user\n")


def test_a_copy_out_that_a_follow_up_overtakes_starts_again(project, host, at_point):
    run = worked(project.copy_in(name="job"), {"first": ""}, keep=True)
    write(host, {"other": "user\n"})
    at_point("out.scanned", lambda: snap("in", "--continue", "job", cwd=host))
    assert changes(run.copy_out().changes) == [("added", "first")]


def test_results_are_numbered_by_what_the_user_did(project, host, store):
    sh(host, "echo 1 > step", "--name", "job", "--keep")
    snap("out", cwd=host)
    write(host, {"mine": ""})
    sh(host, "echo 2 > step", "--continue", "job")
    sh(host, "true", "--continue", "job")
    store.gc()
    assert [b"".join(project.cat(f"{ref}:step")) for ref in ("job@1", "job@2", "job@3", "job")] == [
        b"1\n",
        *[b"2\n"] * 3,
    ]
    with pytest.raises(InputError, match="has no result 4"):
        project.resolve("job@4")
    assert snap("ls", "job", cwd=write(host, {"job/inside": ""})).out.endswith(" inside\n")
    project.tag("job", "job@1")
    assert project.resolve("job") == project.resolve("job@1")


def test_a_fork_delivers_the_work_of_both(project, host):
    sh(host, "echo 1 > first; chmod 600 first", "--name", "job")
    sh(host, "echo 2 > second", "--continue", "job")
    write(host, {"other": "user\n"})
    parent = project.run("job").info()
    assert (
        sh(host, "cat first other; touch third", "--fork", "job@1", "--name", "alt", "--yes").out
        == "1\nother\n"
    )
    assert (
        read(host).keys() == {".gitignore", "text", "other", "first", "third"}
        and read(host)["other"] == b"user\n"
    )
    assert (host / "first").stat().st_mode & 0o777 == 0o600
    assert project.run("job").result == parent.result
    assert changes(project.run("job").diff()) == [("added", "second")]
    assert [run["parent"] for run in snap("ps", "--all", "--json", cwd=host).json["runs"]] == ["job", None]
    assert "`--fork job` delivers both" in sh(host, "true", "--from", "job@result").err


def test_a_fork_knows_how_much_of_an_earlier_result_was_applied(project, host):
    worked(project.copy_in(name="job"), {"other": "one\n"}).apply()
    worked(project.copy_in(continue_run="job"), {"second": ""})
    worked(project.copy_in(fork="job@1"), {"other": "one, improved\n"}).apply()
    assert read(host)["other"] == b"one, improved\n"


def test_a_fork_outlives_its_parent(project, host, store):
    parent = worked(project.copy_in(name="job"), {"first": ""})
    fork = project.copy_in(fork="job")
    parent.discard()
    project.forget(older_than=timedelta(0))
    store.gc()
    worked(fork, {"second": ""}).apply()
    assert read(host).keys() >= {"first", "second"} and store.verify().ok


def test_what_cannot_be_followed_up_is_refused(project, host):
    run = project.copy_in(name="job")
    for arguments, said in (
        ({"fork": "job@1"}, "has no result 1"),
        ({"fork": "job@base"}, "a run or one of its results"),
        ({"continue_run": "job@1"}, "takes a run's name"),
        ({"fork": "missing@1"}, "has no run missing"),
        ({"continue_run": "job", "name": "other"}, "takes no --name"),
        ({"fork": "job", "exclude": ["x"]}, "takes no options that exclude or include"),
    ):
        with pytest.raises(InputError, match=said):
            project.copy_in(**arguments)
    (run.workspace / "other").unlink()
    write(host, {"other": "user\n"})
    with pytest.raises(ConflictError) as refusal:
        project.copy_in(continue_run="job", on_conflict="markers")
    assert "--fork job" in refusal.value.command_hint
    run.discard()
    with pytest.raises(InputError, match="has been discarded"):
        project.copy_in(continue_run="job")


def test_a_follow_up_overwrites_nothing_that_only_the_workspace_has(project, host, tmp_path, at_point):
    run = project.copy_in(name="job", to=tmp_path / "own")
    write(run.workspace, {"logs/model.log": "precious", "clash.log": "the run's"})
    write(host, {"logs/.keep": "", "other": "user\n"})
    at_point("continue.merged", lambda: write(run.workspace, {"other": "just now\n"}))
    with pytest.raises(ConflictError, match="other is in the way"):
        project.copy_in(continue_run="job")
    assert read(run.workspace)["other"] == b"just now\n"
    write(run.workspace, {"other": "other\n"})
    write(host, {"clash.log": "the user's"})
    with pytest.raises(ConflictError, match=r"clash\.log is in the way"):
        project.copy_in(continue_run="job", include=["clash.log"])
    project.copy_in(continue_run="job")
    assert read(run.workspace) == read(host) | {"logs/model.log": b"precious", "clash.log": b"the run's"}


def test_a_follow_up_takes_no_lent_path_for_work_and_no_ignored_file_for_deleted(project, host):
    write(host, {"lent.log": ""})
    worked(project.copy_in(name="job", with_paths=["lent.log"]), {"other": "run\n"}, keep=True)
    (host / "lent.log").unlink()
    write(host, {".gitignore": "other\n"})
    assert changes(worked(project.copy_in(continue_run="job"), {}).diff()) == [("modified", "other")]


def test_a_run_that_started_empty_gets_nothing_of_the_project_later(host, config):
    write(config, {"settings.toml": '[sandbox]\nprovider = "local"\n[workspace]\nwith = ["*.log"]\n'})
    write(host, {"private.log": ""})
    sh(host, "touch made", "--no-upload", "--name", "job")
    assert sh(host, "ls -A", "--continue", "job").out == sh(host, "ls -A", "--fork", "job").out == "made\n"


def test_markers_that_the_command_leaves_are_not_applied(project, host):
    worked(project.copy_in(name="job"), {"other": "run\n"})
    write(host, {"other": "user\n"})
    run = worked(project.copy_in(continue_run="job", on_conflict="markers"), {})
    with pytest.raises(ConflictError) as refusal:
        run.apply(on_conflict="theirs")
    assert [(item.path, item.reason) for item in refusal.value.conflicts] == [("other", "conflict_markers")]
    assert read(host)["other"] == b"user\n"
    assert run.apply(accept=["conflict_markers"]).complete and b"<<<<<<<" in read(host)["other"]


def test_a_fork_builds_on_its_parent_once_that_is_applied(project, host):
    parent = worked(project.copy_in(name="job"), {"new/a": "1\n", "new/b": "", "other": "parent\n"})
    fork = project.copy_in(fork="job")
    (fork.workspace / "new/b").unlink()
    worked(fork, {"new/a": "1\n2\n", "other": "other\n"})
    expected = read(host) | {"new/a": b"1\n2\n"}
    parent.apply()
    assert changes(fork.diff()) == [("modified", "new/a"), ("deleted", "new/b"), ("modified", "other")]
    fork.apply()
    assert read(host) == expected


@pytest.mark.parametrize("fork_first", [True, False])
def test_a_fork_delivers_its_parents_work_once_that_is_undone(project, host, fork_first):
    parent = worked(project.copy_in(name="job"), {"new/first": ""})
    parent.apply()
    worked(project.copy_in(continue_run="job"), {"later": ""})
    fork = project.copy_in(fork="job@1") if fork_first else None
    parent.undo()
    worked(fork or project.copy_in(fork="job@1"), {"second": ""}).apply()
    assert read(host).keys() == {".gitignore", "text", "other", "new/first", "second"}


def test_a_fork_never_reverts_what_its_parent_did_later(project, host):
    worked(project.copy_in(name="job"), {"first": ""})
    fork = worked(project.copy_in(fork="job"), {"second": ""})
    worked(project.copy_in(continue_run="job"), {"other": "later\n"}).apply()
    fork.apply()
    assert read(host)["other"] == b"later\n"


def test_a_fork_takes_what_a_kept_workspace_has_gained(project):
    write(project.copy_in(name="job").workspace, {"first": ""})
    assert (project.copy_in(fork="job").workspace / "first").exists()


def test_an_edit_to_a_file_that_a_killed_follow_up_had_yet_to_write_keeps_the_sandbox(project, host):
    run = project.copy_in(name="job")
    write(host, {"other": "user\n"})
    snap("in", "--continue", "job", cwd=host, at="kill:continue.recorded:1", code=-signal.SIGKILL)
    write(run.workspace, {"other": "precious\n"})
    assert "a follow-up was cut short" in snap("stop", "--yes", cwd=host, code=4).err
    (run.workspace / "other").unlink()
    assert read(project.copy_in(continue_run="job").workspace) == read(host)


def test_a_lent_folder_that_the_user_stops_ignoring_is_ordinary_work(project, host):
    write(host, {".gitignore": "vendor\n", "vendor/old": ""})
    project.copy_in(name="job", deps=True)
    write(host, {".gitignore": "node_modules\n", "node_modules/new": ""})
    run = project.copy_in(continue_run="job")
    assert run.copied_in.lent == () and "lacks node_modules" in run.copied_in.warnings[0]
    assert changes(worked(run, {"vendor/new": ""}).diff()) == [("added", "vendor/new")]


def test_a_chain_of_forks_can_be_applied_one_after_another(project, host):
    chain = [worked(project.copy_in(name="first"), {"other": "1\n"})]
    chain.append(worked(project.copy_in(name="second", fork="first"), {"other": "2\n"}))
    chain.append(worked(project.copy_in(fork="second"), {"other": "other\n"}))
    for run in chain:
        assert run.apply().warnings == () and read(host)["other"] == b"".join(
            project.cat(f"{run.name}:other")
        )


def test_a_fork_removes_the_inherited_file_that_a_sibling_has_delivered(project, host):
    worked(project.copy_in(name="job"), {"scratch": ""})
    sibling, fork = worked(project.copy_in(fork="job"), {}), project.copy_in(name="tidy", fork="job")
    (fork.workspace / "scratch").unlink()
    worked(fork, {"own": ""})
    sibling.apply()
    assert changes(fork.diff()) == [("added", "own"), ("deleted", "scratch")]
    fork.apply()
    assert "scratch" not in read(host)


@pytest.mark.parametrize("arrival", ["continued", "by hunk", "by hand"])
def test_a_fork_removes_its_parents_line_however_that_arrived(project, host, arrival):
    parent = worked(project.copy_in(name="job"), {"text": f"added\n{LINES}also added\n"})
    fork = worked(project.copy_in(fork="job"), {"text": f"{LINES}also added\n"})
    middle = LINES.replace("line 4", "changed") if arrival == "continued" else LINES
    if arrival == "continued":
        worked(project.copy_in(continue_run="job"), {"text": f"added\n{middle}also added\n"}).apply()
    elif arrival == "by hunk":
        parent.apply(hunks=[next(next(iter(parent.diff())).hunks()).id])
    else:
        write(host, {"text": f"added\n{LINES}"})
    assert fork.apply(merge=True).complete
    assert read(host)["text"].decode() == f"{middle}also added\n"


def test_a_parent_does_not_bring_back_what_its_applied_fork_removed(project, host):
    parent = worked(project.copy_in(name="job"), {"text": f"added\n{LINES}", "both": ""})
    fork = worked(project.copy_in(fork="job"), {"text": LINES})
    fork.apply()
    assert project.runs() == [] and parent.apply().applied == () and read(host)["text"].decode() == LINES
    fork.undo()
    assert changes(parent.diff()) == [("added", "both"), ("modified", "text")]


def test_a_parent_is_not_undone_from_under_its_fork(project, host):
    parent = worked(project.copy_in(name="job"), {"text": f"added\n{LINES}"})
    fork = worked(project.copy_in(fork="job"), {"text": LINES})
    parent.apply()
    fork.apply()
    with pytest.raises(ConflictError, match=f"run {fork.name} was applied on top of this"):
        parent.undo(merge=True)
    fork.undo()
    parent.undo()
    assert read(host)["text"].decode() == LINES and (parent.state, fork.state) == ("staged", "applied")


def test_a_run_stays_staged_while_a_fork_may_have_delivered_what_it_removed(project, host):
    worked(project.copy_in(name="job"), {"text": f"added\n{LINES}"})
    fork = worked(project.copy_in(fork="job"), {})
    write(host, {"text": f"{LINES}user\n"})
    run = worked(project.copy_in(continue_run="job"), {"text": f"{LINES}user\n"})
    fork.apply(merge=True)
    with pytest.raises(ConflictError) as refusal:
        run.apply(merge=True)
    assert [(item.path, item.reason) for item in refusal.value.conflicts] == [("text", "related_run")]
    assert run.state == "staged" and run.apply(accept=["related_run"]).complete and run.state == "applied"


def test_a_follow_up_does_not_deliver_the_work_of_a_sibling_that_was_undone(project, host):
    worked(project.copy_in(name="job"), {"shared": ""})
    sibling = worked(project.copy_in(fork="job"), {"siblings": "", "other": "sibling\n"})
    worked(project.copy_in(name="mine", fork="job"), {"own": ""})
    sibling.apply()
    run = worked(project.copy_in(continue_run="mine"), {})
    sibling.undo()
    assert [item.path for item in run.apply().applied] == ["own", "shared"]


def test_a_fork_keeps_its_parents_file_private_after_the_parent_is_undone(project, host):
    sh(host, "echo 1 > token; chmod 600 token", "--name", "job", "--yes")
    fork = worked(project.copy_in(fork="job"), {})
    project.undo_last()
    fork.apply()
    assert (host / "token").stat().st_mode & 0o777 == 0o600


def test_a_collection_keeps_what_the_undo_of_a_forgotten_forks_ancestor_needs(store, project, host):
    first = worked(project.copy_in(name="a"), {"a": ""})
    middle = worked(project.copy_in(name="b", fork="a"), {"b": ""})
    worked(project.copy_in(name="unused", fork="b"), {}).discard()
    last = worked(project.copy_in(name="c", fork="b"), {"c": ""})
    first.apply()
    last.apply()
    middle.discard()
    project.forget(["b", "c", "unused"])
    store.gc()
    assert project.last_write() is None
    assert [item.path for item in first.undo().applied] == ["a"]


@pytest.mark.parametrize("way", ["fork", "continue_run"])
def test_a_file_that_moved_into_an_ignored_path_is_not_deleted_by_a_later_run(project, host, way):
    run = project.copy_in(name="job")
    (run.workspace / "text").rename(run.workspace / "text.log")
    run.stop(force=True)
    later = project.copy_in(**{way: "job"})
    later.stop(force=True)
    assert not later.apply().complete and "text" in read(host)


def test_a_fork_is_refused_while_only_the_sandbox_has_a_file_that_moved(project, host):
    write(host, {".gitignore": "*.o\n"})
    run = project.copy_in(name="job")
    (run.workspace / "text").rename(run.workspace / "text.o")
    with pytest.raises(InputError, match="may have moved a file into an ignored path"):
        project.copy_in(fork="job")


@pytest.mark.parametrize("label", ["task", "worktree"])
def test_a_label_does_not_change_the_kind_of_a_run(project, label):
    worked(project.copy_in(name="job", labels={label: "x"}), {"first": ""})
    assert project.copy_in(continue_run="job").info().labels == {label: "x"}
