"""`--dev` in one package of a monorepo."""

import json
from pathlib import Path

import pytest

from snapstore import SandboxOptions
from snapstore.sandbox import secrets
from support import needs
from support.files import Link, read, stats, write
from support.git_runs import says
from support.processes import commit_all, snap
from support.runner import Runner

pytestmark = pytest.mark.slow

MONOREPO = {
    ".gitignore": "node_modules\n.env\n*.log\n",
    "package.json": '{"workspaces": ["packages/*"]}',
    "packages/a/package.json": "{}",
    "packages/a/own": "own\n",
    "packages/a/node_modules/near/index.js": "near\n",
    "packages/lib/index.js": "lib\n",
    "packages/lib/node_modules/far/index.js": "far\n",
    "node_modules/left/index.js": "left\n",
    "node_modules/lib": Link("../packages/lib"),
    ".env": "TOKEN=1\n",
}


@pytest.fixture
def package(runner, host):
    commit_all(write(host, MONOREPO))
    runner.folder = host / "packages/a"
    return runner


def skipped(done):
    return {item["path"]: item["reason"] for item in done.json["skipped"]}


def test_the_package_finds_the_rest_around_it_and_only_its_own_changes_come_back(package, host):
    write(host, {"node_modules/absolute": Link(f"{host}/packages/lib")})
    before = read(host), stats(host / "node_modules")
    script = """
        cd ../..; cat node_modules/left/* node_modules/lib/index.js packages/*/node_modules/*/index.js >&2
        test node_modules/absolute -ef packages/lib
        echo new > node_modules/left/index.js; rm -r packages/lib/node_modules; echo x > test.log
        cp package.json same; mv same package.json; echo edit > packages/a/own"""
    for _ in range(2):
        done = package.sh(script, "--dev", "--json")
        assert "left\nlib\nnear\nfar\n" in done.err and skipped(done) == {"../../test.log": "ignored"}
        assert [change["path"] for change in done.json["changes"]] == ["own"]
    assert done.json["reused"] and (read(host), stats(host / "node_modules")) == before
    lent = [item["path"] for item in done.json["lent"]]
    assert lent == ["../..", "../../node_modules", "../lib/node_modules", ".git", "node_modules"]


def test_without_the_flag_there_is_a_hint_and_nothing_of_the_rest(package):
    package.sh("true", "--dev")
    for flags in [], ["--git"]:
        assert "the rest of the monorepo" in package.sh("test ! -e ../lib", *flags).err


def test_nothing_hidden_or_ignored_shows(package, host):
    hidden = [
        "private/plan",
        "packages/a/key.pem",
        "node_modules/left/key.pem",
        "packages/lib/notes",
        "id_rsa",
    ]
    hidden += ["packages/a/node_modules/near/key.pem", "packages/a/draft", "packages/lib/old.log", "a.csv"]
    rules = {".snapignore": "/private\n*.pem\n", ".cursorignore": "packages/*/draft\n"}
    write(host, dict.fromkeys(hidden, "TOKEN") | rules | {"packages/lib/.snapignore": "notes\n"})
    search = "grep -rl TOKEN ../.. || true"
    assert package.sh(search, "--dev", "--exclude", "*.csv").out == ""
    named = package.sh(search, "--dev", "--exclude", "*.csv", "--with", "../../.env")
    assert named.out == "../../.env\n"
    assert package.sh(search, "--dev", "--exclude", "*.csv").out == ""


@pytest.mark.parametrize("name", [".snapignore", ".cursorignore"])
def test_a_package_can_make_an_exception_to_the_roots_rules(host, name):
    own = {name: "\ufeff!a.csv\r\n", "a.csv": "", "b.csv": "", f"deep/{name}": "!c.csv", "deep/c.csv": ""}
    folder = write(write(host, MONOREPO | {name: "*.csv\n"}) / "packages/a", own)
    done = Runner(folder, "local", ordinary=False).sh("ls *.csv deep/*.csv")
    assert done.out == "a.csv\ndeep/c.csv\n"


def test_only_the_untracked_files_around_a_package_are_searched_for_secrets(store, host, monkeypatch):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQ" * 2 + "\n"
    commit_all(write(host, MONOREPO | {"tracked": key}))
    write(host, {"untracked": key})
    searched, judge = [], secrets.reason_by_content
    monkeypatch.setattr(
        secrets, "reason_by_content", lambda path, text: searched.append(path) or judge(path, text)
    )
    run = store.project(host / "packages/a").copy_in(sandbox=SandboxOptions(deps=True))
    root = Path(run.workspace).parents[1]
    assert (root / "tracked").exists() and not (root / "untracked").exists()
    assert b"untracked" in searched and b"tracked" not in searched


def test_a_path_that_is_named_at_the_root_is_not_taken_from_a_sibling(host):
    (write(host, MONOREPO) / ".env").rename(host / "packages/lib/.env")
    done = snap("in", "--deps", "--with", "../../.env", cwd=host / "packages/a", code=2)
    assert "--with ../../.env matches nothing" in done.err


def test_an_overlaid_workspace_gets_the_monorepo_too(host):
    needs.bubblewrap()
    package = Runner(write(host, MONOREPO) / "packages/a", "bwrap", ordinary=False)
    done = package.sh("cat ../../node_modules/lib/*.js; touch ../new", "--dev", "--copy", "overlay", code=4)
    assert done.out == "lib\n" and "outside the project" in done.err and "error" not in done.err


def test_git_stays_out_if_it_has_what_the_root_hides(package, host):
    commit_all(write(host, {".snapignore": "/plan\n", "plan": "private"}))
    assert "no Git repository: it holds plan" in package.sh("test ! -e .git -a ! -e ../../plan", "--dev").err


def test_git_neither_commits_nor_removes_the_rest(package, host):
    write(host, {"packages/lib/index.js": "the user's\n", "packages/lib/new": ""})
    script = """
        echo 1 > own; git stash -q; git reset -q --hard; git status --porcelain
        echo 2 > own; git add -A; git commit -qam Edit; cat ../lib/index.js; touch ../../a.log"""
    assert package.sh(script, "--dev", "--branch", "fix").out == "the user's\n"
    assert says(host, "diff --name-only HEAD fix") == "packages/a/own"


def test_an_edit_outside_keeps_the_sandbox_until_the_user_has_it_too(package, host):
    before = read(host)
    script = (
        "echo edit > own; echo edit > ../lib/index.js; mkdir ../b; echo new > ../b/new; rm ../../.gitignore"
    )
    done = package.sh(script, "--dev", "--yes", "--json", "--name", "job", code=4)
    assert skipped(done) == dict.fromkeys(
        ["../lib/index.js", "../b/new", "../../.gitignore"], "outside_project"
    )
    assert "nothing was applied" in done.err and read(host) == before
    assert "job is kept" in package.snap("stop", "--yes", code=4).err
    assert package.snap("exec", "job", "--", "cat", "../lib/index.js", code=4).out == "edit\n"

    write(host, {"packages/lib/index.js": "edit\n", "packages/b/new": "new\n"})
    (host / ".gitignore").unlink()
    package.snap("stop", "--yes")
    package.snap("apply", "job", "--yes")
    assert (host / "packages/a/own").read_text() == "edit\n"


def test_the_next_run_has_nothing_of_an_edit_that_was_given_up(package, host, tmp_path):
    outside = write(tmp_path / "outside", {"index.js": "mine\n"})
    package.sh(f"rm -r ../lib; ln -s {outside} ../lib; touch ../new", "--dev", code=4)
    package.snap("stop", "--force", "--yes", code=None)
    assert package.sh("ls ..; cat ../lib/index.js", "--dev").out == "a\nlib\nlib\n"
    assert read(outside) == {"index.js": b"mine\n"}


@pytest.mark.parametrize("flags", [[], ["--keep"]])
def test_a_follow_up_gets_the_users_edits_and_loses_what_is_hidden_now(package, host, flags):
    write(host, {"plan": "private"})
    package.sh("cat ../../plan; echo kept > ../../build.log", "--dev", "--name", "job", *flags)
    write(host, {"packages/lib/index.js": "edit\n", ".snapignore": "/plan\n"})
    script = "test ! -e ../../plan; cat ../../node_modules/lib/index.js; cat ../../build.log || true"
    done = package.snap("run", "--continue", "job", "--", "sh", "-ec", script)
    assert done.out == "edit\n" + "kept\n" * len(flags)


def test_a_follow_up_keeps_the_edits_outside_and_can_undo_them(package, host):
    write(host, {"gone": "gone\n"})
    script = "echo edit > ../lib/index.js; mkdir -p ../b/src; echo new > ../b/src/new; rm ../../gone"
    package.sh(f"{script}; mkdir ../c; echo log > ../c/a.log", "--dev", "--name", "job", code=4)
    write(host, {"packages/lib/index.js": "the user's\n", "later": "later\n"})
    again = "run", "--continue", "job", "--json", "--", "sh", "-ec"
    done = package.snap(*again, "cat ../lib/index.js ../b/src/new ../c/a.log ../../later", code=4)
    assert "edit\nnew\nlog\nlater\n" in done.err
    details = {item["path"]: item["detail"] for item in done.json["skipped"] if item["detail"]}
    assert details == {"../lib/index.js": "edited", "../b/src/new": "added", "../../gone": "deleted"}
    package.snap(*again, "echo lib > ../lib/index.js; rm -r ../b; echo gone > ../../gone")


def test_a_file_that_was_rewritten_as_it_was_is_no_edit_after_the_user_has_changed_it(package, host):
    package.sh("echo lib > ../lib/index.js", "--dev", "--keep", "--name", "job")
    write(host, {"packages/lib/index.js": "new\n"})
    assert package.snap("run", "--continue", "job", "--", "cat", "../lib/index.js").out == "new\n"


def test_a_new_folder_that_ignores_itself_is_no_edit(package):
    script = "cd ../..; mkdir -p .hooks/_; echo '*' > .hooks/_/.gitignore; touch .hooks/_/run"
    assert skipped(package.sh(script, "--dev", "--json")) == {"../../.hooks/_": "ignored"}


def test_an_exclusion_can_name_a_path_outside_the_package(package, host):
    hidden = ["private/plan", "packages/lib/data/rows", "node_modules/left/key", "packages/lib/notes"]
    write(host, dict.fromkeys([*hidden, "notes"], "TOKEN"))
    patterns = "../../private/", "**/data/rows", "../../node_modules/*/key", "./../lib/notes", "/notes"
    flags = [f"--exclude={pattern}" for pattern in patterns]
    assert package.sh("grep -rl TOKEN ../..", "--dev", *flags).out == "../../notes\n"


@pytest.mark.parametrize("flags", [[], ["--with", "../../*"]])
def test_an_ignored_folder_that_holds_the_package_is_not_lent_over_it(runner, host, flags):
    own = {"Cargo.toml": "", ".snapignore": "plan\n", "plan": "private", "own": "old\n"}
    write(host, {"Cargo.toml": "[workspace]\n", ".gitignore": "vendor\n.env\n", ".env": ""})
    runner.folder = write(host / "vendor/a", own)
    runner.sh("test ! -e plan; cat ../../Cargo.toml; echo new > own", "--deps", "--name", "job", *flags)
    assert runner.snap("run", "--continue", "job", "--", "cat", "own").out == "new\n"


@pytest.mark.parametrize("folder", ["../../old.log", "../lib/dist"])
def test_a_file_that_is_moved_to_an_ignored_path_outside_is_not_simply_deleted(package, host, folder):
    write(host, {"packages/lib/.gitignore": "dist\n", "packages/lib/dist/index.js": "built\n"})
    done = package.sh(
        f"mkdir -p {folder}; echo edit >> own; mv own {folder}", "--dev", "--yes", "--json", code=4
    )
    assert skipped(done)[f"{folder}/own"] == "outside_project" and (host / "packages/a/own").exists()
    package.snap("exec", "--", "mv", f"{folder}/own", ".")
    package.snap("exec", "--", "rm", "own")


def test_what_a_commit_changes_outside_is_not_dropped_silently(host, tmp_path):
    commit_all(write(host, MONOREPO))
    says(host, "checkout -qb other")
    commit_all(write(host, {"packages/lib/index.js": "picked\n", "packages/a/own": "picked\n"}))
    says(host, "checkout -q -")
    folder, script = host / "packages/a", "git cherry-pick other"
    plan = write(
        tmp_path / "plan", {"a.json": json.dumps({"tasks": [{"task_id": "pick", "command": script.split()}]})}
    )
    done = snap("tasks", "run", plan / "a.json", "--provider", "local", "--dev", cwd=folder, code=4)
    assert "its commits change ../lib/index.js" in done.out + done.err

    done = Runner(folder, "local", ordinary=False).sh(script, "--dev", "--name", "job", "--yes", code=4)
    assert "../lib/index.js" in done.err and "only a branch" in done.err
    snap("apply", "job", "--branch", "fix", "--yes", cwd=folder)
    assert says(host, "show fix:packages/lib/index.js") == "picked"


def test_the_roots_programs_on_the_path_are_the_copys(package, host):
    tool = host / "node_modules/.bin/tool"
    write(host, {"node_modules/.bin/tool": '#!/bin/sh\necho used > "${0%/*}/mark"; cat "${0%/*}/mark"\n'})
    tool.chmod(0o755)
    path = f"{tool.parent}:/usr/bin:/bin"
    done = package.snap("run", "--provider", package.provider, "--dev", "--", "tool", env={"PATH": path})
    assert done.out == "used\n" and read(tool.parent).keys() == {"tool"}


def test_a_folder_of_the_callers_gets_a_notice_instead(host, tmp_path):
    write(host, MONOREPO)
    done = snap("in", "--deps", "--to", tmp_path / "own", cwd=host / "packages/a")
    assert "nothing of the monorepo" in done.err and (tmp_path / "own/node_modules").is_dir()
