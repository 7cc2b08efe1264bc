"""Changes an overlay that is not mounted, by writing its upper folder as the kernel would."""

import os
import stat
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial

from snapstore.compare.edits import State, has_kind, is_folder
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder import kernels, overlay, temporary_names
from snapstore.folder.overlay import LayerTree
from snapstore.folder.scan.file_reader import VANISHED, FileReader
from snapstore.folder.write.folder_target import FolderTarget
from snapstore.folder.write.removal import make_writable, remove_path
from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.platforms import exchange


class UpperFolder:
    def __init__(self, root_fd: int, layer: LayerTree) -> None:
        self._root_fd = root_fd
        self._layer = TreeTarget(layer.read_tree, layer.root)

    def state_below(self, path: bytes) -> State | None:
        """What the overlay would show at `path` if the upper folder had nothing there."""
        state = self._layer.state(path)
        if state is None or has_kind(state, Kind.UNREADABLE) or not self._is_merged(paths.split(path)[0]):
            return None
        return state

    def mode_of(self, path: bytes) -> int | None:
        """None if the upper folder has nothing there."""
        parent, name = paths.split(path)
        try:
            with kernels.folder_below(self._root_fd, parent) as folder:
                return os.lstat(name, dir_fd=folder).st_mode
        except OSError as error:
            if error.errno not in VANISHED:
                raise
            return None

    def names_in(self, path: bytes) -> set[bytes]:
        """As the overlay lists that folder."""
        names = set()
        if self._is_merged(path):
            states = {name: self._layer.state(paths.join(path, name)) for name in self._layer.names_in(path)}
            names = {name for name, state in states.items() if not has_kind(state, Kind.UNREADABLE)}
        with suppress(FileNotFoundError), kernels.folder_below(self._root_fd, path) as folder:
            for name in map(os.fsencode, os.listdir(folder)):
                is_deleted = overlay.is_whiteout(os.lstat(name, dir_fd=folder).st_mode)
                (names.discard if is_deleted else names.add)(name)
        return names

    def remove(self, path: bytes) -> None:
        if self.state_below(path) is None:
            # A whiteout with nothing to hide would be listed as a name that cannot be opened.
            remove_path(self._root_fd, path)
        else:
            self.make_folders(paths.split(path)[0])
            self._put(path, overlay.make_whiteout)

    def make_room(self, path: bytes) -> None:
        """For a file or a link that is about to be created."""
        self.make_folders(paths.split(path)[0])
        remove_path(self._root_fd, path)

    def make_folders(self, path: bytes) -> None:
        """Gives the upper folder that folder and those above it. What was deleted there stays deleted."""
        for each in reversed([path, *paths.parents(path)]) if path else ():
            if (mode := self.mode_of(each)) is None or overlay.is_whiteout(mode):
                self._put(each, partial(_make_folder, opaque=mode is not None))

    def unmarked_folder(self, lent: Container[bytes]) -> bytes | None:
        """A folder that has lost the extended attribute which tells whether it hides the layer's."""
        merged = [b""]
        for path in merged:
            # Where the command has taken permissions away, a scan reports that.
            with suppress(PermissionError), kernels.folder_below(self._root_fd, path) as folder:
                if path and not overlay.is_marked(folder):
                    return path
                if not overlay.is_opaque(folder):
                    with os.scandir(folder) as entries:
                        names = [os.fsencode(e.name) for e in entries if e.is_dir(follow_symlinks=False)]
                    below = (each for name in names if (each := paths.join(path, name)) not in lent)
                    merged += [each for each in below if is_folder(self._layer.state(each))]
        return None

    def _is_merged(self, path: bytes) -> bool:
        """Whether the layer's entries in that folder show through."""
        for each in reversed([path, *paths.parents(path)]) if path else ():
            if not is_folder(self._layer.state(each)):
                return False
            if (mode := self.mode_of(each)) is not None:
                if not stat.S_ISDIR(mode):
                    return False
                with kernels.folder_below(self._root_fd, each) as folder:
                    if overlay.is_opaque(folder):
                        return False
        return True

    def _put(self, path: bytes, make: Callable[[int, bytes], None]) -> None:
        """Takes one step, so that a kill cannot leave the layer's entry showing, or a folder unmarked."""
        parent, name = paths.split(path)
        with kernels.folder_below(self._root_fd, parent) as folder:
            make_writable(folder)
            spare = temporary_names.probe_prefix() + b"-overlay"
            make(folder, spare)
            if self.mode_of(path) is None:
                os.rename(spare, name, src_dir_fd=folder, dst_dir_fd=folder)
                return
            # Every file system that can hold an upper folder can exchange names.
            was_exchanged = exchange(folder, spare, name)
            assert was_exchanged
            remove_path(folder, spare)


def _make_folder(folder: int, name: bytes, *, opaque: bool) -> None:
    os.mkdir(name, dir_fd=folder)
    with kernels.folder_below(folder, name) as made:
        overlay.mark(made, opaque=opaque)


class OverlayTarget(FolderTarget):
    """What the overlay would show at the paths that a plan asks about."""

    def __init__(self, root: bytes, reader: FileReader, upper: UpperFolder) -> None:
        self._upper = upper
        super().__init__(root, reader)

    def folds(self, folder: bytes, name: bytes, other: bytes) -> bool:
        return False

    def _observe(self, path: bytes) -> State | None:
        return self._upper.state_below(path) if self._upper.mode_of(path) is None else super()._observe(path)

    def _list(self, path: bytes) -> frozenset[bytes]:
        return frozenset(self._upper.names_in(path))
