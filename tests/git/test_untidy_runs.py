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
