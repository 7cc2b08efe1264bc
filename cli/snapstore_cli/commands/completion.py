"""`completion`."""

from argparse import ArgumentParser

import shtab

from snapstore_cli import arguments, registry
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command

_FOLDER_WORDS = ("DIR",)
_FILE_WORDS = ("FILE", "FILE|ID", "PATH", "REF", "A", "B")


def whole_parser(program: str) -> ArgumentParser:
    """Every command in one parser, which running a command never takes the time to build."""
    parser = ArgumentParser(program)
    arguments.add_global_options(parser)
    commands = parser.add_subparsers()
    for name in registry.NAMES:
        command, summary = registry.load(name)
        own = commands.add_parser(name, help=summary)
        command.add_arguments(own)
        arguments.add_global_options(own)
        for action in own._actions:
            if action.metavar in _FOLDER_WORDS + _FILE_WORDS:
                vars(action)["complete"] = shtab.DIRECTORY if action.metavar in _FOLDER_WORDS else shtab.FILE
    return parser


@command(
    'eval "$(snap completion bash)"',
    choice("shell", ("bash", "zsh", "fish")),
    choice("--command", ("snap", "snapstore"), "the name to complete", default="snap"),
)
def snap_completion(context: Context) -> None:
    script = shtab.complete(whole_parser(context.args.command), context.args.shell)
    context.console.print([script], page=False)
