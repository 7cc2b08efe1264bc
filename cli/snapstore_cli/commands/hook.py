"""`hook`."""

import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from snapstore import AGENTS, Agent, InputError, LogEntry, SnapstoreError
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, positional, switch
from snapstore_cli.hooks import failures, places, runner
from snapstore_cli.hooks.settings_file import SettingsFile, cause_of, entry_for
from snapstore_cli.output import text

_WITH_HOOKS = {name: agent for name, agent in AGENTS.items() if agent.events}


class _Installed(NamedTuple):
    agent: str
    scope: str
    path: str
    worktrees: bool
    problem: str | None


@command(
    "snap hook install claude",
    choice("action", ("install", "remove", "status", "run")),
    positional("agent", "[AGENT]", f"one of {', '.join(_WITH_HOOKS)}", type=str.lower),
    switch("--user", "change your own settings, which count for all of your projects"),
    switch("--worktrees", "give Claude Code a workspace when it asks for a worktree"),
    switch("--print", "with install: only show the settings to add"),
)
def snap_hook(context: Context) -> None:
    args = context.args
    if args.action == "run":
        if sys.stdin.isatty():
            raise context.usage_error(
                "`hook run` is for an agent's hooks to call; you probably want `hook install`"
            )
        runner.run(context)
    elif args.action == "status":
        _status(context)
    elif args.agent not in AGENTS:
        raise context.usage_error(f"name one of the agents {', '.join(_WITH_HOOKS)}")
    elif args.agent not in _WITH_HOOKS:
        message = f"{AGENTS[args.agent].title} has no hooks that call a command, so it gets no checkpoints"
        hint = f"`snap run --dev -- {args.agent}` runs it on a copy; or take a `snap snapshot` first"
        raise InputError("usage", message, hint)
    elif args.worktrees and args.agent != "claude":
        raise context.usage_error("only Claude Code lets a hook make its worktrees")
    elif args.action == "install":
        _install(context, AGENTS[args.agent])
    else:
        _remove(context, AGENTS[args.agent])


def _path(context: Context, agent: Agent, *, of_user: bool) -> Path:
    if of_user:
        return agent.user_path()
    return places.project_around(context, ".", agent).folder / agent.project_file


def _command(context: Context) -> str:
    """An editor's hooks often lack the shell's PATH and variables, so it spells everything out."""
    args, program = context.args, sys.argv[0]
    is_script = os.path.basename(program) == "snap" and os.path.isabs(program)
    words = [program] if is_script else [sys.executable, "-P", "-m", "snapstore_cli"]
    words += ["hook", "run"]
    if context.store.path != Path("~/.local/share/snapstore").expanduser().resolve():
        words += ["--store", str(context.store.path)]
    return shlex.join([*words, *([f"--project={args.project}"] if args.project else [])])


def _install(context: Context, agent: Agent) -> None:
    args, console = context.args, context.console
    if args.user and args.project:
        raise context.usage_error("--project names one project, so it cannot be combined with --user")
    events, command = agent.event_names(of_worktrees=False), _command(context)
    events += agent.event_names(of_worktrees=True) if args.worktrees else []
    if args.print:
        hooks = {event: [entry_for(agent, event, command)] for event in events}
        console.print([json.dumps({**agent.required_settings, "hooks": hooks}, indent=2)], page=False)
        return
    settings = SettingsFile(agent, _path(context, agent, of_user=args.user))
    had_hooks = bool(settings.commands())
    settings.add(events, command)
    _save(
        context,
        settings,
        "Updated the hooks in" if had_hooks else "Added the hooks to",
        "The hooks are already in",
    )
    failures.reserve_room()
    if not args.json:
        console.notice(
            f"Restart {agent.title}. `snap log` then shows its steps, and `snap rewind` takes a turn back"
        )
        if agent.next_step:
            console.advise(agent.next_step)


def _remove(context: Context, agent: Agent) -> None:
    settings = SettingsFile(agent, _path(context, agent, of_user=context.args.user))
    settings.remove(agent.event_names(of_worktrees=True) if context.args.worktrees else agent.events)
    _save(context, settings, "Removed the hooks from", "There are no such hooks in")


def _save(context: Context, settings: SettingsFile, if_changed: str, otherwise: str) -> None:
    changed = settings.save()
    news = f"{if_changed if changed else otherwise} {settings.path}"
    context.console.result(
        {"agent": context.args.agent, "path": settings.path, "changed": changed}, notice=news
    )


def _status(context: Context) -> None:
    candidates = (
        _installed(context, agent, scope) for agent in _WITH_HOOKS.values() for scope in ("project", "user")
    )
    installed, last, failed = list(filter(None, candidates)), _last_checkpoint(context), failures.take_all()
    rows = [
        (i.agent, i.scope, i.path, i.problem or ("with worktrees" if i.worktrees else "")) for i in installed
    ]
    lines = text.columns(rows) or ["No hooks are installed; `snap hook install AGENT` adds them"]
    if last is not None:
        author = text.safe(last.labels["agent"])
        lines.append(f"The last checkpoint is @{last.entry}, from {author} at {text.time(last.time)}")
    elif installed:
        lines.append("This project has no checkpoint yet")
    lines += ["", "The latest failures:"] if failed else []
    for failure in failed:
        times = f" ({failure.count:,} times)" if failure.count > 1 else ""
        lines.append(f"  {text.time(failure.time)}  {text.safe(failure.folder)}{times}")
        lines.append(f"    {text.safe(failure.message)}; {text.safe(failure.hint)}")
    hooks = [item._asdict() for item in installed]
    context.console.result({"hooks": hooks, "last_checkpoint": last, "failures": failed}, lines)


def _installed(context: Context, agent: Agent, scope: str) -> _Installed | None:
    path = Path.cwd() / agent.project_file
    # The status matters most when the store is what has failed.
    with suppress(SnapstoreError):
        path = _path(context, agent, of_user=scope == "user")
    try:
        settings = SettingsFile(agent, path)
    except InputError as error:
        problem = cause_of(error.__cause__ or error)
        if b"hook run" not in path.read_bytes():
            return None
        return _Installed(agent.name, scope, str(path), False, f"not checked: {problem}")
    if not (commands := settings.commands()):
        return None
    has_worktrees = bool(commands.keys() & agent.event_names(of_worktrees=True))
    return _Installed(agent.name, scope, str(path), has_worktrees, _problem(agent, settings))


def _problem(agent: Agent, settings: SettingsFile) -> str | None:
    commands = settings.commands()
    if missing := [event for event in agent.event_names(of_worktrees=False) if event not in commands]:
        return f"has no hook for {', '.join(missing)}; install again"
    programs = (shlex.split(command)[0] for command in commands.values())
    gone = next((program for program in programs if not shutil.which(program)), None)
    if gone:
        return f"calls {gone}, which is gone; install again"
    return None if settings.is_up_to_date() else "is out of date; install again"


def _last_checkpoint(context: Context) -> LogEntry | None:
    with suppress(SnapstoreError):
        return next((entry for entry in context.project.log() if entry.prompt is not None), None)
    return None
