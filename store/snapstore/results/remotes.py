"""What the calls of a `Remote` return."""

from datetime import datetime

from msgspec import Struct


class RemoteEntry(Struct, frozen=True):
    """One push. `entry` is its number on the remote, and `id` is its tree's id."""

    entry: int
    id: str
    time: datetime
    """When it was pushed, by the remote's clock."""
    message: str
    labels: dict[str, str]
    base: str | None
    """The id of the tree that it was made from, which the remote need not have."""
    tags: tuple[str, ...]
    recorded: datetime | None
    """When the sender recorded the tree, by its own clock."""


class RemoteForgotten(Struct, frozen=True):
    """The numbers of the entries that were removed from a remote, and the names of the tags."""

    entries: tuple[int, ...]
    tags: tuple[str, ...]
    dry_run: bool


class RemoteCollected(Struct, frozen=True):
    """What `gc` did to a remote. `packs` and `bytes` are what the history takes afterwards."""

    freed_bytes: int
    deleted_packs: int
    packs: int
    bytes: int
    unfinished_bytes: int
    """In the packs of pushes that may still be running. They go once they are older than the grace period."""
    complete: bool
    """False if pushes or another `gc` kept getting in its way, so that forgotten content may be left."""
    dry_run: bool
