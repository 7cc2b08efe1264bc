"""Reads the event that an agent sends to a hook."""

import json
import os
import re
import select
import time
from typing import Any, Literal, NamedTuple

from snapstore import AGENTS, Agent, HookMoment, InputError
from snapstore_cli.hooks import tools
from snapstore_cli.hooks.tools import text

_MOST_BYTES = 256 << 20
_HINT = "an agent's hook sends it one JSON object, with `hook_event_name`"
_INJECTED_PROMPTS = ("<task-notification>", "<system_notification>")


class Event(NamedTuple):
    """From `conversation` to `answers`, the fields are the arguments of `Project.checkpoint`."""

    agent: Agent
    moment: HookMoment | Literal["turn_resume"]
    conversation: str
    turn: str
    tool: str
    message: str
    call: str
    files: list[str] | None
    task: str
    background: list[str] | None
    answers: str | None
    is_brief: bool
    working_folder: str
    project_folders: list[str]
    worktree: str
    """The name of one that is to be made, or the path of one that is given back."""


def read(fd: int, deadline: float) -> Event | None:
    """None for an event that needs no checkpoint."""
    content = bytearray()
    while select.select([fd], [], [], max(0, deadline - time.time()))[0] and (piece := os.read(fd, 1 << 20)):
        content += piece
        if len(content) > _MOST_BYTES:
            raise InputError("limit", f"the hook's event is larger than {_MOST_BYTES >> 20} MiB", _HINT)
    try:
        # Unlike msgspec, this accepts the half of a character that an agent leaves where it cuts a text.
        payload = json.loads(content.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise InputError("usage", f"the hook's event is not JSON: {error}", _HINT) from None
    if isinstance(payload, dict) and "sessionId" in payload:
        # Copilot also runs Claude Code's SubagentStart hook, in a form of its own.
        return None
    if not isinstance(payload, dict) or not text(payload, "hook_event_name"):
        raise InputError("usage", "the hook's event has no name", _HINT)
    return _parse(payload)


def _parse(payload: dict[str, Any]) -> Event | None:
    name, agent, tool = payload["hook_event_name"], _sender(payload), text(payload, "tool_name")
    moment = "tool" if name == "PostToolBatch" else agent.events.get(name)
    if moment is None or tool in agent.passive_tools:
        return None
    roots = payload.get("workspace_roots")
    named_roots = [root for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
    working_folder = text(payload, "cwd") or next(iter(named_roots), ".")
    event = Event(
        agent,
        moment,
        conversation=text(payload, "conversation_id", "session_id") or "unknown",
        turn=text(payload, "prompt_id", "turn_id", "generation_id"),
        tool=tool,
        message=text(payload, "prompt") or tools.action(payload),
        call=text(payload, "parent_tool_use_id", "tool_use_id"),
        files=tools.written_files(payload, agent, working_folder),
        task="",
        background=tools.left_running(payload) if moment == "tool" else _still_running(payload),
        answers=None,
        is_brief=name in agent.brief_events,
        working_folder=working_folder,
        project_folders=named_roots or [os.environ.get(agent.project_variable) or working_folder],
        worktree=text(payload, "worktree_path", "name"),
    )
    if moment.startswith("worktree"):
        return event
    if moment == "tool_start" and agent.commands_outlive_calls and tool == "Bash":
        event = event._replace(background=[event.call])
    if tool == "TaskStop":
        stopped = text(payload.get("tool_response"), "task_id")
        return event._replace(moment="task_end", task=stopped, tool="", call="") if stopped else None
    if text(payload, "agent_id", "subagent_id", "parent_agent_id"):
        return _of_subagent(event, payload)
    if moment == "turn_start" and _is_injected(payload):
        task = re.search(r"<task-id>([^<]+)", event.message)
        return event._replace(moment="turn_resume", task=task[1].strip() if task else "")
    if moment == "session_end":
        # Claude Code goes on with its tasks when it only changes to another conversation.
        goes_on = text(payload, "reason") in ("clear", "resume")
        return event._replace(moment="turn_end", turn="", background=None if goes_on else [])
    # Gemini CLI and Copilot send another hook's feedback like a typed prompt, and tell only at its end.
    if moment == "turn_end" and agent.name == "gemini":
        return event._replace(answers=text(payload, "prompt") or None)
    if moment == "turn_end" and agent.name == "copilot" and payload.get("stop_hook_active") is True:
        return event._replace(answers="")
    return event


def _of_subagent(event: Event, payload: dict[str, Any]) -> Event:
    """Its own prompt and Stop begin and end a task of the conversation that has started it."""
    moment = event.moment
    if moment not in ("tool_start", "tool"):
        moment = "task_start" if moment in ("turn_start", "task_start") else "task_end"
    return event._replace(
        moment=moment,
        conversation=text(payload, "parent_agent_id", "parent_conversation_id") or event.conversation,
        # Only Claude Code gives the parent's turn here.
        turn=text(payload, "prompt_id"),
        task=text(payload, "agent_id", "subagent_id") or event.conversation,
        background=event.background if moment.startswith("tool") else None,
    )


def _is_injected(payload: dict[str, Any]) -> bool:
    """A scheduled prompt is not: it has nothing to do with the turn before it."""
    if source := text(payload, "source"):
        return source in ("system", "poll_event")
    return text(payload, "prompt").lstrip().startswith(_INJECTED_PROMPTS)


def _still_running(payload: dict[str, Any]) -> list[str] | None:
    tasks = payload.get("background_tasks")
    return [id for task in tasks if (id := text(task, "id"))] if isinstance(tasks, list) else None


def _sender(payload: dict[str, Any]) -> Agent:
    """Cursor and Copilot also run Claude Code's hooks, so only the event itself tells who has sent it."""
    signs = {
        "cursor": True,
        # Three others have a SessionEnd too, which gets no turn's id from Codex.
        "gemini": payload["hook_event_name"] != "SessionEnd" or "GEMINI_SESSION_ID" in os.environ,
        "copilot": "timestamp" in payload and "prompt_id" not in payload,
        "codex": "turn_id" in payload or "/rollout-" in text(payload, "transcript_path"),
    }
    possible = (AGENTS[name] for name, has_sign in signs.items() if has_sign)
    return next((agent for agent in possible if payload["hook_event_name"] in agent.events), AGENTS["claude"])
