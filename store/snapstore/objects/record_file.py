"""The file `records`: every change to the database's durable keys, so that they outlive the database.

Whoever changes the file holds the database's write lock.
"""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from msgspec import msgpack

from snapstore import pause, platforms
from snapstore.errors import os_errors
from snapstore.objects import disk
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import RECORD_MAGIC, Layout

Changes: TypeAlias = dict[bytes, bytes | None]
"""None deletes the key."""

_HEADER = struct.Struct(">8sI")
_TRAILER = struct.Struct(">IQ16sB")
_SEAL = 255


class Commit(NamedTuple):
    start: int
    end: int
    number: int
    is_sealed: bool
    changes: bytes = b""

    def is_committed_after(self, number: int) -> bool:
        """Whether it proves that a commit after `number` took place."""
        return self.number > number + (0 if self.is_sealed else 1)


class Commits(NamedTuple):
    entries: list[Commit]
    """The valid ones."""
    has_gaps: bool
    has_torn_end: bool

    @property
    def number(self) -> int:
        """The number of the last commit, or -1 if no entry is valid."""
        return self.entries[-1].number if self.entries else -1

    def without_uncommitted(self, committed: int) -> "Commits":
        """Leaves out the entry of a writer that died before its commit."""
        if self.number > committed and not self.entries[-1].is_committed_after(committed):
            return self._replace(entries=self.entries[:-1])
        return self

    def values(self) -> dict[bytes, bytes]:
        latest: Changes = {}
        for entry in self.entries:
            latest.update(msgpack.decode(entry.changes, type=list[tuple[bytes, bytes | None]]))
        return {key: value for key, value in latest.items() if value is not None}


def _checksum(changes: bytes, number: int) -> bytes:
    return short_digest(changes + number.to_bytes(8, "big"))


def _encode(changes: Iterable[tuple[bytes, bytes | None]], number: int, seal: int) -> bytes:
    encoded = msgpack.encode(list(changes))
    trailer = _TRAILER.pack(len(encoded), number, _checksum(encoded, number), seal)
    return _HEADER.pack(RECORD_MAGIC, len(encoded)) + encoded + trailer


def _entry_at(data: bytes, start: int) -> Commit | None:
    try:
        magic, length = _HEADER.unpack_from(data, start)
        changes_end = start + _HEADER.size + length
        repeated_length, number, checksum, seal = _TRAILER.unpack_from(data, changes_end)
    except struct.error:
        return None
    changes = data[start + _HEADER.size : changes_end]
    if (magic, repeated_length, checksum) != (RECORD_MAGIC, length, _checksum(changes, number)):
        return None
    return Commit(start, changes_end + _TRAILER.size, number, seal != 0, changes)


def read(layout: Layout) -> Commits:
    path, data = layout.records, b""
    with os_errors("cannot read", path), suppress(FileNotFoundError), open(path, "rb") as file:
        data = file.read()
    entries: list[Commit] = []
    position, has_gaps = 0, False
    while 0 <= position < len(data):
        entry = _entry_at(data, position)
        if entry is None:
            position = data.find(RECORD_MAGIC, position + 1)
            continue
        previous = entries[-1] if entries else Commit(0, 0, 0, True)
        has_gaps |= entry.start != previous.end or previous.number not in (0, entry.number - 1)
        entries.append(entry)
        position = entry.end
    # A compacted file goes on to an empty entry with the last commit's number.
    has_gaps |= bool(entries) and entries[-1].number == 0 and entries[-1].changes != msgpack.encode([])
    return Commits(entries, has_gaps, has_torn_end=position < 0)


def peek_last(layout: Layout) -> Commit | None:
    """The entry at the very end, without its changes and unchecked, at a cost that does not grow."""
    path, no_entry = layout.records, (FileNotFoundError, struct.error)
    with os_errors("cannot read", path), suppress(*no_entry), disk.opened(path, os.O_RDONLY) as fd:
        end = os.fstat(fd).st_size
        trailer = os.pread(fd, _TRAILER.size, max(0, end - _TRAILER.size))
        length, number, _, seal = _TRAILER.unpack(trailer)
        start = end - _TRAILER.size - length - _HEADER.size
        if start >= 0 and os.pread(fd, _HEADER.size, start) == _HEADER.pack(RECORD_MAGIC, length):
            return Commit(start, end, number, seal != 0)
    return None


def settle(layout: Layout, committed: int) -> int:
    """Clears up after a writer that died, and returns the last commit's number: normally `committed`."""
    last = peek_last(layout)
    if last is not None and (last.number, last.is_sealed) == (committed, True):
        return committed
    contents = read(layout).without_uncommitted(committed)
    if contents.number == committed:
        with os_errors("cannot write", layout.records), disk.opened(layout.records, os.O_WRONLY) as fd:
            os.ftruncate(fd, contents.entries[-1].end)
        seal(layout, contents.entries[-1].end, flush=True)
    return contents.number


def append(layout: Layout, changes: Changes, number: int) -> int:
    """Returns where the entry ends, for `seal`."""
    entry = _encode(changes.items(), number, seal=0)
    with os_errors("cannot write", layout.records), disk.opened(layout.records, os.O_WRONLY) as fd:
        return disk.append_flushed(fd, os.fstat(fd).st_size, entry)


def seal(layout: Layout, end: int, *, flush: bool = False) -> None:
    with os_errors("cannot write", layout.records), disk.opened(layout.records, os.O_WRONLY) as fd:
        os.pwrite(fd, bytes([_SEAL]), end - 1)
        if flush:
            platforms.flush(fd)


def replace(layout: Layout, values: dict[bytes, bytes], number: int) -> None:
    """Each key gets an entry of its own, so that damage to one loses no other."""
    entries = [_encode([item], 0, _SEAL) for item in sorted(values.items())]
    disk.replace_file(layout.records, b"".join([*entries, _encode([], number, _SEAL)]))
    pause.point("records.replaced")
