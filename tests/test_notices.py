import ast
import json
import os
import re
from pathlib import Path
from typing import get_args

import pytest

from snapstore import InputError, NoticeKind, SandboxOptions, TaskBoard
from support.files import write
from support.processes import snap

ROOT = Path(__file__).parents[1]
UTF_16 = ".env\n".encode("utf-16")


def test_every_kind_is_given_somewhere_and_is_in_the_reference():
    given = set()
    for path in [*ROOT.glob("store/**/*.py"), *ROOT.glob("cli/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("notice", "Notice"):
                given |= {kind.value for kind in node.args[:1] if isinstance(kind, ast.Constant)}
            elif isinstance(node, ast.Call) and ast.unparse(node).startswith("partial(notice, "):
                given.add(node.args[1].value)
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "warn":
                given |= {keyword.value.value for keyword in node.keywords if keyword.arg == "kind"}
    section = (ROOT / "docs/commands.md").read_text().partition("### Notices")[2].partition("\n#")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    assert given == set(listed) == set(get_args(NoticeKind))


def test_a_result_has_notices_and_their_sentences(host, project):
    assert project.snapshot().notices == ()
    write(host, {"sub/.gitignore": UTF_16})
    snapshot = project.snapshot()
    [notice] = snapshot.notices
    assert (notice.kind, notice.paths) == ("unreadable_rules", ("sub/.gitignore",))
    assert snapshot.warnings == (notice.message,)


def test_a_document_has_the_notices_of_the_library_and_of_the_command(host):
    write(host, {"a": "1\n"})
    quiet = snap("snapshot", "--json", cwd=host).json
    assert quiet["notices"] == [] and "warnings" not in quiet
    write(host, {".gitignore": UTF_16, ".env": "KEY=1\n"})
    document = snap("in", "--json", cwd=host).json
    assert [(item["kind"], item["paths"]) for item in document["notices"]] == [
        ("unreadable_rules", [{"path": ".gitignore"}]),
        ("secrets_left_out", [{"path": ".env"}]),
    ]
    assert document["warnings"] == [item["message"] for item in document["notices"]]


def test_a_run_reports_the_notices_of_its_policy(host):
    write(host, {"a": "1\n", ".snapstore/sandbox.json": ""})
    document = snap("run", "--json", "--provider", "local", "--", "true", cwd=host).json
    assert [item["kind"] for item in document["notices"]] == ["setting_ignored"]


def test_tasks_have_notices_when_added_and_after_an_attempt(host, project, tmp_path):
    folder = os.fsdecode(b"caf\xe9")
    write(host, {f"{folder}/.gitignore": UTF_16})
    task = {"task_id": "a", "command": ["true"], "comand": 1, "sandbox": {"provider": "local"}}
    (tmp_path / "tasks.json").write_text(json.dumps([task]))
    added = snap("tasks", "add", tmp_path / "tasks.json", "--json", cwd=host).json
    assert [item["kind"] for item in added["notices"]] == ["task_field"]
    [done] = TaskBoard(project).run().tasks
    assert [(item.kind, item.paths) for item in done.notices] == [
        ("unreadable_rules", ("caf\\xe9/.gitignore",))
    ]
    assert done.warnings[0] in done.log.read_text()


def test_an_image_that_the_default_provider_would_ignore_is_refused(project):
    with pytest.raises(InputError, match="cannot use the image node:22") as refusal:
        project.copy_in(sandbox=SandboxOptions(image="node:22"))
    assert refusal.value.command_hint.startswith("`--provider docker`") and not project.runs(all=True)


def test_the_way_past_two_results_works(host, project, tmp_path):
    write(host, {"a": "1\n"})
    run = project.copy_in(name="job")
    write(tmp_path / "elsewhere", {"a": "2\n"})
    write(run.workspace, {"a": "3\n"})
    run.copy_out(tmp_path / "elsewhere")
    assert "`snap out job --force`" in snap("out", cwd=host, code=3).err
    snap("out", "job", "--force", cwd=host)
    assert b"".join(project.cat("job@result:a")) == b"3\n"
