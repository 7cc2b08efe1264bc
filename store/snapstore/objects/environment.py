"""Opens LMDB's files, with a guard against each way in which that can crash, and explains its errors."""

import fcntl
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext

import lmdb

from snapstore.errors import MachineError, SnapstoreError, damaged
from snapstore.objects import disk, keys, semaphores
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding
from snapstore.objects.transaction import IDENTITIES, Transaction
from snapstore.remedies import use

_LARGEST_MAP = 1 << 40
_SMALLEST_MAP = 16 << 20
# Killed readers keep their slots until someone checks, and a full table makes even `open` fail.
_MAX_READERS = 4096
_READER_TABLE_BYTES = 64 * (_MAX_READERS + 8)
_NEARLY_FULL_BYTES = 1 << 20


class OpenLmdb:
    """An open database. Begin transactions through it and not through `raw`, so that no lock is stuck."""

    def __init__(self, layout: Layout, folder: str) -> None:
        table_path = os.path.join(folder, "lock.mdb")
        # LMDB would leave the file sparse and map it, which is a SIGBUS on a full disk.
        if not os.path.exists(table_path) or os.stat(table_path).st_size == 0:
            with disk.opened(table_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
                disk.write_all(fd, bytes(_READER_TABLE_BYTES))
        self._semaphores: semaphores.Semaphores | None = None
        self._using_reader_table: Callable[[], AbstractContextManager[None]] = nullcontext
        with ExitStack() as resources:
            # Closing any descriptor of the table drops LMDB's locks on it, so this one is closed last.
            table = os.open(table_path, os.O_RDWR)
            resources.callback(os.close, table)
            folder_fd = os.open(folder, os.O_RDONLY)
            resources.callback(os.close, folder_fd)
            with holding(os.dup(folder_fd), fcntl.LOCK_EX), ExitStack() as on_failure:
                semaphores.prepare_to_open(table)
                self.raw = on_failure.enter_context(_open_with_largest_map(layout, folder))
                if semaphores.are_named_in(table):
                    self._semaphores = semaphores.Semaphores(folder_fd, table, resources)
                    self._using_reader_table = self._semaphores.using_reader_table
                on_failure.pop_all()
            self._resources = resources.pop_all()

    def close(self) -> None:
        # The last process to close deletes the semaphores, and one that was opening would not find them.
        with self._resources, self._using_reader_table():
            self.raw.close()

    def begin_read(self) -> "lmdb.Transaction[bytes]":
        if self._semaphores is None:
            return self.raw.begin()
        with self._using_reader_table():
            return self.raw.begin()

    def begin_write(self) -> "lmdb.Transaction[bytes]":
        """The caller holds the store's `write` lock, or is creating this database."""
        with self._using_reader_table():
            self.raw.reader_check()
        if self._semaphores is not None:
            self._semaphores.prepare_to_write(self.last_commit())
        return self.raw.begin(write=True)

    def last_commit(self) -> int:
        """LMDB's id for the newest transaction in the data file."""
        return self.raw.info()["last_txnid"]

    def copy_compacted(self, folder: str) -> None:
        with self._using_reader_table():
            self.raw.copy(folder, compact=True)


def create_database(
    layout: Layout, folder: str, version: int, fill: Callable[[Transaction], None] | None = None
) -> None:
    with closing(OpenLmdb(layout, folder)) as database, explained(layout), database.begin_write() as raw:
        raw.put(keys.IDENTITY, IDENTITIES[version])
        Transaction(raw).set_commit_number(0)
        if fill is not None:
            fill(Transaction(raw))


def _open_with_largest_map(layout: Layout, folder: str) -> lmdb.Environment:
    # The map is never resized, since that would invalidate other threads' readers.
    address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    map_size = _LARGEST_MAP
    if address_limit != resource.RLIM_INFINITY:
        map_size = min(map_size, address_limit // 4)
    while True:
        try:
            environment = lmdb.open(
                folder, map_size=map_size, max_readers=_MAX_READERS, mode=0o600, lib_version=0
            )
            environment.reader_check()
            return environment
        # The second comes of a page count so large that the size in bytes overflows.
        except (lmdb.MemoryError, lmdb.MapResizedError) as error:
            if map_size <= _SMALLEST_MAP:
                # LMDB maps as many pages as the file claims, and without a limit any real file fits.
                if address_limit == resource.RLIM_INFINITY and sys.maxsize > _LARGEST_MAP:
                    raise layout.lost_database("names more pages than it can have") from error
                raise explain(layout, error) from error
        except lmdb.Error as error:
            raise explain(layout, error) from error
        map_size //= 4


@contextmanager
def explained(layout: Layout) -> Iterator[None]:
    try:
        yield
    except lmdb.Error as error:
        raise explain(layout, error) from error


def explain(layout: Layout, error: lmdb.Error) -> SnapstoreError:
    if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError | lmdb.MemoryError):
        message = f"the database {layout.data_file} does not fit in the address space this process may use"
        return MachineError("address_space", message, "raise the limit that `ulimit -v` shows")
    if isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
        return layout.lost_database("is not a database any more")
    if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.PanicError):
        return damaged(f"{layout.data_file}: {error}")
    # LMDB marks a reader by locking the byte of its process id.
    if isinstance(error, lmdb.LockError):
        message = (
            f"a process of another PID namespace has the id {os.getpid()} too, and is using {layout.root}"
        )
        return MachineError("io", message, "try again", "give each container a store of its own")
    # A short write on a full disk arrives as a plain I/O error.
    if isinstance(error, lmdb.DiskError) or disk.free_bytes(layout.root) < _NEARLY_FULL_BYTES:
        message = f"cannot write {layout.data_file}: No space left on device"
        return MachineError("disk_full", message, "free some space", use("gc", "may free some"))
    return MachineError("io", f"cannot use {layout.data_file}: {error}", "fix the cause and try again")
