"""The options that choose how a diff is printed, and the printing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from snapstore import Applied, Diff, Skipped
from snapstore_cli import exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import one_of, option, repeated, switch, together
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import documents
from snapstore_cli.output.console import Console
from snapstore_cli.output.notices import report_skipped

OPTIONS = together(
    one_of(
        switch("--stat", "show only the changed files, with line counts"),
        switch("--name-status", "print A, M or D and the path of each change"),
        switch("--name-only", "print only the changed paths"),
        switch("--word-diff", "show [-removed-] and {+added+} words in one line"),
        switch("-p --patch", "print a patch that `git apply` accepts"),
    ),
    switch("-z", "with --name-status or --name-only: end fields with NUL", dest="nul"),
    option("--prefix DIR", "with --patch: put DIR before each path", default=""),
    switch("--hunks", "with --json: add the changed lines"),
    option("-U --unified N", "show N unchanged lines around each change", default=3),
    switch("-w --ignore-all-space", "ignore changes in whitespace"),
    repeated("--glob PATTERN", "show only the paths that match this .gitignore-style pattern"),
    switch("-M --renames", "detect renamed and moved files"),
    switch("--exit-code", "exit with 1 if there are differences"),
)


def check_options(context: Context) -> None:
    args = context.args
    for given, needed, message in (
        (args.nul, args.name_status or args.name_only, "-z goes with --name-status or --name-only"),
        (args.prefix, args.patch, "--prefix goes with --patch"),
        (args.hunks, args.json, "--hunks goes with --json"),
        (args.json, not args.patch, "--json and --patch exclude each other; try --json --hunks"),
    ):
        if given and not needed:
            raise context.usage_error(message)


def show(
    context: Context,
    result: Diff,
    planned: Applied | None = None,
    *,
    heading: Sequence[str] = (),
    fields: documents.Document | None = None,
) -> int:
    """`planned` is what applying a run's diff would do. `heading` is for people, and `fields` for JSON."""
    args, console = context.args, context.console
    result = result.filtered(globs=args.glob, ignore_whitespace=args.ignore_all_space)
    unstable: list[Skipped] = []

    def skipped() -> list[Skipped]:
        """Asked for after the changes, it needs no walk of its own."""
        return [*(planned.skipped if planned else result.skipped), *unstable]

    marks = {}
    if planned:
        from snapstore_cli.writing import review

        marks = review.marks(planned.skipped, planned.conflicts)
    # A reader that leaves early does not change whether there were differences.
    with suppress(BrokenPipeError):
        if args.json:
            changes = diff_view.counted(result, console, unstable)
            lines_around = args.unified if args.hunks else None
            document = {
                **(fields or {}),
                **documents.document(documents.Compared(result.old_id, result.new_id, tuple(skipped()))),
                "changes": [documents.change(item, lines_around) for item in changes],
            }
            if planned is not None:
                document |= {"run": planned.run, "conflicts": planned.conflicts}
            console.print_json(document)
        elif args.name_status or args.name_only:
            raw = args.nul and not console.is_terminal
            console.write(diff_view.names(result, with_status=args.name_status, nul=args.nul, raw=raw))
        elif args.patch:
            console.write(patch(console, result, args.unified, args.prefix))
        else:
            changes = diff_view.counted(result, console, unstable)
            if args.stat:
                lines = diff_view.file_list(changes, console.paint, marks)
            else:
                lines = diff_view.reading_view(
                    changes, console.paint, args.unified, marks, by_word=args.word_diff
                )
            console.print(chain(heading, lines))
    return report_skipped(console, skipped()) or (
        exits.DIFFERENCES if args.exit_code and result else exits.DONE
    )


def patch(console: Console, result: Diff, context_lines: int = 3, prefix: str = "") -> Iterator[bytes]:
    pieces = result.patch(context=context_lines, prefix=prefix)
    if console.is_terminal or console.paint.enabled:
        return diff_view.terminal_patch(pieces, console.paint, escape=console.is_terminal)
    return pieces
