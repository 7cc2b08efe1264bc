"""Makes a file object of any function that reads."""

import io
from collections.abc import Callable
from typing import Any, TypeAlias

Read: TypeAlias = Callable[[int], bytes]


class RawReader(io.RawIOBase):
    """A file object over any `read` function. Wrap it in a `BufferedReader` to avoid short reads."""

    def __init__(self, read: Read, already_read: bytes = b"") -> None:
        self._read = read
        self._pending = memoryview(already_read)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        pending = self._pending or memoryview(self._read(len(buffer)))
        size = min(len(pending), len(buffer))
        buffer[:size], self._pending = pending[:size], pending[size:]
        return size
