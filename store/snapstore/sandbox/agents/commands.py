"""Makes an agent's command line from what the user typed."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from snapstore.agents import AGENTS, Agent, AgentPreset
from snapstore.errors import InputError
from snapstore.remedies import use_option
from snapstore.sandbox.policy.model import Policy


class Typed(NamedTuple):
    """What the words after `--` and the prompt mean."""

    command: Sequence[str]
    """Empty if the agent's own command is to run."""
    arguments: Sequence[str] = ()
    prompt: str | None = None


class Situation(NamedTuple):
    has_terminal: bool
    is_isolated: bool
    can_nest: bool
    """Whether the agent can start a sandbox of its own."""
    has_conversation: bool


def understand(words: Sequence[str], prompt: str | None, policy: Policy) -> Typed:
    """Words are a command, unless no command could start as they do."""
    if prompt is not None and (not prompt.strip() or "\0" in prompt):
        raise InputError("usage", "the prompt is empty or contains a NUL character", "say what to do")
    if words and (agent := policy.agent):
        if agent.preset.are_arguments(words):
            return Typed((), words, prompt)
        if prompt is None and agent.preset.is_prompt(words):
            return Typed((), (), words[0])
    if not (words or (policy.command and policy.command.value)):
        remedy = use_option("chooses an agent that has one", agent=...)
        raise InputError("usage", "there is no command to run", "give one", remedy)
    return Typed(words, (), prompt)


def program_of(typed: Typed, policy: Policy) -> str:
    return (typed.command or (policy.command.value if policy.command else [""]))[0]


def complete(typed: Typed, policy: Policy, situation: Situation) -> list[str]:
    prompt = [] if typed.prompt is None else [typed.prompt]
    if typed.command or not policy.command:
        return [*typed.command, *prompt]
    start, origin = policy.command
    # After a space, no parser takes it for a flag or a subcommand. Some look for the latter even after `--`.
    bare = [f" {text}" if text[0] == "-" or (policy.agent and _is_word(text)) else text for text in prompt]
    if policy.agent is None or (origin.layer != "built-in" and not typed.arguments and not prompt):
        return [*start, *bare]
    preset, given = policy.agent.preset, [*start[1:], *typed.arguments]
    if _chooses_mode(start[1:], preset):
        # The user's table spells out all but the prompt, which its last flag may be waiting for.
        return [*start, *typed.arguments, *bare]
    start = [*start, *preset.always]
    may_loosen = situation.is_isolated and not _has_any(given, preset.permission_flags)
    unnested = preset.without_sandbox if may_loosen and not situation.can_nest else ()
    if _chooses_mode(typed.arguments, preset) or (typed.arguments and not prompt):
        # The user has chosen how it runs.
        return [*start, *unnested, *_outside_git(typed, preset), *bare]
    resume = preset.resume if situation.has_conversation and not _has_any(given, preset.resume_flags) else ()
    if situation.has_terminal and (preset.chat_resumes_with_prompt or not (resume and prompt)):
        mode, template = unnested, preset.prompt
    else:
        mode = (*preset.headless, *(preset.unattended if may_loosen else ()))
        mode += () if preset.unattended_has_no_sandbox else unnested
        template = preset.headless_prompt
    ending = [bare[0] if word == "{}" else word.replace("{}", text) for text in prompt for word in template]
    return [*start, *mode, *typed.arguments, *resume, *ending]


def _outside_git(typed: Typed, preset: AgentPreset) -> list[str]:
    """A headless subcommand gets the flags without which it would refuse the workspace."""
    arguments = list(typed.arguments)
    if preset.headless and arguments[:1] == [preset.headless[0]]:
        arguments[1:1] = [flag for flag in preset.headless[1:] if flag not in arguments]
    return arguments


def _is_word(text: str) -> bool:
    return text.isascii() and len(text.split()) == 1


def _chooses_mode(words: Sequence[str], preset: AgentPreset) -> bool:
    return _has_any(words, (*preset.subcommands, *preset.mode_flags))


def _has_any(words: Sequence[str], flags: Sequence[str]) -> bool:
    """A short flag may have its value attached."""
    return any(word.partition("=")[0] in flags or word[:2] in flags for word in words)


def agent_started_by(command: Sequence[str]) -> Agent | None:
    name = os.path.basename(command[0]) if command else ""
    return next((agent for agent in AGENTS.values() if agent.preset.program == name), None)


def resumes(agent: Agent, command: Sequence[str]) -> bool:
    return _has_any(command, agent.preset.resume_flags)


def starts_own_sandbox(agent: Agent, command: Sequence[str]) -> bool:
    """As far as the command line tells."""
    preset, spelled = agent.preset, " ".join(command).replace("=", " ")
    return preset.has_sandbox_by_default and not any(words in spelled for words in preset.sandbox_off_words)
