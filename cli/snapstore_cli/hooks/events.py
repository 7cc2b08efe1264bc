"""Reads the event that an agent sends to a hook."""

import json
import os
import select
import time
from typing import Any, NamedTuple

from snapstore import AGENTS, Agent, HookMoment, InputError

_MOST_BYTES = 256 << 20
_HINT = "an agent's hook sends it one JSON object, with `hook_event_name`"
# Of a tool's arguments, the first of these that it has says best what it did.
_TELLING_ARGUMENTS = ("command", "cmd", "file_path", "notebook_path", "path", "description")


class Event(NamedTuple):
    agent: Agent
    moment: HookMoment
    conversation: str
    turn: str
    tool: str
    message: str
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
    if not isinstance(payload, dict) or not _text(payload, "hook_event_name"):
        raise InputError("usage", "the hook's event has no name", _HINT)
    return _parse(payload)


def _parse(payload: dict[str, Any]) -> Event | None:
    name, agent = payload["hook_event_name"], _sender(payload)
    moment = "tool" if name == "PostToolBatch" else agent.events.get(name)
    if moment is None:
        return None
    turn = _text(payload, "prompt_id", "turn_id", "generation_id")
    if _text(payload, "agent_id") and not moment.startswith("worktree"):
        # A subagent has turns of its own, but all of them are steps in the turn that started it.
        moment, turn = "tool", ""
    tool = _text(payload, "tool_name")
    action = _text(payload.get("tool_input"), *_TELLING_ARGUMENTS) or tool
    working_folder = _text(payload, "cwd") or "."
    roots = payload.get("workspace_roots")
    named_roots = [root for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
    return Event(
        agent,
        moment,
        conversation=_text(payload, "conversation_id", "session_id") or "unknown",
        turn=turn,
        tool=tool,
        message=_text(payload, "prompt") if moment == "turn_start" else action,
        working_folder=working_folder,
        project_folders=named_roots or [os.environ.get(agent.project_variable) or working_folder],
        worktree=_text(payload, "worktree_path", "name"),
    )


def _sender(payload: dict[str, Any]) -> Agent:
    """Cursor and Copilot also run Claude Code's hooks, so only the event itself tells who has sent it."""
    signs = {
        "cursor": True,
        "gemini": True,
        "codex": "turn_id" in payload,
        "copilot": "timestamp" in payload and "prompt_id" not in payload,
    }
    possible = (AGENTS[name] for name, has_sign in signs.items() if has_sign)
    return next((agent for agent in possible if payload["hook_event_name"] in agent.events), AGENTS["claude"])


def _text(fields: object, *names: str) -> str:
    values = (fields.get(name) for name in names) if isinstance(fields, dict) else ()
    return next((value for value in values if isinstance(value, str) and value), "")
