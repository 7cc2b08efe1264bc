"""`run --detach`, `logs` and `wait`, and terminals that are closed."""

import io
import json
import os
import signal
import stat
import subprocess
import sys
import threading

import pexpect
import psutil
import pytest

from snapstore import InputError, MachineError, pause
from snapstore.history import run_output
from snapstore_cli.output import log_text, progress
from support import needs
from support.background import UNTIL_DONE, ends_runs, eventually, log_of
from support.files import Executable, read, write
from support.processes import command, commit_all, finish, git, has_ended, on_terminal, snap
from support.runner import runner

__all__ = ["ends_runs", "runner"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ends_runs")]


@pytest.fixture(autouse=True)
def in_project(host, monkeypatch, own_home):
    write(host, {"f": "old\n"})
    monkeypatch.chdir(host)


def detach(script, *flags, **options):
    return snap("run", "--detach", *flags, "--", "sh", "-c", script, **options)


def let_end(run):
    (run.workspace / "done").touch()


def test_it_prints_the_name_and_the_rest_happens_in_the_background(runner, project, host, tmp_path):
    script = f"cat; echo out; echo err >&2; {UNTIL_DONE}; rm done; echo new > f; echo last"
    started = runner.sh(script, "--detach", "--yes", "--report", tmp_path / "report", input=b"unread")
    run = project.run()
    assert started.out == f"{run.name}\n" and f"Workspace: {run.workspace}\n" in started.err
    assert run.state == "running"
    following = subprocess.Popen(command(["logs", "-f"]), stdout=subprocess.PIPE)
    assert [following.stdout.readline() for _ in range(2)] == [b"out\n", b"err\n"]
    let_end(run)
    assert runner.snap("wait", "--json").json["runs"] == [{"run": run.name, "exit_code": 0}]
    assert read(host) == {"f": b"new\n"} and not run.info().has_sandbox
    assert json.loads((tmp_path / "report").read_text())["complete"]
    rest = following.communicate()[0]
    assert rest.startswith(b"last\n") and b"Applied 1 change" in rest
    assert runner.snap("logs").raw == b"out\nerr\n" + rest


def test_json_branch_keep_and_timeout(project, host):
    commit_all(host)
    document = detach("echo new > f", "--json", "--git", "--branch", "fix", "--keep").json
    snap("wait", document["run"])
    assert (
        git("show", "fix:f", cwd=host) == b"new\n" and str(project.run().workspace) == document["workspace"]
    )
    assert "{" not in snap("logs", "--json").json["output"]
    detach("sleep 600", "--timeout", "0.1s")
    snap("wait", code=124)


def test_a_run_that_cannot_start_fails_in_the_foreground(runner, project, host):
    write(host, {"broken": Executable(b"#!/no/such/interpreter\n")})
    for words in (["--", "no-such-program"], ["--", "./broken"], ["--workdir", "missing", "--", "true"]):
        failed = runner.snap("run", "--detach", "--provider", runner.provider, *words, code=125)
        assert failed.out == "" and "error:" in failed.err
    failed = runner.sh("true", "--detach", "--json", "--setup", "echo the$0 cause; exit 1", code=125)
    assert failed.json["error"]["kind"] == "setup_failed" and "thesh cause" in failed.err
    assert project.runs() == []


def test_a_run_that_cannot_start_does_not_become_the_latest(project):
    snap("run", "--name", "first", "--", "true")
    snap("run", "--name", "second", "--", "true")
    detach(UNTIL_DONE, "--continue", "first")
    for flags in (["--detach"], []):
        snap("run", *flags, "--", "no-such-program", code=125)
        assert project.run().name == "first"
    snap("exec", "--", "touch", "done")
    snap("wait")
    snap("discard", "--yes")
    snap("run", "--", "no-such-program", code=125)
    assert project.run().name == "first"


def test_it_keeps_no_descriptor_of_its_caller_but_that_of_the_report(project):
    (other, to_other), (report, to_report) = os.pipe(), os.pipe()
    words = command(["run", "--detach", "--report", f"/dev/fd/{to_report}", "--", "sh", "-c", UNTIL_DONE])
    subprocess.run(words, pass_fds=(to_other, to_report), check=True)
    os.close(to_other)
    os.close(to_report)
    os.set_blocking(other, False)
    with open(other, "rb", buffering=0) as closed, open(report) as written:
        assert closed.read() == b""
        let_end(project.run())
        assert json.load(written)["complete"]


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP", "stop"])
def test_a_command_that_was_told_to_end_is_no_success_even_if_it_says_so(runner, project, host, ending):
    script = "trap 'exit 0' TERM HUP; echo half > f; echo ready; while :; do sleep 0.05; done"
    words = command(["run", "--provider", runner.provider, "--yes", "--", "sh", "-c", script])
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"ready\n"
        snap("stop", "--yes") if ending == "stop" else first.send_signal(signal.Signals[ending])
    assert first.returncode == project.run().wait() == (129 if ending == "SIGHUP" else 143)
    assert project.run().state == "staged" and read(host) == {"f": b"old\n"}


def test_a_sandbox_that_cannot_run_the_program_fails_in_the_foreground(project):
    needs.bubblewrap()
    assert "could not run it" in snap("run", "--detach", "--", "/sandbox/missing", code=125).err
    assert project.runs() == []


def test_wait_gives_the_first_failing_code_also_later(project, host):
    for name, code in (("good", 0), ("bad", 9), ("worse", 11)):
        detach(f"exit {code}", "--name", name)
    for _ in range(2):
        snap("wait", "good", "bad", "worse", code=9)
    snap("wait", "worse", "bad", code=11)
    snap("wait", "good", "unknown", code=2)
    snap("in", "--name", "idle")
    assert "no command" in snap("wait", code=2).err and "no log" in snap("logs", code=2).err
    snap("exec", "--", "true")
    snap("exec", "--workdir", "missing", "--", "true", code=125)
    snap("wait", "good", "idle")


@pytest.mark.parametrize("flags", [["--detach"], []], ids=["detached", "foreground"])
def test_wait_fails_if_the_apply_was_refused(project, host, flags):
    words = command(["run", *flags, "--yes", "--", "sh", "-c", f"echo new > f; {UNTIL_DONE}"])
    with subprocess.Popen(words, stdin=subprocess.DEVNULL):
        eventually(lambda: [info for info in project.runs() if info.state == "running"])
        write(host, {"f": "mine\n"})
        let_end(project.run())
        snap("wait", code=3)
    assert read(host) == {"f": b"mine\n"} and project.run().state == "staged"


@pytest.mark.parametrize("point", ["run.started", "release.home_saved", "run.before_status"])
def test_wait_fails_if_snap_was_killed(point):
    detach("echo new > f", "--yes", at=f"kill:{point}:1", code=None)
    failed = snap("wait", "--json", code=6)
    assert failed.json["runs"][0]["error"]["kind"] == "run_killed"


def test_a_kill_during_the_command_loses_nothing(project):
    name = f"job-{os.urandom(8).hex()}"
    subprocess.run(
        command(["run", "-d", "--name", name, "--", "sh", "-c", "echo new > f; echo ready; sleep 600"])
    )
    eventually(lambda: "ready" in log_of(project.run()))
    [status] = (project.run().workspace.parents[2] / "outputs").glob("*/status")
    [holder] = [each for each in psutil.process_iter(["cmdline"]) if name in (each.info["cmdline"] or ())]
    assert str(status) in [file.path for file in holder.open_files()]
    holder.kill()
    assert has_ended(holder.pid)
    snap("wait", code=6)
    assert "ready" in snap("logs", "-f").out
    assert [change["path"] for change in snap("stop", "--yes", "--json").json["changes"]] == ["f"]
    snap("wait", code=6)


def test_a_stopped_run_is_no_success_even_if_its_command_says_so(project, host):
    detach("trap 'exit 0' TERM; echo new > f; echo ready; while :; do sleep 0.05; done", "--yes")
    eventually(lambda: "ready" in log_of(project.run()))
    snap("stop", "--yes")
    snap("wait", code=143)
    assert project.run().state == "staged" and read(host) == {"f": b"old\n"}


def test_the_log_is_private_and_goes_with_the_run(store):
    for name in ("discarded", "forgotten"):
        detach("seq 20000", "--name", name)
        snap("wait")
    kept = list((store.path / "outputs").rglob("*"))
    assert kept and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in kept)
    assert store.du().log_bytes > 200_000 and "log of run forgotten" in snap("du").out
    (store.path / "outputs/left-by-a-crash").mkdir()
    snap("gc")
    assert snap("logs", "forgotten").out.startswith("1\n2\n")
    snap("discard", "--yes", "discarded")
    snap("logs", "discarded", code=2)
    assert len(os.listdir(store.path / "outputs")) == 1
    snap("forget", "--older-than", "0s")
    assert not os.listdir(store.path / "outputs")


def test_the_log_keeps_the_end_of_endless_output(project, store):
    most = run_output.PIECE_BYTES * run_output.PIECES_KEPT
    detach(f"head -c {most + (10 << 20)} /dev/zero; echo the end")
    snap("wait")
    notice, _, rest = snap("logs").raw.partition(b"\n")
    assert b"were dropped" in notice and b"\0the end\n" in rest
    assert most // 2 < len(rest) <= store.du().log_bytes <= most


def test_the_log_says_where_it_could_not_be_written(project, store, monkeypatch):
    run = project.copy_in()
    with run.attending(log=True) as attendance:
        [piece] = (store.path / "outputs").glob("*/0.log")
        piece.unlink()
        piece.mkdir()
        failed = threading.Event()
        monkeypatch.setattr(pause, "hook", lambda name: name == "run.log_failed" and failed.set())
        os.write(attendance.log, b"lost\n")
        assert failed.wait(60)
        piece.rmdir()
        os.write(attendance.log, b"kept\n")
    assert log_of(run) == "\n[snap: output is missing here, since the log could not be written]\nkept\n"


def test_the_log_is_harmless_on_a_terminal():
    detach(r"printf '\033]0;title\007\033[31mred\033[0m\n\377\n'")
    snap("wait")
    output, code = finish(on_terminal("logs"))
    assert output.startswith("\\x1b]0;title\\x07red\r\n\\xff\r\n") and code == 0


def test_it_does_not_matter_where_the_output_is_cut():
    whole = "é\x1b[1;31mred\x1b[0m\r\n10%\r20%\x1b[2J\x1b".encode()
    for cut in range(len(whole)):
        assert (
            b"".join(log_text.harmless([whole[:cut], whole[cut:]])) == "éred\n10%\n20%\\x1b[2J\\x1b".encode()
        )


def test_questions_come_first_and_the_terminal_may_then_be_closed(project, host):
    write(host, {".env": "TOKEN=1\n"})
    terminal = on_terminal("run", "--detach", "--", "sh", "-c", f"{UNTIL_DONE}; cp .env copy")
    terminal.expect("Let the run read them")
    terminal.sendline("y")
    assert finish(terminal)[1] == 0
    let_end(project.run())
    snap("wait")
    assert {change.path for change in project.run().diff()} == {"copy", "done"}


def test_ctrl_c_during_the_setup_ends_the_run(project):
    terminal = on_terminal("run", "--detach", "--setup", "touch began; sleep 600", "--", "true")
    eventually(lambda: [info for info in project.runs() if (info.workspace / "began").exists()])
    terminal.sendintr()
    assert finish(terminal)[1] == 125 and project.runs() == []


@pytest.mark.parametrize("provider", ["bwrap", "landlock", "local"])
@pytest.mark.parametrize("moment", ["working", "ignoring it", "Apply", "Keep the sandbox"])
def test_a_closed_terminal_loses_nothing(project, provider, moment):
    {"bwrap": needs.bubblewrap, "landlock": needs.landlock, "local": lambda: None}[provider]()
    rest = {"working": "sleep 600", "ignoring it": "trap '' HUP; while :; do echo more; sleep 0.1; done"}
    script = f"echo new > f; echo ready; {rest.get(moment, '')}"
    terminal = on_terminal("run", "--provider", provider, "--", "sh", "-c", script)
    terminal.expect({"working": "ready", "ignoring it": "more"}.get(moment, "Apply"))
    if moment == "Keep the sandbox":
        terminal.sendline("n")
        terminal.expect(moment)
    terminal.ptyproc.fileobj.close()
    assert has_ended(terminal.pid)
    assert not os.WIFSIGNALED(os.waitpid(terminal.pid, 0)[1])
    terminal.ptyproc.closed = terminal.ptyproc.terminated = True
    run = project.run()
    assert run.state == "staged" and [change.path for change in run.diff()] == ["f"]


def test_a_command_that_notices_the_closed_terminal_before_snap_is_no_success(project, host):
    script = "read line; echo half > f; echo ready; read line; exit 0"
    words = command(["run", "--provider", "local", "--yes", "--", "sh", "-c", script])
    # This shell gets the hang-up, and does not pass it on.
    terminal = pexpect.spawn("sh", ["-c", 'trap : HUP; "$@"; :', "sh", *map(str, words)], timeout=60)
    terminal.sendline("once this is read, the command has the terminal")
    terminal.expect("ready")
    terminal.ptyproc.fileobj.close()
    os.waitpid(terminal.pid, 0)
    terminal.ptyproc.closed = terminal.ptyproc.terminated = True
    assert project.run().wait() == 128 + signal.SIGHUP and read(host) == {"f": b"old\n"}


def test_a_progress_bar_on_a_closed_terminal_does_not_end_the_work(project, monkeypatch):
    master, slave = os.openpty()
    with io.TextIOWrapper(open(slave, "wb", buffering=0), write_through=True) as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
        monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
        display = progress.ProgressDisplay(color=False)
        run = project.copy_in(progress=display)
        write(run.workspace, {"f": "new\n"})
        os.close(master)
        assert [change.path for change in run.copy_out(progress=display).changes] == ["f"]
        display.close()


def test_in_python(project, host):
    run = project.copy_in()
    with pytest.raises(InputError, match="cannot start no-such-program") as refused:
        run.start(["no-such-program"])
    assert refused.value.kind == "cannot_start" and refused.value.hint
    run.start(["sh", "-c", f"echo $A; {UNTIL_DONE}; rm done; echo new > f"], env={"A": "1"}, apply=True)
    with pytest.raises(InputError, match="still running"):
        run.wait(timeout=0)
    with pytest.raises(InputError, match="at work"):
        run.start(["true"])
    let_end(run)
    assert (
        b"".join(run.logs(follow=True)).endswith(b"\n1\n")
        and run.wait() == 0
        and read(host) == {"f": b"new\n"}
    )

    run = project.copy_in()
    write(host, {"f": "mine\n"})
    run.start(["sh", "-c", "echo theirs > f"], apply=True)
    assert run.wait() == 3 and "error:" in log_of(run)

    run = project.copy_in()
    run.start(["sleep", "600"])
    run.stop()
    assert run.wait() == 128 + signal.SIGTERM

    run = project.copy_in()
    with run.attending():
        run.execute(["true"])
    with pytest.raises(MachineError, match="before its work was done"):
        run.wait()


def test_a_command_that_slips_in_does_not_hide_a_failure(project):
    run = project.copy_in()
    with run.attending() as attendance:
        run.execute(["true"])
        snap("exec", "--", "true")
        attendance.exit_code = 3
    assert run.wait() == 3
