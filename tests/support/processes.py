"""Runs the real `snap` command, and Git as an oracle."""

import ctypes
import errno
import json
import os
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pexpect
import psutil

from support import fork_server, needs
from support.sampling import EXHAUSTIVE

SNAP = [sys.executable, "-m", "snapstore_cli"]
_FRESH_STARTS = EXHAUSTIVE or bool(os.environ.get("SNAPSTORE_TEST_FRESH_STARTS"))
_DRIVER = Path(__file__).with_name("driver.py")


class Result(NamedTuple):
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return os.fsdecode(self.raw)

    @property
    def json(self):
        return json.loads(self.raw.decode())


def command(args, at=None):
    """`at` is what driver.py should do, such as `kill:pack.flushed:1`."""
    return [*([sys.executable, _DRIVER, at] if at else SNAP), *map(os.fspath, args)]


def snap(*args, cwd=None, code=0, ordinary=False, at=None, env=None, input=b"", **options):
    prefix = needs.ordinary_user() if ordinary else []
    how = {"cwd": cwd, "env": {**os.environ, **(env or {})}, "input": input, "timeout": 120}
    if _FRESH_STARTS or options or not fork_server.can_run(how["env"]):
        done = subprocess.run(prefix + command(args, at), capture_output=True, **how, **options)
    else:
        done = fork_server.run(prefix, command(args, at), **how)
    result = Result(done.returncode, done.stdout, os.fsdecode(done.stderr))
    assert "Traceback" not in result.err, result.err
    assert code is None or result.code == code, f"exit {result.code}\n{result.out}\n{result.err}"
    return result


def paused(*args, at, occurrence=1, cwd=None):
    """Starts `snap` and returns once it waits at the pause point `at`. A line on its stdin lets it go on."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command(args, f"wait:{at}:{occurrence}"), cwd=cwd, **pipes)
    assert process.stderr.readline() == b"paused\n"
    return process


def on_terminal(*args, cwd=None, env=None, at=None):
    program, *rest = map(str, command(args, at))
    environment = {**os.environ, "TERM": "xterm", **(env or {})}
    return pexpect.spawn(program, rest, cwd=cwd, env=environment, encoding="utf-8", timeout=60)


def finish(terminal):
    """The rest of the output, and the exit code."""
    output = terminal.read()
    terminal.close()
    return output, terminal.exitstatus


def git(*args, cwd, input=None):
    # Maintenance goes on in the background, and would change `.git` while a test compares it.
    words = [needs.program("git"), "-c", "maintenance.auto=false", *args]
    done = subprocess.run(words, cwd=cwd, input=input, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def git_selection(folder):
    listed = git("ls-files", "-z", "--others", "--exclude-standard", cwd=folder)
    return [os.fsdecode(path) for path in sorted(listed.split(b"\0")[:-1])]


def commit_all(folder, message="first", *init_options):
    """Makes `folder` a repository, if it is none yet, and commits all that is not ignored."""
    if not (Path(folder) / ".git").exists():
        git("init", "--quiet", "--initial-branch=main", *init_options, cwd=folder)
        git("config", "user.name", "Tess Tester", cwd=folder)
        git("config", "user.email", "tess@example.com", cwd=folder)
    git("add", "--all", cwd=folder)
    git("commit", "--quiet", "--allow-empty", "--message", message, cwd=folder)
    return folder


def children(pid):
    return [child.pid for child in psutil.Process(pid).children()]


def has_ended(pid, within=20):
    """Waits for a process that is no child of ours."""
    # A Python that was built for old kernels, as conda-forge's is, has no os.pidfd_open.
    pidfd_open = 434
    handle = ctypes.CDLL(None, use_errno=True).syscall(pidfd_open, pid, 0)
    if handle < 0:
        assert ctypes.get_errno() == errno.ESRCH
        return True
    try:
        return bool(select.select([handle], [], [], within)[0])
    finally:
        os.close(handle)


@contextmanager
def stopped(*pids):
    processes = list(map(psutil.Process, pids))
    for process in processes:
        process.suspend()
        while process.status() != psutil.STATUS_STOPPED:
            os.sched_yield()
    try:
        yield
    finally:
        for process in processes:
            process.resume()
