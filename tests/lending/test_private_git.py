"""`--git`, with real Git inside the sandbox and out."""

import json
import os
import subprocess

import pytest

from support import needs
from support.files import Executable, read, write
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow

LOOK = "git status --porcelain; git diff; git diff --cached; git log --format='%H %D %s'"
WORK = """
    echo stashed >> a; git stash -q; git stash pop -q --index
    git checkout -q -b topic; echo new > new; git add -A; git commit -qm 'Add new' -m 'Because.'
    git gc -q --prune=now; git fsck --no-dangling; git status --porcelain; git show --format= --name-status"""


def repository(folder, *options):
    commit_all(write(folder, {"a": "a\n", "b": "b\n", ".gitignore": "*.log\n"}), "first", *options)
    git("tag", "-a", "-m", "one", "v1", cwd=folder)
    return commit_all(write(folder, {"a": "a\nsecond\n"}), "second")


def layout(kind, tmp_path):
    """Returns the project."""
    top = tmp_path / "repos"
    if kind == "subfolder":
        write(top / "main", {"other/file": "", "apps/web/a": "a\n", "apps/web/b": "b\n", "apps/readme": ""})
        return repository(top / "main") / "apps/web"
    main = repository(top / "main", *(["--object-format=sha256"] if kind == "sha256" else []))
    if kind == "linked worktree":
        git("worktree", "add", "--quiet", "-b", "side", top / "side", cwd=main)
        return top / "side"
    if kind in ("shallow", "shared"):
        source = ["--depth=1", f"file://{main}"] if kind == "shallow" else ["--shared", main]
        git("clone", "--quiet", *source, top / "clone", cwd=top)
        for key, value in (("user.name", "Tess Tester"), ("user.email", "tess@example.com")):
            git("config", key, value, cwd=top / "clone")
        return top / "clone"
    if kind == "submodule":
        git(
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            "-q",
            repository(top / "lib"),
            "lib",
            cwd=main,
        )
        commit_all(main, "with a submodule")
    if kind == "detached":
        git("checkout", "--quiet", "--detach", "v1", cwd=main)
    if kind == "split index":
        git("update-index", "--split-index", "--index-version=4", cwd=main)
    return main


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "linked worktree",
        "subfolder",
        "submodule",
        "detached",
        "shallow",
        "shared",
        "sha256",
        "split index",
    ],
)
def test_git_shows_what_it_shows_in_the_project_and_never_changes_that(runner, tmp_path, kind):
    runner.folder = folder = layout(kind, tmp_path)
    write(folder, {"b": "staged\n"})
    git("add", "b", cwd=folder)
    write(folder, {"b": "staged\nand more\n", "untracked": "", "noise.log": ""})
    expected = git("-c", f"alias.look=!cd ./$GIT_PREFIX; {LOOK}", "look", cwd=folder).decode()
    before = read(tmp_path / "repos")

    assert runner.sh(LOOK, "--git").out == expected
    done = runner.sh(WORK, "--dev", "--report", tmp_path / "report.json")
    prefix = "apps/web/" if kind == "subfolder" else ""
    assert done.out.split() == [
        word
        for pair in zip("MMAA", ["a", "b", "new", "untracked"], strict=True)
        for word in (pair[0], prefix + pair[1])
    ]
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["commits"] == [{"subject": "Add new", "message": "Add new\n\nBecause."}]
    assert [change["path"] for change in report["changes"]] == ["a", "new"] and report["skipped"] == []
    assert "\n  Add new\n" in done.err and read(tmp_path / "repos") == before


def test_a_submodule_has_its_own_private_repository(runner, tmp_path):
    runner.folder = layout("submodule", tmp_path)
    script = """git submodule status; cd lib; echo x >> a
        git -c user.name=n -c user.email=e@example.com commit -qam Inner"""
    done = runner.sh(script, "--git", "--json")
    assert git("submodule", "status", cwd=runner.folder).decode() in done.err
    assert [commit["subject"] for commit in done.json["commits"]] == ["Inner"]


def test_only_the_users_name_comes_along(runner, host, tmp_path):
    repository(host)
    git("remote", "add", "origin", "https://user:hunter2@example.com/x.git", cwd=host)
    git("config", "http.extraHeader", "Authorization: hunter2", cwd=host)
    git("config", "user.name", 'Tess "T" \\ #1', cwd=host)
    write(host, {".git/hooks/pre-commit": Executable(b"#!/bin/sh\nexit 1\n")})
    script = """git commit -q --allow-empty -m x; git log -1 --format='%an <%ae>'
        git remote; ! grep -r hunter2 .git"""
    assert runner.sh(script, "--git").out == 'Tess "T" \\ #1 <tess@example.com>\n'


def test_the_configuration_that_a_command_writes_runs_nothing_outside_its_sandbox(host, tmp_path, config):
    needs.bubblewrap()
    repository(host)
    trap = f"touch {tmp_path}/escaped"
    script = f"""git commit -q --allow-empty -m '\x1b[2Jx'
        for key in core.fsmonitor core.pager pager.log gpg.program; do git config $key '{trap}'; done"""
    done = snap("run", "--git", "--keep", "--", "sh", "-ec", script, cwd=host)
    snap("run", "--continue", snap("ps", "--json", cwd=host).json["runs"][0]["run"], "--", "true", cwd=host)
    assert "1 commit" in done.err and "\x1b" not in done.err and not (tmp_path / "escaped").exists()


def test_history_that_holds_an_excluded_path_is_named(host):
    commit_all(write(host, {"keys/old.pem": "old", "private.txt": "private", ".env": "A=1", "a": ""}))
    git("rm", "-rq", "keys", cwd=host)
    git("rm", "-q", "--cached", ".env", cwd=host)
    commit_all(write(host, {".snapignore": "*.pem\nprivate.txt\nnever\n", ".gitignore": ".env\n"}))
    done = snap("run", "--git", "--", "git", "status", "--porcelain", cwd=host)
    assert "history holds .env, keys/old.pem, private.txt, which" in done.err and done.out == ""


def test_what_cannot_work_is_refused_by_name_and_passed_over_by_dev(host, tmp_path):
    write(host, {"a": ""})
    commit_all(write(tmp_path, {".gitignore": "*\n"}), "a repository above, which tracks nothing here")
    assert "is not in one" in snap("in", "--git", cwd=host, code=2).err
    assert snap("in", "--dev", "--json", cwd=host).json["lent"] == []
    repository(host)
    assert "`--git` gives" in snap("in", "--with", ".git", cwd=host, code=2).err
    assert "Git is not installed" in snap("in", "--git", cwd=host, env={"PATH": "/nowhere"}, code=6).err
    assert "no Git repository" in snap("in", "--dev", cwd=host, env={"PATH": "/nowhere"}).err


def test_a_file_that_the_command_commits_comes_back_unless_it_was_lent(runner, host):
    write(repository(host), {"lent.log": ""})
    done = runner.sh("touch made.log; git add -f made.log lent.log", "--git", "--with", "lent.log", "--json")
    assert [change["path"] for change in done.json["changes"]] == ["made.log"]


def test_a_merge_in_progress_and_a_broken_repository_inside_do_no_harm(host):
    git("checkout", "-q", "-b", "side", "v1", cwd=repository(host))
    commit_all(write(host, {"side": ""}), "side")
    git("merge", "-q", "--no-commit", "main", cwd=host)
    write(host, {"old/.git": "gitdir: /gone\n", "old/file": ""})
    done = snap("run", "--dev", "--", "sh", "-c", "git commit -qm Merge; git log -1 --format=%P", cwd=host)
    assert len(done.out.split()) == 2 and "old gets no Git repository" in done.err


@pytest.mark.parametrize("work", ["git tag own", "git remote add own /own"])
def test_a_follow_up_keeps_a_repository_with_any_work_of_the_runs(host, work):
    snap("run", "--git", "--keep", "--name", "job", "--", "sh", "-ec", work, cwd=repository(host))
    commit_all(host, "third")
    assert "own" in snap("run", "--continue", "job", "--", "sh", "-c", "git tag; git remote", cwd=host).out


def test_relative_alternates_global_attributes_and_an_identity_in_variables_work_as_outside(runner, tmp_path):
    runner.folder = clone = tmp_path / "repos/clone"
    main = repository(tmp_path / "repos/main")
    write(tmp_path / "home", {".config/git/attributes": "* text eol=crlf\n"})
    git("clone", "-q", "--shared", main, clone, cwd=tmp_path)
    write(clone, {".git/objects/info/alternates": "../../../main/.git/objects\n"})
    people = {
        "AUTHOR_NAME": "Ann",
        "COMMITTER_NAME": "Cem",
        "AUTHOR_EMAIL": "a@example.com",
        "COMMITTER_EMAIL": "c@example.com",
    }
    script = """git status --porcelain 2>&1; git commit -q --allow-empty -m x
        git log -1 --format='%an %ce'; touch new"""
    done = runner.sh(
        script, "--git", "--branch", "x", env={f"GIT_{key}": value for key, value in people.items()}
    )
    assert (clone / "b").read_bytes() == b"b\r\n" and done.out == "Ann c@example.com\n"


def test_a_cherry_pick_under_reftable_goes_on_inside(host, monkeypatch):
    monkeypatch.setenv("PATH", f"{needs.git_with_fsmonitor()}:{os.environ['PATH']}")
    git("checkout", "-q", "-b", "side", "v1", cwd=repository(host, "--ref-format=reftable"))
    commit_all(write(host, {"a": "side\n"}), "side")
    assert subprocess.run(["git", "cherry-pick", "main"], cwd=host, capture_output=True).returncode == 1
    script = "echo both > a; git add a; git -c core.editor=true cherry-pick --continue"
    snap("run", "--git", "--branch", "x", "--", "sh", "-ec", script, cwd=host)
    assert git("log", "--format=%s", "x", cwd=host).split() == [b"second", b"side", b"first"]


def test_a_treeless_clone_fetches_nothing(host, tmp_path):
    git("config", "uploadpack.allowFilter", "true", cwd=repository(host))
    git("clone", "-q", "--filter=tree:0", f"file://{host}", clone := tmp_path / "clone", cwd=tmp_path)
    before = read(write(clone, {".snapignore": "secret\n"}) / ".git")
    assert snap("run", "--git", "--", "git", "status", "-s", cwd=clone).out == "?? .snapignore\n"
    assert read(clone / ".git") == before
