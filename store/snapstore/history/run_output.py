"""What is kept of a run for those who were not there: its output, and how the work on it ended.

Each run has a folder below the store's `outputs`. Like a home folder it is never stored as content, so no
bundle or remote can hold it.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from snapstore.history.runs import RunRecord
from snapstore.objects import disk
from snapstore.objects.layout import Layout

PIECE_BYTES = 8 << 20
PIECES_KEPT = 4

_ENDING = ".log"
_MOST_READ = 1 << 16


class Status(NamedTuple):
    command: int
    """The number of the run's command that it is about."""
    exit_code: int | None
    """None until all that follows the command is done."""


class RunOutput:
    """The log is in pieces, each named by the position of its first byte, so that the oldest can go."""

    def __init__(self, layout: Layout, run: RunRecord) -> None:
        self.folder = os.path.join(layout.outputs, run.folder_name)
        self.status_file = os.path.join(self.folder, "status")
        """Locked by the process that attends to the run."""

    def create(self) -> None:
        for folder in (os.path.dirname(self.folder), self.folder):
            os.makedirs(folder, 0o700, exist_ok=True)

    def status(self) -> Status | None:
        try:
            with open(self.status_file, "rb") as file:
                command, code = file.read().split()
            return Status(int(command), None if code == b"-" else int(code))
        except FileNotFoundError:
            return None
        except ValueError:
            # It is not flushed, and after a power cut it must not pass for a success.
            return Status(1 << 62, None)

    def save_status(self, status: Status) -> None:
        """In place, and always of one length, so that a disk that has filled up meanwhile cannot refuse."""
        code = "-" if status.exit_code is None else status.exit_code
        with disk.opened(self.status_file, os.O_WRONLY) as fd:
            os.pwrite(fd, f"{status.command} {code}".ljust(40).encode() + b"\n", 0)

    def has_log(self) -> bool:
        return bool(self._starts())

    def append(self, data: bytes) -> None:
        starts = self._starts() or [0]
        with disk.opened(self._piece(starts[-1]), os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            disk.write_all(fd, data)
            size = os.fstat(fd).st_size
        if size >= PIECE_BYTES:
            os.close(os.open(self._piece(starts[-1] + size), os.O_WRONLY | os.O_CREAT, 0o600))
            for start in starts[: 1 - PIECES_KEPT]:
                os.unlink(self._piece(start))

    def read(self, position: int) -> tuple[int, bytes]:
        """Some of the log from `position` on, and where that begins: later, if output has been dropped."""
        while starts := self._starts():
            position = max(position, starts[0])
            start = max(each for each in starts if each <= position)
            with suppress(FileNotFoundError), disk.opened(self._piece(start), os.O_RDONLY) as fd:
                return position, os.pread(fd, _MOST_READ, position - start)
        return position, b""

    def log_bytes(self) -> int:
        return sum(disk.usage(self._piece(start)) for start in self._starts())

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _starts(self) -> list[int]:
        stems = (name.removesuffix(_ENDING) for name in disk.names_in(self.folder))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _piece(self, start: int) -> str:
        return os.path.join(self.folder, f"{start}{_ENDING}")


def spare_folders(layout: Layout, all_runs: Iterable[RunRecord]) -> list[str]:
    held = {run.folder_name for run in all_runs if not run.discarded}
    return [os.path.join(layout.outputs, name) for name in set(disk.names_in(layout.outputs)) - held]
