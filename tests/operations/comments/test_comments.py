"""Comments in the library: where they are, when they count as sent, and how long they live."""

import os
import random
import shutil

import pytest

from snapstore import ConflictError, InputError, Store
from snapstore.operations.comments import commenting
from support.files import write
from support.sampling import sample
from support.tracked_lines import Editor, content

OPENING = "Please address these review comments on your changes."
SAVE_PROMPT = ["sh", "-c", 'printf %s "$1" > prompt', "sh"]


def lines(words):
    return "".join(f"{word}\n" for word in words.split())


def stage(run, files):
    write(run.workspace, files)
    return run.copy_out().result


def places(run, **trees):
    return {each.text: (each.path, each.line, each.outdated) for each in run.comments(**trees).comments}


def states(run):
    return {each.text: each.state for each in run.comments().comments}


def kind_of(call, *arguments, **options):
    with pytest.raises((InputError, ConflictError)) as raised:
        call(*arguments, **options)
    return raised.value.kind


@pytest.fixture
def run(project, host):
    write(host, {"f": lines("a b c d e f g h i j k l m n"), "gone": "1\n2\n", "other": "o\n"})
    run = project.copy_in(name="fix")
    (run.workspace / "gone").unlink()
    stage(run, {"f": lines("a B c d e f g h i j k l n"), "image": b"\0"})
    return run


def comment(run, text, path=None, line=None, **more):
    return run.add_comment(text, **{"result": run.result, "base": run.base, **more}, path=path, line=line)


def test_the_prompt_names_the_lines_that_the_agent_sees_after_the_users_edits(project, host, run):
    comment(run, "whole")
    comment(run, "file", "f")
    comment(run, "two\r\nlines", "f", 2)
    comment(run, "unchanged", "f", 8)
    comment(run, "removed", "f", 13, side="old")
    comment(run, "changed by the user", "f", 5)
    comment(run, "why?", "gone")
    run.release()
    write(host, {"f": lines("mine a b c d E f g h i j k l m n")})
    again = project.copy_in(continue_run="fix")
    assert len(again.execute(SAVE_PROMPT, prompt="Be brief.", comments=True).sent_comments) == 7
    assert (again.workspace / "prompt").read_text().split("\n\n") == [
        "Be brief.",
        OPENING,
        "On the changes as a whole\nwhole",
        "f, the whole file\nfile",
        "f:3\n> B\ntwo\nlines",
        "f, at an earlier line that may have changed or moved since\n> e\nchanged by the user",
        "f:9\n> h\nunchanged",
        "f, at a line that was removed after line 13\n> m\nremoved",
        "gone, which is no longer there\nwhy?",
    ]
    assert set(states(run).values()) == {"sent"} and run.comment_prompt().text == ""
    assert kind_of(again.execute, SAVE_PROMPT, comments=True) == "no_comments"


def test_a_follow_up_for_comments_is_refused_before_it_merges_if_none_is_open(project, host, run):
    write(host, {"other": "mine\n"})
    assert kind_of(project.copy_in, continue_run="fix", for_comments=True) == "no_comments"
    assert kind_of(project.copy_in, for_comments=True) == "usage"
    assert (run.workspace / "other").read_text() == "o\n"
    comment(run, "one")
    project.copy_in(continue_run="fix", for_comments=True)
    assert (run.workspace / "other").read_text() == "mine\n"


def test_a_run_with_no_result_yet_takes_comments_too(project, host):
    write(host, {"f": "a\n"})
    run = project.copy_in()
    run.add_comment("here", result=run.base, path="f", line=1)
    run.execute(SAVE_PROMPT, comments=True)
    assert "f:1\n> a\n" in (run.workspace / "prompt").read_text() and run.result is None


def test_the_workspace_is_read_before_its_lines_are_named(project, run):
    comment(run, "here", "f", 2)
    project.copy_in(continue_run="fix")
    write(run.workspace, {"f": lines("new a B c")})
    run.execute(SAVE_PROMPT, comments=True)
    assert "f:3\n> B\n" in (run.workspace / "prompt").read_text()


def test_comments_follow_a_rename_and_a_partial_apply(run):
    comment(run, "new", "f", 13)
    comment(run, "applied", "f", 2, side="old")
    comment(run, "old", "f", 13, side="old")
    first = run.result
    stage(run, {"f": lines("top a B c d e f g h i j k l n")})
    change = next(iter(run.diff(paths=["f"])))
    run.apply(hunks=[next(change.hunks()).id])
    assert places(run) == {"applied": ("f", None, True), "new": ("f", 14, False), "old": ("f", 14, False)}
    (run.workspace / "f").unlink()
    stage(run, {"src/g": lines("more top a B c d e f g h i j k l n")})
    assert places(run)["new"] == ("src/g", 15, False)
    assert places(run, result=first)["new"] == ("f", 13, False)
    assert "src/g, at a line that was removed after line 14\n> m\nold" in run.comment_prompt().text


def test_a_comment_does_not_choose_among_equal_files(run):
    stage(run, {"a/x": "same\n", "b/x": "same\n", "a/y": "twin\n", "a/z": "twin\n"})
    for path in ("a/x", "a/z"):
        comment(run, path, path, 1)
    for folder in "ab":
        shutil.rmtree(run.workspace / folder)
    stage(run, {"c/x": "same\n", "c/y": "twin\n", "c/z": "twin\n"})
    assert places(run) == {"a/x": ("a/x", None, True), "a/z": ("c/z", 1, False)}


def test_a_comment_on_an_earlier_result_starts_from_there_and_keeps_its_text(run):
    seen = run.result
    stage(run, {"f": lines("x y a c d").replace("\n", "\r\n").rstrip()})
    moved, lost = (comment(run, "?", "f", line, result=seen) for line in (3, 2))
    assert (moved.line, moved.original_line, moved.result) == (4, 3, seen)
    assert (lost.outdated, lost.line, lost.quote) == (True, None, "B")


@pytest.mark.parametrize("seed", sample(range(40), 4))
def test_a_comment_stays_on_its_line_or_is_outdated_through_rounds_of_edits(project, host, seed):
    """The agent edits the top of a file and may rename it, while the user edits the bottom."""
    editor = Editor(rng := random.Random(seed))
    top, bottom, middle = editor.lines(25), editor.lines(25), lines(" ".join(f"m{n}" for n in range(60)))
    path, commented = "f", {}
    write(host, {path: content(top) + middle + content(bottom), "other": ""})
    run, in_project, followed = project.copy_in(name="fix"), top, 0
    for round in range(5):
        top = editor.edited(editor.edited(top))
        if round == 4:
            (run.workspace / path).unlink()
            path = "moved"
        stage(run, {path: content(top) + middle + content(bottom)})
        if round < 4:
            if rng.random() < 0.4 and run.info().pending:
                run.apply()
                in_project = top
            bottom = editor.edited(bottom)
            write(host, {path: content(in_project) + middle + content(bottom)})
            run = project.copy_in(continue_run="fix")
        now = [*top, *[None] * 60, *bottom]
        assert (run.workspace / path).read_text() == content(top) + middle + content(bottom)
        for each in run.comments().comments:
            assert each.quote == commented[each.id].text
            assert each.outdated or (each.path, now[each.line - 1]) == (path, commented[each.id])
            followed += not each.outdated
        for line in rng.sample([*top, *bottom], 10):
            commented[comment(run, "?", path, now.index(line) + 1).id] = line
    assert followed


def test_a_retry_adds_nothing_and_a_stale_edit_is_refused(run):
    first = comment(run, "one", "f", 2, id="k")
    assert comment(run, "one", "f", 2, id="k") == first
    assert kind_of(comment, run, "two", "f", 2, id="k") == "comment_exists"
    edited = run.edit_comment("k", text="two", expect=first.revision)
    assert (
        run.edit_comment("k", text="two", expect=first.revision)
        == comment(run, "one", "f", 2, id="k")
        == edited
    )
    assert kind_of(run.edit_comment, "k", text="three", expect=first.revision) == "unexpected_comment"
    assert run.delete_comment("k") == edited
    assert kind_of(run.delete_comment, "k") == kind_of(run.edit_comment, "\udcff" * 600) == "unknown_comment"


def test_only_a_new_text_or_a_resend_sends_a_comment_again(run):
    for text in "abcd":
        comment(run, text, id=text)
    copied = run.comment_prompt()
    assert set(states(run).values()) == {"open"}
    run.edit_comment("a", text="A")
    run.delete_comment("b")
    comment(run, "e")
    assert run.mark_comments_sent(copied.revisions) == ("c", "d")
    assert run.edit_comment("c", resolved=True).state == "resolved"
    assert run.edit_comment("c", resolved=False).state == "sent"
    run.edit_comment("d", resend=True)
    assert run.mark_comments_sent(copied.revisions) == ("c",)
    assert states(run) == {"A": "open", "c": "sent", "d": "open", "e": "open"}


def test_a_late_mark_or_edit_does_not_reach_a_new_comment_with_the_same_id(run):
    first = comment(run, "one", id="k")
    copied = run.comment_prompt()
    run.delete_comment("k")
    comment(run, "two", id="k")
    assert run.mark_comments_sent(copied.revisions) == ()
    assert kind_of(run.edit_comment, "k", text="ONE", expect=first.revision) == "unexpected_comment"
    assert states(run) == {"two": "open"}


def test_what_is_written_while_the_command_starts_is_not_marked(run, at_point):
    comment(run, "edited", id="edited")
    comment(run, "left", id="left")
    at_point("comments.worded", lambda: (run.edit_comment("edited", text="EDITED"), comment(run, "added")))
    assert run.execute(SAVE_PROMPT, comments=True).sent_comments == ("left",)
    assert states(run) == {"EDITED": "open", "left": "sent", "added": "open"}


def test_a_background_command_sends_them_too(run):
    comment(run, "one")
    run.start(SAVE_PROMPT, comments=True, keep=True)
    assert states(run) == {"one": "sent"}
    assert run.wait() == 0 and (run.workspace / "prompt").read_text().endswith("\none")


def test_bad_comments_are_refused_at_once(project, run, monkeypatch):
    other = project.copy_in()
    for kind, text, options in [
        ("usage", " \n", {}),
        ("usage", "\ud800", {}),
        ("limit", "é" * 8001, {}),
        ("usage", "x", {"id": "a/b"}),
        ("usage", "x", {"line": 1}),
        ("usage", "x", {"path": "f", "line": 0}),
        ("usage", "x", {"path": "f", "line": 14}),
        ("usage", "x", {"path": "image", "line": 1}),
        ("usage", "x", {"path": "f", "line": 1, "side": "old", "base": None}),
        ("usage", "x", {"path": "f", "line": 1, "side": "left"}),
        ("unknown_path", "x", {"path": "gone", "line": 1}),
        ("unknown_path", "x", {"path": "../f"}),
        ("unknown_ref", "x", {"result": stage(other, {"f": "other"})}),
    ]:
        assert kind_of(comment, run, text, **options) == kind, options
    assert run.comments().comments == ()
    monkeypatch.setattr(commenting, "MOST_COMMENTS", 1)
    assert comment(run, "é" * 8000, id="k") == comment(run, "é" * 8000, id="k")
    assert kind_of(comment, run, "x") == "limit"
    run.discard()
    assert kind_of(comment, run, "x") == "nothing_staged"


def test_names_and_lines_cannot_forge_a_comment_or_reach_the_terminal(run):
    name = os.fsdecode(b"a\n\nb:1\x1b[2J")
    stage(run, {name: b"\x1b]0;x\x07\rf:1\xff\xe2\x80\xa8" + b"y" * 9000})
    comment(run, "\0\x1b[31m\tمی\u200cروم", name, 1)
    heading, quote, text = run.comment_prompt().text.removeprefix(f"{OPENING}\n\n").split("\n")
    assert heading == r"a\n\nb:1\x1b[2J:1" and text == "\\x00\\x1b[31m\tمی\u200cروم"
    assert quote.startswith(r"> \x1b]0;x\x07\rf:1\xff\u2028yy") and len(quote) == 502


def test_an_imported_comment_is_outdated_unless_every_result_agrees_on_its_line(run):
    stage(run, {"g": lines("p } q } r")})
    stage(run, {"g": lines("n } p } q } r"), "f": lines("top a B c d e f g h i j k l n")})
    held = {
        "moved": ("f", 2, "B", "new"),
        "removed": ("f", 13, "m", "old"),
        "either": ("g", 2, "}", "new"),
        "never": ("f", 2, "Z", "new"),
        "nowhere": ("h", 1, "", "new"),
    }
    for id, (path, line, quote, side) in [*held.items()] * 2:
        assert run.import_comment(id, id=id, path=path, line=line, quote=quote, side=side).quote == quote
    assert len(run.comments().comments) == 5
    assert {id: line for id, (_, line, outdated) in places(run).items() if not outdated} == {
        "moved": 3,
        "removed": 13,
    }


def forget_earlier_results(store, project, run):
    run.finish(apply=True)
    earlier = [each.entry for each in project.log() if each.kind == "copy_out" and each.id != run.result]
    assert project.forget(entries=earlier).entries
    store.gc()


def test_an_import_proves_nothing_once_a_result_is_forgotten(store, project, run):
    stage(run, {"g": lines("p } q")})
    stage(run, {"g": lines("n } p } q")})
    forget_earlier_results(store, project, run)
    assert run.import_comment("?", id="k", path="g", line=2, quote="}").outdated


def test_comments_survive_upkeep_and_go_with_their_run(store, project, run):
    stage(run, {"f": lines("only-here B c")})
    comment(run, "private remark", "f", 2)
    stage(run, {"f": lines("x y B c")})
    forget_earlier_results(store, project, run)
    assert store.verify().ok and store.verify(repair=True).ok
    expected = {"private remark": ("f", 3, False)}
    assert places(run) == expected
    copy = shutil.copytree(store.path, store.path.with_name("copy"), symlinks=True)
    next(copy.rglob("data.mdb")).write_bytes(b"lost" * 5000)
    with Store.open(copy) as rebuilt:
        rebuilt.verify(repair=True)
        assert places(rebuilt.project(project.folder).run("fix")) == expected

    kept = project.copy_in(name="kept")
    kept.add_comment("stays", result=stage(kept, {"f": "1"}))
    run.discard()
    project.forget(["fix"])
    store.gc()
    assert b"private remark" not in (store.path / "records").read_bytes()
    assert states(kept) == {"stays": "open"} and store.verify().ok


def test_a_new_run_of_the_same_name_has_no_comments(project, run):
    comment(run, "old")
    run.discard()
    assert project.copy_in(name="fix").comments().comments == ()
    assert kind_of(run.comments) == "unknown_run"
