"""A pooled workspace that is an overlay on a layer. Its folder is the upper one, with only the changes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from snapstore.errors import InputError, MachineError
from snapstore.folder import overlay
from snapstore.folder.overlay import LayerTree
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.write.reset import usual_mode
from snapstore.folder.write.upper_folder import UpperFolder
from snapstore.history.projects import ProjectRef
from snapstore.objects import paths as tree_paths
from snapstore.objects.blobs import BlobReader
from snapstore.remedies import use
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers import overlays
from snapstore.sandbox.providers.interface import Overlay, SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.work import Work
from snapstore.workspace import layers, locations
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.pooled import PooledWorkspace
from snapstore.workspace.protocol import USE_AUTO, Contents, Filled, wrong_provider


class OverlayWorkspace(PooledWorkspace):
    is_open_to_others = False

    def build_on_layer(self, locks: ExitStack, project: ProjectRef, contents: Contents, work: Work) -> None:
        mode, check = usual_mode(self.folder), self._check_mountable
        self._layer = locks.enter_context(
            layers.providing(self._objects, project, contents, work, mode, check)
        )

    def _check_mountable(self) -> None:
        """Tries a mount before a layer is built. With an existing layer, the first command finds out."""
        os.makedirs(self._layout.layers, exist_ok=True)
        trial = self._overlay_on(self._layout.layers)
        problem = overlays.problem([trial])
        if problem is None:
            try:
                os.mkdir(trial.work)
                overlay.mark(trial.work, opaque=True)
            except OSError as error:
                problem = f"its file system has no extended attributes: {error.strerror}"
        if problem is not None:
            message = f"--copy overlay cannot work in the store {self._layout.root}: {problem}"
            hint = "it needs Linux 5.11, and a store on ext4, XFS or btrfs"
            raise MachineError("unsupported_file_system", message, hint, USE_AUTO)

    def fill(self, contents: Contents, work: Work) -> Filled:
        locations.fence_off_git(self._layout)
        with self._writing(work) as writer:
            written_files = writer.write_differences(
                self._objects.read_tree, self._layer_tree.root, contents.root
            )
            writer.keep_private(self._private_paths(contents))
        return self.lend(Filled(written_files), contents, work)

    def reset(self, idle: IdleWorkspace, contents: Contents, work: Work) -> Filled:
        assert self._layer is not None
        if not layers.suits(self._objects, self._layer, contents, usual_mode(self.folder)):
            raise InputError("usage", "the workspace's layer no longer suits the project", "use a new one")
        return super().reset(idle, contents, work)

    def lend(self, filled: Filled, contents: Contents, work: Work) -> Filled:
        with open_root(self.folder) as root_fd:
            upper = self._upper(root_fd)
            for path in contents.loan.all_paths:
                upper.make_folders(tree_paths.split(path)[0])
        return super().lend(filled, contents, work)

    @contextmanager
    def prepared(self, paths: SandboxPaths, resolved: Resolution, launch: Launch) -> Iterator[SandboxPaths]:
        assert self._layer is not None
        if resolved.provider_name != "bwrap":
            raise wrong_provider("an overlay, which works under bwrap", resolved)
        lower = layers.path_of(self._layout, self._layer)
        if not os.path.isdir(lower):
            with self._session.working(None, launch.cancel) as work:
                layers.rebuild_if_missing(self._objects, self._layer, work)
        self._check_marks()
        paths = paths._replace(overlays=(self._overlay_on(os.fsdecode(lower)),))
        with super().prepared(paths, resolved, launch) as completed:
            yield completed

    def sandbox_id(self) -> str:
        return self.id

    def shows_layer_at(self, path: bytes) -> bool:
        with open_root(self.folder) as root_fd:
            upper = self._upper(root_fd)
            return upper.mode_of(path) is None and upper.state_below(path) is not None

    @cached_property
    def _layer_tree(self) -> LayerTree:
        assert self._layer is not None
        objects = self._objects
        return LayerTree(objects.root(self._layer.tree), objects.read_tree, BlobReader(objects).read)

    def _upper(self, root_fd: int) -> UpperFolder:
        return UpperFolder(root_fd, self._layer_tree)

    def _overlay_on(self, lower: str) -> Overlay:
        work = os.path.join(locations.lent_path(self._layout, self.id), b"work")
        return Overlay(lower, os.fsdecode(self.folder), os.fsdecode(work), is_all_ours=True)

    def _completed(self, request: ScanRequest) -> ScanRequest:
        request = super()._completed(request)
        self._check_marks()
        return request._replace(layer=self._layer_tree)

    def _check_marks(self) -> None:
        """Also needed before a mount, since the kernel would mark such a folder as merged."""
        with open_root(self.folder) as root_fd:
            path = self._upper(root_fd).unmarked_folder(self._sandbox.extras)
        if path is not None:
            message = (
                f"the run's overlay has lost the extended attributes of {tree_paths.printable(path)}, "
                "so files that the run deleted could return"
            )
            advice = "copy the store again with `cp -a` or `rsync -aX`"
            ways = (advice, use("stop", "keeps only what is staged", force=True))
            raise InputError("sandbox_gone", message, *ways)
