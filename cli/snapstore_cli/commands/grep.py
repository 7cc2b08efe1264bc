"""`grep`."""

from collections.abc import Iterator
from itertools import chain, groupby, islice

from msgspec import Struct

from snapstore import Match, Skipped
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import PATHS, command, option, positional, switch
from snapstore_cli.output import documents, text
from snapstore_cli.output.console import Palette
from snapstore_cli.output.notices import report_skipped


class _Line(Struct):
    """A match whose text is bytes, so that its JSON is exact in any encoding."""

    path: str
    line: int
    text: bytes


@command(
    "snap grep -i 'todo|fixme' @~1 -- src",
    positional("pattern", "[PATTERN]", "a regular expression of Python"),
    positional("ref", "[REF]", "the stored tree to search (default: @)"),
    option(
        "-e --regexp PATTERN", "the same as PATTERN; write -e='->x' if it begins with `-`", action="append"
    ),
    switch("-F --fixed-strings", "take the pattern as plain text"),
    switch("-i --ignore-case", "let upper and lower case match each other"),
    switch("-l --files-with-matches", "list only the names of the files"),
    option("--glob GLOB", "search only the files that match, such as '*.py' or 'src/**/*.c'"),
    option("--limit N", "stop after N lines, or with -l after N files"),
    switch("--exit-code", "exit with 1 if nothing matches"),
    arguments.NAMESPACE,
    tail=PATHS,
)
def snap_grep(context: Context) -> int:
    args, console = context.args, context.console
    words = [word for word in (*(args.regexp or ()), args.pattern, args.ref) if word is not None]
    if len(words) not in (1, 2) or len(args.regexp or ()) > 1:
        raise context.usage_error("give one pattern, and at most one REF; paths go after `--`")
    pattern, ref = (*words, "@:")[:2]
    context.look_for_workspace()
    skipped: list[Skipped] = []
    found = context.stored_tree(ref).grep(
        pattern,
        paths=context.tail if ref.partition(":")[2] else context.selected_paths(),
        glob=args.glob,
        fixed=args.fixed_strings,
        ignore_case=args.ignore_case,
        on_unreadable=skipped.append,
    )
    if args.files_with_matches:
        found = (next(matches) for _, matches in groupby(found, lambda match: match.path))
    first = list(islice(found, 1))
    matches = islice(chain(first, found), args.limit)
    if not args.json:
        console.print(_lines(matches, console.paint, names_only=args.files_with_matches))
    elif args.files_with_matches:
        console.print_json(
            {"files": [documents.path_fields(match.path) for match in matches], "skipped": skipped}
        )
    else:
        lines = [_Line(match.path, match.line, _raw(match)) for match in matches]
        console.print_json({"matches": lines, "skipped": skipped})
    if not (first or args.json) and console.is_terminal:
        console.notice("Nothing matches")
    return report_skipped(console, skipped) or (
        exits.NO_MATCH if args.exit_code and not first else exits.DONE
    )


def _raw(match: Match) -> bytes:
    return match.text.encode(errors="surrogateescape")


def _lines(matches: Iterator[Match], paint: Palette, *, names_only: bool) -> Iterator[str]:
    for match in matches:
        name = paint("cyan", text.safe(match.path))
        yield (
            name if names_only else f"{name}:{paint('green', str(match.line))}:{text.safe_line(_raw(match))}"
        )
