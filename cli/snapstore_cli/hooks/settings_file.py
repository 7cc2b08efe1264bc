"""Adds our hooks to an agent's settings and takes them out again, keeping all else that the file says."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from snapstore import Agent, InputError
from snapstore_cli import command_word
from snapstore_cli.output import streams

_SECONDS_FOR_A_CHECKPOINT = 20
_SECONDS_FOR_A_WORKTREE = 1800
_SECONDS_FOR_A_BRIEF_EVENT = 3
# A run gets no checkpoints, and its sandbox may hide the program. An unread event would break the pipe.
_UNLESS_IN_A_RUN = 'test -n "$SNAPSTORE_RUN" && cat >/dev/null || '
# If the program is gone, Gemini CLI takes the shell's 127 for a veto. Before a tool, even 1 may be one.
_NEVER_A_VETO, _ONLY_A_WARNING = " || true", " || exit 1"
_BOM = "\ufeff"


class SettingsFile:
    """Raises InputError if the file is not what the agent's documents describe."""

    def __init__(self, agent: Agent, path: Path) -> None:
        self._agent = agent
        self.path = path
        try:
            self._text = path.read_bytes().decode() if path.exists() else ""
            self._settings: dict[str, Any] = self._parsed()
            _check_shape(self._settings, agent)
        except (ValueError, RecursionError) as error:
            hint = "correct the file, or edit it yourself: `snap hook install AGENT --print` shows how"
            raise InputError("bad_file", f"{path} was left alone: {cause_of(error)}", hint) from error

    def commands(self) -> dict[str, str]:
        """Ours, by event, without the shell's words around them."""
        events = self._agent.events
        return {event: _bare(hook["command"]) for event in events for _, hook in self._ours(event)}

    def is_up_to_date(self) -> bool:
        """Whether `add` would leave the hooks that are there as they are."""
        return all(
            hook["command"] == _guarded(self._agent, event, _bare(hook["command"]))
            and self._holder(event, hook).get("matcher") == _matcher(self._agent, event)
            for event in self._agent.events
            for _, hook in self._ours(event)
        )

    def add(self, events: Iterable[str], command: str) -> None:
        """A hook that is there keeps its place and its timeout, and gets the new command and matcher."""
        for key, value in self._agent.required_settings.items():
            self._settings.setdefault(key, value)
        for event in events:
            if not self._ours(event):
                hooks = self._settings.setdefault("hooks", {})
                hooks.setdefault(event, []).append(entry_for(self._agent, event, command))
        for event in self._agent.events:
            for siblings, hook in self._ours(event):
                hook["command"] = _guarded(self._agent, event, command)
                holder, matcher = self._holder(event, hook), _matcher(self._agent, event)
                if holder.get("matcher") == matcher:
                    continue
                if self._agent.groups_hooks and len(siblings) > 1:
                    # The group's matcher also chooses for the user's hooks in it.
                    siblings.remove(hook)
                    self._settings["hooks"][event].append(holder := {"hooks": [hook]})
                holder.pop("matcher", None)
                holder.update({"matcher": matcher} if matcher else {})

    def remove(self, events: Iterable[str]) -> None:
        for event in filter(self._ours, events):
            listed = self._settings["hooks"][event]
            for siblings, hook in self._ours(event):
                siblings.remove(hook)
                if self._agent.groups_hooks and not siblings:
                    listed[:] = [group for group in listed if group.get("hooks") is not siblings]
            if not listed:
                del self._settings["hooks"][event]
            if not self._settings["hooks"]:
                del self._settings["hooks"]

    def save(self) -> bool:
        """Returns whether anything had changed."""
        if self._settings == self._parsed():
            return False
        if self._settings == dict(self._agent.required_settings) and not self.path.is_symlink():
            self.path.unlink()
            with suppress(OSError):
                for folder in self.path.parents[: self._own_folders()]:
                    folder.rmdir()
            return True
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise InputError("bad_file", f"{self.path} is read-only", "make it writable, and try again")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with streams.writing(str(self.path)) as file:
            file.write(self._in_the_same_style().encode(errors="backslashreplace"))
        return True

    def _own_folders(self) -> int:
        """How many of the folders above the file were made for it."""
        name = self._agent.project_file
        return name.count("/") if self.path.match(name) else 1

    def _parsed(self) -> Any:
        text = self._text.removeprefix(_BOM)
        return json.loads(
            text if text.strip() else "{}", object_pairs_hook=_without_duplicates, parse_float=_finite
        )

    def _in_the_same_style(self) -> str:
        indented = re.search(r'\n([ \t]+)"', self._text)
        text = json.dumps(self._settings, indent=indented[1] if indented else 2, ensure_ascii=False) + "\n"
        text = text.replace("\n", "\r\n") if "\r\n" in self._text else text
        return _BOM + text if self._text.startswith(_BOM) else text

    def _holder(self, event: str, hook: dict[str, Any]) -> dict[str, Any]:
        """The object that has the hook's matcher."""
        groups = self._settings["hooks"][event] if self._agent.groups_hooks else []
        return next((group for group in groups if any(hook is each for each in group.get("hooks", []))), hook)

    def _ours(self, event: str) -> list[tuple[list[Any], dict[str, Any]]]:
        """Each with the list that holds it."""
        listed = self._settings.get("hooks", {}).get(event, [])
        lists = [group.get("hooks", []) for group in listed] if self._agent.groups_hooks else [listed]
        return [(hooks, hook) for hooks in lists for hook in hooks if _is_ours(hook.get("command"))]


def cause_of(error: BaseException) -> str:
    import unicodedata

    if not isinstance(error, json.JSONDecodeError):
        return "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else f"{error!s:.300}"
    if error.doc.startswith(("//", "/*"), error.pos):
        return f"line {error.lineno} has a comment, which rewriting the file would lose"
    # A curly quote or a no-break space looks much like the right character, so it is named.
    found = error.doc[error.pos : error.pos + 1]
    if found.isascii():
        return str(error)
    return f"line {error.lineno} has a {unicodedata.name(found, 'special character').lower()}"


def entry_for(agent: Agent, event: str, command: str) -> dict[str, Any]:
    is_slow = agent.events[event].startswith("worktree")
    seconds = _SECONDS_FOR_A_WORKTREE if is_slow else _SECONDS_FOR_A_CHECKPOINT
    seconds = _SECONDS_FOR_A_BRIEF_EVENT if event in agent.brief_events else seconds
    hook = {"command": _guarded(agent, event, command), "timeout": seconds * agent.timeout_units_per_second}
    hook = {"type": "command", **hook} if agent.types_hooks else hook
    entry: dict[str, Any] = {"hooks": [hook]} if agent.groups_hooks else hook
    return {"matcher": matcher, **entry} if (matcher := _matcher(agent, event)) else entry


def _matcher(agent: Agent, event: str) -> str | None:
    """It lists the tools to leave out, since one that is not known here may write files."""
    if agent.matcher_can_exclude and agent.events[event] in ("tool_start", "tool"):
        return f"^(?!(?:{'|'.join(agent.passive_tools)})$).*"
    return None


def _guarded(agent: Agent, event: str, command: str) -> str:
    moment = agent.events[event]
    if moment.startswith("worktree"):
        return command
    ending = _NEVER_A_VETO if moment in ("tool_start", "task_start") else _ONLY_A_WARNING
    return _UNLESS_IN_A_RUN + command + ending


def _bare(command: str) -> str:
    if not command.startswith(_UNLESS_IN_A_RUN):
        return command
    return command.removeprefix(_UNLESS_IN_A_RUN).removesuffix(_NEVER_A_VETO).removesuffix(_ONLY_A_WARNING)


def _is_ours(command: object) -> bool:
    """Not a line of the user's own that calls us among other things."""
    with suppress(ValueError):
        words = shlex.split(_bare(command)) if isinstance(command, str) else []
        if words[1:4] == ["-P", "-m", "snapstore_cli"]:
            words[:4] = ["snap"]
        is_alone = not any(re.fullmatch(r"[;&|]+", word) for word in words)
        if words and is_alone and os.path.basename(words[0]) == "snap":
            return command_word.is_hook_run(words[1:])
    return False


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f'the key "{key}" occurs twice in one object')
        members[key] = value
    return members


def _finite(digits: str) -> float:
    if abs(number := float(digits)) == float("inf"):
        raise ValueError(f"the number {digits} is too large")
    return number


def _check_shape(settings: object, agent: Agent) -> None:
    def require_objects(value: object, name: str) -> list[dict[str, Any]]:
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise ValueError(f"{name} is not a list of objects")
        return value

    if not isinstance(settings, dict):
        raise ValueError("it does not hold a JSON object")
    if not isinstance(hooks := settings.get("hooks", {}), dict):
        raise ValueError('"hooks" is not an object')
    for event in agent.events:
        for group in require_objects(hooks.get(event, []), f"hooks.{event}"):
            require_objects(group.get("hooks", []), f'"hooks" in hooks.{event}')
