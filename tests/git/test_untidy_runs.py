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
