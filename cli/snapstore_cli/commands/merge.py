"""`merge`."""

from snapstore import ConflictError
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, positional
from snapstore_cli.output import documents, notices, text


@command(
    "snap merge base mine yours --tag merged",
    positional("base", "BASE", "the stored tree that both sides started from"),
    positional("ours", "OURS", "the tree to bring the changes into"),
    positional("theirs", "THEIRS", "the tree whose changes since BASE are brought in"),
    choice(
        "--on-conflict",
        ("fail", "skip", "markers"),
        "store nothing (the default), keep our version of such a file, or mark its conflicting lines",
        default="fail",
    ),
    arguments.ANNOTATIONS,
    arguments.NAMESPACE,
)
def snap_merge(context: Context) -> int:
    args, console = context.args, context.console
    context.look_for_workspace()
    try:
        merged = context.history.merge(
            *map(context.stored_tree, (args.base, args.ours, args.theirs)),
            markers=args.on_conflict == "markers",
            must_be_clean=args.on_conflict == "fail",
            message=args.message,
            tag=args.tag,
            labels=dict(args.label),
            progress=console.progress(),
        )
    except ConflictError as error:
        console.result({"id": None, "merged": [], "conflicts": error.conflicts, "complete": False})
        hint = "`--on-conflict markers` marks the lines, and `--on-conflict skip` keeps our version"
        worded = ConflictError(error.kind, error.message, hint, outcome=error.outcome)
        return notices.report_error(console, worded, as_json=False)
    id, conflicts = merged.tree.id, merged.conflicts
    paths = documents.plain(merged.merged, are_paths=True)
    document = {"id": id, "merged": paths, "conflicts": conflicts, "complete": not conflicts}
    console.result(document, [id], page=False)
    if conflicts:
        console.warn(
            f"the tree has {text.count(len(conflicts), 'conflict')}", *notices.conflict_table(conflicts)
        )
    return exits.INCOMPLETE if conflicts else exits.DONE
