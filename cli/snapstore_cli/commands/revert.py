"""`revert` and `rewind`."""

import shlex
from collections.abc import Callable
from functools import partial

from snapstore import ConflictError, InputError, LogEntry, Reverted
from snapstore_cli.context import Context, relative_to
from snapstore_cli.declarations import PATHS, command, option, positional
from snapstore_cli.hooks import failures, gaps
from snapstore_cli.output import checkpoints, notices, prompts, text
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
    option("--turns N", "how many turns to take back, of those not yet rewound (default: 1)", default=1),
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
    take_back = _TakeBack(context, partial(write, paths=paths, merge=args.merge))
    try:
        return take_back.carry_out()
    except _StoppedError as stopped:
        return take_back.decline(stopped.planned)


class _StoppedError(Exception):
    """The user's answer to a question."""

    def __init__(self, planned: Reverted) -> None:
        self.planned = planned


class _TakeBack(ThreeWayWrite[Reverted]):
    def attempt(self, **options: object) -> Reverted:
        while True:
            try:
                answers = {"accept": self.args.accept, "on_conflict": self.args.on_conflict}
                return self.call(progress=self.console.progress(), **answers, **options)
            except ConflictError as error:
                if not (self._ask_about_authors(error) or writes.ask_to_accept(self.context, error)):
                    raise

    def _ask_about_authors(self, error: ConflictError) -> bool:
        """Returns whether it has asked. The answer holds for the rest of the command."""
        console, args, planned = self.console, self.args, error.outcome
        doubts = [item for item in error.conflicts if item.reason == "unknown_author"]
        if not (doubts and isinstance(planned, Reverted) and writes.may_ask_about(self.context, error)):
            return False
        console.tell(*self.heading(planned))
        files = [item for item in doubts if item.path != "."]
        notices.tell_warnings(console, (item.detail for item in doubts if item.path == "."))
        if files:
            console.warn(
                f"unsure whether to take back {text.count(len(files), 'path')}",
                *notices.conflict_table(files),
            )
        if files == doubts:
            if any(item.reason == "marked" for item in error.conflicts):
                console.tell(
                    "If you keep them, the files that would get conflict markers are left alone too."
                )
            question = f"[t]ake them back too, [k]eep them and {self.command} the rest, or [s]top?"
            answers = {"take": "take", "keep": "keep"}
        else:
            question = f"[t]ake back what was recorded{', those paths too' * bool(files)}, or [s]top?"
            answers = {"take": "take"}
        answer = prompts.choose(console, question, answers | {"stop": "stop", "no": "stop"}, "stop")
        if answer == "stop":
            raise _StoppedError(planned)
        if answer == "take":
            args.accept = [*args.accept, "unknown_author"]
        else:
            args.on_conflict = "skip"
        return True

    def needs_answer(self, planned: Reverted) -> bool:
        return bool(planned.applied or planned.merged) or not all(c.can_accept for c in planned.conflicts)

    def pinned(self, planned: Reverted) -> dict[str, object]:
        return {"expect": planned.result}

    def report(self, outcome: Reverted, warned: tuple[str, ...]) -> int:
        console, code = self.console, super().report(outcome, warned)
        notices.tell_left_behind(console, outcome.ignored)
        is_written = outcome.restore_point is not None
        if is_written:
            console.advise(f"`snap undo` reverses this {self.command}")
        if outcome.turns and not (self.args.dry_run or self.context.tail):
            is_whole = is_written and all(item.reason == "marked" for item in outcome.conflicts)
            console.advise(self._how_to_go_further(outcome, is_whole))
        return code

    def _how_to_go_further(self, outcome: Reverted, is_whole: bool) -> str:
        """A turn counts as rewound only once all of it has been written back."""
        args, words = self.args, ["snap", "rewind"]
        if args.conversation is not None:
            words += ["--conversation", args.conversation]
        if is_whole:
            return f"`{text.safe(shlex.join(words))}` again goes one turn further back"
        words += ["--turns", str(len(outcome.turns) + 1)]
        words += ["--on-conflict", "skip"] * bool(outcome.conflicts)
        return f"this turn does not count as rewound; `{text.safe(shlex.join(words))}` goes past it"

    def heading(self, outcome: Reverted) -> list[str]:
        if not outcome.turns:
            return list(map(_about_entry, outcome.entries))
        lines = [f"Taking back the turn of {checkpoints.title(turn)}" for turn in outcome.turns]
        if (more := len(lines) - _MOST_TURNS_LISTED) > 0:
            lines[_MOST_TURNS_LISTED:] = [f"and {text.count(more, 'earlier turn')}"]
        return lines


def _about_entry(entry: LogEntry) -> str:
    about = text.safe(entry.message)
    return f"Taking back @{entry.entry}, of {text.time(entry.time)}{about and ': '}{about}"
