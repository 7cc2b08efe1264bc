"""The review page, in a real browser."""

import base64
import json
import os
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from support import needs
from support.files import Executable, read, write
from support.processes import command, commit_all, git, snap

pytestmark = pytest.mark.slow

TEXT = "".join(f"value_{number} = {number}\n" for number in range(100))
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs=")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def serve(host):
    def start(*arguments):
        words = command(["review", "--port", "0", "--json", *arguments])
        process = stack.enter_context(subprocess.Popen(words, cwd=host, stdout=subprocess.PIPE))
        stack.callback(process.terminate)
        return json.loads(process.stdout.readline())["url"]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def review(browser, serve):
    """Opens the page. At the end, it must have thrown nothing, broken no policy and asked no other host."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(r.url))

    def open_page(*names):
        page.goto(serve("--no-open", *names))
        return page

    yield open_page
    context.close()
    assert faults == []


def staged(project, files, name="fix"):
    run = project.copy_in(name=name)
    write(run.workspace, files)
    run.copy_out()
    return run


def edited(*numbers, to="run"):
    return "".join(f"value_{n} = {repr(to) if n in numbers else n}\n" for n in range(100))


def press(page, name):
    page.get_by_role("button", name=name).last.click()


def test_only_the_ticked_hunks_and_files_are_applied_and_undone(project, host, review):
    before = read(write(host, {"src/app.py": TEXT, "logo.gif": PIXEL}))
    staged(project, {"src/app.py": edited(5, 80), "logo.gif": PIXEL + b"\0", "new.txt": "1\n"})
    page = review()
    expect(page.locator(".added mark").first).to_contain_text("'")
    expect(page.locator(".added .string").first).to_be_visible()
    expect(page.locator("img")).to_have_count(2)
    expect(page.locator("img").first).to_have_js_property("naturalWidth", 1)
    page.get_by_label("Apply this hunk").nth(1).check()
    page.get_by_label("Apply new.txt").check()
    press(page, "Apply 2 files")
    expect(page.locator("#toast")).to_contain_text("Wrote 2 files")
    assert read(host) == {**before, "src/app.py": edited(80).encode(), "new.txt": b"1\n"}
    expect(page.locator(".hunk")).to_have_count(1)
    press(page, "Undo last apply")
    page.get_by_role("button", name="Undo", exact=True).click()
    expect(page.locator("#toast")).to_contain_text("Undone")
    assert read(host) == before


def test_the_keyboard_more_context_and_side_by_side(project, host, review):
    write(host, {"app.py": TEXT})
    staged(project, {"app.py": "first\n" + edited(50)})
    page = review()
    press(page, "↑ More lines")
    expect(page.locator("tr.line", has_text="value_27 =").locator("td.number")).to_have_text(["28", "29"])
    for key in "snnx":
        page.keyboard.press(key)
    expect(page.locator("tr.line", has_text="value_50 =").locator("td.code")).to_have_count(2)
    page.keyboard.press("A")
    expect(page.locator("#toast")).to_contain_text("Wrote 1 file")
    assert (host / "app.py").read_text() == edited(50)


def test_a_result_that_changes_while_the_page_is_open_is_never_applied(project, host, review):
    run = staged(project, {"f": "seen\n"})
    page = review()
    expect(page.locator(".checked .added.code")).to_have_text("seen")
    press(page, "Tick all")
    held = []
    page.route("**/overview?", held.append)
    write(run.workspace, {"f": "unseen\n"})
    run.copy_out()
    press(page, "Apply 1 file")
    expect(page.locator("#toast")).to_contain_text("nothing was applied")
    page.unroute("**/overview?")
    expect(page.locator("#apply")).to_be_disabled()
    assert read(host) == {}
    press(page, "Show the latest")
    expect(page.locator(".added.code")).to_have_text("unseen")


@pytest.mark.parametrize(
    ("way", "kept"), [("Keep my file", "mine"), ("Take the run's", "run"), ("Write both", "<<<<<<<")]
)
def test_a_conflict_is_shown_and_settled(project, host, review, way, kept):
    write(host, {"clash.py": TEXT, "calm.py": TEXT})
    run = staged(project, {"clash.py": edited(5), "calm.py": edited(5), ".vscode/tasks.json": "{}"})
    write(host, {"clash.py": edited(5, to="mine"), "calm.py": edited(80, to="mine")})
    page = review()
    expect(page.locator(".notice.conflict")).to_contain_text("edited on both sides")
    expect(page.locator(".notice.merged")).to_be_visible()
    expect(page.get_by_label("Apply .vscode/tasks.json")).to_be_disabled()
    page.get_by_label("Apply clash.py").check()
    press(page, "Apply 1 file")
    expect(page.locator("#toast")).to_contain_text("Settle each conflict")
    page.get_by_label("Apply calm.py").check()
    press(page, way)
    expect(page.locator("section.file")).to_have_count(2)
    expect(page.locator("#apply")).to_have_text("Apply 1 file")
    assert kept in (host / "clash.py").read_text() and run.info().pending == 1


def test_hostile_names_and_contents_stay_text(project, host, review):
    markup = '<img src=x onerror="alert(1)">'
    drawing = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
    names = [markup, "a\u202eb\n#?&%", "caf\udce9", "__proto__/constructor.constructor"]
    staged(project, {**dict.fromkeys(names, f"{markup}\x1b\n"), "x.svg": drawing + "\n"}, name="a#b&c")
    page = review()
    expect(page.locator(".path")).to_have_text([markup, names[3], "a\\u202eb\\n#?&%", "caf\\xe9", "x.svg"])
    expect(page.locator(".added.code")).to_have_text([f"{markup}\\x1b"] * 4 + [drawing])
    expect(page.locator("img")).to_have_count(1)
    press(page, "Tick all")
    press(page, "Apply 5 files")
    expect(page.locator(".empty")).to_contain_text("have been applied")
    assert read(host).keys() == {*names, "x.svg"}


def test_comments_and_viewed_marks_survive_a_reload_and_become_a_prompt(project, host, review):
    write(host, {"app.py": TEXT})
    staged(project, {"app.py": edited(5), "other": "1\n"})
    page = review()
    page.locator("section", has_text="app.py").locator("td.number.added button").click()
    page.get_by_label("Comment", exact=True).fill("keep the <number>")
    page.keyboard.press("Control+Enter")
    page.get_by_label("Viewed").last.check()
    page.reload()
    expect(page.locator(".note")).to_contain_text("keep the <number>")
    expect(page.get_by_label("Viewed").last).to_be_checked()
    press(page, "Copy 1 comment")
    expect(page.locator("dialog")).to_contain_text("snap run --continue fix")
    assert page.evaluate("navigator.clipboard.readText()").endswith(
        "app.py:6\n> value_5 = 'run'\nkeep the <number>"
    )


def test_attempts_agree_and_differ(project, host, review):
    for name in ("small", "fast"):
        staged(project, {"same": "1\n", "own": f"{name}\n"}, name)
    page = review("small", "fast")
    expect(page.locator("#view summary")).to_have_text(["differown", "all agreesame"])
    expect(page.locator("details[open] .added.code")).to_have_text(["small", "fast"])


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
    page.get_by_role("button", name="Revert", exact=True).click()
    expect(page.locator("#toast")).to_contain_text("Reverted @2")
    assert not (host / "made").exists()
    expect(page.locator("#timeline .turn")).to_have_text(["add a file"])
    expect(page.locator("#timeline .item")).to_have_text(["@2 testrewoundtouch made", "@1 youYour edits"])
    snap("run", "--git", "--", "sh", "-c", "echo 2 > f; git commit -qam 'count on'; exit 3", cwd=host, code=3)
    expect(page.locator("#runs .badge")).to_have_text(["staged", "exit 3", "1 commit"])


def test_the_last_of_many_files_is_reached_in_a_narrow_window(project, host, review):
    staged(project, {f"d{number // 100}/f{number}": f"{number}\n" for number in range(400)})
    page = review()
    page.set_viewport_size({"width": 400, "height": 700})
    expect(page.locator(".checked")).to_be_visible()
    press(page, "Menu")
    page.locator("#files summary").last.click()
    press(page, "f399")
    expect(page.locator(".added.code", has_text="399")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_scrolling_reaches_the_files_that_were_listed_late(project, host, review):
    staged(project, {f"f{number:03}": "" for number in range(350)})
    page = review()
    page.wait_for_function(
        """() => {
            const cards = document.querySelectorAll(".file");
            cards[cards.length - 1]?.scrollIntoView();
            return cards.length === 350;
        }"""
    )


def test_who_is_refused_and_what_the_browser_is_given(serve, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "opened")
    write(tmp_path, {"browser": Executable(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n'.encode())})
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    origin, _, token = serve().partition("&token=")
    origin, opened = origin.partition("/#")[0], (tmp_path / "opened").read_text().strip()

    def ask(path, **headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(urllib.request.Request(origin + path, headers=headers))
        except urllib.error.HTTPError as refusal:
            return refusal

    api, signed, ticket = (
        "/api/v1/projects/host/review/overview",
        {"Authorization": f"Bearer {token}"},
        {"X-Ticket": opened.partition("ticket=")[2]},
    )
    assert "default-src 'none'; script-src 'self'" in ask("/").headers["Content-Security-Policy"]
    assert [ask(api).status, ask(api, **signed).status, ask(api, **signed, Origin=origin).status] == [
        401,
        200,
        200,
    ]
    assert (
        ask(api, **signed, Origin="http://example.com").status == ask("/", Host="example.com").status == 403
    )
    assert token not in opened and ask("/token", **ticket).read().decode() == token
    assert ask("/token", **ticket).status == 401


def test_a_conflict_that_can_be_accepted_offers_to_go_ahead(project, host, review):
    commit_all(write(host, {"launch.json": "{}\n", "f": "1\n"}))
    run = project.copy_in()
    write(run.workspace, {".vscode/launch.json": "[]\n"}).joinpath("launch.json").unlink()
    run.copy_out()
    git("switch", "--quiet", "--create", "other", cwd=host)
    commit_all(host, "more")
    page = review()
    expect(page.get_by_text("Git branch other")).to_be_visible()
    expect(page.locator(".notice.risk")).to_contain_text("its new place .vscode/launch.json is skipped")
    expect(page.get_by_text("protected paths with `--allow-protected`")).to_be_visible()
    expect(page.get_by_role("button", name="Keep my file")).to_have_count(0)
    press(page, "Tick all")
    press(page, "Apply 1 file")
    expect(page.locator("dialog")).to_contain_text("Git branch other")
    assert (host / "launch.json").exists()
    press(page, "Go ahead")
    expect(page.locator("#toast")).to_contain_text("Wrote 1 file")
    assert not (host / "launch.json").exists()


def test_a_delivery_and_work_that_is_only_in_git_are_shown_as_such(host, project, review):
    commit_all(write(host, {"a": "one\n"}))
    staged(project, {"a": "two\n"}).apply(branch="topic")
    snap("run", "--git", "--name", "aside", "--", "sh", "-c", "echo 3 > a; git stash -m '<b>'", cwd=host)
    page = review()
    expect(page.locator(".refs")).to_have_text("stash@{0}: On main: <b>")
    expect(page.locator(".empty")).to_contain_text("remaining work is in Git")
    expect(page.locator("#timeline")).to_be_empty()
    project.run("aside").apply(branch="stashed", ref="stash")
    expect(page.locator(".title")).to_contain_text("Delivered to the Git branch stashed")
    expect(page.locator(".empty")).not_to_contain_text("applied")

    page.get_by_role("link", name="fix").click()
    expect(page.locator("h1", has_text="fix").locator(".badge")).to_have_text("delivered")
    press(page, "Undo last apply")
    expect(page.locator("dialog")).to_contain_text("deletes the Git branch topic")
    press(page, "Undo")
    expect(page.locator("h1 .badge")).to_have_text("staged")
    assert git("branch", "--list", "topic", cwd=host) == b""


def test_a_moved_submodule_is_skipped_and_discarded_edits_are_asked_about(host, project, review, tmp_path):
    library = commit_all(write(tmp_path / "library", {"code": "1\n"}))
    commit_all(write(host, {"a": "one\n"}))
    git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, "lib", cwd=host)
    write(commit_all(host), {"a": "mine\n"})
    move = "cd lib && echo 2 > code && git -c user.name=T -c user.email=t@example.com commit -qam Two"
    snap("run", "--git", "--name", "fix", "--", "sh", "-c", f"git restore a && {move}", cwd=host)
    inside = next(change.id for change in project.run("fix").diff() if change.path == "lib/code")
    assert not project.run("fix").apply(hunks=[inside], dry_run=True).complete
    page = review()
    expect(page.locator(".file", has_text="lib/code")).to_contain_text("will not be applied: a submodule")
    press(page, "Tick all")
    press(page, "Apply 1 file")
    expect(page.locator("dialog")).to_contain_text("put back the committed version")
    assert (host / "a").read_text() == "mine\n"
    press(page, "Go ahead")
    expect(page.locator("#toast")).to_contain_text("Wrote 1 file")
    assert ((host / "a").read_text(), (host / "lib/code").read_text()) == ("one\n", "1\n")
