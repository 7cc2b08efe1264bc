"""Commands that the resident process carries out behave as any others."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support import needs
from support.files import write
from support.processes import SNAP, children, finish, git, has_ended, on_terminal, snap, stopped

pytestmark = pytest.mark.slow


def resident_pid(store):
    folder = os.open(store / "watchers", os.O_RDONLY)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(f"/proc/self/fd/{folder}/commands")
        os.close(folder)
        connection.recv(1)
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@pytest.fixture
def resident(host, tmp_path):
    write(host, {"d/f": "1\n"})
    snap("snapshot", cwd=host)
    assert "Watching 2 folders" in snap("watch", "start", cwd=host).err
    pid = resident_pid(tmp_path / "store")
    yield pid
    assert snap("watch", "stop", "--json", cwd=host).json["running"] is False
    assert has_ended(pid)


def was_handed_over(host, *args, prefix=(), **options):
    command = [*prefix, sys.executable, "-X", "importtime", *SNAP[1:], *args]
    done = subprocess.run(command, cwd=host, capture_output=True, text=True, check=True, **options)
    return "msgspec" not in done.stderr


def test_status_and_snapshot_import_nothing_and_others_run_as_ever(resident, host):
    assert was_handed_over(host, "status") and was_handed_over(host, "-C", "d", "snapshot")
    assert not was_handed_over(host, "tag", "status")
    assert snap("tag", "--json", cwd=host).json["tags"][0]["name"] == "status"


def test_a_conditional_setting_of_gits_is_never_stale(resident, host, tmp_path):
    git("init", "--initial-branch=main", cwd=write(host, {"new": ""}))
    config = {".gitconfig": '[includeIf "onbranch:other"]\npath = more\n', "rules": "new\n"}
    write(tmp_path / "home", config | {"more": "[core]\nexcludesFile = ~/rules\n"})
    assert snap("status", "--name-status", cwd=host).out == "A\tnew\n"
    variables = {"GIT_CONFIG_PARAMETERS": "'core.excludesFile'='~/rules'"}
    assert snap("status", "--name-status", cwd=host, env=variables).out == ""
    assert snap("status", "--name-status", cwd=host).out == "A\tnew\n"
    git("symbolic-ref", "HEAD", "refs/heads/other", cwd=host)
    assert was_handed_over(host, "status") and snap("status", "--name-status", cwd=host).out == ""


def test_the_callers_folder_environment_output_and_exit_code_are_kept(resident, host, tmp_path):
    write(host, {"d/f": "2\n", "new": "", ".git/HEAD": ""})
    write(tmp_path, {"other/git/ignore": "new\n"})
    assert snap("status", "--name-status", "--", "f", cwd=host / "d").out == "M\td/f\n"
    assert snap("status", "--name-status", "--exit-code", cwd=host, code=1).out == "M\td/f\nA\tnew\n"
    taken = snap("snapshot", "--json", cwd=host, env={"XDG_CONFIG_HOME": str(tmp_path / "other")}).json
    assert (taken["files"], taken["watched"]) == (1, True)
    assert "unrecognized arguments: --nope" in snap("status", "--nope", cwd=host, code=2).err
    assert snap("status", "--help", cwd=host).out.startswith("usage: snap status")


def test_a_caller_with_another_view_or_other_rights_is_not_served(resident, host):
    assert not was_handed_over(host, "status", prefix=needs.own_namespaces())
    assert not was_handed_over(host, "status", prefix=[needs.program("setpriv"), "--no-new-privs"])
    assert not was_handed_over(host, "status", prefix=["nice"])
    assert not was_handed_over(host, "status", env={**os.environ, "SNAPSTORE_PURE": "00"})


def test_without_an_answer_the_command_runs_by_itself_and_only_once(resident, host, tmp_path):
    # The child that answered `resident_pid` is gone by the end of this command.
    snap("status", cwd=host)
    while len(waiting := children(resident)) != 1:
        os.sched_yield()
    with stopped(resident, *waiting):
        assert not was_handed_over(host, "snapshot")
    assert was_handed_over(host, "status")
    os.kill(resident, signal.SIGKILL)
    assert has_ended(resident) and not was_handed_over(host, "snapshot")
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 3


@pytest.mark.parametrize("fate", ["interrupted", "killed", "its helper is killed"])
def test_a_command_that_is_cut_short_records_nothing_later(resident, host, tmp_path, fate):
    with open(tmp_path / "store/locks/objects") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen([*SNAP, "snapshot"], cwd=host, stderr=subprocess.PIPE, text=True)
        assert process.stderr.readline().startswith("Waiting for")
        if fate == "its helper is killed":
            (helper,) = (pid for pid in children(resident) if Path(f"/proc/{pid}/cwd").resolve() == host)
            os.kill(helper, signal.SIGKILL)
        else:
            process.send_signal(signal.SIGINT if fate == "interrupted" else signal.SIGKILL)
        said = process.communicate()[1]
    assert process.returncode == {"interrupted": 130, "killed": -9, "its helper is killed": 6}[fate]
    assert ("was killed" if process.returncode == 6 else "interrupted") in said
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 1


@pytest.mark.parametrize(
    "pager", ["sh -c 'head -n 1; read line < /dev/tty; echo got $line'", "no-such-pager"]
)
def test_a_long_status_goes_to_a_pager_that_has_the_terminal(resident, host, pager):
    write(host, {f"file{number:04}": "" for number in range(3000)})
    terminal = on_terminal("status", cwd=host, env={"PAGER": pager})
    terminal.expect("3,000 files changed")
    terminal.sendline("typed")
    output, code = finish(terminal)
    assert code == 0 and ("file2999" if pager == "no-such-pager" else "got typed") in output


def test_it_does_not_outlive_a_killed_watcher(resident, host):
    os.kill(watcher := snap("watch", "status", "--json", cwd=host).json["pid"], signal.SIGKILL)
    assert has_ended(watcher)
    snap("status", cwd=host)
    assert has_ended(resident)
