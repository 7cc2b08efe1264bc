"""Tasks that start from a revision, have Git inside, or are delivered to a branch."""

import json

import pytest

from snapstore import ConflictError, InputError, TaskBoard
from support import needs
from support.files import read, write
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow

WITH_GIT = {"sandbox": {"git": True}}


def task(id, script, **more):
    return {"task_id": id, "command": ["sh", "-c", script], **more}


def out(folder, *words):
    return git(*words, cwd=folder).decode().strip()


@pytest.fixture
def board(host, project):
    """The user is on `feature`, one commit ahead of `main`, with uncommitted work."""
    commit_all(write(host, {"a": "one\n", "b": "two\n"}))
    git("switch", "--quiet", "--create", "feature", cwd=host)
    commit_all(write(host, {"new": "new\n"}), "feature")
    write(host, {"a": "mine\n", "notes": "mine\n"})
    return TaskBoard(project)


def test_tasks_go_from_a_revision_to_a_branch_and_later_ones_move_it_forwards(host, board, tmp_path):
    def run(*tasks, flags, code=0):
        write(tmp_path, {"plan.json": json.dumps({"tasks": tasks})})
        return snap("tasks", "run", tmp_path / "plan.json", "--json", *flags, cwd=host, code=code).json

    before = read(host)["a"], out(host, "status", "--short", "--branch")
    clean = 'test -z "$(git status --short)" && ls > seen'
    first = task("list", clean, **WITH_GIT), task("copy", "cp a c", depends_on=["list"])
    done = run(*first, flags=["--from", "main", "--branch", "fix"])
    tip = out(host, "rev-parse", "fix")
    assert (done["applies"][0]["commit"], done["projects"][0]["branch"]) == (tip, "fix")
    assert out(host, "log", "--format=%B", "main..fix") == "Work of 2 tasks\n\n- list\n- copy"
    assert (out(host, "show", "fix:seen"), out(host, "show", "fix:c")) == ("a\nb\nseen", "one")

    snap("forget", "--keep-last", "0", cwd=host)
    for _ in range(2):
        run(task("more", "cat a c > d"), flags=["--branch", "fix"])
    assert out(host, "log", "--format=%P %s", f"{tip}..fix") == f"{tip} Task more"
    assert out(host, "show", "fix:d") == "one\none"
    assert (read(host)["a"], out(host, "status", "--short", "--branch")) == before
    snap("undo", "--yes", cwd=host)
    assert out(host, "rev-parse", "fix") == tip

    run(task("bad", "false"), flags=["--branch", "fix"], code=4)
    assert out(host, "rev-parse", "fix") == tip


def test_another_revision_is_refused_until_the_gathered_work_is_delivered(host, board):
    board.add([task("one", "touch one")])
    board.run(source="main")
    board.add([task("two", "touch two")])
    with pytest.raises(ConflictError, match="have started from the commit"):
        board.run(source="feature")
    with pytest.raises(InputError, match="no commit named 'nope'"):
        board.run(source="nope")
    assert board.status().find("two").status == "pending"
    board.run(source="main", branch="first", message="Mine")
    assert out(host, "log", "--format=%s", "main..first") == "Mine"

    board.add([task("three", "touch three")])
    board.run(source="feature", branch="second")
    assert out(host, "diff", "--name-only", "feature", "second") == "three"
    board.clear()
    board.add([task("four", "cp notes four")])
    board.run(branch="third")
    assert out(host, "diff", "--name-only", "feature", "third") == "four"


def test_tasks_follow_the_project_once_it_has_merged_their_branch(host, board):
    board.add([task("one", "echo tasks > b")])
    board.run(branch="fix")
    git("merge", "--quiet", "fix", cwd=host)
    write(host, {"b": "two\n"})
    board.add([task("two", "cp b c")])
    board.run(branch="fix")
    assert (out(host, "diff", "--name-only", "feature", "fix"), out(host, "show", "fix:c")) == ("c", "two")


def test_work_that_is_on_a_branch_can_still_be_applied(host, board):
    board.add([task("one", "touch one")])
    board.run(branch="fix")
    counts = [len(snap("tasks", "run", "--yes", "--json", cwd=host).json["applies"]) for _ in range(2)]
    assert counts == [1, 0] and (host / "one").exists()


def test_a_branch_that_cannot_be_delivered_starts_no_task(host, board):
    git("branch", "ahead", cwd=host)
    board.add([task("one", "touch one")])
    for branch, kind in (("a..b", "bad_name"), ("feature", "branch_in_use"), ("ahead", "branch_exists")):
        with pytest.raises((ConflictError, InputError)) as raised:
            board.run(source="main", branch=branch)
        assert (raised.value.kind, board.status().find("one").status) == (kind, "pending")
    board.run(source="main", branch="ahead", force=True)
    assert out(host, "diff", "--name-only", "main", "ahead") == "one"


def test_a_refused_delivery_does_not_hold_up_other_projects(tmp_path):
    for name in ("blog", "shop"):
        commit_all(write(tmp_path / "sandbox" / name, {"a": ""}))
    tasks = [task("idle", "true", project_id="blog"), task("busy", "touch b", project_id="shop")]
    write(tmp_path, {"plan.json": json.dumps({"tasks": tasks})})
    done = snap("tasks", "run", "plan.json", "--branch", "fix", "--json", code=2).json
    assert {item.get("error", {}).get("kind") for item in done["applies"]} == {"nothing_staged", None}
    assert out(tmp_path / "sandbox/shop", "diff", "--name-only", "main", "fix") == "b"


def test_the_git_work_of_a_task_stays_with_its_run_until_it_is_delivered(host, project, board):
    side = "git switch -qc side && touch s && git add s && git commit -qm Side && git switch -q -"
    board.add(
        [
            task("early", "touch early"),
            task("commits", "touch c && git add . && git commit -qm Own", depends_on=["early"], **WITH_GIT),
            task("aside", side, **WITH_GIT),
            task("fails", "touch f && git add f && git commit -qm Tried && false", **WITH_GIT),
        ]
    )
    assert "its commits in side were not merged" in board.run(source="main").find("aside").detail
    board.retry("fails")
    project.forget(keep_last=0)
    assert "task-early" not in {run.name for run in project.runs(all=True)}

    [told] = project.run("task-commits").apply(branch="own").notices
    assert told.paths == ("early",) and "earlier tasks" in told.message
    project.run("task-fails").apply(branch="tried")
    project.run("tasks").apply(branch="all")
    project.forget(keep_last=0)
    project.run("task-aside").apply(branch="side", ref="side")
    subjects = [out(host, "log", "--format=%s", f"main..{name}") for name in ("own", "tried", "side")]
    assert subjects == ["Own", "Tried", "Side"]
    project.forget(keep_last=0)
    assert [run.name for run in project.runs(all=True)] == ["tasks"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git stash -qu", "left_history"),
        ("echo more >> b && git stash -q -- b", "left_history"),
        ("git reset -q --hard HEAD~", "left_history"),
        ("git restore a", "discards_uncommitted"),
        ("git clean -qf early", "discards_uncommitted"),
    ],
)
def test_a_task_that_takes_back_the_work_of_others_fails(project, board, script, reason):
    board.add([task("early", "touch early"), task("bad", script, depends_on=["early"], **WITH_GIT)])
    assert board.run().find("bad").reason == reason
    assert [change.path for change in project.run("tasks").diff()] == ["early"]
    board.retry("bad")
    assert board.run(accept=[reason, "discards_uncommitted"]).find("bad").status == "completed"


def test_a_task_that_leaves_a_stored_form_or_moves_a_submodule_fails(host, project, board, tmp_path):
    needs.program("git-lfs")
    library = commit_all(write(tmp_path / "library", {"code": "1\n"}))
    git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, "lib", cwd=host)
    git("lfs", "install", "--local", cwd=host)
    git("lfs", "track", "*.bin", cwd=host)
    commit_all(write(host, {"big.bin": "content\n"}))
    move = "cd lib && echo 2 > code && git -c user.name=T -c user.email=t@example.com commit -qam Two"
    board.add(
        [task("pointer", "git show HEAD:big.bin > big.bin", **WITH_GIT), task("move", move, **WITH_GIT)]
    )
    assert [item.reason for item in board.run().tasks] == ["stored_form", "submodule"]
    assert list(project.run("tasks").diff()) == []
    project.run("task-move").apply(branch="moved")
    assert out(host / "lib", "show", f"{out(host, 'rev-parse', 'moved:lib')}:code") == "2"
