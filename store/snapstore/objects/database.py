"""The LMDB database, with a guard against each way in which LMDB can crash or lose data."""

import fcntl
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import lmdb

from snapstore import pause
from snapstore.errors import DamageError, InputError, MachineError, SnapstoreError, damaged, os_errors
from snapstore.objects import disk, keys
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, open_lock
from snapstore.objects.transaction import Transaction

_LARGEST_MAP = 1 << 40
_SMALLEST_MAP = 16 << 20
# Killed readers keep their slots until someone checks, and a full table makes even `open` fail.
_MAX_READERS = 4096
_READER_TABLE_BYTES = 64 * (_MAX_READERS + 8)
_NEARLY_FULL_BYTES = 1 << 20
_IDENTITY = b"snapstore"

# A second Environment on the same files would drop this process's locks when it closed.
_open_databases: dict[tuple[int, int], "Database"] = {}
_registry_lock = threading.Lock()


def _reset_registry_lock() -> None:
    global _registry_lock
    _registry_lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_registry_lock)


class Database:
    """One for each store and process. Get it from `acquire`, and give it back with `release`."""

    def __init__(self, layout: Layout, registry_key: tuple[int, int]) -> None:
        self._layout = layout
        self._registry_key = registry_key
        self._process = os.getpid()
        self._users = 0
        with ExitStack() as stack:
            # Held for as long as the file is mapped, so that nobody swaps in a compacted copy.
            stack.enter_context(holding(open_lock(layout.lock("open")), fcntl.LOCK_SH))
            _check_not_truncated(layout)
            self._environment = stack.enter_context(_open_environment(layout))
            if self.get(keys.IDENTITY) != _IDENTITY:
                raise _lost_database(layout, "has been emptied or replaced")
            reader_table = os.stat(layout.reader_table)
            self.inodes = (registry_key, (reader_table.st_dev, reader_table.st_ino))
            self._resources = stack.pop_all()

    @classmethod
    def acquire(cls, layout: Layout) -> "Database":
        with _registry_lock, os_errors("cannot open the store", layout.root):
            root = os.stat(layout.root)
            key = (root.st_dev, root.st_ino)
            if key not in _open_databases:
                _open_databases[key] = cls(layout, key)
            database = _open_databases[key]
            database.check_process()
            database._users += 1
            return database

    def release(self) -> None:
        # Closing in a forked child would free the parent's reader slots.
        if os.getpid() != self._process:
            return
        with _registry_lock:
            self._users -= 1
            if self._users == 0:
                del _open_databases[self._registry_key]
                self._resources.close()

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise InputError(
                "forked",
                f"the store {self._layout.root} was open when this process was forked, and is unsafe here",
                "start processes with multiprocessing's `spawn` method, or close the store before forking",
            )

    def get(self, key: bytes) -> bytes | None:
        with self.reading() as transaction:
            return transaction.get(key)

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        """Keep it short: while it lasts, writers cannot reuse the pages that they free."""
        self.check_process()
        try:
            with self._environment.begin() as raw:
                yield Transaction(raw)
        except lmdb.Error as error:
            raise _explain(self._layout, error) from error

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Commits and flushes when the block ends without an error."""
        self.check_process()
        # LMDB's own write lock ignores Ctrl-C and can break across PID namespaces, so ours comes first.
        with holding(open_lock(self._layout.lock("write")), fcntl.LOCK_EX):
            try:
                self._environment.reader_check()
                with self._environment.begin(write=True) as raw:
                    yield Transaction(raw)
                    pause.point("database.before_commit")
            except lmdb.Error as error:
                raise _explain(self._layout, error) from error
            _record_size(self._layout, os.stat(self._layout.data_file).st_size)
        pause.point("database.committed")


def inodes_in_use() -> set[tuple[int, int]]:
    """The devices and inodes that no scan may open: each open store's folder and its reader table.

    Closing any descriptor of a reader table would drop this process's locks on it.
    """
    with _registry_lock:
        return {inode for database in _open_databases.values() for inode in database.inodes}


def create_database(layout: Layout) -> None:
    with _open_environment(layout) as environment:
        try:
            with environment.begin(write=True) as raw:
                raw.put(keys.IDENTITY, _IDENTITY)
        except lmdb.Error as error:
            raise _explain(layout, error) from error
    _record_size(layout, os.stat(layout.data_file).st_size)


def _open_environment(layout: Layout) -> lmdb.Environment:
    _preallocate_reader_table(layout)
    # The map is never resized, since that would invalidate other threads' readers.
    address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    map_size = _LARGEST_MAP
    if address_limit != resource.RLIM_INFINITY:
        map_size = min(map_size, address_limit // 4)
    while True:
        try:
            environment = lmdb.open(
                layout.database, map_size=map_size, max_readers=_MAX_READERS, mode=0o600, lib_version=0
            )
            environment.reader_check()
            return environment
        except lmdb.Error as error:
            if not isinstance(error, lmdb.MemoryError) or map_size <= _SMALLEST_MAP:
                raise _explain(layout, error) from error
        map_size //= 4


def _preallocate_reader_table(layout: Layout) -> None:
    """LMDB would leave the file sparse and map it, which is a SIGBUS on a full disk."""
    if os.path.exists(layout.reader_table) and os.stat(layout.reader_table).st_size > 0:
        return
    fd = os.open(layout.reader_table, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        disk.write_all(fd, bytes(_READER_TABLE_BYTES))
    finally:
        os.close(fd)


def _record_size(layout: Layout, size: int) -> None:
    """Notes a size that the file has reached. It only grows, so a lost note is merely less strict."""
    fd = os.open(layout.size_note, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(fd, size.to_bytes(8, "big"), 0)
    finally:
        os.close(fd)


def _check_not_truncated(layout: Layout) -> None:
    """LMDB takes an empty file for a new database, and dies of SIGBUS in a truncated one."""
    try:
        with open(layout.size_note, "rb") as note:
            expected = int.from_bytes(note.read(8), "big")
    except FileNotFoundError:
        expected = 0
    if not os.path.exists(layout.data_file):
        raise _lost_database(layout, "is missing")
    size = os.stat(layout.data_file).st_size
    if size == 0:
        raise _lost_database(layout, "has been emptied")
    if size < expected:
        raise _lost_database(layout, f"has been cut from {expected:,} bytes to {size:,}")


def _lost_database(layout: Layout, what_happened: str) -> DamageError:
    return DamageError(
        "damaged",
        f"the store is damaged: its database {layout.data_file} {what_happened}",
        "put the store back from a backup, or move it aside to start a new one",
    )


def _explain(layout: Layout, error: lmdb.Error) -> SnapstoreError:
    if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError | lmdb.MemoryError):
        message = f"the database {layout.data_file} does not fit in the address space this process may use"
        return MachineError("address_space", message, "raise the limit that `ulimit -v` shows")
    if isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
        return _lost_database(layout, "is not a database any more")
    if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.PanicError):
        return damaged(f"{layout.data_file}: {error}")
    # A short write on a full disk arrives as a plain I/O error.
    if isinstance(error, lmdb.DiskError) or disk.free_bytes(layout.root) < _NEARLY_FULL_BYTES:
        message = f"cannot write {layout.data_file}: No space left on device"
        return MachineError("disk_full", message, "free some space, for instance with `snap gc`")
    return MachineError("io", f"cannot use {layout.data_file}: {error}", "mend the cause and try again")
