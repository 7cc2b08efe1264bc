"""`--branch`, `--ref` and `--from REV`."""

import json

import pytest

from snapstore import ConflictError
from support.files import Executable, Link, read, write
from support.git_runs import (
    LINES,
    checkout_state,
    conflicts,
    edit,
    run,
    says,
    shown,
    subjects,
    with_submodule,
)
from support.processes import commit_all, finish, git, on_terminal, snap

pytestmark = pytest.mark.slow


def test_from_a_prompt_to_a_push_beside_the_users_own_work(runner, repo, tmp_path):
    git("init", "-q", "--bare", tmp_path / "remote", cwd=repo)
    git("switch", "-qc", "feature", cwd=repo)
    commit_all(write(repo, {"feature": ""}), "Feature")
    git("add", write(repo, {"b": "staged\n", "notes": "mine\n"}) / "b", cwd=repo)
    before = checkout_state(repo)
    script = """test -z "$(git status --porcelain)"; test ! -e notes; test ! -e feature
        git branch --show-current
        echo fixed > b; git commit -qam Fix; git rev-parse HEAD; echo rest > rest"""
    done = runner.sh(
        script,
        "--dev",
        "--from",
        "main",
        "--branch",
        "fix",
        "-m",
        "The rest",
        "--report",
        tmp_path / "report",
    )
    git("push", "-q", tmp_path / "remote", "fix", cwd=repo)
    assert subjects(tmp_path / "remote", "fix") == ["The rest", "Fix", "first"]
    assert done.out.split() == ["snap/work", says(repo, "rev-parse fix^")] and checkout_state(repo) == before
    report = json.loads((tmp_path / "report").read_text())
    assert (report["branch"], report["commit"], report["complete"]) == (
        "fix",
        says(repo, "rev-parse fix"),
        True,
    )
    assert runner.snap("ps", "--json").json["runs"] == [] and says(repo, "fsck --no-dangling") == ""


@pytest.mark.parametrize("flag", ["--git", "--no-git"])
def test_what_was_left_uncommitted_becomes_one_commit_without_the_users_edits(repo, flag):
    commit_all(write(repo, {"gone": "", "old": LINES.upper(), "users": "", "tool": ""}))
    edit(repo, "a", "line 2\n", "mine\n")
    edit(repo, "old", "LINE 3\n", "MINE\n")
    (write(repo, {"untracked": "mine", "b": "mine\n"}) / "users").unlink()
    script = """sed -i 's/line 18/agent/' a; rm gone; mkdir d; mv old d/new
        ln -s a link; chmod +x tool; touch x.log"""
    run(repo, script, flag, "--branch", "x")
    git("worktree", "add", "-q", "../look", "x", cwd=repo)
    delivered = {name: content for name, content in read(repo.parent / "look").items() if ".git" not in name}
    assert delivered == {
        "a": LINES.replace("line 18", "agent").encode(),
        "b": b"b\n",
        "d/new": LINES.upper().encode(),
        "link": Link("a"),
        "tool": Executable(b""),
        "users": b"",
    }
    assert says(repo, "rev-parse x^") == says(repo, "rev-parse main")


def test_work_that_cannot_be_separated_is_a_conflict_that_names_the_files(repo):
    write(repo, {"b": "mine\n", "draft": "mine\n", "fine": "mine\n"})
    run(repo, "echo agent >> b; echo agent >> draft; echo agent > new", "--name", "job")
    before = read(repo)
    done = snap("apply", "--branch", "x", "--json", cwd=repo, code=3)
    assert conflicts(done) == {("includes_uncommitted", "b"), ("includes_uncommitted", "draft")}
    assert read(repo) == before
    snap("apply", "--branch", "x", "--accept", "includes_uncommitted", cwd=repo)
    assert says(repo, "diff --name-only main x").split() == ["b", "draft", "new"]


def test_edits_of_the_users_that_the_agent_committed_are_named(repo):
    edit(write(repo, {"b": "mine\n", "draft": "mine\n"}), "a", "line 2\n", "mine\n")
    script = (
        "git add draft b; git commit -qm All; git stash -q; sed -i 's/line 18/agent/' a; git commit -qam Own"
    )
    [told] = run(repo, script, "--branch", "x", "--json").json["notices"]
    assert (told["kind"], told["paths"]) == ("committed_yours", [{"path": "b"}, {"path": "draft"}])
    assert "mine" not in shown(repo, "x:a") and subjects(repo, "x") == ["Own", "All", "first"]


@pytest.mark.parametrize("flag", ["--git", "--no-git"])
@pytest.mark.parametrize("commits", [False, True])
def test_work_that_was_applied_before_a_follow_up_is_still_the_runs(repo, flag, commits):
    run(repo, "sed -i 's/line 2$/one/' a; echo one > new", flag, "--name", "job", "--yes")
    if commits:
        commit_all(repo, "Applied")
    edit(repo, "a", "line 10", "mine")
    snap("run", "--continue", "job", "--branch", "x", "--", "sed", "-i", "s/line 18/two/", "a", cwd=repo)
    assert shown(repo, "x:a") == LINES.replace("line 2\n", "one\n").replace("line 18", "two")
    assert shown(repo, "x:new") == "one\n"


def test_each_round_of_feedback_moves_the_branch_forwards(repo):
    tips = []
    rounds = ["echo 1 > one", "echo 2 > two", "true", "git add -A; git commit -qm All", "echo 3 > three"]
    for number, script in enumerate(rounds):
        run(repo, script, "--continue" if number else "--name", "job", "--branch", "x")
        tips.append(says(repo, "rev-parse x"))
    assert set(tips) <= set(says(repo, "rev-list x").split()) and tips[1] == tips[2]
    assert says(repo, "diff --name-only main x").split() == ["one", "three", "two"]


def test_a_reviewers_commits_on_the_branch_stay(repo):
    def review(old, new):
        git("switch", "-q", "x", cwd=repo)
        edit(repo, "a", old, new)
        git("switch", "-q", "main", cwd=commit_all(repo, "Suggestion"))

    run(repo, "sed -i 's/line 2$/one/' a", "--name", "job", "--branch", "x")
    review("line 10", "reviewer")
    for script in ("true", "sed -i 's/line 18/two/' a", "git commit -qam Own; touch three"):
        run(repo, script, "--continue", "job", "--branch", "x")
    assert shown(repo, "x:a") == LINES.replace("line 2\n", "one\n").replace("line 10", "reviewer").replace(
        "line 18", "two"
    )
    tip = says(repo, "rev-parse x")
    done = run(repo, "sed -i 's/line 10/agent/' a", "--continue", "job", "--branch", "x", code=3)
    assert "conflict with the run in a" in done.err and says(repo, "rev-parse x") == tip


def test_an_existing_branch_moves_only_forwards_unless_forced_and_undo_moves_it_back(project, repo):
    git("branch", "behind", cwd=repo)
    run(repo, "echo 1 > one", "--branch", "taken")
    taken = says(repo, "rev-parse taken")
    run(repo, "echo 2 > two", "--name", "job", "--branch", "behind")
    assert "--force" in snap("apply", "--branch", "taken", cwd=repo, code=3).err
    assert "would be at" in snap("apply", "--branch", "taken", "--force", "--dry-run", cwd=repo).err
    assert says(repo, "rev-parse taken") == taken
    snap("apply", "--branch", "taken", "--force", cwd=repo)
    assert shown(repo, "taken:two") == "2\n"
    snap("undo", "--yes", cwd=repo)
    snap("undo", "job", "--yes", cwd=repo)
    assert says(repo, "rev-parse taken behind").split() == [taken, says(repo, "rev-parse main")]
    assert project.run("job").state == "staged"
    git("branch", "-f", "taken", "main", cwd=repo)
    with pytest.raises(ConflictError, match="has changed since"):
        project.undo_last()
    git("branch", "-f", "taken", taken, cwd=repo)
    assert "Deleted the branch taken" in snap("undo", "--yes", cwd=repo).err
    assert says(repo, "branch --list taken") == ""


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("main", "checked out"),
        ("side", "checked out"),
        ("main/x", "beside main"),
        ("a..b", "not a valid name"),
        ("HEAD", "not a valid name"),
        ("", "not a valid name"),
    ],
)
def test_a_branch_that_cannot_be_written_stops_the_run_before_it_starts(repo, name, cause):
    git("worktree", "add", "-q", "-b", "side", "../side", cwd=repo)
    done = run(repo, "echo ran", "--branch", name, "--force", code=125)
    assert cause in done.err and done.out == ""


def test_no_branch_is_made_without_a_repository_work_or_success(repo, tmp_path):
    assert (
        "is not in one"
        in snap("run", "--branch", "x", "--", "true", cwd=write(tmp_path / "plain", {"a": ""}), code=125).err
    )
    assert "was not written" in run(repo, "touch new; false", "--branch", "x", code=1).err
    script = "git switch -qc side; git commit -q --allow-empty -m Side; git switch -q main"
    assert "--ref side" in run(repo, script, "--branch", "x", "--name", "job", code=2).err
    assert "it has side" in snap("apply", "job", "--branch", "x", "--ref", "sdie", cwd=repo, code=2).err
    assert says(repo, "branch --format=%(refname)") == "refs/heads/main"
    assert not any(info["has_sandbox"] for info in snap("ps", "--json", cwd=repo).json["runs"])


def test_a_stash_is_delivered_with_its_untracked_files_and_without_the_users_edits(repo):
    edit(write(repo, {"draft": "mine"}), "a", "line 2\n", "mine\n")
    run(repo, "sed -i 's/line 18/agent/' a; echo new > new; git stash -qu; echo later > b")
    snap("apply", "--branch", "x", "--ref", "stash@{0}", cwd=repo)
    assert says(repo, "diff --name-only main x").split() == ["a", "new"] and len(subjects(repo, "x")) == 2
    assert shown(repo, "x:a") == LINES.replace("line 18", "agent")


def test_the_question_after_a_run_offers_the_branch(repo):
    terminal = on_terminal("run", "--git", "--name", "job", "--", "touch", "new", cwd=repo)
    for question, answer in (
        (r"\[b\]ranch", "b"),
        ("name", "main"),
        ("checked out(.|\n)*name", ""),
        ("Keep the", "n"),
    ):
        terminal.expect(question)
        terminal.sendline(answer)
    assert finish(terminal)[1] == 0
    assert says(repo, "diff --name-only main job") == "new" and not (repo / "new").exists()


def test_no_hook_of_the_users_runs_and_the_first_commit_can_be_delivered(host):
    commit_all(host)
    git("update-ref", "-d", "HEAD", cwd=host)
    write(
        host,
        {
            f".git/hooks/{name}": Executable(b"#!/bin/sh\nexit 1\n")
            for name in ("reference-transaction", "pre-commit")
        },
    )
    run(host, "echo 1 > one; git add one; git commit -qm One; echo 2 > two", "--branch", "x")
    assert says(host, "ls-tree --name-only x").split() == ["one", "two"]


@pytest.mark.parametrize("kind", ["subfolder", "sparse", "hidden", "sha256", "shallow", "blobless", "crlf"])
@pytest.mark.parametrize("source", [[], ["--from", "HEAD"]], ids=["folder", "revision"])
def test_what_the_workspace_lacks_or_converts_stays_as_it_was_committed(tmp_path, kind, source):
    top = write(tmp_path / "top", {"app/a": "a\n", "app/b": "b\n", "app/key": "key\n", "other/c": "c\n"})
    commit_all(commit_all(top, "first", *["--object-format=sha256"] * (kind == "sha256")), "second")
    git("config", "uploadpack.allowFilter", "true", cwd=top)
    clone = {
        "shallow": ["--depth=1"],
        "blobless": ["--filter=blob:none", "--sparse"],
        "crlf": ["-c", "core.autocrlf=true"],
    }
    identity = ["-c", "user.name=n", "-c", "user.email=n@example.com"]
    git(
        "clone",
        "-q",
        *identity,
        *clone.get(kind, []),
        f"file://{top}",
        top := tmp_path / "clone",
        cwd=tmp_path,
    )
    if kind in ("sparse", "blobless"):
        git("sparse-checkout", "set", "app", cwd=top)
    if kind == "hidden":
        write(top, {".snapignore": "key\n", ".git/info/exclude": ".snapignore\n"})
    folder, enter = (top / "app", "") if kind == "subfolder" else (top, "cd app; ")
    script = (
        f"{enter}git status --porcelain; echo x > new; git add -A; git commit -qm New; sed -i s/b/B/ b; ls"
    )
    listed = run(folder, script, *source, "--name", "job").out.split()
    assert listed == ["a", "b", *["key"] * (kind != "hidden"), "new"]
    assert run(folder, "git status --porcelain", "--fork", "job", "--branch", "x").out == " M app/b\n"
    assert says(top, "diff --name-status --no-renames HEAD x").split() == ["M", "app/b", "A", "app/new"]
    assert shown(top, "x:app/b") == "B\n"


class TestFromRevision:
    def test_a_follow_up_stays_clean_and_an_apply_minds_the_branch(self, repo):
        git("switch", "-qc", "feature", cwd=repo)
        commit_all(write(repo, {"feature": ""}), "Feature")
        snap("run", "--from", "main", "--name", "job", "--", "touch", "one", cwd=write(repo, {"mine": ""}))
        assert snap("run", "--continue", "job", "--", "ls", cwd=repo).out.split() == ["a", "b", "one"]
        assert conflicts(snap("apply", "--yes", "--json", cwd=repo, code=3)) == {("other_branch", ".")}
        snap("apply", "--branch", "x", cwd=repo)
        assert says(repo, "diff --name-only main x") == "one"

    def test_a_dry_run_and_in_take_it_too(self, repo):
        git("tag", "v1", cwd=repo)
        commit_all(write(repo, {".env": "KEY=1", "b": "second\n"}), "second")
        git("rm", "-q", ".env", cwd=repo)
        preview = snap("run", "--from", "HEAD", "--dry-run", "--json", cwd=repo).json
        assert preview["base"] == snap("in", "--from", "HEAD", "--json", cwd=repo).json["base"]
        assert [item["path"] for item in preview["secrets"]] == [".env"]
        assert snap("run", "--from", "v1", "--", "cat", "b", cwd=repo).out == "b\n"

    def test_a_name_that_means_two_things_is_refused(self, repo):
        run(repo, "touch one", "--name", "fix", "--branch", "fix")
        git("branch", "b", cwd=repo)
        for word in ("fix", "b"):
            assert f"`{word}^0` means the revision" in snap("in", "--from", word, cwd=repo, code=2).err
        assert run(repo, "git log -1 --format=%s", "--from", "fix^0").out == "Changes of run fix\n"


class TestSubmodules:
    @pytest.fixture(autouse=True)
    def library(self, repo, tmp_path):
        with_submodule(repo, tmp_path / "library")

    def pointer(self, repo):
        return says(repo, "rev-parse x:lib")

    @pytest.mark.parametrize("commit", ["true", "git commit -qam Bump"])
    def test_an_update_is_named_by_an_apply_and_delivered_by_a_branch(self, repo, commit):
        done = run(repo, f"git -C lib checkout -q main; echo new > b; {commit}", "--yes", "--json", code=4)
        assert [(item["path"], item["reason"]) for item in done.json["skipped"]] == [("lib", "submodule")]
        assert says(repo, "status --porcelain") == "M b"
        assert "submodules" not in snap("apply", "--branch", "x", "--json", cwd=repo).json
        assert self.pointer(repo) == says(repo / "lib", "rev-parse main")
        assert says(repo / "lib", "branch --list x") == ""

    @pytest.mark.parametrize("flags", [["--git"], ["--no-git"], ["--from", "main"]])
    def test_edits_there_get_the_branch_too(self, repo, flags):
        edit(repo / "lib", "code", "line 2\n", "mine\n")
        before = checkout_state(repo)
        done = run(repo, "sed -i 's/line 18/agent/' lib/code", *flags, "--branch", "x", "--json")
        assert done.json["submodules"] == [{"path": "lib", "commit": self.pointer(repo)}]
        assert (
            shown(repo / "lib", "x:code") == LINES.replace("line 18", "agent")
            and checkout_state(repo) == before
        )

    def test_a_commit_that_a_side_branch_points_to_comes_along(self, repo):
        script = """git switch -qc side; (cd lib; git switch -qc own; echo x >> code; git commit -qam Inner)
            git commit -qam Bump; git switch -q main; git submodule update -q"""
        run(repo, script)
        snap("apply", "--branch", "x", "--ref", "side", cwd=repo)
        assert (
            subjects(repo / "lib", f"-1 {self.pointer(repo)}") == ["Inner"] == subjects(repo / "lib", "-1 x")
        )

    def test_a_pointer_that_moves_with_no_file_is_named_too(self, repo):
        script = "git update-index --cacheinfo 160000,$(git -C lib rev-parse main),lib; git commit -qm Bump"
        assert "a submodule" in run(repo, script, "--yes", code=4).err
        snap("apply", "--branch", "x", cwd=repo)
        assert self.pointer(repo) == says(repo / "lib", "rev-parse main")

    def test_a_removal_is_delivered(self, repo):
        run(repo, "git rm -q lib", "--branch", "x")
        assert "lib" not in says(repo, "ls-tree --name-only x").split()
