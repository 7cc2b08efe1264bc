"""A stored tree in the planner's role of the target, for merges that touch no folder."""

from collections.abc import Collection

from snapstore.compare.edits import State, state_of
from snapstore.objects import paths
from snapstore.objects.trees import ReadTree, TreeEntry, children


class TreeTarget:
    keeps_modes = True

    def __init__(self, read: ReadTree, root: TreeEntry) -> None:
        self._read = read
        self._listings = {b"": {entry.name: entry for entry in children(read, root)}}

    def _listing(self, folder: bytes) -> dict[bytes, TreeEntry]:
        for path in reversed([folder, *paths.parents(folder)]):
            if path not in self._listings:
                parent, name = paths.split(path)
                below = children(self._read, self._listings[parent].get(name))
                self._listings[path] = {entry.name: entry for entry in below}
        return self._listings[folder]

    def state(self, path: bytes) -> State | None:
        folder, name = paths.split(path)
        return state_of(self._listing(folder).get(name))

    def names_in(self, folder: bytes) -> Collection[bytes]:
        return self._listing(folder).keys()

    def folds(self, folder: bytes, name: bytes, other: bytes) -> bool:
        return False
