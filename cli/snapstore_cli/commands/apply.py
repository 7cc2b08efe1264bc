"""`apply`, `undo` and `restore`: the commands that write to the project."""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from snapstore import Applied, Diff, Progress, Run
from snapstore_cli import arguments, diff_view, documents, exits, prompts, review, text
from snapstore_cli.context import Command, Context, relative_to, relative_to_any, require_folder
from snapstore_cli.notices import tell_skipped
from snapstore_cli.run_choice import chosen_run


class _Write(Protocol):
    def __call__(self, *, dry_run: bool, progress: Callable[[Progress], None] | None) -> Applied | None: ...


def _add_answer_options(parser: ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do it without asking")
    parser.add_argument("--dry-run", action="store_true", help="show what it would do")


def _undo_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    _add_answer_options(parser)
    arguments.add_merge_options(parser)


def _apply_arguments(parser: ArgumentParser) -> None:
    _undo_arguments(parser)
    parser.add_argument("--expect", metavar="ID", help="refuse any result but this one")
    parser.add_argument(
        "--allow-protected", action="store_true", help="apply editors' and agents' settings too"
    )
    parser.add_argument(
        "--between", metavar=("A", "B"), nargs=2, help="apply the change from A to B, not a run"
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
    project = context.project
    if args.between and (args.run or args.expect):
        raise arguments.usage_error("apply", "--between takes no --run or --expect")
    if project.interruption() is not None and not (args.between or args.run or args.expect or context.tail):
        return _recover(context, "apply")
    paths = relative_to(project.folder, context.tail)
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
        run.apply, paths, merge=args.merge, on_conflict=args.on_conflict, allow_protected=args.allow_protected
    )
    if args.yes and not args.dry_run:
        return _finish(context, partial(apply, expect=args.expect), "Applied")
    planned = _call(context, partial(apply, expect=args.expect), dry_run=True)
    assert planned.result is not None
    listed = context.project.diff(run.base, planned.result, paths=paths)
    return _review(context, planned, listed, partial(apply, result=planned.result))


def _apply_between(context: Context, paths: list[str]) -> int:
    args, project = context.args, context.project
    apply = partial(
        project.apply_between,
        paths=paths,
        merge=args.merge,
        on_conflict=args.on_conflict,
        allow_protected=args.allow_protected,
    )
    old, new = map(context.ref, args.between)
    if args.yes and not args.dry_run:
        return _finish(context, partial(apply, old, new), "Applied")
    planned = _call(context, partial(apply, old, new), dry_run=True)
    listed = project.diff(old, new, paths=paths, gitignore=any(map(os.path.isdir, args.between)))
    return _review(context, planned, listed, partial(apply, listed.old_id, listed.new_id))


def _review(context: Context, planned: Applied, listed: Diff, apply: _Write) -> int:
    args, console = context.args, context.console
    changes, marked = diff_view.counted(listed, console), review.marks(planned.skipped, planned.conflicts)
    marked |= {item.path: "will be merged" for item in planned.merged}
    if args.dry_run:
        if not args.json:
            console.print(diff_view.file_list(changes, console.paint, marked))
        return review.report(console, planned, "Would apply", as_json=args.json)
    if planned.applied or planned.merged or planned.conflicts:
        prompts.require_terminal("apply")
        review.list_changes(console, changes, marked)
        if not review.ask_to_apply(console, changes, marked):
            return _declined(context, planned, "Kept for later")
    return _finish(context, apply, "Applied", listed=True)


def _finish(context: Context, write: _Write, verb: str, *, listed: bool = False) -> int:
    outcome, console = _call(context, write, dry_run=False), context.console
    if not (listed or context.args.json or console.quiet):
        console.print(review.written_lines(outcome, console.paint), page=False)
    return review.report(console, outcome, verb, as_json=context.args.json)


def _declined(context: Context, planned: Applied, notice: str) -> int:
    if context.args.json:
        context.console.print_json(documents.applied(Applied(planned.run, planned.result, (), (), (), ())))
    context.console.notice(notice)
    return exits.DONE


def _undo(context: Context) -> int:
    args = context.args
    context.mention_interruption = False
    if context.project.interruption() is not None and not args.run:
        return _recover(context, "undo")
    with chosen_run(context) as run:
        return _listed_write(
            context,
            partial(
                run.undo,
                merge=args.merge,
                on_conflict=args.on_conflict,
                expect=None if args.yes else run.base,
            ),
            "undo",
        )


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
    if not prompts.confirm(console, "Make these changes to the project?"):
        return _declined(context, planned, "Nothing was changed")
    return _finish(context, write, verb, listed=True)


def _restore_arguments(parser: ArgumentParser) -> None:
    arguments.add_tar_option(parser)
    parser.add_argument("ref", metavar="REF")
    parser.add_argument("--to", metavar="DIR", help="an existing folder (default: the project's)")
    _add_answer_options(parser)
    arguments.add_rule_options(parser)


def _restore(context: Context) -> int:
    args, console = context.args, context.console
    context.mention_interruption = False
    project = context.project
    if args.to is not None:
        require_folder(args.to)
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
    written = not (args.dry_run or must_ask)
    if must_ask and outcome.changes:
        prompts.require_terminal("restore")
        review.list_changes(console, diff_view.counted(outcome.changes, console), {})
        if not prompts.confirm(console, f"Make these changes to {text.safe(str(folder))}?"):
            if args.json:
                console.print_json({**documents.restored(outcome), "changes": []})
            console.notice("Nothing was changed")
            return exits.DONE
        with console.progress() as progress:
            listed_ref = _pinned(context, args.ref, outcome.id)
            outcome, written = restore(listed_ref, expect=outcome.previous, progress=progress), True
    elif not args.json:
        console.print(diff_view.file_list(diff_view.counted(outcome.changes, console), console.paint))
    if args.json:
        console.print_json(documents.restored(outcome))
    tell_skipped(console, outcome.skipped)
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
    "apply": Command(_apply, _apply_arguments, "snap apply --merge -- src", tail="[-- PATH...]"),
    "undo": Command(_undo, _undo_arguments, "snap undo --run brisk-otter"),
    "restore": Command(_restore, _restore_arguments, "snap restore @~1 -- src/main.py", tail="[-- PATH...]"),
}
