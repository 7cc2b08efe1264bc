"""`ls`, `cat` and `checkout`."""

from pathlib import Path

from snapstore import Entry
from snapstore_cli import arguments
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, positional, switch
from snapstore_cli.output import text
from snapstore_cli.output.console import Palette
from snapstore_cli.output.notices import report_skipped


@command(
    "snap ls @:src -r",
    positional("ref", "[REF]", "the tree to list (default: @)", default="@:"),
    switch("-r --recursive", "list every file, link and empty folder"),
    arguments.STRIP_COMPONENTS,
    arguments.RULES,
    arguments.NAMESPACE,
)
def snap_ls(context: Context) -> None:
    args, console = context.args, context.console
    entries = context.history.ls(
        context.ref_to_read(args.ref), recursive=args.recursive, progress=console.progress(), **context.rules
    )
    if args.json:
        console.print_json({"entries": list(entries)})
    else:
        console.print(_ls_line(entry, console.paint, whole_id=not console.is_terminal) for entry in entries)


def _ls_line(entry: Entry, paint: Palette, *, whole_id: bool) -> str:
    id = entry.id or "-" * 64
    name = text.safe(entry.path) + ("/" if entry.kind == "directory" else "")
    return (
        f"{paint('yellow', id if whole_id else text.short_id(id))}  {entry.kind:10} {entry.size:>11}  {name}"
    )


@command(
    "snap cat @~1:src/main.py",
    positional("ref", "REF:PATH", "PATH is relative to the root of the tree"),
    arguments.STRIP_COMPONENTS,
    arguments.NAMESPACE,
)
def snap_cat(context: Context) -> None:
    ref = context.ref_to_read(context.args.ref)
    content = context.history.cat(context.args.ref if isinstance(ref, Path) else ref)
    if context.args.json:
        raise context.usage_error("cat prints raw bytes, and has no --json")
    context.console.write(content, page=False)


@command(
    "snap checkout @~1 ../before",
    positional("ref", "REF", "the tree to write"),
    positional("folder", "DIR", "a folder that is empty or does not exist yet"),
    switch("--sync", "wait until the files are safely on the disk"),
    arguments.STRIP_COMPONENTS,
    arguments.RULES,
    arguments.NAMESPACE,
)
def snap_checkout(context: Context) -> int:
    args, console = context.args, context.console
    result = context.history.checkout(
        context.ref(args.ref), args.folder, sync=args.sync, progress=console.progress(), **context.rules
    )
    console.result(result, notice=f"Wrote {text.files(result.files, result.bytes)} to {args.folder}")
    return report_skipped(console, result.skipped)
