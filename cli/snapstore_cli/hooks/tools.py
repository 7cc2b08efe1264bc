"""What a tool's call says about the files that it writes, and the commands that it leaves running."""

import os
import re
from itertools import islice
from typing import Any

from snapstore import Agent

# Of a tool's arguments, the first of these that it has says best what it does.
_TELLING_ARGUMENTS = ("command", "cmd", "file_path", "notebook_path", "path", "description")
_SHELL_WORD = r""""([^"\0]*)"|'([^'\0]*)'|([^\s"'\0;&|<>()=]+)"""
_MOST_PATHS = 200
_PATCHED_FILE = r"(?m)^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*\S)"
# Gemini CLI and Copilot CLI name a background command only in the text that the model gets.
_LEFT_RUNNING = (
    r"(?m)^(?:Command moved to background \(PID|Command is running in background\. PID|Background PIDs"
    r"|<command (?:started in (?:detached )?background )?with shellId): (\w+)"
)


def text(fields: object, *names: str) -> str:
    """The first of these fields that holds some text."""
    values = (fields.get(name) for name in names) if isinstance(fields, dict) else ()
    return next((value for value in values if isinstance(value, str) and value), "")


def action(payload: dict[str, Any]) -> str:
    tool = text(payload, "tool_name")
    if patched := _patched(payload) if tool == "apply_patch" else None:
        return " ".join(patched)
    return text(payload.get("tool_input"), *_TELLING_ARGUMENTS) or tool


def written_files(payload: dict[str, Any], agent: Agent, working_folder: str) -> list[str] | None:
    """Absolute paths, or None if the tool may write any file."""
    # Codex runs `apply_patch` in a shell command as a tool of its own, and does not say in which folder.
    if text(payload, "tool_name") not in agent.file_tools or text(payload, "parent_tool_use_id"):
        return None
    named = text(payload.get("tool_input"), "file_path", "notebook_path", "path")
    names = [named] if named else _patched(payload)
    # Gemini CLI searches the project for a file that is not where the model says, and reports what it found.
    if found := text(_field(payload, "tool_response", "returnDisplay"), "filePath"):
        names.append(found)
    if any("\0" in name for name in names):
        return None
    return [os.path.abspath(os.path.join(working_folder, os.path.expanduser(name))) for name in names] or None


def paths_in(command: str, working_folder: str) -> list[str]:
    """The words of a shell command that look like paths, made absolute."""
    words = dict.fromkeys(os.path.expandvars("".join(parts)) for parts in re.findall(_SHELL_WORD, command))
    paths = (os.path.expanduser(word) for word in words if "/" in word or word == "..")
    return [os.path.abspath(os.path.join(working_folder, path)) for path in islice(paths, _MOST_PATHS)]


def left_running(payload: dict[str, Any]) -> list[str] | None:
    response, arguments = (
        payload.get("tool_response") or payload.get("tool_result"),
        payload.get("tool_input"),
    )
    tool = text(payload, "tool_name")
    if task := text(response, "backgroundTaskId", *(["taskId"] if tool in ("Monitor", "Workflow") else [])):
        return [task]
    if tool in ("run_shell_command", "Bash") and (
        named := re.findall(_LEFT_RUNNING, text(response, "llmContent", "text_result_for_llm"))
    ):
        return named
    asks = any(_field(arguments, name) is True for name in ("run_in_background", "is_background"))
    has_failed = any(name in payload for name in ("error", "error_message", "reason"))
    return [text(payload, "tool_use_id") or action(payload)] if asks and not has_failed else None


def _patched(payload: dict[str, Any]) -> list[str]:
    arguments = payload.get("tool_input")
    patch = arguments if isinstance(arguments, str) else text(arguments, "command", "input", "patch")
    return re.findall(_PATCHED_FILE, patch)


def _field(value: object, *path: str) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
