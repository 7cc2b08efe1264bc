"""Which processes this one has started, as Linux's /proc tells."""

import os


def parent_and_group(pid: int) -> tuple[int, int]:
    """Zeros if it is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as status:
            _, parent, group, *_ = status.read().rpartition(b")")[2].split()
        return int(parent), int(group)
    except (OSError, ValueError):
        return 0, 0


def namespace_depth(pid: int) -> int:
    """Unlike /proc/PID/ns, this can be read of a process that has forbidden tracing, as ssh-agent does."""
    with open(f"/proc/{pid}/status", "rb") as status:
        return sum(line.count(b"\t") for line in status if line.startswith(b"NSpid:"))


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def children(parent: int) -> list[int]:
    return [pid for pid in all_pids() if parent_and_group(pid)[0] == parent]


def is_descendant(pid: int) -> bool:
    while pid > 1:
        if (pid := parent_and_group(pid)[0]) == os.getpid():
            return True
    return False
