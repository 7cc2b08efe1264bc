"""Turns the tasks of a file, or of a program, into records for their projects' queues."""

import difflib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from snapstore.agents import AGENTS
from snapstore.errors import InputError, limit_passed
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import TaskRecord
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable
from snapstore.operations.runs import policies
from snapstore.quantities import parse_duration
from snapstore.remedies import use_option
from snapstore.sandbox import typed_files
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import canonical

MAX_TASKS = 10_000

_LONGEST_ID = 200
# What `sandbox.json` and the flags call the keys of a task's `sandbox`.
_OTHER_NAMES = {
    "networkpolicy": "allow_hosts",
    "allowhost": "allow_hosts",
    "ro": "read_only",
    "additionalreadonlypaths": "read_only",
}


class _Fields(Struct):
    task_id: str
    project_id: str | None = None
    working_directory: str | None = None
    goal: str | None = None
    command: list[str] = []
    agent: str | None = None
    prompt: Any = None
    affects_files: list[str] = []
    depends_on: list[str] = []
    sandbox: SandboxOptions = SandboxOptions()
    timeout: Any = None
    allow_empty: bool = False


class _BadTaskError(Exception):
    """What is wrong with a task, and the remedy."""


class TaskReader:
    def __init__(self, source: str, sandbox_root: str, current: ProjectRef) -> None:
        self._source = source
        self._root = sandbox_root
        self._current = current
        self.notices: list[Notice] = []

    def read_file(self) -> dict[ProjectRef, list[TaskRecord]]:
        path = self._source
        content = typed_files.read_bytes(path)
        if content is None:
            raise InputError("unknown_path", f"{path} does not exist", "name a task file, in JSON or TOML")
        document = typed_files.parse(content, path, toml=path.lower().endswith(".toml"))
        if isinstance(document, dict):
            lists = [value for key, value in document.items() if key.lower() == "tasks"]
            if len(lists) > 1:
                message = f"{path}: tasks is given twice"
                raise InputError("bad_file", message, "spell it the same way throughout")
            for key, value in document.items():
                if place := _place_in_a_task(key):
                    if _is_meant_for_sandbox(key, value, place):
                        message = f"{path}: {printable(key)} has no effect outside a task"
                        raise InputError("bad_file", message, f"set {place} in each task")
                    message = f"{path}: {key} has no effect outside a task; set {place} in each task"
                    self.notices.append(notice("task_field", message))
            document = lists[0] if lists else None
        if not isinstance(document, list):
            message = f"{path} has no list `tasks`"
            raise InputError("bad_file", message, 'a task file begins `{"tasks": [`, or `[[tasks]]`')
        return self.read(document)

    def read(self, documents: Iterable[Mapping[str, Any]]) -> dict[ProjectRef, list[TaskRecord]]:
        listed = list(documents)
        if len(listed) > MAX_TASKS:
            raise limit_passed(f"{self._source} has more than {MAX_TASKS:,} tasks", "add them in parts")
        by_project: dict[ProjectRef, list[TaskRecord]] = {}
        for number, document in enumerate(listed, 1):
            fields = self._fields(document, number)
            try:
                project = self._project(fields)
                by_project.setdefault(project, []).append(_record(document, fields, project))
            except _BadTaskError as error:
                message = f"{self._source}: task {fields.task_id} {error.args[0]}"
                raise InputError("bad_task", message, error.args[1]) from None
        return by_project

    def _fields(self, document: Mapping[str, Any], number: int) -> _Fields:
        if not isinstance(document, Mapping):
            raise InputError("bad_task", f"{self._source}: task number {number} is not a table", "correct it")
        known = {
            k: _ids_as_text(k, v) for k, v in document.items() if str(k).lower() in _Fields.__struct_fields__
        }
        ids = (str(value) for key, value in known.items() if key.lower() == "task_id")
        name = printable(next(ids, f"number {number}"))
        for key, value in ((str(key), value) for key, value in document.items() if key not in known):
            if place := _place_in_a_task(key):
                if _is_meant_for_sandbox(key, value, place):
                    message = f"{self._source}: task {name}: {printable(key)} has no effect where it is"
                    inner = place.partition(".")[2]
                    example = f'"sandbox": {{"{inner}": ...}}' if inner else '"sandbox": {...}'
                    raise InputError("bad_task", message, f"write {example}, or rename a field of your own")
                remark = f"is not a known field, so only the command sees it; did you mean {place}?"
                self.notices.append(notice("task_field", f"task {name}: {key} {remark}"))
        fields = typed_files.Decoder(f"{self._source}, task {name}", kind="bad_task").decode(known, _Fields)
        if not (0 < len(fields.task_id) <= _LONGEST_ID and fields.task_id.isprintable()):
            message = (
                f"{self._source}: task number {number} has an id that is empty, too long or not printable"
            )
            raise InputError("bad_task", message, "choose one such as `api`")
        return fields

    def _project(self, fields: _Fields) -> ProjectRef:
        project = self._current
        for key, path in (("project_id", fields.project_id), ("working_directory", fields.working_directory)):
            if path is None:
                continue
            folder = os.fsdecode(canonical(os.path.join(self._root, path)))
            problem = f"has the {key} '{printable(path)}', which"
            if folder == self._root or not is_within(folder, self._root):
                remedy = use_option("names another root; or name a folder below this one", sandbox_root=...)
                raise _BadTaskError(f"{problem} does not lead into the sandbox root {self._root}", remedy)
            if os.path.exists(folder) and not os.path.isdir(folder):
                raise _BadTaskError(f"{problem} is a file", "name a folder")
            project = ProjectRef(os.fsencode(folder))
        return project


def _record(document: Mapping[str, Any], fields: _Fields, project: ProjectRef) -> TaskRecord:
    try:
        # TOML has dates, which JSON lacks.
        text = json.dumps(dict(document), ensure_ascii=False, allow_nan=False, default=str)
        text.encode()
    except (ValueError, TypeError, RecursionError):
        problem = "has a value that JSON cannot hold, such as NaN or Infinity"
        raise _BadTaskError(problem, "write it as text in quotes") from None
    options = structs.replace(fields.sandbox, agent=fields.agent or fields.sandbox.agent)
    if not (fields.command or options.agent):
        raise _BadTaskError("has neither a command nor an agent", 'add "command": ["make", "test"]')
    # For any other command, it is a field of the user's own, which that finds in $SNAPSTORE_TASK.
    agent = AGENTS.get(options.agent or "")
    prompt = (
        fields.prompt
        if agent and (not fields.command or agent.preset.are_arguments(fields.command))
        else None
    )
    if prompt is not None and not (isinstance(prompt, str) and prompt.strip()):
        raise _BadTaskError("has a prompt that is empty or not text", 'write "prompt": "fix the tests"')
    return TaskRecord(
        task_id=fields.task_id,
        document=text,
        project_id=fields.project_id,
        goal=fields.goal,
        command=fields.command,
        prompt=prompt,
        options=policies.encode_options(options),
        claims=sorted({claim for path in fields.affects_files for claim in _claims(project, path)}),
        depends_on=list(dict.fromkeys(fields.depends_on)),
        timeout=None if fields.timeout is None else _seconds(str(fields.timeout)),
        allow_empty=fields.allow_empty,
    )


def _claims(project: ProjectRef, path: str) -> list[bytes]:
    """The paths to lock: each as it is spelled, and with its links resolved."""
    folder = os.fsdecode(project.folder)
    spelled = os.path.normpath(os.path.join(folder, path.strip()))
    inside = [place for place in (spelled, os.path.realpath(spelled)) if is_within(place, folder)]
    if not inside:
        problem = f"has '{printable(path)}' in affects_files, which is outside its project"
        raise _BadTaskError(problem, "those paths are relative to the project's folder")
    return [os.fsencode(place[len(folder) :].lstrip("/")) for place in inside]


def _seconds(timeout: str) -> float:
    with suppress(InputError):
        if seconds := parse_duration(timeout).total_seconds():
            return seconds
    raise _BadTaskError(f"has the timeout {printable(timeout)}", 'give seconds, or "90s", "5m" or "2h"')


def _place_in_a_task(key: str) -> str | None:
    """The field that `key` is or resembles, such as `timeout` or `sandbox.network`."""
    places = {_plain(name): f"sandbox.{name}" for name in SandboxOptions.__struct_encode_fields__}
    places |= {_plain(name): name for name in _Fields.__struct_fields__}
    places |= {other: f"sandbox.{name}" for other, name in _OTHER_NAMES.items()}
    close = difflib.get_close_matches(_plain(key), places, 1, 0.85)
    return places[close[0]] if close else None


def _is_meant_for_sandbox(key: str, value: Any, place: str) -> bool:
    """A key that only resembles one, such as `images`, may be the user's own, unless a limit is at stake."""
    table, _, name = place.partition(".")
    if table != "sandbox" or not name:
        return table == "sandbox" and (isinstance(value, Mapping) or _plain(key) == table)
    return _plain(key) == _plain(name) or name in ("network", "allow_hosts", "read_only")


def _plain(key: str) -> str:
    return key.lower().removeprefix("sandbox.").replace("_", "").replace("-", "")


def _ids_as_text(key: str, value: Any) -> Any:
    """Turns numeric ids into text, since programs often number their tasks."""
    if key.lower() not in ("task_id", "project_id", "depends_on"):
        return value
    if isinstance(value, list | tuple):
        return [str(item) if type(item) is int else item for item in value]
    return str(value) if type(value) is int else value
