"""A tree that is still being put together, from paths that come in any order."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from snapstore.compare.skipped import SkipReason
from snapstore.objects import paths
from snapstore.objects.trees import Kind, ReadTree, TreeEntry, build_tree, children

Node: TypeAlias = "Folder | TreeEntry | SkipReason"
"""A DIRECTORY entry is a stored folder that has not been opened. A SkipReason marks what no tree holds."""


class Folder(dict[bytes, Node]):
    is_given = False
    """Whether `put` has added something below it, as opposed to it coming from the starting tree."""


class InTheWayError(Exception):
    """`path` is needed both as a folder and as something else."""

    def __init__(self, path: bytes) -> None:
        self.path = path


class TreeBuilder:
    def __init__(self, read_tree: ReadTree, start: TreeEntry | None = None) -> None:
        self.read_tree = read_tree
        self.root = self.opened(start)
        self.implied_folders = 0
        """How many `put` has made only because a path lay below them."""

    def opened(self, entry: TreeEntry | None) -> Folder:
        return Folder({child.name: child for child in children(self.read_tree, entry)})

    def _folder(self, path: bytes, *, create: bool) -> Folder | None:
        folder, parts = self.root, path.split(b"/") if path else []
        for depth, name in enumerate(parts, 1):
            node = folder.get(name)
            if isinstance(node, Folder):
                folder = node
            elif isinstance(node, TreeEntry) and node.kind is Kind.DIRECTORY:
                folder[name] = folder = self.opened(node)
            elif not create:
                return None
            elif node is None or (isinstance(node, TreeEntry) and node.kind is Kind.UNREADABLE):
                folder[name] = folder = Folder()
                self.implied_folders += 1
            else:
                raise InTheWayError(b"/".join(parts[:depth]))
            folder.is_given |= create
        return folder

    def get(self, path: bytes) -> "Node | None":
        parent, name = paths.split(path)
        return (self._folder(parent, create=False) or Folder()).get(name)

    def put(self, path: bytes, node: Node) -> None:
        """A later path replaces an earlier one, but a folder keeps what is in it."""
        parent, name = paths.split(path)
        folder = self._folder(parent, create=True)
        assert folder is not None
        present = folder.get(name)
        if isinstance(node, Folder) and is_folder(present):
            return
        if isinstance(present, Folder) and present.is_given:
            raise InTheWayError(path)
        folder[name] = node

    def put_files(self, parent: bytes, files: dict[bytes, TreeEntry]) -> None:
        """As `put` for each, by name."""
        folder = self._folder(parent, create=True)
        assert folder is not None
        for name in filter(folder.__contains__, files):
            self.put(paths.join(parent, name), files[name])
        folder.update(files)

    def remove(self, path: bytes) -> None:
        parent, name = paths.split(path)
        (self._folder(parent, create=False) or Folder()).pop(name, None)

    def leaves(self) -> Iterator[tuple[bytes, TreeEntry]]:
        pending = [(b"", self.root)]
        while pending:
            path, folder = pending.pop()
            for name, node in folder.items():
                if isinstance(node, Folder):
                    pending.append((paths.join(path, name), node))
                elif isinstance(node, TreeEntry):
                    yield paths.join(path, name), node

    def build(self, add_tree: Callable[[bytes, bytes], None]) -> TreeEntry:
        """Adds the trees, children first. The builder is used up."""
        opened: list[tuple[Folder | None, bytes, Folder]] = [(None, b"", self.root)]
        for _, _, folder in opened:
            opened += [(folder, name, node) for name, node in folder.items() if isinstance(node, Folder)]
        while True:
            parent, name, folder = opened.pop()
            entries = (node for node in folder.values() if isinstance(node, TreeEntry))
            entry, encoded = build_tree(name, entries)
            add_tree(entry.id, encoded)
            if parent is None:
                return entry
            parent[name] = entry


def is_folder(node: "Node | None") -> bool:
    return isinstance(node, Folder) or (isinstance(node, TreeEntry) and node.kind is Kind.DIRECTORY)
