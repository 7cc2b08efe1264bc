"""The options that choose how a diff is printed, and the printing."""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from snapstore import Applied, Diff, Skipped
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import documents
from snapstore_cli.output.console import Console
from snapstore_cli.output.notices import tell_skipped


def add_options(parser: ArgumentParser) -> None:
    views = parser.add_mutually_exclusive_group()
    views.add_argument("--stat", action="store_true", help="show only the changed files, with line counts")
    views.add_argument(
        "--name-status", action="store_true", help="print A, M or D and the path of each change"
    )
    views.add_argument("--name-only", action="store_true", help="print only the changed paths")
    views.add_argument(
        "--word-diff", action="store_true", help="show [-removed-] and {+added+} words in one line"
    )
    views.add_argument("-p", "--patch", action="store_true", help="print a patch that `git apply` accepts")
    parser.add_argument(
        "-z", dest="nul", action="store_true", help="with --name-status or --name-only: end fields with NUL"
    )
    parser.add_argument("--prefix", metavar="DIR", default="", help="with --patch: put DIR before each path")
    parser.add_argument("--hunks", action="store_true", help="with --json: add the changed lines")
    parser.add_argument(
        "-U",
        "--unified",
        metavar="N",
        type=arguments.natural,
        default=3,
        help="show N unchanged lines around each change",
    )
    parser.add_argument("-w", "--ignore-all-space", action="store_true", help="ignore changes in whitespace")
    parser.add_argument(
        "--glob",
        metavar="PATTERN",
        action="append",
        default=[],
        help="show only the paths that match this .gitignore-style pattern",
    )
    parser.add_argument("-M", "--renames", action="store_true", help="detect renamed and moved files")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if there are differences")


def check_options(context: Context, command: str) -> None:
    args = context.args
    for given, needed, message in (
        (args.nul, args.name_status or args.name_only, "-z goes with --name-status or --name-only"),
        (args.prefix, args.patch, "--prefix goes with --patch"),
        (args.hunks, args.json, "--hunks goes with --json"),
        (args.json, not args.patch, "--json and --patch exclude each other; try --json --hunks"),
    ):
        if given and not needed:
            raise arguments.usage_error(command, message)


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
    tell_skipped(console, skipped())
    return max(exits.for_skipped(skipped()), exits.DIFFERENCES if args.exit_code and result else exits.DONE)


def patch(console: Console, result: Diff, context_lines: int = 3, prefix: str = "") -> Iterator[bytes]:
    pieces = result.patch(context=context_lines, prefix=prefix)
    if console.is_terminal or console.paint.enabled:
        return diff_view.terminal_patch(pieces, console.paint, escape=console.is_terminal)
    return pieces
