"""Applying, undoing and delivering from the review page, and writes that fail."""

import base64
import re

import pytest
from playwright.sync_api import expect

from support import needs
from support.files import read, write
from support.processes import commit_all, git, snap
from support.review_page import TEXT, answer, edited, press, ready, says, staged

pytestmark = pytest.mark.slow

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs=")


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
    says(page, "Wrote 2 files")
    assert read(host) == {**before, "src/app.py": edited(80).encode(), "new.txt": b"1\n"}
    expect(page.locator(".hunk")).to_have_count(1)
    press(page, "Undo…")
    answer(page, "Undo")
    says(page, "Undone")
    assert read(host) == before


def test_a_conflict_that_can_be_accepted_offers_to_go_ahead(project, host, review):
    commit_all(write(host, {"launch.json": "{}\n", "f": "1\n"}))
    run = project.copy_in()
    write(run.workspace, {".vscode/launch.json": "[]\n"}).joinpath("launch.json").unlink()
    run.copy_out()
    git("switch", "--quiet", "--create", "other", cwd=host)
    commit_all(host, "more")
    page = review()
    expect(page.get_by_text("Git branch other")).to_be_visible()
    expect(page.locator(".file .notice.risk")).to_contain_text("its new place .vscode/launch.json is skipped")
    expect(page.get_by_text("protected paths with --allow-protected")).to_be_visible()
    expect(page.get_by_role("button", name="Keep my file")).to_have_count(0)
    press(page, "Tick all")
    press(page, "Apply 1 file")
    expect(page.locator("dialog")).to_contain_text("Git branch other")
    assert (host / "launch.json").exists()
    press(page, "Go ahead")
    says(page, "Wrote 1 file")
    assert not (host / "launch.json").exists()


def test_a_delivery_and_work_that_is_only_in_git_are_shown_as_such(host, project, review):
    commit_all(write(host, {"a": "one\n"}))
    staged(project, {"a": "two\n"}).apply(branch="topic")
    snap("run", "--git", "--name", "aside", "--", "sh", "-c", "echo 3 > a; git stash -m '<b>'", cwd=host)
    page = review()
    expect(page.locator(".refs")).to_have_text("stash@{0}: On main: <b>")
    expect(page.locator(".empty")).to_contain_text("remaining work is in Git")
    expect(page.locator("#timeline")).to_be_empty()
    press(page, "Deliver")
    page.get_by_label("Branch", exact=True).fill("main")
    answer(page, "Deliver")
    expect(page.locator("dialog .bad")).to_contain_text("nothing was changed")
    page.get_by_label("Branch", exact=True).fill("stashed")
    page.keyboard.press("Enter")
    says(page, "The branch stashed is at")
    assert git("show", "stashed:a", cwd=host) == b"3\n"
    expect(page.locator(".title")).to_contain_text("Delivered to the Git branch stashed")
    expect(page.locator(".empty")).not_to_contain_text("applied")

    page.get_by_role("link", name="fix").click()
    expect(page.locator("h1", has_text="fix").locator(".badge")).to_have_text("delivered")
    press(page, "Undo…")
    expect(page.locator("dialog")).to_contain_text("deletes the Git branch topic")
    answer(page, "Undo")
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
    says(page, "Wrote 1 file")
    assert ((host / "a").read_text(), (host / "lib/code").read_text()) == ("one\n", "1\n")


def test_a_file_that_a_folder_replaces_is_applied(project, host, review):
    write(host, {"x": "file\n"})
    staged(project, {"x/inside": "1\n"}, removed=["x"])
    page = review()
    press(page, "Tick all")
    press(page, "Apply 2 files")
    says(page, "Wrote 2 files")
    assert read(host) == {"x/inside": b"1\n"}
    expect(page.locator("#deliver")).to_have_count(0)


def test_a_run_with_only_ignored_output_is_not_called_applied(host, review):
    write(host, {".gitignore": "plans/\n"})
    snap("run", "--name", "fix", "--", "sh", "-c", "mkdir plans; echo 1 > plans/design.md", cwd=host)
    page = ready(review())
    expect(page.locator("#view")).to_contain_text("ignored files, which are not staged: plans")
    expect(page.locator("#view")).not_to_contain_text("applied")
    snap("out", "fix", "--include", "plans", cwd=host)
    expect(page.locator(".path")).to_have_text("plans/design.md")


def test_a_long_apply_shows_its_progress(project, host, review, serve):
    staged(project, dict.fromkeys("abc", "1\n"))
    page = review(at="wait:write.staged:2")
    press(page, "Tick all")
    press(page, "Apply 3 files")
    says(page, "Applying… writing")
    expect(page.locator("#toast progress")).to_have_js_property("max", 3)
    expect(page.locator("#apply")).to_be_disabled()
    serve.process.stdin.write(b"\n")
    serve.process.stdin.flush()
    says(page, "Wrote 3 files")


def test_a_user_other_than_root_is_refused_permission_and_then_succeeds(project, host, review):
    before = read(write(host, {"a": "1\n", "locked/b": "1\n"}))
    staged(project, {"a": "2\n", "locked/b": "2\n"})
    (host / "locked").chmod(0o555)
    page = review(prefix=needs.ordinary_user())
    press(page, "Tick all")
    press(page, "Apply 2 files")
    expect(page.locator("#toast .bad")).to_contain_text(re.compile("locked.*Permission denied"))
    assert read(host) == before
    (host / "locked").chmod(0o755)
    press(page, "Apply 2 files")
    says(page, "Wrote 2 files")
    expect(page.locator(".bad")).to_have_count(0)
    assert read(host) == {"a": b"2\n", "locked/b": b"2\n"}


def test_a_full_disk_changes_nothing_and_keeps_the_ticks(store, tmp_path, review):
    with needs.tmpfs(tmp_path / "small", "1m") as disk:
        host = write(disk / "project", {"a": "1\n"})
        staged(store.project(host), {"a": "2\n", "large": b"\2\0" * 300_000})
        write(disk, {"filler": b"\1" * 600_000})
        page = review(cwd=host)
        press(page, "Tick all")
        press(page, "Apply 2 files")
        expect(page.locator("#toast .bad")).to_contain_text(re.compile("No space left.*snap gc"))
        assert read(host) == {"a": b"1\n"}
        (disk / "filler").unlink()
        press(page, "Apply 2 files")
        says(page, "Wrote 2 files")
        assert read(host).keys() == {"a", "large"}


def test_an_apply_whose_answer_is_lost_is_not_called_failed(project, host, review):
    staged(project, {"a": "1\n"})
    page = review()

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route(re.compile("/review/apply"), lose_the_answer)
    press(page, "Tick all")
    press(page, "Apply 1 file")
    says(page, "may or may not have been done")
    expect(page.locator(".empty")).to_contain_text("has been applied")
    assert read(host) == {"a": b"1\n"}


def test_a_lost_connection_is_told_for_as_long_as_it_lasts(project, review):
    staged(project, {"a": "1\n"})
    page = ready(review())
    page.context.set_offline(True)
    says(page, "The server does not answer")
    page.context.set_offline(False)
    expect(page.locator("#toast")).to_be_empty()
    expect(ready(page).locator(".added.code")).to_have_text("1")
