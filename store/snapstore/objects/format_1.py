"""The part of an upgrade that format 1 needs: its trees go into packs, and its history into `records`."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from snapstore import pause
from snapstore.errors import MachineError
from snapstore.objects import disk, index, keys, record_file
from snapstore.objects.index import BLOBS, FAMILY_BY_PREFIX
from snapstore.objects.layout import FORMAT_VERSION, Layout
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import Packer
from snapstore.objects.packs import ObjectType
from snapstore.objects.reachable import stored_items
from snapstore.objects.transaction import IDENTITIES, Transaction
from snapstore.work import Work


@contextmanager
def upgrading(objects: ObjectStore, work: Work) -> Iterator[Transaction]:
    """Commits together with whatever the block writes."""
    layout, strays = objects.layout, objects.stray_packs()
    with closing(Packer(layout, work)) as packer:
        try:
            moved = _pack_inline_objects(objects, packer, work)
            pause.point("upgrade.packed")
            with objects.database.writing(partial(_start_records, layout)) as transaction:
                values = packer.name_packs(transaction)
                for prefix, ids in moved.items():
                    transaction.put_all(prefix, {id: values[id] for id in ids}, overwrite=True)
                yield transaction
                packer.hand_over()
        except MachineError:
            if objects.database.store_format() == 1:
                for path in objects.stray_packs().keys() - strays.keys():
                    os.unlink(path)
                disk.remove(layout.records)
            raise


def _pack_inline_objects(objects: ObjectStore, packer: Packer, work: Work) -> dict[bytes, list[bytes]]:
    """Returns their ids by the prefix of their keys."""
    moved: dict[bytes, list[bytes]] = {}
    for prefix, family in FAMILY_BY_PREFIX.items():
        reader = objects.new_reader(family)
        kind = ObjectType.CHUNK_LIST if family is BLOBS else ObjectType.TREE
        for id, value in stored_items(objects, prefix):
            if not index.is_whole_in_frame(value):
                packer.add(kind, id, reader.content(id, value))
                moved.setdefault(prefix, []).append(id)
                work.advance(files=1)
    packer.flush()
    return moved


def _start_records(layout: Layout, transaction: Transaction) -> None:
    values = {key: value for key, value in transaction.durable_values().items() if value is not None}
    record_file.replace(layout, values, 0)
    transaction.put(keys.IDENTITY, IDENTITIES[FORMAT_VERSION])
    transaction.set_commit_number(0)
    for key, value in values.items():
        transaction.put(key, value)
