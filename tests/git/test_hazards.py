"""Ordinary Git commands in a run must not come back as deletions of the user's own work."""

import pytest

from support.files import read, write
from support.git_runs import conflicts, edit, run, says, shown
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow


@pytest.fixture
def dirty(repo):
    git("branch", "base", cwd=repo)
    commit_all(write(repo, {"feature": "feature\n", "doomed": ""}), "Feature")
    edit(write(repo, {"draft": "my draft\n"}), "a", "line 2\n", "mine\n")
    (repo / "doomed").unlink()
    return repo


@pytest.mark.parametrize(
    "script",
    [
        "git stash -qu; git switch -qc fix base; echo fix > b; git commit -qam Fix",
        "git stash -q",
        "git reset -q --hard HEAD^",
        "git switch -q --orphan other --discard-changes; touch a",
    ],
)
def test_the_files_of_a_run_that_left_its_history_are_not_applied(dirty, script):
    before = read(dirty)
    done = run(dirty, script, "--yes", "--json", "--name", "job", code=3)
    assert conflicts(done) == {("left_history", ".")} and read(dirty) == before
    assert "--branch" in done.err
    run(dirty, "true", "--continue", "job", "--yes", "--on-conflict", "skip", code=3)
    snap("apply", "--yes", "--accept", "left_history", cwd=dirty)
    snap("undo", "--yes", cwd=dirty)
    assert read(dirty) == before


def test_their_commits_can_be_delivered(dirty):
    run(
        dirty,
        "git stash -qu; git switch -qc fix base; echo fix > b; git commit -qam Fix; echo more >> a",
        "--branch",
        "x",
    )
    assert says(dirty, "diff --name-only base x").split() == ["a", "b"] and "mine" not in shown(dirty, "x:a")


@pytest.mark.parametrize(
    ("script", "lost"),
    [
        ("git restore .", ["a", "doomed"]),
        ("git clean -qfd", ["draft"]),
        ("git stash -qu; git stash drop -q", ["a", "doomed", "draft"]),
        ("git checkout a; sed -i 's/line 18/agent/' a", ["a"]),
        ("git checkout a; sed -i 's/line 3/agent/' a", ["a"]),
    ],
)
def test_the_users_uncommitted_work_is_not_discarded(dirty, script, lost):
    before = read(dirty)
    done = run(dirty, f"{script}; echo new > new", "--yes", "--json", code=3)
    assert conflicts(done) == {("discards_uncommitted", path) for path in lost} and read(dirty) == before
    snap("apply", "--yes", "--on-conflict", "skip", cwd=dirty, code=4)
    assert read(dirty) == before | {"new": b"new\n"}


@pytest.mark.parametrize(
    "script",
    [
        "git stash -qu; git stash pop -q; sed -i s/mine/better/ a",
        "git switch -qc fix; git add -A; git commit -qm All; git commit -q --amend -m Better; echo x >> a",
        "mkdir d; mv draft d/final",
        "git rm -q feature b",
    ],
)
def test_ordinary_work_is_applied(dirty, script):
    assert run(dirty, script, "--yes", "--json").json["applied"]


def test_a_run_may_take_back_its_own_applied_work(repo):
    run(repo, "echo one > new; echo one >> a", "--name", "job", "--yes")
    run(repo, "git restore .; git clean -qfd", "--continue", "job", "--yes")
    assert says(repo, "status --porcelain") == ""


def test_a_merge_can_change_protected_settings_and_the_apply_holds_them_back(runner, repo):
    commit_all(write(repo, {".vscode/settings.json": "old", ".claude/settings.json": "old"}), "Settings")
    git("switch", "-qc", "side", cwd=repo)
    commit_all(
        write(repo, {".vscode/settings.json": "new", ".claude/settings.json": "new", "b": "new"}), "New"
    )
    git("switch", "-q", "main", cwd=repo)
    assert runner.sh("git merge -q side; git status --porcelain", "--git", "--yes", code=4).out == ""
    assert says(repo, "status --porcelain") == "M b"
