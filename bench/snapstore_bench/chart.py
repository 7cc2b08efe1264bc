"""Draws the JSON of `snap bench` as an SVG bar chart.

python -m snapstore_bench.chart results.json > results.svg
"""

import sys
from collections.abc import Iterator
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


def _panels(report: Report) -> Iterator[tuple[str, list[tuple[str, float, str]]]]:
    for title, jobs in _PANELS.items():
        bars = [
            (item.contender + jobs[item.job], item.median_seconds, format_seconds(item.median_seconds))
            for item in report.timings
            if item.job in jobs
        ]
        if bars:
            yield title, bars
    yield "Store size", [(name, size, f"{size / 2**20:,.0f} MiB") for name, size in report.disk_bytes.items()]


def chart(report: Report) -> str:
    y, heading = 24, f"{report.files:,} files, {report.machine.cores} cores; less is better"
    shapes = [f'<text x="10" y="{y}">{heading}</text>']
    for title, bars in _panels(report):
        y += _ROW + 12
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(title)}</text>')
        longest = max(value for _, value, _ in bars)
        for name, value, label in sorted(bars, key=lambda bar: bar[1]):
            y += _ROW
            length = max(1, round(_LONGEST_BAR * value / longest))
            colour = "#1a7f5a" if name == "snap" else "#a9b1ba"
            shapes.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>')
            shapes.append(f'<rect x="{_LEFT}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{_LEFT + length + 6}" y="{y}">{label}</text>')
    size = f'width="{_WIDTH}" height="{y + _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Report)))
