"""`comments`, and `--comments` on a follow-up."""

import os
import subprocess

import pytest

from support.background import UNTIL_DONE, ends_runs
from support.files import Executable, write
from support.processes import command, snap
from support.runner import runner

__all__ = ["ends_runs", "runner"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ends_runs")]

OPENING = "Please address these review comments on your changes.\n\n"
ECHO = ["--", "printf", "%s"]


@pytest.fixture(autouse=True)
def staged(host, monkeypatch, own_home):
    write(host, {"src/f": "a\nb\nc\nd\n"})
    monkeypatch.chdir(host)
    snap("run", "--name", "fix", "--", "sh", "-c", "echo e >> src/f")


def add(text, *flags, **options):
    return snap("comments", "--add", text, *flags, **options).out.strip()


def follow_up(*words, **options):
    return snap("run", "--continue", "fix", "--comments", *words, **options)


def states():
    return [each["state"] for each in snap("comments", "--list", "--json").json["comments"]]


def test_the_loop_sends_each_comment_once(runner, host):
    id = add("$(touch x) 'no'", "--on", "f:5", cwd=host / "src")
    assert snap("comments").out == f"{OPENING}src/f:5\n> e\n$(touch x) 'no'\n"
    assert [each["id"] for each in snap("comments", "fix", "--json").json["comments"]] == [id]
    write(host, {"src/f": "mine\na\nb\nc\nd\n"})
    words = ["run", "--provider", runner.provider, "--continue", "fix", "--comments"]
    runner.snap(*words, "--", "no-such-program", code=125)
    assert states() == ["open"]
    assert runner.snap(*words, *ECHO).out.startswith(f"{OPENING}src/f:6\n> e\n$(touch x) 'no'")
    assert snap("comments", "--list").out == f"{id}  sent      src/f:6\n    > e\n    $(touch x) 'no'\n"
    log = snap("log").out
    assert "`snap comments fix --resend last`" in runner.snap(*words, *ECHO, code=125).err
    assert snap("log").out == log and snap("comments").out == ""


def test_a_follow_up_that_is_refused_or_not_set_up_has_sent_nothing(host):
    add("one")
    write(host, {"src/f": "a\nb\nc\nd\nmine\n"})
    follow_up(*ECHO, code=125)
    write(host, {"src/f": "a\nb\nc\nd\n"})
    assert "setup" in follow_up("--setup", "false", *ECHO, code=125).err
    assert "needs --continue" in snap("run", "--comments", *ECHO, code=125).err
    assert states() == ["open"]


def test_a_command_that_fails_has_had_them_and_they_can_be_sent_again():
    first, second = add("one"), add("two")
    assert "--resend last" in follow_up("--", "false", code=1).err
    snap("comments", "--resend", "last")
    assert states() == ["open", "open"]
    snap("comments", "--resolve", first, "--resolve", "nothing", code=2)
    snap("comments", "--resolve", first[:7])
    snap("comments", "--edit", second, "\x1b[2Jthree")
    assert snap("comments", "--mark-sent").out == f"{OPENING}On the changes as a whole\n\\x1b[2Jthree\n"
    assert states() == ["resolved", "sent"] and "\x1b" not in snap("comments", "--list").out
    snap("comments", "--reopen", first)
    snap("comments", "--delete", second)
    assert states() == ["open"]


def test_an_empty_place_is_not_taken_for_the_whole_run():
    add("one", "--on", "", code=2)
    assert states() == []


def test_sending_adds_no_result_of_its_own():
    add("one")
    follow_up("--", "sh", "-c", "echo f >> src/f")
    assert [entry["kind"] for entry in snap("log", "--json").json["entries"]].count("copy_out") == 2


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_prompt_that_nobody_reads_is_not_marked(flags):
    add("one")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        subprocess.run(command(["comments", "--mark-sent", *flags]), stdout=closed, check=True)
    assert states() == ["open"]
    without_stdout = ["sh", "-c", '"$@" >&-', "sh", *command(["comments", "--mark-sent", *flags])]
    done = subprocess.run(without_stdout, capture_output=True, text=True, check=True)
    assert states() == ["open"] and "stay open" in done.stderr


@pytest.mark.parametrize("typed", [["--prompt", "Be brief."], ["Be brief."], ["--", "Be brief."]])
def test_an_agent_gets_them_after_a_typed_prompt(tmp_path, monkeypatch, typed):
    write(tmp_path / "bin", {"claude": Executable(b'#!/bin/sh\nfor last; do :; done; printf %s "$last"\n')})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    add("one")
    done = follow_up("--agent", "claude", *typed)
    assert done.out.startswith(f"Be brief.\n\n{OPENING}On the changes as a whole\none")


def test_a_detached_follow_up_has_sent_them_when_it_returns(project):
    add("one")
    follow_up("--detach", "--", "no-such-program", code=125)
    assert states() == ["open"]
    follow_up("--detach", "--", "sh", "-c", f'echo "$0"; {UNTIL_DONE}')
    add("two")
    assert "still running" in snap("exec", "--comments", *ECHO, code=125).err
    assert states() == ["sent", "open"]
    (project.run().workspace / "done").touch()
    snap("wait")
    assert snap("logs").out.startswith(f"{OPENING}On the changes as a whole\none\n")


def test_what_does_not_fit_into_one_argument_waits_for_the_next_round(runner, project):
    run = project.run()
    for letter in "abcdefghij":
        run.add_comment(f"{letter}'" * 8000, result=run.result)
    words = ["run", "--provider", runner.provider, "--continue", "fix", "--comments", "--json"]
    first = runner.snap(*words, "--", "true").json
    assert len(first["sent_comments"]) == 6 and "comments_left" in [n["kind"] for n in first["notices"]]
    assert len(runner.snap(*words, "--", "true").json["sent_comments"]) == 4
