"""`log` and `show`."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from snapstore import LogEntry, Shown
from snapstore_cli import arguments
from snapstore_cli.context import Context
from snapstore_cli.declarations import PATHS, command, one_of, option, positional, repeated, switch
from snapstore_cli.diffs import diff_output, diff_view
from snapstore_cli.output import checkpoints, documents, text
from snapstore_cli.output.console import Palette

# The first snapshot of a huge project would otherwise take minutes to list.
_MOST_CHANGES_LISTED = 1000
_MOST_OF_A_FIRST_ENTRY = 50
# How far the log reads ahead for more of a turn. With no limit, its first line would wait for all of it.
_MOST_ENTRIES_BETWEEN_STEPS = 100
_INDENT = "  "
_BEFORE_A_WRITE = "this is the folder before that write; `snap diff @{}` shows what has changed since"


@command(
    "snap log --stat -n 5 -- src",
    repeated("--label K=V", "list only the entries with this label"),
    option("-n --limit N", "list only the newest N entries"),
    one_of(
        switch("--stat", "list the files that each entry changed"),
        switch("-p --patch", "add each entry's changes as a patch"),
    ),
    arguments.NAMESPACE,
    tail=PATHS,
)
def snap_log(context: Context) -> None:
    args, console = context.args, context.console
    context.look_for_workspace()
    project, labels, paths = context.history, dict(args.label), context.selected_paths()
    lines = _Lines(console.paint, with_steps=not (labels or paths))
    which = " that changed those paths" if paths else ""
    if_empty = f"No entries for {project.name}{which}"
    if not (args.stat or args.patch):
        entries = project.log(labels=labels, limit=args.limit, paths=paths)
        rows = _by_turn(_Row(entry, lines.of(entry)) for entry in entries)
        listed = (line for opens_turn, row in rows for line in lines.under(opens_turn, row))
        console.result({"entries": entries}, listed, notice="" if entries else if_empty)
        return
    shown = project.changes(labels=labels, limit=args.limit, paths=paths)
    if args.json:
        console.print_json({"entries": [_document(each, 3 if args.patch else None) for each in shown]})
    elif (first := next(shown, None)) is not None:
        console.write(_with_changes(context, chain([first], shown), lines))
    else:
        console.notice(if_empty)


def _document(shown: Shown, context_lines: int | None) -> documents.Document:
    changes = [documents.change(item, context_lines) for item in shown.changes.read_ahead()]
    return {**documents.document(shown.entry), "changes": changes}


def _with_changes(context: Context, shown: Iterable[Shown], lines: "_Lines") -> Iterator[bytes]:
    console = context.console
    for opens_turn, row in _by_turn(_Row(each.entry, lines.of(each.entry), each) for each in shown):
        yield from text.encoded_lines(lines.under(opens_turn, row))
        each, indent = row.shown, _INDENT if row.turn else ""
        assert each is not None
        most = _MOST_OF_A_FIRST_ENTRY if each.since is None else _MOST_CHANGES_LISTED
        if context.args.patch:
            yield from diff_output.patch(console, each.changes)
        elif len(changes := list(islice(each.changes, most + 1))) > most:
            command = f"snap show --stat @{each.entry.entry}"
            yield from text.encoded_lines([f"{indent}  more than {most:,} changes; `{command}` lists them"])
        else:
            yield from text.encoded_lines(
                indent + line for line in diff_view.file_rows(changes, console.paint, {})
            )
        yield b"\n"


class _Row(NamedTuple):
    entry: LogEntry
    line: str
    shown: Shown | None = None

    @property
    def turn(self) -> tuple[str, str] | None:
        turn = self.entry.turn
        return (turn.conversation, turn.id) if turn else None


def _by_turn(newest_first: Iterator[_Row]) -> Iterator[tuple[bool, _Row]]:
    """Moves the rows of each turn up to its newest. With each row comes whether it opens a turn."""
    passed: deque[_Row] = deque()

    def take() -> _Row | None:
        return passed.popleft() if passed else next(newest_first, None)

    while (first := take()) is not None:
        yield first.turn is not None, first
        others: list[_Row] = []
        distance = 0
        while first.turn and distance <= _MOST_ENTRIES_BETWEEN_STEPS and (row := take()) is not None:
            if row.turn == first.turn:
                distance = 0
                yield False, row
            else:
                distance += 1
                others.append(row)
        passed.extendleft(reversed(others))


class _Lines:
    """One for each entry, which must come newest first."""

    def __init__(self, paint: Palette, *, with_steps: bool) -> None:
        self._paint = paint
        self._with_steps = with_steps
        self._steps_back = 0
        self._digits = 0

    def of(self, entry: LogEntry) -> str:
        paint, step = self._paint, ""
        self._digits = digits = self._digits or len(str(entry.entry))
        if self._with_steps and entry.kind == "snapshot":
            step = f"@~{self._steps_back}" if self._steps_back else "@"
            self._steps_back += 1
        is_checkpoint = entry.author is not None
        notes = [
            paint("cyan", text.safe(entry.run or "")),
            paint("green", f"({text.safe(', '.join(entry.tags))})" if entry.tags else ""),
            paint("red", "(rewound)" if entry.rewound else ""),
            checkpoints.step(entry) if is_checkpoint else text.safe(entry.message),
            paint("dim", "" if is_checkpoint else text.safe(_labels(entry))),
        ]
        whose = "both" if entry.author == "both" else checkpoints.author(entry)
        columns = [
            paint("dim", f"{entry.entry:>{digits}}"),
            paint("yellow", text.short_id(entry.id)),
            f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}",
            f"{whose if is_checkpoint else entry.kind:8} {step:{digits + 2}}",
        ]
        return "  ".join([*columns, *filter(None, notes)]).rstrip()

    def under(self, opens_turn: bool, row: _Row) -> Iterator[str]:
        if opens_turn and row.entry.turn:
            yield self._paint("bold", f"Turn of {checkpoints.title(row.entry.turn)}")
        yield _INDENT + row.line if row.turn else row.line


def _labels(entry: LogEntry) -> str:
    # A checkpoint's `by` tells only the kind of event that took it, and may contradict its author.
    shown = (item for item in entry.labels.items() if not (entry.author and item[0] == "by"))
    return " ".join(f"{key}={value}" for key, value in shown)


@command(
    "snap show @12",
    positional("ref", "[REF]", "the entry, such as @12 (default: the latest entry)"),
    diff_output.OPTIONS,
    arguments.NAMESPACE,
    tail=PATHS,
)
def snap_show(context: Context) -> int:
    args = context.args
    diff_output.check_options(context)
    context.look_for_workspace()
    shown = context.history.show(args.ref, paths=context.selected_paths(), renames=args.renames)
    entry, paint = shown.entry, context.console.paint
    facts = {
        "run": entry.run or "",
        "tags": ", ".join(entry.tags),
        "labels": _labels(entry),
        "author": checkpoints.author(entry) if entry.author else "",
        "prompt": entry.turn.prompt if entry.turn else "",
        "message": checkpoints.step(entry) if entry.author else entry.message,
        "since": f"@{shown.since}" if shown.since not in (None, entry.entry - 1) else "",
        "note": _BEFORE_A_WRITE.format(entry.entry) if entry.kind == "restore" else "",
    }
    when = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}"
    number, id = paint("bold", f"@{entry.entry}"), paint("yellow", text.short_id(entry.id))
    heading = [
        f"{number}  {id}  {when}  {entry.kind}{'  (rewound)' * entry.rewound}",
        *(f"{name + ':':9}{text.safe(value)}" for name, value in facts.items() if value),
        "",
    ]
    return diff_output.show(context, shown.changes, heading=heading, fields=documents.document(entry))
