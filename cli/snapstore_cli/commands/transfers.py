"""`export`, `import`, `push` and `pull`."""

import os

from snapstore import InputError, Transferred
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, one_of, option, positional, repeated, switch
from snapstore_cli.output import documents, streams, text
from snapstore_cli.output.notices import report_skipped, report_stored


@command(
    "snap export @ -o before.tar.zst",
    positional("ref", "REF", "the tree to write"),
    choice(
        "--format",
        ("tar", "bundle"),
        "the kind of archive (default: tar, unless FILE ends in .bundle)",
        type=str.lower,
    ),
    option("--since REF", "write only what differs from this tree"),
    option("--deleted FILE", "with --since: write the deleted paths to FILE, separated by NUL"),
    option("-o --output FILE", "the file to write (default: the standard output)", default="-"),
    arguments.STRIP_COMPONENTS,
    arguments.RULES,
    arguments.NAMESPACE,
)
def snap_export(context: Context) -> int:
    args, console = context.args, context.console
    to_stdout, ending = args.output == "-", os.path.splitext(args.output)[1].lower()
    if ending == ".zip" and args.format is None:
        raise context.usage_error("export writes no zip file; give the file an ending such as .tar or .tgz")
    args.format = args.format or ("bundle" if ending == ".bundle" else "tar")
    if args.deleted is not None and (args.since is None or args.format == "bundle"):
        raise context.usage_error("--deleted needs --since, and works only for a tar")
    if (to_stdout and args.json) or (args.deleted == "-" and (to_stdout or args.json)):
        raise context.usage_error("only one thing can go to the standard output; add `-o FILE`")
    if args.deleted is not None and os.path.abspath(args.deleted) == os.path.abspath(args.output):
        raise context.usage_error("--deleted and -o name the same file")
    if to_stdout and console.is_terminal:
        raise InputError("usage", "an archive is not written to a terminal", "add `-o FILE`, or a pipe")
    since = None if args.since is None else context.ref(args.since)
    export = context.history.export(
        context.ref(args.ref), format=args.format, since=since, progress=console.progress(), **context.rules
    )
    if args.deleted is not None:
        streams.write_pieces(args.deleted, (os.fsencode(path) + b"\0" for path in export.deleted))
    size = streams.write_pieces(args.output, export, compress=args.format == "tar")
    if left_out := export.deleted if args.deleted is None else ():
        message = f"a tar cannot carry the {text.count(len(left_out), 'deleted path')}"
        console.warn(message, hint="`--deleted FILE` lists them", kind="deletions_left_out", paths=left_out)
    if args.json:
        deleted = documents.plain(export.deleted, are_paths=True)
        console.print_json({"id": export.id, "bytes": size, "deleted": deleted, "skipped": export.skipped})
    return report_skipped(console, export.skipped) or (exits.INCOMPLETE if left_out else exits.DONE)


@command(
    "snap import v1.tgz --strip-components 1 --tag v1",
    positional("file", "FILE", "a bundle or a tar; `-` is the standard input"),
    switch("--exact", "also keep .git, modes, times and hard links"),
    arguments.ANNOTATIONS,
    arguments.STRIP_COMPONENTS,
    arguments.NAMESPACE,
)
def snap_import(context: Context) -> int:
    args, console = context.args, context.console
    if space := context.namespace:
        tree = space.import_tar(
            streams.reading(args.file),
            exact=args.exact,
            allow_bundle=True,
            strip_components=args.strip_components,
            message=args.message,
            tag=args.tag,
            labels=dict(args.label),
            progress=console.progress(),
        )
        return report_stored(console, space, tree)
    imported = context.project.import_tree(
        streams.reading(args.file),
        exact=args.exact,
        strip_components=args.strip_components,
        message=args.message,
        tag=args.tag,
        labels=dict(args.label),
        progress=console.progress(),
    )
    console.result(imported, [imported.id], page=False)
    return report_skipped(console, imported.skipped)


@command(
    "snap push @ s3://team/web --tag main",
    positional("ref", "REF", "the tree to send"),
    arguments.REMOTE,
    option("--tag NAME", "point this tag of the remote at the tree (default: REF, if that is a tag)"),
    one_of(
        option(
            "--expect ID", "move the tag only from this tree (default: the one last pulled or pushed here)"
        ),
        switch("--force", "move the tag whatever it names now"),
    ),
    option("-m --message TEXT", "a note for the remote's log (default: the tree's own)", default=""),
    repeated("--label K=V", "attach a further label"),
    option("--base REF", "the tree that it was made from (default: the tag's, or as the log says)"),
    arguments.STRIP_COMPONENTS,
    arguments.NAMESPACE,
)
def snap_push(context: Context) -> int:
    args = context.args
    pushed = context.history.push(
        context.ref(args.ref),
        args.url,
        tag=args.tag,
        expect=args.expect,
        force=args.force,
        message=args.message,
        labels=dict(args.label),
        base=None if args.base is None else context.ref(args.base),
        endpoint=args.endpoint,
        timeout=args.timeout.total_seconds(),
        progress=context.console.progress(),
    )
    return _report(context, "Pushed", pushed)


@command(
    "snap pull main s3://team/web",
    positional("ref", "REF", "a tag of the remote, a tree's id or @N; add :PATH for one folder or file"),
    arguments.REMOTE,
    arguments.ANNOTATIONS,
    switch("--force", "move the local tag if it exists"),
    arguments.NAMESPACE,
)
def snap_pull(context: Context) -> int:
    args = context.args
    pulled = context.history.pull(
        args.ref,
        args.url,
        message=args.message,
        tag=args.tag,
        force=args.force,
        labels=dict(args.label),
        endpoint=args.endpoint,
        timeout=args.timeout.total_seconds(),
        progress=context.console.progress(),
    )
    return _report(context, "Pulled", pulled)


def _report(context: Context, verb: str, done: Transferred) -> int:
    console = context.console
    moved = f"{text.size(done.transferred_bytes)} in {text.count(done.requests, 'request')}"
    name = f" as {done.tag}" if done.tag else ""
    console.result(
        done, [done.id], notice=f"{verb} {text.count(done.files, 'file')}{name}; moved {moved}", page=False
    )
    return report_skipped(console, done.skipped)
