"""Upgrades a store of format 1 or 2. Until its one commit, the database is still of the old format."""

from contextlib import ExitStack, suppress

from snapstore import pause
from snapstore.errors import InputError, MachineError, os_errors, unless_disk_is_full
from snapstore.history import migration
from snapstore.objects import format_1, keys, record_upkeep, reserve
from snapstore.objects.layout import FORMAT_VERSION
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import IDENTITIES
from snapstore.work import Work


def upgrade(objects: ObjectStore, work: Work) -> None:
    """The caller holds the store's lock alone."""
    database, layout, marked = objects.database, objects.layout, objects.layout.marker_format()
    with os_errors(), reserve.available(layout), ExitStack() as held:
        # No earlier version opens a store with the new marker.
        if marked < FORMAT_VERSION and not held.enter_context(database.file.alone()):
            message = (
                f"the store {layout.root} needs an upgrade, and an earlier version of snapstore has it open"
            )
            raise InputError("store_in_use", message, "wait for that program or end it, and try again")
        if (old := database.store_format()) == FORMAT_VERSION:
            layout.write_marker(FORMAT_VERSION)
            return
        database.catch_up()
        database.check_structure()
        record_upkeep.require_agreement(objects)
        work.begin("upgrading")
        try:
            with format_1.upgrading(objects, work) if old == 1 else database.writing() as transaction:
                migration.convert(objects, transaction)
                transaction.put(keys.IDENTITY, IDENTITIES[FORMAT_VERSION])
                pause.point("upgrade.converted")
                layout.write_marker(FORMAT_VERSION)
                pause.point("upgrade.marked")
        except MachineError:
            # The earlier version can then still free some space.
            if database.store_format() == old:
                with suppress(MachineError):
                    layout.write_marker(marked)
            raise
    if old == 1:
        with unless_disk_is_full():
            database.compact()
