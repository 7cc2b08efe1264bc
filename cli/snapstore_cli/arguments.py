"""Options and kinds of value that several commands share."""

import argparse
from datetime import timedelta
from typing import NoReturn, TypedDict

import snapstore
from snapstore import InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError("usage", message, f"`{self.prog} --help` shows the usage")


def usage_error(command: str, message: str) -> InputError:
    return InputError("usage", message, f"`snap {command} --help` shows the usage")


def add_global_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("options of every command")
    group.add_argument("--store", metavar="DIR", help="the store (default: $SNAPSTORE_DIR, or in your home)")
    group.add_argument(
        "-C", metavar="DIR", dest="directories", action="append", help="act as if started in DIR"
    )
    group.add_argument("--project", metavar="ID", help="keep history under ID instead of the folder's path")
    group.add_argument("--json", action="store_true", help="print one JSON document")
    group.add_argument("-q", "--quiet", action="store_true", help="no progress and no notices")
    group.add_argument("-j", "--jobs", metavar="N", type=natural, help="worker threads (default: one a core)")
    group.add_argument(
        "--color", choices=("auto", "always", "never"), default="auto", help="when to use colour"
    )
    group.add_argument("--no-pager", action="store_true", help="never use $PAGER")


class RuleArguments(TypedDict):
    exclude: list[str]
    include: list[str]
    no_ignore: bool
    tracked: bool


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to leave out")
    group.add_argument("--exclude", metavar="PATTERN", action="append", default=[], help="leave this out too")
    group.add_argument(
        "--include", metavar="PATTERN", action="append", default=[], help="take this, even if ignored"
    )
    group.add_argument("--no-ignore", action="store_true", help="read no ignore files")
    add_tracked_option(group)


def add_tracked_option(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--tracked", action=argparse.BooleanOptionalAction, help="take what Git tracks, even if it is ignored"
    )


def rule_arguments(args: argparse.Namespace) -> RuleArguments:
    return RuleArguments(
        exclude=args.exclude, include=args.include, no_ignore=args.no_ignore, tracked=bool(args.tracked)
    )


def add_label_option(parser: "argparse._ActionsContainer", help: str) -> None:
    parser.add_argument("--label", metavar="K=V", action="append", default=[], type=_label, help=help)


def add_annotation_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--message", metavar="TEXT", default="", help="a note for the log")
    parser.add_argument("--tag", metavar="NAME", help="also give it this name")
    add_label_option(parser, "attach a label")


def add_tar_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--strip-components",
        metavar="N",
        type=natural,
        default=0,
        help="drop N leading folders of a tar's paths",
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
        "--merge", action=action, default=by_default, help="merge text edits that do not overlap"
    )
    parser.add_argument(
        "--on-conflict",
        choices=("fail", "skip", "markers", *(("ours", "theirs") if with_winners else ())),
        default="fail",
        help="write nothing, leave those paths alone, or put both versions in the file"
        + ("; keep the project's version, or take the run's" if with_winners else ""),
    )


def add_allow_empty_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-empty", action="store_true", help="accept a result that keeps no path of the base"
    )


class _RunName(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, name: object, flag: str | None = None
    ) -> None:
        if name is not None and name is not argparse.SUPPRESS:
            if getattr(args, "run", None) not in (None, name):
                parser.error(f"two runs are named, {args.run} and {name}; a command acts on one")
            args.run = name


def add_run_option(parser: argparse.ArgumentParser, *, positional: bool = True) -> None:
    default = "default: the project's latest run"
    if positional:
        parser.add_argument(
            "run_name", metavar="NAME", nargs="?", action=_RunName, help=f"the run ({default})"
        )
    parser.add_argument(
        "--run",
        "--sandbox",
        metavar="NAME",
        action=_RunName,
        help="the same as NAME" if positional else default,
    )


def add_answer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do it without asking")
    parser.add_argument("--dry-run", action="store_true", help="show what it would do")
