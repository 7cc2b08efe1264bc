"""Options and kinds of value that several commands share."""

import argparse
from datetime import timedelta
from typing import NoReturn, NotRequired, TypedDict, get_args

import snapstore
from snapstore import InputError

_MOST_OPTIONS = 2000


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError("usage", message, f"`{self.prog} --help` shows the usage")


def condensed(words: list[str]) -> list[str]:
    """argparse takes time by the square of the number of options.

    So neighbouring `--hunk` options become one, with NUL between the ids, and the rest are limited.
    """
    groups: list[list[str]] = []
    for word in words:
        if groups[-1:] == [["--hunk"]] and not word.startswith("-"):
            word = f"{groups.pop()[0]}={word}"
        if groups and word.startswith("--hunk=") and groups[-1][0].startswith("--hunk="):
            groups[-1].append(word.removeprefix("--hunk="))
        else:
            groups.append([word])
    kept = list(map("\0".join, groups))
    if (count := sum(word.startswith("-") for word in kept)) > _MOST_OPTIONS:
        message = f"the command has {count:,} options, and the limit is {_MOST_OPTIONS:,}"
        raise InputError("limit", message, "long lists belong in .snapignore or in a settings file")
    return kept


def usage_error(command: str, message: str) -> InputError:
    return InputError("usage", message, f"`snap {command} --help` shows the usage")


def add_global_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("options of every command")
    group.add_argument(
        "--store",
        metavar="DIR",
        help="where history is kept (default: $SNAPSTORE_DIR, or ~/.local/share/snapstore)",
    )
    group.add_argument(
        "-C", metavar="DIR", dest="directories", action="append", help="act as if started in DIR"
    )
    group.add_argument("--project", metavar="ID", help="keep history under ID instead of the folder's path")
    group.add_argument("--json", action="store_true", help="print one JSON document")
    group.add_argument("-q", "--quiet", action="store_true", help="show no progress and no notices")
    group.add_argument(
        "-j", "--jobs", metavar="N", type=natural, help="how many workers to use (default: one per core)"
    )
    group.add_argument(
        "--color", choices=("auto", "always", "never"), default="auto", help="when to use colour"
    )
    group.add_argument("--no-pager", action="store_true", help="never use $PAGER")


class RuleArguments(TypedDict):
    exclude: list[str]
    include: list[str]
    no_ignore: bool
    tracked: NotRequired[bool]


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to leave out")
    group.add_argument(
        "--exclude",
        metavar="PATTERN",
        action="append",
        default=[],
        help="also leave out paths that match, as in .gitignore",
    )
    group.add_argument(
        "--include",
        metavar="PATTERN",
        action="append",
        default=[],
        help="include paths that match, even if they are ignored",
    )
    group.add_argument("--no-ignore", action="store_true", help="do not follow .gitignore or .snapignore")
    add_tracked_option(group)


def add_tracked_option(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--tracked",
        action=argparse.BooleanOptionalAction,
        help="include files that Git tracks, even if they are ignored (the default, except in runs)",
    )


def rule_arguments(args: argparse.Namespace) -> RuleArguments:
    rules = RuleArguments(exclude=args.exclude, include=args.include, no_ignore=args.no_ignore)
    if args.tracked is not None:
        rules["tracked"] = args.tracked
    return rules


def add_label_option(parser: "argparse._ActionsContainer", help: str) -> None:
    parser.add_argument("--label", metavar="K=V", action="append", default=[], type=_label, help=help)


def add_annotation_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--message", metavar="TEXT", default="", help="a note for the log")
    parser.add_argument("--tag", metavar="NAME", help="also give the tree this name")
    add_label_option(parser, "attach a label")


def add_tar_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--strip-components",
        metavar="N",
        type=natural,
        default=0,
        help="when reading an archive, drop N leading folders from its paths",
    )


def _label(value: str) -> tuple[str, str]:
    key, equals, text = value.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"'{value}' is not of the form KEY=VALUE")
    return key, text


def natural(value: str) -> int:
    if not (value.isascii() and value.isdigit() and len(value) <= 18):
        raise argparse.ArgumentTypeError(f"'{value}' is not a whole number of 0 or more")
    return int(value)


def duration(value: str) -> timedelta:
    try:
        return snapstore.parse_duration(value)
    except InputError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def size(value: str) -> int:
    try:
        return snapstore.parse_size(value)
    except InputError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def add_merge_options(
    parser: argparse.ArgumentParser, *, by_default: bool = False, with_winners: bool = False
) -> None:
    action = argparse.BooleanOptionalAction if by_default else "store_true"
    parser.add_argument(
        "--merge",
        action=action,
        default=by_default,
        help="if both sides edited a text file, merge the edits that do not overlap",
    )
    parser.add_argument(
        "--on-conflict",
        choices=("fail", "skip", "markers", *(("ours", "theirs") if with_winners else ())),
        default="fail",
        help="`fail` writes nothing (the default), `skip` leaves those files alone, "
        "`markers` writes both versions into the file"
        + (", `ours` keeps the project's version, `theirs` takes the run's" if with_winners else ""),
    )


def add_allow_empty_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-empty", action="store_true", help="accept a result in which every original file is gone"
    )


class _RunName(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, name: object, flag: str | None = None
    ) -> None:
        if name is not None and name is not argparse.SUPPRESS:
            if getattr(args, "run", None) not in (None, name):
                parser.error(f"two runs are named, {args.run} and {name}; a command acts on one")
            args.run = name


def add_run_option(parser: argparse.ArgumentParser, *more_flags: str, positional: bool = True) -> None:
    which = "the run (default: the project's latest run)"
    if positional:
        parser.add_argument("run_name", metavar="NAME", nargs="?", action=_RunName, help=which)
    parser.add_argument(
        "--run",
        *more_flags,
        metavar="NAME",
        action=_RunName,
        help="the same as NAME" if positional else which,
    )


def add_answer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="go ahead without asking")
    add_dry_run_option(parser)
    add_accept_option(parser)


def add_accept_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--accept",
        metavar="REASON",
        choices=get_args(snapstore.HazardReason),
        action="append",
        default=[],
        help="go ahead despite conflicts of this reason: %(choices)s",
    )


def add_dry_run_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what would happen, and change nothing")
