"""Conflicts on the review page, and actions after the project or the run has changed beneath it."""

import pytest
from playwright.sync_api import expect

from support.files import read, write
from support.processes import commit_all, git
from support.review_page import TEXT, answer, card, edited, look_away, press, ready, says, staged

pytestmark = pytest.mark.slow


def clashing(project, host, *names):
    write(host, dict.fromkeys(names, TEXT))
    run = staged(project, dict.fromkeys(names, edited(5)))
    write(host, dict.fromkeys(names, edited(5, to="mine")))
    return run


@pytest.mark.parametrize(
    ("way", "kept", "told"),
    [
        ("Keep my file", "mine", "Kept your version of clash.py."),
        ("Take the run's", "run", "Took the run's version of clash.py."),
        ("Write both", "<<<<<<<", "with conflict markers in clash.py."),
    ],
)
def test_a_conflict_is_settled_only_for_the_file_that_was_shown(project, host, review, way, kept, told):
    write(host, {"clash.py": TEXT, "calm.py": TEXT})
    run = staged(project, {"clash.py": edited(5), "calm.py": edited(5), ".vscode/tasks.json": "{}"})
    write(host, {"clash.py": edited(5, to="mine"), "calm.py": edited(80, to="mine")})
    page = review()
    expect(page.locator(".notice.conflict")).to_contain_text("edited on both sides")
    expect(page.locator(".overlap .own")).to_have_text(["value_5 = 'mine'", "value_5 = 5", "value_5 = 'run'"])
    expect(page.locator(".notice.merged")).to_be_visible()
    expect(page.get_by_label("Apply .vscode/tasks.json")).to_be_disabled()
    page.get_by_label("Apply clash.py").check()
    press(page, "Apply 1 file")
    says(page, "Settle the conflict in clash.py")
    page.get_by_label("Apply calm.py").check()
    expect(page.locator("#toast")).to_be_empty()

    look_away(page)
    write(host, {"clash.py": edited(5, to="mine again")})
    press(page, way)
    says(page, "clash.py has changed since you looked")
    assert (host / "clash.py").read_text() == edited(5, to="mine again")
    expect(page.locator(".ours .own")).to_have_text("value_5 = 'mine again'")
    press(page, way)
    says(page, told)
    expect(page.locator("#apply")).to_have_text("Apply 1 file")
    assert kept in (host / "clash.py").read_text() and run.info().pending == 1


def test_keep_my_file_writes_nothing_after_the_edit_was_taken_back(project, host, review):
    before = read(write(host, {"edited": TEXT, "deleted": "1\n"}))
    staged(project, {"edited": edited(5)}, removed=["deleted"])
    write(host, {"edited": edited(5, to="mine"), "deleted": "mine\n"})
    page = ready(review())
    look_away(page)
    for name in before:
        write(host, {name: before[name]})
        press(card(page, name), "Keep my file")
        says(page, f"{name} has changed since you looked")
        expect(card(page, name).locator(".conflict")).to_have_count(0)
    assert read(host) == before


def test_a_refusal_goes_with_its_cause(project, host, review):
    clashing(project, host, "a")
    page = ready(review())
    page.get_by_label("Apply a").check()
    press(page, "Apply 1 file")
    says(page, "Settle the conflict in a")
    write(host, {"a": TEXT})
    expect(page.locator("#toast")).to_be_empty()


def test_a_double_click_settles_one_file(project, host, review):
    clashing(project, host, "a", "b")
    page = ready(review())
    take = card(page, "a").get_by_role("button", name="Take the run's").bounding_box()
    page.mouse.move(take["x"] + 5, take["y"] + 5)
    # However slow the second click is, and whether or not the browser counts it as one.
    for count in (1, 2, 1):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(ready(page).locator(".settled")).to_contain_text("Took the run's version of a.")
    assert read(host) == {"a": edited(5).encode(), "b": edited(5, to="mine").encode()}


def test_only_the_choices_that_work_are_offered(project, host, review):
    write(host, {"binary": b"\0", "gone": "1\n"})
    staged(project, {"binary": b"\0run", "taken": "new\n"}, removed=["gone"])
    write(host, {"binary": b"\0mine", "gone": "mine\n", "taken/mine": "1\n"})
    page = ready(review())
    both = ["Keep my file", "Take the run's file"]
    for name, choices in {"binary": both, "gone": both, "taken": both[:1]}.items():
        expect(card(page, name).locator(".conflict button")).to_have_text(choices)
    expect(card(page, "gone").locator(".side pre")).to_have_text(["mine", "1", "(no such file)"])


def test_an_apply_and_a_delivery_are_refused_after_a_change_on_either_side(project, host, review):
    commit_all(write(host, {"f": TEXT}))
    run = staged(project, {"f": edited(5)})
    page = review()
    press(page, "Tick all")
    look_away(page)
    write(host, {"f": edited(80, to="mine")})
    press(page, "Apply 1 file")
    says(page, "f has changed since you looked")
    expect(page.locator(".notice.merged")).to_be_visible()

    write(run.workspace, {"f": edited(5, to="unseen")})
    run.copy_out()
    press(page, "Apply 1 file")
    says(page, "run fix has changed since you looked")
    expect(page.locator("#apply")).to_be_disabled()
    expect(page.locator(".added.code")).to_have_text("value_5 = 'run'")
    press(page, "Show the latest")
    expect(page.locator(".added.code")).to_have_text("value_5 = 'unseen'")

    press(page, "Deliver")
    write(run.workspace, {"f": "unseen again"})
    run.copy_out()
    answer(page, "Deliver")
    says(page, "run fix has changed since you looked")
    assert (host / "f").read_text() == edited(80, to="mine") and not git("branch", "--list", "fix", cwd=host)


def test_an_apply_is_refused_after_an_undo_elsewhere_and_after_a_discard(project, host, review):
    run = staged(project, {"a": "1\n", "b": "1\n"})
    run.apply(["a"])
    page = review()
    press(page, "Tick all")
    look_away(page)
    run.undo()
    press(page, "Apply 1 file")
    says(page, "run fix has changed since you looked")
    expect(ready(page).locator(".path")).to_have_text(["a", "b"])
    run.discard()
    press(page, "Apply 1 file")
    says(page, "has been discarded")
    assert read(host) == {}
    page.get_by_role("link", name="Show the latest work").click()
    expect(page.locator(".empty")).to_contain_text("Nothing to review yet")


@pytest.mark.parametrize("verb", ["Undo", "Revert"])
def test_an_undo_or_a_revert_shows_a_later_edit_and_a_way_on(project, host, review, verb):
    write(host, {"a": TEXT, "b": TEXT})
    project.snapshot()
    staged(project, {"a": edited(5), "b": edited(5)}).apply()
    project.snapshot(message="with the run")
    page = review()
    if verb == "Revert":
        page.get_by_role("link", name="with the run").click()
    press(page, f"{verb}…")
    expect(page.locator("dialog")).to_contain_text("This writes 2 files")
    write(host, {"a": edited(5, to="mine")})
    answer(page, verb)
    expect(page.locator("dialog .bad")).to_contain_text("a has changed since you looked")
    expect(page.locator("dialog .conflict")).to_have_text("a: edited on both sides")
    expect(page.locator("dialog .own")).to_have_text(["value_5 = 'mine'", "value_5 = 'run'", "value_5 = 5"])
    assert (host / "b").read_text() == edited(5)
    if verb == "Undo":
        answer(page, "Keep my file, undo the rest")
        says(page, "Undone in part. Wrote 1 file. Left unchanged: a.")
        press(page, "Undo…")
        expect(page.locator("dialog button")).to_have_text(["Write both, with markers", "Cancel"])
    answer(page, "Write both, with markers")
    says(page, "with conflict markers in a.")
    assert "<<<<<<<" in (host / "a").read_text() and (host / "b").read_text() == TEXT


def test_an_undo_is_refused_after_another_apply(project, host, review):
    run = staged(project, {"a": "1\n", "b": "1\n"})
    run.apply(["a"])
    page = review()
    press(page, "Undo…")
    expect(page.locator(".written")).to_have_text("deleted a")
    run.apply(["b"])
    answer(page, "Undo")
    expect(page.locator(".written")).to_have_text("deleted b")
    assert read(host).keys() == {"a", "b"}
