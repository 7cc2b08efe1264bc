"""`export` and `import`."""

import os
from argparse import ArgumentParser
from collections.abc import Iterable

from snapstore import InputError
from snapstore_cli import arguments, documents, exits, streams, text
from snapstore_cli.context import Command, Context
from snapstore_cli.notices import tell_skipped


def _export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF")
    parser.add_argument("--format", type=str.lower, choices=("tar",), default="tar", help="default: tar")
    parser.add_argument("--since", metavar="REF", help="only what differs from this tree")
    parser.add_argument("--deleted", metavar="FILE", help="with --since: list what has gone, NUL-separated")
    parser.add_argument("-o", "--output", metavar="FILE", default="-", help="default: the standard output")
    arguments.add_tar_option(parser)
    arguments.add_rule_options(parser)


def _export(context: Context) -> int:
    args, console = context.args, context.console
    to_stdout = args.output == "-"
    if args.deleted is not None and args.since is None:
        raise arguments.usage_error("export", "--deleted goes with --since")
    if (to_stdout and args.json) or (args.deleted == "-" and (to_stdout or args.json)):
        raise arguments.usage_error("export", "only one thing can go to the standard output; add `-o FILE`")
    if to_stdout and console.is_terminal:
        raise InputError("usage", "an archive is not written to a terminal", "add `-o FILE`, or a pipe")
    with console.progress() as progress:
        since = None if args.since is None else context.ref(args.since)
        rules = arguments.rule_arguments(args)
        export = context.project.export(context.ref(args.ref), since=since, progress=progress, **rules)
        if args.deleted is not None:
            _write(args.deleted, (os.fsencode(path) + b"\0" for path in export.deleted))
        size = _write(args.output, streams.compressed(export, args.output))
    if args.json:
        deleted = list(map(documents.path_fields, export.deleted))
        skipped = documents.skipped(export.skipped)
        console.print_json({"id": export.id, "bytes": size, "deleted": deleted, "skipped": skipped})
    if args.deleted is None and export.deleted and not args.json:
        gone = text.count(len(export.deleted), "deleted path")
        console.warn(f"a tar cannot carry the {gone}", console.hint("`--deleted FILE` lists them"))
    tell_skipped(console, export.skipped)
    return exits.for_skipped(export.skipped)


def _write(path: str, pieces: Iterable[bytes]) -> int:
    with streams.writing(path) as file:
        return sum(map(file.write, pieces))


def _import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a tar, plain or compressed; `-` is the standard input")
    arguments.add_caption_options(parser)
    arguments.add_tar_option(parser)


def _import(context: Context) -> int:
    args, console = context.args, context.console
    with console.progress() as progress:
        imported = context.project.import_tree(
            streams.reading(args.file),
            strip_components=args.strip_components,
            message=args.message,
            tag=args.tag,
            labels=dict(args.label),
            progress=progress,
        )
    if args.json:
        console.print_json(documents.imported(imported))
    else:
        console.print([imported.id], page=False)
    tell_skipped(console, imported.skipped)
    return exits.for_skipped(imported.skipped)


COMMANDS = {
    "export": Command(_export, _export_arguments, "snap export @ -o before.tar.zst"),
    "import": Command(_import, _import_arguments, "snap import v1.tgz --strip-components 1 --tag v1"),
}
