"""The first step of a repair: a database that is safe to open, and a marker that matches it."""

import os
from contextlib import suppress

from snapstore import pause
from snapstore.errors import DamageError, InputError, damaged
from snapstore.objects import database_trial, lost_history, record_file
from snapstore.objects.layout import FORMAT_VERSION
from snapstore.objects.object_store import ObjectStore
from snapstore.remedies import use


def make_usable(objects: ObjectStore) -> list[DamageError]:
    """The caller holds the store's lock alone. Returns what was wrong."""
    layout, found = objects.layout, []
    objects.database.file.unmap_if_idle()
    try:
        marked = layout.marker_format()
    except DamageError as error:
        found.append(error)
        marked = FORMAT_VERSION if os.path.exists(layout.records) else 1
        layout.write_marker(marked)
    try:
        found += _check_database(objects)
    except DamageError as error:
        found.append(error)
        _replace_database(objects, error, marked)
    with objects.database.reading(for_repair=True) as transaction:
        if transaction.store_format > marked:
            layout.write_marker(transaction.store_format)
    return found


def _check_database(objects: ObjectStore) -> list[DamageError]:
    """Raises if the database must be replaced. Otherwise fixes minor damage, and returns what it fixed."""
    layout, found = objects.layout, []
    objects.database.check_structure()
    # Every page is there, so a larger size in the note is the note's fault.
    if os.stat(layout.data_file).st_size < layout.noted_size():
        found.append(damaged(f"{layout.size_note} gives a wrong size"))
        layout.note_size(layout.data_file)
    database_trial.check(layout)
    with objects.database.reading(for_repair=True) as transaction:
        is_format_1 = transaction.store_format == 1
    if is_format_1:
        objects.database.catch_up()
    return found


def _replace_database(objects: ObjectStore, cause: DamageError, marked: int) -> None:
    layout = objects.layout
    contents = record_file.read(layout)
    if marked == 1 or not contents.entries:
        why = "a store of format 1 has no other copy" if marked == 1 else f"{layout.records} is lost too"
        hint = "a repair cannot mend that: put the store back from a backup, or move it aside"
        raise DamageError(cause.kind, f"{cause.message}, and {why}", hint)
    objects.database.file.unmap_if_idle()
    with objects.database.file.alone() as is_alone:
        if is_alone:
            # The last commit may have been acknowledged before its seal reached the disk.
            record_file.seal(layout, contents.entries[-1].end, flush=True)
            if contents.has_gaps or contents.has_torn_end:
                lost_history.mark(layout)
                # With `records` damaged too, the old database may hold the only copy of something.
                with suppress(FileNotFoundError):
                    os.rename(layout.data_file, layout.damaged_data_file)
    if not (is_alone and objects.database.file.swap_in_new()):
        message = f"{cause.message}, and it cannot be replaced while other commands have the store open"
        hint = "wait for those commands or stop them"
        raise InputError("store_in_use", message, hint, use("verify", "then works", repair=True))
    pause.point("repair.emptied")
