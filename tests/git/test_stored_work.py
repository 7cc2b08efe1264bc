"""Every result keeps the run's commits, branches, tags and stashes."""

import signal

import pytest

from support import needs
from support.files import noise, read, write
from support.git_runs import edit, run, says, shown, subjects, with_submodule
from support.processes import commit_all, finish, git, on_terminal, snap

pytestmark = pytest.mark.slow

ASIDE = """git switch -qc side; echo s > s; git add s; git commit -qm Side; git tag -am note v2
    git switch -q main; echo 1 > b; git stash push -qm older
    echo 2 > b; touch loose; git stash push -qum newer"""
LOOK = "git stash list --format=%gs; git log --format=%s side; git cat-file -t v2; git status --porcelain"
SEEN = "On main: newer\nOn main: older\nSide\nfirst\ntag\n"


def names(document):
    return [ref["name"] for ref in document["refs"]]


def test_work_that_changes_no_file_is_listed_and_outlives_forget_and_gc(runner, repo):
    before = read(repo)
    done = runner.sh(ASIDE, "--git", "--name", "job", "--yes", "--json")
    assert done.json["changes"] == [] and read(repo) == before
    assert sorted(names(done.json)) == ["side", "stash@{0}", "stash@{1}", "tags/v2"]
    runner.snap("forget", "--keep-last", "0")
    runner.snap("gc")
    runner.snap("verify")
    [listed] = runner.snap("ps", "--json").json["runs"]
    assert (listed["state"], listed["has_sandbox"], listed["refs"]) == ("staged", False, done.json["refs"])
    assert "--branch NAME" in runner.snap("ps").err
    assert runner.sh(LOOK, "--fork", "job").out == runner.sh(LOOK, "--continue", "job").out == SEEN


def test_space_is_counted_checked_and_given_back(repo, tmp_path):
    write(repo, {"big.log": noise(1, 3 << 20)})
    run(
        repo,
        "git switch -qc x; git add -f big.log; git commit -qm Big; git switch -q main",
        "--name",
        "job",
        "--with",
        "big.log",
    )
    [usage] = snap("du", "--json", cwd=repo).json["projects"]
    assert usage["bytes"] > 3 << 20
    pack = max((tmp_path / "store/packs").iterdir(), key=lambda path: path.stat().st_size)
    sound = pack.read_bytes()
    pack.write_bytes(sound[: 1 << 20] + b"damage" + sound[(1 << 20) + 6 :])
    assert "run job" in snap("verify", cwd=repo, code=5).out
    snap("apply", "job", "--branch", "x", "--ref", "x", cwd=repo, code=5)
    pack.write_bytes(sound)
    snap("discard", "job", "--yes", cwd=repo)
    snap("forget", "job", cwd=repo)
    snap("gc", cwd=repo)
    assert sum(path.stat().st_size for path in (tmp_path / "store/packs").iterdir()) < 1 << 20


def test_a_repack_in_the_run_stores_nothing_of_the_projects(repo, tmp_path):
    commit_all(write(repo, {"big": noise(2, 2 << 20)}), "big")
    run(repo, "echo x > b; git commit -qam X; git repack -qad", "--branch", "x")
    assert sum(path.stat().st_size for path in (tmp_path / "store/packs").iterdir()) < 3 << 20


def test_commits_are_stored_after_snap_was_killed(repo):
    run(repo, "true", "--name", "job", "--keep")
    script = "git commit -q --allow-empty -m Made"
    snap("exec", "job", "--", "sh", "-c", script, cwd=repo, at="kill:out.scanned:1", code=-signal.SIGKILL)
    assert names(snap("stop", "job", "--yes", "--json", cwd=repo).json) == ["main"]
    snap("apply", "job", "--branch", "x", cwd=repo)
    assert subjects(repo, "x") == ["Made", "first"]


def test_commits_are_stored_when_the_terminal_closes(repo):
    script = "git commit -q --allow-empty -m Made; echo ready; sleep 60"
    terminal = on_terminal("run", "--git", "--name", "job", "--", "sh", "-c", script, cwd=repo)
    terminal.expect("ready")
    terminal.kill(signal.SIGHUP)
    terminal.expect("for later")
    terminal.sendeof()
    finish(terminal)
    assert names(snap("ps", "--json", cwd=repo).json["runs"][0]) == ["main"]


@pytest.mark.parametrize("to", [False, True])
def test_a_release_stores_commits_that_were_made_with_no_sandbox(project, repo, tmp_path, to):
    job = project.copy_in(git=True, worktree=True, to=tmp_path / "own" if to else None)
    job.copy_out()
    git("switch", "-qc", "side", cwd=job.workspace)
    commit_all(write(job.workspace, {"s": "s"}), "Side")
    git("switch", "-q", "main", cwd=job.workspace)
    job.release()
    assert job.state == "staged"
    job.apply(branch="x", ref="side")
    assert (job.state, shown(repo, "x:s")) == ("applied", "s")


def test_a_repository_that_the_run_deleted_keeps_its_stored_work(repo):
    run(repo, "git commit -q --allow-empty -m Made", "--name", "job", "--keep")
    run(repo, "rm -rf .git", "--continue", "job", "--branch", "x")
    assert subjects(repo, "x") == ["Made", "first"]


def test_a_new_repository_with_commits_keeps_the_sandbox(repo):
    script = """git init -q inner; cd inner
        git -c user.name=n -c user.email=n@example.com commit -q --allow-empty -m x"""
    assert "the run made this repository" in run(repo, script).err
    assert snap("ps", "--json", cwd=repo).json["runs"][0]["has_sandbox"]


def test_the_commits_in_a_sandbox_of_0_2_come_back(repo, tmp_path):
    old = needs.release(2, write(tmp_path / "release", {}))
    variables = {"PYTHONPATH": f"{old}/store:{old}/cli"}
    assert (
        "kept only as long"
        in run(repo, "git commit -q --allow-empty -m Old", "--keep", "--name", "job", env=variables).err
    )
    commit_all(write(repo, {"mine": ""}), "mine")
    run(repo, 'test -z "$(git status --porcelain)"', "--continue", "job", "--branch", "x")
    assert sorted(subjects(repo, "x")) == ["Merge main", "Old", "first", "mine"]


@pytest.mark.parametrize("keep", [[], ["--keep"]], ids=["released", "kept"])
class TestFollowUp:
    def test_what_the_user_pulled_is_in_the_runs_history(self, runner, repo, keep):
        runner.sh("sed -i 's/line 2$/agent/' a; git commit -qam Agent", "--git", "--name", "job", *keep)
        edit(repo, "a", "line 18", "upstream")
        commit_all(write(repo, {"new": "new\n"}), "Upstream")
        assert (
            runner.sh("git status --porcelain; git restore .; git clean -qfd", "--continue", "job").out == ""
        )
        runner.snap("apply", "--yes")
        assert says(repo, "diff --numstat") == "1\t1\ta" and "upstream" in (repo / "a").read_text()
        runner.snap("apply", "--branch", "x")
        assert says(repo, "diff x") == "" and says(repo, "rev-list x..main") == ""

    def test_without_commits_of_its_own_it_moves_to_the_users(self, repo, keep):
        run(repo, "touch made; git switch -qc topic", "--name", "job", *keep)
        commit_all(write(repo, {"mine": ""}), "second")
        look = "git status --porcelain; git log --format=%s; git branch --show-current"
        assert run(repo, look, "--continue", "job").out == "?? made\nsecond\nfirst\ntopic\n"

    def test_edits_that_overlap_stay_uncommitted_beside_the_users_commit(self, repo, keep):
        run(repo, "echo agent > b; git commit -qam Agent", "--name", "job", *keep)
        commit_all(write(repo, {"b": "mine\n"}), "Mine")
        assert "changed both" in run(repo, "true", "--continue", "job", code=125).err
        done = run(
            repo, "git show HEAD:b", "--continue", "job", "--on-conflict", "markers", "--branch", "x", code=3
        )
        assert done.out == "mine\n" and "conflict markers" in done.err
        run(repo, "echo both > b", "--continue", "job", "--branch", "x")
        assert shown(repo, "x:b") == "both\n" and says(repo, "rev-list x..main") == ""

    def test_it_stays_on_its_branch_when_the_user_has_switched(self, repo, keep):
        run(repo, "echo agent > b", "--name", "job", *keep)
        git("switch", "-qc", "other", cwd=repo)
        commit_all(write(repo, {"other": ""}), "Other")
        done = run(repo, "git add -A; git commit -qm Agent", "--continue", "job", "--branch", "x", "--json")
        assert [item["kind"] for item in done.json["notices"]] == ["edits_left_out"]
        assert says(repo, "diff --name-only main x") == "b"

    def test_a_fork_stays_at_its_parents_commit(self, repo, keep):
        run(repo, "echo agent > b", "--name", "job", *keep)
        commit_all(write(repo, {"mine": ""}), "Mine")
        git("add", write(repo, {"staged": ""}) / "staged", cwd=repo)
        assert (
            run(repo, "git status --porcelain; git log --format=%s", "--fork", "job").out == " M b\nfirst\n"
        )

    def test_a_submodules_commits_come_back(self, repo, tmp_path, keep):
        with_submodule(repo, tmp_path / "library")
        run(repo, "cd lib; echo x >> code; git commit -qam Inner", "--name", "job", *keep)
        commit_all(write(repo, {"mine": ""}), "Mine")
        done = run(
            repo, "git -C lib log -1 --format=%s; git status --porcelain", "--continue", "job", "--json"
        )
        assert "Inner\n M lib\n" in done.err and [
            (r["repository"], r["name"]) for r in done.json["refs"]
        ] == [("lib", "HEAD")]


@pytest.mark.parametrize("point", ["continue.recorded", "continue.git_index"])
def test_a_follow_up_that_is_killed_while_it_merges_is_finished_by_the_next(repo, point):
    run(repo, "echo agent > b; git commit -qam Agent", "--name", "job", "--keep")
    commit_all(write(repo, {"mine": "mine"}), "Mine")
    run(repo, "true", "--continue", "job", at=f"kill:{point}:1", code=-signal.SIGKILL)
    assert run(repo, "git status --porcelain", "--continue", "job", "--branch", "x").out == ""
    assert sorted(subjects(repo, "x")) == ["Agent", "Merge main", "Mine", "first"]
