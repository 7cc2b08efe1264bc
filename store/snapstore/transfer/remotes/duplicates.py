"""Checks the objects of which a remote has several copies, since `gc` keeps only the chosen one."""

from contextlib import suppress
from itertools import chain

from snapstore.errors import DamageError
from snapstore.objects.blobs import joined_chunks
from snapstore.objects.packs import ObjectType
from snapstore.transfer.foreign_packs import DamagedFrameError, InvalidDataError
from snapstore.transfer.remotes.pack_reader import PackReader
from snapstore.transfer.validate import checked_chunks
from snapstore.work import Work


def choose_undamaged_copies(reader: PackReader, work: Work) -> None:
    """`reader` must have read all tables. An object with no undamaged copy counts as missing afterwards."""
    duplicated = dict.fromkeys(reader.duplicated())
    unchecked = duplicated.copy()
    while unchecked := dict.fromkeys(filter(reader.choose, unchecked)):
        try:
            for item, _ in chain.from_iterable(reader.read(list(unchecked))):
                del unchecked[item.id]
                work.check_cancelled()
        except DamagedFrameError as error:
            reader.drop_copies(error)
    # In this order a base is checked before the deltas that its damage would spoil.
    for id, place in list(reader.chosen.items()):
        if id in duplicated and place.kind is ObjectType.CHUNK_LIST and not _are_copies_equal(reader, id):
            while reader.choose(id) and not _makes_its_file(reader, id, work):
                message = f"the parts of {id.hex()} do not match its id"
                reader.drop_copies(DamagedFrameError(message, reader.chosen[id].frame, {id}))


def _are_copies_equal(reader: PackReader, id: bytes) -> bool:
    """A list of chunks has the id of its whole file. If the copies agree, that need not be downloaded."""
    with suppress(InvalidDataError):
        return len(set(reader.read_each_copy(id))) == 1
    return False


def _makes_its_file(reader: PackReader, id: bytes, work: Work) -> bool:
    with suppress(InvalidDataError, DamageError):
        chunks = checked_chunks(id, reader.read_one(id)[1])
        for _ in joined_chunks(id, chunks, lambda chunk: reader.read_one(chunk)[1]):
            work.check_cancelled()
        return True
    return False
