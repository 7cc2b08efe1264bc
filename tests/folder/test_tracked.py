"""`--tracked`, with Git as the oracle."""

import os
import random

import pytest

from snapstore import InputError
from snapstore.folder.ignore.git_index import tracked_paths
from support.files import changes, let_clock_move, paths, read, write
from support.processes import commit_all, git, snap


@pytest.mark.parametrize("form", ["2", "3", "4", "split", "sha256"])
def test_the_index_is_read_as_git_reads_it(host, form):
    rng = random.Random(form)
    names = {
        "/".join(rng.choice(["a", "bb", "é" * 9, "x" * 200]) for _ in range(3)) + "n" * n for n in range(40)
    }
    names = sorted(names | {f"many/{number}" for number in range(400)})
    commit_all(
        write(host, dict.fromkeys(names, "")),
        "first",
        *(["--object-format=sha256"] if form == "sha256" else []),
    )
    if form == "split":
        git("config", "splitIndex.maxPercentChange", "100", cwd=host)
        git("update-index", "--split-index", cwd=host)
    elif form.isdigit():
        git("update-index", "--index-version", form, cwd=host)
    git("rm", "-q", "--cached", *rng.sample(names[:100], 9), *names[150:350], cwd=host)
    write(host, {"added": "", names[-1]: "edited"})
    git("add", *(["--intent-to-add"] if form != "2" else []), "added", cwd=host)
    git("add", names[-1], cwd=host)
    assert tracked_paths(os.fsencode(host / ".git")) == git("ls-files", "-z", cwd=host).split(b"\0")[:-1]


@pytest.fixture
def forced(host):
    files = ["a.log", "dist/lib/app.js", "dist/private.js", "hidden.log", "sub/b.log"]
    write(host, dict.fromkeys([*files, "dist/lib/other.js", "other.log", "sub/plain"], "1\n"))
    commit_all(write(host, {".gitignore": "*.log\ndist\n", ".snapignore": "hidden.log\n"}))
    write(host, {"dist/.snapignore": "private.js\n"})
    git("add", "--force", *files, cwd=host)
    return host


def test_tracked_files_are_recorded_unless_our_own_rules_exclude_them(forced, project, store):
    plain = [".gitignore", ".snapignore", "sub/plain"]
    for _ in range(2):
        project.snapshot(tracked=True, exclude=["a.log"])
        assert paths(project) == sorted([*plain, "dist/lib/app.js", "sub/b.log"])
        let_clock_move()
        project.snapshot()
        assert paths(project) == plain
    project.snapshot(tracked=True)
    git("add", "--force", "other.log", cwd=forced)
    assert changes(project.status()) == [("added", "other.log")]
    assert [item.path for item in project.ignored(tracked=True)] == [
        "dist/.snapignore",
        "dist/lib/other.js",
        "dist/private.js",
        "hidden.log",
    ]
    assert [entry.path for entry in store.ls(forced / "sub", tracked=True)] == ["b.log", "plain"]
    assert store.verify().ok


def test_a_run_edits_a_tracked_file_with_the_flag_and_names_it_without(forced):
    named = snap("in", "--json", cwd=forced)
    assert "although Git tracks it: a.log, dist/private.js, sub/b.log and dist/lib/app.js" in named.err
    assert {"path": "a.log"} in named.json["tracked_but_ignored"]
    no_git = {"PATH": "/nowhere"}
    snap(
        "run",
        "--tracked",
        "--yes",
        "--",
        "/bin/sh",
        "-c",
        "echo 2 >> dist/lib/app.js",
        cwd=forced,
        env=no_git,
    )
    assert read(forced)["dist/lib/app.js"] == b"1\n2\n"


def test_a_damaged_index_is_named_but_stops_no_plain_run(forced, project):
    index = forced / ".git/index"
    index.write_bytes(index.read_bytes()[:100])
    with pytest.raises(InputError, match="is not a Git index"):
        project.snapshot(tracked=True)
    assert project.copy_in().copied_in.files == 3
