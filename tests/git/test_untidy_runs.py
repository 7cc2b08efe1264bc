"""Deliveries after the Git commands that people and agents use besides `add` and `commit`."""

import pytest

from support.files import write
from support.git_runs import conflicts, edit, run, says, shown, subjects
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow


def test_a_file_that_the_run_untracked_and_ignored_does_not_come_back(repo):
    commit_all(write(repo, {"d/:env": "KEY=1\n"}))
    script = """git rm -qr --cached d; echo :env > d/.gitignore; git rm -q b; git add -A
        git commit -qm Untrack
        echo again > b"""
    run(repo, script, "--branch", "x")
    assert says(repo, "ls-tree -r --name-only x").split() == [".gitignore", "a", "b", "d/.gitignore"]


def test_edits_of_the_users_that_only_an_earlier_commit_has_are_named(repo):
    edit(write(repo, {"notes": "mine\n"}), "a", "line 2\n", "mine\n")
    script = """echo 1 > b; git add -A; git commit -qm All
        git rm -q --cached notes; git checkout -q HEAD^ -- a; echo 2 > b; git commit -qam Oops"""
    [told] = run(repo, script, "--branch", "x", "--json").json["notices"]
    assert (told["kind"], told["paths"]) == ("committed_yours", [{"path": "a"}, {"path": "notes"}])


@pytest.mark.parametrize("kind", ["subfolder", "hidden"])
def test_what_the_user_staged_where_the_run_cannot_see_stays_out_of_its_commits(repo, kind):
    commit_all(write(repo, {"app/f": "1\n", ".snapignore": "/a\n/new\n" * (kind == "hidden")}))
    git("add", "a", "new", cwd=write(repo, {"a": "mine\n", "new": "mine\n"}))
    folder, enter = (repo / "app", "") if kind == "subfolder" else (repo, "cd app; ")
    if kind == "subfolder":
        git("rm", "-q", "b", cwd=repo)
    script = f"{enter}git status --porcelain; echo 2 > f; git commit -qam Own"
    assert run(folder, script, "--branch", "x").out == ""
    assert says(repo, "diff --name-only main x") == "app/f"


def test_a_branch_that_the_user_is_rebasing_is_refused(repo):
    git("worktree", "add", "-q", "-b", "x", side := repo.parent / "side", cwd=repo)
    commit_all(write(side, {"own": ""}))
    git("-c", "sequence.editor=echo break >>", "rebase", "-qi", "main", cwd=side)
    assert "middle of a rebase" in run(repo, "touch new", "--branch", "x", "--force", code=125).err


def test_commits_in_a_detached_worktree_of_the_runs_are_stored(repo):
    script = """git worktree add -q --detach .git/idle; git worktree add -q --detach .git/try
        cd .git/try; echo 1 > new; git add new; git commit -qm Try"""
    assert [ref["name"] for ref in run(repo, script, "--name", "job", "--json").json["refs"]] == [
        "detached/try"
    ]
    run(repo, "true", "--continue", "job")
    snap("apply", "--branch", "x", "--ref", "detached/try", cwd=repo)
    assert subjects(repo, "x") == ["Try", "first"] and shown(repo, "x:new") == "1\n"


def test_a_worktree_that_the_run_added_is_not_committed_as_files(repo):
    script = "git worktree add -q trees/f; echo 1 > trees/f/loose; git init -q tool; echo 1 > tool/new"
    run(repo, script, "--name", "job")
    for _ in range(2):
        done = snap("apply", "job", "--branch", "x", "--json", cwd=repo, code=4)
        assert [item["path"] for item in done.json["skipped"]] == ["trees/f"]
        assert says(repo, "diff --name-only main x") == "tool/new"
        run(repo, "true", "--continue", "job")


def test_half_a_rebase_is_not_delivered_as_the_runs_work(repo):
    script = """git switch -qc f; for n in 1 2; do touch $n; git add $n; git commit -qm $n; done
        git rebase -q --exec false main || true"""
    assert "middle of a Git merge" in run(repo, script, "--branch", "x", code=3).err
    assert conflicts(snap("apply", "--branch", "x", "--json", cwd=repo, code=3)) == {
        ("unfinished_merge", ".")
    }
    snap("apply", "--branch", "half", "--accept", "unfinished_merge", cwd=repo)
    snap("apply", "--branch", "x", "--ref", "f", cwd=repo)
    assert (subjects(repo, "half"), subjects(repo, "x")) == (["1", "first"], ["2", "1", "first"])


def test_a_missing_identity_is_named_without_a_temporary_folder(repo):
    run(repo, "touch new")
    git("config", "user.name", "", cwd=repo)
    told = snap("apply", "--branch", "x", cwd=repo, code=6).err
    assert "git config user.name" in told and "snapstore-git-" not in told


def test_a_worktree_of_the_users_inside_the_project_does_not_take_the_branch(repo):
    git("worktree", "add", "-q", "-b", "mine", "tree", cwd=repo)
    done = run(repo, "touch new; echo 2 > tree/b", "--branch", "x", code=4)
    assert "another Git worktree" in done.err and says(repo, "diff --name-only main x") == "new"
