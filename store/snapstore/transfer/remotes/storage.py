"""What a remote needs of the bucket or the folder that holds it."""

from typing import NamedTuple, Protocol

UNFINISHED = "unfinished"
"""Where a storage may keep what it has not finished writing. `gc` empties it."""


class Fetched(NamedTuple):
    content: bytes
    version: object
    """For `put_if`."""
    time_ns: int
    """When it was written, by the storage's clock."""


class Listed(NamedTuple):
    size: int
    time_ns: int


class Storage(Protocol):
    """Each call is one request, and a put is seen whole or not at all. Any thread may call."""

    def get(self, key: str, most: int) -> Fetched | None:
        """None if the object does not exist. One of more than `most` bytes comes without its content."""

    def get_range(self, key: str, start: int, size: int) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        """Writes only if the object still has that version or, with None, does not exist."""

    def list(self, folder: str) -> dict[str, Listed]:
        """The objects directly in `folder`, by name."""

    def delete(self, key: str) -> None:
        """The object need not exist."""
