"""Draws the JSON of `snap bench` as an SVG bar chart.

python -m snapstore_bench.chart results.json > results.svg
"""

import sys
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path

import msgspec

from snapstore_bench.change_jobs import OVERLAY_RUN, WATCHED_SNAPSHOT, WATCHED_STATUS, WORKTREE
from snapstore_bench.report import Report, format_seconds

# Each panel's title, and its jobs with what to call a bar besides its contender.
_PANELS = {
    "First snapshot": {"first snapshot": ""},
    "Snapshot of 10 edits": {"snapshot of 10 edits": ""},
    "Snapshot of 1 edit, with a watcher": {WATCHED_SNAPSHOT: ""},
    "Status, with a watcher": {WATCHED_STATUS: ""},
    "New workspace": {"checkout": "", WORKTREE: " worktree", OVERLAY_RUN: " overlay"},
}
_WIDTH, _LEFT, _LONGEST_BAR, _ROW = 640, 110, 440, 20


def _panels(report: Report) -> Iterator[tuple[str, dict[str, float], Callable[[float], str]]]:
    for title, jobs in _PANELS.items():
        timings = [item for item in report.timings if item.job in jobs]
        if bars := {item.contender + jobs[item.job]: item.median_seconds for item in timings}:
            yield title, bars, format_seconds
    yield "Store size", dict(report.disk_bytes), lambda size: f"{size / 2**20:,.0f} MiB"


def chart(report: Report) -> str:
    y, heading = 24, f"{report.files:,} files, {report.machine.cores} cores; less is better"
    shapes = [f'<text x="10" y="{y}">{heading}</text>']
    for title, bars, label in _panels(report):
        y += _ROW + 12
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, value in sorted(bars.items(), key=lambda bar: bar[1]):
            y += _ROW
            length = max(1, round(_LONGEST_BAR * value / max(bars.values())))
            colour = "#1a7f5a" if name == "snap" else "#a9b1ba"
            shapes.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>')
            shapes.append(f'<rect x="{_LEFT}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{_LEFT + length + 6}" y="{y}">{label(value)}</text>')
    size = f'width="{_WIDTH}" height="{y + _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Report)))
