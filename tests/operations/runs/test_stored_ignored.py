"""Ignored files that a run wrote, and that no tool can make again, outlive its sandbox."""

import io
import shutil
import tarfile

import pytest

from snapstore import InputError, SandboxOptions
from snapstore.operations.runs import ignored_work
from support import needs
from support.files import Executable, Link, changes, read, write
from support.processes import snap

RULES = "/plans/\n/data/\nbuild/\nnode_modules/\n__pycache__/\n*.o\n*.log\n.env\n/app\n/env\n/dist/*\n"
PLAN = {"plans/design.md": "the plan\n"}


@pytest.fixture(autouse=True)
def files(host):
    write(host, {".gitignore": RULES, "main.c": "main\n"})


@pytest.fixture(params=["pooled", "to", "overlay"])
def start(request, project, tmp_path):
    """Starts a run in each kind of workspace on this machine, and runs a script there."""
    if request.param == "overlay":
        needs.bubblewrap()

    def run_script(script, **options):
        if request.param == "to":
            options["to"] = tmp_path / f"to-{len(project.log())}"
        elif request.param == "overlay":
            options |= {"copy": "overlay", "sandbox": SandboxOptions(provider="bwrap")}
        run = project.copy_in(**options)
        assert run.execute(["sh", "-ec", script]).exit_code == 0
        return run

    return run_script


def stored(project, run, *candidates):
    """Those of the paths that can be read from the run."""
    found = {}
    for path in candidates:
        try:
            found[path] = b"".join(project.cat(f"{run.name}:{path}")).decode()
        except InputError as error:
            assert error.kind == "unknown_path"
    return found


def test_cat_and_include_reach_a_file_after_the_release(host):
    script = "mkdir plans; echo plan >plans/design.md; echo 1 >plans/other; umask 077; echo key >.env"
    done = snap("run", "--yes", "--name", "job", "--", "sh", "-c", script, cwd=host)
    assert "Ignored, but stored with the run: .env, plans" in done.err and "is kept" not in done.err
    snap("gc", cwd=host)
    snap("verify", cwd=host)
    assert snap("cat", "job:plans/design.md", cwd=host).out == "plan\n"
    assert "it has .env, plans/design.md" in snap("out", "job", "--include", "typo", cwd=host, code=2).err
    for _ in range(2):
        snap("out", "job", "--include", "design.md", "--include", "/.env", cwd=host)
    snap("apply", "job", "--yes", cwd=host)
    assert read(host / "plans") == {"design.md": b"plan\n"}
    assert (host / ".env").stat().st_mode & 0o777 == 0o600
    assert snap("cat", "job:plans/other", cwd=host).out == "1\n"


@pytest.mark.parametrize("how", ["continue_run", "fork"])
@pytest.mark.parametrize("delete", [False, True])
def test_a_follow_up_and_a_fork_get_them_back(project, start, how, delete):
    first = start("mkdir plans; for name in edited kept gone; do echo 1 >plans/$name; done")
    first.release(delete=delete)
    second = start("echo 2 >>plans/edited; rm plans/gone", **{how: first.name})
    assert second.stop().stored_ignored == ("plans",)
    found = stored(project, second, "plans/edited", "plans/kept", "plans/gone")
    assert found == {"plans/edited": "1\n2\n", "plans/kept": "1\n"}
    assert b"".join(project.cat(f"{first.name}@1:plans/gone")) == b"1\n"


def test_only_the_lent_files_that_the_run_changed_are_stored(project, host, start):
    write(host, {".env": "secret", "data/sub/same": "", "data/sub/edited": "1\n"})
    run = start("echo 2 >>data/sub/edited; echo 3 >data/sub/new", with_paths=["data", ".env"])
    run.stop()
    found = stored(project, run, ".env", "data/sub/same", "data/sub/edited", "data/sub/new")
    assert found == {"data/sub/edited": "1\n2\n", "data/sub/new": "3\n"}


def test_work_in_a_lent_build_folder_whose_rule_was_lifted_is_named_and_stored(project, host, start):
    write(host, {"build/old": "", "myenv/.gitignore": "*\n", "myenv/pyvenv.cfg": ""})
    run = start("echo >.gitignore; echo work >build/release.sh; echo >myenv/new", deps=True)
    copied = run.stop()
    assert [(item.path, item.reason) for item in copied.skipped] == [("build", "rule_lifted")]
    assert stored(project, run, "build/old", "build/release.sh") == {"build/release.sh": "work\n"}
    assert ("added", "build/release.sh") in changes(run.copy_out(include=["/build"]).changes)


def test_what_an_earlier_run_left_is_not_stored(project):
    first = project.copy_in()
    write(first.workspace, {**PLAN, "a.log": ""})
    first.stop()
    run = project.copy_in()
    write(run.workspace, {"plans/mine": ""})
    run.stop()
    assert stored(project, run, "plans/design.md", "a.log", "plans/mine") == {"plans/mine": ""}


def test_what_tools_make_and_what_the_user_excludes_is_not_stored(project):
    made = ["main.o", "build/x", "node_modules/a/b.js", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a.py"]
    made += ["plans/node_modules/a.js", "plans/a.o", "dist/a.js", ".pytest_cache/v/x", "a.log", "plans/big"]
    run = project.copy_in(exclude=["*.log"])
    write(run.workspace, dict.fromkeys(made, "") | {".pytest_cache/.gitignore": "*\n"})
    write(
        run.workspace, {"app": Executable(bytes(2 << 20)), "plans/build/steps": "", "plans/link": Link("x")}
    )
    assert run.copy_out(exclude=["big"]).stored_ignored == ("plans",)
    assert stored(project, run, *made, "plans/build/steps", "plans/link").keys() == {
        "plans/build/steps",
        "plans/link",
    }


@pytest.mark.parametrize("limit", ["MOST_FILES", "MOST_BYTES"])
def test_above_the_limit_the_sandbox_is_kept(project, monkeypatch, limit):
    monkeypatch.setattr(ignored_work, limit, 10)
    run = project.copy_in()
    write(run.workspace, PLAN | {f"data/{number}": "1" for number in range(11)})
    copied = run.stop()
    assert [(item.path, item.reason) for item in copied.skipped] == [
        ("data", "not_stored"),
        ("plans", "ignored"),
    ]
    with pytest.raises(InputError, match="could not be copied out, at data"):
        run.release()
    assert not run.copy_out(exclude=["/data"]).needs_sandbox
    run.release()
    assert stored(project, run, *PLAN, "data/0") == PLAN


def test_the_message_above_the_limit_names_the_way_out(host):
    script = "mkdir data; truncate -s 101M data/big"
    done = snap("run", "--yes", "--name", "job", "--", "sh", "-c", script, cwd=host)
    assert (
        "up to 10,000 ignored files and 100 MiB" in done.err and "the sandbox of run job is kept" in done.err
    )
    assert "`snap out --run job --include /data` stages that; `--exclude` instead gives it up" in done.err


@pytest.mark.parametrize("route", ["folder", "tar"])
def test_a_result_from_elsewhere_brings_its_own_and_keeps_those_of_the_workspace(project, tmp_path, route):
    run = project.copy_in()
    copy = write(shutil.copytree(run.workspace, tmp_path / "copy"), PLAN | {"main.c": "edited\n"})
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.add(copy, ".")
    run.copy_out(copy) if route == "folder" else run.copy_out(tar=io.BytesIO(stream.getvalue()))
    write(run.workspace, {"a.log": "log\n"})
    assert changes(run.stop().changes) == [("modified", "main.c")]
    assert stored(project, run, *PLAN, "a.log") == PLAN | {"a.log": "log\n"}


def test_a_partial_tar_keeps_deletes_and_includes_what_an_earlier_one_stored(project):
    def upload(names, **options):
        with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
            for name in names:
                archive.addfile(tarfile.TarInfo(name))
        return run.copy_out(tar=io.BytesIO(stream.getvalue()), partial=True, **options)

    run = project.copy_in(workspace=False)
    upload(["plans/a", "plans/b", "plans/c"])
    assert changes(upload(["plans/d"], deleted=["plans/a"], include=["/plans/b"]).changes) == [
        ("added", "plans/b")
    ]
    assert stored(project, run, "plans/a", "plans/c", "plans/d").keys() == {"plans/c", "plans/d"}
