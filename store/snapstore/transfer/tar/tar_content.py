"""Reads file contents from a tar in a second pass, after the first has only hashed them."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from blake3 import blake3

from snapstore.errors import MachineError, os_errors
from snapstore.objects.trees import TreeEntry
from snapstore.remedies import use
from snapstore.transfer.tar import archive_reader

_KEPT_IN_MEMORY = 32 << 20
_PIECE = 1 << 20


class TarContent:
    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._starts: dict[bytes, int] = {}
        self._spool = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self.expected: Callable[[], Iterable[TreeEntry]] = tuple
        """Gives the entries that are likely to be opened. They are all fetched with the first."""

    def open(self, _path: bytes, entry: TreeEntry) -> Iterator[bytes]:
        with self._lock:
            if entry.id not in self._starts:
                self._fetch([entry, *self.expected()])
        if entry.id not in self._starts:
            message = f"{self._path} changed while it was being read"
            raise MachineError("unstable", message, "try again", use("import_tree", "stores it first"))
        for offset in range(0, entry.size, _PIECE):
            with self._lock:
                self._spool.seek(self._starts[entry.id] + offset)
                piece = self._spool.read(min(_PIECE, entry.size - offset))
            yield piece

    def _fetch(self, entries: list[TreeEntry]) -> None:
        wanted, sizes = {entry.id for entry in entries}, {entry.size for entry in entries}
        with os_errors("cannot read", self._path), open(self._path, "rb") as file:
            for member in archive_reader.members(file, self._path):
                if member.size not in sizes:
                    continue
                start, hasher = self._spool.seek(0, 2), blake3()
                for piece in iter(partial(member.read, _PIECE), b""):
                    hasher.update(piece)
                    self._spool.write(piece)
                if (id := hasher.digest()) in wanted and id not in self._starts:
                    self._starts[id] = start
                else:
                    self._spool.truncate(start)
