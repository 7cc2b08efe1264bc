"""`remote`: looking after a remote's history."""

from collections.abc import Callable

from snapstore import Remote, RemoteEntry
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, group, option, positional, repeated
from snapstore_cli.output import text
from snapstore_cli.output.console import Palette


def _ls(context: Context, remote: Remote) -> None:
    tags, paint = remote.tags(), context.console.paint
    context.console.result(
        {"tags": [{"name": name, "id": id} for name, id in tags.items()]},
        (f"{paint('yellow', text.short_id(id))}  {text.safe(name)}" for name, id in tags.items()),
        notice="" if tags else "The remote has no tags; `snap remote log` lists its trees",
    )


def _log(context: Context, remote: Remote) -> None:
    entries = remote.log(labels=dict(context.args.label), limit=context.args.limit)
    digits = len(str(entries[0].entry)) if entries else 0
    lines = (_line(entry, digits, context.console.paint) for entry in entries)
    context.console.result({"entries": entries}, lines, notice="" if entries else "No entries")


def _line(entry: RemoteEntry, digits: int, paint: Palette) -> str:
    columns = [
        paint("dim", f"{entry.entry:>{digits}}"),
        paint("yellow", text.short_id(entry.id)),
        f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}",
        paint("dim", f"from {text.short_id(entry.base)}" if entry.base else ""),
        paint("green", f"({text.safe(', '.join(entry.tags))})" if entry.tags else ""),
        text.safe(entry.message),
        paint("dim", text.safe(" ".join(f"{key}={value}" for key, value in entry.labels.items()))),
    ]
    return "  ".join(filter(None, columns))


def _forget(context: Context, remote: Remote) -> None:
    args, console = context.args, context.console
    forgotten = remote.forget(
        args.refs,
        entries=args.entry,
        tags=args.tag,
        dry_run=args.dry_run,
        progress=console.progress(),
        **arguments.retention_rules(args),
    )
    entries, tags = (
        text.count(len(forgotten.entries), "entry", "entries"),
        text.count(len(forgotten.tags), "tag"),
    )
    counted = f"{entries} and {tags}"
    named = [
        *(f"  entry {n}" for n in forgotten.entries),
        *(f"  tag {text.safe(name)}" for name in forgotten.tags),
    ]
    lines = (
        [f"Would forget {counted}", *text.cut_short(named, len(named))]
        if args.dry_run
        else [f"Forgot {counted}"]
    )
    news = "`snap remote gc` deletes what no entry or tag needs" if named and not args.dry_run else ""
    console.result(forgotten, lines, notice=news)


def _gc(context: Context, remote: Remote) -> int:
    args, console = context.args, context.console
    grace = {} if args.grace is None else {"grace": args.grace}
    done = remote.gc(**grace, dry_run=args.dry_run, progress=console.progress())
    left = f"{text.size(done.bytes)} in {text.count(done.packs, 'pack')}"
    lines = [
        f"{'Would free' if args.dry_run else 'Freed'} {text.size(done.freed_bytes)}; the history takes {left}"
    ]
    if done.unfinished_bytes:
        lines.append(
            f"Unfinished pushes hold {text.size(done.unfinished_bytes)}; `--grace 0` deletes that now"
        )
    if not done.complete:
        lines = [
            "Pushes or another gc kept getting in the way, so forgotten content may be left; run it again"
        ]
    console.result(done, lines)
    return exits.DONE if done.complete else exits.INCOMPLETE


_ACTIONS: dict[str, tuple[Callable[[Context, Remote], int | None], str]] = {
    "ls": (_ls, ""),
    "log": (_log, "label limit"),
    "forget": (_forget, "refs entry tag keep_last older_than max_size label dry_run"),
    "gc": (_gc, "grace dry_run"),
}


@command(
    "snap remote forget s3://team/web --older-than 30d",
    choice(
        "action",
        _ACTIONS,
        "ls lists the tags, log the pushes; forget drops them, and gc deletes their content",
    ),
    arguments.REMOTE,
    positional("refs", "[REF...]", "what to forget: a tree's id, or @N for one entry", default=[]),
    repeated("--label K=V", "list or forget only the entries with this label"),
    option("-n --limit N", "list only the newest N entries"),
    group(
        "options of `remote forget`; an entry is dropped only if it meets every rule given",
        repeated("--entry N", "drop the entry with this number"),
        repeated("--tag NAME", "delete this tag"),
        arguments.RETENTION,
    ),
    option("--grace AGE", "how long `gc` spares what an unfinished push has sent (default: 1d)"),
    arguments.DRY_RUN,
)
def snap_remote(context: Context) -> int | None:
    args = context.args
    act, own = _ACTIONS[args.action]
    for name in (name for _, names in _ACTIONS.values() for name in names.split() if name not in own.split()):
        if not ((value := getattr(args, name)) is None or value is False or value == []):
            what = "REF" if name == "refs" else f"--{name.replace('_', '-')}"
            raise context.usage_error(f"`remote {args.action}` takes no {what}")
    return act(
        context, context.store.remote(args.url, endpoint=args.endpoint, timeout=args.timeout.total_seconds())
    )
