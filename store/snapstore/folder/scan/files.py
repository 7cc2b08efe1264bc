"""The files of one folder while they get their ids. They are handled in columns, with no object for each."""

import os
from collections.abc import Callable
from itertools import filterfalse
from typing import cast

from msgspec import Struct

from snapstore.compare.skipped import SkipReason
from snapstore.folder import kernels
from snapstore.folder.kernels import stats
from snapstore.objects.trees import Kind, TreeEntry

_kind_of_file = cast(Callable[[int], Kind], stats.kind_of)


class FileState(Struct, gc=False):
    """A file or link that was read alone. It has an id, a problem, or neither if it has vanished."""

    name: bytes
    kind: Kind = Kind.FILE
    size: int = 0
    stat: bytes = stats.UNTRUSTED
    """The stat that proves the id, or stats.UNTRUSTED."""
    id: bytes | None = None
    problem: SkipReason | None = None
    detail: str = ""
    found: os.stat_result | None = None
    """Its stat when it was read."""


class FolderFiles(Struct):
    """Files and links, by their names or paths in `folder`."""

    folder: bytes = b""
    stats: dict[bytes, bytes] = {}
    """Packed. A file that could not be read, or has vanished, drops out."""
    ids: dict[bytes, bytes] = {}
    unproven: set[bytes] = set()
    """Those whose stats might survive an edit."""
    read_alone: list[FileState] = []

    def take(self, file: FileState) -> None:
        """Replaces what the listing said of that file."""
        self.read_alone.append(file)
        if file.id is None or file.found is None:
            del self.stats[file.name]
            self.ids.pop(file.name, None)
            return
        self.ids[file.name], self.stats[file.name] = file.id, file.stat
        if file.stat == stats.UNTRUSTED or file.size != file.found.st_size:
            self.stats[file.name] = stats.without_identity(file.found.st_mode, file.size)
            self.unproven.add(file.name)

    def take_cached_ids(self, known: dict[bytes, tuple[bytes, bytes]]) -> None:
        """`known` has a stat and an id by name. The id holds where the stat is still the same."""
        self.ids = {name: id for name, (packed, id) in known.items() if self.stats.get(name) == packed}

    def forget_ids(self, unwanted: set[bytes]) -> None:
        self.ids = {name: id for name, id in self.ids.items() if id not in unwanted}

    def without_ids(self) -> list[bytes]:
        return list(filterfalse(self.ids.__contains__, self.stats))

    def failed(self) -> list[FileState]:
        return [file for file in self.read_alone if file.id is None]

    def entries(self) -> list[TreeEntry]:
        """Call it, and `columns`, once all have been read."""
        modes, sizes, _ = kernels.stat_columns(b"".join(self.stats.values()))
        ids = map(self.ids.__getitem__, self.stats)
        return list(map(TreeEntry, self.stats, map(_kind_of_file, modes), ids, sizes))

    def columns(self, names: list[bytes]) -> tuple[bytes, bytes]:
        """The stats and the ids of those files, as the stat cache holds them."""
        proofs = self.stats | dict.fromkeys(self.unproven, stats.UNTRUSTED) if self.unproven else self.stats
        return b"".join(map(proofs.__getitem__, names)), b"".join(map(self.ids.__getitem__, names))
