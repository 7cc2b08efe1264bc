"""What a run does in ignored paths is listed, and a file that it moves there is not lost."""

import io
import shutil
import tarfile

import pytest

from support.files import let_clock_move, read, write
from support.processes import snap

GENERATOR = "".join(f"print({number})\n" for number in range(20))
FILES = {".gitignore": "build/\nnode_modules/\n", "tools/gen.py": GENERATOR, "src/main.py": "pass\n"}


@pytest.fixture(autouse=True)
def files(host):
    write(host, FILES)


def test_run_yes_keeps_the_sandbox_and_its_hint_brings_the_file_back(host):
    script = "mkdir src/build && mv tools/gen.py src/build/ && echo edit >>src/build/gen.py"
    done = snap("run", "--yes", "--name", "job", "--", "sh", "-c", script, cwd=host, code=4)
    assert "src/build/gen.py may be tools/gen.py, which the run deleted" in done.err
    assert "`snap out --run job --include /src/build` brings that back" in done.err
    assert read(host)["tools/gen.py"] == GENERATOR.encode()
    snap("stop", "job", "--yes", cwd=host, code=4)
    snap("out", "--run", "job", "--include", "/src/build", cwd=host)
    snap("stop", "job", "--yes", cwd=host)
    snap("apply", "job", "--yes", cwd=host)
    assert read(host)["src/build/gen.py"] == GENERATOR.encode() + b"edit\n"


def test_build_output_is_listed_and_changes_no_exit_code(host):
    script = (
        "rm tools/gen.py; mkdir -p build node_modules/x; echo 1 >build/out.o; echo 2 >node_modules/x/gen.py"
    )
    done = snap("run", "--yes", "--json", "--", "sh", "-c", script, cwd=host)
    assert [(item["path"], item["reason"]) for item in done.json["skipped"]] == [
        ("build", "ignored"),
        ("node_modules", "ignored"),
    ]
    assert "New but ignored, so not in the result: build, node_modules" in done.err
    assert "tools/gen.py" not in read(host)
    assert snap("run", "--json", "--", "true", cwd=host).json["skipped"] == []
    again = snap("run", "--json", "--", "touch", "build/more.o", cwd=host).json
    assert again["reused"] and [item["path"] for item in again["skipped"]] == ["build"]


@pytest.mark.parametrize("name", ["gen.py", "renamed.py"])
@pytest.mark.parametrize("route", ["workspace", "folder", "tar", "ref"])
def test_a_moved_file_is_noticed_on_every_route(project, store, tmp_path, route, name):
    run = project.copy_in()
    (run.workspace / "tools/gen.py").unlink()
    write(run.workspace, {f"build/deep/{name}": GENERATOR + "edit\n"})
    copy = shutil.copytree(run.workspace, tmp_path / "copy")
    if route == "tar":
        with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
            archive.add(copy, ".")
        copied = run.copy_out(tar=io.BytesIO(stream.getvalue()))
    else:
        sources = {"workspace": None, "folder": copy, "ref": store.project(copy).snapshot(no_ignore=True).id}
        copied = run.copy_out(sources[route])
    assert [(item.path, item.detail) for item in copied.skipped] == [
        ("build", f"build/deep/{name} may be tools/gen.py, which the run deleted")
    ]
    assert copied.needs_sandbox and not copied.complete


def test_a_file_that_is_moved_under_a_new_rule_is_noticed(project):
    run = project.copy_in()
    write(run.workspace, {".gitignore": "old/\n"})
    (run.workspace / "tools").rename(run.workspace / "old")
    assert run.finish(apply=True).withheld == "incomplete"


def test_a_folder_that_is_moved_into_what_an_earlier_run_left_is_noticed(project):
    first = project.copy_in()
    write(first.workspace, {"build/lib/main.py": "built\n"})
    first.stop()
    run = project.copy_in()
    (run.workspace / "tools").rename(run.workspace / "build/lib/tools")
    assert not run.copy_out().complete


def test_the_deletion_and_the_sandbox_wait_until_the_user_decides(project, host):
    run = project.copy_in()
    write(run.workspace, {"src/main.py": "edited\n"})
    (run.workspace / "tools").rename(run.workspace / "build")
    run.copy_out()
    outcome = run.apply()
    assert [item.path for item in outcome.applied] == ["src/main.py"]
    assert [item.path for item in outcome.skipped if item.incomplete] == ["build", "tools/gen.py"]
    run.apply(["tools/gen.py"])
    assert "tools/gen.py" not in read(host)
    assert run.stop().needs_sandbox and run.info().has_sandbox
    assert run.copy_out(exclude=["/build"]).complete
    assert not run.stop().needs_sandbox


@pytest.mark.parametrize(
    "script",
    [
        "rm src/main.py; echo 'bundle()' >build/main.py",
        "mv tools/gen.py tools/new.py; echo edit >>tools/new.py; cp -r tools build",
        "mv tools/gen.py tools/new.py; echo edit >>tools/new.py; (cat tools/new.py; echo map) >build/new.js",
        "echo 1 >tools/other.py; cp -r tools build; rm tools/gen.py",
    ],
)
def test_an_ordinary_change_with_a_build_is_complete(project, script):
    run = project.copy_in()
    assert run.execute(["sh", "-ec", f"mkdir build; {script}"]).exit_code == 0
    assert run.copy_out().complete


@pytest.mark.parametrize(
    "scripts",
    [
        ["mv tools/gen.py build; echo rewritten >build/gen.py"],
        ["mv tools/gen.py build; echo edit >>build/gen.py; echo 'from build.gen import *' >src/gen.py"],
        ["mv tools build; echo new >build/tools/new.py"],
        ["seq 90 >made.py", "mv made.py build; echo edit >>build/made.py", "true"],
        ["mv tools/gen.py build/x; seq 9 >>build/x; for n in $(seq 300); do printf %190s $n >build/$n; done"],
    ],
)
def test_a_move_is_noticed_whatever_else_the_run_does(project, scripts):
    earlier = project.copy_in()
    write(earlier.workspace, {"build/out.o": ""})
    earlier.stop()
    let_clock_move()
    run = project.copy_in()
    for script in scripts:
        assert run.execute(["sh", "-ec", script]).exit_code == 0
        copied = run.copy_out()
    assert not copied.complete


def test_a_rename_that_is_also_built_is_no_loss(project):
    run = project.copy_in()
    (run.workspace / "tools/gen.py").rename(run.workspace / "src/gen.py")
    write(run.workspace, {"src/gen.py": GENERATOR + "edit\n", "build/gen.py": GENERATOR})
    assert run.copy_out().complete
