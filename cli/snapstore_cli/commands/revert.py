"""`revert` and `rewind`."""

from collections.abc import Callable
from functools import partial

from snapstore import InputError, LogEntry, Reverted
from snapstore_cli.context import Context, relative_to
from snapstore_cli.declarations import PATHS, command, option, positional
from snapstore_cli.hooks import failures, gaps
from snapstore_cli.output import notices, text
from snapstore_cli.writing import writes
from snapstore_cli.writing.writes import ThreeWayWrite

_MOST_TURNS_LISTED = 10


@command(
    "snap revert @12",
    positional("ref", "REF", "a snapshot or a checkpoint, such as @12"),
    writes.ANSWERS,
    writes.merge_options(by_default=True),
    tail=PATHS,
)
def snap_revert(context: Context) -> int:
    context.mention_interruption = False
    return _take_back(context, partial(context.project.revert, context.args.ref))


@command(
    "snap rewind --turns 2",
    option("--turns N", "how many turns to take back (default: 1)", default=1),
    option(
        "--conversation ID",
        "the conversation's id, or the start of it (default: the last one that changed a file)",
    ),
    writes.ANSWERS,
    writes.merge_options(by_default=True),
    tail=PATHS,
)
def snap_rewind(context: Context) -> int:
    args, context.mention_interruption = context.args, False
    failures.tell_new(context.console)
    if context.store.find_run() is not None:
        message = "this is a run's workspace, in which an agent's turns get no checkpoints"
        raise InputError("usage", message, "`snap review` or `snap apply -p` takes only a part of its work")
    gaps.prepare_rewind(context)
    rewind = partial(context.project.rewind, turns=args.turns, conversation=args.conversation)
    return _take_back(context, rewind)


def _take_back(context: Context, write: Callable[..., Reverted]) -> int:
    context.name_project_elsewhere()
    args, paths = context.args, relative_to(context.project.folder, context.tail)
    call = partial(write, paths=paths, merge=args.merge, on_conflict=args.on_conflict)
    return _TakeBack(context, call).carry_out()


class _TakeBack(ThreeWayWrite[Reverted]):
    def pinned(self, planned: Reverted) -> dict[str, object]:
        return {"expect": planned.result}

    def report(self, outcome: Reverted, warned: tuple[str, ...]) -> int:
        console, code = self.console, super().report(outcome, warned)
        notices.tell_left_behind(console, outcome.ignored)
        if outcome.restore_point is not None:
            console.advise(f"`snap undo` reverses this {self.command}")
        elif self.command == "rewind" and not outcome.entries:
            done = "that has been taken back already; " if outcome.complete else ""
            further = f"`snap rewind --turns {self.args.turns + 1}` goes one turn further"
            console.advise(done + further)
        return code

    def heading(self, outcome: Reverted) -> list[str]:
        turns: dict[tuple[str | None, ...], list[LogEntry]] = {}
        for entry in outcome.entries:
            turns.setdefault(tuple(map(entry.labels.get, ("conversation", "turn"))), []).append(entry)
        lines = [_heading(entries, self.command) for entries in turns.values()]
        if (more := len(lines) - _MOST_TURNS_LISTED) > 0:
            lines[_MOST_TURNS_LISTED:] = [f"and {text.count(more, 'earlier turn')}"]
        return lines


def _heading(entries: list[LogEntry], command: str) -> str:
    last, first = entries[0], entries[-1]
    numbers = f"@{last.entry}" if first is last else f"@{first.entry} to @{last.entry}"
    about = text.safe((command == "rewind" and last.prompt) or last.message)
    return f"Taking back {numbers}, of {text.time(first.time)}{about and ': '}{about}"
