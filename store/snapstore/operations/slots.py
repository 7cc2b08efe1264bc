"""Deletes slots, each with the remote sandbox that it may stand for."""

from contextlib import suppress

from snapstore.errors import SnapstoreError
from snapstore.history import pool
from snapstore.objects.layout import Layout
from snapstore.objects.object_store import ObjectStore


def delete_remote_part(layout: Layout, slot: str) -> None:
    """This comes first, since nothing but the slot remembers the sandbox."""
    if pool.provider_of(slot):
        from snapstore.sandbox.guest import connection

        if found := connection.find(layout, slot):
            found.engine.delete(found.record.address)


def delete(objects: ObjectStore, slot: str) -> None:
    delete_remote_part(objects.layout, slot)
    pool.delete_slot(objects, slot)


def delete_quietly(objects: ObjectStore, slot: str) -> None:
    # What stays is garbage that `gc` removes.
    with suppress(OSError, SnapstoreError):
        delete(objects, slot)
