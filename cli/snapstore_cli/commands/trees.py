"""`ls`, `cat` and `checkout`."""

from argparse import ArgumentParser

from snapstore import Entry
from snapstore_cli import arguments, exits
from snapstore_cli.context import Command, Context
from snapstore_cli.output import text
from snapstore_cli.output.console import Palette
from snapstore_cli.output.notices import tell_skipped


def _ls_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", nargs="?", default="@:", help="the tree to list (default: @)")
    parser.add_argument(
        "-r", "--recursive", action="store_true", help="list every file, link and empty folder"
    )
    arguments.add_tar_option(parser)
    arguments.add_rule_options(parser)


def _ls(context: Context) -> int:
    args, console = context.args, context.console
    with console.progress() as progress:
        rules = arguments.rule_arguments(args)
        entries = context.project.ls(
            context.ref(args.ref), recursive=args.recursive, progress=progress, **rules
        )
    if args.json:
        console.print_json({"entries": list(entries)})
    else:
        console.print(_ls_line(entry, console.paint, whole_id=not console.is_terminal) for entry in entries)
    return exits.DONE


def _ls_line(entry: Entry, paint: Palette, *, whole_id: bool) -> str:
    id = entry.id or "-" * 64
    name = text.safe(entry.path) + ("/" if entry.kind == "directory" else "")
    return (
        f"{paint('yellow', id if whole_id else text.short_id(id))}  {entry.kind:10} {entry.size:>11}  {name}"
    )


def _cat_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF:PATH", help="PATH is relative to the root of the tree")
    arguments.add_tar_option(parser)


def _cat(context: Context) -> int:
    content = context.project.cat(context.ref(context.args.ref))
    if context.args.json:
        raise arguments.usage_error("cat", "cat prints raw bytes, and has no --json")
    context.console.write(content, page=False)
    return exits.DONE


def _checkout_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help="the tree to write")
    parser.add_argument("folder", metavar="DIR", help="a folder that is empty or does not exist yet")
    parser.add_argument("--sync", action="store_true", help="wait until the files are safely on the disk")
    arguments.add_tar_option(parser)
    arguments.add_rule_options(parser)


def _checkout(context: Context) -> int:
    args, console = context.args, context.console
    with console.progress() as progress:
        rules = arguments.rule_arguments(args)
        result = context.project.checkout(
            context.ref(args.ref), args.folder, sync=args.sync, progress=progress, **rules
        )
    if args.json:
        console.print_json(result)
    else:
        written = f"{text.count(result.files, 'file')} ({text.size(result.bytes)})"
        console.notice(f"Wrote {written} to {text.safe(args.folder)}")
    tell_skipped(console, result.skipped)
    return exits.for_skipped(result.skipped)


COMMANDS = {
    "ls": Command(_ls, _ls_arguments, "snap ls @:src -r"),
    "cat": Command(_cat, _cat_arguments, "snap cat @~1:src/main.py"),
    "checkout": Command(_checkout, _checkout_arguments, "snap checkout @~1 ../before"),
}
