"""What checkpoints record about who wrote what: the agents' events, and the scans between them.

A record's number is the time at which it was noted, in nanoseconds. Within a project, the numbers only rise.
"""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

TurnEvent: TypeAlias = Literal[
    "turn_start",
    "turn_resume",
    "tool_start",
    "tool",
    "task_start",
    "task_end",
    "interrupt",
    "turn_end",
    "gap",
]


class Turn(NamedTuple):
    conversation: str
    id: str


class Event(Struct, frozen=True, array_like=True, tag=0):
    number: int
    kind: TurnEvent
    agent: str
    turn: Turn
    task: str = ""
    tool: str = ""
    call: str = ""
    """Pairs a tool's start with its end."""
    is_unique: bool = False
    """Whether `call` is the agent's own id. Otherwise equal calls share it."""
    files: tuple[bytes, ...] | None = None
    background: tuple[str, ...] | None = None
    note: str = ""
    """The prompt of a `turn_start`, or the cause of a `gap`."""
    joined: Turn | None = None
    """What had seemed a turn of its own, and has proved to be the rest of this one."""
    opens_turn: bool = False
    """Whether it was the first that was heard of its turn."""
    overdue_since: int = 0
    """If it was noted only after its agent had gone on: the time at which the agent did."""

    @property
    def moment(self) -> int:
        """The agent did nothing that comes after the event before this time."""
        return self.overdue_since or self.number


class Look(Struct, frozen=True, array_like=True, tag=1):
    """A scan of the folder."""

    number: int
    began_after: int
    """The number of the last record before the scan began."""
    entry: int = 0
    """The log entry that has the tree which it found. With 0, it counts only as an entry's last record."""
    for_event: int = 0
    """The event whose agent waited for it. 0 if the agent went on before it had finished."""
    file_clock_ns: int = 0
    """A file with an earlier mtime was written before it began."""


class Failure(Struct, frozen=True, array_like=True, tag=2):
    """Why an event got no scan."""

    number: int
    for_event: int
    cause: str


Record: TypeAlias = Event | Look | Failure
