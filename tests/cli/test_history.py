import re

import pytest

from support.files import read, write
from support.processes import finish, on_terminal, snap

pytestmark = pytest.mark.slow


@pytest.fixture
def host(host, project):
    for message, files in {"first": {"a": "1\n"}, "second": {"b": "1\n"}, "third": {"a": "2\n"}}.items():
        write(host, files)
        project.snapshot(message=message, labels={"by": "hand"})
    return host


def plain(output):
    return re.sub(r"[0-9a-f]{12}  [\d-]+ [\d:]+", "ID  TIME", output)


def test_show_and_the_views_of_the_log(host):
    assert plain(snap("show", "@2", cwd=host).out) == (
        "@2  ID  TIME  snapshot\nlabels:  by=hand\nmessage: second\n\n"
        "1 file changed\n\n  new     b    +1\n\n-- b  new  +1\n     1 + 1\n"
    )
    assert plain(snap("log", "--stat", "-n", "1", cwd=host).out) == (
        "3  ID  TIME  snapshot @    third  by=hand\n  edited  a    +1 -1\n\n"
    )
    assert snap("show", "--patch", cwd=host).out in snap("log", "-p", cwd=host).out
    assert [entry["entry"] for entry in snap("log", "--json", "--", "a", cwd=host).json["entries"]] == [3, 1]
    shown = snap("show", "2", "--json", cwd=host).json
    assert (shown["message"], [change["path"] for change in shown["changes"]]) == ("second", ["b"])
    assert snap("log", "--stat", "--json", cwd=host).json["entries"][1]["changes"] == shown["changes"]
    assert "has no entry 9" in snap("show", "@9", cwd=host, code=2).err


def test_a_revert_lists_its_changes_asks_and_is_undone(host):
    assert "--yes" in snap("revert", "@2", cwd=host, code=2).err
    for answer in ("n", "y"):
        assert (host / "b").exists()
        terminal = on_terminal("revert", "@2", "--color", "never", cwd=host)
        terminal.expect(r"(?s)second.*deleted b.*\[y/N\]")
        terminal.sendline(answer)
        assert finish(terminal)[1] == 0
    assert read(host) == {"a": b"2\n"}
    assert "come from a revert" in snap("status", cwd=host).err
    snap("undo", "--last", "--yes", cwd=host)
    assert (host / "b").exists()


def test_without_runs_a_bare_diff_or_undo_points_to_what_is_meant(host):
    assert "`snap diff @`" in snap("diff", cwd=host, code=2).err
    assert "`snap revert REF`" in snap("undo", "--yes", cwd=host, code=2).err


def test_a_restore_names_ignored_files_and_status_names_the_restore(host, tmp_path):
    write(host, {".gitignore": "*.log\n"})
    snap("snapshot", cwd=host)
    write(host, {"a": "3\n", "made.log": ""})
    snap("restore", "@1", "--to", write(tmp_path / "other", {}), "--yes", cwd=host)
    assert snap("status", cwd=host).err == ""
    assert "left as they are: made.log" in snap("restore", "@1", "--yes", cwd=host).err
    assert "come from a restore" in snap("status", cwd=host).err
