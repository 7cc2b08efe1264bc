"""Records the turn that each agent conversation is in, in one small file per conversation.

A checkpoint counts as the agent's work only while that file shows an open turn. So losing the file is safe,
and ending a turn needs neither free space nor the database.
"""

import math
import os
import struct
from contextlib import suppress
from typing import NamedTuple

import msgspec

from snapstore.history.projects import ProjectRef
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout

_END = struct.Struct(">d")
OVER = -math.inf
"""The `end` of a turn that the agent has ended. Until a new turn, no change counts as the agent's."""


class OpenTurn(NamedTuple):
    id: str
    prompt: str
    base: int
    """The number of the log entry that held the folder's state when the turn began."""
    end: float = math.inf
    """From this time on, the user may be editing again."""


class TurnFile:
    def __init__(self, layout: Layout, project: ProjectRef, conversation: str) -> None:
        self._path = os.path.join(layout.turns, short_digest(project.key + conversation.encode()).hex())

    def read(self) -> OpenTurn | None:
        with suppress(FileNotFoundError, struct.error, msgspec.DecodeError), open(self._path, "rb") as file:
            (end,) = _END.unpack(file.read(_END.size))
            return OpenTurn(*msgspec.msgpack.decode(file.read(), type=tuple[str, str, int]), end)
        return None

    def write(self, turn: OpenTurn) -> None:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        with open(self._path, "wb") as file:
            file.write(_END.pack(turn.end) + msgspec.msgpack.encode((turn.id, turn.prompt, turn.base)))

    def end_at(self, moment: float) -> None:
        with suppress(FileNotFoundError), open(self._path, "r+b") as file:
            file.write(_END.pack(moment))

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)


def remove_older(layout: Layout, moment_ns: int) -> None:
    """Deletes the files last written before `moment_ns`, which finished conversations leave behind."""
    with suppress(FileNotFoundError), os.scandir(layout.turns) as files:
        for file in files:
            if file.stat().st_mtime_ns < moment_ns:
                os.unlink(file.path)
