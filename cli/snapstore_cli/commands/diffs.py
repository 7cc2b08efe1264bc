"""`diff` and `status`."""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import snapstore
from snapstore import Applied, Diff, InputError, Progress, SnapstoreError, Store
from snapstore_cli import arguments, diff_view, documents, exits, review
from snapstore_cli.context import Command, Context, relative_to_any
from snapstore_cli.notices import tell_skipped


def _view_arguments(parser: ArgumentParser) -> None:
    views = parser.add_mutually_exclusive_group()
    views.add_argument("--stat", action="store_true", help="the list of files alone")
    views.add_argument("--name-status", action="store_true", help="A, M or D, a tab and the path")
    views.add_argument("-p", "--patch", action="store_true", help="a patch for `git apply`")
    parser.add_argument("-z", dest="nul", action="store_true", help="with --name-status: end fields with NUL")
    parser.add_argument("--prefix", metavar="DIR", default="", help="with --patch: put DIR before each path")
    parser.add_argument("--hunks", action="store_true", help="with --json: add the changed lines")
    parser.add_argument(
        "-U", "--unified", metavar="N", type=arguments.natural, default=3, help="lines of context"
    )
    parser.add_argument("--renames", action="store_true", help="pair moved files")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if there are differences")
    arguments.add_rule_options(parser)


def _diff_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="A", nargs="?", help="a ref, a tar file or a folder; without one, a run is shown"
    )
    parser.add_argument("new", metavar="B", nargs="?", help="default: the project's folder")
    arguments.add_run_option(parser, positional=False)
    parser.add_argument("--gitignore", action="store_true", help="follow ignore files in two folders too")
    arguments.add_tar_option(parser)
    _view_arguments(parser)


def _check_view_options(context: Context) -> None:
    args = context.args
    for given, needed, message in (
        (args.nul, args.name_status, "-z goes with --name-status"),
        (args.prefix, args.patch, "--prefix goes with --patch"),
        (args.hunks, args.json, "--hunks goes with --json"),
        (args.json, not args.patch, "--json and --patch exclude each other; try --json --hunks"),
    ):
        if given and not needed:
            raise arguments.usage_error("diff", message)


def _diff(context: Context) -> int:
    args = context.args
    _check_view_options(context)
    if args.old is None:
        return _show_run(context)
    if any("@" in ref[1:] and not _is_path(ref) for ref in (args.old, args.new or "")):
        context.look_for_workspace()
    if args.run is not None:
        raise arguments.usage_error("diff", "--run takes no refs; try RUN@base and RUN@result")
    with context.console.progress() as progress:
        result = _compare(context, args.old, args.new, args.gitignore, progress)
    return _show(context, result)


def _show_run(context: Context) -> int:
    from snapstore_cli.run_choice import chosen_run

    context.look_for_workspace()
    paths = context.selected_paths()
    with chosen_run(context) as run:
        result = run.diff(paths=paths, renames=context.args.renames)
        planned = Applied(run.name, result.new_id, (), (), (), ())
        # What is staged stays readable where it cannot be applied: already applied, or the folder is gone.
        with suppress(InputError), context.console.progress() as progress:
            planned = run.apply(
                paths, on_conflict="skip", result=result.new_id, dry_run=True, progress=progress
            )
    code = _show(context, result, planned)
    if run.state == "applied" and "task" in run.info().labels:
        context.console.notice(f"Run {run.name} has been merged with the work of its project's other tasks")
    elif run.state == "applied" and not context.args.json:
        context.console.notice(
            f"Run {run.name} is applied; `snap diff {run.name}@start {run.name}@result` shows its work"
        )
    return code


def _status(context: Context) -> int:
    args = context.args
    _check_view_options(context)
    args.strip_components = 0
    args.stat = not (args.name_status or args.patch)
    with context.console.progress() as progress:
        result = _compare(context, "@:", None, False, progress)
    return _show(context, result)


def _compare(
    context: Context, old: str, new: str | None, gitignore: bool, progress: Callable[[Progress], None] | None
) -> Diff:
    args = context.args
    paths = _selected_paths(context, [old] if new is None else [old, new])
    if new is not None and _is_path(old) and _is_path(new) and not _has_usable_store(context):
        return snapstore.diff_folders(
            context.ref(old),
            context.ref(new),
            paths=paths,
            renames=args.renames,
            exclude=args.exclude,
            include=args.include,
            gitignore=gitignore and not args.no_ignore,
            tracked=bool(args.tracked),
            jobs=args.jobs,
            progress=progress,
        )
    rules = arguments.rule_arguments(args)
    return context.project.diff(
        context.ref(old),
        new and context.ref(new),
        paths=paths,
        renames=args.renames,
        gitignore=gitignore,
        progress=progress,
        **rules,
    )


def _is_path(ref: str) -> bool:
    return os.path.exists(ref) or os.path.isfile(ref.partition(":")[0])


def _has_usable_store(context: Context) -> bool:
    """Two paths need no store. Where there is one, it knows whether their names are also tags."""
    try:
        context.store = Store.open(context.args.store, create=False, jobs=context.args.jobs)
    except SnapstoreError:
        return False
    return True


def _selected_paths(context: Context, refs: list[str]) -> list[str]:
    if not context.tail:
        return []
    roots = [Path(ref).resolve() for ref in refs if os.path.isdir(ref)]
    if len(refs) < 2 or not all(map(_is_path, refs)):
        sub_paths = {ref.partition(":")[2] for ref in refs if not os.path.isdir(ref)}
        if not roots and sub_paths == {""}:
            return context.selected_paths()
        roots += [context.project.folder / sub_path for sub_path in sorted(sub_paths)]
    return [relative_to_any(roots, path) for path in context.tail]


def _show(context: Context, result: Diff, planned: Applied | None = None) -> int:
    """`planned` is what applying it would do, where it is a run's."""
    args, console = context.args, context.console
    skipped = list(planned.skipped if planned else result.skipped)
    marks = review.marks(planned.skipped, planned.conflicts) if planned else {}
    # A reader that leaves early does not change whether there were differences.
    with suppress(BrokenPipeError):
        if args.json:
            changes = diff_view.counted(result, console, skipped)
            document = documents.diff(result, changes, skipped, args.unified if args.hunks else None)
            if planned is not None:
                document |= {"run": planned.run, "conflicts": documents.conflicts(planned.conflicts)}
            console.print_json(document)
        elif args.name_status:
            console.write(
                diff_view.name_status(result, nul=args.nul, raw=args.nul and not console.is_terminal)
            )
        elif args.patch:
            patch = result.patch(context=args.unified, prefix=args.prefix)
            if console.is_terminal or console.paint.enabled:
                patch = diff_view.terminal_patch(patch, console.paint, escape=console.is_terminal)
            console.write(patch)
        else:
            changes = diff_view.counted(result, console, skipped)
            if args.stat:
                console.print(diff_view.file_list(changes, console.paint, marks))
            else:
                console.print(diff_view.reading_view(changes, console.paint, args.unified, marks))
    tell_skipped(console, skipped)
    return max(exits.for_skipped(skipped), exits.DIFFERENCES if args.exit_code and result else exits.DONE)


COMMANDS = {
    "diff": Command(_diff, _diff_arguments, "snap diff @~1 @ -- src", tail="[-- PATH...]"),
    "status": Command(_status, _view_arguments, "snap status --exit-code", tail="[-- PATH...]"),
}
