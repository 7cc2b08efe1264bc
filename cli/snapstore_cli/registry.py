"""Every command, by the module that holds it as `snap_NAME`. A module is imported only when it is needed."""

from importlib import import_module

from snapstore import InputError
from snapstore_cli.declarations import Command

COMMANDS = {
    "Snapshots": {
        "snapshot": ("snapshots", "record a folder and print its id"),
        "diff": ("diffs", "compare two snapshots, folders or files, or show a run's changes"),
        "status": ("diffs", "list what changed since the latest snapshot"),
        "ls": ("trees", "list the files of a snapshot or another tree, with their ids"),
        "cat": ("trees", "print a file from a snapshot or another tree"),
        "grep": ("grep", "search the files of a stored tree"),
        "merge": ("merge", "merge two stored trees into a new one, and print its id"),
        "checkout": ("trees", "write a snapshot or another tree into a new folder"),
        "tag": ("snapshots", "give a snapshot or another tree a name, or list the names"),
        "ignored": ("snapshots", "show what the ignore rules leave out, and why"),
        "watch": ("watch", "watch a large project, so that commands check only what changed"),
    },
    "History": {
        "log": ("history", "list the project's history"),
        "show": ("history", "show one entry of the history, and what it changed"),
        "restore": ("restore", "put a folder back to a snapshot or another tree"),
        "revert": ("revert", "take back what one entry of the history changed, and keep later edits"),
        "hook": ("hook", "take checkpoints around every step of a coding agent"),
        "rewind": ("revert", "take back an agent's last turn, and keep your own edits"),
    },
    "Runs": {
        "run": ("execute", "run a command on a copy of the project, then review what it changed"),
        "in": ("runs", "start a run: copy the project into a workspace"),
        "exec": ("execute", "run another command in a run's sandbox"),
        "shell": ("execute", "open your shell in a run's sandbox"),
        "logs": ("detached", "show the output of a detached run"),
        "wait": ("detached", "wait for runs to end, and exit with the first code that is not 0"),
        "out": ("runs", "record what has changed in a run's workspace, and stage it"),
        "review": ("review", "review runs and checkpoints on a page in your browser"),
        "comments": ("comments", "print a run's open review comments as a prompt, or change them"),
        "apply": ("apply", "write a run's staged changes into the project"),
        "undo": ("apply", "reverse the project's last change, or a run's last apply"),
        "stop": ("runs", "end a run's command, stage its changes, and release its sandbox"),
        "discard": ("runs", "drop runs and their staged changes"),
        "ps": ("runs", "list the project's runs"),
    },
    "Sandboxes": {
        "policy": ("policy", "show what a sandbox allows, or test that it does"),
        "login": ("logins", "log a coding agent in for its runs, or list the logins"),
        "logout": ("logins", "drop the login of a coding agent's runs"),
        "tasks": ("tasks", "run many tasks at once, and stage one result for each project"),
        "sandboxes": ("sandboxes", "list the sandboxes that each provider has"),
        "serve": ("serve", "offer projects over HTTP, to programs in other languages"),
    },
    "Moving trees": {
        "export": ("transfers", "write a tree as an archive"),
        "import": ("transfers", "store an archive as a tree, and print its id"),
        "push": ("transfers", "send a tree to an S3 bucket or a shared folder"),
        "pull": ("transfers", "fetch a tree from an S3 bucket or a shared folder"),
        "remote": ("remote", "list or prune what was pushed to a bucket or a shared folder"),
    },
    "The store": {
        "namespaces": ("namespaces", "list the histories that have no folder, or delete one"),
        "du": ("upkeep", "show what takes up space in the store"),
        "forget": ("upkeep", "drop log entries and finished runs"),
        "gc": ("upkeep", "delete stored content that is no longer needed"),
        "verify": ("upkeep", "check the store for damage, and list what is affected"),
        "bench": ("bench", "time snap and other tools on a scratch copy of a project"),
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
        if name in ("init", "add", "commit"):
            hint = "`snap snapshot` records the current folder, and needs no step before it"
        raise InputError("usage", f"there is no command '{name}'", hint)
    module, summary = _BY_NAME[name]
    command: Command = getattr(import_module(f"snapstore_cli.commands.{module}"), f"snap_{name}")
    return command, summary


def overview() -> str:
    lines = []
    for family, commands in COMMANDS.items():
        rows = (f"  {name:11}{summary}" for name, (_, summary) in commands.items())
        lines += [f"{family.lower()}:", *rows, ""]
    return "\n".join(lines)
