"""Makes, lists and drops the logins that the built-in agents have for their runs."""

import os
from datetime import UTC, datetime

from msgspec.structs import replace

from snapstore.agents import AGENTS, Agent
from snapstore.errors import InputError
from snapstore.history.projects import ProjectRef
from snapstore.objects.paths import printable
from snapstore.operations.runs import agent_jobs, policies
from snapstore.remedies import use_option
from snapstore.results.logins import Login
from snapstore.sandbox import home, home_copies, resolution, typed_files
from snapstore.sandbox.agents.logins import SharedLogin
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import Job
from snapstore.sandbox.resolution import GUEST_PROVIDERS, Resolution
from snapstore.session import Session


def log_in(session: Session, name: str, launch: Launch, options: SandboxOptions) -> Login:
    """The sandbox is empty and belongs to no project, so only the user's own settings have a say."""
    agent, layout = _built_in(name), session.objects.layout
    preset, shared = agent.preset, SharedLogin(layout, agent)
    if not preset.login_file:
        message = f"{agent.title} keeps its login among its settings, so its runs cannot share one"
        raise InputError("usage", message, f"set {preset.key_variables[0]}")
    with shared.new_home() as own_home, home.temporary() as nowhere:
        project = ProjectRef(os.fsencode(nowhere))
        options = replace(options, agent=name)
        _check(resolution.resolve(policies.places_of(session, project), options), agent)
        resolved = policies.enforceable(session, project, options)
        policy = resolved.policy
        home_copies.copy_into(own_home, agent_jobs.home_sources(policy._replace(home_copy=())), layout.root)
        if preset.has_many_logins:
            shared.give_to(own_home)
        os.mkdir(workspace := os.path.join(own_home, "login"))
        start = policy.command.value if policy.command else [preset.program]
        start = start[:1] if os.path.basename(start[0]) == preset.program else start
        # A browser reaches a server in the sandbox only if that shares this machine's loopback interface.
        flags = launch.command or (() if policy.network.is_open else preset.login_without_callback)
        launch = launch._replace(
            command=[*start, *preset.always, *preset.login, *flags],
            variables={**preset.variables, **preset.variables_with_login, **preset.variables_if_isolated},
        )
        paths = policies.sandbox_paths(session, project)._replace(workspace=workspace, home=own_home)
        ended = resolved.provider.execute(Job("login", launch, policy, paths))
        # An agent that logs in from its chat may be left with Ctrl-C, so the file counts more than the code.
        if (ended.exit_code and preset.login) or not shared.take_from(own_home):
            ending = (
                f"exited with {ended.exit_code}" if ended.exit_code else f"wrote no ~/{preset.login_file}"
            )
            hosts = list(dict.fromkeys(item.allow_host for item in ended.refused if item.allow_host))
            refused = use_option("would permit the connections that the sandbox refused", allow_hosts=hosts)
            message = f"the login of {agent.title} {ending}; nothing was changed"
            raise InputError("login_failed", message, refused if hosts else "see its output for the cause")
    return _describe(session, agent)


def _check(resolved: Resolution, agent: Agent) -> None:
    if resolved.provider_name in GUEST_PROVIDERS:
        message = f"the provider {resolved.provider_name} cannot share a login between runs"
        other = use_option("chooses one on this machine", provider=...)
        raise InputError("unenforceable", message, f"set {agent.preset.key_variables[0]}", other)


def log_out(session: Session, name: str) -> bool:
    return SharedLogin(session.objects.layout, _built_in(name)).drop()


def describe_all(session: Session) -> list[Login]:
    return [_describe(session, agent) for agent in AGENTS.values()]


def _describe(session: Session, agent: Agent) -> Login:
    changed = SharedLogin(session.objects.layout, agent).changed_at()
    keys = tuple(filter(os.environ.get, agent.preset.key_variables))
    return Login(agent.name, None if changed is None else datetime.fromtimestamp(changed, UTC), keys)


def _built_in(name: str) -> Agent:
    if name not in AGENTS:
        message = f"there is no built-in agent {printable(name)}"
        raise InputError("usage", message, typed_files.nearest(name, sorted(AGENTS)))
    return AGENTS[name]
