"""The parser, and the options that several commands share."""

import argparse
from typing import Any, NoReturn

from snapstore import InputError
from snapstore_cli.declarations import Argument, choice, group, option, positional, repeated, switch, together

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


add_global_options = group(
    "options of every command",
    option("--store DIR", "where history is kept (default: $SNAPSTORE_DIR, or ~/.local/share/snapstore)"),
    option("-C DIR", "act as if started in DIR", dest="directories", action="append"),
    option("--project ID", "keep history under ID instead of the folder's path"),
    switch("--json", "print one JSON document"),
    switch("-q --quiet", "show no progress and no notices"),
    option("-j --jobs N", "how many workers to use (default: one per core)"),
    choice("--color", ("auto", "always", "never"), "when to use colour", default="auto"),
    switch("--no-pager", "never use $PAGER"),
)
TRACKED = switch(
    "--tracked",
    "include files that Git tracks, even if they are ignored (the default, except in runs)",
    negatable=True,
)
RULES = group(
    "what to leave out",
    repeated("--exclude PATTERN", "also leave out paths that match, as in .gitignore"),
    repeated("--include PATTERN", "include paths that match, even if they are ignored"),
    switch("--no-ignore", "do not follow .gitignore or .snapignore"),
    TRACKED,
)
ANNOTATIONS = together(
    option("-m --message TEXT", "a note for the log", default=""),
    option("--tag NAME", "also give the tree this name"),
    repeated("--label K=V", "attach a label"),
)
STRIP_COMPONENTS = option(
    "--strip-components N", "when reading an archive, drop N leading folders from its paths", default=0
)
NAMESPACE = option("--namespace NAME", "use this namespace of the store instead of a project")
REMOTE = together(
    positional("url", "URL", "s3://BUCKET/PREFIX or file:///PATH"),
    option("--endpoint URL", "the address of the S3 server (default: $AWS_ENDPOINT_URL)"),
    option("--timeout T", "the time limit for each request (default: 120s)", default="120s"),
)
RETENTION = together(
    option("--keep-last N", "drop all but the newest N entries"),
    option("--older-than AGE", "drop entries at least this old, such as 30d"),
    option("--max-size SIZE", "drop the oldest entries until the history fits, such as 5G"),
)
DRY_RUN = switch("--dry-run", "show what would happen, and change nothing")
ALLOW_EMPTY = switch("--allow-empty", "accept a result in which every original file is gone")


def retention_rules(args: argparse.Namespace) -> dict[str, Any]:
    """`RETENTION` and `--label`, as the keyword arguments of any `forget`."""
    return {
        "keep_last": args.keep_last,
        "older_than": args.older_than,
        "max_size": args.max_size,
        "labels": dict(args.label),
    }


class _RunName(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, name: object, flag: str | None = None
    ) -> None:
        if name is not None and name is not argparse.SUPPRESS:
            if getattr(args, "run", None) not in (None, name):
                parser.error(f"two runs are named, {args.run} and {name}; a command acts on one")
            args.run = name


def run_name(*more_flags: str, is_positional: bool = True) -> Argument:
    which, flags = "the run (default: the project's latest run)", " ".join(["--run", *more_flags, "NAME"])
    if not is_positional:
        return option(flags, which, action=_RunName)
    return together(
        positional("run_name", "[NAME]", which, action=_RunName),
        option(flags, "the same as NAME", action=_RunName),
    )
