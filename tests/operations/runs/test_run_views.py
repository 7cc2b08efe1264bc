"""What a run has changed since an earlier result, and in each of its commits."""

import pytest

from snapstore import InputError
from support.files import write
from support.git_runs import LINES, edit, run
from support.processes import commit_all


def lines(diff):
    return {
        change.path: [
            f"{line.status} {line.text.decode().strip()}"
            for hunk in change.hunks(context=0)
            for line in hunk.lines
        ]
        for change in diff
    }


def test_what_is_new_leaves_out_the_users_edits_and_survives_an_apply(project, host):
    write(host, {"a": LINES})
    attempt = project.copy_in(name="fix")
    for number in (1, 2, 3):
        if number > 1:
            edit(write(host, {f"mine{number}": "1\n"}), "a", f"line {10 + 2 * number}\n", "mine\n")
            attempt = project.copy_in(continue_run="fix")
        edit(attempt.workspace, "a", f"line {2 * number}\n", f"round {number}\n")
        attempt.copy_out()
    rounds = [word for n in (1, 2, 3) for word in (f"removed line {2 * n}", f"added round {n}")]
    assert [result.index for result in attempt.results()] == [1, 2, 3]
    assert attempt.results()[-1].id == attempt.result
    for _ in ("staged", "applied"):
        assert [lines(attempt.diff(since=n)) for n in (0, 1, 2)] == [
            {"a": rounds[2 * n :]} for n in (0, 1, 2)
        ]
        assert not attempt.diff(since=3)
        attempt.info().pending and attempt.apply()
    with pytest.raises(InputError, match="has no result 4"):
        attempt.diff(since=4)


def test_each_commit_has_its_own_changes_also_after_a_merge_and_a_delivery(project, host):
    commit_all(write(host, {"a": "1\n", "gone": "x\n"}))
    run(
        host, "echo 2 > a; git commit -qam 'Two' -m Why; git rm -q gone; git commit -qm Drop", "--name", "fix"
    )
    commit_all(write(host, {"mine": "1\n"}), "Mine")
    run(host, "echo 3 > a; git commit -qam Three; echo 4 > a", "--continue", "fix")
    fix = project.run("fix")
    fix.apply(branch="topic")
    commits = fix.commits()
    assert [commit.message for commit in commits] == ["Two\n\nWhy", "Drop", "Three"]
    assert [lines(fix.diff(commit=commit.id)) for commit in commits] == [
        {"a": ["removed 1", "added 2"]},
        {"gone": ["removed x"]},
        {"a": ["removed 2", "added 3"]},
    ]
    [change] = fix.diff(commit=commits[0].id)
    assert [b"".join(change.read(side)) for side in ("old", "new")] == [b"1\n", b"2\n"]
    with pytest.raises(InputError, match="has no commit --all"):
        fix.diff(commit="--all")
    with pytest.raises(InputError, match="not to its Git repository"):
        project.confined(git=False).run("fix").commits()
