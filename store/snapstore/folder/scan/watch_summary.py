"""What lets a scan skip the stat cache's records of all folders that a watcher has not reported."""

from msgspec import Struct, msgpack

from snapstore.folder.scan.cache_records import FolderNotes
from snapstore.objects.ids import DIGEST_SIZE, short_digest


class Token(Struct, array_like=True, frozen=True):
    """A moment, by one watcher's count. Whenever a watcher may have missed something, its epoch changes."""

    epoch: bytes
    clock: int


class WatchSummary(Struct, array_like=True):
    generation: bytes
    """The generation of the cache that this summary describes."""
    token: Token
    """From before the scan looked at anything."""
    unproven: list[bytes]
    """Folders whose records prove nothing, so that every scan must visit them."""
    notes: list[FolderNotes]

    def encode(self) -> bytes:
        body = msgpack.encode(self)
        return body + short_digest(body)


def decode_summary(value: bytes | None) -> WatchSummary | None:
    """None if it is missing or damaged, which costs only a full scan."""
    if value is None or short_digest(body := value[:-DIGEST_SIZE]) != value[-DIGEST_SIZE:]:
        return None
    return msgpack.decode(body, type=WatchSummary)
