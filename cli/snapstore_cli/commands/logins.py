"""`login` and `logout`."""

import sys

from snapstore import AGENTS, SandboxOptions
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, positional
from snapstore_cli.output import text
from snapstore_cli.runs import sandbox_options

_NAMES = ", ".join(AGENTS)


@command(
    "snap login codex",
    positional("agent", "[AGENT]", f"one of {_NAMES}; without it, list the logins"),
    sandbox_options.PROVIDER,
    sandbox_options.NETWORK,
    sandbox_options.ENV,
    tail="[-- ARGUMENT...]",
)
def snap_login(context: Context) -> None:
    args, console = context.args, context.console
    if args.agent is None:
        return _list(context)
    options = SandboxOptions(
        provider=args.provider, network=args.network, allow_hosts=args.allow_host, env=args.env
    )
    if (agent := AGENTS.get(args.agent)) and agent.preset.login_file and not agent.preset.login:
        console.notice(f"{agent.title} logs in from its chat. Sign in there, and then type /quit")
    output = sys.stderr if args.json else None
    login = context.store.login(args.agent, context.tail, sandbox=options, stdout=output, foreground=True)
    return console.result(login, notice=f"Runs with `--agent {login.agent}` now share this login")


def _list(context: Context) -> None:
    if context.tail:
        raise context.usage_error("the agent's name goes before `--`")
    logins = context.store.logins()
    rows = [(i.agent, text.time(i.changed) if i.changed else "-", " ".join(i.keys) or "-") for i in logins]
    heading, *lines = text.columns([("AGENT", "LOGIN RENEWED", "KEYS"), *rows])
    context.console.result({"logins": logins}, [context.console.paint("bold", heading), *lines])


@command("snap logout codex", positional("agent", "AGENT", f"one of {_NAMES}"))
def snap_logout(context: Context) -> None:
    agent = context.args.agent
    dropped = context.store.logout(agent)
    told = f"Dropped the login of the runs of {agent}" if dropped else f"The runs of {agent} have no login"
    context.console.result({"agent": agent, "dropped": dropped}, notice=told)
