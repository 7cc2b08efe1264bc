"""Writes an exact tree into a missing or empty folder. Nothing else writes a stored `.git`."""

import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from itertools import groupby

from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import MachineError, os_errors
from snapstore.folder import kernels
from snapstore.folder.roots import closing_fd
from snapstore.folder.write.bulk_writer import BulkWriter
from snapstore.folder.write.checkout import flush, new_folder
from snapstore.folder.write.folder_target import keeps_modes
from snapstore.objects import paths
from snapstore.objects.exact import SET_ID_BITS, Exact, ExactReader, Item, Stat
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import Kind, children
from snapstore.remedies import use
from snapstore.work import Work


def check_out_exactly(
    objects: ObjectStore, tree: Exact, target: bytes, work: Work, *, sync: bool
) -> list[SkippedPath]:
    """`target` is a canonical path. The caller holds the store's lock."""
    reader, is_new = ExactReader(objects), not os.path.lexists(target)
    top = reader.metadata(tree.metadata)
    top_names = [*top.hidden, *(entry.name for entry in children(objects.read_tree, tree.files))]
    work.begin("writing")
    with new_folder(target, top_names) as root_fd:
        if not keeps_modes(target):
            message = f"the file system of {paths.printable(target)} cannot hold an exact snapshot's modes"
            raise MachineError("unsupported_file_system", message, use("restore", "writes the files", to=...))
        mode = stat.S_IMODE(os.fstat(root_fd).st_mode)
        try:
            # Others must not see private files, or swap a path for a link, before all have their bits.
            with suppress(PermissionError):
                os.fchmod(root_fd, 0o700)
            skipped = _create(objects, reader.walk(tree), target, root_fd, work)
            skipped += _set_stats(reader.walk(tree), target, root_fd, work)
            if top.own is not None:
                # A folder that the caller has made is never opened to more users.
                mode = stat.S_IMODE(top.own.mode) & (0o7777 if is_new else mode | 0o7700)
                with suppress(PermissionError):
                    os.utime(root_fd, ns=(top.own.mtime_ns, top.own.mtime_ns))
        finally:
            with suppress(PermissionError):
                os.fchmod(root_fd, mode)
        if sync:
            flush(target, root_fd)
    return skipped


def _create(
    objects: ObjectStore, items: Iterator[Item], target: bytes, root_fd: int, work: Work
) -> list[SkippedPath]:
    first_names: dict[tuple[bytes, Stat], bytes] = {}
    links = []
    with BulkWriter(objects, target, root_fd, work, allows_git=True) as writer:
        for item in items:
            if item.inode and (first := first_names.setdefault(item.inode, item.path)) != item.path:
                links.append((first, item.path))
            elif item.is_fifo:
                with _writing(target, item.path), _parent(root_fd, item.path) as folder:
                    os.mkfifo(item.entry.name, 0o600, dir_fd=folder)
            elif item.path:
                writer.add_alone(item.path, item.entry)
    for first, path in links:
        with _writing(target, path), _parent(root_fd, first) as source, _parent(root_fd, path) as folder:
            names = paths.split(first)[1], paths.split(path)[1]
            os.link(*names, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
    return [SkippedPath(path, SkipReason.UNREADABLE) for path in writer.unreadable]


def _set_stats(items: Iterator[Item], target: bytes, root_fd: int, work: Work) -> list[SkippedPath]:
    """Folders come last and deepest first, since their modes may bar the way."""
    folders, skipped, is_root = [], [], os.geteuid() == 0

    def in_order() -> Iterator[Item]:
        for item in items:
            if item.entry.kind is Kind.DIRECTORY:
                folders.append(item)
            elif item.entry.kind is not Kind.UNREADABLE:
                yield item
        yield from (item for item in reversed(folders) if item.path)

    for parent, group in groupby(in_order(), lambda item: paths.split(item.path)[0]):
        work.check_cancelled()
        with _writing(target, parent), kernels.folder_below(root_fd, parent) as folder:
            for path, entry, found in group:
                mode = stat.S_IMODE(found.mode)
                # Owners are not kept, so anyone's program would run as root.
                if is_root and mode & SET_ID_BITS and stat.S_ISREG(found.mode):
                    mode &= ~SET_ID_BITS
                    skipped.append(SkippedPath(path, SkipReason.SET_ID))
                if entry.kind is not Kind.SYMLINK:
                    os.chmod(entry.name, mode, dir_fd=folder)
                times = found.mtime_ns, found.mtime_ns
                os.utime(entry.name, ns=times, dir_fd=folder, follow_symlinks=False)
    return skipped


def _writing(target: bytes, path: bytes) -> AbstractContextManager[None]:
    return os_errors("cannot write", os.path.join(target, path))


def _parent(root_fd: int, path: bytes) -> closing_fd:
    return kernels.folder_below(root_fd, paths.split(path)[0])
