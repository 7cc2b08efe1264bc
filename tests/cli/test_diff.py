import base64
import os
import subprocess

import pytest

from support.files import EMPTY_FOLDER, Executable, Link, read, write
from support.processes import SNAP, finish, on_terminal, snap
from support.strategies import AWKWARD_NAMES

pytestmark = pytest.mark.slow


@pytest.fixture
def edited(host):
    lines = [f"line {number}\n" for number in range(1, 21)]
    write(host, {"app/server.py": "".join(lines), "logo.png": b"\0" * 2048, "old": "bye\n", "run": "x\n"})
    snap("snapshot", host)
    lines[1:2] = ["\tcheck\n", "listen\n"]
    lines[-1] = "end"
    (host / "old").unlink()
    write(host, {"app/server.py": "".join(lines), "logo.png": b"\0", "run": Executable(b"x\n")})
    write(host, {"link": Link("run"), "void": EMPTY_FOLDER})
    return host


def test_the_reading_view(edited):
    assert (
        snap("diff", "@", "-U1", cwd=edited).out
        == """\
5 files and 1 folder changed

  edited  app/server.py    +3 -2
  new     link             +1  link
  edited  logo.png         binary, 2.0 KiB -> 1 B
  deleted old              -1
  edited  run              now executable
  new     void/            empty folder
                           +4 -3 in total

-- app/server.py  edited  +3 -2
     1   line 1
     2 - line 2
     2 +         check
     3 + listen
     4   line 3
   ...
    20   line 19
    20 - line 20
    21 + end
         (no newline at the end)

-- link  new  +1  link
     1 + run

-- old  deleted  -1
     1 - bye
"""
    )


def test_status_is_the_list_alone(edited):
    assert snap("status", cwd=edited / "app").out == snap("-C", edited, "diff", "@", "--stat").out
    assert "-- " not in snap("status", cwd=edited).out


def test_name_status_and_exit_code(edited):
    result = snap(
        "diff", "@", "--name-status", "--exit-code", "--", "../old", ".", cwd=edited / "app", code=1
    )
    assert result.out == "M\tapp/server.py\nD\told\n"
    assert snap("diff", "@", "--name-status", "-z", "--", "old", cwd=edited).raw == b"D\0old\0"
    assert snap("diff", "@", "@", "--exit-code", cwd=edited).out == "No changes\n"


def test_the_json_document(edited):
    document = snap("diff", "@", "--json", "--hunks", "--", "old", "logo.png", cwd=edited).json
    old_id = snap("ls", "@:old", "--json", cwd=edited).json["entries"][0]["id"]
    binary, deleted = document["changes"]
    assert list(document) == ["from", "to", "skipped", "changes"]
    assert document["to"] == snap("snapshot", edited).out.strip()
    assert (binary["added"], binary["removed"], binary["binary"], binary["hunks"]) == (None, None, True, [])
    lines = [{"status": "removed", "text": "bye\n"}]
    assert deleted.pop("id") != deleted["hunks"][0].pop("id")
    assert deleted == {
        "path": "old",
        "status": "deleted",
        "old": {"kind": "file", "size": 4, "id": old_id},
        "new": None,
        "added": 0,
        "removed": 1,
        "binary": False,
        "hunks": [{"old_start": 1, "old_lines": 1, "new_start": 0, "new_lines": 0, "lines": lines}],
    }


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=range(len(AWKWARD_NAMES)))
def test_awkward_names_round_trip_and_can_be_arguments(host, tmp_path, name):
    snap("snapshot", host)
    write(host, {name: "content", "s": ""})
    snap("snapshot", host)
    (change,) = snap("diff", "@~1", "@", "--json", "--", name, cwd=host).json["changes"]
    exact = base64.b64decode(change["path_b64"]) if "path_b64" in change else change["path"].encode()
    assert exact == os.fsencode(name)
    assert snap("cat", f"@:{name}", cwd=host).out == "content"
    snap("checkout", "@", tmp_path / "copy", cwd=host)
    assert read(tmp_path / "copy") == read(host)


def test_a_change_of_line_ends_alone_is_visible(tmp_path):
    write(tmp_path, {"a/f": "one\n", "b/f": "one\r\n", "c/f": "two\r\n"})
    assert snap("diff", "a", "b").out.endswith("     1 - one\n     1 + one\\r\n")
    assert snap("diff", "b", "c").out.endswith("     1 - one\n     1 + two\n")


def test_control_characters_never_reach_the_terminal(tmp_path):
    write(tmp_path, {"a": EMPTY_FOLDER, "b/\x1b[2J\u202e": "\x1b]0;title\x07\u202e\x9b\n"})
    for view in ([], ["--name-status"], ["--patch"], ["--json", "--hunks"]):
        output, code = finish(on_terminal("diff", "a", "b", "--color", "never", "--no-pager", *view))
        assert code == 0 and "[2J" in output
        assert not set(output) & set("\x1b\x07\u202e\x9b")
    assert b"\x1b]0;title" in snap("diff", "a", "b", "--patch").raw


def test_two_folders_are_compared_whole_and_need_no_store(tmp_path):
    write(
        tmp_path,
        {"a/.gitignore": "*.o\n", "b/.gitignore": "*.o\n", "b/x.o": "", "b/.git/HEAD": "", "file": ""},
    )
    assert snap("diff", "a", "b", "--name-status").out == "A\tx.o\n"
    assert snap("diff", "a", "b", "--name-status", "--store", "file", "--", "b/x.o").out == "A\tx.o\n"
    assert snap("diff", "a", "b", "--name-status", "--gitignore").out == ""
    assert not (tmp_path / "store").exists()


def test_colour_follows_the_terminal_the_flag_and_no_color(edited):
    green = "\x1b[32m"
    assert green in finish(on_terminal("status", cwd=edited))[0]
    assert green not in finish(on_terminal("status", cwd=edited, env={"NO_COLOR": "1"}))[0]
    assert green not in snap("status", cwd=edited).out
    assert green in snap("--color", "always", "status", cwd=edited).out


def test_only_long_output_on_a_terminal_goes_to_the_pager(edited):
    pager = {"PAGER": "sed s/^/paged:/"}
    assert "paged:" in finish(on_terminal("diff", "@", cwd=edited, env=pager))[0]
    assert "paged:" not in finish(on_terminal("status", cwd=edited, env=pager))[0]
    assert "paged:" not in finish(on_terminal("diff", "@", "--no-pager", cwd=edited, env=pager))[0]
    assert "bye" in finish(on_terminal("diff", "@", cwd=edited, env={"PAGER": "no-such-pager"}))[0]


def test_slow_work_shows_progress_on_a_terminal(edited):
    slow = "slow:scan.listed:1"
    assert "reading" in finish(on_terminal("snapshot", cwd=edited, at=slow))[0]
    assert "reading" not in finish(on_terminal("snapshot", "--quiet", cwd=edited, at=slow))[0]


def test_a_closed_pipe_is_quiet(edited):
    reader, writer = os.pipe()
    os.close(reader)
    for command, code in ((["ls", "@"], 0), (["diff", "@", "--exit-code"], 1)):
        done = subprocess.run([*SNAP, *command], cwd=edited, stdout=writer, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (code, b"")
    os.close(writer)


def test_a_sub_path_that_cannot_be_read_is_no_deletion(host):
    write(host, {"a/b/f": "1"})
    snap("snapshot", host, "--tag", "whole")
    (host / "a").chmod(0)
    snap("snapshot", host, code=4, ordinary=True)
    for refs in (["whole:a"], ["whole:a/b"], ["whole:a/b/f"], ["whole:a", "@:a"]):
        assert snap("diff", "--name-status", *refs, cwd=host, code=4, ordinary=True).out == ""
    for command in (["tag", "live", "."], ["ls", "."]):
        assert "cannot read ./a" in snap(*command, cwd=host, code=6, ordinary=True).err


def test_a_part_of_the_project_is_compared_under_the_rules_of_the_whole(host):
    write(host, {".gitignore": "*.log\n", "src/x.log": "", "src/.env": "", "src/f": ""})
    snap("snapshot", host, "--exclude", ".env")
    assert snap("diff", "@:src", "./src", cwd=host).out == "No changes\n"


def test_closed_streams_do_not_stop_a_command(host):
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "-", *SNAP, "snapshot", host], check=True)
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 1
