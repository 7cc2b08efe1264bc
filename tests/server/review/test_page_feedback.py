"""The loop of a review: comment, let the agent answer, read what is new, and merge."""

import base64
import json

import pytest
from playwright.sync_api import expect

from support.files import write
from support.processes import commit_all, git, snap
from support.review_page import TEXT, answer, card, edited, press, ready, says, staged

pytestmark = pytest.mark.slow


def comment(page, line, text, *, save=True):
    page.locator("tr.line", has_text=line).locator("button").last.click()
    page.keyboard.type(text)
    if save:
        page.keyboard.press("Control+Enter")
        expect(page.locator(".note", has_text=text)).to_be_visible()


def below(page, line):
    return page.locator("tr.line", has_text=line).locator("+ tr.remark")


def agent(host, script, *flags, code=0):
    """The prompt is the script's $0."""
    return snap("run", "--git", *flags, "--", "sh", "-ec", script, cwd=host, code=code)


def test_a_review_goes_through_two_follow_ups_to_a_branch_and_the_project(project, host, review):
    commit_all(write(host, {"app.py": TEXT, "mine": "1\n"}))
    agent(host, "sed -i 's/= [58]0$/= draft/' app.py; git commit -qam Draft", "--name", "fix")
    page = review()
    comment(page, "value_50 = draft", "name it")
    comment(page, "value_80 = draft", "fine <b>")
    press(page, "Send 2 comments")
    expect(page.locator("dialog")).to_contain_text("snap run --continue fix --comments")
    answer(page, "Cancel")
    comment(page, "value_79 =", "half a tho", save=False)

    write(host, {"mine": "2\n"})
    answering = """echo "$0"
        sed -i -e '1i import os' -e 's/50 = draft/50 = named/' app.py
        git commit -qm Answer app.py"""
    prompt = agent(host, answering, "--continue", "fix", "--comments").out
    assert "app.py:51" in prompt and "name it" in prompt and "half a tho" not in prompt
    # The page may still know the run as it was during the follow-up.
    expect(page.locator("h1 .badge")).to_have_text(["staged", "exit 0", "2 commits"])
    expect(page.locator(".stale")).to_contain_text("newer result")
    page.keyboard.type("ught")
    page.get_by_role("link", name="Show what is new").click()
    expect(page.locator(".added.code")).to_have_text(["import os", "value_50 = named"])
    expect(page.locator(".path")).to_have_text("app.py")
    expect(page.locator(".note", has_text="name it").locator(".badge")).to_have_text(["sent", "outdated"])
    expect(page.locator("#prompt")).to_have_count(0)
    press(page.locator(".note", has_text="name it"), "Resolve")
    expect(page.locator(".note.resolved")).to_have_count(1)
    press(page, "Save")

    page.get_by_role("link", name="All staged changes").click()
    expect(below(page, "value_80 = draft")).to_contain_text("fine <b>")
    expect(below(page, "value_79 =")).to_contain_text("half a thought")
    prompt = agent(host, 'echo "$0"; exit 7', "--continue", "fix", "--comments", code=7).out
    assert "app.py:81" in prompt and "name it" not in prompt and "fine" not in prompt
    expect(page.locator("h1 .badge")).to_have_text(["staged", "exit 7", "2 commits"])
    expect(page.locator("#undo")).to_have_count(0)

    page.get_by_role("link", name="Commits (2)").click()
    expect(page.locator(".added.code")).to_have_text(["value_50 = draft", "value_80 = draft"])
    page.get_by_role("link", name="Answer").click()
    expect(page.locator(".added.code")).to_have_text(["import os", "value_50 = named"])
    press(page, "Deliver")
    answer(page, "Deliver")
    says(page, "The branch fix is at")
    assert git("log", "--format=%s", "main..fix", cwd=host) == b"Answer\nDraft\n"
    press(page, "Tick all")
    press(page, "Apply 1 file")
    says(page, "Wrote 1 file")
    assert (host / "app.py").read_bytes() == git("show", "fix:app.py", cwd=host)


def test_a_later_visit_offers_what_is_new_since_the_result_that_was_read(project, host, review):
    run = staged(project, {"first": "1\n"})
    page = review()
    page.get_by_label("Viewed").check()
    address = page.url
    page.goto("about:blank")
    for name in ("second", "third"):
        write(run.workspace, {name: "1\n"})
        run.copy_out()
    page.goto(address)
    expect(page.locator(".notice")).to_contain_text("This is result 3. You last read result 1.")
    expect(card(page, "first").get_by_label("Viewed")).to_be_checked()
    page.get_by_role("link", name="Show what is new").click()
    expect(page.locator(".path")).to_have_text(["second", "third"])
    page.get_by_label("Earlier result").select_option("2")
    expect(page.locator(".path")).to_have_text(["third"])


def test_comments_and_drafts_appear_once_whatever_is_redrawn(project, host, review):
    write(host, {"app.py": TEXT})
    staged(project, {"app.py": edited(50)})
    page = review()
    press(page, "↑ More lines")
    comment(page, "value_30 =", "on an expanded line")
    comment(page, "value_50 = 50", "on a removed line")
    comment(page, "value_50 = 'run'", "not saved", save=False)
    for redraw in (lambda: press(page, "Side by side"), lambda: press(page, "↑ More lines"), page.reload):
        redraw()
        expect(below(page, "value_30 =")).to_contain_text("on an expanded line")
        expect(page.locator(".note")).to_have_count(2)
        expect(page.get_by_label("Comment", exact=True)).to_have_value("not saved")

    press(page, "Send 2 comments")
    answer(page, "Copy the prompt")
    says(page, "marked 2 comments as sent")
    assert "on a removed line" in page.evaluate("navigator.clipboard.readText()")
    press(page, "Tick all")
    press(page, "Apply 1 file")
    expect(page.locator(".apart .note.sent")).to_have_count(2)
    expect(page.get_by_label("Comment", exact=True)).to_have_value("not saved")


def test_a_double_click_on_a_line_begins_one_comment(project, review):
    staged(project, {"a": "one\n"})
    page = review()
    page.get_by_title("Comment on this line").dblclick()
    page.keyboard.type("once")
    expect(page.locator(".draft")).to_have_count(1)
    expect(page.get_by_label("Comment", exact=True)).to_have_value("once")


def test_a_comment_is_edited_and_deleted_and_no_other_edit_is_lost(project, review):
    run = staged(project, {"a": "one\n"})
    page = review()
    comment(page, "one", "first")
    press(page, "Edit")
    page.get_by_label("Comment", exact=True).fill("second")
    [stored] = run.comments().comments
    run.edit_comment(stored.id, text="from another tab")
    press(page, "Save")
    expect(page.locator("#toast .bad")).to_be_visible()
    expect(page.locator(".draft")).to_contain_text("from another tab")
    press(page, "Save")
    expect(page.locator(".note")).to_contain_text("second")
    press(page, "Delete")
    answer(page, "Delete")
    expect(page.locator(".note")).to_have_count(0)
    assert not run.comments().comments


def test_the_comments_that_version_0_2_left_in_the_browser_move_to_the_store(project, host, review):
    write(host, {"moved.py": TEXT})
    run = staged(project, {"app.py": edited(5)}, removed=["moved.py"])
    page = ready(review())
    created = snap("ps", "--json", cwd=host).json["runs"][0]["created"]
    key = "notes " + json.dumps([str(host), {"run": "fix"}, created], separators=(",", ":"))
    place = {"path": base64.b64encode(b"app.py").decode(), "name": "app.py", "line": 6, "isOld": False}
    comments = [
        {**place, "id": "one", "quote": "value_5 = 'run'", "text": "still true"},
        {**place, "id": "two", "quote": "an earlier result's line", "text": "long gone"},
        {**place, "id": "three", "isOld": True, "quote": "value_5 = 5", "text": "was better"},
    ]
    page.evaluate(
        "([key, notes]) => localStorage.setItem(key, notes)",
        [key, json.dumps({"comments": comments, "viewed": {}})],
    )
    page.reload()
    expect(below(page, "value_5 = 'run'")).to_contain_text("still true")
    expect(below(page, "value_5 = 5")).to_contain_text("was better")
    expect(page.locator(".note .badge")).to_have_text(["outdated"])
    assert len(run.comments().comments) == 3
    assert json.loads(page.evaluate("key => localStorage.getItem(key)", key))["comments"] == []


def test_text_that_is_typed_while_a_comment_is_saved_is_kept(project, host, review):
    staged(project, {"app.py": TEXT})
    page, held = review(), []

    def hold_the_save(route):
        if route.request.method == "POST":
            held.append(route)
            page.evaluate("window.isHeld = true")
        else:
            route.fallback()

    page.route("**/comments", hold_the_save)
    comment(page, "value_50 =", "name it", save=False)
    page.keyboard.press("Control+Enter")
    page.wait_for_function("() => window.isHeld")
    page.locator(".draft textarea").fill("name it better")
    held[0].continue_()
    expect(page.get_by_role("button", name="Send 1 comment")).to_be_visible()
    expect(page.locator(".draft textarea")).to_have_value("name it better")
    press(page, "Save")
    expect(page.locator(".note .text")).to_have_text("name it better")
    assert [each.text for each in project.run().comments().comments] == ["name it better"]
