"""`namespaces`."""

from snapstore_cli.context import Context
from snapstore_cli.declarations import command, option, positional
from snapstore_cli.output import documents, text


@command(
    "snap namespaces tenant/",
    positional("prefix", "[PREFIX]", "list only the names that begin with this"),
    option("-d --delete NAME", "delete that namespace, with its whole log and all its tags"),
)
def snap_namespaces(context: Context) -> None:
    args, console = context.args, context.console
    if args.delete is not None:
        if args.prefix is not None:
            raise context.usage_error("`--delete` takes exactly one name")
        _delete(context, args.delete)
        return
    listed: list[documents.Document] = []
    rows = [["NAME", "LATEST", "TIME", "TAGS"]]
    for space in context.store.namespaces(args.prefix or ""):
        latest, tags = next(iter(space.log(limit=1)), None), len(space.tags())
        listed.append({"name": space.name, "latest": latest, "tags": tags})
        state = (text.short_id(latest.id), text.time(latest.time)) if latest else ("", "")
        rows.append([space.name, *state, f"{tags:,}"])
    if_empty = f"No namespace begins with {args.prefix}" if args.prefix else "The store has no namespaces"
    console.result(
        {"namespaces": listed}, text.columns(rows) if listed else (), notice="" if listed else if_empty
    )


def _delete(context: Context, name: str) -> None:
    space = context.store.namespace(name)
    context.require_namespace(name)
    space.delete()
    context.console.result(
        {"deleted": name}, notice=f"Deleted the namespace {name}; `snap gc` frees its space"
    )
