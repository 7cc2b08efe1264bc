"""What the commands that write into the project refuse, ask and leave staged."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import timedelta

import pytest

from support.files import Link, read, write
from support.processes import commit_all, finish, git, on_terminal, snap

pytestmark = pytest.mark.slow


def staged(project, files, name="job", **options):
    run = project.copy_in(name=name, **options)
    write(run.workspace, files)
    run.stop()
    return run


def refused(*words, cwd):
    """The reasons, after checking that nothing was written and that the flag is named."""
    before, done = read(cwd), snap(words[0], "--yes", "--json", *words[1:], cwd=cwd, code=3)
    reasons = {item["reason"] for item in done.json["conflicts"]}
    assert read(cwd) == before and all(f"--accept {reason}" in done.err for reason in reasons)
    return reasons


def answering(*words, cwd, answers):
    terminal = on_terminal(*words, cwd=cwd)
    for question, answer in answers:
        terminal.expect_exact(question)
        terminal.sendline(answer)
    return finish(terminal)[1]


def switch_branch(host):
    git("switch", "--quiet", "--create", "other", cwd=host)
    git("commit", "--quiet", "--allow-empty", "--message", "more", cwd=host)


class TestOnAnotherBranch:
    @pytest.fixture(autouse=True)
    def run(self, project, host):
        commit_all(write(host, {"f": "1\n"}))
        project.snapshot()
        write(host, {"g": ""})
        project.snapshot()
        staged(project, {"first": ""}, "first").apply()
        run = project.copy_in(name="job")
        write(run.workspace, {"f": "2\n"})
        run.copy_out()
        switch_branch(host)
        return run

    @pytest.mark.parametrize(
        ("words", "path"),
        [(["apply"], "f"), (["undo"], "first"), (["restore", "@1"], "g"), (["revert", "@2"], "g")],
    )
    def test_a_write_needs_the_flag(self, host, words, path):
        before = read(host)[path]
        assert refused(*words, cwd=host) == {"other_branch"}
        snap(*words, "--yes", "--accept", "other_branch", cwd=host)
        assert read(host).get(path) != before

    def test_the_diff_is_still_shown(self, host):
        done = snap("diff", "--name-status", cwd=host)
        assert done.out == "M\tf\n" and "Git branch other" in done.err

    @pytest.mark.parametrize(
        ("words", "answers"),
        [
            (["apply"], [("anyway? [y/N]", "y"), ("[k]eep for later?", "a")]),
            (["apply", "-p"], [(",?]?", "y"), ("anyway? [y/N]", "y")]),
            (["exec", "--", "true"], [("[k]eep for later?", "a"), ("anyway? [y/N]", "y")]),
        ],
    )
    def test_a_terminal_asks(self, host, words, answers):
        assert answering(*words, cwd=host, answers=answers) == 0
        assert (host / "f").read_text() == "2\n"

    def test_no_is_the_default(self, host):
        assert answering("apply", cwd=host, answers=[("anyway? [y/N]", "")]) == 3
        assert (host / "f").read_text() == "1\n"


def test_an_unknown_reason_is_refused_before_the_command_runs(host, project):
    assert "other_branch" in snap("run", "--accept", "edited_both", "--", "true", cwd=host, code=125).err
    assert project.runs(all=True) == []
    assert "needs_skipped" in snap("completion", "bash").out


def test_half_of_a_move_is_refused_and_what_is_skipped_stays_staged(host):
    write(host, {"launch.json": "{}\n", "f": ""})
    move = ["--", "sh", "-c", "mkdir .vscode; mv launch.json .vscode/"]
    assert refused("run", "--name", "a", *move, cwd=host) == {"needs_skipped"}
    done = snap("run", "--name", "b", "--yes", "--json", "--accept", "needs_skipped", *move, cwd=host, code=4)
    assert not done.json["complete"] and sorted(read(host)) == ["f"]
    snap("apply", "b", "--yes", "--allow-protected", cwd=host)
    assert read(host) == {".vscode/launch.json": b"{}\n", "f": b""}


def test_a_run_with_only_a_link_is_incomplete_and_staged(host):
    write(host, {"f": ""})
    done = snap("run", "--name", "job", "--yes", "--", "ln", "-s", "f", "link", cwd=host, code=4)
    listed = snap("ps", cwd=host)
    assert "staged  0     0 (+1 skipped)" in listed.out
    assert "`snap apply job` applies links with `--allow-links`" in done.err and "--allow-links" in listed.err
    snap("apply", "--yes", cwd=host, code=4)
    snap("apply", "--yes", "--allow-links", cwd=host)
    assert read(host)["link"] == Link("f") and snap("ps", cwd=host).out == ""


def test_tasks_with_only_a_link_are_incomplete_and_take_the_flag(host, tmp_path):
    def tasks(id, script, *flags):
        task = {"task_id": id, "command": ["sh", "-c", script], "affects_files": ["**"]}
        write(tmp_path, {"plan.json": json.dumps({"tasks": [task]})})
        return snap("tasks", "run", tmp_path / "plan.json", "--yes", *flags, cwd=host, code=None)

    write(host, {"f": "", "launch.json": "{}\n"})
    done = tasks("link", "ln -s f link")
    assert done.code == 4 and "--allow-links" in done.err
    assert tasks("move", "mkdir .vscode; mv launch.json .vscode/").code == 3
    snap("tasks", "run", "--yes", "--accept", "needs_skipped", cwd=host, code=4)
    assert sorted(read(host)) == ["f"]


def test_a_moved_rule_file_is_refused_or_skipped(host):
    write(host, {"api/.gitignore": ".env\n", "api/.env": "KEY=1\n", "f": ""})
    assert refused("run", "--", "mv", "api", "server", cwd=host) == {"exposes_ignored"}
    assert "--accept exposes_ignored" in snap("apply", "-y", "--on-conflict", "skip", cwd=host, code=4).err
    assert (host / "api/.gitignore").exists()


def test_a_rewind_does_not_expose_an_ignored_file(project, host):
    write(host, {"api/.gitignore": ".env\n", "api/.env": "KEY=1\n"})
    project.checkpoint("turn_start", agent="claude", conversation="c", turn="1")
    (host / "api").rename(host / "server")
    project.checkpoint("tool", agent="claude", conversation="c", turn="1")
    assert refused("rewind", cwd=host) == {"exposes_ignored"}
    snap("rewind", "--yes", "--accept", "exposes_ignored", cwd=host)
    assert sorted(read(host)) == ["api/.gitignore", "server/.env"]


def test_a_line_that_a_fork_removed_stays_out(project, host):
    text = "1\n2\n3\n4\n5\n"
    write(host, {"f": text})
    staged(project, {"f": "added\n" + text})
    staged(project, {"f": text}, "fork", fork="job")
    snap("run", "--continue", "job", "--yes", "--", "sh", "-c", "echo more >> f", cwd=host)
    snap("apply", "fork", "--yes", "--merge", cwd=host)
    assert (host / "f").read_text() == text + "more\n"


def test_markers_of_a_follow_up_are_refused(project, host):
    write(host, {"f": "1\n"})
    staged(project, {"f": "run\n"})
    write(host, {"f": "mine\n"})
    words = ["--continue", "job", "--on-conflict", "markers", "--", "true"]
    assert refused("run", *words, cwd=host) == {"conflict_markers"}


def test_a_database_is_not_restored_beside_another_log(project, host):
    write(host, {".gitignore": "*-wal\n*-shm\n"})
    with closing(sqlite3.connect(host / "app.db", isolation_level=None)) as database:
        database.executescript("pragma journal_mode=wal; create table t(x); pragma wal_checkpoint")
        project.snapshot()
        database.executescript("insert into t values (1); pragma wal_checkpoint")
        assert refused("restore", "@", cwd=host) == {"database_log"}


def test_a_revert_across_forgotten_entries_is_refused(project, host):
    for name in "abc":
        write(host, {name: ""})
        project.snapshot()
    project.forget(entries=[2])
    assert refused("revert", "@", cwd=host) == {"forgotten_entries"}


def test_both_halves_of_a_move_are_settled_together(project, host):
    write(host, {"util.py": "x = 1\n", "other": ""})
    snap("run", "--", "mv", "util.py", "helpers.py", cwd=host)
    before = read(write(host, {"helpers.py": "mine\n"}))
    assert "its new path has a conflict" in snap("apply", "--yes", cwd=host, code=3).err
    snap("apply", "--yes", "--on-conflict", "ours", cwd=host)
    assert read(host) == before


def test_undo_reverses_the_latest_write_of_any_kind(project, host):
    write(host, {"f": "1\n"})
    old = project.snapshot().id
    run = staged(project, {"f": "2\n"})
    assert snap("apply", "--between", old, run.result, "--yes", "--json", cwd=host).json["run"] is None
    project.restore(old)
    assert "is a restore" in snap("undo", "--yes", cwd=host).err and read(host) == {"f": b"2\n"}
    assert "is an apply" in snap("undo", "--yes", cwd=host).err and read(host) == {"f": b"1\n"}


def test_apply_between_asks_on_a_terminal(project, host, tmp_path):
    new = write(tmp_path / "new", {"f": "listed"})
    terminal = on_terminal(
        "apply", "--between", project.snapshot().id, snap("snapshot", "--json", cwd=new).json["id"], cwd=host
    )
    terminal.expect_exact("[k]eep for later?")
    terminal.sendline("a")
    assert finish(terminal)[1] == 0 and read(host) == {"f": b"listed"}


def test_out_replaces_a_result_from_elsewhere_only_by_force(project, host, tmp_path):
    run = project.copy_in()
    write(run.workspace, {"own": ""})
    run.copy_out(write(tmp_path / "elsewhere", {"foreign": ""}))
    assert "--force" in snap("out", cwd=host, code=3).err
    assert [item["path"] for item in snap("out", "--force", "--json", cwd=host).json["changes"]] == ["own"]


class TestAttempts:
    def test_runs_that_were_open_at_once_need_a_choice(self, project, host):
        for run in [project.copy_in(name=name) for name in ("good", "bad")]:
            write(run.workspace, {"f": run.name})
            run.stop()
        error = snap("apply", "--yes", "--json", cwd=host, code=2).json["error"]
        assert error["kind"] == "ambiguous_run" and "bad, good" in error["message"]
        assert answering("apply", cwd=host, answers=[("Which run?", "")]) == 0 and read(host) == {}
        answers = [("Which run?", "goo"), ("Which run?", "good"), ("[k]eep for later?", "a")]
        assert answering("apply", cwd=host, answers=answers) == 0 and read(host) == {"f": b"good"}

    def test_forks_of_one_result_are_attempts_but_consecutive_runs_are_not(self, project, host):
        kept = project.copy_in(name="kept")
        write(kept.workspace, {"kept": ""})
        kept.copy_out()
        staged(project, {"f": ""})
        kept.stop()
        assert snap("apply", "--dry-run", "--json", cwd=host).json["run"] == "job"
        staged(project, {"f": "a"}, "a", fork="job")
        assert project.attempts() == []
        staged(project, {"f": "b"}, "b", fork="job")
        assert [info.name for info in project.attempts()] == ["b", "a"]


class TestDiscard:
    def names(self, host, *words):
        return [item["run"] for item in snap("discard", "--json", *words, cwd=host).json["discarded"]]

    def test_several_runs_go_together_or_not_at_all(self, project, host):
        for name in "abc":
            staged(project, {name: ""}, name)
        assert self.names(host, "a", "b", "--dry-run") == ["a", "b"]
        snap("discard", "a", "missing", "--yes", cwd=host, code=2)
        assert len(project.runs()) == 3
        assert self.names(host, "a", "--yes", "c", "a") == ["a", "c"]
        assert [info.name for info in project.runs()] == ["b"]

    def test_age_counts_from_the_last_activity(self, project, host, monkeypatch):
        write(host, {".gitignore": "plans/\n", "f": ""})
        runs = {
            name: project.copy_in(name=name) for name in ("idle", "staged", "edited", "emptied", "ignored")
        }
        write(runs["ignored"].workspace, {"plans/design.md": ""})
        then = time.time_ns()
        # File times come from a coarser clock.
        while write(host, {"clock": "tick"}).joinpath("clock").stat().st_ctime_ns <= then:
            pass
        write(runs["staged"].workspace, {"f": "new"})
        runs["staged"].stop()
        write(runs["edited"].workspace, {"f": "new"})
        (runs["emptied"].workspace / "f").unlink()
        write(runs["ignored"].workspace, {"plans/design.md": "new"})
        assert self.names(host, "--older-than", "1h", "--yes") == []
        assert self.names(host, "--older-than", "0s", "--dry-run") == list(reversed(runs))
        monkeypatch.setattr(time, "time_ns", lambda: then)
        assert [run.name for run in project.idle_runs(timedelta(0))] == ["idle"]

    def test_a_running_run_is_never_old(self, project, host):
        staged(project, {"f": ""})
        terminal = on_terminal("run", "--name", "busy", "--", "sh", "-c", "echo ready; read line", cwd=host)
        terminal.expect_exact("ready")
        assert "busy is running" in snap("discard", "job", "busy", "--yes", cwd=host, code=2).err
        assert self.names(host, "--older-than", "0s", "--yes") == ["job"]
        terminal.sendline("")
        terminal.expect_exact("Keep the sandbox?")
        terminal.sendline("n")
        assert finish(terminal)[1] == 0


def test_ps_lists_the_runs_of_all_projects(store, project, host, tmp_path):
    other = store.project(write(tmp_path / "other", {}))
    project.copy_in(name="a")
    other.copy_in(name="b")
    runs = snap("ps", "--everywhere", "--json").json["runs"]
    assert {(run["project"], run["run"]) for run in runs} == {(project.name, "a"), (other.name, "b")}
    assert f"{other.name}:\nRUN " in snap("ps", "--everywhere", cwd=host).out


def test_labels_have_no_effect(project, host):
    labels = {"task": "job", "worktree": "job"}
    run = project.copy_in(name="job", labels=labels)
    asking = {"hook_event_name": "WorktreeCreate", "cwd": str(host), "name": "job"}
    assert snap("hook", "run", input=json.dumps(asking).encode()).out.strip() not in ("", str(run.workspace))
    leaving = {"hook_event_name": "WorktreeRemove", "worktree_path": str(run.workspace)}
    assert "left alone" in snap("hook", "run", input=json.dumps(leaving).encode()).err
    snap("run", "--continue", "job", "--yes", "--", "touch", "f", cwd=host)
    assert "Run job is applied" in snap("diff", "--run", "job", cwd=host).err
