"""`snapshot`, `tag` and `ignored`."""

import re

from snapstore import ConflictError, Ignored, Remedy
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context, relative_to, require_folder
from snapstore_cli.declarations import command, option, positional, switch
from snapstore_cli.output import text
from snapstore_cli.output.notices import report_stored, tell_skipped, tell_warnings


@command(
    "snap snapshot -m 'before the upgrade' --tag before",
    positional("folder", "[DIR]", "the folder (default: the enclosing project, or `.`)"),
    arguments.ANNOTATIONS,
    switch("--exact", "also keep .git, ignored files, modes, times and hard links"),
    switch("--rehash", "read every file again, even those that seem unchanged"),
    arguments.RULES,
    arguments.NAMESPACE,
)
def snap_snapshot(context: Context) -> int:
    args, console = context.args, context.console
    if args.namespace is not None:
        return _into_namespace(context)
    project = context.project_at(args.folder)
    context.tell_about_folder(project)
    snapshot = project.snapshot(
        message=args.message,
        tag=args.tag,
        labels=dict(args.label),
        exact=args.exact,
        rehash=args.rehash,
        progress=console.progress(),
        **context.rules,
    )
    if not (snapshot.watched or args.exact or console.quiet) and (watcher := project.watcher()).problem:
        console.warn(watcher.problem, hint=watcher.hint or "", kind="watcher_failed")
    if snapshot.files == 0 and not args.exact and project.ignored(**context.rules):
        hint = "`snap ignored` shows which rules; `--no-ignore` or `--include` overrides them"
        console.warn("the ignore rules leave out everything in this folder", hint=hint, kind="all_ignored")
    news = (
        f"Recorded {text.files(snapshot.files, snapshot.bytes)} of {snapshot.project}; "
        f"read {snapshot.read_files:,}, stored {text.size(snapshot.stored_bytes)}"
    )
    console.result(snapshot, [snapshot.id], notice=news if console.is_terminal else "", page=False)
    tell_skipped(console, snapshot.skipped)
    tell_warnings(console, snapshot.warnings)
    context.advise_on_space()
    return exits.for_skipped(snapshot.skipped)


def _into_namespace(context: Context) -> int:
    args, console = context.args, context.console
    if args.exclude or args.include or args.tracked is not None or args.rehash:
        raise context.usage_error("--namespace takes the whole folder, with no ignore rules and no --rehash")
    require_folder(folder := "." if args.folder is None else args.folder)
    space = context.namespace
    assert space is not None
    tree = space.import_folder(
        folder,
        exact=args.exact,
        message=args.message,
        tag=args.tag,
        labels=dict(args.label),
        progress=console.progress(),
    )
    return report_stored(console, space, tree)


@command(
    "snap tag working @~1",
    arguments.STRIP_COMPONENTS,
    positional("name", "[NAME]", "the tag; without it, all tags are listed"),
    positional("ref", "[REF]", "the tree to name (default: @)"),
    switch("-f --force", "move the tag if it exists"),
    option("--expect ID", "move the tag only if it names this tree now; otherwise exit with 3"),
    switch("-d --delete", "delete the tag"),
    arguments.NAMESPACE,
)
def snap_tag(context: Context) -> None:
    args, console = context.args, context.console
    if args.delete and (args.name is None or args.ref is not None):
        raise context.usage_error("`-d` takes exactly one name")
    if args.expect is not None and (args.name is None or args.force or args.delete):
        raise context.usage_error("--expect needs a name, and cannot be combined with --force or --delete")
    if args.name is None:
        tags = context.history.tags()
        lines = (f"{console.paint('yellow', text.short_id(id))}  {name}" for name, id in tags.items())
        console.result({"tags": [{"name": name, "id": id} for name, id in tags.items()]}, lines)
        return
    if args.delete:
        id = context.history.delete_tag(args.name)
    else:
        ref = "@:" if args.ref is None else context.ref(args.ref)
        id = context.history.tag(args.name, ref, force=args.force, expect=_expected(context))
    news = f"{args.name} {'no longer names' if args.delete else 'names'} {text.short_id(id)}"
    console.result({"name": args.name, "id": id}, notice=news)


def _expected(context: Context) -> str | None:
    """A shortened id, as `snap tag` lists it, stands for the tag's present tree if that begins with it."""
    digits: str | None = context.args.expect
    if digits is None:
        return None
    if not re.fullmatch("[0-9a-fA-F]{8,64}", digits):
        raise context.usage_error(f"--expect takes at least 8 digits of a tree's id, not '{digits}'")
    present = context.history.tags().get(context.args.name, "")
    if len(digits) == 64 or present.startswith(digits.lower()):
        return digits if len(digits) == 64 else present
    now = f"names {text.short_id(present)}" if present else "does not exist"
    message = f"the tag {context.args.name} {now}, and {digits} was expected; it was not moved"
    raise ConflictError(
        "tag_moved",
        message,
        Remedy("merge", "joins your tree with the tag's", ("BASE", "OURS", "THEIRS"), {}),
    )


@command(
    "snap ignored build/app.js",
    positional("paths", "[PATH...]", "look only at these paths, and below them"),
    arguments.RULES,
)
def snap_ignored(context: Context) -> None:
    args, console, project = context.args, context.console, context.project
    paths = relative_to(project.folder, args.paths)
    ignored = project.ignored(paths, progress=console.progress(), **context.rules)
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


def _place(item: Ignored) -> str:
    return item.source if item.source == "--exclude" else f"{text.safe(item.source)}:{item.line}:"
