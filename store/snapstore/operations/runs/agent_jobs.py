"""Completes a job for a coding agent, and says what would keep one from working."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from snapstore.agents import Agent
from snapstore.errors import InputError
from snapstore.history.runs import RunRecord
from snapstore.notices import Notice, notice
from snapstore.objects.layout import Layout
from snapstore.remedies import use, use_option
from snapstore.sandbox import home
from snapstore.sandbox.agents import commands, conversations, settings
from snapstore.sandbox.agents.logins import SharedLogin
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import Policy, is_within
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Job
from snapstore.sandbox.resolution import GUEST_PROVIDERS, Resolution


def home_sources(policy: Policy) -> dict[str, str]:
    """What is to be copied, and the user's settings for the agent, by their paths in the sandbox's home."""
    asked = {path: os.path.join(loading.home(), path) for path in _home_copies(policy)}
    return asked | (settings.users_files(policy.agent, _home_copies(policy)) if policy.agent else {})


def brings_own_credentials(policy: Policy) -> bool:
    """Whether the agent needs no login from the store."""
    return policy.agent is not None and (_has_key(policy.agent, policy) or _has_copied_login(policy))


def completed(job: Job, resolved: Resolution, run: RunRecord, layout: Layout) -> Job:
    """Gives the job its final command. Call it once the run's home is in place."""
    launch, paths, agent = job.launch, job.paths, job.policy.agent
    typed = commands.understand(launch.command, launch.prompt, job.policy)
    situation = commands.Situation(
        has_terminal=_has_terminal(launch),
        is_isolated=_is_isolated(resolved),
        can_nest=agent is not None and _can_nest(resolved, paths.workspace, layout),
        has_conversation=agent is not None and _has_conversation(agent, job, run),
    )
    launch = launch._replace(command=commands.complete(typed, job.policy, situation), prompt=None)
    if started := commands.agent_started_by(launch.command) if typed.command or not agent else agent:
        _settle_conversation(started, job._replace(launch=launch), resolved)
    if agent is None:
        return job._replace(launch=launch)
    preset = agent.preset
    variables = {**preset.variables, **(preset.variables_if_isolated if situation.is_isolated else {})}
    if _has_login(resolved, layout):
        variables |= {} if _has_key(agent, job.policy) else preset.variables_with_login
    chosen = {entry.partition("=")[0] for entry, _ in job.policy.env}
    variables = {name: value for name, value in variables.items() if name not in chosen}
    if not paths.address:
        for name, content in preset.first_files.items():
            if not os.path.lexists(os.path.join(paths.home, name)):
                home.put_file(paths.home, name, content.encode())
    return job._replace(launch=launch._replace(variables={**variables, **launch.variables}))


def _settle_conversation(agent: Agent, job: Job, resolved: Resolution) -> None:
    paths = job.paths
    if paths.address or job.launch.signals is not None:
        return
    mounted = paths.places.project if paths.at_project_path else os.path.join(SANDBOX_ROOT, paths.below_home)
    top = mounted if resolved.provider_name == "bwrap" else paths.workspace
    folder = os.path.normpath(os.path.join(top, job.launch.folder))
    earlier = conversations.earlier_folder(agent, paths.home)
    is_lost = earlier not in (None, folder) and not agent.preset.resumes_elsewhere
    if is_lost and commands.resumes(agent, job.launch.command) and conversations.exists(agent, paths.home):
        message = f"{agent.title} finds its conversation only in {earlier}, and would now work in {folder}"
        again = use(
            "stop", "lets the next follow-up take that workspace, once no other run holds it", run=job.run
        )
        raise InputError("usage", message, again, use_option("starts a new conversation", fork=job.run))
    if resolved.provider_name != "local" or job.policy.needs_own_home:
        conversations.settle(agent, paths.home, folder)


def with_login(job: Job, resolved: Resolution, layout: Layout) -> AbstractContextManager[None]:
    """The agent's login is in the sandbox's home for the time of the block."""
    if (agent := _sharing_agent(resolved)) is None:
        return nullcontext()
    if is_within(agent.preset.login_file, job.paths.below_home.partition("/")[0]):
        message = f"the login of {agent.title} would end up in the workspace, whose folder has the same name"
        raise InputError("usage", message, "run the agent on a copy of the project that has another name")
    return SharedLogin(layout, agent).held_in(job.paths.home, may_add=_has_terminal(job.launch))


def notices(resolved: Resolution, words: Sequence[str], workspace: str, layout: Layout) -> Iterator[Notice]:
    """`words` are as the user gave them."""
    policy = resolved.policy
    typed = commands.understand(words, None, policy)
    is_built = not typed.command and policy.command is not None and policy.command.origin.layer == "built-in"
    command = typed.command or (policy.command.value if policy.command else ())
    if (agent := commands.agent_started_by(command)) is None:
        return
    name, preset, provider = agent.name, agent.preset, resolved.provider_name
    if provider == "local" and policy.agent is None:
        return
    if policy.agent is None:
        if not (policy.home_copy or _has_key(agent, policy)):
            message = f"`--agent {name}` would give {agent.title} your settings and a login"
            yield notice("agent_without_preset", message)
    elif agent is policy.agent and not brings_own_credentials(policy):
        key = f"set {preset.key_variables[0]}"
        if resolved.provider_name in GUEST_PROVIDERS or not preset.login_file:
            where = f"under {provider}" if preset.login_file else "in a sandbox"
            yield notice("no_login", f"{agent.title} gets no login {where}, and has no key; {key}")
        elif not _has_login(resolved, layout):
            message = f"{agent.title} has no login for its runs yet; run `snap login {name}` once, or {key}"
            yield notice("no_login", message)
    if (
        not is_built
        and commands.starts_own_sandbox(agent, command)
        and not _can_nest(resolved, workspace, layout)
    ):
        flags = shlex.join(preset.without_sandbox)
        message = f"{agent.title} cannot start its own sandbox inside this one; give it `{flags}`"
        yield notice("sandbox_cannot_nest", message)


def _home_copies(policy: Policy) -> list[str]:
    return [path for path, _ in policy.home_copy]


def _has_copied_login(policy: Policy) -> bool:
    """The user has asked for a copy of the real login, which must not become the shared one."""
    return policy.agent is not None and is_within(policy.agent.preset.login_file, *_home_copies(policy))


def _sharing_agent(resolved: Resolution) -> Agent | None:
    agent = resolved.policy.agent
    is_shared = agent and agent.preset.login_file and resolved.provider_name not in GUEST_PROVIDERS
    return agent if is_shared and not _has_copied_login(resolved.policy) else None


def _has_login(resolved: Resolution, layout: Layout) -> bool:
    agent = _sharing_agent(resolved)
    return agent is not None and SharedLogin(layout, agent).changed_at() is not None


def _has_key(agent: Agent, policy: Policy) -> bool:
    entries = (entry.partition("=") for entry, _ in policy.env)
    return any(
        name in agent.preset.key_variables and (value or os.environ.get(name)) for name, _, value in entries
    )


def _is_isolated(resolved: Resolution) -> bool:
    """A command that may write to the whole home folder can have anything run outside the sandbox."""
    policy = resolved.policy
    opens_home = is_within(os.path.realpath(loading.home()), *(grant.real for grant in policy.writable))
    return resolved.provider_name != "local" and policy.type.value != "insecure_none" and not opens_home


def _has_terminal(launch: Launch) -> bool:
    is_attended = launch.foreground or launch.signals is not None
    return is_attended and all(fd >= 0 and os.isatty(fd) for fd in launch.descriptors()[:2])


def _can_nest(resolved: Resolution, workspace: str, layout: Layout) -> bool:
    if resolved.provider_name != "bwrap":
        return resolved.provider_name == "local"
    from snapstore.sandbox.providers import bubblewrap

    return bubblewrap.allows_nesting(resolved.policy, workspace, layout.root)


def _has_conversation(agent: Agent, job: Job, run: RunRecord) -> bool:
    # A second command must leave the conversation to the first.
    if job.launch.signals is not None:
        return False
    if job.paths.address:
        return commands.agent_started_by(list(map(os.fsdecode, run.command))) is agent
    # With a copy of the user's whole folder, the latest conversation could be one of theirs.
    if not run.command and job.policy.home_copy:
        return False
    return conversations.exists(agent, job.paths.home)
