"""`revert` and `rewind`."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial

from snapstore import InputError, LogEntry, Reverted
from snapstore_cli import arguments, documents, exits, notices, prompts, review, text
from snapstore_cli.context import Command, Context, relative_to
from snapstore_cli.hooks import failures

_MOST_TURNS_LISTED = 10


def _shared_arguments(parser: ArgumentParser) -> None:
    arguments.add_answer_options(parser)
    arguments.add_merge_options(parser, by_default=True)


def _revert_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help="a snapshot or a checkpoint, such as @12")
    _shared_arguments(parser)


def _rewind_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--turns",
        metavar="N",
        type=arguments.natural,
        default=1,
        help="how many turns to take back (default: 1)",
    )
    parser.add_argument(
        "--conversation",
        metavar="ID",
        help="the conversation's id, or the start of it (default: the last one that changed a file)",
    )
    _shared_arguments(parser)


def _revert(context: Context) -> int:
    context.mention_interruption = False
    return _take_back(context, partial(context.project.revert, context.args.ref), "revert")


def _rewind(context: Context) -> int:
    args, context.mention_interruption = context.args, False
    failures.tell_new(context.console)
    if context.store.find_run() is not None:
        message = "this is a run's workspace, in which an agent's turns get no checkpoints"
        raise InputError("usage", message, "`snap review` or `snap apply -p` takes only a part of its work")
    rewind = partial(context.project.rewind, turns=args.turns, conversation=args.conversation)
    return _take_back(context, rewind, "rewind")


def _take_back(context: Context, write: Callable[..., Reverted], command: str) -> int:
    args, console = context.args, context.console
    context.name_project_elsewhere()
    paths = relative_to(context.project.folder, context.tail)

    def call(*, dry_run: bool, expect: str | None = None) -> Reverted:
        with console.progress() as progress:
            options = {"paths": paths, "merge": args.merge, "on_conflict": args.on_conflict}
            return write(**options, expect=expect, dry_run=dry_run, progress=progress)

    must_ask = not (args.yes or args.dry_run)
    outcome = call(dry_run=args.dry_run or must_ask)
    warned: tuple[str, ...] = ()
    if must_ask and (outcome.applied or outcome.merged):
        prompts.require_terminal(command)
        console.tell(*_headings(outcome, command), *review.written_lines(outcome, console.paint_notice))
        notices.tell_warnings(console, warned := outcome.warnings)
        if not prompts.confirm(console, "Make these changes to the project?"):
            if args.json:
                console.print_json({**documents.document(outcome), "applied": [], "merged": []})
            console.notice("Nothing was changed")
            return exits.DONE
        outcome = call(dry_run=False, expect=outcome.result)
    elif not (args.json or console.quiet):
        console.notice(*_headings(outcome, command))
        console.print(review.written_lines(outcome, console.paint), page=args.dry_run)
    code = review.report(
        console, outcome, "Would take back" if args.dry_run else "Took back", as_json=args.json, warned=warned
    )
    notices.tell_left_behind(console, outcome.ignored)
    if outcome.restore_point is not None:
        console.notice(console.hint(f"`snap undo --last` reverses this {command}"))
    elif command == "rewind" and not outcome.entries:
        done = "that has been taken back already; " if outcome.complete else ""
        console.notice(console.hint(f"{done}`snap rewind --turns {args.turns + 1}` goes one turn further"))
    return code if outcome.complete else exits.INCOMPLETE


def _headings(outcome: Reverted, command: str) -> list[str]:
    turns: dict[tuple[str, str], list[LogEntry]] = {}
    for entry in outcome.entries:
        turns.setdefault((entry.labels.get("conversation", ""), entry.labels.get("turn", "")), []).append(
            entry
        )
    lines = [_heading(entries, command) for entries in turns.values()]
    if len(lines) > _MOST_TURNS_LISTED:
        lines[_MOST_TURNS_LISTED:] = [f"and {text.count(len(lines) - _MOST_TURNS_LISTED, 'earlier turn')}"]
    return lines


def _heading(entries: list[LogEntry], command: str) -> str:
    last, first = entries[0], entries[-1]
    numbers = f"@{last.entry}" if first is last else f"@{first.entry} to @{last.entry}"
    about = text.safe((command == "rewind" and last.prompt) or last.message)
    return f"Taking back {numbers}, of {first.time.astimezone():%Y-%m-%d %H:%M}" + (
        f": {about}" if about else ""
    )


COMMANDS = {
    "revert": Command(_revert, _revert_arguments, "snap revert @12", tail="[-- PATH...]"),
    "rewind": Command(_rewind, _rewind_arguments, "snap rewind --turns 2", tail="[-- PATH...]"),
}
