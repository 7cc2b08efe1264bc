"""The steps of every command that writes into the user's folder: preview, ask, write and report."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar, get_args

from snapstore import Applied, ConflictError, HazardReason, Restored
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import Argument, choice, repeated, switch, together
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import documents, notices, prompts, text
from snapstore_cli.output.console import Palette
from snapstore_cli.writing import review

T = TypeVar("T")
Outcome = TypeVar("Outcome", bound=Applied | Restored)
Changed = TypeVar("Changed", bound=Applied)

_VERBS = {"apply": ("Applied", "Would apply"), "undo": ("Undid", "Would undo")}
_DECLINED = {"applied": [], "merged": [], "conflicts": [], "resolved": [], "changes": [], "complete": True}


ACCEPT = repeated(
    "--accept REASON",
    "go ahead despite conflicts of this reason: %(choices)s",
    choices=get_args(HazardReason),
)
ANSWERS = together(switch("-y --yes", "go ahead without asking"), arguments.DRY_RUN, ACCEPT)


def merge_options(*, by_default: bool = False, with_winners: bool = False) -> Argument:
    merge = "if both sides edited a text file, merge the edits that do not overlap"
    ways = ["fail", "skip", "markers"]
    help = (
        "`fail` writes nothing (the default), `skip` leaves those files alone, "
        "`markers` writes both versions into the file"
    )
    if with_winners:
        ways += ["ours", "theirs"]
        help += ", `ours` keeps the project's version, `theirs` takes the run's"
    return together(
        switch("--merge", merge, negatable=by_default, default=by_default),
        choice("--on-conflict", ways, help, default="fail"),
    )


def may_ask_about(context: Context, error: ConflictError) -> bool:
    """Only if accepting would let the write go ahead."""
    args, risks = context.args, [item for item in error.conflicts if item.can_accept]
    has_others = len(risks) < len(error.conflicts) and vars(args).get("on_conflict", "fail") == "fail"
    return bool(risks) and not (has_others or args.yes or vars(args).get("dry_run")) and prompts.can_ask()


def ask_to_accept(context: Context, error: ConflictError) -> bool:
    """The answer holds for the rest of the command."""
    if not may_ask_about(context, error):
        return False
    args, risks = context.args, [item for item in error.conflicts if item.can_accept]
    context.console.warn("this may not be what you want", *notices.conflict_table(risks))
    if is_accepted := prompts.confirm(context.console, "Go ahead anyway?"):
        args.accept = [*args.accept, *{item.reason for item in risks}]
    return is_accepted


def accepting(context: Context, call: Callable[..., T], **options: object) -> T:
    """Calls a write of the library with what the user accepts, by a flag or when asked."""
    while True:
        try:
            return call(accept=context.args.accept, progress=context.console.progress(), **options)
        except ConflictError as error:
            if not ask_to_accept(context, error):
                raise


class Write(Generic[Outcome]):
    """`call` is the library's method, with the arguments that are the command's own."""

    def __init__(self, context: Context, call: Callable[..., Outcome]) -> None:
        self.context, self.console, self.args = context, context.console, context.args
        self.command, self.call = context.command, call

    def carry_out(self, *, is_confirmed: bool = False) -> int:
        console, dry_run = self.console, self.args.dry_run
        must_ask = not (is_confirmed or self.args.yes or dry_run)
        outcome = planned = self.attempt(dry_run=dry_run or must_ask)
        if must_ask and self.needs_answer(planned):
            prompts.require_terminal(self.command)
            console.tell(*self.heading(planned), *self.lines(planned, console.paint_notice))
            notices.tell_warnings(console, planned.warnings)
            if not self.confirm(planned):
                return self.decline(planned)
            outcome = self.attempt(**self.pinned(planned))
            return self.report(outcome, planned.warnings)
        # Even with no file to write, an apply records its changes as received, and a rewind marks its turns.
        if must_ask and self.command in ("apply", "rewind"):
            outcome = self.attempt(**self.pinned(planned))
        if not self.args.json and (dry_run or not console.quiet):
            console.notice(*self.heading(outcome))
            console.print(self.lines(outcome, console.paint), page=dry_run)
        return self.report(outcome, ())

    def attempt(self, **options: object) -> Outcome:
        return accepting(self.context, self.call, **options)

    def decline(self, planned: Outcome) -> int:
        if self.args.json:
            document = documents.document(planned)
            self.console.print_json({key: _DECLINED.get(key, value) for key, value in document.items()})
        self.console.notice("Kept for later" if self.command == "apply" else "Nothing was changed")
        return exits.DONE

    def confirm(self, planned: Outcome) -> bool:
        return prompts.confirm(self.console, "Make these changes to the project?")

    def pinned(self, planned: Outcome) -> dict[str, object]:
        """The arguments that keep the write to what was shown, whatever happens while the question waits."""
        return {}

    def heading(self, outcome: Outcome) -> list[str]:
        return []

    def needs_answer(self, planned: Outcome) -> bool:
        raise NotImplementedError

    def lines(self, outcome: Outcome, paint: Palette) -> Iterable[str]:
        raise NotImplementedError

    def report(self, outcome: Outcome, warned: tuple[str, ...]) -> int:
        raise NotImplementedError


class ThreeWayWrite(Write[Changed]):
    """Any write but a restore."""

    def needs_answer(self, planned: Changed) -> bool:
        changes = planned.applied or planned.merged or planned.conflicts or planned.resolved
        return bool(changes) or self.command == "undo"

    def lines(self, outcome: Changed, paint: Palette) -> Iterable[str]:
        rows = [(diff_view.status_word(item.status, paint), item.path) for item in outcome.applied]
        rows += [(paint("cyan", "merged "), item.path) for item in outcome.merged]
        return text.cut_short((f"  {word} {text.safe(path)}" for word, path in rows), len(rows))

    def report(self, outcome: Changed, warned: tuple[str, ...]) -> int:
        verb = _VERBS.get(self.command, ("Took back", "Would take back"))[self.args.dry_run]
        code = review.report(self.console, outcome, verb, as_json=self.args.json, warned=warned)
        has_links = any(item.reason == "link" for item in outcome.skipped)
        if has_links and self.command == "apply" and not self.args.allow_links:
            apply = f"snap apply {outcome.run} --allow-links" if outcome.run else "--allow-links"
            self.console.advise(
                f"`{apply}` also delivers links that are relative and stay inside the project"
            )
        return code
