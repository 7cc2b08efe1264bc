"""Parses the command line, runs one command, and turns whatever goes wrong into a message and a code."""

import argparse
import os
import sys
from contextlib import closing, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, NoReturn

from msgspec import structs

import snapstore
from snapstore import InputError, MachineError, Remedy, SnapstoreError
from snapstore_cli import command_word, exits, registry
from snapstore_cli.arguments import Parser, add_global_options, condensed
from snapstore_cli.context import Context, require_folder
from snapstore_cli.declarations import Command
from snapstore_cli.output import documents, streams
from snapstore_cli.output.console import Console
from snapstore_cli.output.notices import report_error

if TYPE_CHECKING:
    from snapstore_cli.output.pager import RunPager

# A fixed width saves argparse from importing shutil for every command.
_HELP_COLUMNS = 100


def main(argv: list[str], run_pager: "RunPager | None" = None) -> int:
    options = argv[: argv.index("--")] if "--" in argv else argv
    console, failure_code = Console(as_json="--json" in options), None
    try:
        name, rest = _split_off_command(argv)
        command, parser = _with_full_help(name) if {"-h", "--help"} & set(rest) else prepare(name)
        failure_code = command.failure_code
        args, tail = _parse(command, parser, rest)
        console = Console(
            as_json=args.json,
            color=args.color,
            quiet=args.quiet,
            pager=not args.no_pager,
            run_pager=run_pager,
        )
        for folder in args.directories or ():
            require_folder(folder)
            os.chdir(folder)
        if report := getattr(args, "report", None):
            streams.clear_for_report(report)
            console.report = report
        if name != "hook" and not args.quiet and sys.stderr.isatty():
            from snapstore_cli.hooks import failures

            failures.tell_new(console)
        with closing(Context(name, args, tail, console)) as context:
            try:
                return command.run(context) or exits.DONE
            except SnapstoreError as error:
                if (namespace := getattr(args, "namespace", None)) is not None:
                    error.remedies = tuple(_in_namespace(way, namespace) for way in error.remedies)
                raise
    except SnapstoreError as error:
        failure = error
    except KeyboardInterrupt:
        console.tell("interrupted")
        return failure_code or exits.INTERRUPTED
    except MemoryError:
        failure = MachineError(
            "out_of_memory", "snap ran out of memory", "raise the memory limit, or give fewer paths"
        )
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
        failure = MachineError("io", cause, "fix the cause and run the command again")
    if command_word.is_hook_run(argv) and not sys.stdin.isatty():
        from snapstore_cli.hooks import failures

        failures.record(failure)
        console.as_json = False
    with suppress(OSError, SnapstoreError):
        console.save_report(documents.error(failure))
    code = report_error(console, failure, as_json=console.as_json)
    return failure_code or code


@cache
def prepare(name: str) -> tuple[Command, Parser]:
    command, summary = registry.load(name)
    parser = _parser(f"snap {name}", f"{summary[0].upper()}{summary[1:]}.", f"example:\n  {command.example}")
    # Without one, argparse formats a usage line for every parse. `--help` has its own.
    parser.usage = parser.prog
    command.add_arguments(parser)
    add_global_options(parser)
    return command, parser


@cache
def _with_full_help(name: str) -> tuple[Command, Parser]:
    from snapstore_cli import help_texts

    command, parser = prepare(name)
    parser.usage = help_texts.short_usage(parser, command.tail)
    parser.description = f"{parser.description}\n\n{help_texts.details(name, _HELP_COLUMNS)}"
    return command, parser


def _split_off_command(argv: list[str]) -> tuple[str, list[str]]:
    position = command_word.position(argv)
    if position >= len(argv) or "--version" in argv[:position]:
        _without_command(argv[:position])
    if argv[position] == "help":
        return _split_off_command([*argv[position + 1 :], "--help"])
    return argv[position], argv[:position] + argv[position + 1 :]


def _parse(command: Command, parser: Parser, rest: list[str]) -> tuple[argparse.Namespace, list[str]]:
    end = rest.index("--") if "--" in rest else len(rest)
    words, tail = condensed(rest[:end]), rest[end:]
    if "--namespace" not in parser._option_string_actions and any(
        word.partition("=")[0] == "--namespace" for word in words
    ):
        _refuse_namespace(parser)
    if tail and not command.tail:
        return parser.parse_args(words + tail), []
    args, extra = parser.parse_known_intermixed_args(words)
    if not extra:
        return args, tail[1:]
    message = f"unrecognized arguments: {' '.join(extra)}"
    # After a word that is no flag, the rest is more likely a command whose `--` is missing.
    if extra[0].startswith("-"):
        import difflib

        close = difflib.get_close_matches(extra[0].partition("=")[0], parser._option_string_actions, 1, 0.75)
        hint = f"did you mean `{close[0]}`?" if close else f"`{parser.prog} --help` lists the options"
    elif tail:
        parser.error(message)
    else:
        place = f"{command.tail.strip('[]').removeprefix('-- ').rstrip('.')} goes last, after `--`; "
        hint = f"{place if command.tail else ''}here is an example: `{command.example}`"
    raise InputError("usage", message, hint)


def _takes_namespace(name: str) -> bool:
    return name in registry.NAMES and "--namespace" in prepare(name)[1]._option_string_actions


def _in_namespace(way: Remedy | str, namespace: str) -> Remedy | str:
    """Without the option, the command in a hint would act on the current folder's project."""
    if isinstance(way, str) or not _takes_namespace("tag" if way.method == "tags" else way.method or ""):
        return way
    return structs.replace(way, options={"namespace": namespace, **way.options})


def _refuse_namespace(parser: Parser) -> NoReturn:
    able = filter(_takes_namespace, registry.NAMES)
    hint = f"a namespace has no folder and no runs; it is for {', '.join(able)}"
    raise InputError("usage", f"`{parser.prog}` does not take --namespace", hint)


def _without_command(options: list[str]) -> NoReturn:
    from snapstore_cli import help_texts

    epilog = f"{registry.overview()}\nexample:\n  snap run --dev -- npm test"
    parser = _parser("snap", help_texts.details("snap", _HELP_COLUMNS), epilog)
    parser.usage = "snap [options] COMMAND [arguments]"
    version = f"snapstore {snapstore.__version__} ({snapstore.KERNELS} kernels)"
    parser.add_argument("--version", action="version", version=version)
    add_global_options(parser)
    parser.parse_args(options)
    raise InputError("usage", "no command was given", "`snap --help` lists the commands")


def _parser(prog: str, description: str, epilog: str) -> Parser:
    # An abbreviation that works today could become ambiguous when an option is added.
    return Parser(
        prog=prog,
        description=description,
        epilog=epilog,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=_HELP_COLUMNS),
        allow_abbrev=False,
    )
