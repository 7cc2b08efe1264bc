"""Shows tasks: as a table, as a table that is redrawn while they run, or as one line for each change."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from snapstore import TaskInfo, TaskReport
from snapstore_cli.output import text
from snapstore_cli.output.console import Console, Palette

# The most urgent first.
_STYLES = {
    "in_progress": "cyan",
    "failed": "red",
    "pending": "dim",
    "blocked": "yellow",
    "completed": "green",
}
_ROWS_BESIDE_TASKS = 4


def project_label(project_id: str | None, project: str) -> str:
    return text.safe(project_id or os.path.basename(project))


def _urgency(task: TaskInfo) -> int:
    return list(_STYLES).index(task.status)


def _seconds(task: TaskInfo) -> str:
    ended = task.ended or datetime.now(UTC)
    return f"{(ended - task.started).total_seconds():.1f} s" if task.started else ""


def table(tasks: Iterable[TaskInfo], paint: Palette) -> list[str]:
    rows = [("PROJECT", "TASK", "STATUS", "TIME", "")]
    styles = ["bold"]
    for task in tasks:
        label = project_label(task.project_id, task.project)
        rows.append((label, task.task_id, task.status, _seconds(task), task.detail))
        styles.append(_STYLES[task.status])
    return list(map(paint, styles, text.columns(rows)))


def totals(tasks: Iterable[TaskInfo]) -> str:
    counts = Counter(task.status for task in tasks)
    return ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in sorted(counts.items()))


def summary(report: TaskReport, paint: Palette, *, is_whole: bool) -> Iterator[str]:
    """A list that is cut short keeps the tasks that need attention."""
    tasks, most = list(report.tasks), sys.maxsize if is_whole else text.MOST_LISTED
    if len(tasks) > most:
        tasks.sort(key=_urgency)
    heading, *rows = table(tasks[:most], paint)
    goals = (
        f"Goal {text.safe(goal.goal)} of {project_label(goal.project_id, goal.project)}: {goal.status}"
        for goal in report.goals
    )
    yield from (heading, *text.cut_short(rows, len(tasks), most), "")
    yield from text.cut_short(goals, len(report.goals), most)
    yield totals(report.tasks)


@contextmanager
def following(console: Console, report: TaskReport) -> Iterator[Callable[[TaskInfo], None]]:
    """Yields what to call with each change."""
    if console.quiet or not sys.stderr.isatty():
        yield lambda task: console.notice(_line(task))
        return
    from rich.console import Console as RichConsole
    from rich.live import Live
    from rich.text import Text

    screen = RichConsole(stderr=True)
    tasks = {(task.project, task.task_id): task for task in report.tasks}

    def drawn() -> Text:
        every = list(tasks.values())
        urgent = sorted(every, key=_urgency)
        lines = table(urgent[: max(1, screen.height - _ROWS_BESIDE_TASKS)], console.paint_notice)
        return Text.from_ansi("\n".join([*lines, totals(every)]), no_wrap=True, overflow="ellipsis")

    with Live(
        console=screen, get_renderable=drawn, transient=True, redirect_stdout=False, redirect_stderr=False
    ):
        yield lambda task: tasks.update({(task.project, task.task_id): task})


def _line(task: TaskInfo) -> str:
    name = f"{project_label(task.project_id, task.project)}/{task.task_id}"
    if task.status in ("in_progress", "pending"):
        return f"{name}: {'started' if task.status == 'in_progress' else 'stopped'}"
    detail = f"; {task.detail}" if task.detail else ""
    place = f" on {text.safe(task.node)}" if task.node else ""
    return f"{name}: {task.status} after {_seconds(task)}{place}{detail}"
