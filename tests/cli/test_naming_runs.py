"""How a command finds its run and its project, and what it says about that."""

import json
import os
import subprocess

import pytest

from support.files import read, write
from support.processes import SNAP, finish, on_terminal, snap

pytestmark = pytest.mark.slow


@pytest.fixture
def two_runs(host):
    write(host, {"sub/f": "base\n"})
    for name in ("first", "second"):
        snap(
            "run", "--name", name, "--keep", "--", "sh", "-c", f"echo work >{name}; exit 7", cwd=host, code=7
        )


def states(host):
    return {run["run"]: run["state"] for run in snap("ps", "--all", "--json", cwd=host).json["runs"]}


def test_a_run_is_named_without_a_flag(host, two_runs):
    snap("exec", "first", "--", "touch", "more", cwd=host)
    snap("out", "first", cwd=host)
    assert snap("apply", "first", "--yes", "--", "first", cwd=host).out == "  new     first\n"
    snap("undo", "--yes", "first", cwd=host)
    snap("stop", "first", "--yes", cwd=host)
    snap("discard", "first", "--run", "first", "--yes", cwd=host)
    assert states(host) == {"first": "discarded", "second": "staged"}


@pytest.mark.parametrize("words", [["--run", "first", "--run", "second"], ["first", "--run", "second"]])
def test_two_names_are_an_error(host, two_runs, words):
    assert "two runs are named" in snap("discard", "--yes", *words, cwd=host, code=2).err
    assert states(host) == {"first": "staged", "second": "staged"}


def test_a_path_in_place_of_a_name_gets_a_hint(host, two_runs):
    assert "`snap apply -- sub`" in snap("apply", "sub", cwd=host, code=2).err


def test_ps_has_the_exit_code_of_the_last_command(host, two_runs):
    snap("in", cwd=host)
    assert [run["exit_code"] for run in snap("ps", "--json", cwd=host).json["runs"]] == [None, 7, 7]
    assert snap("ps", cwd=host).out.splitlines()[2].split()[:3] == ["second", "staged", "7"]


@pytest.mark.parametrize("flags", [[], ["--to", "../mine"], ["--project", "web"]])
def test_a_command_inside_a_workspace_finds_its_run(host, flags):
    write(host, {"sub/f": "base\n", "g": "base\n"})
    workspace = snap("in", "--name", "job", *flags, cwd=host).out.strip()
    snap("in", "--name", "later", *flags[:2] * ("--project" in flags), cwd=host)
    write(workspace, {"sub/f": "work\n", "g": "work\n"})
    inside = os.path.join(workspace, "sub")
    assert snap("out", "--json", cwd=inside).json["run"] == "job"
    assert snap("diff", "--name-status", "--", "f", cwd=inside).out == "M\tsub/f\n"
    assert snap("diff", "job@base", "job@result", "--name-status", cwd=inside).out == "M\tg\nM\tsub/f\n"
    assert f"In the project {host}:" in snap("apply", "--yes", "--", "f", cwd=inside).err
    assert read(host) == {"sub/f": b"work\n", "g": b"base\n"}
    assert len(snap("ps", "--json", cwd=inside).json["runs"]) == 2


def test_a_report_leaves_stdout_to_the_command(host, tmp_path):
    report = tmp_path / "report.json"
    done = snap(
        "run", "--yes", "--keep", "--report", report, "--", "sh", "-c", "echo out; echo 1 >f", cwd=host
    )
    document = json.loads(report.read_text())
    assert (done.out, document["exit_code"], document["applied"]) == (
        "out\n",
        0,
        [{"path": "f", "status": "added"}],
    )
    snap("exec", "--report", report, "--", "sh", "-c", "exit 9", cwd=host, code=9)
    assert json.loads(report.read_text())["exit_code"] == 9
    snap("run", "--report", report, "--", "no-such-program", cwd=host, code=125)
    assert json.loads(report.read_text())["error"]["kind"] == "cannot_start"


def test_a_report_that_cannot_be_written_stops_the_run_before_it_starts(host, tmp_path):
    snap("run", "--report", "missing/report.json", "--", "touch", tmp_path / "ran", cwd=host, code=125)
    assert not (tmp_path / "ran").exists()


class TestUndo:
    @pytest.fixture(autouse=True)
    def applied_out_of_order(self, host, two_runs):
        for name in ("second", "first"):
            snap("apply", name, "--yes", cwd=host)

    def test_last_takes_the_most_recent_apply(self, host):
        assert snap("undo", "--last", "--yes", "--json", cwd=host).json["run"] == "first"
        assert "--last cannot be combined" in snap("undo", "--last", "second", cwd=host, code=2).err

    def test_bare_with_yes_takes_the_most_recent_apply(self, host):
        assert "the apply of run first" in snap("undo", "--yes", cwd=host).err
        assert states(host) == {"first": "staged", "second": "applied"}

    def test_bare_on_a_terminal_offers_the_most_recent_apply(self, host):
        terminal = on_terminal("undo", cwd=host)
        terminal.expect("the apply of run first")
        terminal.expect_exact("[y/N]")
        terminal.sendline("y")
        assert finish(terminal)[1] == 0
        assert states(host) == {"first": "staged", "second": "applied"}


def test_the_home_folder_is_never_the_enclosing_project(tmp_path):
    home = write(tmp_path / "home", {"code/app/f": "1\n"})
    assert "holds your home folder's files" in snap("snapshot", "-q", cwd=home).err
    write(home, {"letter": "dear\n"})
    assert "has no snapshot yet" in snap("restore", "@", "--yes", cwd=home / "code/app", code=2).err
    assert "becomes a project" not in snap("snapshot", cwd=home / "code/app").err
    assert snap("status", "--name-status", cwd=home).out == "A\tletter\n"


def test_a_write_above_the_current_folder_names_the_project(host):
    write(host, {"sub/f": "1\n"})
    snap("snapshot", cwd=host)
    assert f"In the project {host}:" in snap("restore", "@", "--yes", cwd=host / "sub").err
    assert "In the project" not in snap("restore", "@", "--yes", cwd=host).err


def test_a_run_in_a_subfolder_names_the_enclosing_project_once(host):
    write(host, {"sub/f": "1\n"})
    snap("snapshot", cwd=host)
    notice = f"{host}/sub becomes a project of its own, inside the project {host}"
    assert notice in snap("run", "--", "true", cwd=host / "sub").err
    assert notice not in snap("run", "--", "true", cwd=host / "sub").err


def test_a_report_to_a_descriptor_is_added_to_what_is_there(host, tmp_path):
    with (tmp_path / "log").open("ab") as log:
        subprocess.run([*SNAP, "run", "--report", "/dev/fd/1", "--", "echo", "hello"], cwd=host, stdout=log)
    said, document = (tmp_path / "log").read_text().splitlines()
    assert (said, json.loads(document)["exit_code"]) == ("hello", 0)
