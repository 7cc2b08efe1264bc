"""Checkpoints in the log: snapshots that carry the evidence of who made their changes."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from snapstore.history.evidence import Turn
from snapstore.history.log import LogRecord

Author: TypeAlias = Literal["agent", "user", "both", "unknown"]

PARTLY_RECORDED = {"recorded": "partly"}
"""The label of a checkpoint whose agent did not wait for it."""


def among(entries: Iterable[LogRecord]) -> Iterator[LogRecord]:
    """The entries that are checkpoints. Labels cannot tell, since anyone can put them on a snapshot."""
    return (entry for entry in entries if entry.follows is not None)


def is_partly_recorded(entry: LogRecord) -> bool:
    return PARTLY_RECORDED.items() <= entry.labels.items()


def turn_of(entry: LogRecord) -> Turn:
    """That of the event which took it."""
    return Turn(entry.labels["conversation"], entry.labels["turn"])
