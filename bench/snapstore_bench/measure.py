"""Runs commands and library calls, and takes their time and memory."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from snapstore import MachineError

Command: TypeAlias = Sequence[str | Path]

SNAP = (sys.executable, "-m", "snapstore_cli")

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH", "SNAPSTORE_PURE")


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int = 0
    """Resident, with mapped files. 0 for a call in this process."""
    heap_bytes: int = 0
    serial_seconds: float = 0
    """The CPU time of its first thread."""

    def followed_by(self, other: "Sample") -> "Sample":
        peaks = max(self.peak_bytes, other.peak_bytes), max(self.heap_bytes, other.heap_bytes)
        times = self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds
        return Sample(*times, *peaks, self.serial_seconds + other.serial_seconds)


def wrong_result(who: str, what: str) -> MachineError:
    return MachineError("bench_failed", f"{who} {what}", "`--peers` chooses who takes part")


@dataclass
class Results:
    samples: dict[tuple[str, str], list[Sample]] = field(default_factory=dict)
    """By job and contender."""
    disk_bytes: dict[str, int] = field(default_factory=dict)
    added_bytes: dict[tuple[str, str], int] = field(default_factory=dict)
    watcher_bytes: int | None = None


class Meter(AbstractContextManager["Meter"]):
    """Commands get a home in the scratch folder, so that they neither read nor write the user's settings."""

    def __init__(self, scratch: Path) -> None:
        self.results = Results()
        self.announce: Callable[[str], None] = lambda _: None
        self._output = scratch / "output"
        self._environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self._environment["HOME"] = str(scratch / "home")
        (scratch / "home").mkdir(exist_ok=True)
        launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]
        self._launcher = subprocess.Popen(
            launcher, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )

    def __exit__(self, *_: object) -> None:
        """Ends a command that is still running too."""
        with suppress(ProcessLookupError):
            os.killpg(self._launcher.pid, signal.SIGKILL)
        self._launcher.communicate()

    def run(
        self, command: Command, folder: Path, environment: Mapping[str, str] = {}, *, worst_code: int = 0
    ) -> Sample:
        assert self._launcher.stdin is not None and self._launcher.stdout is not None
        request = [list(map(str, command)), str(folder), {**self._environment, **environment}]
        print(json.dumps([*request, str(self._output)]), file=self._launcher.stdin, flush=True)
        code, *sample = json.loads(self._launcher.stdout.readline())
        if not 0 <= code <= worst_code:
            errors = self._output.with_suffix(".err").read_text(errors="replace").strip()
            raise wrong_result(" ".join(map(str, command[:4])), f"failed with code {code}: {errors[-300:]}")
        return Sample(*sample)

    def time(self, job: str | None, who: str, run: Callable[[], Sample]) -> Sample:
        """Notes the sample, unless `job` is None, as for a warm-up."""
        self.announce(f"{job or 'preparing'}: {who}")
        # What the last contender left unflushed must not be this one's burden.
        os.sync()
        sample = run()
        if job is not None:
            self.results.samples.setdefault((job, who), []).append(sample)
        return sample

    @property
    def output(self) -> bytes:
        """The standard output of the last command."""
        return self._output.read_bytes()

    def move_output(self, path: Path) -> None:
        """For a standard output that is too large to hold in memory."""
        self._output.replace(path)


def timed_call(call: Callable[[], object]) -> Sample:
    started, cpu_started = time.perf_counter(), time.process_time()
    call()
    return Sample(time.perf_counter() - started, time.process_time() - cpu_started)


def disk_bytes(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
