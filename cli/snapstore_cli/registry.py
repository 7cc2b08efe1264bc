"""Every command, by the module that holds it. A module is imported only when one of its commands runs."""

from importlib import import_module

from snapstore import InputError
from snapstore_cli.context import Command

COMMANDS = {
    "Snapshots": {
        "snapshot": ("snapshots", "record a folder and print its id"),
        "diff": ("diffs", "compare two trees or folders"),
        "status": ("diffs", "list what changed since the latest snapshot"),
        "ls": ("trees", "list a tree's entries with their fingerprints"),
        "cat": ("trees", "print a file from a tree"),
        "checkout": ("trees", "write a tree into a new folder"),
        "log": ("snapshots", "show the project's history"),
        "tag": ("snapshots", "name a tree, or list the names"),
        "ignored": ("snapshots", "show what the ignore rules leave out, and why"),
    },
}

_BY_NAME = {name: place for family in COMMANDS.values() for name, place in family.items()}


def load(name: str) -> tuple[Command, str]:
    """Returns the command and its summary."""
    if name not in _BY_NAME:
        import difflib

        close = difflib.get_close_matches(name, _BY_NAME, n=1)
        hint = f"did you mean `snap {close[0]}`?" if close else "`snap --help` lists the commands"
        raise InputError("usage", f"there is no command '{name}'", hint)
    module, summary = _BY_NAME[name]
    command: Command = import_module(f"snapstore_cli.commands.{module}").COMMANDS[name]
    return command, summary


def overview() -> str:
    lines = []
    for family, commands in COMMANDS.items():
        lines += [
            f"{family.lower()}:",
            *(f"  {name:10}{summary}" for name, (_, summary) in commands.items()),
            "",
        ]
    return "\n".join(lines)
