"""Draws progress on the terminal, once work has gone on for long enough to need it."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from snapstore import Progress
from snapstore_cli.output import text

if TYPE_CHECKING:
    import rich.progress

_DELAY_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


class ProgressDisplay:
    def __init__(self, *, color: bool) -> None:
        self._color = color
        self._next_draw = time.monotonic() + _DELAY_SECONDS
        self._bar: rich.progress.Progress | None = None
        self._task: rich.progress.TaskID | None = None
        self._phase = ""

    def __call__(self, progress: Progress) -> None:
        if time.monotonic() >= self._next_draw:
            # The terminal may have hung up, and the work must still be finished.
            with suppress(OSError):
                self._draw(progress)
            self._next_draw = time.monotonic() + _REDRAW_SECONDS

    def _draw(self, progress: Progress) -> None:
        bar = self._bar or self._start()
        if self._task is None or progress.phase != self._phase:
            if self._task is not None:
                bar.remove_task(self._task)
            self._phase = progress.phase
            self._task = bar.add_task("", total=progress.total_files)
        bar.update(self._task, description=_describe(progress), completed=progress.files, refresh=True)

    def close(self) -> None:
        """Clears the line. Further progress draws it again."""
        if self._bar is not None:
            with suppress(OSError):
                self._bar.stop()
        self._bar = self._task = None
        self._next_draw = time.monotonic() + _DELAY_SECONDS

    def _start(self) -> "rich.progress.Progress":
        # Importing rich takes longer than a whole warm snapshot, so it waits until there is a need.
        import rich.console
        import rich.progress

        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=rich.console.Console(stderr=True, no_color=not self._color),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar.start()
        return self._bar


def _describe(progress: Progress) -> str:
    if progress.phase == "waiting":
        return "waiting for another snap command"
    if not (progress.files or progress.bytes):
        return progress.phase
    total = "" if progress.total_files is None else f" of {progress.total_files:,}"
    size = f", {text.size(progress.bytes)}" if progress.bytes else ""
    return f"{progress.phase}  {progress.files:,}{total} files{size}"
