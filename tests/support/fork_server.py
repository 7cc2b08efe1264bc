"""Runs `snap` in a fork of a process that has imported it, since importing is most of a short command.

`SNAPSTORE_TEST_FRESH_STARTS=1` and an exhaustive run start every command afresh, which tests its imports too.
"""

import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "SNAPSTORE_PURE")
_LARGEST_MESSAGE = 1 << 17
# Most of these need an extra.
_NOT_PRELOADED = (
    "snapstore.adapters",
    "snapstore.tasks.cluster",
    "snapstore_cli.server",
    "snapstore_cli.__main__",
)


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


_AT_START = _read_at_start(os.environ)
_idle_servers = {}


def can_run(environment):
    is_main_thread = threading.current_thread() is threading.main_thread()
    return sys.platform == "linux" and is_main_thread and _read_at_start(environment) == _AT_START


def run(prefix, command, *, cwd, env, input, timeout):
    """As `subprocess.run(prefix + command, capture_output=True, ...)`, for a command that starts Python."""
    kind = (tuple(prefix), ("daytona.v2",) * ("DAYTONA_API_KEY" in env))
    # It is put back only after an answer, so a command that is cut short cannot answer for the next.
    channel = _idle_servers.pop(kind, None) or _start(*kind)
    os.umask(umask := os.umask(0))
    variables = {name: os.fspath(value) for name, value in env.items()}
    request = marshal.dumps((list(map(os.fsdecode, command[1:])), variables, umask))
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
    fds = [stdin, stdout, stderr, os.open(cwd or ".", os.O_PATH)]
    socket.send_fds(channel, [request], fds)
    for fd in fds:
        os.close(fd)
    channel.settimeout(timeout)
    pid = int(channel.recv(32))
    pool = ThreadPoolExecutor(3)
    pool.submit(_write, to_stdin, input)
    outputs = pool.map(_read, (from_stdout, from_stderr), timeout=timeout)
    pool.shutdown(wait=False)
    try:
        code = int(channel.recv(32))
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    _idle_servers[kind] = channel
    return subprocess.CompletedProcess(command, code, *outputs)


def _write(fd, content):
    with open(fd, "wb") as pipe:
        pipe.write(content)


def _read(fd):
    with open(fd, "rb") as pipe:
        return pipe.read()


def _start(prefix, modules):
    """The server ends when its channel is closed."""
    ours, its = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [*prefix, sys.executable, "-P", __file__, str(its.fileno()), *modules]
    # Python notes at its start whether its streams can seek, so they must be pipes from the start.
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with its:
        server = subprocess.Popen(command, cwd="/", pass_fds=[its.fileno()], **pipes)
    assert ours.recv(32), server.communicate()[1].decode()
    return ours


def _serve(channel, modules):
    """Returns only in a fork, with the request that it is to carry out."""
    for package in map(importlib.import_module, ("snapstore", "snapstore_cli")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            modules += [module.name] * (not module.name.startswith(_NOT_PRELOADED))
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    channel.send(b"ready")
    while True:
        request, fds, _, _ = socket.recv_fds(channel, _LARGEST_MESSAGE, 4)
        if not request:
            sys.exit()
        if (pid := os.fork()) == 0:
            channel.close()
            return *marshal.loads(request), fds
        for fd in fds:
            os.close(fd)
        channel.send(b"%d" % pid)
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become(arguments, environment, umask, fds):
    os.fchdir(fds[3])
    for number, fd in enumerate(fds):
        if number < 3:
            os.dup2(fd, number)
        os.close(fd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__")
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _become(*_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]))
