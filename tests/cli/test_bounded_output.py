"""What is printed for people stays short, however large the job or the input."""

import json

import pytest

from snapstore_cli.output import text
from support.files import read, write
from support.processes import snap

pytestmark = pytest.mark.slow


def test_a_long_list_of_changes_is_cut_short_unless_it_was_asked_for(host):
    snap("snapshot", cwd=write(host, {"a": ""}))
    ran = snap(
        "run", "--keep", "--", "sh", "-c", "seq 1000 | xargs touch; ln -s a zlink", cwd=host, code=None
    )
    assert "1,001 files changed" in ran.err and "and 801 more" in ran.err and ran.err.count("\n") < 230
    assert "zlink" in ran.err.split("files changed\n\n")[1].splitlines()[0]
    assert snap("diff", "--stat", cwd=host, code=None).out.count(" new ") == 1001
    assert len(snap("out", "--json", cwd=host, code=None).json["changes"]) == 1001
    for words in (["out"], ["apply", "--dry-run"], ["apply", "--yes"], ["restore", "@", "--yes"]):
        done = snap(*words, cwd=host, code=None)
        assert " more; `--json` lists them all" in done.out and (done.out + done.err).count("\n") < 230


def test_a_long_value_is_cut_short_but_whole_in_json(host, config):
    write(config, {"settings.toml": f'[workspace]\nsetup = "{"x" * 20_000}"'})
    assert len(snap("policy", "show", cwd=host).out) < 6000
    assert "x" * 20_000 in snap("policy", "show", "--json", cwd=host).out
    assert len(snap("ls", "y" * 20_000, cwd=host, code=None).err) < 5000


def test_any_number_of_hunks_can_be_chosen_but_other_options_are_limited(host):
    snap("run", "--", "sh", "-c", "for f in a b c d; do echo new > $f; done", cwd=write(host, {"e": ""}))
    a, b, c, _ = (change["id"] for change in snap("diff", "--json", "--hunks", cwd=host).json["changes"])
    snap("apply", *["--hunk", a] * 3000, f"--hunk={b}", "--yes", "--hunk", c, cwd=host)
    assert read(host).keys() == {"a", "b", "c", "e"}
    assert "the limit is 2,000" in snap("snapshot", *["--exclude=x"] * 2001, cwd=host, code=2).err


def test_width_counts_the_cells_of_a_terminal():
    assert [text.width(word) for word in ("ab", "日本", "e\u0301", "\u0e17\u0e35\u0e48")] == [2, 4, 1, 1]


def test_a_table_of_tasks_is_cut_short_and_keeps_what_failed(host):
    tasks = [
        {"task_id": f"t{n}", "command": ["true"], "affects_files": [], "depends_on": ["bad"]}
        for n in range(300)
    ]
    write(
        host,
        {
            "plan.json": json.dumps(
                {"tasks": [*tasks, {"task_id": "bad", "command": ["false"], "affects_files": []}]}
            )
        },
    )
    shown = snap("tasks", "run", "plan.json", cwd=host, code=4).out
    assert "failed" in shown.splitlines()[1] and "and 101 more" in shown
    assert snap("tasks", "status", cwd=host).out.count(" blocked ") == 300
