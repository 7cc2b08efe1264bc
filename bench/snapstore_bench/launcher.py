"""A small process that starts commands and measures them, one line of JSON each way.

A child inherits its parent's peak memory, so the benchmark itself, which is large, must not be the parent.
"""

import json
import os
import subprocess
import sys
import threading
import time

_SAMPLE_SECONDS = 0.05


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def _heap(pid: int) -> int:
    """Anonymous memory, which unlike the resident peak leaves mapped files out. Children count too."""
    lines = _read(f"/proc/{pid}/status").splitlines()
    own = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))
    return own + sum(_heap(int(child)) for child in _read(f"/proc/{pid}/task/{pid}/children").split())


def _watch_heap(pid: int, ended: threading.Event, samples: list[int]) -> None:
    while not ended.wait(_SAMPLE_SECONDS):
        samples.append(_heap(pid))


def _measure(command: list[str], folder: str, environment: dict[str, str], output: str) -> list[float]:
    ended, heap = threading.Event(), [0]
    with open(output, "wb") as stdout, open(output + ".err", "wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        threading.Thread(target=_watch_heap, args=(process.pid, ended, heap), daemon=True).start()
        if sys.platform == "linux":
            # Until it is reaped, the time of its first thread can still be read.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        first_thread_ns = _read(f"/proc/{process.pid}/schedstat").partition(" ")[0] or 0
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return [process.returncode, seconds, cpu_seconds, peak, max(heap), int(first_thread_ns) / 1e9]


if __name__ == "__main__":
    for request in sys.stdin:
        print(json.dumps(_measure(*json.loads(request))), flush=True)
