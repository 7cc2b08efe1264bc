"""Signals and ends the processes of a command, from whichever process asks.

Ids are used again, so each signal first checks that the id still names the process that it did.
psutil is imported late, since a command that ends by itself does not need it.
"""

import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

from snapstore import platforms
from snapstore.sandbox.process.supervision import POLL_SECONDS


class Group:
    """A process group. Its id is trusted while the leader, or a member seen beside it, is still there."""

    def __init__(self, leader: int, birth: str | None) -> None:
        """`birth` is None for a child that the caller has not reaped, whose id no other process can get."""
        self._id, self._birth = leader, birth
        self._members: set[tuple[int, str]] = set()

    def send(self, number: int) -> bool:
        """False if nobody is left in the group."""
        members = _living_members(self._id)
        has_leader = self._birth is None or _is_born_at(self._id, self._birth)
        # To `killpg`, 0 means the caller's own group, and 1 every process.
        if self._id <= 1 or not (has_leader or members & self._members):
            return False
        self._members = members
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._id, number)
        return bool(members)

    def end(self, grace_seconds: float) -> None:
        deadline = time.monotonic() + grace_seconds
        if self.send(signal.SIGTERM):
            while self.send(signal.SIGCONT) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        self.send(signal.SIGKILL)


class ProcessTree(NamedTuple):
    """All that descends from `root`, which adopts every orphan and ends after the last of them.

    That is the first process of a PID namespace, or our supervisor.
    """

    root: int
    birth: str

    def send(self, number: int) -> bool:
        """False if it has ended."""
        import psutil

        with suppress(psutil.Error, ValueError):
            root = psutil.Process(self.root)
            if _is_born_at(*self):
                below = root.children(recursive=True)
                # Killing a namespace's first process kills the rest. A supervisor must outlive them.
                is_included = not below or (number == signal.SIGKILL and _starts_namespace(self.root))
                for process in [root] * is_included + below:
                    with suppress(psutil.Error):
                        process.send_signal(number)
                return True
        return False

    def is_alive(self) -> bool:
        return _is_born_at(*self) and _status(self.root)[:1] != [b"Z"] and not _is_zombie_on_macos(self.root)

    def end(self, grace_seconds: float = 0) -> None:
        """There is no grace."""
        while self.is_alive():
            if _starts_namespace(self.root):
                with suppress(ProcessLookupError):
                    os.kill(self.root, signal.SIGKILL)
            else:
                self.send(signal.SIGKILL)
            time.sleep(POLL_SECONDS / 10)


def _starts_namespace(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return any(line.startswith(b"NSpid:") and line.endswith(b"\t1\n") for line in status)
    return False


def _is_zombie_on_macos(pid: int) -> bool:
    if platforms.IS_MACOS:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return False


def _living_members(group: int) -> set[tuple[int, str]]:
    """The id and the birth of each."""
    if platforms.IS_MACOS:
        import psutil

        pids = psutil.pids()
    else:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()] if platforms.has_proc() else []
    members = set()
    for pid in filter(None, pids):
        with suppress(OSError):
            if os.getpgid(pid) == group and _status(pid)[:1] != [b"Z"] and (birth := birth_of(pid)):
                members.add((pid, birth))
    return members


def _is_born_at(pid: int, birth: str) -> bool:
    return pid > 1 and birth != "" and birth_of(pid) == birth


def _status(pid: int) -> list[bytes]:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()
    return []


def birth_of(pid: int) -> str:
    """The process's start time, which tells it from a later one with the same id. Empty if it is gone."""
    # This is stored, and on Linux psutil's start time moves when the clock is set.
    if fields := _status(pid):
        return f"{platforms.boot_id()} {os.readlink('/proc/self/ns/pid')} {fields[19].decode()}"
    if platforms.IS_MACOS:
        import psutil

        with suppress(psutil.Error):
            return str(psutil.Process(pid).create_time())
    return ""
