"""Secrets, `.cursorignore` and the rules that stop a run."""

import json

import pytest

from snapstore import ConflictError, InputError, TaskBoard
from support.files import read, write
from support.processes import commit_all, finish, on_terminal, snap

FILES = {"a": "a\n", "config/.env": "TOKEN=mine\n"}


def secrets(run):
    return {item.path: item.copied for item in run.copied_in.secrets}


def got(run):
    return set(read(run.workspace)) - {"config"}


def changed(run):
    return [change.path for change in run.copy_out().changes]


@pytest.mark.parametrize("has_git", [True, False])
def test_a_secret_that_git_does_not_track_is_left_out_and_named(project, host, has_git):
    write(host, {"tests/test.key": "public"})
    if has_git:
        commit_all(host)
    write(host, FILES)
    run = project.copy_in()
    assert secrets(run) == {"config/.env": False, "tests/test.key": has_git}
    assert project.preview_copy_in().secrets == run.copied_in.secrets
    assert not (run.workspace / "config").exists() and changed(run) == []
    assert "config/.env" in next(n.paths for n in run.copied_in.notices if n.kind == "secrets_left_out")
    assert project.snapshot().files == 3


def test_include_sends_a_secret_and_with_lends_it(project, host):
    write(host, FILES)
    project.snapshot(tag="then")
    for options, comes_back in (
        ({"include": [".env"]}, True),
        ({"include": ["config"], "source": "then"}, True),
        ({"with_paths": ["config/.env"]}, False),
        ({"with_paths": ["*.env"], "source": "then"}, False),
    ):
        run = project.copy_in(**options)
        assert secrets(run) == {"config/.env": True}
        assert (run.workspace / "config/.env").read_text() == "TOKEN=mine\n"
        write(run.workspace, {"config/.env": "edited"})
        copied = run.copy_out()
        assert copied.complete and bool(list(copied.changes)) == comes_back
        assert secrets(project.copy_in(continue_run=run.name)) == {"config/.env": True}
    assert secrets(project.copy_in(source="then")) == {"config/.env": False}
    with pytest.raises(InputError, match="matches nothing"):
        project.copy_in(source="then", include=["build"])


@pytest.mark.parametrize("later", [None, "continue_run", "fork"])
def test_the_runs_own_file_of_that_name_is_stored_and_never_replaces_the_secret(project, host, later):
    write(host, FILES)
    run = project.copy_in()
    write(run.workspace, {"config/.env": "TOKEN=theirs\n", "a": "edited\n"})
    run.copy_out()
    if later:
        run.release()
        run = project.copy_in(**{later: run.name})
        assert (run.workspace / "config/.env").read_text() == "TOKEN=theirs\n"
    assert run.copy_out().stored_ignored == ("config/.env",)
    run.apply()
    run.copy_out(include=["config/.env"])
    with pytest.raises(ConflictError):
        run.apply()
    project.restore(f"{run.name}@1")
    assert (host / "config/.env").read_text() == "TOKEN=mine\n"


def test_a_follow_up_keeps_a_key_that_the_run_made_until_the_user_changes_it(project, host):
    write(host, {"a": ""})
    run = project.copy_in(name="r")
    write(run.workspace, {".env": "TOKEN=\n"})
    run.copy_out()
    run.apply()
    assert got(project.copy_in(continue_run="r")) == {"a", ".env"}
    write(host, {".env": "TOKEN=real\n"})
    run = project.copy_in(continue_run="r")
    assert (got(run), secrets(run), changed(run)) == ({"a"}, {".env": False}, [])


@pytest.mark.parametrize("later", ["continue_run", "fork"])
def test_work_on_a_file_that_is_hidden_now_must_be_applied_first(project, host, later):
    write(host, {"a": "", "notes": "1\n"})
    run = project.copy_in(name="r")
    write(run.workspace, {"notes": "2\n"})
    run.copy_out()
    write(host, {".cursorignore": "notes\n"})
    with pytest.raises(InputError, match="changes to notes, which is hidden"):
        project.copy_in(**{later: "r"})
    run.apply()
    run = project.copy_in(**{later: "r"})
    assert "notes" not in got(run) and changed(run) == []


def test_a_fork_that_lacks_a_hidden_file_still_delivers_its_parents_work(project, host):
    write(host, {"a": "1\n", "private/notes": "1\n"})
    parent = project.copy_in(name="r")
    write(parent.workspace, {"a": "2\n"})
    write(host, {".snapignore": "private\n"})
    fork = project.copy_in(fork="r")
    write(fork.workspace, {"b": "1\n"})
    assert (got(fork), changed(fork)) == ({"a", "b"}, ["a", "b"])
    fork.apply()
    assert (host / "private/notes").exists() and (host / "a").read_text() == "2\n"
    assert parent.info().state == "applied"


@pytest.mark.parametrize("answer", ["y", ""])
def test_a_terminal_asks(host, tmp_path, answer):
    write(host, FILES)
    terminal = on_terminal("in", "--to", tmp_path / "copy", cwd=host)
    terminal.expect(r"(?s)config/\.env.*Let the run read them")
    terminal.sendline(answer)
    assert finish(terminal)[1] == 0 and (tmp_path / "copy/config/.env").exists() == (answer == "y")


def test_a_task_gets_no_secret_but_what_an_earlier_task_made(project, host, tmp_path):
    write(host, FILES | {".cursorignore": "vault\n", "vault/x": ""})
    check = "test ! -e config/.env -a ! -e vault && cp made.key b"
    tasks = [
        {"task_id": "one", "command": ["sh", "-c", "echo k > made.key"], "affects_files": ["made.key"]},
        {"task_id": "two", "command": ["sh", "-c", check], "affects_files": ["b"], "depends_on": ["one"]},
    ]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    before = read(host)
    snap("tasks", "run", tmp_path / "tasks.json", "--yes", cwd=host)
    assert read(host) == before | {"made.key": b"k\n", "b": b"k\n"}
    for task in TaskBoard(project).status().tasks:
        assert ("secrets_left_out", ("config/.env",)) in [(n.kind, n.paths) for n in task.notices]


def test_cursorignore_hides_from_runs_only_and_undoes_no_other_rule(project, host):
    rules = {".cursorignore": "*.pem\n!public.pem\n!x.log\n", "sub/.cursorignore": "./vault/\n"}
    write(host, rules | {".gitignore": "*.log\n", ".snapignore": "!a.pem\n"})
    write(host, dict.fromkeys(["a.pem", "public.pem", "x.log", "sub/vault/b"], ""))
    assert project.snapshot().files == 7
    visible = {*rules, ".gitignore", ".snapignore", "public.pem", "sub"}
    run = project.copy_in()
    assert (got(run) | {"sub"}, changed(run)) == (visible, [])
    assert got(project.copy_in(include=["a.pem"])) | {"sub"} == visible | {"a.pem"}


@pytest.mark.parametrize("name", [".snapignore", "sub/.cursorignore"])
@pytest.mark.parametrize(
    "line", ["x # mine", " x", "../x", "a/./x", "~/x", "*.{pem,key}", "[ab", "x\\", "HOST/x", '"x"']
)
def test_a_line_that_cannot_mean_what_its_author_meant_stops_a_run(project, host, name, line):
    write(host, {"a": "", "sub/a": ""})
    project.snapshot(tag="then")
    project.copy_in(name="r")
    write(host, {name: "fine\n" + line.replace("HOST", str(host))})
    for options in ({}, {"source": "then"}, {"fork": "r"}, {"continue_run": "r"}):
        with pytest.raises(InputError, match=f"line 2 of {name}"):
            project.copy_in(**options)
    project.snapshot()
    project.copy_in(no_ignore=True)


def test_an_unreadable_cursorignore_stops_a_run(project, host):
    write(host, {".cursorignore": "x\n".encode("utf-16")})
    with pytest.raises(InputError, match="UTF-16"):
        project.copy_in()


def test_dot_slash_names_a_path_beside_the_snapignore(project, host):
    write(host, {".snapignore": "./x\n*.log\n!./kept.log\n", "x": "", "sub/x": "", "kept.log": ""})
    snapshot = project.snapshot()
    assert (snapshot.files, snapshot.warnings) == (3, ())
    assert got(project.copy_in()) - {"sub"} == {".snapignore", "sub/x", "kept.log"}
