"""The database as a process shares it among threads: transactions, their locks, and compaction."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import lmdb

from snapstore import pause
from snapstore.errors import InputError, os_errors
from snapstore.objects import disk, keys
from snapstore.objects.environment import (
    IDENTITY,
    check_not_truncated,
    explain,
    lost_database,
    open_environment,
    record_size,
)
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.objects.transaction import Transaction

_LEAST_SPARE_BYTES = 64 << 10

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
        self._transactions = 0
        self._swapping = threading.Lock()
        """Held to count a transaction in or out, and for as long as the file is being replaced."""
        with ExitStack() as stack:
            # Held for as long as the file is mapped, so that nobody swaps in a compacted copy.
            self._open_lock = stack.enter_context(holding(open_lock(layout.lock("open")), fcntl.LOCK_SH))
            check_not_truncated(layout)
            self._environment = open_environment(layout)
            stack.callback(lambda: self._environment.close())
            if self.get(keys.IDENTITY) != IDENTITY:
                raise lost_database(layout, "has been emptied or replaced")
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
        self._count(1)
        try:
            with self._environment.begin() as raw:
                yield Transaction(raw)
        except lmdb.Error as error:
            raise explain(self._layout, error) from error
        finally:
            self._count(-1)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Commits and flushes when the block ends without an error."""
        with self._only_writer():
            try:
                self._environment.reader_check()
                with self._environment.begin(write=True) as raw:
                    yield Transaction(raw)
                    pause.point("database.before_commit")
            except lmdb.Error as error:
                raise explain(self._layout, error) from error
            record_size(self._layout, os.stat(self._layout.data_file).st_size)
        pause.point("database.committed")

    def catch_up(self) -> None:
        """Call it on taking the store's lock, before anything is concluded from a read.

        A writer that is killed between flushing a commit and announcing it leaves readers one commit
        behind, until the next write begins. `gc` would delete what that commit refers to.
        """
        with self.reading():
            newest = self._environment.info()["last_txnid"]
            with self._environment.begin() as raw:
                is_behind = raw.id() < newest
        if is_behind:
            with self.writing():
                pass

    def spare_bytes(self) -> int:
        """What compacting would give back."""
        with self.reading():
            counts = self._environment.stat()
        used = (2 + counts["branch_pages"] + counts["leaf_pages"] + counts["overflow_pages"]) * counts[
            "psize"
        ]
        spare = os.stat(self._layout.data_file).st_size - used
        return spare if spare > max(_LEAST_SPARE_BYTES, used // 20) else 0

    def check_structure(self) -> None:
        """LMDB would abort on a damaged page, or skip what is on it. This reads the file without LMDB."""
        from lmdb import verify

        check: Callable[[str], list[str]] = verify.verify
        with self._only_writer():
            try:
                problems = check(self._layout.database)
            except verify.VerifyError as error:
                problems = [str(error)]
        if problems:
            raise lost_database(self._layout, f"is inconsistent ({problems[0]})")

    def compact(self) -> bool:
        """Swaps in a smaller copy if nobody else has it open. The caller holds the store's lock alone."""
        import shutil

        copy = self._layout.compacted_copy
        shutil.rmtree(copy, ignore_errors=True)
        spare = self.spare_bytes()
        if not spare or disk.free_bytes(self._layout.root) < os.stat(self._layout.data_file).st_size - spare:
            return False
        with self._swapping:
            try:
                if self._transactions or not try_lock(self._open_lock, fcntl.LOCK_EX):
                    return False
                self._swap_in_copy(copy)
                return True
            finally:
                shutil.rmtree(copy, ignore_errors=True)
                # Even a failed attempt to make the lock exclusive has given up the shared one.
                fcntl.flock(self._open_lock, fcntl.LOCK_SH)

    def _swap_in_copy(self, copy: str) -> None:
        layout = self._layout
        os.mkdir(copy, 0o700)
        try:
            self._environment.copy(copy, compact=True)
        except lmdb.Error as error:
            raise explain(layout, error) from error
        copied_file = os.path.join(copy, "data.mdb")
        os.chmod(copied_file, 0o600)
        record_size(layout, os.stat(copied_file).st_size)
        for path in (copied_file, layout.size_note):
            disk.flush_path(path)
        pause.point("compact.copied")
        self._environment.close()
        try:
            os.rename(copied_file, layout.data_file)
            disk.flush_path(layout.database)
            pause.point("compact.swapped")
        finally:
            self._environment = open_environment(layout)

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        # LMDB's own write lock ignores Ctrl-C and can break across PID namespaces, so ours comes first.
        self._count(1)
        try:
            with holding(open_lock(self._layout.lock("write")), fcntl.LOCK_EX):
                yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self.check_process()
        with self._swapping:
            self._transactions += change


def inodes_in_use() -> set[tuple[int, int]]:
    """The devices and inodes that no scan may open: each open store's folder and its reader table.

    Closing any descriptor of a reader table would drop this process's locks on it.
    """
    with _registry_lock:
        return {inode for database in _open_databases.values() for inode in database.inodes}
