"""`diff` and `status`."""

import os
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import snapstore
from snapstore import Applied, Diff, InputError
from snapstore_cli import arguments
from snapstore_cli.context import Context, relative_to_any
from snapstore_cli.declarations import PATHS, command, positional, switch
from snapstore_cli.diffs import diff_hints, diff_output
from snapstore_cli.diffs.diff_inputs import DiffInputs, is_path
from snapstore_cli.output import text

_ABOUT_PLAIN_FILES = (
    "to see one path's changes, put it after `--`; "
    "to compare two files, name a file on each side, such as `@:PATH` or `HEAD:PATH`"
)


@command(
    "snap diff @~1 @ -- src",
    positional("old", "[A]", "the old side: a REF, a Git revision, a file, or `-` for the standard input"),
    positional("new", "[B]", "the new side (default: the project's folder)"),
    arguments.run_name("--sandbox", is_positional=False),
    switch("--gitignore", "follow ignore files even when A and B are both folders"),
    switch("-u -r", "has no effect; accepted for those used to `diff -ru`", dest="as_in_diff"),
    arguments.STRIP_COMPONENTS,
    lambda parser: parser.set_defaults(strip_components=None),
    diff_output.OPTIONS,
    arguments.RULES,
    arguments.NAMESPACE,
    tail=PATHS,
)
def snap_diff(context: Context) -> int:
    args = context.args
    diff_output.check_options(context)
    if context.namespace:
        return _in_namespace(context)
    with DiffInputs(context) as inputs:
        if args.old is None:
            inputs.require_store("unknown_run", "there is no run to show, and nothing to compare")
            return _show_run(context)
        if args.run is not None:
            raise context.usage_error(
                "--run cannot be combined with A or B; a run's trees are RUN@base and RUN@result"
            )
        if (
            any("@" in ref[1:] and not is_path(ref) for ref in (args.old, args.new or ""))
            and inputs.has_store
        ):
            context.look_for_workspace()
        old, new = inputs.words(args.old, args.new)
        try:
            result = _compare(context, inputs, old, new, args.gitignore)
        except InputError as error:
            if error.reason != "not_a_tar":
                raise
            raise InputError(error.kind, error.message, _ABOUT_PLAIN_FILES) from None
        if result.stripped:
            tops = " and ".join(f"{name}/" for name in result.stripped)
            context.console.notice(
                f"Comparing what is in {tops}; `--strip-components 0` keeps those top folders"
            )
        code = diff_output.show(context, result)
        if not (args.json or args.quiet):
            for hint in diff_hints.for_likely_mistakes(context, inputs, result):
                context.console.advise(hint)
        return code


def _in_namespace(context: Context) -> int:
    args = context.args
    if args.new is None or args.run is not None:
        raise context.usage_error("a namespace has no folder and no runs, so give two trees, such as `@~1 @`")
    result = context.history.diff(
        context.ref(args.old),
        context.ref(args.new),
        paths=context.tail,
        renames=args.renames,
        gitignore=args.gitignore,
        progress=context.console.progress(),
        **context.rules,
    )
    return diff_output.show(context, result)


def _show_run(context: Context) -> int:
    from snapstore_cli.runs.run_choice import chosen_run

    context.look_for_workspace()
    paths = context.selected_paths()
    from snapstore_cli.writing import review

    without_runs = (
        "`snap diff @` shows the changes since the last snapshot, and `snap show` what that one changed"
    )
    with chosen_run(context, without_runs) as run:
        result = run.diff(paths=paths, renames=context.args.renames)
        planned = Applied(run.name, result.new_id, (), (), (), ())
        # What is staged stays readable where it cannot be applied: already applied, or the folder is gone.
        with suppress(InputError):
            progress = context.console.progress()
            planned = review.preview(partial(run.apply, paths, result=result.new_id, progress=progress))
    code = diff_output.show(context, result, planned)
    for conflict in (item for item in planned.conflicts if item.path == "."):
        context.console.warn(conflict.detail)
    if run.state == "applied" and run.info().kind == "task":
        context.console.notice(f"Run {run.name} has been merged with the work of its project's other tasks")
    elif run.state == "applied" and not context.args.json:
        context.console.notice(
            f"Run {run.name} is applied; `snap diff {run.name}@start {run.name}@result` shows its work"
        )
    return code


@command("snap status --exit-code", diff_output.OPTIONS, arguments.RULES, tail=PATHS)
def snap_status(context: Context) -> int:
    args = context.args
    diff_output.check_options(context)
    args.strip_components = 0
    args.stat = not (args.name_status or args.name_only or args.word_diff or args.patch)
    result = _compare(context, DiffInputs(context), "@:", None, gitignore=False)
    code = diff_output.show(context, result)
    if result and not context.console.quiet:
        _mention_restore(context)
    return code


def _mention_restore(context: Context) -> None:
    """A restore takes no snapshot, so all that it wrote shows as changed."""
    since_snapshot = takewhile(lambda entry: entry.kind != "snapshot", context.project.log(limit=20))
    restores = [entry for entry in since_snapshot if entry.kind == "restore"]
    last = context.project.last_write() if restores else None
    if last and last.entry in {entry.entry for entry in restores} and last.restored_folder is None:
        from snapstore_cli.writing import review

        context.console.notice(
            f"Differences come from {review.described(last)} at {text.time(last.time)}, "
            "and from any later edits; `snap snapshot` records the folder as it is now"
        )


def _compare(context: Context, inputs: DiffInputs, old: str, new: str | None, gitignore: bool) -> Diff:
    args, progress = context.args, context.console.progress()
    paths = _selected_paths(context, inputs, [old] if new is None else [old, new])
    if new is not None and not inputs.has_store and (inputs.lacks_store or (is_path(old) and is_path(new))):
        return snapstore.diff_folders(
            inputs.ref(old),
            inputs.ref(new),
            paths=paths,
            renames=args.renames,
            exclude=args.exclude,
            include=args.include,
            gitignore=gitignore and not args.no_ignore,
            tracked=args.tracked is not False,
            ids=args.json,
            jobs=args.jobs,
            progress=progress,
        )
    sides = inputs.ref(old), new and inputs.ref(new)
    return context.project.diff(
        *sides,
        paths=paths,
        renames=args.renames,
        gitignore=gitignore,
        ids=args.json,
        progress=progress,
        **context.rules,
    )


def _selected_paths(context: Context, inputs: DiffInputs, refs: list[str]) -> list[str]:
    if not context.tail:
        return []
    roots = [Path(ref).resolve() for ref in refs if os.path.isdir(ref)]
    if len(refs) < 2 or not all(map(is_path, refs)):
        sub_paths = {ref.partition(":")[2] for ref in refs if not os.path.isdir(ref)}
        has_project = len(refs) < 2 or inputs.has_store
        if not roots and sub_paths == {""} and has_project:
            return context.selected_paths()
        folder = context.project.folder if has_project else inputs.folder
        roots += [folder / sub_path for sub_path in sorted(sub_paths)]
    return [relative_to_any(roots, path) for path in context.tail]
