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


def _watch_heap(pid: int, ended: threading.Event, samples: list[int]) -> None:
    """Anonymous memory, which unlike the resident peak leaves mapped files out."""
    while not ended.wait(_SAMPLE_SECONDS):
        try:
            with open(f"/proc/{pid}/status") as status:
                samples += [int(line.split()[1]) * 1024 for line in status if line.startswith("RssAnon")]
        except OSError:
            return


def _measure(command: list[str], folder: str, environment: dict[str, str], output: str) -> list[float]:
    ended, heap = threading.Event(), [0]
    with open(output, "wb") as stdout, open(output + ".err", "wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        threading.Thread(target=_watch_heap, args=(process.pid, ended, heap), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [process.returncode, seconds, usage.ru_utime + usage.ru_stime, peak, max(heap)]


if __name__ == "__main__":
    for request in sys.stdin:
        print(json.dumps(_measure(*json.loads(request))), flush=True)
