"""Shows what a run has staged, asks about it, and reports what an apply did."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from snapstore import Applied, Change, Conflict, ConflictError, LogEntry, Skipped
from snapstore_cli import exits
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import notices, prompts, text
from snapstore_cli.output.console import Console
from snapstore_cli.writing import branches


def marks(skipped: Iterable[Skipped], conflicts: Iterable[Conflict] = ()) -> dict[str, str]:
    marked = {item.path: f"will not be applied: {notices.explanation(item)}" for item in skipped}
    return marked | {item.path: f"conflict: {notices.conflict_explanation(item)}" for item in conflicts}


def ask_to_apply(
    console: Console, changes: list[Change], marked: dict[str, str], *, may_branch: bool = False
) -> str:
    """Returns `apply`, `branch` or `keep`."""
    answers = {"apply": "apply", "yes": "apply"} if changes else {}
    answers |= {"show": "show", "keep": "keep", "no": "keep", **({"branch": "branch"} if may_branch else {})}
    offers = ["[a]pply, "] * bool(changes) + ["[b]ranch, "] * may_branch + ["[s]how, "] * bool(changes)
    effects = ["Applying writes these changes into the project."] * bool(changes)
    effects += ["A branch gets the work as commits, and your files stay as they are."] * may_branch
    console.tell("", *effects, "Otherwise the work stays staged, and nothing is lost.")
    while (
        answer := prompts.choose(console, f"{''.join(offers)}or [k]eep for later?", answers, "keep")
    ) == "show":
        console.show(lambda paint: diff_view.reading_view(changes, paint, 3, marked))
        console.tell("")
    return answer


def report(
    console: Console, outcome: Applied, verb: str, *, as_json: bool, warned: Collection[str] = ()
) -> int:
    """`verb` is such as "Applied" or "Would undo". `warned` are the warnings that came with the question."""
    if as_json:
        console.print_json(outcome)
    elif outcome.branch:
        console.notice(*branches.summary(outcome, verb))
    else:
        merged = f" ({len(outcome.merged):,} merged with your edits)" if outcome.merged else ""
        changes = text.count(len(outcome.applied) + len(outcome.merged), "change")
        run = f" of run {outcome.run}" if outcome.run else ""
        console.notice(f"{verb} {changes}{run}{merged}")
    if outcome.resolved and not as_json:
        settled = text.count(len(outcome.resolved), "conflict")
        console.notice(f"Settled {settled}:", *notices.conflict_table(outcome.resolved))
    notices.tell_warnings(console, (line for line in outcome.warnings if line not in warned))
    notices.tell_skipped(console, [i for i in outcome.skipped if i.reason != "ignored" or i.incomplete])
    if outcome.conflicts:
        unresolved = text.count(len(outcome.conflicts), "conflict")
        console.warn(f"{unresolved} left for you", *notices.conflict_table(outcome.conflicts))
    if reasons := sorted({f"--accept {item.reason}" for item in outcome.conflicts if item.can_accept}):
        console.advise(f"`{' '.join(reasons)}` goes ahead anyway")
    return exits.DONE if outcome.complete else exits.INCOMPLETE


def preview(apply: Callable[..., Applied]) -> Applied:
    """A dry run that lists every conflict, also one that refuses the whole apply."""
    try:
        return apply(on_conflict="skip", dry_run=True)
    except ConflictError as error:
        if not (risks := [item for item in error.conflicts if item.can_accept]):
            raise
    planned = apply(on_conflict="skip", dry_run=True, accept={item.reason for item in risks})
    return replace(planned, conflicts=(*risks, *planned.conflicts), complete=False)


def described(write: LogEntry) -> str:
    """For what `Project.last_write` returns."""
    if write.kind == "branch":
        return f"the delivery of run {write.run} to the branch {text.safe(write.message)}"
    if write.kind == "apply":
        return f"the apply of run {write.run}" if write.run else "an apply"
    elsewhere = f" of {write.restored_folder}" if write.restored_folder else ""
    return f"a {write.write or write.kind}{elsewhere}"
