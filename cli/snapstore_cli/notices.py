"""What several commands tell about the paths that they left out."""

from collections.abc import Iterable, Iterator, Sequence

from snapstore import Skipped
from snapstore_cli import text
from snapstore_cli.console import Console

_MOST_LISTED = 20
_EXPLANATIONS = {
    "git": "Git's own data is never copied",
    "special_file": "a FIFO, socket or device",
    "store": "the store itself",
    "unreadable": "could not be read",
    "unstable": "could not be read",
}


def explanation(item: Skipped) -> str:
    said = _EXPLANATIONS.get(item.reason, item.reason)
    return f"{said}: {item.detail}" if item.detail else said


def path_table(rows: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Paths with a remark each. A long list is cut short."""
    shown = [(text.safe(path), remark) for path, remark in rows[:_MOST_LISTED]]
    column = min(max((text.width(path) for path, _ in shown), default=0), 60)
    for path, remark in shown:
        yield f"  {text.padded(path, column)}   {remark}".rstrip()
    if len(rows) > len(shown):
        yield f"  and {len(rows) - len(shown):,} more; `--json` lists them all"


def tell_skipped(console: Console, skipped: Iterable[Skipped]) -> None:
    by_design: list[tuple[str, str]] = []
    missing: list[tuple[str, str]] = []
    for item in skipped:
        (missing if item.incomplete else by_design).append((item.path, explanation(item)))
    if by_design:
        console.notice(f"Skipped {text.count(len(by_design), 'path')}:", *path_table(by_design))
    if missing:
        console.warn(f"the result is incomplete at {text.count(len(missing), 'path')}", *path_table(missing))
