"""The database as a process shares it among threads: transactions, their locks, and their records."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from snapstore import pause
from snapstore.errors import MachineError, damaged, os_errors
from snapstore.objects import disk, record_file
from snapstore.objects.database_file import DatabaseFile, inode_of
from snapstore.objects.layout import Layout
from snapstore.objects.transaction import Transaction

_LEAST_SPARE_BYTES = 64 << 10

# A second LMDB environment on the same files would drop this process's locks when it closed.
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
        self._users = 0
        self.file = DatabaseFile(layout)
        self._has_caught_up = False

    @classmethod
    def acquire(cls, layout: Layout) -> "Database":
        with _registry_lock, os_errors("cannot open the store", layout.root):
            key = inode_of(layout.root)
            if key not in _open_databases:
                _open_databases[key] = cls(layout, key)
            database = _open_databases[key]
            database.file.check_process()
            database._users += 1
            return database

    def release(self) -> None:
        # Closing in a forked child would free the parent's reader slots.
        if os.getpid() != self.file.process:
            return
        with _registry_lock:
            self._users -= 1
            if self._users == 0:
                del _open_databases[self._registry_key]
                self.file.close()

    def store_format(self) -> int:
        with self.reading() as transaction:
            return transaction.store_format

    @contextmanager
    def reading(self, *, for_repair: bool = False) -> Iterator[Transaction]:
        """Keep it short: while it lasts, writers cannot reuse the pages that they free."""
        if not (self._has_caught_up or for_repair):
            self.catch_up()
        with self.file as environment, environment.begin_read() as raw:
            yield Transaction(raw)

    @contextmanager
    def writing(self, prepare: Callable[[Transaction], None] | None = None) -> Iterator[Transaction]:
        """Commits and flushes when the block ends without an error.

        `prepare` is for a repair or an upgrade: it makes the database and `records` agree, and its
        changes are not recorded.
        """
        layout, entry_end = self._layout, None
        with self.file as environment, self._layout.only_writer():
            self.file.check_still_there()
            with environment.begin_write() as raw:
                if prepare is not None:
                    prepare(Transaction(raw))
                transaction = Transaction(raw)
                number = self._agreed_number(transaction)
                yield transaction
                pause.point("database.before_commit")
                if transaction.changes:
                    if number is None:
                        raise damaged(f"{layout.records} is missing, or lacks the latest changes")
                    transaction.set_commit_number(number + 1)
                    entry_end = record_file.append(layout, transaction.changes, number + 1)
                    pause.point("records.appended")
            if entry_end is not None:
                pause.point("records.before_seal")
                # The commit stands without its seal, which the next writer adds.
                with suppress(MachineError):
                    record_file.seal(layout, entry_end)
            layout.note_size(layout.data_file)
        pause.point("database.committed")

    def _agreed_number(self, transaction: Transaction) -> int | None:
        """The last commit's number, or None if `records` does not reach it."""
        committed = transaction.commit_number()
        if committed is None:
            raise self._layout.lost_database("has lost the number of its last commit")
        recorded = record_file.settle(self._layout, committed)
        if recorded > committed:
            raise self._layout.lost_database("lacks the latest changes")
        if transaction.store_format == 1:
            # An upgrade that was cut short may have left the file, and this write would outdate it.
            disk.remove(self._layout.records)
        return committed if recorded == committed else None

    def catch_up(self) -> None:
        """Call it on taking the store's lock, before anything is concluded from a read.

        A writer that is killed between flushing a commit and announcing it leaves readers one commit
        behind, until the next write begins. `gc` would delete what that commit refers to. A database that
        has lost commits to damage is refused here.
        """
        last = record_file.peek_last(self._layout)
        with self.file as environment:
            newest = environment.last_commit()
            with environment.begin_read() as raw:
                number, is_behind = Transaction(raw).commit_number(), raw.id() < newest
        if is_behind or number is None or (last is not None and last.is_committed_after(number)):
            with self.writing():
                pass
        self._has_caught_up = True

    def spare_bytes(self) -> int:
        """What compacting would give back."""
        with self.file as environment:
            counts = environment.raw.stat()
        pages = 2 + counts["branch_pages"] + counts["leaf_pages"] + counts["overflow_pages"]
        used = pages * counts["psize"]
        spare = os.stat(self._layout.data_file).st_size - used
        return spare if spare > max(_LEAST_SPARE_BYTES, used // 20) else 0

    def check_structure(self) -> None:
        """LMDB would abort on a damaged page, or skip what is on it. This reads the file without LMDB."""
        from lmdb import verify

        check: Callable[[str], list[str]] = verify.verify
        self.file.check_process()
        if not os.path.isfile(self._layout.data_file):
            raise self._layout.lost_database("is missing")
        with self._layout.only_writer():
            try:
                problems = check(self._layout.database)
            except verify.VerifyError as error:
                problems = [str(error)]
        if problems:
            raise self._layout.lost_database(f"is inconsistent ({problems[0]})")

    def compact(self) -> bool:
        """Swaps in a copy without free pages, which may hold what was deleted, if nobody else has it open.

        The caller holds the store's lock alone. Returns whether that saved space worth telling.
        """
        spare = self.spare_bytes()
        needed = os.stat(self._layout.data_file).st_size - spare + _LEAST_SPARE_BYTES
        return disk.free_bytes(self._layout.root) >= needed and self.file.swap_in_compacted() and spare > 0


def inodes_in_use() -> set[tuple[int, int]]:
    """The devices and inodes that no scan may open: each open store's folder and its reader table.

    Closing any descriptor of a reader table would drop this process's locks on it.
    """
    with _registry_lock:
        tables = {database.file.reader_table_inode for database in _open_databases.values()}
        return {*_open_databases, *filter(None, tables)}
