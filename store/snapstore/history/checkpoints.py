"""Checkpoints in the log: snapshots that say who made their changes, and in which turn of a conversation."""

from collections.abc import Iterable, Iterator

from snapstore.history.log import LogRecord

PARTLY_RECORDED = {"recorded": "partly"}
"""The label of a checkpoint in which the agent's changes cannot be told from the user's."""


def among(entries: Iterable[LogRecord]) -> Iterator[LogRecord]:
    """The entries that are checkpoints. Labels cannot tell, since anyone can put them on a snapshot."""
    return (entry for entry in entries if entry.follows is not None)


def is_partly_recorded(entry: LogRecord) -> bool:
    return PARTLY_RECORDED.items() <= entry.labels.items()


def is_agents_alone(entry: LogRecord) -> bool:
    return entry.labels["by"] == "agent" and not is_partly_recorded(entry)


def turn_of(entry: LogRecord) -> tuple[str, str]:
    return entry.labels["conversation"], entry.labels["turn"]


def continues(later: LogRecord, earlier: LogRecord) -> bool:
    """Whether both are steps of one turn, with nobody else's changes between them."""
    return (
        later.follows == earlier.number
        and turn_of(later) == turn_of(earlier)
        and is_agents_alone(later)
        and is_agents_alone(earlier)
    )
