"""`snapshot`, `tag` and `ignored`."""

from argparse import ArgumentParser

from snapstore import Ignored
from snapstore_cli import arguments, exits
from snapstore_cli.context import Command, Context, relative_to
from snapstore_cli.output import text
from snapstore_cli.output.notices import tell_skipped, tell_warnings


def _snapshot_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", help="the folder (default: the enclosing project, or `.`)"
    )
    arguments.add_annotation_options(parser)
    parser.add_argument(
        "--rehash", action="store_true", help="read every file again, even those that seem unchanged"
    )
    arguments.add_rule_options(parser)


def _snapshot(context: Context) -> int:
    args, console = context.args, context.console
    project = context.project if args.folder is None else context.project_at(args.folder)
    context.tell_about_folder(project)
    rules = arguments.rule_arguments(args)
    with console.progress() as progress:
        snapshot = project.snapshot(
            message=args.message,
            tag=args.tag,
            labels=dict(args.label),
            rehash=args.rehash,
            progress=progress,
            **rules,
        )
    if not snapshot.watched and not console.quiet and (watcher := project.watcher()).problem:
        console.warn(text.safe(watcher.problem), console.hint(watcher.hint or ""), kind="watcher_failed")
    if snapshot.files == 0 and project.ignored(**rules):
        hint = console.hint("`snap ignored` shows which rules; `--no-ignore` or `--include` overrides them")
        console.warn("the ignore rules leave out everything in this folder", hint, kind="all_ignored")
    if args.json:
        console.print_json(snapshot)
    else:
        if console.is_terminal:
            console.notice(
                f"Recorded {text.count(snapshot.files, 'file')} ({text.size(snapshot.bytes)}) of "
                f"{text.safe(snapshot.project)}; read {snapshot.read_files:,}, "
                f"stored {text.size(snapshot.stored_bytes)}"
            )
        console.print([snapshot.id], page=False)
    tell_skipped(console, snapshot.skipped)
    tell_warnings(console, snapshot.warnings)
    context.advise_on_space()
    return exits.for_skipped(snapshot.skipped)


def _tag_arguments(parser: ArgumentParser) -> None:
    arguments.add_tar_option(parser)
    parser.add_argument("name", metavar="NAME", nargs="?", help="the tag; without it, all tags are listed")
    parser.add_argument("ref", metavar="REF", nargs="?", help="the tree to name (default: @)")
    parser.add_argument("-f", "--force", action="store_true", help="move the tag if it exists")
    parser.add_argument("-d", "--delete", action="store_true", help="delete the tag")


def _tag(context: Context) -> int:
    args, console = context.args, context.console
    if args.delete and (args.name is None or args.ref is not None):
        raise arguments.usage_error("tag", "`-d` takes exactly one name")
    if args.name is None:
        tags = context.project.tags()
        if args.json:
            console.print_json({"tags": [{"name": name, "id": id} for name, id in tags.items()]})
        else:
            console.print(
                f"{console.paint('yellow', text.short_id(id))}  {name}" for name, id in tags.items()
            )
        return exits.DONE
    if args.delete:
        id = context.project.delete_tag(args.name)
    else:
        id = context.project.tag(
            args.name, "@:" if args.ref is None else context.ref(args.ref), force=args.force
        )
    if args.json:
        console.print_json({"name": args.name, "id": id})
    else:
        console.notice(f"{args.name} {'no longer names' if args.delete else 'names'} {text.short_id(id)}")
    return exits.DONE


def _ignored_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="*", help="look only at these paths, and below them")
    arguments.add_rule_options(parser)


def _ignored(context: Context) -> int:
    args, console, project = context.args, context.console, context.project
    paths = relative_to(project.folder, args.paths)
    with console.progress() as progress:
        ignored = project.ignored(paths, progress=progress, **arguments.rule_arguments(args))
    if args.json:
        console.print_json({"ignored": ignored})
    elif ignored:
        names = [text.safe(item.path) + ("/" if item.is_folder else "") for item in ignored]
        column = min(max(map(text.width, names)), 60)
        console.print(
            f"{text.padded(name, column)}   {console.paint('dim', _place(item))} {text.safe(item.pattern)}"
            for name, item in zip(names, ignored, strict=True)
        )
    else:
        console.notice("Nothing there is ignored")
    return exits.DONE


def _place(item: Ignored) -> str:
    return item.source if item.source == "--exclude" else f"{text.safe(item.source)}:{item.line}:"


COMMANDS = {
    "snapshot": Command(_snapshot, _snapshot_arguments, "snap snapshot -m 'before the upgrade' --tag before"),
    "tag": Command(_tag, _tag_arguments, "snap tag working @~1"),
    "ignored": Command(_ignored, _ignored_arguments, "snap ignored build/app.js"),
}
