import os
import re
import stat

import pytest

from support.files import read, write
from support.processes import snap


def test_snapshot_prints_the_id_alone_and_log_shows_it(host, tmp_path):
    write(host, {"sub/f": "12345"})
    id = snap("snapshot", host, "-m", "first", "--tag", "v1", "--label", "by=me").out.strip()
    assert re.fullmatch("[0-9a-f]{64}", id)
    assert stat.S_IMODE((tmp_path / "store").stat().st_mode) == 0o700
    assert snap("--json", "snapshot", "--rehash", cwd=host / "sub").json == {
        "id": id,
        "entry": 2,
        "project": str(host),
        "files": 1,
        "bytes": 5,
        "read_files": 1,
        "stored_bytes": 0,
        "skipped": [],
        "watched": False,
        "notices": [],
    }
    (entry,) = snap("log", "--json", "--label", "by=me", cwd=host).json["entries"]
    assert re.fullmatch(r"[\d-]{10}T[\d:.]+Z", entry.pop("time"))
    assert entry == {
        "entry": 1,
        "id": id,
        "kind": "snapshot",
        "message": "first",
        "labels": {"by": "me"},
        "run": None,
        "tags": ["v1"],
    }
    assert re.fullmatch(
        rf"2  {id[:12]} .* snapshot @    \(v1\)\n1 .* @~1  \(v1\)  first  by=me\n", snap("log", cwd=host).out
    )
    written = snap("checkout", "v1", tmp_path / "copy", "--sync", "--json", cwd=host).json
    assert written == {"id": id, "files": 1, "bytes": 5, "skipped": []}


def test_the_default_store_lies_under_xdg_data_home(host, tmp_path):
    snap("snapshot", host, env={"SNAPSTORE_DIR": "", "XDG_DATA_HOME": str(tmp_path / "data")})
    assert (tmp_path / "data/snapstore/snapstore.json").read_text() == '{"format":3,"features":[]}\n'


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["snapshot", "missing"], "missing_folder"),
        (["snapshot", "f"], "not_a_folder"),
        (["-C", "missing", "log"], "missing_folder"),
        (["snapshot", "--tag", "a/b"], "bad_name"),
        (["snapshot", "--tag", "deadbeef"], "bad_name"),
        (["snapshot", "-m", os.fsdecode(b"\xff")], "bad_text"),
        (["snapshot", "--label", "no-value"], "usage"),
        (["snapshot", "--jobs", "0"], "usage"),
        (["snapshot", "--store", "f"], "not_a_store"),
        (["snapshot", "--store", "f/below"], "not_a_store"),
        (["snapshot", "--store", "sub"], "not_a_store"),
        (["diff", "nothing"], "unknown_ref"),
        (["diff", "@~1"], "unknown_ref"),
        (["diff", "0123456789"], "unknown_ref"),
        (["diff", "@", "./missing"], "missing_folder"),
        (["diff", "sub"], "ambiguous_ref"),
        (["diff", "sub", "."], "ambiguous_ref"),
        (["diff", "@", "--", "missing"], "unknown_path"),
        (["diff", "@", "--", ".."], "unknown_path"),
        (["diff", "@", "--stat", "--patch"], "usage"),
        (["cat", "@:missing"], "unknown_path"),
        (["cat", "@:../x"], "unknown_path"),
        (["cat", "@:sub"], "not_a_file"),
        (["checkout", "@", "sub"], "not_empty"),
        (["checkout", "@", "f"], "not_a_folder"),
        (["checkout", "nothing", "new"], "unknown_ref"),
        (["checkout", "@", "../store/new"], "inside_store"),
        (["tag", "-d", "nothing"], "unknown_ref"),
        (["ignored", "missing"], "unknown_path"),
        (["snapshto"], "usage"),
        ([], "usage"),
    ],
)
def test_bad_input_gives_one_line_a_hint_and_exit_2_and_changes_nothing(project, host, arguments, kind):
    write(host, {"f": "1", "sub/g": "2"})
    project.snapshot(tag="sub")
    before = read(host), project.log(), project.tags(), (host / "sub").stat().st_mode
    result = snap("--json", *arguments, cwd=host, code=2)
    assert re.fullmatch("error: .+\nhint: .+\n", result.err)
    assert result.json["error"]["kind"] == kind
    assert (read(host), project.log(), project.tags(), (host / "sub").stat().st_mode) == before


def test_a_store_of_a_newer_format_is_refused_untouched(host, tmp_path):
    for marker in ('{"format":4}', '{"format":1,"features":["sparkle"]}'):
        write(tmp_path / "store", {"snapstore.json": marker})
        assert "this version does not know" in snap("snapshot", host, code=2).err
        assert read(tmp_path / "store") == {"snapstore.json": marker.encode()}


def test_a_store_whose_creation_was_cut_short_is_created_again(host):
    snap("snapshot", host, at="kill:store.before_marker:1", code=-9)
    assert snap("snapshot", host, "--json").json["entry"] == 1
