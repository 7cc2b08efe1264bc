"""What a scan is asked for, and what it finds."""

from typing import TYPE_CHECKING, NamedTuple

from snapstore.compare.skipped import SkippedOnDisk
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.permissions import Notes
from snapstore.objects.trees import ReadTree, TreeEntry

if TYPE_CHECKING:
    from snapstore.folder.overlay import LayerTree
    from snapstore.folder.scan.ignored_files import IgnoredFiles
    from snapstore.folder.scan.stat_cache import StatCache


class ScanRequest(NamedTuple):
    root: bytes
    """A canonical path."""
    options: RuleOptions = RuleOptions()
    tracked: TreeEntry | None = None
    """A stored tree whose paths are recorded whatever the rules say."""
    earlier_rules: Rules | None = None
    """Other paths must pass these rules too."""
    is_copy: bool = False
    """The folder was written from `tracked`: no rule outside it counts, and unreadable paths carry over."""
    usual_mode: int | None = None
    """A folder's permission bits. Paths that differ are noted. Every scan of `root` must give the same."""
    rehash: bool = False
    list_ignored: bool = False
    read_tree: ReadTree | None = None
    """Needed if `tracked` is not in the store. It must read stored trees too."""
    reread_since_ns: int | None = None
    """Files that have changed since then are read even if the cache knows their stat."""
    accept_growth: bool = True
    """A file that is being appended to is recorded up to a length, and not skipped as unstable."""
    trusts_watcher: bool = False
    """Must be False if the folder will be written or deleted on the basis of this scan."""
    layer: "LayerTree | None" = None
    """`root` is the upper folder of an overlay on this. The scan records what the overlay shows."""
    left_out: "dict[bytes, frozenset[bytes]] | None" = None
    """By folder, names to pass over in silence. The tree is then partial, so this is for no store."""
    project: bytes | None = None
    """A folder above `root`. Its ignore files, and those on the way down, hold too."""


class Scan(NamedTuple):
    root: TreeEntry
    read_tree: ReadTree
    rules: Rules
    skipped: list[SkippedOnDisk]
    """By path. Plainly ignored paths are among them only if the request asked for that."""
    read_files: int
    cache: "StatCache | None"
    """The caller saves it, in the transaction that it commits anyway."""
    private: Notes
    ignored_files: "IgnoredFiles"
    started_ns: int = 0
    """For a folder: a file that has not changed since then is as the scan found it."""
