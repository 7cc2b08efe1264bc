"""`export`, `import`, `push` and `pull`."""

import os
from argparse import ArgumentParser
from collections.abc import Iterable

from snapstore import InputError, Transferred
from snapstore_cli import arguments, exits
from snapstore_cli.context import Command, Context
from snapstore_cli.output import documents, streams, text
from snapstore_cli.output.notices import tell_skipped


def _export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help="the tree to write")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("tar", "bundle"),
        default="tar",
        help="the kind of archive (default: tar)",
    )
    parser.add_argument("--since", metavar="REF", help="write only what differs from this tree")
    parser.add_argument(
        "--deleted", metavar="FILE", help="with --since: write the deleted paths to FILE, separated by NUL"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="-", help="the file to write (default: the standard output)"
    )
    arguments.add_tar_option(parser)
    arguments.add_rule_options(parser)


def _export(context: Context) -> int:
    args, console = context.args, context.console
    to_stdout = args.output == "-"
    if args.deleted is not None and (args.since is None or args.format == "bundle"):
        raise arguments.usage_error("export", "--deleted needs --since, and works only for a tar")
    if (to_stdout and args.json) or (args.deleted == "-" and (to_stdout or args.json)):
        raise arguments.usage_error("export", "only one thing can go to the standard output; add `-o FILE`")
    if args.deleted is not None and os.path.abspath(args.deleted) == os.path.abspath(args.output):
        raise arguments.usage_error("export", "--deleted and -o name the same file")
    if to_stdout and console.is_terminal:
        raise InputError("usage", "an archive is not written to a terminal", "add `-o FILE`, or a pipe")
    with console.progress() as progress:
        since = None if args.since is None else context.ref(args.since)
        rules = arguments.rule_arguments(args)
        export = context.project.export(
            context.ref(args.ref), format=args.format, since=since, progress=progress, **rules
        )
        if args.deleted is not None:
            _write(args.deleted, (os.fsencode(path) + b"\0" for path in export.deleted))
        size = _write(
            args.output, streams.compressed(export, args.output) if args.format == "tar" else export
        )
    if args.deleted is None and export.deleted:
        gone = text.count(len(export.deleted), "deleted path")
        console.warn(
            f"a tar cannot carry the {gone}",
            console.hint("`--deleted FILE` lists them"),
            kind="deletions_left_out",
            paths=export.deleted,
        )
    if args.json:
        deleted = documents.plain(export.deleted, are_paths=True)
        console.print_json({"id": export.id, "bytes": size, "deleted": deleted, "skipped": export.skipped})
    tell_skipped(console, export.skipped)
    return exits.for_skipped(export.skipped)


def _write(path: str, pieces: Iterable[bytes]) -> int:
    size = 0
    with streams.writing(path) as file:
        for piece in pieces:
            size += file.write(piece)
    return size


def _import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a bundle or a tar; `-` is the standard input")
    arguments.add_annotation_options(parser)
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
        console.print_json(imported)
    else:
        console.print([imported.id], page=False)
    tell_skipped(console, imported.skipped)
    return exits.for_skipped(imported.skipped)


def _remote_arguments(parser: ArgumentParser, ref_help: str) -> None:
    parser.add_argument("ref", metavar="REF", help=ref_help)
    parser.add_argument("url", metavar="URL", help="s3://BUCKET/PREFIX or file:///PATH")
    parser.add_argument(
        "--endpoint", metavar="URL", help="the address of the S3 server (default: $AWS_ENDPOINT_URL)"
    )
    parser.add_argument(
        "--timeout",
        metavar="T",
        type=arguments.duration,
        default="120s",
        help="the time limit for each request (default: 120s)",
    )


def _push_arguments(parser: ArgumentParser) -> None:
    _remote_arguments(parser, "the tree to send")
    parser.add_argument(
        "--tag",
        metavar="NAME",
        help="point this tag of the remote at the tree (default: REF, if that is a tag)",
    )
    arguments.add_tar_option(parser)


def _push(context: Context) -> int:
    args = context.args
    with context.console.progress() as progress:
        pushed = context.project.push(
            context.ref(args.ref),
            args.url,
            tag=args.tag,
            endpoint=args.endpoint,
            timeout=args.timeout.total_seconds(),
            progress=progress,
        )
    return _report(context, "Pushed", pushed)


def _pull_arguments(parser: ArgumentParser) -> None:
    _remote_arguments(parser, "a tag of the remote, or a tree's id")
    arguments.add_annotation_options(parser)
    parser.add_argument("--force", action="store_true", help="move the local tag if it exists")


def _pull(context: Context) -> int:
    args = context.args
    with context.console.progress() as progress:
        pulled = context.project.pull(
            args.ref,
            args.url,
            message=args.message or f"{args.ref} from {args.url}",
            tag=args.tag,
            force=args.force,
            labels=dict(args.label),
            endpoint=args.endpoint,
            timeout=args.timeout.total_seconds(),
            progress=progress,
        )
    return _report(context, "Pulled", pulled)


def _report(context: Context, verb: str, done: Transferred) -> int:
    console = context.console
    if context.args.json:
        console.print_json(done)
    else:
        moved = f"{text.size(done.transferred_bytes)} in {text.count(done.requests, 'request')}"
        name = f" as {done.tag}" if done.tag else ""
        console.notice(f"{verb} {text.count(done.files, 'file')}{name}; moved {moved}")
        console.print([done.id], page=False)
    tell_skipped(console, done.skipped)
    return exits.for_skipped(done.skipped)


COMMANDS = {
    "push": Command(_push, _push_arguments, "snap push @ s3://team/web --tag main"),
    "pull": Command(_pull, _pull_arguments, "snap pull main s3://team/web"),
    "export": Command(_export, _export_arguments, "snap export @ -o before.tar.zst"),
    "import": Command(_import, _import_arguments, "snap import v1.tgz --strip-components 1 --tag v1"),
}
