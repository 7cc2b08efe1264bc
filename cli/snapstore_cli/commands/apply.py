"""`apply` and `undo`."""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import Literal, Protocol

from snapstore import Applied, ConflictError, Diff, InputError, LogEntry, Progress, Run
from snapstore_cli import arguments, diff_view, exits, prompts, review, text
from snapstore_cli.context import Command, Context
from snapstore_cli.notices import conflict_table, links_hint, tell_skipped, tell_warnings
from snapstore_cli.run_choice import chosen_run

_TAKING_BACK = (
    "`snap rewind` takes back an agent's last turn, `snap revert REF` one snapshot, "
    "and `snap restore @` everything since the latest snapshot"
)
_UNDOING_LAST = "`snap undo --last` reverses the last restore, revert or rewind"


class _Write(Protocol):
    def __call__(self, *, dry_run: bool, progress: Callable[[Progress], None] | None) -> Applied | None: ...


def _undo_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    arguments.add_answer_options(parser)
    arguments.add_merge_options(parser)
    parser.add_argument(
        "--last",
        action="store_true",
        help="reverse the project's most recent apply, restore, revert or rewind",
    )


def _apply_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser, "--sandbox")
    arguments.add_answer_options(parser)
    arguments.add_merge_options(parser, with_winners=True)
    parser.add_argument(
        "-p", "--patch", action="store_true", help="ask about each hunk, as `git add -p` does"
    )
    parser.add_argument(
        "--hunk",
        metavar="ID",
        action="extend",
        type=lambda ids: ids.split("\0"),
        help="apply only this hunk; `snap diff --json --hunks` lists the ids",
    )
    parser.add_argument("--expect", metavar="ID", help="apply only if the run's result still has this id")
    parser.add_argument(
        "--allow-protected",
        action="store_true",
        help="also apply changes to the settings of editors and agents",
    )
    parser.add_argument(
        "--allow-links",
        action="store_true",
        help="also apply symbolic links, if they are relative and stay inside the project",
    )
    parser.add_argument(
        "--between",
        metavar=("A", "B"),
        nargs=2,
        help="apply the changes from tree A to tree B, instead of a run's",
    )
    arguments.add_tar_option(parser)


def _call(context: Context, write: _Write, *, dry_run: bool) -> Applied:
    with context.console.progress() as progress:
        outcome = write(dry_run=dry_run, progress=progress)
    # None means that another process has just done the same recovery.
    return outcome or Applied(None, None, (), (), (), ())


def _apply(context: Context) -> int:
    args = context.args
    context.mention_interruption = False
    context.look_for_workspace()
    context.name_project_elsewhere()
    project = context.project
    if args.between and (args.run or args.expect or args.patch or args.hunk):
        raise arguments.usage_error(
            "apply", "--between cannot be combined with --run, --expect, --patch or --hunk"
        )
    if args.patch and (args.hunk or args.yes or args.dry_run):
        raise arguments.usage_error(
            "apply", "--patch asks questions, so it cannot be combined with --hunk, --yes or --dry-run"
        )
    if (args.patch or args.hunk) and (interruption := project.interruption()):
        raise interruption
    if project.interruption() is not None and not (args.between or args.run or args.expect or context.tail):
        return _recover(context, "apply")
    paths = context.selected_paths()
    if args.between:
        return _apply_between(context, paths)
    with chosen_run(context) as run:
        if project.interruption() is not None:
            return _listed_write(
                context, partial(run.apply, paths, expect=args.expect, on_conflict=args.on_conflict), "apply"
            )
        return _apply_run(context, run, paths)


def _apply_run(context: Context, run: Run, paths: list[str]) -> int:
    args = context.args
    apply = partial(
        run.apply,
        paths,
        merge=args.merge,
        on_conflict=args.on_conflict,
        allow_protected=args.allow_protected,
        allow_links=args.allow_links,
    )
    if args.patch:
        return _apply_chosen(context, run, paths, apply)
    if args.hunk:
        return _listed_write(context, partial(apply, hunks=args.hunk, expect=args.expect), "apply")
    if args.yes and not args.dry_run:
        return _finish(context, partial(apply, expect=args.expect), "Applied")
    planned = _call(context, partial(apply, expect=args.expect), dry_run=True)
    assert planned.result is not None
    listed = context.project.diff(run.base, planned.result, paths=paths)
    return _review(context, planned, listed, partial(apply, result=planned.result))


def _apply_chosen(context: Context, run: Run, paths: list[str], apply: Callable[..., Applied]) -> int:
    from snapstore_cli.hunk_prompt import choose_hunks

    if not prompts.can_ask():
        raise InputError(
            "needs_answer",
            "--patch asks about each hunk, but there is no terminal",
            "`--hunk ID --yes` chooses hunks without asking",
        )
    staged = run.diff(paths=paths, renames=True)
    preview = partial(apply, on_conflict="skip", result=staged.new_id, expect=context.args.expect)
    planned = _call(context, preview, dry_run=True)
    skipped = {item.path for item in planned.skipped}
    tell_skipped(context.console, planned.skipped)
    offered = (change for change in staged if change.path not in skipped)
    if not (chosen := choose_hunks(context.console, offered, review.marks((), planned.conflicts))):
        return _declined(context, planned, "Nothing was applied")
    try:
        return _finish(context, partial(apply, hunks=chosen), "Applied")
    except ConflictError as error:
        if not error.conflicts:
            raise
        # The answers would be lost with the error.
        context.console.tell("", "You have changed these files too:", *conflict_table(error.conflicts))
        if not prompts.confirm(context.console, "Merge where that is possible, and leave the others staged?"):
            raise
    return _finish(context, partial(apply, hunks=chosen, merge=True, on_conflict="skip"), "Applied")


def _apply_between(context: Context, paths: list[str]) -> int:
    args, project = context.args, context.project
    apply = partial(
        project.apply_between,
        paths=paths,
        merge=args.merge,
        on_conflict=args.on_conflict,
        allow_protected=args.allow_protected,
        allow_links=args.allow_links,
    )
    old, new = map(context.ref, args.between)
    if args.yes and not args.dry_run:
        return _finish(context, partial(apply, old, new), "Applied")
    planned = _call(context, partial(apply, old, new), dry_run=True)
    listed = project.diff(old, new, paths=paths, gitignore=any(map(os.path.isdir, args.between)))
    return _review(context, planned, listed, partial(apply, listed.old_id, listed.new_id))


def _review(context: Context, planned: Applied, listed: Diff, apply: _Write) -> int:
    args, console = context.args, context.console
    changes, marked = diff_view.to_list(listed, console), review.marks(planned.skipped, planned.conflicts)
    marked |= {item.path: "will be merged" for item in planned.merged}
    marked |= {item.path: f"conflict, settled by `{args.on_conflict}`" for item in planned.resolved}
    if args.dry_run:
        if not args.json:
            console.print(diff_view.short_list(changes, console.paint, marked))
        return review.report(console, planned, "Would apply", as_json=args.json)
    if planned.applied or planned.merged or planned.conflicts or planned.resolved:
        prompts.require_terminal("apply")
        review.list_changes(console, changes, marked)
        tell_warnings(console, planned.warnings)
        if not review.ask_to_apply(console, changes, marked):
            return _declined(context, planned, "Kept for later")
    return _finish(context, apply, "Applied", listed=planned)


def _finish(context: Context, write: _Write, verb: str, *, listed: Applied | None = None) -> int:
    outcome, console = _call(context, write, dry_run=False), context.console
    if not (listed or context.args.json or console.quiet):
        console.print(review.written_lines(outcome, console.paint), page=False)
    warned = listed.warnings if listed else ()
    code = review.report(console, outcome, verb, as_json=context.args.json, warned=warned)
    if any(item.reason == "link" for item in outcome.skipped) and not getattr(
        context.args, "allow_links", True
    ):
        console.notice(links_hint(console, outcome.run))
    return code


def _declined(context: Context, planned: Applied, notice: str) -> int:
    if context.args.json:
        context.console.print_json(Applied(planned.run, planned.result, (), (), (), ()))
    context.console.notice(notice)
    return exits.DONE


def _undo(context: Context) -> int:
    args, console = context.args, context.console
    if args.last and args.run:
        raise arguments.usage_error("undo", "--last cannot be combined with a run's name")
    context.mention_interruption = False
    # A workspace may have been snapshotted and restored, as a project of its own.
    if not args.last or context.store.find_project(id=args.project).last_write() is None:
        context.look_for_workspace()
    context.name_project_elsewhere()
    if context.project.interruption() is not None and not args.run:
        return _recover(context, "undo")
    is_bare = args.run is None and context.enclosing_run is None
    last = context.project.last_write() if args.last or is_bare else None
    # A script that passes --yes means the latest run, as it always has.
    if args.last or (last is not None and not args.yes and prompts.can_ask()):
        return _undo_last(context, last)
    with chosen_run(context, _TAKING_BACK if last is None else _UNDOING_LAST) as run:
        expect = None if args.yes else run.base
        undo = partial(run.undo, merge=args.merge, on_conflict=args.on_conflict, expect=expect)
        code = _listed_write(context, undo, "undo")
    if last is not None and last.run != run.name:
        hint = console.hint("`snap undo --last` reverses the most recent change")
        console.warn(
            f"this undo was for the latest run, {run.name}, but {review.described(last)} came later", hint
        )
    return code


def _undo_last(context: Context, last: LogEntry | None) -> int:
    args = context.args
    if last is not None:
        context.console.notice(
            f"The most recent change is {review.described(last)}, at {last.time.astimezone():%Y-%m-%d %H:%M}"
        )
    expect = None if last is None else last.entry
    undo = partial(context.project.undo_last, merge=args.merge, on_conflict=args.on_conflict, expect=expect)
    return _listed_write(context, undo, "undo")


def _recover(context: Context, command: Literal["apply", "undo"]) -> int:
    context.console.notice(f"Recovering: {text.safe(str(context.project.interruption()))}")
    skip = context.args.on_conflict != "fail"
    return _listed_write(context, partial(context.project.recover, command, skip_conflicts=skip), command)


def _listed_write(context: Context, write: _Write, command: Literal["apply", "undo"]) -> int:
    args, console = context.args, context.console
    verb = "Applied" if command == "apply" else "Undid"
    if args.yes and not args.dry_run:
        return _finish(context, write, verb)
    planned = _call(context, write, dry_run=True)
    if args.dry_run:
        if not args.json:
            console.print(review.written_lines(planned, console.paint))
        return review.report(console, planned, f"Would {command}", as_json=args.json)
    prompts.require_terminal(command)
    console.tell(*review.written_lines(planned, console.paint_notice))
    tell_warnings(console, planned.warnings)
    if not prompts.confirm(console, "Make these changes to the project?"):
        return _declined(context, planned, "Nothing was changed")
    return _finish(context, write, verb, listed=planned)


COMMANDS = {
    "apply": Command(_apply, _apply_arguments, "snap apply --merge -- src", tail="[-- PATH...]"),
    "undo": Command(_undo, _undo_arguments, "snap undo brisk-otter"),
}
