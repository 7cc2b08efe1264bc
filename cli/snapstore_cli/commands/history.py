"""`log` and `show`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from snapstore import LogEntry, Shown
from snapstore_cli.context import Context
from snapstore_cli.declarations import PATHS, command, one_of, option, positional, repeated, switch
from snapstore_cli.diffs import diff_output, diff_view
from snapstore_cli.output import documents, text
from snapstore_cli.output.console import Palette

# The first snapshot of a huge project would otherwise take minutes to list.
_MOST_CHANGES_LISTED = 1000
_MOST_OF_A_FIRST_ENTRY = 50
_SHORT_CONVERSATION = 8
_BEFORE_A_WRITE = "this is the folder before that write; `snap diff @{}` shows what has changed since"


@command(
    "snap log --stat -n 5 -- src",
    repeated("--label K=V", "list only the entries with this label"),
    option("-n --limit N", "list only the newest N entries"),
    one_of(
        switch("--stat", "list the files that each entry changed"),
        switch("-p --patch", "add each entry's changes as a patch"),
    ),
    tail=PATHS,
)
def snap_log(context: Context) -> None:
    args, console = context.args, context.console
    context.look_for_workspace()
    project, labels, paths = context.project, dict(args.label), context.selected_paths()
    lines = _Lines(console.paint, with_steps=not (labels or paths))
    which = " that changed those paths" if paths else ""
    if_empty = f"No entries for {project.name}{which}"
    if not (args.stat or args.patch):
        entries = project.log(labels=labels, limit=args.limit, paths=paths)
        console.result({"entries": entries}, map(lines.of, entries), notice="" if entries else if_empty)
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
    for each in shown:
        yield from text.encoded_lines([lines.of(each.entry)])
        most = _MOST_OF_A_FIRST_ENTRY if each.since is None else _MOST_CHANGES_LISTED
        if context.args.patch:
            yield from diff_output.patch(console, each.changes)
        elif len(changes := list(islice(each.changes, most + 1))) > most:
            command = f"snap show --stat @{each.entry.entry}"
            yield from text.encoded_lines([f"  more than {most:,} changes; `{command}` lists them"])
        else:
            yield from text.encoded_lines(diff_view.file_rows(changes, console.paint, {}))
        yield b"\n"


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
        is_checkpoint = entry.prompt is not None
        notes = [
            paint("cyan", text.safe(entry.run or "")),
            paint("green", f"({text.safe(', '.join(entry.tags))})" if entry.tags else ""),
            text.safe(entry.message),
            paint("dim", text.safe(_of_checkpoint(entry) if is_checkpoint else _labels(entry))),
        ]
        kind = _author(entry) if is_checkpoint else entry.kind
        columns = [
            paint("dim", f"{entry.entry:>{digits}}"),
            paint("yellow", text.short_id(entry.id)),
            f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}",
            f"{text.safe(kind):8} {step:{digits + 2}}",
        ]
        return "  ".join([*columns, *filter(None, notes)]).rstrip()


def _author(checkpoint: LogEntry) -> str:
    return checkpoint.labels["agent"] if checkpoint.labels["by"] == "agent" else "you"


def _of_checkpoint(entry: LogEntry) -> str:
    """All of its labels would fill several lines."""
    labels = entry.labels
    step = "before this prompt" if labels["by"] == "user" else labels.get("tool", "end of turn")
    doubt = ", not fully recorded" if "recorded" in labels else ""
    return f"({step}, conversation {labels['conversation'][:_SHORT_CONVERSATION]}{doubt})"


def _labels(entry: LogEntry) -> str:
    return " ".join(f"{key}={value}" for key, value in entry.labels.items())


@command(
    "snap show @12",
    positional("ref", "[REF]", "the entry, such as @12 (default: the latest entry)"),
    diff_output.OPTIONS,
    tail=PATHS,
)
def snap_show(context: Context) -> int:
    args = context.args
    diff_output.check_options(context)
    context.look_for_workspace()
    shown = context.project.show(args.ref, paths=context.selected_paths(), renames=args.renames)
    entry, paint = shown.entry, context.console.paint
    facts = {
        "run": entry.run or "",
        "tags": ", ".join(entry.tags),
        "labels": _labels(entry),
        "prompt": entry.prompt if entry.prompt != entry.message else "",
        "message": entry.message,
        "since": f"@{shown.since}" if shown.since not in (None, entry.entry - 1) else "",
        "note": _BEFORE_A_WRITE.format(entry.entry) if entry.kind == "restore" else "",
    }
    when = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}"
    number, id = paint("bold", f"@{entry.entry}"), paint("yellow", text.short_id(entry.id))
    heading = [
        f"{number}  {id}  {when}  {entry.kind}",
        *(f"{name + ':':9}{text.safe(value)}" for name, value in facts.items() if value),
        "",
    ]
    return diff_output.show(context, shown.changes, heading=heading, fields=documents.document(entry))
