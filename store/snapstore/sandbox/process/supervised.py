"""Runs a command under our supervisor, and sees it to its end."""

import marshal
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from snapstore.errors import MachineError
from snapstore.sandbox.process.isolated import IsolatedCommand, could_not_run
from snapstore.sandbox.process.processes import ProcessTree, birth_of
from snapstore.sandbox.process.supervision import POLL_SECONDS, Launch, Starter, start

_PACKAGES = os.path.dirname(os.path.dirname(__file__))
_START = "import sys; sys.path.append(sys.argv.pop()); from supervisor.main import main; main()"


def command_plan(launch: Launch, variables: Mapping[str, str]) -> dict[str, object]:
    """The part of the supervisor's `Plan` that every command has."""
    return {
        "command": list(map(os.fsencode, launch.command)),
        "folder": os.fsencode(variables["PWD"]),
        "variables": {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
    }


def run_supervised(
    launch: Launch,
    isolated: IsolatedCommand,
    plan: Mapping[str, object],
    inherited: Sequence[int] = (),
    started: Callable[[int], None] = lambda _: None,
    take_connection: Callable[[socket.socket], None] = socket.socket.close,
    starter: Starter = lambda call: call(),
) -> int:
    """`plan` has the attributes of the supervisor's `Plan`, and `inherited` the descriptors that it names."""
    with ExitStack() as stack:
        channel, theirs = socket.socketpair()
        stack.enter_context(channel)
        with theirs, tempfile.TemporaryFile() as file:
            marshal.dump(dict(plan), file)
            file.seek(0)
            own = file.fileno(), theirs.fileno()
            # It gets none of the command's variables, which could make it load code from the workspace.
            words = [sys.executable, "-I", "-S", "-c", _START, *map(str, own), _PACKAGES]
            kept = [*own, *inherited]
            process = starter(
                partial(
                    start, words, isolated.streams, env={}, cwd="/", pass_fds=kept, start_new_session=True
                )
            )
        stack.callback(_end, process, channel)
        started(process.pid)
        channel.sendall(b"\0")
        if (report := channel.recv(1)) != b"\0":
            if not report:
                raise MachineError("provider_down", "the sandbox's supervisor did not start", "try again")
            raise could_not_run(launch, os.fsdecode(report + channel.recv(1000)))
        poller = select.poll()
        poller.register(channel, select.POLLIN)

        def poll() -> int | None:
            if not poller.poll(POLL_SECONDS * 1000):
                return None
            byte, connections, _, _ = socket.recv_fds(channel, 1, 1)
            for fd in connections:
                os.set_inheritable(fd, False)
                take_connection(socket.socket(fileno=fd))
            return None if byte else process.wait()

        return isolated.wait(poll, ProcessTree(process.pid, birth_of(process.pid)))


def _end(process: "subprocess.Popen[bytes]", channel: socket.socket) -> None:
    """Once the channel is closed, the supervisor kills what is left and exits."""
    channel.close()
    process.wait()
