"""Every command, by the module that holds it. A module is imported only when one of its commands runs."""

from importlib import import_module

from snapstore import InputError
from snapstore_cli.context import Command

COMMANDS = {
    "Snapshots": {
        "snapshot": ("snapshots", "record a folder and print its id"),
        "diff": ("diffs", "compare two trees or folders, or show what a run has staged"),
        "status": ("diffs", "list what changed since the latest snapshot"),
        "ls": ("trees", "list a tree's entries with their fingerprints"),
        "cat": ("trees", "print a file from a tree"),
        "checkout": ("trees", "write a tree into a new folder"),
        "tag": ("snapshots", "name a tree, or list the names"),
        "ignored": ("snapshots", "show what the ignore rules leave out, and why"),
        "watch": ("watch", "watch a large project, so that commands check only what changed"),
    },
    "History": {
        "log": ("history", "list the project's history"),
        "show": ("history", "show one entry of the history, and what it changed"),
        "restore": ("restore", "make an existing folder match a tree"),
        "revert": ("revert", "take back what one entry changed, and keep later edits"),
        "hook": ("hook", "take a checkpoint after every step of a coding agent"),
        "rewind": ("revert", "take back an agent's last turn, and keep your own edits"),
    },
    "Runs": {
        "run": ("execute", "run a command on a copy of the project, then review what it changed"),
        "in": ("runs", "start a run: copy the project into a workspace"),
        "exec": ("execute", "run another command in a run's sandbox"),
        "out": ("runs", "copy a run's workspace out, and stage the result"),
        "review": ("review", "review runs and checkpoints on a page in your browser"),
        "apply": ("apply", "write a run's staged changes into the project"),
        "undo": ("apply", "reverse a run's last apply, or the project's last change"),
        "stop": ("runs", "end a run's command, copy out, and release its sandbox"),
        "discard": ("runs", "drop a run and its staged changes"),
        "ps": ("runs", "list the project's runs"),
    },
    "Sandboxes": {
        "policy": ("policy", "show what a sandbox may do, or prove it"),
        "tasks": ("tasks", "run many tasks at once, and stage one result for each project"),
        "sandboxes": ("sandboxes", "list the sandboxes that each provider has"),
        "serve": ("serve", "offer projects over HTTP, to programs in other languages"),
    },
    "Moving trees": {
        "export": ("transfers", "write a tree as an archive"),
        "import": ("transfers", "store an archive as a tree, and print its id"),
        "push": ("transfers", "send a tree to an S3 bucket or a shared folder"),
        "pull": ("transfers", "fetch a tree from there, and print its id"),
    },
    "The store": {
        "du": ("upkeep", "show what takes space"),
        "forget": ("upkeep", "drop log entries and finished runs"),
        "gc": ("upkeep", "free what nothing refers to"),
        "verify": ("upkeep", "check every object, and name what damage affects"),
        "bench": ("bench", "time snap beside its peers, on a scratch copy"),
        "completion": ("completion", "print a script that completes commands in your shell"),
    },
}

_BY_NAME = {name: place for family in COMMANDS.values() for name, place in family.items()}
NAMES = tuple(_BY_NAME)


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
            *(f"  {name:11}{summary}" for name, (_, summary) in commands.items()),
            "",
        ]
    return "\n".join(lines)
