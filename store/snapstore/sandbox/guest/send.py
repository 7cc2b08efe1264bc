"""Sends a guest the files of a base that it lacks, and copies of paths on this machine."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import MachineError
from snapstore.folder import leftovers
from snapstore.folder.ignore.rules import RuleBook
from snapstore.folder.kernels import stats
from snapstore.folder.leftovers import Leftover
from snapstore.objects import paths, trees
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.paths import printable
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.sandbox.guest.connection import Guest, KnownFile, Manifest, Seen
from snapstore.sandbox.guest.engine import script_failed
from snapstore.transfer.tar import tar_writer
from snapstore.work import Work

_PERMISSIONS = {Kind.FILE: 0o644, Kind.EXECUTABLE: 0o755, Kind.DIRECTORY: 0o755, Kind.SYMLINK: 0o777}
_PIECE = 1 << 20


class LastRun(NamedTuple):
    base: TreeEntry
    rules: tuple[RuleBook, RuleBook] | None
    """Its own and the new run's. A path outside the base stays only if both ignore it, and a tool made it.

    None for a follow-up in the same sandbox, which keeps every such path.
    """
    unwanted: list[bytes]
    resend_fetched: bool
    """A file that the last run wrote may have changed again, with no change to its stamp."""


class Sent(NamedTuple):
    files: int
    has_dropped_ignored: bool


def send_base(guest: Guest, objects: ObjectStore, base: TreeEntry, last: LastRun | None, work: Work) -> Sent:
    """`last` is None for a new sandbox."""
    wanted = {path: e for path, e in trees.walk(objects.read_tree, base) if e.kind is not Kind.UNREADABLE}
    manifest, has_dropped_ignored = Manifest(), False
    if last is not None:
        work.begin("checking")
        manifest, has_dropped_ignored = _clear_out(guest, objects, base, wanted, last)
    files = [path for path, entry in wanted.items() if entry.kind in BLOB_KINDS]
    if wanted:
        work.begin("sending", len(files))
        guest.unpack(guest.workspace, tar_writer.stored_members(objects, wanted.items(), work))
    arrived = guest.stats_of(files, manifest.ignored_folders)
    for path in files:
        entry, seen = wanted[path], arrived.get(path)
        if seen is None or (seen.stamp and seen.kind is not entry.kind):
            message = f"the sandbox's file system cannot hold {printable(path)}"
            raise MachineError("unsupported_file_system", message, "choose another image or provider")
        manifest.files[path] = KnownFile(seen.stamp, entry.kind, entry.id, entry.size)
    guest.save_manifest(manifest)
    return Sent(len(files), has_dropped_ignored)


def _clear_out(
    guest: Guest, objects: ObjectStore, base: TreeEntry, wanted: dict[bytes, TreeEntry], last: LastRun
) -> tuple[Manifest, bool]:
    """Removes all that must not stay, and takes out of `wanted` what is there already.

    Also returns whether an ignored path was removed.
    """
    old, kept = guest.load_manifest(), Manifest()
    if last.resend_fetched:
        old.forget_fetched()
    in_old_base = {path for path, _ in trees.walk(objects.read_tree, last.base)}
    unwanted = {part for path in last.unwanted for part in (path, *paths.parents(path))}
    pruned = [path for path in old.ignored_folders if path not in wanted and path not in in_old_base]
    doomed, decided, ignored, names = [], set(), [], defaultdict(list)
    for path, seen in sorted(guest.listing(pruned, with_entries=last.rules is not None).items()):
        folder, name = paths.split(path)
        names[folder].append(name)
        entry, is_folder = wanted.get(path), seen.kind is Kind.DIRECTORY
        if folder in decided:
            decided.add(path)
        elif is_folder and guest.cannot_read(seen):
            raise script_failed(b"a folder of the last run cannot be read")
        elif entry is not None and _is_as_sent(seen, old.files.get(path), entry):
            del wanted[path]
            if not is_folder:
                kept.files[path] = old.files[path]
        elif entry is None or not (is_folder and entry.kind is Kind.DIRECTORY):
            decided.add(path)
            is_spare = entry is None and path not in in_old_base and path not in unwanted
            if is_spare and all(book.ignoring_pattern(path, is_folder) for book in last.rules or ()):
                ignored.append(Leftover(path, seen.kind, seen.size or 0))
            else:
                doomed.append(path)
    staying = {item.path for item in ignored}
    if last.rules is not None:
        staying = leftovers.worth_keeping(ignored, TreeTarget(objects.read_tree, base), names.__getitem__)
    kept.ignored_folders = [i.path for i in ignored if i.path in staying and i.kind is Kind.DIRECTORY]
    guest.remove(guest.workspace, doomed + [item.path for item in ignored if item.path not in staying])
    return kept, len(staying) < len(ignored)


def _is_as_sent(seen: Seen, known: KnownFile | None, entry: TreeEntry) -> bool:
    if entry.kind is Kind.DIRECTORY:
        return seen.mode == stat.S_IFDIR | _PERMISSIONS[entry.kind]
    if known != KnownFile(seen.stamp, entry.kind, entry.id, entry.size):
        return False
    is_plain = stat.S_IMODE(seen.mode) == _PERMISSIONS[entry.kind] and seen.stamp.split()[1:2] == [b"1"]
    return is_plain or not seen.stamp


def local_members(
    sources: dict[bytes, bytes], is_copied: Callable[[bytes], bool], *, with_times: bool = False
) -> Iterator[bytes]:
    """Tar members for host paths, given by their place in the sandbox. Links stay links.

    `is_copied` is asked about each place below those.
    """
    pending = list(sources.items())
    while pending:
        path, source = pending.pop()
        found = os.lstat(source)
        if (kind := stats.kind_of(found.st_mode)) is None:
            continue
        permissions = None if kind is Kind.SYMLINK else stat.S_IMODE(found.st_mode) | stat.S_IWUSR
        modified = found.st_mtime if with_times else None
        header = partial(tar_writer.header, path, kind, permissions=permissions, modified=modified)
        if kind is Kind.SYMLINK:
            yield header(target=os.readlink(source))
        elif kind is Kind.DIRECTORY:
            yield header()
            below = (name for name in os.listdir(source) if is_copied(paths.join(path, name)))
            pending += [(paths.join(path, name), os.path.join(source, name)) for name in below]
        else:
            yield from _file_member(source, header)


def _file_member(source: bytes, header: Callable[[int], bytes]) -> Iterator[bytes]:
    with open(source, "rb") as file:
        remaining = size = os.fstat(file.fileno()).st_size
        yield header(size)
        while remaining:
            if not (piece := file.read(min(remaining, _PIECE))):
                raise MachineError("unstable", f"{printable(source)} shrank while it was sent", "try again")
            remaining -= len(piece)
            yield piece
    yield tar_writer.padding(size)
