"""A folder's listing as an overlay shows it: that of the upper folder, laid over the layer's tree."""

import stat
import time

from snapstore.folder import kernels, overlay
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE
from snapstore.folder.kernels import stats
from snapstore.folder.overlay import LayerTree
from snapstore.folder.scan.listing import Listing, list_folder
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry


class OverlayLister:
    """Folders must be listed before their subfolders."""

    def __init__(self, root_fd: int, layer: LayerTree, usual_mode: int | None, *, read_rules: bool) -> None:
        self._root_fd = root_fd
        self._layer = layer
        self._read_rules = read_rules
        bits = 0o755 if usual_mode is None else usual_mode
        self._modes = {
            Kind.FILE: stat.S_IFREG | bits & 0o666,
            Kind.EXECUTABLE: stat.S_IFREG | bits,
            Kind.SYMLINK: stat.S_IFLNK | 0o777,
            Kind.DIRECTORY: stat.S_IFDIR | bits,
        }
        self._below = {b"": (layer.root, True)}
        """The layer's folder at each path that is yet to be listed, and whether there is an upper one."""

    def list(self, path: bytes) -> Listing:
        lower, has_upper = self._below.pop(path, (None, True))
        if has_upper:
            upper = list_folder(self._root_fd, path, None, read_rules=self._read_rules)
            with kernels.folder_below(self._root_fd, path) as folder:
                lower = None if lower is None or overlay.is_opaque(folder) else lower
        else:
            upper = Listing(
                time.time_ns(), 0, stats.STAT.pack(self._modes[Kind.DIRECTORY], 0, 0, 0, 0), {}, {}
            )
        below = self._layer.entries_in(lower)
        prefix = path + b"/" if path else b""
        self._below |= {
            prefix + name: (entry, name in upper.entries)
            for name, entry in below.items()
            if entry.kind is Kind.DIRECTORY
        }
        inherited = {name: entry for name, entry in below.items() if name not in upper.entries}
        entries = {name: self._stat_of(entry) for name, entry in inherited.items()}
        entries |= {
            name: packed
            for name, packed in upper.entries.items()
            if not overlay.is_whiteout(stats.STAT.unpack(packed)[0])
        }
        ignore_files = {
            name: self._text_of(inherited[name]) if name in inherited else upper.ignore_files[name]
            for name in (GITIGNORE, SNAPIGNORE)
            if self._read_rules and name in entries
        }
        return upper._replace(
            entries=dict(sorted(entries.items())), ignore_files=ignore_files, inherited=inherited
        )

    def _stat_of(self, entry: TreeEntry) -> bytes:
        """Without an inode or times, it equals the stat of no real file."""
        return stats.STAT.pack(self._modes[entry.kind], entry.size, 0, 0, 0)

    def _text_of(self, entry: TreeEntry) -> bytes | None:
        return self._layer.read_blob(entry.id) if entry.kind in REGULAR_KINDS else None
