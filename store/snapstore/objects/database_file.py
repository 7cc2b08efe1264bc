"""LMDB's file as one process has it mapped: opening it late, and swapping another in."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import lmdb

from snapstore import pause
from snapstore.errors import InputError, os_errors
from snapstore.objects import disk, keys
from snapstore.objects.environment import OpenLmdb, create_database, explain, explained
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.objects.transaction import IDENTITIES, Transaction


def inode_of(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_dev, found.st_ino


def _check_not_truncated(layout: Layout) -> None:
    """LMDB takes an empty file for a new database, and dies of SIGBUS in a truncated one."""
    expected = layout.noted_size()
    if not os.path.exists(layout.data_file):
        raise layout.lost_database("is missing")
    size = os.stat(layout.data_file).st_size
    if size == 0:
        raise layout.lost_database("has been emptied")
    if size < expected:
        raise layout.lost_database(f"has been cut from {expected:,} bytes to {size:,}")


class DatabaseFile:
    """It is mapped at its first use, so that a store whose database is lost can be opened and repaired."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.process = os.getpid()
        self._environment: OpenLmdb | None = None
        self._data_inode: tuple[int, int] | None = None
        self.reader_table_inode: tuple[int, int] | None = None
        self._users = 0
        self._swapping = threading.Lock()
        """Held to count a user in or out, and for as long as the file is being replaced."""
        self._resources = ExitStack()
        self._open_lock: int | None = None

    @property
    def is_mapped(self) -> bool:
        return self._environment is not None

    def check_process(self) -> None:
        if os.getpid() != self.process:
            raise InputError(
                "forked",
                f"the store {self._layout.root} was open when this process was forked, and is unsafe here",
                "start processes with multiprocessing's `spawn` method, or close the store before forking",
            )

    def __enter__(self) -> OpenLmdb:
        self.check_process()
        with self._swapping:
            if self._environment is None:
                with os_errors("cannot open the store", self._layout.root):
                    self._environment = self._map()
            self._users += 1
            return self._environment

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._swapping:
            self._users -= 1
        if isinstance(error, lmdb.Error):
            raise explain(self._layout, error) from error

    def close(self) -> None:
        self._unmap()
        self._resources.close()

    def unmap_if_idle(self) -> None:
        """The next use then finds whatever file is there by now."""
        with self._swapping:
            if not self._users:
                self._unmap()

    def check_still_there(self) -> None:
        """A commit to a file that has been deleted would be reported, and lost."""
        if not os.path.exists(self._layout.data_file) or inode_of(self._layout.data_file) != self._data_inode:
            raise self._layout.lost_database("has been deleted or replaced")

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Locks other processes out; False if one has the file open. Hold the store's lock exclusively."""
        lock = self._shared_open_lock()
        try:
            yield try_lock(lock, fcntl.LOCK_EX)
        finally:
            # Even a failed attempt to make the lock exclusive has given up the shared one.
            fcntl.flock(lock, fcntl.LOCK_SH)

    def swap_in_compacted(self) -> bool:
        with self as environment:
            copy = environment.copy_compacted
        return self._swap_in(copy)

    def swap_in_new(self, fill: Callable[[Transaction], None] | None = None) -> bool:
        """`records` may hold the history of format 2, so the new database counts as that until an upgrade."""
        return self._swap_in(lambda staging: create_database(self._layout, staging, 2, fill))

    def _swap_in(self, fill: Callable[[str], None]) -> bool:
        """`fill` makes a database in the folder that it is given. Returns False if someone is using this."""
        import shutil

        layout, staging = self._layout, self._layout.replacement
        shutil.rmtree(staging, ignore_errors=True)
        with self._swapping, self.alone() as is_alone:
            if self._users or not is_alone:
                return False
            try:
                os.makedirs(layout.database, 0o700, exist_ok=True)
                os.mkdir(staging, 0o700)
                with explained(layout):
                    fill(staging)
                staged_file = os.path.join(staging, "data.mdb")
                os.chmod(staged_file, 0o600)
                layout.note_size(staged_file)
                for path in (staged_file, layout.size_note):
                    disk.flush_path(path)
                pause.point("compact.copied")
                self._unmap()
                os.rename(staged_file, layout.data_file)
                for path in (layout.database, layout.root):
                    disk.flush_path(path)
                pause.point("compact.swapped")
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        return True

    def _shared_open_lock(self) -> int:
        # Held from the first use on, so that nobody swaps in another file or upgrades this one.
        if self._open_lock is None:
            lock = holding(open_lock(self._layout.lock("open")), fcntl.LOCK_SH)
            self._open_lock = self._resources.enter_context(lock)
        return self._open_lock

    def _map(self) -> OpenLmdb:
        layout = self._layout
        self._shared_open_lock()
        layout.marker_format()
        _check_not_truncated(layout)
        with ExitStack() as on_failure:
            environment = on_failure.enter_context(closing(OpenLmdb(layout, layout.database)))
            with explained(layout), environment.begin_read() as raw:
                identity = raw.get(keys.IDENTITY)
            if identity not in IDENTITIES.values():
                raise layout.lost_database("has been emptied or replaced")
            self._data_inode, self.reader_table_inode = map(inode_of, (layout.data_file, layout.reader_table))
            on_failure.pop_all()
        return environment

    def _unmap(self) -> None:
        environment, self._environment = self._environment, None
        if environment is not None:
            environment.close()
