"""A folder's listing as an overlay shows it: that of the upper folder, laid over the layer's tree."""

import stat
import time

from snapstore.folder import kernels, overlay
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE, Rules
from snapstore.folder.kernels import stats
from snapstore.folder.overlay import LayerTree
from snapstore.folder.scan.listing import Listing, list_folder
from snapstore.folder.scan.request import ScanRequest
from snapstore.objects.ids import blob_id
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry, children


class OverlayLister:
    """Folders must be listed before their subfolders."""

    def __init__(self, root_fd: int, layer: LayerTree, request: ScanRequest) -> None:
        self._root_fd = root_fd
        self._layer = layer
        self._read_rules = not request.options.no_ignore
        self._earlier_rules = request.earlier_rules or Rules()
        bits = 0o755 if request.usual_mode is None else request.usual_mode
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
            own_stat = self._stat_of(TreeEntry(b"", Kind.DIRECTORY, b"", 0))
            upper = Listing(time.time_ns(), 0, own_stat, {}, {}, {})
        below = {e.name: e for e in children(self._layer.read_tree, lower) if e.kind is not Kind.UNREADABLE}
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
            name: self._text_of(path, inherited[name]) if name in inherited else upper.ignore_files[name]
            for name in (GITIGNORE, SNAPIGNORE)
            if self._read_rules and name in entries
        }
        return upper._replace(
            entries=dict(sorted(entries.items())), ignore_files=ignore_files, inherited=inherited
        )

    def _stat_of(self, entry: TreeEntry) -> bytes:
        return stats.without_identity(self._modes[entry.kind], entry.size)

    def _text_of(self, folder: bytes, entry: TreeEntry) -> bytes | None:
        if entry.kind not in REGULAR_KINDS:
            return None
        # The rules that the run started with nearly always have it, which spares decompressing a frame.
        earlier = self._earlier_rules.at(folder)
        text = earlier.gitignore if entry.name == GITIGNORE else earlier.snapignore
        return text if text is not None and blob_id(text) == entry.id else self._layer.read_blob(entry.id)
