"""Records a folder as an exact tree. No ignore rule applies, and every path is looked at each time."""

import os
import stat
from collections import deque
from contextlib import closing, suppress
from typing import NamedTuple

from msgspec import Struct

from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import from_os_error
from snapstore.folder import kernels
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.cache_records import Details, FolderRecord
from snapstore.folder.scan.exact_builder import Draft, ExactBuilder
from snapstore.folder.scan.file_reader import VANISHED, FileReader
from snapstore.folder.scan.files import FolderFiles
from snapstore.folder.scan.stat_cache import StatCache
from snapstore.objects import keys, paths, trees
from snapstore.objects.database import inodes_in_use
from snapstore.objects.exact import Metadata, new_stat
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.work import Work

# The system gives these to every new file by itself.
_AUTOMATIC_ATTRIBUTES = frozenset({"security.selinux"})


class ExactScan(NamedTuple):
    root: TreeEntry
    """The wrapper."""
    skipped: list[SkippedPath]
    read_files: int
    cache: StatCache
    """The caller saves it, in the transaction that it commits anyway."""


class _Listed(Struct):
    """A folder whose files may still be waiting to be read."""

    draft: Draft
    cached: FolderRecord | None
    files: FolderFiles
    found: dict[bytes, os.stat_result] = {}
    last_request: int = 0


def scan_exactly(root: bytes, work: Work, objects: ObjectStore, ingest: Ingest, *, rehash: bool) -> ExactScan:
    """The caller holds the store's lock."""
    objects.layout.check_outside(root)
    with (
        open_root(root) as root_fd,
        closing(FileReader(root_fd, ingest, work, accept_growth=True)) as reader,
    ):
        return _Scanner(root, work, objects, ingest, reader, rehash).run()


class _Scanner:
    def __init__(
        self, root: bytes, work: Work, objects: ObjectStore, ingest: Ingest, reader: FileReader, rehash: bool
    ) -> None:
        self._root = root
        self._work = work
        self._objects = objects
        self._ingest = ingest
        self._reader = reader
        self._rehash = rehash
        # Another spelling of the folder gives a cache of its own, which ordinary scans leave alone.
        self._cache = StatCache(objects.database, os.path.join(root, b"."))
        self._builder = ExactBuilder(ingest)
        self._never_open = inodes_in_use()
        self._skipped: list[SkippedPath] = []

    def run(self) -> ExactScan:
        self._work.begin("reading")
        steps = self._enter(Draft(b"", Metadata(), None))
        waiting: deque[_Listed] = deque()
        files = trees.EMPTY_ROOT
        while steps:
            step = steps.pop()
            if isinstance(step, Draft):
                steps += self._enter(step)
                continue
            step.last_request = self._reader.requested
            waiting.append(step)
            if not steps:
                self._reader.finish()
            while waiting and waiting[0].last_request <= self._reader.finished:
                files = self._close(waiting.popleft())
        return ExactScan(self._builder.finish(files), self._skipped, self._reader.read_files, self._cache)

    def _enter(self, draft: Draft) -> list[Draft | _Listed]:
        """Returns what is left to do for the folder, last step first."""
        try:
            listing = self._list(draft)
        except OSError as error:
            if draft.parent is None:
                raise from_os_error(error, "cannot read the folder", self._root) from error
            self._note_failure(draft.parent, paths.split(draft.path)[1], error)
            return []
        listed, subfolders = _Listed(draft, self._cache.visit(draft.path)[0], FolderFiles(draft.path)), []
        for name, found in listing:
            path, kind = paths.join(draft.path, name), stats.kind_of(found.st_mode)
            if (found.st_dev, found.st_ino) in self._never_open:
                self._skipped.append(SkippedPath(path, SkipReason.STORE))
                continue
            if kind is Kind.DIRECTORY:
                subfolders.append(Draft(path, Metadata(), draft))
            elif kind is not None:
                listed.files.stats[name], listed.found[name] = stats.pack(found), found
            elif stat.S_ISFIFO(found.st_mode):
                empty = TreeEntry(name, Kind.FILE, self._ingest.add_blob(b""), 0)
                self._builder.add(draft, empty, new_stat(found.st_mode, found.st_mtime_ns), _inode(found))
            else:
                self._skipped.append(SkippedPath(path, SkipReason.SPECIAL))
                continue
            self._note_attributes(path)
        self._identify_files(listed)
        return [listed, *reversed(subfolders)]

    def _list(self, draft: Draft) -> list[tuple[bytes, os.stat_result]]:
        listing = []
        with kernels.folder_below(self._reader.root_fd, draft.path) as folder:
            own = os.fstat(folder)
            draft.metadata.own = new_stat(own.st_mode, own.st_mtime_ns)
            for name in kernels.names_in(folder):
                try:
                    listing.append((name, os.lstat(name, dir_fd=folder)))
                except OSError as error:
                    self._note_failure(draft, name, error)
        return listing

    def _note_failure(self, folder: Draft, name: bytes, error: OSError) -> None:
        if error.errno not in VANISHED:
            self._note_unread(folder, name, SkipReason.UNREADABLE, error.strerror or "")

    def _note_unread(self, folder: Draft, name: bytes, reason: SkipReason, detail: str) -> None:
        self._skipped.append(SkippedPath(paths.join(folder.path, name), reason, detail))
        self._builder.add(folder, trees.unreadable_entry(name))

    def _note_attributes(self, path: bytes) -> None:
        if hasattr(os, "listxattr"):
            with suppress(OSError):
                names = os.listxattr(self._root + b"/" + path, follow_symlinks=False)
                if names and (lost := set(names) - _AUTOMATIC_ATTRIBUTES):
                    self._skipped.append(SkippedPath(path, SkipReason.ATTRIBUTES, ", ".join(sorted(lost))))

    def _identify_files(self, listed: _Listed) -> None:
        known = listed.cached.files() if listed.cached and not self._rehash else {}
        files = listed.files
        files.take_cached_ids(known)
        files.forget_ids(self._objects.missing(keys.BLOB, files.ids.values()))
        self._work.advance(files=len(files.ids))
        self._reader.request(files, files.without_ids())

    def _close(self, listed: _Listed) -> TreeEntry:
        draft, files = listed.draft, listed.files
        listed.found |= {file.name: file.found for file in files.read_alone if file.found}
        for entry in files.entries():
            found = listed.found[entry.name]
            self._builder.add(draft, entry, new_stat(found.st_mode, found.st_mtime_ns), _inode(found))
        for file in files.failed():
            if file.problem is not None:
                self._note_unread(draft, file.name, file.problem, file.detail)
        packed, ids = files.columns(names := list(files.stats))
        record = FolderRecord(draft.path, stats.UNTRUSTED, names, packed, Details(file_ids=ids))
        self._cache.confirm(record, listed.cached)
        return self._builder.close(draft)


def _inode(found: os.stat_result) -> tuple[int, int] | None:
    return (found.st_dev, found.st_ino) if found.st_nlink > 1 else None
