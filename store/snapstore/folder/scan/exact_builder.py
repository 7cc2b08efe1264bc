"""Puts an exact tree together from its folders, for a scan and for an archive alike."""

import stat
from collections.abc import Hashable

from msgspec import Struct

from snapstore.folder import temporary_names
from snapstore.objects import exact, paths, trees
from snapstore.objects.exact import Exact, Metadata, Stat
from snapstore.objects.ids import short_digest
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import TreeEntry


class Draft(Struct):
    """One folder, whose entries are being added."""

    path: bytes
    metadata: Metadata
    parent: "Draft | None"
    entries: list[TreeEntry] = []
    inodes: dict[bytes, Hashable] = {}
    """By name, for the files that may have other names."""
    stored_stats: TreeEntry | None = None


class ExactBuilder:
    """Once a folder is closed, it keeps in memory only the stats of those that may hold hard links."""

    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._closed: list[Draft] = []
        self._first_names: dict[Hashable, bytes] = {}
        self._shared: set[Hashable] = set()

    def add(
        self, folder: Draft, entry: TreeEntry, found: Stat | None = None, inode: Hashable | None = None
    ) -> None:
        name, path = entry.name, paths.join(folder.path, entry.name)
        is_fifo = found is not None and stat.S_ISFIFO(found.mode)
        # The wrapper makes each path longer, by this much at most, and a bundle's reader checks the limits.
        if len(path) >= paths.MAX_DEPTH:
            paths.check_path_limits(exact.hidden_place(path))
        if is_fifo or paths.is_git_name(name) or temporary_names.is_temporary(name):
            folder.metadata.hidden[name] = entry
        else:
            folder.entries.append(entry)
        if found is not None:
            folder.metadata.stats[name] = found
        if inode is not None:
            folder.inodes[name] = inode
            if inode in self._first_names:
                self._shared.add(inode)
            self._first_names[inode] = min(path, self._first_names.get(inode, path))

    def close(self, folder: Draft) -> TreeEntry:
        """Call it for each folder after its subfolders. It is added to its parent."""
        entry = exact.add_folder(self._ingest, paths.split(folder.path)[1], folder.entries)
        folder.entries = []
        if not folder.inodes:
            self._store_stats(folder)
        if folder.parent is not None:
            self.add(folder.parent, entry)
        self._closed.append(folder)
        return entry

    def finish(self, files: TreeEntry) -> TreeEntry:
        """`files` is what closing the root gave. Returns the wrapper."""
        stored = trees.EMPTY_ROOT
        for folder in self._closed:
            stats = folder.metadata.stats
            for name, inode in folder.inodes.items():
                if inode in self._shared:
                    link = short_digest(self._first_names[inode])
                    stats[name] = Stat(stats[name].mode, stats[name].mtime_ns, link)
            stored_stats = folder.stored_stats or self._store_stats(folder)
            stored = folder.metadata.store_with(stored_stats, self._ingest)
            if folder.parent is not None:
                folder.parent.metadata.below[paths.split(folder.path)[1]] = stored
        return exact.wrap(self._ingest, Exact(files, stored))

    def _store_stats(self, folder: Draft) -> TreeEntry:
        folder.stored_stats = folder.metadata.store_stats(self._ingest, folder.path)
        folder.metadata.stats = {}
        return folder.stored_stats
