"""Layers: immutable checkouts below the store's `layers`, on which workspaces are mounted or reflinked.

A layer is built under another name, flushed and then renamed, so one that has its name is whole. It stays
while a run or the pool names it, or a copy-in holds its folder's lock. Any other is garbage.
"""

import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from snapstore import pause
from snapstore.compare.tree_diff import differences
from snapstore.errors import DamageError, os_errors
from snapstore.folder import dependencies
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.scanner import scan
from snapstore.folder.write.bulk_writer import BulkWriter, CloneSource
from snapstore.folder.write.removal import remove_absolute
from snapstore.history import runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Layer, RunRecord
from snapstore.objects import disk, reflinks, trees
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import TreeEntry
from snapstore.platforms import flush_file_system
from snapstore.work import Work
from snapstore.workspace import pool
from snapstore.workspace.protocol import Contents

# Each workspace writes the difference between its base and its layer. Past these limits it gets a new one.
_MOST_DIFFERENCE = 0.05
_FEW_PATHS, _FEW_BYTES = 200, 32 << 20
_NAME = re.compile(r"([0-9a-f]+)-([0-9a-f]{64})-(\d+)")
"""The project's key, the tree, and the time at which the building began."""
_UNFINISHED = ".unfinished"


def path_of(layout: Layout, layer: Layer) -> bytes:
    return os.fsencode(os.path.join(layout.layers, layer.name))


def clone_source(objects: ObjectStore, layer: Layer) -> CloneSource:
    return CloneSource(path_of(objects.layout, layer), objects.root(layer.tree))


@contextmanager
def providing(
    objects: ObjectStore,
    project: ProjectRef,
    contents: Contents,
    work: Work,
    overlay_mode: int | None = None,
    before_building: Callable[[], None] = lambda: None,
) -> Iterator[Layer]:
    """Finds or builds a layer close to `contents`, and keeps it from deletion until the block ends.

    The caller holds the store's lock. For an overlay, `overlay_mode` has the permission bits that its folders
    must show.
    """
    layout, key = objects.layout, project.key.hex()
    with ExitStack() as held:
        with _changing(objects, key, work):
            own = (layer for layer in _finished(layout) if layer.name.startswith(f"{key}-"))
            existing = [layer for layer in own if objects.has_tree(layer.tree)]
            layer = next((each for each in existing if suits(objects, each, contents, overlay_mode)), None)
            if layer is None:
                before_building()
                layer = Layer(f"{key}-{contents.root.id.hex()}-{time.time_ns()}", contents.root.id)
                _build(objects, layer, next(iter(existing), None), work)
            held.enter_context(in_use(layout, layer))
            _delete_others(objects, project, layer)
        yield layer


@contextmanager
def in_use(layout: Layout, layer: Layer) -> Iterator[None]:
    """Keeps the layer from being deleted. Raises FileNotFoundError if it has been deleted already."""
    path = path_of(layout, layer)
    with holding(os.open(path, os.O_RDONLY | os.O_DIRECTORY), fcntl.LOCK_SH):
        # It may have been deleted while this waited for the lock.
        os.stat(path)
        yield


def suits(objects: ObjectStore, layer: Layer, contents: Contents, overlay_mode: int | None) -> bool:
    root = objects.root(layer.tree)
    if not _is_near(objects, root, contents.root):
        return False
    if overlay_mode is None:
        return True
    read, loan, began_ns = objects.read_tree, contents.loan, int(layer.name.rpartition("-")[2])
    builds = [path for path in loan.paths if dependencies.may_be_build_output(contents.project_folder, path)]
    return (
        os.stat(path_of(objects.layout, layer)).st_mode & 0o777 == overlay_mode
        # What a lent path replaces in the layer would show through it.
        and not any(trees.find(read, root, p) and not trees.find(read, contents.root, p) for p in loan.paths)
        # Build output that is newer than the layer's files would pass for current, whatever it came from.
        and not _has_newer_file([os.path.join(contents.project_folder, path) for path in builds], began_ns)
    )


def rebuild_if_missing(objects: ObjectStore, layer: Layer, work: Work) -> None:
    """The caller holds the store's lock."""
    with _changing(objects, layer.name.partition("-")[0], work):
        if not os.path.isdir(path_of(objects.layout, layer)):
            _build(objects, layer, None, work)


def spare_names(layout: Layout, all_runs: Iterable[RunRecord]) -> list[str]:
    """The entries of the store's `layers` that no run needs. An idle workspace may still use them."""
    held = {run.sandbox.layer.name for run in all_runs if run.sandbox and run.sandbox.layer}
    return sorted(set(disk.names_in(layout.layers)) - held)


def tree_ids(layout: Layout) -> list[bytes]:
    return [layer.tree for layer in _finished(layout)]


def disk_usage(layout: Layout, name: str) -> int:
    return disk.usage(os.path.join(layout.layers, name))


def remove(layout: Layout, name: str) -> None:
    path = os.path.join(layout.layers, name)
    unfinished = path.removesuffix(_UNFINISHED) + _UNFINISHED
    if path != unfinished:
        remove_absolute(unfinished)
        os.rename(path, unfinished)
    remove_absolute(unfinished)


def changed(objects: ObjectStore, work: Work) -> list[Layer]:
    """The layers whose files no longer match their tree. It reads every file."""
    found = []
    for layer in _finished(objects.layout):
        # A layer whose tree is gone is never used again, and the check of the objects reports damaged trees.
        with suppress(FileNotFoundError, DamageError), in_use(objects.layout, layer):
            path, tree = path_of(objects.layout, layer), objects.root(layer.tree)
            request = ScanRequest(
                path, RuleOptions(no_ignore=True), tree, is_copy=True, read_tree=objects.read_tree
            )
            seen = scan(request, work, None)
            found += [layer] if seen.root.id != layer.tree or seen.skipped else []
    return found


def _changing(objects: ObjectStore, key: str, work: Work) -> AbstractContextManager[int]:
    """Copy-ins that start together wait for one layer, and do not each build their own."""
    announce = objects.lock.announcing("another copy-in, which builds a layer")
    return holding(open_lock(objects.layout.lock(f"layers-{key}")), fcntl.LOCK_EX, work, announce)


def _finished(layout: Layout) -> list[Layer]:
    """Newest first."""
    matches = filter(None, map(_NAME.fullmatch, disk.names_in(layout.layers)))
    newest_first = sorted(matches, key=lambda found: int(found[3]), reverse=True)
    return [Layer(found[0], bytes.fromhex(found[2])) for found in newest_first]


def _is_near(objects: ObjectStore, layer: TreeEntry, base: TreeEntry) -> bool:
    paths_left = max(_FEW_PATHS, base.entries_below * _MOST_DIFFERENCE)
    bytes_left = max(_FEW_BYTES, base.size * _MOST_DIFFERENCE)
    for _, _, new in differences(objects.read_tree, layer, objects.read_tree, base):
        paths_left -= 1
        bytes_left -= new.size if new and new.kind in trees.BLOB_KINDS else 0
        if paths_left < 0 or bytes_left < 0:
            return False
    return True


def _has_newer_file(pending: list[bytes], moment_ns: int) -> bool:
    for path in pending:
        with suppress(OSError):
            found = os.lstat(path)
            if stat.S_ISDIR(found.st_mode):
                pending += (os.path.join(path, name) for name in os.listdir(path))
            elif stats.may_be_after(found.st_mtime_ns, moment_ns):
                return True
    return False


def _build(objects: ObjectStore, layer: Layer, earlier: Layer | None, work: Work) -> None:
    """Where reflinks work, it shares what it can with the `earlier` layer."""
    layout, root = objects.layout, objects.root(layer.tree)
    path = path_of(layout, layer)
    unfinished = path + os.fsencode(_UNFINISHED)
    os.makedirs(layout.layers, exist_ok=True)
    source = None
    if earlier is not None and reflinks.problem(layout.marker, os.fsencode(layout.layers)) is None:
        source = clone_source(objects, earlier)
    work.begin("writing", root.files_below)
    with os_errors("cannot write", path):
        remove_absolute(unfinished)
        os.mkdir(unfinished)
        try:
            with open_root(unfinished) as root_fd:
                with BulkWriter(objects, path, root_fd, work, None, source) as writer:
                    writer.add(b"", root)
                # A file that is newer than the layer's folder has been tampered with.
                os.utime(root_fd)
                flush_file_system(root_fd)
            pause.point("layer.written")
            os.rename(unfinished, path)
        finally:
            remove_absolute(unfinished)


def _delete_others(objects: ObjectStore, project: ProjectRef, newest: Layer) -> None:
    """Deletes the project's other unused layers, so that they do not pile up until a `gc`."""
    layout = objects.layout
    for name in disk.names_in(layout.layers):
        if name.startswith(f"{project.key.hex()}-") and name != newest.name:
            with suppress(OSError), open_root(os.fsencode(os.path.join(layout.layers, name))) as folder:
                # The lock comes first: a copy-in lets it go only after its run has been saved.
                if try_lock(folder, fcntl.LOCK_EX) and name not in _held_names(objects, project):
                    remove(layout, name)


def _held_names(objects: ObjectStore, project: ProjectRef) -> set[str]:
    with objects.database.reading() as transaction:
        sandboxes = [run.sandbox for run in runs.all_runs(transaction, project) if run.sandbox]
        idle = pool.idle_workspaces(transaction, project)
    return {layer.name for layer in (*(s.layer for s in sandboxes), *(i.layer for i in idle)) if layer}
