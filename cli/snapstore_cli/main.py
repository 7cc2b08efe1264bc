"""Parses the command line, runs one command, and turns whatever goes wrong into a message and a code."""

import argparse
import os
import signal
import sys
from contextlib import closing, suppress
from typing import NoReturn

import snapstore
from snapstore import InputError, MachineError, SnapstoreError
from snapstore_cli import documents, exits, registry, text
from snapstore_cli.arguments import Parser, add_global_options
from snapstore_cli.console import Console
from snapstore_cli.context import Command, Context, require_folder

_OPTIONS_WITH_VALUE = frozenset({"--store", "-C", "--project", "-j", "--jobs", "--color"})


def run() -> NoReturn:
    code = main(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
    # All is written and closed by now, and tearing the interpreter down would only take time.
    os._exit(code)


def main(argv: list[str]) -> int:
    options = argv[: argv.index("--")] if "--" in argv else argv
    console, as_json = Console(), "--json" in options
    try:
        command, args, tail = _parse(argv)
        console, as_json = Console(color=args.color, quiet=args.quiet, pager=not args.no_pager), args.json
        for folder in args.directories or ():
            require_folder(folder)
            os.chdir(folder)
        with closing(Context(args, tail, console)) as context:
            return command.run(context)
    except SnapstoreError as error:
        return report(console, error, as_json)
    except BrokenPipeError:
        return exits.DONE
    except KeyboardInterrupt:
        console.tell("interrupted")
        return exits.SIGNAL_BASE + signal.SIGINT
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
        return report(console, MachineError("io", cause, "mend the cause and run the command again"), as_json)


def report(console: Console, error: SnapstoreError, as_json: bool) -> int:
    if as_json:
        fields = {"kind": error.kind, "message": error.message, "hint": error.hint}
        with suppress(OSError):
            console.print_json({"error": {key: documents.valid_text(value) for key, value in fields.items()}})
    label = console.paint_notice("red", "error:")
    console.tell(f"{label} {text.safe(error.message)}", console.hint(text.safe(error.hint)))
    return exits.for_error(error)


def _parse(argv: list[str]) -> tuple[Command, argparse.Namespace, list[str]]:
    position = 0
    while position < len(argv) and argv[position].startswith("-"):
        position += 2 if argv[position] in _OPTIONS_WITH_VALUE else 1
    if position >= len(argv) or "--version" in argv[:position]:
        _without_command(argv[:position])
    name, rest = argv[position], argv[:position] + argv[position + 1 :]
    if name == "help":
        return _parse([*argv[position + 1 :], "--help"])
    command, summary = registry.load(name)
    parser = _parser(f"snap {name}", f"{summary[0].upper()}{summary[1:]}.", f"example:\n  {command.example}")
    command.add_arguments(parser)
    add_global_options(parser)
    if command.tail and {"-h", "--help"} & set(rest):
        parser.usage = parser.format_usage().removeprefix("usage: ").rstrip() + " " + command.tail
    if "--" not in rest:
        return command, parser.parse_intermixed_args(rest), []
    if not command.tail:
        return command, parser.parse_args(rest), []
    end = rest.index("--")
    return command, parser.parse_intermixed_args(rest[:end]), rest[end + 1 :]


def _without_command(options: list[str]) -> NoReturn:
    epilog = f"{registry.overview()}\nexample:\n  snap snapshot -m before; ...; snap diff @"
    parser = _parser("snap", "Records folders as trees, and compares them.", epilog)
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
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
