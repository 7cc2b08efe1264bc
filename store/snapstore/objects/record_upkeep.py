"""Comparing the database with `records`, compacting that file, and mending either from the other."""

from typing import NamedTuple

from snapstore.errors import damaged, unless_disk_is_full
from snapstore.objects import record_file
from snapstore.objects.layout import Layout
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction


class Comparison(NamedTuple):
    values: dict[bytes, bytes]
    """What the durable keys should be, as far as can be told."""
    number: int
    is_file_whole: bool
    wrong_keys: list[bytes]
    """Those that the database has with another value, or lacks, or should not have."""
    is_database_behind: bool = False
    may_be_incomplete: bool = False

    def problems(self, layout: Layout) -> list[str]:
        if self.is_file_whole:
            return []
        lost = ", and so is the database: some changes to history may be lost, `forget` among them"
        return [f"{layout.records} is damaged, missing or cut short{lost if self.may_be_incomplete else ''}"]


def compare(layout: Layout, transaction: Transaction) -> Comparison:
    """The caller holds the write lock, or needs only the list of packs and holds the store's lock alone."""
    stored = transaction.durable_values()
    intact = {key: value for key, value in stored.items() if value is not None}
    contents, committed = record_file.read(layout), transaction.commit_number()
    if transaction.store_format == 1:
        return Comparison(intact, 0, True, [])
    if committed is not None:
        contents = contents.without_uncommitted(committed)
    values = contents.values()
    is_behind = committed is None or committed < contents.number or (committed == 0 and bool(values))
    is_whole = not contents.has_gaps and contents.number >= (committed or 0)
    if not (is_whole or is_behind):
        values = {key: values[key] for key in stored.keys() & values.keys()} | intact
    wrong = [
        key for key in sorted(stored.keys() | values.keys()) if stored.get(key, b"") != values.get(key, b"")
    ]
    # Without the database, a torn end cannot be told from a damaged last entry.
    is_file_whole = is_whole and not (is_behind and contents.has_torn_end)
    number = max(contents.number, committed or 0, int(bool(values)))
    return Comparison(
        values, number, is_file_whole, wrong, is_behind, not is_file_whole and (is_behind or bool(wrong))
    )


def check(objects: ObjectStore) -> Comparison:
    with objects.database.writing() as transaction:
        return compare(objects.layout, transaction)


def require_agreement(objects: ObjectStore) -> None:
    found = check(objects)
    if found.wrong_keys or not found.is_file_whole:
        raise damaged(f"its database and {objects.layout.records} do not agree; nothing was deleted")


def compact(objects: ObjectStore) -> None:
    """Takes what was deleted out of the file. With damage or a full disk, that waits for the next time."""
    with unless_disk_is_full(), objects.database.writing() as transaction:
        found = compare(objects.layout, transaction)
        if found.is_file_whole and not found.wrong_keys:
            record_file.replace(objects.layout, found.values, found.number)


def reconcile(layout: Layout, transaction: Transaction) -> None:
    """Makes the database and `records` agree. Pass it as `prepare` to `Database.writing`."""
    if transaction.store_format == 1:
        return
    found = compare(layout, transaction)
    if not found.is_file_whole:
        record_file.replace(layout, found.values, found.number)
    for key in found.wrong_keys:
        if key in found.values:
            transaction.put(key, found.values[key])
        else:
            transaction.delete(key)
    transaction.set_commit_number(found.number)


def replace_database(objects: ObjectStore, index: dict[bytes, bytes]) -> bool:
    """Swaps in a new database, unless it is open elsewhere. Some damage to pages shows only on a write."""
    with objects.database.reading(for_repair=True) as transaction:
        if transaction.store_format == 1:
            return False
        found = compare(objects.layout, transaction)

    def fill(transaction: Transaction) -> None:
        for key, value in sorted(found.values.items()):
            transaction.put(key, value)
        transaction.put_all(b"", index, overwrite=True)
        transaction.set_commit_number(found.number)
        if not found.is_file_whole:
            record_file.replace(objects.layout, found.values, found.number)

    return objects.database.file.swap_in_new(fill)
