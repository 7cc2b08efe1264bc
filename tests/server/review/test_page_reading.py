"""Moving about the review page: keys, long lists, long files, a narrow window, and keeping one's place."""

import pytest
from playwright.sync_api import expect

from support.files import write
from support.review_page import TEXT, answer, card, edited, press, ready, says, staged

pytestmark = pytest.mark.slow


def test_the_keyboard_more_context_and_side_by_side(project, host, review):
    write(host, {"app.py": TEXT})
    staged(project, {"app.py": "first\n" + edited(50)})
    page = ready(review())
    press(page, "↑ More lines")
    expect(page.locator("tr.line", has_text="value_27 =").locator("td.number")).to_have_text(["28", "29"])
    for key in "snnx":
        page.keyboard.press(key)
    expect(page.locator("tr.line", has_text="value_50 =").locator("td.code")).to_have_count(2)
    page.keyboard.press("A")
    says(page, "Wrote 1 file")
    assert (host / "app.py").read_text() == edited(50)


def test_the_last_of_many_files_is_reached_in_a_narrow_window(project, host, review):
    staged(project, {f"d{number // 100}/f{number}": f"{number}\n" for number in range(400)})
    page = review()
    page.set_viewport_size({"width": 380, "height": 700})
    expect(page.locator(".checked")).to_be_visible()
    press(page, "Menu")
    page.keyboard.press("Escape")
    expect(page.locator("#side")).to_be_hidden()
    press(page, "Menu")
    page.locator("#files summary").last.click()
    press(page, "f399")
    expect(page.locator(".added.code", has_text="399")).to_be_in_viewport()
    for key in "kkk":
        page.keyboard.press(key)
    expect(card(page, "f396")).to_be_focused()
    bar, file = page.locator(".sticky").bounding_box(), card(page, "f396").bounding_box()
    assert file["y"] >= bar["y"] + bar["height"] - 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_scrolling_reaches_the_files_that_were_listed_late(project, host, review):
    staged(project, {f"f{number:03}": "" for number in range(350)})
    page = review()
    page.wait_for_function(
        """() => {
            const cards = document.querySelectorAll(".file");
            scrollTo(0, document.body.scrollHeight);
            return cards.length === 350;
        }"""
    )


def test_the_next_hunk_is_found_in_files_that_are_not_loaded_yet(project, host, review):
    staged(project, {f"f{number:02}": "line\n" * 40 for number in range(30)})
    page = ready(review())
    for key in "n" * 30 + "x":
        page.keyboard.press(key)
    expect(card(page, "f29").locator(".hunk")).to_be_focused()
    expect(page.get_by_label("Apply f29")).to_be_checked()


def test_a_file_with_thousands_of_changed_lines_is_read_to_its_end(project, host, review):
    lines = [f"line {number}\n" for number in range(6000)]
    write(host, {"scattered": "".join(lines)})
    run = "".join(f"run {line}" if number % 20 == 0 else line for number, line in enumerate(lines))
    staged(project, {"scattered": run, "whole": "".join(lines)})
    page = ready(review())
    press(page, "Side by side")
    assert card(page, "scattered").locator(".hunk").count() < 100
    page.get_by_label("Apply scattered").check()
    page.get_by_label("Apply this hunk").first.click()
    expect(page.get_by_label("Apply scattered")).to_have_js_property("indeterminate", True)
    press(page, "Apply 1 file")
    says(page, "Wrote 1 file")
    assert (host / "scattered").read_text() == run.removeprefix("run ")
    page.wait_for_function(
        """() => {
            scrollTo(0, document.body.scrollHeight);
            return document.querySelectorAll("td.added.code").length === 6001;
        }"""
    )


def test_focus_scroll_and_ticks_outlast_an_apply_an_undo_and_a_reload(project, host, review):
    names = [f"f{number}" for number in range(8)]
    write(host, dict.fromkeys(names, TEXT))
    staged(project, dict.fromkeys(names, edited(10, 40, 70)))
    page = ready(review())
    for key in "jxjjjjnn":
        page.keyboard.press(key)
    hunk = card(page, "f4").locator(".hunk").nth(1)
    expect(hunk).to_be_focused()
    place = pytest.approx(hunk.bounding_box()["y"], abs=3)
    page.keyboard.press("A")
    says(page, "Wrote 1 file")
    expect(card(page, "f0")).to_have_count(0)
    expect(hunk).to_be_focused()
    assert hunk.bounding_box()["y"] == place

    page.keyboard.press("x")
    press(page, "Undo…")
    answer(page, "Undo")
    says(page, "Undone")
    expect(card(page, "f0")).to_have_count(1)
    assert hunk.bounding_box()["y"] == place
    hunk.focus()
    page.reload()
    expect(hunk).to_be_focused()
    expect(hunk.get_by_label("Apply this hunk")).to_be_checked()
    expect(page.locator("#apply")).to_have_text("Apply 1 file")
    assert hunk.bounding_box()["y"] == place
