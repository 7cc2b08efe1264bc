"""The sandbox flags, the trust question, and what is told about a policy."""

import os
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from snapstore import AGENTS, InputError, PolicyReport, Project, RefusedConnection, SandboxOptions
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, group, option, repeated, switch, together
from snapstore_cli.output import notices, prompts, text
from snapstore_cli.output.console import Console
from snapstore_cli.runs import workspace_options

_REFUSALS = {
    "administrator": "not on the administrator's list",
    "denied": "on a deny list",
    "not_listed": "not on the allow list",
    "private_address": "a loopback or private address",
}


TRUST = switch("--trust", "accept the extra access that the project's own settings ask for")
PROVIDER = choice(
    "--provider",
    ("local", "bwrap", "landlock", "seatbelt", "docker", "daytona"),
    "what the command runs in",
    type=str.lower,
)
NETWORK = together(
    choice(
        "--network",
        ("allow_all", "block", "cidr_allow_list"),
        "what the command may connect to",
        type=str.lower,
    ),
    repeated("--allow-host HOST", "allow this host, *.domain or address range, and refuse all others"),
)
ENV = repeated("--env NAME[=VALUE]", "pass this environment variable to the command")
SANDBOX = group(
    "the sandbox",
    PROVIDER,
    option("--environment NAME", "use the provider, image and network that the settings give this name"),
    option("--agent NAME", f"start {', '.join(AGENTS)} or an agent of your settings"),
    option("--image IMAGE", "the container image, for docker and daytona"),
    NETWORK,
    repeated("--ro PATH", "also let the command read this path"),
    ENV,
    repeated(
        "--home-copy PATH",
        "copy this path from your home folder into the sandbox's; changes to it are not copied back",
    ),
    switch("--allow-project-paths", "start even if an editable install or a link leads to the real project"),
    TRUST,
)


def options(context: Context, project: Project) -> SandboxOptions:
    args = context.args

    def as_typed(path: str) -> bool:
        return not path or path.startswith(("/", "~"))

    options = SandboxOptions(
        provider=args.provider,
        isolation=getattr(args, "isolation", None),
        environment=args.environment,
        agent=args.agent,
        image=args.image,
        network=args.network,
        allow_hosts=args.allow_host,
        read_only=[path if as_typed(path) else os.path.relpath(path, project.folder) for path in args.ro],
        env=args.env,
        home_copy=[path if as_typed(path) else os.path.abspath(path) for path in args.home_copy],
        allow_project_paths=args.allow_project_paths or None,
    )
    # `exec` works in a workspace that exists, and has no flags that shape one.
    return (
        replace(options, **workspace_options.workspace_arguments(args, project)) if "dev" in args else options
    )


def policy_for_copy(context: Context, project: Project, options: SandboxOptions) -> PolicyReport:
    """A follow-up and a fork keep the flags of their run."""
    earlier = (context.args.continue_run or context.args.fork or "").partition("@")[0]
    return (project.run(earlier) if earlier else project).policy(options)


def enforced(report: PolicyReport) -> str:
    return f"provider {report.provider}: {text.clipped(report.summary)}"


def _untrusted_lines(report: PolicyReport) -> list[str]:
    return [text.safe(f"  {item.what}  ({item.source})") for item in report.untrusted]


def tell_policy_problems(console: Console, report: PolicyReport) -> None:
    """For commands that only show a policy."""
    notices.tell_warnings(console, report.warnings)
    if report.refusal:
        console.warn(f"no run can start: {report.refusal}")
    if report.untrusted:
        shown = text.cut_short(map(text.clipped, _untrusted_lines(report)), len(report.untrusted))
        lines = [*shown, console.hint("`--trust` allows it")]
        console.warn("the project's own settings would let a command do what you have not allowed:", *lines)


def obtain_trust(context: Context, project: Project, report: PolicyReport) -> None:
    """With no terminal to ask on, it leaves the refusal to the call that would start the command."""
    notices.tell_notices(context.console, report.notices)
    ask_for_trust(context, project, report)


def ask_for_trust(context: Context, project: Project, report: PolicyReport) -> None:
    console = context.console
    if not report.untrusted or report.refusal or not (context.args.trust or prompts.can_ask()):
        return
    lines = ["The project's own settings would let the command:", *_untrusted_lines(report)]
    if context.args.trust:
        console.notice(*map(text.clipped, text.cut_short(lines, len(lines))))
    else:
        # The question shows everything, since what it hid would be allowed too.
        console.tell(*lines)
        if not prompts.confirm(console, "Allow that, until the settings change?"):
            message = "the project's settings were not trusted; nothing was started"
            raise InputError("untrusted", message, "take that out of the project's settings, or answer yes")
    project.trust(report)


def tell_refused(console: Console, refused: Sequence[RefusedConnection]) -> None:
    if not refused:
        return
    rows = [
        (f"[{i.host}]:{i.port}" if ":" in i.host else f"{i.host}:{i.port}", _REFUSALS[i.reason])
        for i in refused
    ]
    message = f"the sandbox refused {text.count(len(rows), 'connection')}"
    console.warn(message, *notices.path_table(rows), kind="connections_refused")
    if remedies := dict.fromkeys(item.allow_host for item in refused if item.allow_host):
        flags = " ".join(f"--allow-host {shlex.quote(host)}" for host in remedies)
        console.tell(console.hint(f"`{flags}` would permit that"))
