"""Runs a second command in the namespaces of a running bubblewrap sandbox.

A sandbox of its own would not do: an overlay's upper folder serves one mount at a time.
"""

import fcntl
import os
from contextlib import ExitStack

from snapstore.folder.roots import closing_fd
from snapstore.sandbox.process.isolated import IsolatedCommand
from snapstore.sandbox.process.processes import ProcessTree, birth_of
from snapstore.sandbox.process.supervised import command_plan, run_supervised
from snapstore.sandbox.process.supervision import Launch, Starter

_GET_OWNER = 0xB701


def run(
    launch: Launch, variables: dict[str, str], capabilities: list[int], init: ProcessTree, starter: Starter
) -> int:
    """`starter` gives it the Landlock domain and the filter that bubblewrap was started with."""
    with ExitStack() as stack:
        namespaces = _opened(init.root, stack)
        if birth_of(init.root) != init.birth:
            raise ProcessLookupError("the sandbox has ended")
        plan = command_plan(launch, variables) | {"namespaces": namespaces, "capabilities": capabilities}
        isolated = stack.enter_context(IsolatedCommand(launch))
        return run_supervised(launch, isolated, plan, namespaces, starter=starter)


def _opened(pid: int, stack: ExitStack) -> list[int]:
    """In the order in which they can be entered, without those that the sandbox shares with us."""
    opened = {}
    for kind in ("mnt", "pid", "net", "ipc", "uts", "cgroup", "user"):
        if os.path.exists(own := f"/proc/self/ns/{kind}"):
            fd = stack.enter_context(closing_fd(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)))
            if kind in ("mnt", "pid", "user") or not os.path.samestat(os.fstat(fd), os.stat(own)):
                opened[kind] = fd
    # bubblewrap may have moved on to a second user namespace, which has no say over the others.
    owner = stack.enter_context(closing_fd(fcntl.ioctl(opened["mnt"], _GET_OWNER)))
    if os.path.sameopenfile(owner, opened["user"]):
        del opened["user"]
    return [owner, *opened.values()]
