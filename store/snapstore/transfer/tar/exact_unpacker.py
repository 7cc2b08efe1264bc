"""Stores the members of an archive as an exact tree."""

import stat
from collections import Counter

from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.folder.scan.exact_builder import Draft, ExactBuilder
from snapstore.objects import paths
from snapstore.objects.exact import Metadata, Stat, new_stat
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.transfer.tar.member import Files, Member
from snapstore.transfer.tar.unpacker import Unpacker
from snapstore.transfer.tree_builder import Folder, TreeBuilder
from snapstore.work import Work

_TYPES = {Kind.DIRECTORY: stat.S_IFDIR, Kind.SYMLINK: stat.S_IFLNK, None: stat.S_IFIFO}


class ExactUnpacker(Unpacker):
    def __init__(self, ingest: Ingest, work: Work) -> None:
        super().__init__(TreeBuilder(ingest.read_tree), ingest, work, needs_rules=False)
        self._target = ingest
        self._stats: dict[bytes, Stat] = {}
        """Hard links share one object."""
        self.skipped: list[SkippedPath] = []

    def _take_files(self, files: Files, archive: str) -> None:
        self._put_files(files)
        modes = [stat.S_IFREG | mode & 0o7777 for mode in files.modes]
        self._stats.update(zip(files.paths, map(new_stat, modes, files.mtimes_ns), strict=True))

    def _take(self, member: Member, archive: str) -> None:
        path = member.path
        if member.is_fifo:
            empty = TreeEntry(paths.split(path)[1], Kind.FILE, self._target.add_blob(b""), 0)
            self._builder.put(path, empty)
        elif path:
            self._builder.put(path, self._node(member, archive))
        if member.same_as in self._stats:
            self._stats[path] = self._stats[member.same_as]
        else:
            mode = _TYPES.get(member.kind, stat.S_IFREG) | member.mode & 0o7777
            self._stats[path] = new_stat(mode, member.mtime_ns)
        if member.attributes:
            self.skipped.append(SkippedPath(path or b".", SkipReason.ATTRIBUTES, member.attributes))

    def build(self) -> TreeEntry:
        """Returns the wrapper."""
        builder, names = ExactBuilder(self._target), Counter(map(id, self._stats.values()))
        opened = [(Draft(b"", Metadata(self._stats.get(b"")), None), self._builder.root)]
        for draft, folder in opened:
            for name, node in folder.items():
                path = paths.join(draft.path, name)
                if isinstance(node, Folder):
                    opened.append((Draft(path, Metadata(self._stats.get(path)), draft), node))
                elif isinstance(node, TreeEntry):
                    found = self._stats[path]
                    builder.add(draft, node, found, id(found) if names[id(found)] > 1 else None)
                else:
                    self.skipped.append(SkippedPath(path, node))
        closed = [builder.close(draft) for draft, _ in reversed(opened)]
        return builder.finish(closed[-1])
