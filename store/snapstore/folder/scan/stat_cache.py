"""The stat cache of one root folder.

A file whose stat is unchanged keeps its cached id. What a record says of its subfolders holds only
if the records below it come from the same scan, or agree with it. The header guarantees that: every
write gives it a new generation, a scan writes only while the generation is the one it knows, and only
a scan's last write marks the cache complete.

A watcher only narrows the set of records that the sweep checks against the disk.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct, msgpack

from snapstore.folder import kernels
from snapstore.folder.kernels import stats
from snapstore.folder.scan import cache_records as records
from snapstore.folder.scan.cache_records import (
    Details,
    FolderNotes,
    FolderRecord,
    WatchSummary,
    decode_record,
)
from snapstore.objects import keys, paths
from snapstore.objects.database import Database
from snapstore.objects.ids import short_digest
from snapstore.objects.transaction import Transaction
from snapstore.work import Pipeline, Work

if TYPE_CHECKING:
    from snapstore.folder.watch.client import WatcherClient

_SWEEP_BATCH_BYTES = 256 << 10
_REPORTED_BATCH_FOLDERS = 200
_PHASE_BYTES = 16 << 20


class CacheHeader(Struct, frozen=True):
    root: bytes
    generation: bytes
    complete: bool


class _Watching(Struct):
    """One scan's dealings with a watcher."""

    watcher: "WatcherClient"
    token: records.Token
    summary: WatchSummary | None
    reported: list[bytes] | None
    looked_at: list[bytes] = []
    """The folders that were checked or visited, which the watcher may not be watching yet."""
    unproven: list[bytes] = []
    notes: list[FolderNotes] = []

    def add(self, record: FolderRecord) -> None:
        self.looked_at.append(record.path)
        if record.stat == stats.UNTRUSTED or stats.UNTRUSTED in record.name_stats:
            self.unproven.append(record.path)
        if (notes := record.notes()).flags:
            self.notes.append(notes)


def _keys_of(root: bytes) -> tuple[bytes, bytes, bytes]:
    """The prefix of its records, the key of its summary, and that of its header."""
    digest = short_digest(root)
    return keys.CACHED_FOLDER + digest, keys.WATCH_SUMMARY + digest, keys.CACHED_ROOT + digest


def cached_roots(transaction: Transaction) -> list[bytes]:
    return [header.root for _, header in transaction.records(keys.CACHED_ROOT, CacheHeader)]


def mark_incomplete(transaction: Transaction, root: bytes) -> list[bytes]:
    """Marks the cache incomplete, so that scans stop trusting it.

    Returns its keys, header last, which may then be deleted in several transactions.
    """
    prefix, summary_key, header_key = _keys_of(root)
    transaction.save(header_key, CacheHeader(root, os.urandom(8), complete=False))
    return [*transaction.keys(prefix), summary_key, header_key]


def drop_cache(transaction: Transaction, root: bytes) -> None:
    transaction.delete_all(mark_incomplete(transaction, root))


class StatCache:
    def __init__(self, database: Database, root: bytes, reread_since_ns: int | None = None) -> None:
        """A file that has changed since `reread_since_ns` counts as changed, whatever its stat says."""
        self._reread_since_ns = reread_since_ns
        self._database = database
        self._root = root
        self._prefix, self._summary_key, self._header_key = _keys_of(root)
        with database.reading() as transaction:
            self._header = transaction.load(self._header_key, CacheHeader)
        self._was_empty = self._header is None
        self.is_vouched = False
        """Whether a sweep has checked a complete cache, so that the scan may skip folders."""
        self._changed: set[bytes] = set()
        """The keys of records that the disk contradicts, and of those above them."""
        self._noted: dict[bytes, FolderNotes] = {}
        self._visited: set[bytes] = set()
        self._unsaved: dict[bytes, bytes] = {}
        self._unsaved_bytes = 0
        self._obsolete: set[bytes] = set()
        self._watching: _Watching | None = None
        self._new_summary: WatchSummary | None = None
        self.was_narrowed = False

    def ask(self, watcher: "WatcherClient", *, is_trusted: bool) -> None:
        """Asks the watcher, before the sweep. Even without `is_trusted`, the scan leaves a summary."""
        with self._database.reading() as transaction:
            body = records.unsealed(transaction.get(self._summary_key) or b"") if is_trusted else None
        summary = msgpack.decode(body, type=WatchSummary) if body else None
        if (changes := watcher.changes_since(summary.token if summary else None)) is not None:
            self._watching = _Watching(watcher, changes.token, summary, changes.folders)

    def sweep(self, root_fd: int, work: Work, *, with_ignored: bool) -> None:
        """Checks the records against the disk, without turning the unchanged ones into objects."""
        wanted = records.HAS_NOTES | (records.HAS_IGNORED if with_ignored or self._watching else 0)
        with Pipeline[bytes](work) as pipeline, self._database.reading() as transaction:
            self._header = transaction.load(self._header_key, CacheHeader)
            self.is_vouched = self._header is not None and self._header.complete
            if not self.is_vouched:
                return
            for batch_keys, probes in self._to_check(transaction):
                check = partial(kernels.check_batch, root_fd, probes)
                pipeline.put(check, partial(self._absorb, batch_keys, probes, wanted))
                work.advance(files=sum(map(records.name_count, probes)) if work.progress else 0)
                if self._watching is not None:
                    self._watching.looked_at += map(records.path_of, probes)

    def _to_check(self, transaction: Transaction) -> Iterator[tuple[list[bytes], tuple[bytes, ...]]]:
        assert self._header is not None
        watching = self._watching
        summary, reported = (watching.summary, watching.reported) if watching else (None, None)
        if summary is None or reported is None or summary.generation != self._header.generation:
            yield from transaction.batches(self._prefix, _SWEEP_BATCH_BYTES)
            return
        self.was_narrowed = True
        self._noted = {notes.path: notes for notes in summary.notes}
        suspects = sorted(map(self._key, {*reported, *summary.unproven}))
        for start in range(0, len(suspects), _REPORTED_BATCH_FOLDERS):
            batch = suspects[start : start + _REPORTED_BATCH_FOLDERS]
            if found := {key: value for key in batch if (value := transaction.get(key)) is not None}:
                yield list(found), tuple(found.values())

    def _absorb(self, batch_keys: list[bytes], probes: tuple[bytes, ...], wanted: int, holds: bytes) -> None:
        since = self._reread_since_ns
        for key, probe, unchanged in zip(batch_keys, probes, holds, strict=True):
            if unchanged and since is not None and stats.may_be_after(records.newest_ctime(probe), since):
                unchanged = False
            if unchanged and not probe[0] & wanted:
                continue
            record = decode_record(probe, with_names=False)
            if record is None:
                self.is_vouched = False
            elif unchanged:
                self._noted[record.path] = record.notes()
            else:
                self._changed.add(key)
                self._mark_changed(record.path)

    def _mark_changed(self, path: bytes) -> None:
        self._changed.update(map(self._key, (path, *paths.parents(path), b"")))

    def recheck_ignored(self, top: bytes, is_outdated: Callable[[FolderNotes], bool]) -> None:
        """Call it after the sweep, to test the records at or below `top` that have ignored names."""
        with self._database.reading() as transaction:
            self.is_vouched &= transaction.load(self._header_key, CacheHeader) == self._header
            values = transaction.items(self._prefix) if self.is_vouched else ()
            suspects = [value for _, value in values if value[0] & records.HAS_IGNORED]
        for value in suspects:
            if paths.is_within(path := records.path_of(value), {top}):
                record = decode_record(value, with_names=False)
                if record is None or is_outdated(record.notes()):
                    self._mark_changed(path)

    def visit(self, path: bytes) -> tuple[FolderRecord | None, bool]:
        """The folder's record, and whether what it says of its subfolders can be relied on."""
        key = self._key(path)
        self._visited.add(key)
        if self._was_empty:
            return None, False
        with self._database.reading() as transaction:
            value = transaction.get(key)
            ours = self.is_vouched and transaction.load(self._header_key, CacheHeader) == self._header
        return (None if value is None else decode_record(value)), ours

    def is_unchanged(self, path: bytes) -> bool:
        """Whether the sweep found this folder, and all below it, as recorded."""
        return self.is_vouched and (not self._changed or self._key(path) not in self._changed)

    def finish(self, reused: set[bytes]) -> list[FolderNotes]:
        """Ends the walk. Returns the notes of all that is at or below the `reused` folders."""
        kept = [notes for path, notes in self._noted.items() if paths.is_within(path, reused)]
        if (watching := self._watching) is None:
            return kept
        has_moved_on = watching.reported or not self.was_narrowed or self.has_news()
        if has_moved_on and watching.watcher.cover(watching.looked_at):
            self._new_summary = WatchSummary(b"", watching.token, watching.unproven, kept + watching.notes)
        return kept

    def confirm(self, record: FolderRecord, earlier: FolderRecord | None) -> None:
        """Takes the record of a folder that the scan has visited."""
        if self._watching is not None:
            self._watching.add(record)
        if record == earlier:
            return
        self._put(record.encode())
        entered = {item.name for item in record.details.subfolders}
        for item in earlier.details.subfolders if earlier else ():
            if item.name not in entered:
                self._drop_below(paths.join(record.path, item.name))

    def confirm_encoded(self, value: bytes) -> None:
        if self._watching is not None and (record := decode_record(value)):
            self._watching.add(record)
        self._put(value)

    def _put(self, value: bytes) -> None:
        key = self._key(records.path_of(value))
        self._visited.add(key)
        self._unsaved[key] = value
        self._unsaved_bytes += len(value)
        if self._unsaved_bytes >= _PHASE_BYTES:
            with self._database.writing() as transaction:
                self._write(transaction, complete=False)

    def seed(self, path: bytes, files: dict[bytes, tuple[bytes, bytes]]) -> None:
        """Adds the stat and the id of files that the writer made. The next scan visits their folder."""
        unsaved = self._unsaved.get(self._key(path))
        earlier = decode_record(unsaved) if unsaved else self.visit(path)[0]
        files = (earlier.files() if earlier else {}) | files
        # The subfolders stay listed, so that their records are dropped once they are no longer entered.
        subfolders = earlier.details.subfolders if earlier else []
        details = Details(file_ids=b"".join(id for _, id in files.values()), subfolders=subfolders)
        file_stats = b"".join(packed for packed, _ in files.values())
        self._put(FolderRecord(path, stats.UNTRUSTED, list(files), file_stats, details).encode())

    def _drop_below(self, path: bytes) -> None:
        """Forgets a folder that scans no longer enter, and all below it."""
        pending = [path]
        with self._database.reading() as transaction:
            while pending:
                key = self._key(pending.pop())
                self._obsolete.add(key)
                value = transaction.get(key)
                if record := (value and decode_record(value)):
                    pending += [paths.join(record.path, item.name) for item in record.details.subfolders]

    def save_seeds(self) -> None:
        """Saves the writer's records. The next scan visits their folders, so the cache can stay complete."""
        if self._unsaved:
            with self._database.writing() as transaction:
                self._write(transaction, complete=self._header is not None and self._header.complete)

    def has_news(self) -> bool:
        return self._has_new_records() or self._new_summary is not None

    def _has_new_records(self) -> bool:
        complete = self.is_vouched and self._header is not None and self._header.complete
        return bool(self._unsaved or self._obsolete) or not complete

    def save(self, transaction: Transaction) -> None:
        """Ends a scan that has visited, or taken over, every folder."""
        if self._has_new_records():
            if not self._write(transaction, complete=True):
                return
            suspect = self._changed if self.is_vouched else set(transaction.keys(self._prefix))
            transaction.delete_all(self._obsolete | (suspect - self._visited))
        if self._new_summary is not None and self._header is not None:
            self._new_summary.generation = self._header.generation
            transaction.put(self._summary_key, records.sealed(msgpack.encode(self._new_summary)))

    def _write(self, transaction: Transaction, *, complete: bool) -> bool:
        unsaved, self._unsaved, self._unsaved_bytes = self._unsaved, {}, 0
        if transaction.load(self._header_key, CacheHeader) != self._header:
            return False
        transaction.put_all(b"", unsaved, overwrite=True)
        self._header = CacheHeader(self._root, os.urandom(8), complete)
        transaction.save(self._header_key, self._header)
        return True

    def _key(self, path: bytes) -> bytes:
        return self._prefix + short_digest(path)
