"""`du`, `forget`, `gc` and `verify`: looking after the store."""

from collections.abc import Iterator

from snapstore import (
    Affected,
    Forgotten,
    NamespaceUsage,
    Notice,
    Project,
    ProjectUsage,
    RunUsage,
    Usage,
    Verified,
)
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, group, one_of, option, positional, repeated, switch
from snapstore_cli.output import documents, notices, text
from snapstore_cli.output.console import Palette

_MOST_RUNS_SHOWN = 10
_MOST_AFFECTED_SHOWN = 20
_MOST_NAMESPACES_SHOWN = 20


@command("snap du")
def snap_du(context: Context) -> None:
    console = context.console
    usage = context.store.du(progress=console.progress())
    console.result(usage, _usage_lines(usage, str(context.store.path), console.paint))


def _usage_lines(usage: Usage, store: str, paint: Palette) -> Iterator[str]:
    yield paint("bold", _sized(usage.total_bytes, text.safe(store)))
    yield _sized(usage.pack_bytes, "  packs")
    yield _sized(usage.database_bytes, "  database")
    yield _sized(usage.workspace_bytes, "  workspaces")
    if usage.layer_bytes:
        yield _sized(usage.layer_bytes, "    the layers that they share")
    if usage.home_bytes:
        yield _sized(usage.home_bytes, "  home folders of runs")
    if usage.log_bytes:
        yield _sized(usage.log_bytes, "  logs of runs")
    yield _sized(usage.reclaimable_bytes, "  of which `snap gc` would free")
    for project in sorted(usage.projects, key=lambda item: item.bytes, reverse=True):
        yield ""
        entries = text.count(project.entries, "log entry", "log entries")
        yield paint("bold", _sized(project.bytes, text.safe(project.project))) + f"  ({entries})"
        yield from _project_lines(project)
    if usage.namespaces:
        yield ""
        yield paint("bold", text.count(len(usage.namespaces), "namespace"))
        largest_first = sorted(usage.namespaces, key=lambda item: item.bytes, reverse=True)
        yield from text.cut_short(
            map(_namespace_line, largest_first), len(largest_first), _MOST_NAMESPACES_SHOWN
        )


def _namespace_line(usage: NamespaceUsage) -> str:
    entries = text.count(usage.entries, "log entry", "log entries")
    return _sized(usage.bytes, f"{text.safe(usage.namespace)}  ({entries})")


def _project_lines(project: ProjectUsage) -> Iterator[str]:
    def total(run: RunUsage) -> int:
        return run.changed_bytes + run.workspace_bytes + run.home_bytes + run.log_bytes

    runs = sorted(filter(total, project.runs), key=total, reverse=True)
    for run in runs[:_MOST_RUNS_SHOWN]:
        yield _sized(run.changed_bytes, f"  changes of run {run.run}")
        if run.workspace_bytes:
            yield _sized(run.workspace_bytes, f"  workspace of run {run.run}")
        if run.home_bytes:
            yield _sized(run.home_bytes, f"  home folder of run {run.run}")
        if run.log_bytes:
            yield _sized(run.log_bytes, f"  log of run {run.run}")
    if rest := runs[_MOST_RUNS_SHOWN:]:
        yield _sized(sum(map(total, rest)), f"  {text.count(len(rest), 'other run')}")
    if project.idle_workspaces:
        yield _sized(
            project.idle_workspace_bytes, f"  {text.count(project.idle_workspaces, 'idle workspace')}"
        )


def _sized(size: int, what: str) -> str:
    return f"{text.size(size):>10}  {what}"


@command(
    "snap forget --keep-last 100 --older-than 30d",
    positional("refs", "[REF...]", "what to drop: a snapshot, a tree's id or a run's name"),
    repeated("--entry N", "drop the log entry with this number"),
    group(
        "dropping by rule; an entry is dropped only if it meets every rule given",
        arguments.RETENTION,
        repeated("--label K=V", "drop only entries with this label"),
    ),
    arguments.DRY_RUN,
    one_of(
        arguments.NAMESPACE,
        option("--prefix NAME", "apply the rules to the namespace NAME and to each below it"),
        switch("--everywhere", "apply the rules to each project and each namespace of the store"),
    ),
)
def snap_forget(context: Context) -> None:
    args, console = context.args, context.console
    if args.everywhere or args.prefix is not None:
        _forget_in_many(context)
        return
    if context.namespace:
        context.require_namespace(context.namespace.name)
    forgotten = context.history.forget(
        args.refs,
        entries=args.entry,
        dry_run=args.dry_run,
        progress=console.progress(),
        **arguments.retention_rules(args),
    )
    lines = [f"{'Would forget' if args.dry_run else 'Forgot'} {_counted([forgotten])}"]
    if args.dry_run:
        named = [*(f"  entry {n}" for n in forgotten.entries), *(f"  run {name}" for name in forgotten.runs)]
        lines += text.cut_short(named, len(named))
    console.result(forgotten, lines)
    if forgotten.released_bytes and not args.json:
        console.notice(f"After that, `snap gc` frees up to {text.size(forgotten.released_bytes)}")


def _forget_in_many(context: Context) -> None:
    args, console = context.args, context.console
    if args.refs or args.entry or args.project is not None:
        raise context.usage_error(
            "--everywhere and --prefix take only rules, and no REF, --entry or --project"
        )
    outcomes = context.store.forget(
        prefix=args.prefix,
        dry_run=args.dry_run,
        progress=console.progress(),
        **arguments.retention_rules(args),
    )
    listed: dict[str, list[documents.Document]] = {"project": [], "namespace": []}
    rows = []
    for history, lost in outcomes:
        kind = "project" if isinstance(history, Project) else "namespace"
        listed[kind].append({kind: history.name, **documents.document(lost)})
        if lost.entries or lost.runs:
            rows.append(f"  {kind} {text.safe(history.name)}: {_counted([lost])}")
    where = " and ".join(text.count(len(each), kind) for kind, each in listed.items())
    heading = f"{'Would forget' if args.dry_run else 'Forgot'} {_counted([lost for _, lost in outcomes])}"
    document = {f"{kind}s": each for kind, each in listed.items()}
    console.result(document, [f"{heading}, in {where}", *text.cut_short(rows, len(rows))])
    if (released := sum(lost.released_bytes for _, lost in outcomes)) and not args.json:
        console.notice(f"After that, `snap gc` frees up to {text.size(released)}")


def _counted(forgotten: list[Forgotten]) -> str:
    entries = text.count(sum(len(each.entries) for each in forgotten), "log entry", "log entries")
    return f"{entries} and {text.count(sum(len(each.runs) for each in forgotten), 'run')}"


@command(
    "snap gc --dry-run",
    arguments.DRY_RUN,
    repeated(
        "--accept REASON",
        "lost_history: go ahead after a repair that may have lost history, and delete its content",
        choices=["lost_history"],
    ),
)
def snap_gc(context: Context) -> int:
    args, console = context.args, context.console
    collected = context.store.gc(dry_run=args.dry_run, accept=args.accept, progress=console.progress())
    notices.tell_notices(console, [Notice("cleanup_failed", (), failure) for failure in collected.failures])
    counts = {"tree": collected.trees, "blob": collected.blobs, "idle workspace": collected.workspaces}
    what = ", ".join(text.count(number, noun) for noun, number in counts.items())
    verb = "Would free about" if args.dry_run else "Freed"
    lines = [f"{verb} {text.size(collected.freed_bytes)}: {what}"]
    if collected.postponed_packs:
        packs = text.count(collected.postponed_packs, "pack")
        lines.append(
            f"The disk had no room to rewrite {packs}; with more room, `snap gc` makes the store smaller"
        )
    console.result(collected, lines)
    return exits.INCOMPLETE if collected.failures else exits.DONE


@command("snap verify --repair", switch("--repair", "rebuild the database, and drop content that is damaged"))
def snap_verify(context: Context) -> int:
    args, console = context.args, context.console
    verified = context.store.verify(repair=args.repair, progress=console.progress())
    console.result(verified, _verified_lines(verified))
    hint = ""
    if verified.problems and not verified.repaired:
        hint = "`snap verify --repair` rebuilds what it can; snapshotting the same files restores the rest"
    elif verified.may_lack_history:
        hint = "check `snap log` and `snap ps`; `snap gc --accept lost_history` then accepts the loss"
    elif verified.affected:
        hint = "snapshot a folder that has those files, or `snap forget` what they belong to"
    if hint:
        console.tell(console.hint(hint))
    return exits.DONE if verified.ok else exits.DAMAGED


def _verified_lines(verified: Verified) -> Iterator[str]:
    checked = f"Checked {text.count(verified.trees, 'tree')} and {text.count(verified.blobs, 'blob')}"
    outcome = "all is whole now" if verified.problems else "all is whole"
    if not verified.ok:
        outcome = "some history may be lost" if verified.may_lack_history else "the store is damaged"
    yield f"{checked}: {outcome}"
    is_mended = verified.repaired and not verified.may_lack_history
    problems = (f"  {'repaired: ' if is_mended else ''}{text.safe(each)}" for each in verified.problems)
    yield from text.cut_short(problems, len(verified.problems))
    yield from text.cut_short(map(_loss, verified.affected), len(verified.affected), _MOST_AFFECTED_SHOWN)


def _loss(item: Affected) -> str:
    id = f" ({text.short_id(item.id)})" if item.id else ""
    return text.safe(f"  {item.what}{id} of {item.project} has lost: ") + notices.in_a_line(item.paths)
