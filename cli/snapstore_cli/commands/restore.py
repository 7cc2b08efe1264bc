"""`restore`."""

import os
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from snapstore_cli import arguments, diff_view, documents, exits, prompts, review, text
from snapstore_cli.context import Command, Context, relative_to, relative_to_any, require_folder
from snapstore_cli.notices import tell_left_behind, tell_skipped, tell_warnings


def _restore_arguments(parser: ArgumentParser) -> None:
    arguments.add_tar_option(parser)
    parser.add_argument("ref", metavar="REF", help="the tree to go back to")
    parser.add_argument("--to", metavar="DIR", help="the existing folder to change (default: the project's)")
    arguments.add_answer_options(parser)
    arguments.add_rule_options(parser)


def _restore(context: Context) -> int:
    args, console = context.args, context.console
    context.mention_interruption = False
    project = context.project
    if args.to is not None:
        require_folder(args.to)
    else:
        context.name_project_elsewhere()
    folder = project.folder if args.to is None else Path(args.to).resolve()
    paths = (
        [relative_to_any([folder], path) for path in context.tail]
        if args.to
        else relative_to(folder, context.tail)
    )
    restore = partial(project.restore, to=args.to, paths=paths, **arguments.rule_arguments(args))
    must_ask = not (args.yes or args.dry_run)
    with console.progress() as progress:
        outcome = restore(context.ref(args.ref), dry_run=args.dry_run or must_ask, progress=progress)
    written, warned = not (args.dry_run or must_ask), outcome.warnings
    if must_ask and outcome.changes:
        prompts.require_terminal("restore")
        review.list_changes(console, diff_view.to_list(outcome.changes, console), {})
        tell_warnings(console, warned)
        if not prompts.confirm(console, f"Make these changes to {text.safe(str(folder))}?"):
            if args.json:
                console.print_json({**documents.document(outcome), "changes": []})
            console.notice("Nothing was changed")
            return exits.DONE
        with console.progress() as progress:
            listed_ref = _pinned(context, args.ref, outcome.id)
            outcome, written = restore(listed_ref, expect=outcome.previous, progress=progress), True
        tell_warnings(console, (line for line in outcome.warnings if line not in warned))
    else:
        if not args.json:
            console.print(
                diff_view.short_list(diff_view.to_list(outcome.changes, console), console.paint, {})
            )
        tell_warnings(console, warned)
    if args.json:
        console.print_json(outcome)
    tell_skipped(console, outcome.skipped)
    tell_left_behind(console, outcome.ignored)
    if written and outcome.changes:
        back = f"snap restore {text.short_id(outcome.previous)}" + (f" --to {args.to}" if args.to else "")
        console.notice(f"Restored {text.short_id(outcome.id)}; `{text.safe(back)}` takes that back")
    return exits.for_skipped(outcome.skipped)


def _pinned(context: Context, ref: str, listed_id: str) -> str:
    """While the question waited, a new snapshot may have moved `@`."""
    if os.path.lexists(ref.partition(":")[0]):
        return ref if os.path.isdir(ref) else listed_id
    return ref if context.project.resolve(ref) == listed_id else listed_id


COMMANDS = {
    "restore": Command(_restore, _restore_arguments, "snap restore @~1 -- src/main.py", tail="[-- PATH...]"),
}
