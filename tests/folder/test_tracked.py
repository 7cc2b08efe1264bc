"""Ignored files that Git tracks, with Git as the oracle."""

import os
import random

import pytest

from snapstore import InputError, Store
from snapstore.folder.ignore import git_index
from snapstore.folder.ignore.git_index import tracked_paths
from snapstore.folder.scan import parallel, scanner
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.scanner import scan
from snapstore.session import rule_options
from snapstore.work import Work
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


PLAIN = [".gitignore", ".snapignore", "sub/plain"]


def test_tracked_files_are_recorded_unless_our_own_rules_exclude_them(forced, project, store):
    for _ in range(2):
        project.snapshot(exclude=["a.log"])
        assert paths(project) == sorted([*PLAIN, "dist/lib/app.js", "sub/b.log"])
        let_clock_move()
        project.snapshot(tracked=False)
        assert paths(project) == PLAIN
    assert changes(project.status()) == []
    assert len(changes(project.diff("@", tracked=True))) == 3
    project.snapshot()
    git("add", "--force", "other.log", cwd=forced)
    assert changes(project.status()) == [("added", "other.log")]
    assert changes(project.diff("@", tracked=False)) == []
    assert [item.path for item in project.ignored()] == [
        "dist/.snapignore",
        "dist/lib/other.js",
        "dist/private.js",
        "hidden.log",
    ]
    assert project.ignored(["a.log"]) == []
    assert [entry.path for entry in store.ls(forced / "sub")] == ["b.log", "plain"]
    assert store.verify().ok


def test_worker_processes_ask_the_index_of_the_right_repository(forced, monkeypatch):
    monkeypatch.setattr(scanner, "_FILES_BEFORE_WORKERS", 0)
    monkeypatch.setattr(parallel, "MOST_FILES_PER_TASK", 1)
    nested = write(
        forced / "nested", {".gitignore": "out\n", "out/a/in": "", "out/b/in": "", "out/b/not": ""}
    )
    commit_all(nested)
    git("add", "--force", "out/a/in", "out/b/in", cwd=nested)
    with Store.open(jobs=3) as store:
        store.project(forced).snapshot()
        inner = ["nested/.gitignore", "nested/out/a/in", "nested/out/b/in"]
        assert paths(store.project(forced)) == sorted(
            [*PLAIN, *inner, "a.log", "dist/lib/app.js", "sub/b.log"]
        )


def test_an_edit_shows_in_status_and_is_restored(forced):
    snap("snapshot", cwd=forced)
    before = read(forced / "dist")
    write(forced, {"dist/lib/app.js": "edited\n"})
    assert "dist/lib/app.js" in snap("status", cwd=forced).out
    snap("restore", "@", "--yes", cwd=forced)
    assert read(forced / "dist") == before
    assert snap("snapshot", "--no-tracked", "--json", cwd=forced).json["files"] == len(PLAIN)


@pytest.mark.parametrize("route", ["restore", "revert", "between", "tar", "imported tar"])
def test_going_back_to_a_tree_that_was_recorded_without_them_deletes_none(forced, project, tmp_path, route):
    git("add", "--force", "alone/c.log", cwd=write(forced, {"alone/c.log": ""}))
    before, ref = read(forced), project.snapshot(tracked=False).id
    if route.endswith("tar"):
        (tar := tmp_path / "old.tar").write_bytes(b"".join(project.export(ref)))
        project.forget(entries=[1])
        ref = project.import_tree(tar).id if route == "imported tar" else tar
    write(forced, {"sub/plain": "edited\n"})
    project.snapshot()
    if route == "between":
        project.apply_between("@", ref)
    elif route == "revert":
        project.revert("@")
    else:
        project.restore(ref)
    assert read(forced) == before


def test_warm_scans_read_neither_the_index_nor_the_files_also_between_plain_runs(
    forced, project, monkeypatch
):
    let_clock_move()
    first = project.snapshot()
    parsed = []
    monkeypatch.setattr(git_index, "tracked_paths", lambda path: parsed.append(path) or tracked_paths(path))
    for _ in range(2):
        run = project.copy_in(workspace=False)
        assert paths(project, f"{run.name}@start") == PLAIN and run.copied_in.read_files == 0
        parsed.clear()
        assert changes(project.status()) == []
        again = project.snapshot()
        assert (again.id, again.read_files, parsed) == (first.id, 0, [])
    write(forced, {".gitignore": "*.log\ndist\n"})
    assert project.snapshot().id == first.id and parsed == []


PATHS = ["a.log", "f", "d/b.log", "d/g", "dist/h", "dist/no", "dist/in/i", "dist/in/j", "e/c.log", "n/k.log"]


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_edits_and_scans_gives_what_git_and_a_full_scan_give(
    host, store, project, request, seed
):
    rng = random.Random(seed)
    write(host, {".gitignore": "*.log\ndist\n", ".snapignore": "no\n", "n/.gitignore": "*.log\n"})
    for top in (host, host / "n"):
        git("init", "-q", cwd=top)
    let_clock_move()
    if seed == 1:
        project.start_watcher()
        request.addfinalizer(project.stop_watcher)
    project.snapshot()
    indexed = set()
    for step in range(25):
        path = rng.choice(PATHS)
        top, name = (host / "n", path[2:]) if path.startswith("n/") else (host, path)
        if rng.random() < 0.2:
            (host / path).unlink(missing_ok=True)
        elif not (host / path).exists() or rng.random() < 0.3:
            write(host, {path: str(step)})
        if (host / path).exists() and rng.random() < 0.6:
            git(*(["rm", "-qf", "--cached"] if path in indexed else ["add", "-f"]), name, cwd=top)
            indexed ^= {path}
        let_clock_move()
        options = {"tracked": rng.random() < 0.6, "include": ["dist/in/j"] if seed == 0 else []}
        if rng.random() < 0.5:
            project.diff("@", tracked=rng.choice([None, True, False]))
        if rng.random() < 0.3:
            project.forget(keep_last=1)
            store.gc()
        found = project.snapshot(**options)
        wanted = {"f", "d/g", *options["include"], *(indexed - {"dist/no"} if options["tracked"] else ())}
        assert set(paths(project)) & set(PATHS) == {each for each in wanted if (host / each).exists()}
        rules = rule_options((), options["include"], False, options["tracked"])
        with Work(1) as work:
            assert scan(ScanRequest(os.fsencode(host), rules), work, None).root.id.hex() == found.id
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


def test_a_plain_run_takes_no_notice_of_what_a_snapshot_has_entered(forced, project):
    git("add", "--force", "dist/lib/other.js", cwd=forced)
    (forced / "dist/lib/other.js").unlink()
    os.mkfifo(forced / "dist/lib/other.js")
    assert [item.path for item in project.snapshot().skipped] == ["dist/lib/other.js"]
    report = project.copy_in(workspace=False).copied_in
    assert report.skipped == () and "dist/lib/app.js" in report.tracked_but_ignored


def test_a_run_from_a_snapshot_gets_them_only_if_it_asks(forced, project):
    git("add", "--force", "alone/c.log", cwd=write(forced, {"alone/c.log": ""}))
    before, plain, whole = read(forced), project.snapshot(tracked=False).id, project.snapshot().id
    assert project.resolve(project.copy_in(source="@", tracked=True).name + "@start") == whole
    run = project.copy_in(source="@")
    assert project.resolve(f"{run.name}@start") == plain
    run.finish(apply=True)
    assert read(forced) == before


def test_a_damaged_index_is_named_but_stops_no_plain_run(forced, project):
    project.snapshot()
    index = forced / ".git/index"
    index.write_bytes(index.read_bytes()[:100])
    let_clock_move()
    for _ in range(2):
        with pytest.raises(InputError, match="is not a Git index"):
            project.snapshot()
        assert project.copy_in().copied_in.files == 3
