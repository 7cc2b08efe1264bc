"""The review page's lists of runs and checkpoints."""

import json

import pytest
from playwright.sync_api import expect

from support.files import write
from support.processes import commit_all, snap
from support.real_agents import BEFORE, codex, converse, create, files, prepare, shell
from support.review_page import answer, press, says, staged

pytestmark = pytest.mark.slow


def test_the_empty_page_a_checkpoint_and_a_runs_commits(project, host, review):
    commit_all(write(host, {"f": "1\n"}))
    page = review()
    expect(page.locator(".empty")).to_contain_text("Nothing to review yet")
    project.checkpoint("turn_start", agent="test", conversation="c", message="add a file")
    write(host, {"made": "1\n"})
    project.checkpoint("tool", agent="test", conversation="c", message="touch made")
    page.get_by_role("link", name="touch made").click()
    expect(page.locator(".path")).to_have_text("made")
    press(page, "Revert…")
    answer(page, "Revert")
    says(page, "Reverted @2")
    assert not (host / "made").exists()
    expect(page.locator("#timeline .turn")).to_have_text(["add a file"])
    expect(page.locator("#timeline .item")).to_have_text(["@2 testtaken backtouch made", "@1 youYour edits"])
    press(page, "Undo…")
    answer(page, "Undo")
    expect(page.locator("#timeline .badge")).to_have_count(0)
    assert (host / "made").exists()
    snap("run", "--git", "--", "sh", "-c", "echo 2 > f; git commit -qam 'count on'; exit 3", cwd=host, code=3)
    expect(page.locator("#runs .badge")).to_have_text(["staged", "exit 3", "1 commit"])


def test_the_timeline_stays_put_and_keeps_turns_with_one_prompt_apart(project, host, review):
    for number, size in enumerate([1, 12]):
        project.checkpoint("turn_start", agent="test", conversation="c", message="go on")
        write(host, {f"{number}-{name}": "1\n" for name in range(size)})
        project.checkpoint("tool", agent="test", conversation="c", message=f"step {number}")
        project.checkpoint("turn_end", agent="test", conversation="c")
    page = review()
    expect(page.locator("#files h2")).to_have_text("12 files")
    expect(page.locator("#timeline .turn")).to_have_text(["go on", "go on"])
    step = page.get_by_role("link", name="step 0")
    place = step.bounding_box()
    step.click()
    expect(page.locator("#files h2")).to_have_text("1 file")
    assert step.bounding_box() == place


def test_many_runs_hide_neither_an_old_run_nor_a_checkpoint(project, host, review):
    write(host, {"a": "1\n"})
    project.snapshot(message="early")
    staged(project, {"a": "2\n"}, "oldest")
    for _ in range(205):
        project.copy_in(workspace=False)
    page = review("oldest")
    expect(page.locator(".added.code")).to_have_text("2")
    expect(page.locator("#timeline")).to_contain_text("early")
    press(page.locator("#runs"), "Show older")
    expect(page.locator("#runs .item")).to_have_count(206)


def test_the_steps_that_hook_commands_record_are_listed_and_reverted(host, review):
    def hook(name, **fields):
        event = {"hook_event_name": name, "cwd": str(host), "session_id": "c", "turn_id": "t", **fields}
        snap("hook", "run", cwd=host, input=json.dumps(event).encode())

    write(host, {"app.py": "1\n"})
    page = review()
    hook("UserPromptSubmit", prompt="tidy the app")
    for command, written in {"edit": {"app.py": "agent\n"}, "create": {"new.txt": "new\n"}}.items():
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": command}
        hook("PreToolUse", **call)
        write(host, written)
        hook("PostToolUse", **call)
    hook("Stop")
    expect(page.locator("#timeline .item .dim")).to_have_text(["@3 codex", "@2 codex", "@1 you"])
    expect(page.locator("#timeline .turn")).to_have_text(["tidy the app"])
    page.get_by_role("link", name="@2").click()
    expect(page.locator(".added.code")).to_have_text(["agent"])
    press(page, "Revert…")
    answer(page, "Revert")
    expect(page.locator("#timeline .rewound")).to_contain_text("@2")
    assert files(host) == {"app.py": b"1\n", "new.txt": b"new\n"}


@pytest.mark.exhaustive
def test_a_real_agents_steps_are_listed_and_reverted(host, review):
    prepare(codex, host)
    page = review()
    steps = [
        shell(codex, "sed -i s/1/agent/ app.py"),
        create(codex, host / "new.txt", user="echo mine > mine.txt"),
    ]
    converse(codex, host, steps)
    expect(page.locator("#timeline .item .dim")).to_have_text(["@4 codex", "@3 you", "@2 codex", "@1 you"])
    expect(page.locator("#timeline .turn").first).to_have_text("tidy the app")
    page.get_by_role("link", name="sed -i").click()
    expect(page.locator(".added.code")).to_have_text("agent")
    press(page, "Revert…")
    answer(page, "Revert")
    expect(page.locator("#timeline .rewound")).to_contain_text("@2")
    assert files(host) == {**BEFORE, "mine.txt": b"mine\n", "new.txt": b"new\n"}
