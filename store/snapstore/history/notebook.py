"""Holds a project's latest evidence until a log entry takes it over, and the turns that its agents are in.

It is one file with room to spare, overwritten in place. So an event can be noted when the disk is full,
and without the database.
"""

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from snapstore import platforms
from snapstore.history.evidence import Event, Record, Turn, TurnEvent
from snapstore.history.projects import ProjectRef
from snapstore.objects import disk
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, open_lock

_LENGTH = struct.Struct(">I")
_SPARE_BYTES = 32 << 10
_MOST_NAMES = 200


class _Name(msgspec.Struct, array_like=True):
    """Something by which an event tells its turn."""

    conversation: str
    kind: Literal["current", "previous", "turn", "task", "nameless task"]
    id: str
    turn: Turn
    prompt: str = ""


class Notebook(msgspec.Struct, array_like=True):
    last_number: int = 0
    records: list[Record] = []
    names: list[_Name] = []
    """The last used comes last."""

    def next_number(self) -> int:
        self.last_number = max(time.time_ns(), self.last_number + 1)
        return self.last_number

    def place(
        self, kind: TurnEvent, conversation: str, id: str, task: str, prompt: str, *, is_overdue: bool
    ) -> tuple[Turn, bool, str]:
        """An event's turn, whether that is new, and its prompt. `id` is the turn as the agent names it."""
        if parent := next((n for n in self.names if (n.kind, n.id) == ("task", conversation)), None):
            conversation, task = parent.conversation, task or conversation
        of_task, of_id = self._find(conversation, "task", task), self._find(conversation, "turn", id)
        current = self._find(conversation, "current", "")
        # A subagent's events may carry a turn id of its own, or a later turn's. Its start has the parent's.
        is_subagents = bool(task) and kind not in ("task_start", "turn_resume")
        is_continued = is_subagents or kind == "turn_resume" or (not id and kind != "turn_start")
        known = of_task or parent or of_id or (current if is_continued else None)
        turn = known.turn if known else Turn(conversation, id or f"{self.last_number:x}")
        own = self._find(conversation, "turn", turn.id)
        prompt = (own.prompt if own else "") or (prompt if kind == "turn_start" else "")
        if known is None and current:
            self._remember(_Name(conversation, "previous", "", current.turn))
        # A task's notification takes the agent back to an earlier turn.
        is_at_work = kind == "turn_resume" or (kind == "tool_start" and not task)
        if known is None or (current and current.turn == turn) or (is_at_work and not is_overdue):
            self._remember(_Name(conversation, "current", "", turn))
        if id and not (of_id or is_subagents):
            self._remember(_Name(conversation, "turn", id, turn))
        self._remember(_Name(conversation, "turn", turn.id, turn, prompt))
        self.name_task(task, turn)
        return turn, known is None, prompt

    def join_previous(self, conversation: str, typed: str) -> Turn | None:
        """Makes the current turn part of the one before it, and returns it.

        If the prompt that was `typed` is known, it must be that of the earlier turn and not of the current.
        """
        current, previous = (self._find(conversation, kind, "") for kind in ("current", "previous"))
        if not (current and previous):
            return None
        names = (self._find(conversation, "turn", each.turn.id) for each in (current, previous))
        if typed and [name is not None and name.prompt == typed for name in names] != [False, True]:
            return None
        joined = current.turn
        self.names.remove(previous)
        for name in self.names:
            name.turn = previous.turn if name.turn == joined else name.turn
        return joined

    def follow_nameless_tasks(self, kind: TurnEvent, conversation: str, task: str) -> None:
        """A conversation that begins with a tool, while one turn has subagents running, is one of those."""
        running = [name for name in self.names if name.kind == "nameless task"]
        is_new = not any(conversation in (name.conversation, name.id) for name in self.names)
        if kind == "task_start" and (current := self._find(conversation, "current", "")):
            self._remember(_Name(conversation, "nameless task", task, current.turn))
        elif kind in ("task_end", "turn_start"):
            over = [n for n in running if n.conversation == conversation and task in (n.id, "")]
            self.names = [name for name in self.names if name not in over]
        elif kind.startswith("tool") and len({name.turn for name in running}) == 1 and is_new:
            self.name_task(conversation, running[0].turn)

    def name_task(self, task: str, turn: Turn) -> None:
        """A task stays with the turn in which it was first seen."""
        if task:
            new = _Name(turn.conversation, "task", task, turn)
            self._remember(self._find(turn.conversation, "task", task) or new)

    def _find(self, conversation: str, kind: str, id: str) -> _Name | None:
        return next(
            (n for n in self.names if (n.id, n.kind, n.conversation) == (id, kind, conversation)), None
        )

    def _remember(self, name: _Name) -> None:
        replaced = self._find(name.conversation, name.kind, name.id)
        self.names = [*(each for each in self.names if each is not replaced), name][-_MOST_NAMES:]


class NotebookFile:
    def __init__(self, layout: Layout, project: ProjectRef) -> None:
        self._path = os.path.join(layout.turns, project.key.hex())

    def read(self) -> Notebook:
        with suppress(FileNotFoundError), holding(os.open(self._path, os.O_RDONLY), fcntl.LOCK_SH) as fd:
            return _load(fd)
        return Notebook()

    @contextmanager
    def editing(self, *, flush: bool = False) -> Iterator[Notebook]:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        with holding(open_lock(self._path), fcntl.LOCK_EX) as fd:
            notebook = _load(fd)
            yield notebook
            content = msgspec.msgpack.encode(notebook)
            disk.write_all(fd, _LENGTH.pack(len(content)) + content)
            if (size := os.fstat(fd).st_size) < len(content) + _SPARE_BYTES:
                with suppress(OSError):
                    os.pwrite(fd, bytes(2 * _SPARE_BYTES), size)
            if flush:
                platforms.flush(fd)

    def clock_ns(self) -> int:
        """The time of the last edit, by the coarse clock that also dates the project's files."""
        return os.stat(self._path).st_mtime_ns


def _load(fd: int) -> Notebook:
    if not (start := os.pread(fd, _LENGTH.size, 0)):
        return Notebook()
    try:
        length = min(_LENGTH.unpack(start)[0], os.fstat(fd).st_size)
        return msgspec.msgpack.decode(os.pread(fd, length, _LENGTH.size), type=Notebook)
    except (struct.error, ValueError, msgspec.DecodeError):
        number, cause = os.fstat(fd).st_mtime_ns, "the file of the latest events was damaged"
        return Notebook(
            number, [Event(number, "gap", "an agent", Turn("unknown", f"{number:x}"), note=cause)]
        )


def remove_older(layout: Layout, moment_ns: int) -> None:
    """Deletes the files last written before `moment_ns`, which abandoned projects leave behind."""
    with suppress(FileNotFoundError), os.scandir(layout.turns) as files:
        for file in files:
            if file.stat().st_mtime_ns < moment_ns:
                os.unlink(file.path)
