"""`--copy overlay`, on real mounts."""

import io
import json
import os
import random
import shutil
import sys
import tarfile
import threading

import pytest

from snapstore import InputError, MachineError, SandboxOptions, Store, pause, platforms
from support import edits, needs
from support.files import Executable, Link, disk_usage, let_clock_move, read, stats, write
from support.processes import commit_all, snap
from support.sampling import sample

pytestmark = pytest.mark.slow

BWRAP = SandboxOptions(provider="bwrap")
PROJECT = {
    ".gitignore": "*.o\nnode_modules\nbuild\n",
    "src/main.c": "main\n",
    "src/util/a.c": "a\n",
    "src/util/b.c": "b\n",
    "docs/index.md": "docs\n",
    "tools/greet": Executable(b"#!/bin/sh\necho hello\n"),
    "bin": Link("tools"),
}


@pytest.fixture(autouse=True)
def bubblewrap():
    needs.bubblewrap()


def overlay(project, **options):
    return project.copy_in(copy="overlay", sandbox=BWRAP, **options)


def sh(run, script, **options):
    with open("output", "w+b") as output:
        assert run.execute(["sh", "-ec", script], stdout=output, **options).exit_code == 0
        output.seek(0)
        return output.read()


def shown(run, folder):
    """Unpacks what a command sees in the run's workspace."""
    shutil.rmtree(folder, ignore_errors=True)
    with tarfile.open(fileobj=io.BytesIO(sh(run, "tar -c ."))) as archive:
        archive.extractall(folder, filter="fully_trusted")
    return folder


def layers_in(store):
    return sorted(os.listdir(store.path / "layers"))


def changes(copied):
    return {change.path: change.status for change in copied.changes}


@pytest.mark.parametrize("runner", ["bwrap", "bwrap as an ordinary user"], indirect=True)
def test_a_run_changes_only_its_upper_folder_and_its_changes_arrive(runner, host, tmp_path):
    write(host, PROJECT)
    script = """
        ./bin/greet; echo edit >> src/main.c; rm docs/index.md; chmod -x tools/greet
        rm -r src/util; mkdir src/util; echo new > src/util/c.c; touch x.o"""
    done = runner.sh(script, "--copy", "overlay", "--keep", "--json")
    assert (done.json["copy"], done.json["written_files"]) == ("overlay", 0) and "hello" in done.err
    (listed,) = runner.snap("ps", "--json").json["runs"]
    assert listed["workspace"] is None and listed["sandbox"]
    (layer,) = (tmp_path / "store/layers").iterdir()
    assert read(layer) == read(host)
    assert runner.snap("exec", "--", "ls", "src/util", "x.o").out.split() == ["x.o", "src/util:", "c.c"]
    runner.snap("apply", "--yes")
    assert (host / "src/main.c").read_text() == "main\nedit\n" and not os.listdir(host / "docs")
    assert os.listdir(host / "src/util") == ["c.c"] and not os.access(host / "tools/greet", os.X_OK)


@pytest.mark.parametrize("seed", sample(range(8), 2))
def test_a_copy_out_equals_a_full_scan_of_what_the_overlay_shows(project, store, host, tmp_path, seed):
    rng = random.Random(seed)
    tool = SandboxOptions(read_only=[edits.__file__])

    def edit_project(count):
        for _ in range(count):
            edits.random_edit(rng, host)

    write(host, {"keep": "", "a/a/a": "1", "a/b/c.o": "2", "b/a/b": "3", "b/b": "4"})
    edit_project(15)
    # The second and third round reuse the workspace, and have the project's edits written on top.
    for _ in range(3):
        run, twin = overlay(project), project.copy_in(workspace=False)
        assert twin.copy_out(source=shown(run, tmp_path / "shown")).result == run.base
        assert run.copy_out().result == run.base
        for _ in range(3):
            command = [sys.executable, "-IS", edits.__file__, str(rng.random()), "6"]
            assert run.execute(command, sandbox=tool).exit_code == 0
            # A folder at a new path has no stat cache, so it is read whole.
            folder = shown(run, tmp_path / f"shown{rng.random()}")
            assert run.copy_out().result == twin.copy_out(source=folder).result
        run.stop(force=True)
        edit_project(8)
    assert len(layers_in(store)) == 1


@pytest.mark.parametrize("seed", sample(range(4), 1))
def test_follow_ups_and_forks_show_what_a_plain_workspace_would(project, host, tmp_path, seed):
    rng = random.Random(seed)
    write(host, {"keep": "", "mine/a/a": "1", "mine/b/c.o": "2", "its/a/b": "3", "its/b/a": "4"})
    run = overlay(project, name="first")
    for _ in range(3):
        command = [sys.executable, "-IS", edits.__file__, str(rng.random()), "8"]
        run.execute(command, workdir="its", sandbox=SandboxOptions(read_only=[edits.__file__]))
        sh(run, "find . '(' -name '.*ignore' -o -name .git ')' -prune -exec rm -r {} +")
        for _ in range(8):
            edits.random_edit(rng, host / "mine")
        for rules in (*host.rglob(".*ignore"), *host.rglob(".git")):
            shutil.rmtree(rules) if rules.is_dir() else rules.unlink()
        run = project.copy_in(continue_run="first")
        assert run.copied_in.copy == "overlay"
        plain, fork = (project.copy_in(fork="first", copy=copy) for copy in ("plain", None))
        assert read(shown(run, tmp_path / "shown")) == read(plain.workspace)
        assert read(shown(fork, tmp_path / "shown")) == read(plain.workspace)
        assert read(plain.workspace / "mine") == read(host / "mine")
        assert fork.copy_out().result == run.copy_out().result == plain.copy_out().result


def test_a_scan_lists_only_the_upper_folders_that_have_changed(project, host, monkeypatch):
    write(host, {f"d{n}/sub/{name}": "old" for n in range(20) for name in "ab"})
    run = overlay(project)
    sh(run, "for n in 1 2 3 4 5; do echo new > d$n/sub/a; done")
    let_clock_move()
    run.copy_out()
    run.apply()
    run.copy_out()
    sh(run, "echo newer > d1/sub/a; echo new > d9/sub/b")
    monkeypatch.setattr(pause, "hook", (points := []).append)
    assert set(changes(run.copy_out())) == {"d1/sub/a", "d9/sub/b"}
    assert points.count("scan.listed") == 5


def test_a_file_that_differs_from_the_last_runs_gets_a_fresh_mtime(project, host):
    needs.program("make")
    write(host, {".gitignore": "out.o\n", "in": "original\n", "Makefile": "out.o: in\n\tcp in out.o\n"})
    first = overlay(project)
    assert sh(first, "echo edited > in; make -s; cat out.o") == b"edited\n"
    first.discard()
    let_clock_move()
    second = overlay(project)
    assert second.copied_in.reused and sh(second, "cat out.o; make -s; cat out.o") == b"edited\noriginal\n"


@pytest.mark.parametrize(
    ("output", "lending"),
    [
        ("build/main.o", {"deps": True}),
        ("src/main.abi3.so", {"deps": True}),
        ("generated/main.o", {"with_paths": ["generated"]}),
    ],
)
def test_lent_build_output_is_never_newer_than_the_layers_sources(project, store, host, output, lending):
    write(host, {**PROJECT, ".gitignore": "build/\n*.so\ngenerated/\n"})
    overlay(project).discard()
    let_clock_move()
    write(host, {output: "from other sources"})
    let_clock_move()
    run = overlay(project, **lending)
    sh(run, f"test -f {output} && test src/main.c -nt {output}")
    overlay(project, **lending)
    assert len(layers_in(store)) == 1


@pytest.mark.parametrize("runner", ["bwrap", "bwrap as an ordinary user"], indirect=True)
def test_dependencies_and_git_are_lent_within_the_overlay(runner, host):
    commit_all(write(host, PROJECT))
    write(host, {"src/util/node_modules/left/index.js": "left\n", "only/node_modules/x": "x\n"})
    before = read(host), stats(host)
    script = """
        test "$PWD" = "$0"; cat src/util/node_modules/left/index.js only/node_modules/x >&2
        test -z "$(git status --porcelain)"; rm -r src/util/node_modules/left
        echo edit >> src/util/a.c; git commit -qam edited"""
    flags = ("--provider", "bwrap", "--copy", "overlay", "--dev", "--json")
    for reused in (False, True):
        done = runner.snap("run", *flags, "--", "sh", "-ec", script, host)
        assert "left\nx\n" in done.err and done.json["reused"] == reused
        assert {item["how"] for item in done.json["lent"]} == {"overlay", "borrowed"}
        assert [change["path"] for change in done.json["changes"]] == ["src/util/a.c"]
        assert [commit["subject"] for commit in done.json["commits"]] == ["edited"]
    assert (read(host), stats(host)) == before


def test_a_lent_folder_hides_what_the_layer_has_at_its_path(project, host):
    write(host, {"app": "", "node_modules/committed": ""})
    overlay(project).discard()
    (host / "node_modules/committed").rename(host / "node_modules/installed")
    write(host, {".gitignore": "node_modules\n"})
    assert sh(
        project.copy_in(copy="overlay", with_paths=["node_modules"], sandbox=BWRAP), "ls node_modules"
    ) == (b"installed\n")


def test_protected_paths_workdirs_and_programs_are_found_in_the_layer(project, host):
    write(host, PROJECT | {".snapignore": "secret\n", "web/.vscode/tasks.json": "{}"})
    run = overlay(project)
    for refused in (".snapignore", "web/.vscode/new"):
        assert run.execute(["touch", refused]).exit_code == 1
    assert sh(run, "cat .snapignore; touch web/allowed; rm web/allowed") == b"secret\n"
    assert sh(run, "ls", workdir="src/util") == b"a.c\nb.c\n"
    sh(run, "cp tools/greet tools/again; rm -r docs")
    assert run.execute(["./bin/again"]).exit_code == 0
    with pytest.raises(InputError, match="has no folder docs"):
        run.execute(["true"], workdir="docs")
    assert set(changes(run.copy_out())) == {"tools/again", "docs/index.md"}


def test_a_link_in_the_layer_brings_no_file_of_the_host_into_the_sandbox(project, host, tmp_path):
    write(tmp_path / "elsewhere", {"private": Executable(b"#!/bin/sh\necho seen\n")})
    write(host, {"tool": Link(str(tmp_path / "elsewhere/private"))})
    with pytest.raises(InputError, match="could not run it"):
        overlay(project).execute(["./tool"])


def test_a_private_file_stays_private_when_the_run_moves_it(project, host):
    write(host, PROJECT | {"src/key": "secret"})
    (host / "src/key").chmod(0o600)
    run = overlay(project)
    sh(run, "mv src/key moved; echo more >> moved")
    run.copy_out()
    run.apply()
    assert (host / "moved").stat().st_mode & 0o777 == 0o600


def test_runs_share_one_layer_which_du_counts_once_and_gc_frees_last(project, store, host):
    write(host, {f"d{n % 5}/f{n}": os.urandom(20_000) for n in range(100)})
    runs = []
    for number in range(3):
        write(host, {"d0/f0": str(number)})
        runs.append(overlay(project))
    usage = store.du()
    assert usage.layer_bytes >= disk_usage(host) > 10 * (usage.workspace_bytes - usage.layer_bytes)
    runs[0].discard()
    runs[1].discard()
    project.forget(keep_last=1)
    store.gc()
    assert sh(runs[2], "cat d0/f0; ls d1 | wc -l") == b"220\n" and not runs[2].copy_out().changes
    runs[2].discard()
    assert store.du().reclaimable_bytes >= usage.layer_bytes
    assert store.gc().freed_bytes >= usage.layer_bytes and layers_in(store) == []


def test_a_project_that_has_moved_on_gets_a_new_layer_and_the_old_one_goes_when_unused(project, store, host):
    def move_on():
        write(host, {f"f{n}": os.urandom(8) for n in range(250)})

    move_on()
    kept = overlay(project)
    old = layers_in(store)
    move_on()
    overlay(project).discard()
    assert len(layers_in(store)) == 2
    kept.release(delete=True)
    move_on()
    assert overlay(project).copied_in.written_files == 0
    assert len(layers_in(store)) == 1 and layers_in(store) != old


def test_a_layer_is_not_deleted_under_a_copy_in_that_has_yet_to_save_its_run(project, store, host, at_point):
    write(host, {f"f{n}": "old" for n in range(250)})

    def start_another():
        write(host, {f"f{n}": "new" for n in range(250)})
        other = threading.Thread(target=overlay, args=(project,))
        other.start()
        other.join()

    at_point("in.filled", start_another)
    overlay(project)
    assert len(layers_in(store)) == 2


@pytest.mark.usefixtures("local_provider")
def test_a_layer_that_was_cut_short_is_never_used(host, tmp_path):
    write(host, PROJECT)
    flags = ("--provider", "bwrap", "--copy", "overlay")
    snap("in", *flags[2:], cwd=host, code=2)
    snap("run", *flags, "--", "true", cwd=host, at="kill:layer.written:1", code=-9)
    (unfinished,) = (tmp_path / "store/layers").iterdir()
    (unfinished / "src/main.c").write_text("")
    assert snap("run", *flags, "--", "cat", "src/main.c", cwd=host).out.startswith("main\n")
    assert not unfinished.exists()


def test_a_changed_layer_is_reported_and_rebuilt_without_losing_the_runs_work(project, store, host):
    write(host, PROJECT)
    run = overlay(project)
    sh(run, "echo work > new")
    assert store.verify().ok
    (store.path / "layers" / layers_in(store)[0] / "src/main.c").write_text("tampered\n")
    assert set(changes(run.copy_out())) == {"new"}
    assert "has been changed" in store.verify().problems[0]
    assert store.verify(repair=True).ok
    assert sh(run, "cat src/main.c new") == b"main\nwork\n"


def test_what_a_power_cut_uncovers_of_the_layer_is_not_the_runs_work(project, store, host, monkeypatch):
    write(host, PROJECT)
    overlay(project).release(delete=True)
    write(host, {"src/main.c": "the user's newer work\n"})
    (host / "docs/index.md").unlink()
    run = overlay(project)
    (upper,) = store.path.glob("workspaces/*/host")
    (upper / "src/main.c").unlink()
    (upper / "docs/index.md").unlink()
    monkeypatch.setattr(platforms, "boot_id", lambda: "another start")
    copied = run.copy_out()
    assert not copied.changes and not copied.complete


def test_tasks_run_in_overlays(host, config):
    write(host, PROJECT)
    tasks = [{"task_id": id, "command": ["sh", "-c", f"echo {id} >> src/util/{id}.c"]} for id in "ab"]
    (config / "plan.json").write_text(json.dumps({"tasks": tasks}))
    snap("tasks", "run", config / "plan.json", "--copy", "overlay", "--yes", cwd=host)
    assert read(host / "src/util") == {"a.c": b"a\na\n", "b.c": b"b\nb\n"}
    assert snap("du", "--json").json["layer_bytes"] > 0


def test_an_overlay_that_cannot_work_is_refused_with_the_reason(project, host, tmp_path, config):
    write(host, PROJECT)
    for options, reason in (
        ({"sandbox": SandboxOptions(provider="local")}, "needs the provider bwrap, not local"),
        ({"to": tmp_path / "folder"}, "takes no `--to`"),
        ({"workspace": False}, "needs a workspace"),
    ):
        with pytest.raises(InputError, match=reason):
            project.copy_in(copy="overlay", **options)
    assert project.runs() == []
    with pytest.raises(InputError, match="an overlay, which works under bwrap"):
        project.copy_in(copy="overlay").execute(["true"], sandbox=SandboxOptions(provider="local"))
    with needs.case_folding_file_system(tmp_path / "exfat") as disk, Store.open(disk / "store") as other:
        with pytest.raises(MachineError, match="--copy overlay cannot work in the store"):
            other.project(host).copy_in(copy="overlay")
        assert other.project(host).runs() == []


def test_the_settings_choose_it_and_a_projects_own_need_trust(host, config):
    write(host, PROJECT | {".snapstore/settings.toml": '[workspace]\ncopy = "overlay"\n'})
    assert "--trust" in snap("in", cwd=host, code=2).err
    started = snap("in", "--trust", "--json", cwd=host).json
    assert (started["copy"], started["workspace"]) == ("overlay", None)
    assert snap("in", "--copy", "plain", "--json", cwd=host).json["copy"] == "plain"
    assert (
        'is "overlay", which needs the provider'
        in snap("run", "--provider", "local", "--", "true", cwd=host, code=125).err
    )
