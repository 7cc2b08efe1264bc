"""Finds, signals and ends the processes of a command, from whichever process asks."""

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress

from snapstore import platforms
from snapstore.sandbox.process.supervision import POLL_SECONDS

_PARENT, _START_TIME = 1, 19


def signal_group(group: int, number: int) -> bool:
    """False if nobody is left in the group."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_group(group: int, grace_seconds: float) -> None:
    deadline = time.monotonic() + grace_seconds
    if not signal_group(group, signal.SIGTERM):
        return
    while signal_group(group, signal.SIGCONT):
        if time.monotonic() >= deadline:
            signal_group(group, signal.SIGKILL)
            return
        time.sleep(POLL_SECONDS)


def signal_namespace(init: int, number: int) -> None:
    """Reaches all in a PID namespace, given its first process. Killing that one kills the rest."""
    children = defaultdict(list)
    for pid in () if number == signal.SIGKILL else map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := _status(pid):
            children[int(fields[_PARENT])].append(pid)
    pending = [init]
    while pending:
        pid = pending.pop()
        pending += children.pop(pid, ())
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_namespace(init: int, birth: str) -> None:
    """The first process of a namespace ends only once all the others have."""
    while birth and birth_of(init) == birth and _status(init)[:1] not in ([], [b"Z"]):
        signal_namespace(init, signal.SIGKILL)
        time.sleep(POLL_SECONDS / 10)


def _status(pid: int) -> list[bytes]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()
    except OSError:
        return []


def birth_of(pid: int) -> str:
    """The process's start time, which tells it from a later one with the same id. Empty if it is gone."""
    if not platforms.has_proc():
        return platforms.start_time_from_ps(pid)
    if not (fields := _status(pid)):
        return ""
    return f"{platforms.boot_id()} {os.readlink('/proc/self/ns/pid')} {fields[_START_TIME].decode()}"
