"""What `--help` says about each command. It is imported only when help is asked for."""

import re
import textwrap
from argparse import ArgumentParser

_NO_BREAK = "\N{NO-BREAK SPACE}"
_REFS = (
    "A REF names a tree: `@` is the latest snapshot, `@~1` the one before it, and `@12` entry 12 of "
    "`snap log`. A tag, a tree's id, a run's name, a folder or an archive works too, and `REF:PATH` is a "
    "path inside it."
)

_DETAILS = {
    "snap": "Let a command or a coding agent work on a copy of your project, take checkpoints of an agent "
    "that works in the project itself, and compare any two versions of a folder. `snap COMMAND --help` "
    "explains a command.",
    "snapshot": "A snapshot holds the folder's files, links and executable bits. It leaves out .git and "
    "whatever .gitignore or .snapignore lists. Nothing is written into the folder. With "
    "`--namespace`, no ignore rule applies.",
    "diff": "`snap diff A B` compares A with B. `snap diff A` compares A with the project as it is now. "
    f"`snap diff` shows the changes of the latest run that you have not applied yet.\n{_REFS}",
    "status": "It compares the project as it is now with `@`, and records nothing.",
    "ls": f"Equal content has the same id on every machine, so an id serves as a fingerprint.\n{_REFS}",
    "cat": _REFS,
    "grep": "It prints PATH:LINE:TEXT for each line that matches, and leaves out binary files and links. "
    "REF is a stored tree, such as `@~1`, a tag, an id or `@:src`.",
    "merge": "Edits to one file are merged line by line. The result is added to the log, and no folder is "
    "changed; `snap checkout` or `snap restore` writes the files.",
    "remote": "`forget` only changes the remote's history; `gc` then deletes the content. Both are safe "
    "beside pushes and pulls from any host.",
    "namespaces": "A namespace is a log with tags, in which a tool keeps trees that have no folder. "
    "`--namespace NAME` makes a command such as `snap log` use one. Deleting one cannot be undone.",
    "checkout": f"To change a folder that already has files, use `snap restore`.\n{_REFS}",
    "tag": f"A tag can be used as a REF, and keeps its tree from being deleted.\n{_REFS}",
    "ignored": "Each path is listed with the file, the line and the pattern that ignores it.",
    "watch": "Without a watcher, each command checks every file for changes. A watcher runs in the "
    "background and tells commands which folders to check. The results are the same either way.",
    "log": "The newest entry comes first, and checkpoints are grouped under the prompt of their turn. "
    "Other commands accept an entry's number, as in `snap show @12`.",
    "show": "`snap log` lists the entries and their numbers.",
    "restore": "Files are written and deleted until the folder matches REF. Ignored files stay as they are. "
    f"The folder is recorded first, so `snap undo` can reverse the restore.\n{_REFS}",
    "revert": "Unlike `snap restore`, it leaves alone what was changed after that entry. "
    "`snap undo` reverses it.",
    "hook": "A checkpoint is a snapshot that is taken automatically. `install` adds hooks to the agent's "
    "settings, `remove` takes them out, and `status` shows whether they work. `run` is what the agent calls.",
    "rewind": "A turn is everything that the agent did in answer to one prompt. It needs the checkpoints "
    "that `snap hook install` sets up. Repeating it goes one turn further back, and `snap undo` comes "
    "forward again. If a change may not be the agent's, it asks, or without a terminal writes nothing.",
    "run": "The project is copied into a workspace, and the command runs there in a sandbox. Its changes are "
    "then staged: they are recorded, but your project stays as it is until you apply them. Most projects "
    'need `--dev` to run their tests.\n`snap run --agent codex "fix the tests"` starts a coding agent with '
    "`--dev`, your settings for it and a login. After `--` you can give it a prompt or its own flags; any "
    "other words are a command that replaces it.",
    "in": "It prints the path of the workspace, so that you or any tool can work there. `snap out` then "
    "records the changes, and `snap apply` writes them into the project.",
    "exec": "The run must still have its sandbox, as it does after `snap in` or `snap run --keep`. "
    "If the run's command is running, this one runs beside it, and the run ends when both have.",
    "shell": "It is `snap exec` with the shell that $SHELL names, so it works beside a running command too.",
    "logs": "The last 32 MiB are kept until the run is discarded or forgotten. On a terminal, colours are "
    "dropped and other control characters are spelled out.",
    "wait": "The code of each run is the one that `snap run` has in the foreground, so it is not 0 if the "
    "apply was refused. If a run's snap process was killed, it is 6.",
    "out": "Staged changes are recorded, but not yet in your project. `snap diff` shows them, and "
    "`snap apply` writes them.",
    "review": "On the page you can apply single hunks, compare runs, and write comments for the agent. "
    "Only this machine can reach it.",
    "comments": "Printing marks nothing. `snap run --continue NAME --comments` hands the open comments to "
    "the command, and each is sent once. A comment follows its line through later results, or becomes "
    "outdated. The start of an ID is enough.",
    "apply": "If you have changed the same file since the run started, that is a conflict, and nothing is "
    "written unless `--merge` or `--on-conflict` settles it. `snap undo` reverses an apply. "
    "If several attempts are staged, name the one to apply. With `--branch`, the work becomes Git "
    "commits instead.",
    "undo": "With a NAME, it reverses that run's latest apply, and the changes are staged again. Without "
    "one, it reverses whatever snap last wrote into the project.",
    "stop": "Staged changes and commits are kept, and you can still deliver them. Whatever else is in the "
    "sandbox, such as installed packages, is given up.",
    "discard": "The run's sandbox is released too. Changes that you have applied stay in the project.",
    "ps": "CHANGES counts the staged changes that you have not applied yet. Those that an apply skips "
    "by default, links and protected paths, are in brackets.",
    "policy": "The policy says which files, hosts and variables a command can reach. It comes from the "
    "settings files and from the options below, which mean the same as for `snap run`.",
    "login": "The agent logs in inside an empty sandbox, and all runs with that `--agent` then share the "
    "login. Your own login is neither read nor changed. Words after `--` go to the agent's login command.",
    "logout": "It deletes the login from the store and from running sandboxes, but does not revoke it at "
    "the agent's service. Your own login stays.",
    "tasks": "A task file lists commands, with the paths that each one locks and the tasks that it waits "
    "for. Each task runs on its own copy of the project.",
    "sandboxes": "A provider is what a command runs in: bwrap, landlock, seatbelt, docker, daytona or local.",
    "serve": "Every request needs a bearer token. GET /api/v1/openapi.json describes the routes.",
    "export": "A tar is compressed if the name given to `-o` ends in .gz, .xz, .bz2 or .zst. A bundle is "
    f"snapstore's own format, for `snap import`.\n{_REFS}",
    "import": "The project's folder is not changed. `snap checkout` or `snap restore` writes the files.",
    "push": f"Only the content that the remote lacks is sent.\n{_REFS}",
    "pull": "The project's folder is not changed. `snap checkout` or `snap restore` writes the files.",
    "du": "To free space, drop old history with `snap forget`, and then run `snap gc`.",
    "forget": "The space is freed by the next `snap gc`. Tags, and runs with a sandbox or with unapplied "
    "changes, are never dropped.",
    "gc": "It deletes content that no log entry, tag or run needs, and workspaces that no run is using. "
    "It also compresses new content harder. "
    "`snap forget` is what drops old history.",
    "verify": "It reads all stored content and compares it with its id. Only `--repair` changes anything.",
    "bench": "The peers are other tools that do the same jobs, such as Git, cp and rsync.",
    "completion": "Put the line of the example into your shell's start-up file.",
}


def details(name: str, columns: int) -> str:
    # No-break spaces keep a quoted command on one line.
    text = re.sub(r"`.*?`", lambda quoted: quoted[0].replace(" ", _NO_BREAK), _DETAILS[name])
    paragraphs = (textwrap.fill(paragraph, columns, break_on_hyphens=False) for paragraph in text.split("\n"))
    return "\n\n".join(paragraphs).replace(_NO_BREAK, " ")


def short_usage(parser: ArgumentParser, tail: str) -> str:
    """The usage line with `[options]` in place of the options, which are listed below it anyway."""
    formatter = parser.formatter_class(prog=f"{parser.prog} [options]")
    formatter.add_usage(None, [action for action in parser._actions if not action.option_strings], [], "")
    return f"{formatter.format_help().strip()} {tail}".strip()
