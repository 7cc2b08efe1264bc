"""`apply` and `undo`."""

import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, Literal

from snapstore import Applied, ConflictError, Diff, InputError, Run
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import PATHS, command, option, switch
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import prompts, text
from snapstore_cli.output.console import Palette
from snapstore_cli.output.notices import conflict_table, tell_skipped
from snapstore_cli.runs.run_choice import choose_among_attempts, chosen_run
from snapstore_cli.writing import branches, review, writes
from snapstore_cli.writing.writes import ThreeWayWrite

_TAKING_BACK = (
    "`snap rewind` takes back an agent's last turn, `snap revert REF` one snapshot, "
    "and `snap restore @` everything since the latest snapshot"
)


class _ReviewedApply(ThreeWayWrite[Applied]):
    """Before it writes, it lists all of the changes with their marks, and offers to show their lines."""

    def __init__(self, context: Context, call: Callable[..., Applied], diff_to: Callable[..., Diff]) -> None:
        super().__init__(context, call)
        self._diff_to = cache(diff_to)

    def _marks(self, planned: Applied) -> dict[str, str]:
        marked = review.marks(planned.skipped, planned.conflicts)
        marked |= {item.path: "will be merged" for item in planned.merged}
        return marked | {i.path: f"conflict, settled by `{self.args.on_conflict}`" for i in planned.resolved}

    def lines(self, outcome: Applied, paint: Palette) -> Iterable[str]:
        if not self.args.dry_run and (self.args.yes or not self.needs_answer(outcome)):
            return super().lines(outcome, paint)
        self._changes = diff_view.to_list(self._diff_to(outcome.result), self.console)
        return diff_view.short_list(self._changes, paint, self._marks(outcome))

    def confirm(self, planned: Applied) -> bool:
        return review.ask_to_apply(self.console, self._changes, self._marks(planned)) == "apply"

    def pinned(self, planned: Applied) -> dict[str, object]:
        if not self.args.between:
            return {"result": planned.result, "expect": None}
        listed = self._diff_to(planned.result)
        return {"old": listed.old_id, "new": listed.new_id}


@command(
    "snap apply --merge -- src",
    arguments.run_name("--sandbox"),
    writes.ANSWERS,
    writes.merge_options(with_winners=True),
    switch("-p --patch", "ask about each hunk, as `git add -p` does"),
    option(
        "--hunk ID",
        "apply only this hunk; `snap diff --json --hunks` lists the ids",
        action="extend",
        type=lambda ids: ids.split("\0"),
    ),
    option("--expect ID", "apply only if the run's result still has this id"),
    switch("--allow-protected", "also apply changes to the settings of editors and agents"),
    switch("--allow-links", "also apply symbolic links, if they are relative and stay inside the project"),
    option("--between A B", "apply the changes from tree A to tree B, instead of a run's"),
    arguments.STRIP_COMPONENTS,
    branches.options(with_ref=True),
    tail=PATHS,
)
def snap_apply(context: Context) -> int:
    args = context.args
    context.mention_interruption = False
    context.look_for_workspace()
    context.name_project_elsewhere()
    project = context.project
    if args.between and (args.run or args.expect or args.patch or args.hunk):
        raise context.usage_error("--between cannot be combined with --run, --expect, --patch or --hunk")
    if args.branch is None and (args.ref is not None or args.message is not None or args.force):
        raise context.usage_error("--ref, --message and --force need --branch")
    if args.branch is not None and (args.between or args.patch or args.hunk or context.tail):
        raise context.usage_error(
            "a branch gets all of a run's work, so it takes no paths, hunks or --between"
        )
    if args.patch and (args.hunk or args.yes or args.dry_run):
        raise context.usage_error(
            "--patch asks questions, so it cannot be combined with --hunk, --yes or --dry-run"
        )
    if (args.patch or args.hunk) and (interruption := project.interruption()):
        raise interruption
    if project.interruption() and not (
        args.between or args.run or args.expect or args.branch or context.tail
    ):
        return _recover(context, "apply")
    paths = context.selected_paths()
    names = ("merge", "on_conflict", "allow_protected", "allow_links")
    options = {"paths": paths, **{name: getattr(args, name) for name in names}}
    if args.between:
        old, new = map(context.ref, args.between)
        gitignore = any(map(os.path.isdir, args.between))
        apply = partial(project.apply_between, old=old, new=new, **options)
        compare = partial(project.diff, old, new, paths=paths, gitignore=gitignore)
        return _ReviewedApply(context, apply, lambda _: compare()).carry_out()
    with chosen_run(context) as latest:
        is_meant = args.run or args.expect or context.enclosing_run or project.interruption()
        if (run := latest if is_meant else choose_among_attempts(context, latest)) is None:
            context.console.notice("Nothing was applied")
            return exits.DONE
        apply = partial(run.apply, expect=args.expect, hunks=args.hunk, **options)
        if args.branch is not None:
            apply = partial(apply, branch=args.branch, ref=args.ref, message=args.message, force=args.force)
            return ThreeWayWrite(context, apply).carry_out(is_confirmed=True)
        if args.patch:
            return _apply_chosen(context, run, paths, apply)
        if args.hunk or project.interruption():
            return ThreeWayWrite(context, apply).carry_out()
        return _ReviewedApply(context, apply, partial(project.diff, run.base, paths=paths)).carry_out()


def _apply_chosen(context: Context, run: Run, paths: list[str], apply: Callable[..., Applied]) -> int:
    from snapstore_cli.writing.hunk_prompt import choose_hunks

    if not prompts.can_ask():
        message = "--patch asks about each hunk, but there is no terminal"
        raise InputError("needs_answer", message, "`--hunk ID --yes` chooses hunks without asking")
    staged = run.diff(paths=paths, renames=True)
    planned = review.preview(partial(apply, result=staged.new_id))
    skipped = {item.path for item in planned.skipped}
    tell_skipped(context.console, planned.skipped)
    offered = (change for change in staged if change.path not in skipped)
    chosen = choose_hunks(context.console, offered, review.marks((), planned.conflicts))
    write = ThreeWayWrite(context, partial(apply, hunks=chosen, expect=None))
    if not chosen:
        return write.decline(planned)
    try:
        return write.carry_out(is_confirmed=True)
    except ConflictError as error:
        if all(item.can_accept for item in error.conflicts):
            raise
        # The answers would be lost with the error.
        context.console.tell("", "You have changed these files too:", *conflict_table(error.conflicts))
        if not prompts.confirm(context.console, "Merge where that is possible, and leave the others staged?"):
            raise
    context.args.on_conflict = "skip"
    write.call = partial(write.call, merge=True, on_conflict="skip")
    return write.carry_out(is_confirmed=True)


@command(
    "snap undo brisk-otter",
    arguments.run_name(),
    writes.ANSWERS,
    writes.merge_options(),
    switch("--last", "the same as giving no NAME"),
)
def snap_undo(context: Context) -> int:
    args = context.args
    if args.last and args.run:
        raise context.usage_error("--last cannot be combined with a run's name")
    context.mention_interruption = False
    # A workspace may have been snapshotted and restored, as a project of its own.
    if args.run or context.store.find_project(id=args.project).last_write() is None:
        context.look_for_workspace()
    context.name_project_elsewhere()
    project, options = context.project, {"merge": args.merge, "on_conflict": args.on_conflict}
    if args.run:
        with chosen_run(context) as run:
            undo = partial(run.undo, expect=None if args.yes else run.base, **options)
            return ThreeWayWrite(context, undo).carry_out()
    if project.interruption():
        return _recover(context, "undo")
    if (last := project.last_write()) is None:
        message = f"{project.name} has no apply, restore, revert or rewind to undo"
        raise InputError("nothing_to_undo", message, _TAKING_BACK)
    when = text.time(last.time)
    context.console.notice(f"The most recent change is {review.described(last)}, at {when}")
    undo = partial(project.undo_last, expect=last.entry, **options)
    return ThreeWayWrite(context, undo).carry_out()


def _recover(context: Context, command: Literal["apply", "undo"]) -> int:
    context.console.notice(f"Recovering: {context.project.interruption()}")

    def recover(**options: Any) -> Applied:
        outcome = context.project.recover(
            command, skip_conflicts=context.args.on_conflict != "fail", **options
        )
        # None means that another process has just done the same recovery.
        return outcome or Applied(None, None, (), (), (), ())

    return ThreeWayWrite(context, recover).carry_out()
