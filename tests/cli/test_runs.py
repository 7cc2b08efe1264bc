import os
import signal
import subprocess
import sys

import pexpect
import pytest

from support import needs
from support.files import read, write
from support.processes import SNAP, command, finish, on_terminal, snap

pytestmark = pytest.mark.slow

EDIT = ("--", "sh", "-c", "echo new > f")
EDIT_AND_WAIT = ("--", "sh", "-c", "echo new > f; echo started $$; exec sleep 600")


@pytest.fixture(autouse=True)
def inside_a_project(host, monkeypatch, own_home):
    monkeypatch.chdir(write(host, {"f": "old\n", "sub/g": ""}))


def runs():
    return snap("ps", "--all", "--json").json["runs"]


def latest():
    run = runs()[0]
    return run["state"], run["workspace"] is not None


def started_run(*options):
    """A `snap run` whose command has edited a file and is waiting, and that command's process id."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(
        command(["run", "--quiet", *options, *EDIT_AND_WAIT], "list:run.started:0"), **pipes
    )
    assert b"point run.started\n" in process.stderr
    return process, int(process.stdout.readline().split()[1])


def is_alive(pid):
    state = subprocess.run(
        [needs.program("ps"), "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    ).stdout
    return bool(state) and not state.startswith("Z")


def test_the_steps_in_separate_processes_and_their_documents(host):
    write(host, {"X": "excluded", ".env": ""})
    started = snap("in", "--exclude", "X", "--name", "job", "--label", "k=v", "--json")
    assert "is not in Git: .env; `--include PATH`" in started.err
    copied = started.json
    assert copied["secrets"] == [{"path": ".env", "reason": "env_file", "copied": False}]
    assert (copied["run"], copied["reused"], copied["written_files"], copied["skipped"]) == (
        "job",
        False,
        2,
        [],
    )
    write(copied["workspace"], {"f": "new\n"})
    out = snap("out", "--json").json
    assert (
        [change["path"] for change in out["changes"]]
        == ["f"]
        == [c["path"] for c in snap("diff", "--json").json["changes"]]
    )
    (listed,) = snap("ps", "--json").json["runs"]
    assert (
        listed.items()
        >= {"run": "job", "state": "staged", "base": copied["base"], "result": out["result"]}.items()
    )
    assert listed.items() >= {"provider": "local", "command": [], "labels": {"k": "v"}}.items()
    assert snap("apply", "--yes", "--json", "--expect", out["result"], cwd=host / "sub").json == {
        "run": "job",
        "result": out["result"],
        "applied": [{"path": "f", "status": "modified"}],
        "merged": [],
        "conflicts": [],
        "skipped": [],
        "notices": [],
        "complete": True,
    }
    assert read(host)["X"] == b"excluded"
    snap("stop", "--yes", "--run", "job")
    assert snap("out", "--json", code=2).json["error"]["kind"] == "released"
    assert snap("ps", "--json").json == {"runs": []}


def test_a_conflict_is_marked_in_the_diff_and_refused_with_exit_3(host):
    snap("run", "--name", "job", "--", "sh", "-c", "echo new > f; ln -s f link")
    write(host, {"f": "mine\n"})
    listing = snap("diff", "--stat").out
    assert "conflict: edited on both sides" in listing and "will not be applied: a link" in listing
    refused = snap("apply", "--yes", "--json", code=3)
    assert (refused.json["applied"], refused.json["conflicts"]) == (
        [],
        [{"path": "f", "reason": "edited_both"}],
    )
    assert refused.err == (
        "error: 1 file changed here since run job started; nothing was applied\n"
        "  f   edited on both sides\n"
        "hint: `snap apply job --merge` merges edits that do not overlap; "
        "`--on-conflict skip` writes all but the conflicting files; "
        "`--on-conflict ours` keeps your version, and `theirs` replaces it\n"
    )
    snap("apply", "--yes", "--on-conflict", "skip", code=4)
    snap("apply", "--yes", "--expect", "0" * 64, code=3)


def test_a_repeated_apply_never_reaches_an_older_run(host):
    snap("run", "--name", "older", "--", "touch", "older")
    snap("run", *EDIT)
    snap("apply", "--yes")
    assert "`--run NAME` chooses another: older" in snap("apply", "--yes", code=2).err
    assert "older" not in read(host)


@pytest.mark.parametrize("arguments", [["apply"], ["undo"], ["discard"], ["stop"], ["restore", "job@start"]])
def test_without_a_terminal_a_question_is_exit_2_and_names_the_flag(host, arguments):
    snap("run", "--name", "job", "--keep", "--yes", *EDIT)
    snap("exec", "--", "touch", "more")
    before = read(host), runs()
    assert "`--yes` goes ahead" in snap(*arguments, code=2).err
    assert (read(host), runs()) == before


def test_yes_applies_only_after_success(host):
    result = snap("run", "--yes", "--json", "--", "sh", "-c", "echo new > f; echo noise; exit 7", code=7)
    assert result.json["exit_code"] == 7 and "noise" in result.err
    assert result.json["provider"] == ("bwrap" if needs.has_bubblewrap() else "local")
    assert read(host)["f"] == b"old\n" and latest() == ("staged", False)
    assert snap("run", "--yes", "--json", *EDIT).json["reused"]
    assert read(host)["f"] == b"new\n" and latest() == ("applied", False)


def test_the_command_gets_its_folder_stdin_and_variables():
    script = 'cat; basename "$PWD"; echo "$SNAPSTORE_RUN"; ls "$SNAPSTORE_WORKSPACE"'
    result = snap("run", "--name", "job", "--workdir", "sub", "--", "sh", "-c", script, input=b"in\n")
    assert result.out == "in\nsub\njob\nf\nsub\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--", "no-such-program"],
        ["--workdir", "../..", "--", "true"],
        ["--bad"],
        [],
        ["missing", "--", "true"],
    ],
)
def test_a_command_that_never_starts_is_exit_125_and_holds_no_sandbox(arguments):
    snap("run", *arguments, code=125)
    assert snap("ps", "--json").json == {"runs": []}


def test_a_timeout_ends_the_command_and_still_copies_out():
    snap("run", "--timeout", "0.5s", "--yes", *EDIT_AND_WAIT, code=124)
    assert latest() == ("staged", False)


@pytest.mark.usefixtures("local_provider")
def test_nothing_that_the_command_started_outlives_it():
    pid = int(snap("run", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!").out)
    assert not is_alive(pid)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_reaches_the_command_and_its_work_is_staged(number):
    process, _ = started_run()
    process.send_signal(number)
    process.communicate()
    assert process.returncode == 128 + number and runs()[0]["pending"] == 1


def test_if_copy_out_fails_the_sandbox_is_kept_and_the_message_says_what_to_do():
    result = snap("run", "--name", "job", "--yes", "--", "rm", "-r", "f", "sub", code=2)
    assert "`snap out --run job` copies it out again" in result.err and latest() == ("open", True)


def test_an_unreadable_path_keeps_the_sandbox_and_is_no_deletion(host):
    result = snap(
        "run", "--yes", "--json", "--", "sh", "-c", "echo new > f; chmod 0 sub", code=4, ordinary=True
    )
    assert [change["path"] for change in result.json["changes"]] == ["f"]
    assert read(host)["f"] == b"old\n" and latest() == ("staged", True)
    snap("stop", "--yes", "--force", code=4, ordinary=True)
    workspace = snap("in", ordinary=True).out.strip()
    assert read(workspace) == read(host)


def test_the_hint_for_a_lifted_rule_works_after_the_release(host):
    write(host, {".gitignore": "my out\n"})
    result = snap("run", "--name", "job", "--yes", "--", "sh", "-c", ": > .gitignore; touch 'my out'")
    assert "`snap out --run job --include '/my out'` stages that" in result.err
    assert latest() == ("applied", False)
    assert "my out" in snap("out", "--run", "job", "--include", "/my out").out


@pytest.mark.usefixtures("local_provider")
def test_stop_works_from_another_terminal(host):
    process, pid = started_run("--yes")
    assert latest() == ("running", True)
    assert "still running" in snap("exec", "--yes", "--", "true", code=125).err
    assert [change["path"] for change in snap("stop", "--yes", "--json").json["changes"]] == ["f"]
    process.communicate()
    assert process.returncode == 143 and not is_alive(pid)
    assert latest() == ("staged", False) and read(host)["f"] == b"old\n"


@pytest.mark.usefixtures("local_provider")
def test_a_run_whose_snap_was_killed_is_noticed_and_can_be_copied_out():
    process, pid = started_run()
    process.kill()
    process.wait()
    try:
        assert "was killed" in snap("ps").err and latest() == ("open", True)
        assert "edited  f" in snap("out").out
    finally:
        snap("stop", "--yes")
        process.communicate()
    assert not is_alive(pid)


def test_stop_keeps_a_result_that_came_from_elsewhere(tmp_path):
    write(tmp_path / "other", {"f": "elsewhere\n", "sub/g": ""})
    for options in ([], ["--no-workspace"]):
        snap("in", *options)
        snap("out", "--from", tmp_path / "other")
        assert "edited  f" in snap("stop", "--yes").out and latest() == ("staged", False)


def test_exec_describes_no_workspace_for_a_run_that_has_none():
    snap("in", "--no-workspace", "--name", "job")
    assert snap("exec", "--", "true", code=125).err.startswith("error: run job has no workspace\n")


def test_a_restore_is_refused_if_the_folder_changes_while_it_asks(host):
    snap("snapshot")
    write(host, {"f": "edited"})
    terminal = on_terminal("restore", "@")
    terminal.expect_exact("[y/N]")
    write(host, {"new-work": ""})
    terminal.sendline("y")
    assert finish(terminal)[1] == 3 and "new-work" in read(host)


def test_discard_by_name_or_by_age():
    for name in ("one", "two"):
        snap("run", "--name", name, *EDIT)
    assert snap("discard", "--yes", "--json", "--older-than", "1d").json == {"discarded": []}
    snap("discard", "--yes", "--run", "one")
    assert "has been discarded" in snap("apply", "--yes", "--run", "one", code=2).err
    assert "already has a run two" in snap("in", "--name", "two", code=2).err
    assert snap("discard", "--yes", "--json", "--older-than", "0s").json == {"discarded": [{"run": "two"}]}
    snap("in", "--name", "two")


def test_a_dry_run_sends_and_stores_nothing(tmp_path):
    assert snap("run", "--dry-run", *EDIT).out.startswith("Would copy in 2 files (4 B)")
    assert runs() == [] and os.listdir(tmp_path / "store/packs") == []


def answer(terminal, question, typed):
    terminal.expect_exact(question)
    terminal.sendline(typed)


def test_run_asks_apply_show_or_keep_and_only_then_about_the_sandbox(host):
    terminal = on_terminal("run", "--color", "never", *EDIT)
    terminal.expect_exact("edited  f")
    answer(terminal, "[k]eep for later?", "what")
    answer(terminal, "[k]eep for later?", "s")
    terminal.expect_exact("1 + new")
    answer(terminal, "[k]eep for later?", "a")
    terminal.expect_exact("Keep the sandbox?")
    assert read(host)["f"] == b"new\n"
    terminal.sendline("")
    assert finish(terminal)[1] == 0 and latest() == ("applied", False)


def test_run_can_keep_both_the_changes_and_the_sandbox(host):
    terminal = on_terminal("run", *EDIT)
    answer(terminal, "[k]eep for later?", "k")
    answer(terminal, "Keep the sandbox?", "y")
    assert finish(terminal)[1] == 0 and latest() == ("staged", True) and read(host)["f"] == b"old\n"


def test_apply_applies_the_very_result_that_it_listed(host):
    snap("run", "--keep", *EDIT)
    terminal = on_terminal("apply")
    terminal.expect_exact("[k]eep for later?")
    snap("exec", "--", "sh", "-c", "echo slipped in > f")
    terminal.sendline("apply")
    assert finish(terminal)[1] == 0 and read(host)["f"] == b"new\n" and latest() == ("staged", True)


@pytest.mark.parametrize("arguments", [["undo"], ["discard"], ["stop"], ["restore", "job@start"]])
def test_other_questions_do_nothing_unless_the_answer_is_yes(host, arguments):
    snap("run", "--name", "job", "--keep", "--yes", *EDIT)
    before = read(host), latest()
    for typed in ("", "y"):
        assert (read(host), latest()) == before
        terminal = on_terminal(*arguments)
        answer(terminal, "[y/N]", typed)
        assert finish(terminal)[1] == 0
    assert (read(host), latest()) != before


FULL_SCREEN = """
import os, signal, sys, tty
open("f", "w").write("new")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
tty.setcbreak(0)
print("key", "ready", flush=True)
print("got", os.read(0, 1), flush=True)
signal.sigwait([signal.SIGWINCH])
print("columns", os.get_terminal_size().columns, flush=True)
signal.signal(signal.SIGINT, signal.SIG_DFL)
print("waiting", flush=True)
signal.pause()
"""


def test_keys_resizing_and_ctrl_c_reach_a_full_screen_program():
    terminal = on_terminal("run", "--", sys.executable, "-c", FULL_SCREEN)
    terminal.expect_exact("key ready")
    terminal.send("q")
    terminal.expect_exact("got b'q'")
    terminal.setwinsize(30, 111)
    terminal.expect_exact("columns 111")
    terminal.expect_exact("waiting")
    terminal.sendintr()
    terminal.expect_exact("[k]eep for later?")
    assert terminal.getecho()
    terminal.sendline("k")
    answer(terminal, "Keep the sandbox?", "n")
    assert finish(terminal)[1] == 130 and latest() == ("staged", False)


@pytest.mark.usefixtures("local_provider")
def test_ctrl_z_suspends_the_run_and_fg_resumes_it(host):
    shell = pexpect.spawn(
        "bash", ["--norc", "-i"], env={**os.environ, "PS1": "ready> "}, encoding="utf-8", timeout=60
    )
    # The first read shows that the command has been given the terminal, so that Ctrl-Z reaches it.
    script = "echo start$?; read first; echo ask$?; read line; echo $line > f"
    answer(shell, "ready> ", f"{' '.join(SNAP)} run --yes -- sh -c '{script}'")
    answer(shell, "start0", "go")
    shell.expect_exact("ask0")
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    answer(shell, "ready> ", "fg")
    answer(shell, "line > f", "typed")
    shell.expect_exact("Applied 1 change")
    shell.close(force=True)
    assert read(host)["f"] == b"typed\n"
