"""The metadata of an exact tree that is being edited. Only the folders on the edited paths are read."""

import os
import time
from typing import TypeAlias

from msgspec import Struct

from snapstore.objects import exact, paths, trees
from snapstore.objects.exact import SET_ID_BITS, Exact, ExactReader, Metadata, Stat
from snapstore.objects.ids import short_digest
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, TreeEntry


class _Opened(Struct):
    metadata: Metadata
    opened: "dict[bytes, _Opened]" = {}
    """These take the place of their entries in `metadata.below`."""


_Folder: TypeAlias = _Opened | TreeEntry | None


class ExactDraft:
    """It is told each change once the ordinary tree has taken it, and gives the stats that a disk would."""

    def __init__(self, reader: ExactReader, start: Exact) -> None:
        self._reader = reader
        self._root = _Opened(reader.metadata(start.metadata))

    def _open(self, parent: _Opened, name: bytes) -> _Opened:
        if name not in parent.opened:
            parent.opened[name] = _Opened(self._reader.metadata(parent.metadata.below.pop(name, None)))
        return parent.opened[name]

    def _parent(self, path: bytes) -> tuple[_Opened, bytes]:
        *above, name = path.split(b"/")
        folder = self._root
        for each in above:
            if each not in folder.opened and each not in folder.metadata.below:
                self._take(folder, each)
            folder = self._open(folder, each)
        return folder, name

    def _take(self, folder: _Opened, name: bytes) -> tuple[Stat | None, _Folder]:
        """Clears a name, as for an entry that comes or goes. A FIFO of that name is replaced."""
        metadata = folder.metadata
        if metadata.own is not None:
            metadata.own = Stat(metadata.own.mode, time.time_ns())
        metadata.hidden.pop(name, None)
        return metadata.stats.pop(name, None), folder.opened.pop(name, metadata.below.pop(name, None))

    def write(self, path: bytes, kind: Kind) -> None:
        """The new file keeps the old one's permissions, but is no longer linked to its other names."""
        folder, name = self._parent(path)
        old = folder.metadata.stats.get(name)
        if old is None or name in folder.metadata.hidden:
            self._take(folder, name)
        folder.metadata.stats[name] = Stat(exact.fitted(old, kind).mode & ~SET_ID_BITS, time.time_ns())

    def mkdir(self, path: bytes) -> None:
        folder, name = self._parent(path)
        self._take(folder, name)
        self._open(folder, name)

    def remove(self, path: bytes) -> None:
        self._take(*self._parent(path))

    def copy(self, source: bytes, target: bytes, *, is_move: bool) -> None:
        folder, name = self._parent(source)
        if is_move:
            found, below = self._take(folder, name)
        else:
            found = folder.metadata.stats.get(name)
            found = found and Stat(found.mode, found.mtime_ns)
            below = folder.opened.get(name, folder.metadata.below.get(name))
            below = below and self._copied(below)
        folder, name = self._parent(target)
        self._take(folder, name)
        if found is not None:
            folder.metadata.stats[name] = found
        if isinstance(below, _Opened):
            folder.opened[name] = below
        elif below is not None:
            folder.metadata.below[name] = below

    def _copied(self, top: _Opened | TreeEntry) -> _Opened:
        """The copies of hard links are linked to each other, and not to the originals."""
        salt, copy = os.urandom(8), _Opened(Metadata())
        pending = [(top, copy)]
        for source, target in pending:
            old = source if isinstance(source, _Opened) else _Opened(self._reader.metadata(source))
            stats = {
                name: Stat(each.mode, each.mtime_ns, each.link and short_digest(salt + each.link))
                for name, each in old.metadata.stats.items()
            }
            target.metadata = Metadata(old.metadata.own, stats, dict(old.metadata.hidden))
            for name, below in (old.metadata.below | old.opened).items():
                target.opened[name] = _Opened(Metadata())
                pending.append((below, target.opened[name]))
        return copy

    def store(self, ingest: Ingest, files: TreeEntry) -> TreeEntry:
        """Returns the wrapper of `files`, the edited ordinary tree."""
        folders: list[tuple[bytes, _Opened, _Opened | None]] = [(b"", self._root, None)]
        for path, folder, _ in folders:
            folders += [(paths.join(path, name), below, folder) for name, below in folder.opened.items()]
        stored = trees.EMPTY_ROOT
        for path, folder, parent in reversed(folders):
            if parent is not None and folder.metadata.own is None:
                folder.metadata.own = exact.fitted(None, Kind.DIRECTORY, time.time_ns())
            stored = folder.metadata.store(ingest, path)
            if parent is not None:
                parent.metadata.below[paths.split(path)[1]] = stored
        return exact.wrap(ingest, Exact(files, stored))
