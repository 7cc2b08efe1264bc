"""Comparing runs on the review page."""

import os

import pytest
from playwright.sync_api import expect

from support.files import read, write
from support.review_page import TEXT, card, edited, look_away, press, ready, says, staged

pytestmark = pytest.mark.slow


def test_the_comparison_stays_current_and_files_and_hunks_are_taken_from_it(project, host, review):
    write(host, {"app.py": TEXT})
    small = staged(project, {"same": "1\n", "own": "small\n", "app.py": edited(5, 80, to="small")}, "small")
    staged(project, {"same": "1\n", "own": "fast\n", "app.py": edited(5, 40, to="fast")}, "fast")
    page = ready(review("small", "fast"))
    expect(page.locator("#view summary")).to_have_text(["differapp.py", "differown", "agreesame"])
    write(small.workspace, {"own": "smaller\n"})
    small.copy_out()
    expect(card(page, "own").locator(".added.code")).to_have_text(["smaller", "fast"])

    look_away(ready(page))
    write(small.workspace, {"own": "smallest\n"})
    small.copy_out()
    card(page, "own").get_by_role("button", name="Take this file").first.click()
    says(page, "run small has changed since you looked")
    card(page, "own").get_by_role("button", name="Take this file").first.click()
    expect(card(page, "own")).to_contain_text("applied or settled")
    expect(card(page, "own").locator(".added.code")).to_have_text(["smallest", "fast"])
    expect(card(page, "own").locator(".conflict")).to_contain_text("added on both sides")
    press(page.locator(".hunk", has_text="value_40 = 'fast'"), "Take this hunk")
    expect(card(page, "app.py")).to_contain_text("partly applied")
    press(page.locator(".hunk", has_text="value_80 = 'small'"), "Take this hunk")
    says(page, "1 merged with your edits")
    mixed = edited(40, to="fast").replace("= 80", "= 'small'")
    assert read(host) == {"app.py": mixed.encode(), "own": b"smallest\n"}


def test_moved_unfinished_and_discarded_attempts_are_told_apart(project, host, review):
    write(host, {"old.py": TEXT})
    staged(project, {"new.py": TEXT}, "moves", removed=["old.py"])
    edits = staged(project, {"old.py": edited(5)}, "edits")
    os.mkfifo(fifo := (late := project.copy_in(name="late")).workspace / "go")
    late.start(["sh", "-c", "cat go; rm go"])
    try:
        page = review("moves", "edits", "late")
        page.set_viewport_size({"width": 380, "height": 700})
        cells = card(page, "old.py").locator(".columns > div")
        expect(cells).to_contain_text(["→ new.py", "value_5 = 'run'", "Still running"])
        assert cells.locator("td.code").first.bounding_box()["width"] > 250
    finally:
        fifo.write_text("")
        late.wait()
    edits.discard()
    expect(cells).to_contain_text(["→ new.py", "Discarded", "Not changed"])
    page.get_by_role("link", name="Remove edits").click()
    expect(page.locator("h1")).to_have_text("2 attempts")
