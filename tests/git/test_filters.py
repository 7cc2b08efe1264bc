"""Git LFS and other filters, with the real programs."""

import shutil
import subprocess

import pytest

from support import needs
from support.files import Executable, noise, read, write
from support.git_runs import conflicts, run, says, shown
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow

FIRST, OTHER = "the first content\n", "the other content\n"


@pytest.fixture(params=["lfs", "git-crypt", "script"])
def filtered(request, repo):
    if request.param == "lfs":
        needs.program("git-lfs")
        git("lfs", "install", "--local", cwd=repo)
    elif request.param == "git-crypt":
        subprocess.run([needs.program("git-crypt"), "init"], cwd=repo, check=True, capture_output=True)
    else:
        write(repo, {"rot13": Executable(b"#!/bin/sh\nexec tr a-z n-za-m\n")})
        for key in ("clean", "smudge"):
            git("config", f"filter.script.{key}", "./rot13", cwd=repo)
    commit_all(
        write(repo, {".gitattributes": f"*.dat filter={request.param}\n", "x.dat": FIRST, "y.dat": FIRST})
    )
    git("switch", "-qc", "other", cwd=repo)
    commit_all(write(repo, {"x.dat": OTHER}), "Other")
    git("switch", "-q", "main", cwd=repo)
    assert "content" not in shown(repo, "main:x.dat")
    return repo


def checked_out(repo, revision, name):
    return git("cat-file", "--filters", f"{revision}:{name}", cwd=repo).decode()


def every_blob(repo):
    return git("cat-file", "--batch-all-objects", "--batch", cwd=repo)


def test_the_file_is_unmodified_inside_and_comes_back_from_git_as_it_was(runner, filtered):
    before = read(filtered)
    script = """git status --porcelain; echo x > x.dat; rm y.dat; git checkout -q -- .
        echo x >> x.dat; git stash -q; git stash drop -q
        git commit -qa --allow-empty -m None; git show --format="""
    done = runner.sh(f"{script}; cat x.dat", "--git", "--yes")
    assert done.out == FIRST and "No changes" in done.err and read(filtered) == before


@pytest.mark.parametrize("flags", [["--git"], ["--git", "--from", "main"], ["--no-git"]])
def test_the_working_form_never_reaches_a_delivered_commit(filtered, flags):
    write(filtered, {"y.dat": "my own content\n"})
    commit = (
        "git add new.dat x.dat; git commit -qm One; git commit -q --allow-empty -m Two"
        if "--git" in flags
        else ":"
    )
    script = (
        f"echo new content > new.dat; echo edited content > x.dat; {commit}; echo left content > left.dat"
    )
    run(filtered, script, *flags, "--name", "job")
    snap("run", "--continue", "job", "--branch", "x", "--", "true", cwd=filtered)
    assert b" content" not in every_blob(filtered)
    found = [checked_out(filtered, "x", f"{name}.dat") for name in ("new", "x", "left", "y")]
    assert found == ["new content\n", "edited content\n", "left content\n", FIRST]
    tip = says(filtered, "rev-parse x")
    assert snap("apply", "--branch", "x", "--json", cwd=filtered).json["commit"] == tip


def test_a_file_that_was_committed_past_the_filter_is_cleaned(filtered):
    script = (
        "git update-index --add --cacheinfo 100644,$(echo raw content | git hash-object -w --stdin),z.dat"
    )
    done = run(filtered, f"{script}; git commit -qm Raw; echo raw content > z.dat", "--branch", "x", "--json")
    assert [item["kind"] for item in done.json["notices"]] == ["commits_filtered"]
    assert b" content" not in every_blob(filtered) and checked_out(filtered, "x", "z.dat") == "raw content\n"


def test_the_stored_form_is_never_applied_nor_cleaned_again(filtered):
    done = run(filtered, "git cat-file blob other:x.dat > x.dat", "--yes", "--json", code=3)
    assert conflicts(done) == {("stored_form", "x.dat")} and (filtered / "x.dat").read_text() == FIRST
    snap("apply", "--branch", "x", cwd=filtered)
    assert checked_out(filtered, "x", "x.dat") == OTHER


def test_a_restore_of_the_users_edit_is_seen_through_the_filter(filtered):
    done = run(write(filtered, {"x.dat": "mine\n"}), "git restore .", "--yes", "--json", code=3)
    assert conflicts(done) == {("discards_uncommitted", "x.dat")}


@pytest.mark.parametrize("filtered", ["script"], indirect=True)
def test_a_filter_that_the_run_edited_does_not_run(filtered, tmp_path):
    run(filtered, f"echo 'touch {tmp_path}/escaped' > rot13; echo new content > x.dat", "--branch", "x")
    assert not (tmp_path / "escaped").exists() and checked_out(filtered, "x", "x.dat") == "new content\n"


@pytest.mark.parametrize("filtered", ["git-crypt"], indirect=True)
def test_the_run_gets_neither_the_key_nor_a_hidden_file(filtered):
    commit_all(write(filtered, {"hidden.dat": "hidden content\n", ".snapignore": "hidden.dat\n"}))
    run(filtered, "! grep -rq -e 'hidden content' -e GITCRYPTKEY . .git; git status --porcelain")


@pytest.mark.parametrize("filtered", ["lfs"], indirect=True)
def test_large_files_of_the_run_and_of_other_branches_reach_the_remote(runner, filtered, tmp_path):
    write(filtered, {"big.log": noise(1)})
    script = """git switch -q other; cat x.dat; git lfs track '*.bin' > /dev/null; cp big.log big.bin
        git add -A; git commit -qm Big; git switch -q main"""
    assert runner.sh(script, "--git", "--with", "big.log", "--name", "job").out == OTHER
    runner.sh("git switch -q other; cmp big.log big.bin", "--continue", "job", "--branch", "x")
    git("init", "-q", "--bare", tmp_path / "remote", cwd=filtered)
    git("remote", "add", "origin", f"file://{tmp_path}/remote", cwd=filtered)
    git("push", "-q", "origin", "x", cwd=filtered)
    assert noise(1) in read(tmp_path / "remote/lfs").values()


@pytest.mark.parametrize("filtered", ["lfs"], indirect=True)
def test_a_large_file_that_was_never_downloaded_stays_a_pointer(filtered):
    pointer = shown(filtered, "main:x.dat")
    git("add", "-A", cwd=write(filtered, {"x.dat": pointer, "y.dat": pointer}))
    shutil.rmtree(filtered / ".git/lfs/objects")
    done = run(
        filtered,
        "git switch -q other; git switch -q -; cat x.dat; touch new",
        "--from",
        "main",
        "--branch",
        "x",
    )
    assert done.out == pointer and says(filtered, "diff --name-only main x") == "new"
