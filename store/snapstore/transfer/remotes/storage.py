"""The interface between a remote and the place that stores its objects."""

from typing import NamedTuple, Protocol


class Fetched(NamedTuple):
    content: bytes
    version: object
    """For `put_if`."""


class Storage(Protocol):
    """Each call is one request, and a put is seen whole or not at all. Any thread may call."""

    def get(self, key: str, most: int) -> Fetched | None:
        """Returns at most `most` bytes of the object, or None if it does not exist."""

    def get_range(self, key: str, start: int, size: int) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        """Writes only if the object still has that version or, with None, does not exist."""

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each object in `folder`, by name."""
