"""A second command in a running sandbox."""

import json
import signal
import socket
import stat
import subprocess
import sys

import pexpect
import pytest

from snapstore import InputError, SandboxOptions
from support import needs
from support.background import UNTIL_DONE, ends_runs, eventually, log_of
from support.files import read, write
from support.processes import command, finish, on_terminal, snap
from support.runner import runner
from support.servers import canary_server

__all__ = ["ends_runs", "runner"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ends_runs")]

RIGHTS = (
    "grep -E '^(Cap|NoNewPrivs|Seccomp|Uid|Gid|Groups|Umask)' /proc/self/status; cat /proc/self/limits;"
    "readlink /proc/self/ns/*; cat /proc/self/mountinfo; ls /proc/self/fd; env | sort"
)


def beside(runner, script, *flags, **options):
    return runner.snap("exec", *flags, "--", "sh", "-ec", script, **options)


def started_beside(host, script):
    words = command(["exec", "--", "sh", "-c", f"echo began; {script}"])
    second = subprocess.Popen(words, cwd=host, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert second.stdout.readline() == b"began\n"
    return second


def test_it_shares_the_files_and_has_its_own_streams_and_exit_code(runner, host, tmp_path):
    write(host, {"sub/file": "one\n"})
    first = f'echo noted > "${{TMPDIR:-/tmp}}/note"; echo two >> sub/file; touch ready; {UNTIL_DONE}'
    runner.sh(first, "--detach", "--yes", env={"TMPDIR": str(tmp_path)})
    script = 'until [ -e ../ready ]; do sleep 0.05; done; cat file "${TMPDIR:-/tmp}/note" -; exit 7'
    assert (
        beside(runner, script, "--workdir", "sub", input=b"typed\n", code=7).out == "one\ntwo\nnoted\ntyped\n"
    )
    beside(runner, "sleep 600", "--timeout", "0.2s", code=124)
    assert "cannot start no-such-program" in runner.snap("exec", "--", "no-such-program", code=125).err
    assert "has no folder" in beside(runner, "true", "--workdir", "missing", code=125).err
    document = beside(runner, "echo three >> sub/file; touch done", "--json").json
    assert document["beside"] and document["exit_code"] == 0
    runner.snap("wait")
    assert read(host)["sub/file"] == b"one\ntwo\nthree\n"


@pytest.mark.parametrize("flags", [[], ["--network", "block"], ["--copy", "overlay", "--deps"]], ids=str)
def test_under_bwrap_it_has_exactly_the_rights_of_the_first(box, flags):
    write(box.host, {".gitignore": "node_modules\n", "node_modules/package/index.js": "lent\n"})
    first = f"echo edit >> node_modules/package/index.js; ({RIGHTS}) > /tmp/r; mv /tmp/r /tmp/rights;"
    first += UNTIL_DONE
    if "--deps" not in flags:
        first = "mkdir -p node_modules/package; echo lent > node_modules/package/index.js; " + first
    box.sh(first, flags=["--detach", *flags])
    expected = box.snap("exec", "--", "sh", "-c", "until cat /tmp/rights; do sleep 0.05; done").out
    # Settings that have changed since do not reach a sandbox that runs.
    box.policy(additionalReadonlyPaths=[str(box.config)])
    assert box.snap("exec", "--", "sh", "-c", f"({RIGHTS}) > /tmp/s; cat /tmp/s").out == expected
    last = "cat file node_modules/package/index.js; touch done"
    assert box.snap("exec", "--", "sh", "-c", last).out == "canary\nlent\nedit\n"
    box.snap("wait")


@pytest.mark.parametrize("provider", ["bwrap", "landlock"])
@pytest.mark.parametrize("abi", ["", "5"], ids=["this kernel", "an older one"])
def test_it_reaches_no_more_than_the_first(provider, abi, host, tmp_path):
    needs.bubblewrap() if provider == "bwrap" else needs.landlock()
    write(tmp_path, {"home/private": "secret"})
    name, older = f"\0{tmp_path}"[:100], {"SNAPSTORE_LANDLOCK_ABI": abi}
    snap(
        "run",
        "--detach",
        "--provider",
        provider,
        "--",
        sys.executable,
        "-c",
        "import time; time.sleep(600)",
        cwd=host,
        env=older,
    )
    with socket.socket(socket.AF_UNIX) as abstract, canary_server() as server:
        abstract.bind(name)
        abstract.listen()
        attempts = {
            f"socket.create_connection(('127.0.0.1', {server.server_port}))": 0,
            f"socket.socket(socket.AF_UNIX).connect({name!r})": 1,
            f"open({str(tmp_path / 'home/private')!r})": 1,
            f"open({str(tmp_path / 'store/snapstore.json')!r})": 1,
        }
        for attempt, code in attempts.items():
            program = f"import socket\ntry: {attempt}\nexcept OSError: raise SystemExit(1)"
            snap("exec", "--", sys.executable, "-c", program, cwd=host, code=code)


def test_it_reaches_the_servers_of_the_first_behind_a_blocked_network(box):
    serve = "import socket; s = socket.create_server(('127.0.0.1', 8000)); open('up', 'w');"
    serve += "s.accept()[0].send(b'hi')"
    box.snap("run", "--detach", "--network", "block", "--", sys.executable, "-c", serve)
    box.snap("exec", "--", "sh", "-c", "until [ -e up ]; do sleep 0.05; done")
    fetch = "import socket; print(socket.create_connection(('127.0.0.1', 8000)).recv(2))"
    assert box.snap("exec", "--", sys.executable, "-c", fetch).out == "b'hi'\n"
    box.snap("wait")


def test_flags_that_would_change_the_sandbox_are_refused(box):
    box.sh(UNTIL_DONE, flags=["--detach", "--network", "block", "--env", "A=1"])
    changes = (
        "--network allow_all",
        "--provider local",
        "--allow-host example.com",
        "--ro /etc",
        "--env A=2",
    )
    for flags in (*changes, "--publish 8000", "--yes"):
        assert flags.split()[0] in box.snap("exec", *flags.split(), "--", "touch", "ran", code=125).err
    box.snap("exec", "--network", "block", "--provider", "bwrap", "--env", "A=1", "--", "touch", "done")
    box.snap("wait")
    assert [change["path"] for change in box.snap("diff", "--json").json["changes"]] == ["done"]


@pytest.fixture(params=["bwrap", "landlock", "local"])
def provider(request):
    {"bwrap": needs.bubblewrap, "landlock": needs.landlock, "local": lambda: None}[request.param]()
    return request.param


def test_the_run_waits_for_it_and_keeps_the_first_exit_code(provider, project, host):
    snap("run", "--detach", "--provider", provider, "--", "sh", "-c", f"{UNTIL_DONE}; exit 5", cwd=host)
    second = started_beside(host, "touch done; read line; echo $line > late")
    eventually(lambda: "Waiting for the other commands" in log_of(project.run()))
    assert project.run().state == "running"
    snap("exec", "--", "touch", "third", cwd=host)
    second.communicate(b"typed\n")
    assert second.returncode == 0
    snap("wait", cwd=host, code=5)
    assert {change.path for change in project.run().diff()} == {"done", "late", "third"}


@pytest.mark.parametrize("first", [UNTIL_DONE, "sleep 600"], ids=["after the first", "with the first"])
def test_stop_ends_it_and_stages_its_work(provider, project, host, first):
    snap("run", "--detach", "--yes", "--provider", provider, "--", "sh", "-c", first, cwd=host)
    second = started_beside(host, "touch half done; read line")
    eventually(lambda: (project.run().workspace / "done").exists())
    eventually(lambda: first != UNTIL_DONE or "Waiting" in log_of(project.run()))
    staged = snap("stop", "--yes", "--json", cwd=host).json["changes"]
    assert second.wait() > 128 and [change["path"] for change in staged] == ["done", "half"]
    second.communicate()
    snap("wait", cwd=host, code=143)
    assert not read(host)


def test_half_of_its_work_is_not_applied_after_ctrl_c(project, host):
    first = on_terminal("run", "--yes", "--", "sh", "-c", f"echo re$0; {UNTIL_DONE}", "ady", cwd=host)
    first.expect("ready")
    second = started_beside(host, "touch done; read line")
    first.expect("Waiting for the other commands")
    first.sendintr()
    assert finish(first)[1] == 130
    second.communicate()
    assert second.returncode > 128 and project.run().state == "staged" and not read(host)


def test_one_that_waits_for_the_setup_can_be_given_up(project, store, host):
    words = command(["run", "--setup", f"echo began; {UNTIL_DONE}", "--", "sh", "-c", "cat"])
    with subprocess.Popen(words, cwd=host, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as first:
        assert b"began\n" in first.stderr
        [control] = (store.path / "locks").glob("*-socket")
        assert stat.S_IMODE(control.stat().st_mode) == 0o600
        snap("exec", "--timeout", "0.1s", "--", "touch", "timed-out", cwd=host, code=124)
        given_up, patient = (on_terminal("exec", "--", "touch", name, cwd=host) for name in ("no", "yes"))
        for second in (given_up, patient):
            second.expect("being set up")
        given_up.sendintr()
        assert finish(given_up)[1] == 130
        (project.run().workspace / "done").touch()
        assert finish(patient)[1] == 0
        first.communicate()
    assert {change.path for change in project.run().diff()} == {"done", "yes"}


def test_it_fails_and_names_its_run_if_the_first_snap_is_killed(provider, project, host):
    words = command(["run", "--name", "held", "--provider", provider, "--", "sh", "-c", "echo began; cat"])
    with subprocess.Popen(words, cwd=host, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"began\n"
        second = on_terminal("exec", "--", "sh", "-c", "touch half; echo re$0; sleep 600", "ady", cwd=host)
        second.expect("ready")
        first.kill()
    output, code = finish(second)
    assert code == 6 and "snap stop held" in output
    assert [change.path for change in project.run().stop().changes] == ["half"]


def test_it_does_not_outlive_its_snap(provider, host):
    snap("run", "--detach", "--provider", provider, "--", "sh", "-c", UNTIL_DONE, cwd=host)
    second = started_beside(host, "touch done; sleep 600")
    snap("exec", "--", "touch", "done", cwd=host)
    second.kill()
    second.communicate()
    snap("wait", cwd=host)


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "idle"])
def test_the_shell_has_job_control(provider, project, host, is_running):
    first = ["--detach", "--", "sleep", "600"] if is_running else ["--keep", "--", "true"]
    snap("run", "--provider", provider, *first, cwd=host)
    shell = on_terminal("shell", "--report", "../report", cwd=host, env={"SHELL": needs.program("bash")})
    shell.sendline("sh -c 'echo as$0; exec sleep 600' leep")
    shell.expect("asleep")
    shell.sendcontrol("z")
    shell.expect("Stopped")
    shell.setwinsize(31, 99)
    shell.sendline("fg")
    shell.expect("exec sleep 600")
    while shell.expect(["code 130", pexpect.TIMEOUT], timeout=0.5):
        shell.sendintr()
        shell.sendline("echo code $((100 + 30))")
    shell.sendline("until [ \"$(stty size)\" = '31 99' ]; do sleep 0.05; done; echo $BASH > typed; exit 3")
    if not is_running:
        shell.expect("Apply")
        shell.sendline("n")
    assert finish(shell)[1] == 3
    assert json.loads((host / "../report").read_text())["beside"] == is_running
    assert (project.run().state == "running") == is_running
    assert [change.path for change in project.run().stop().changes] == ["typed"]


def test_closing_the_first_terminal_leaves_the_shell_at_work(provider, project, host):
    first = on_terminal(
        "run", "--provider", provider, "--", "sh", "-c", "echo re$0; sleep 600", "ady", cwd=host
    )
    first.expect("ready")
    second = started_beside(host, "read line; touch late")
    first.ptyproc.fileobj.close()
    second.communicate(b"\n")
    assert second.returncode == 0 and project.run().wait() == 128 + signal.SIGHUP
    assert [change.path for change in project.run().diff()] == ["late"]


def test_in_python(project, tmp_path):
    run = project.copy_in()
    run.start(["sh", "-c", UNTIL_DONE])
    with pytest.raises(InputError, match="still running"):
        run.execute(["true"], beside=False)
    with pytest.raises(InputError, match="would change its sandbox"):
        run.execute(["true"], sandbox=SandboxOptions(env=["A=1"]))
    with open(tmp_path / "output", "wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        ended = run.execute(["sh", "-c", "cat; echo $A >&2; touch done"], env={"A": "1"}, **streams)
    assert (ended.exit_code, ended.beside, (tmp_path / "output").read_text()) == (0, True, "1\n")
    assert run.wait() == 0
