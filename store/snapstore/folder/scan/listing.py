"""One look at one folder: its names with their stats, and the ignore rules that it brings."""

import os
import stat
import time
from bisect import bisect_left
from typing import NamedTuple

from snapstore import pause
from snapstore.folder import kernels, temporary_names
from snapstore.folder.ignore.rule_files import read_rule_file
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE
from snapstore.folder.kernels import stats
from snapstore.folder.scan.cache_records import FolderRecord
from snapstore.objects import paths
from snapstore.objects.trees import TreeEntry


class Listing(NamedTuple):
    moment: int
    device: int
    own_stat: bytes
    entries: dict[bytes, bytes]
    """The packed stat of each name, in name order."""
    ignore_files: dict[bytes, bytes | None]
    """The text of each ignore file here; None if it is no regular file, or cannot be read."""
    inherited: dict[bytes, TreeEntry]
    """In an overlay, the entries that show through from the layer."""

    def without(self, names: frozenset[bytes]) -> "Listing":
        return self._replace(entries={name: stat for name, stat in self.entries.items() if name not in names})

    def ignore_file_stats(self) -> dict[bytes, bytes]:
        """The stats by which the cache notices a changed ignore file. A failed read is never cached."""
        return {
            name: stats.UNTRUSTED if text is None else stats.if_trusted(self.entries[name], self.moment)
            for name, text in self.ignore_files.items()
            if name not in self.inherited
        }


def list_folder(root_fd: int, path: bytes, cached: FolderRecord | None, *, read_rules: bool) -> Listing:
    moment = time.time_ns()
    with kernels.folder_below(root_fd, path) as folder:
        found = os.fstat(folder)
        own_stat = stats.pack(found)
        entry_names = cached.listing() if cached and cached.stat == own_stat else kernels.names_in(folder)
        entry_names = _without_temporaries(entry_names)
        pause.point("scan.listed")
        packed = stats.split(kernels.stat_batch(folder, tuple(entry_names)))
        entries = dict(zip(entry_names, packed, strict=True))
        ignore_files = {
            name: _ignore_file_text(folder, path, name, entries[name])
            for name in (GITIGNORE, SNAPIGNORE)
            if read_rules and name in entries
        }
    return Listing(moment, found.st_dev, own_stat, entries, ignore_files, {})


def _ignore_file_text(folder: int, path: bytes, name: bytes, packed: bytes) -> bytes | None:
    # Git follows no link to an ignore file either.
    if not stat.S_ISREG(stats.STAT.unpack(packed)[0]):
        return None
    try:
        return read_rule_file(folder, name, paths.join(path, name))
    except OSError:
        return None


def _without_temporaries(sorted_names: list[bytes]) -> list[bytes]:
    first = bisect_left(sorted_names, temporary_names.PREFIX)
    if first == len(sorted_names) or not sorted_names[first].startswith(temporary_names.PREFIX):
        return sorted_names
    return [name for name in sorted_names if not temporary_names.is_temporary(name)]
