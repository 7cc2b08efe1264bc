"""A bundle: a tree, or its difference from another, as one self-checking stream of packs."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from blake3 import blake3

from snapstore.errors import DamageError, InputError
from snapstore.objects.ids import DIGEST_SIZE, ID_SIZE, NO_ID, short_digest
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import HEADER, HEADER_2
from snapstore.objects.trees import TreeEntry
from snapstore.remedies import use_option
from snapstore.transfer import outgoing_packs
from snapstore.transfer.description import Description
from snapstore.transfer.foreign_packs import LARGEST_RECORD, ForeignFrame, InvalidDataError, frames_listed
from snapstore.transfer.known_objects import KnownObjects
from snapstore.transfer.sealed import seal, unseal
from snapstore.transfer.validate import Validator
from snapstore.work import Pipeline, Work

MAGIC = b"SNAPBNDL"
VERSION = 2

_HEAD = struct.Struct(f">8sI{ID_SIZE}s{ID_SIZE}s")
_LENGTH = struct.Struct(">I")
_LARGEST_PACK = 2 * LARGEST_RECORD
_PIECE = 1 << 20


def write(
    objects: ObjectStore, root: TreeEntry, since: TreeEntry | None, description: Description, work: Work
) -> Iterator[bytes]:
    def pieces() -> Iterable[bytes]:
        head = _HEAD.pack(MAGIC, VERSION, root.id, since.id if since else NO_ID)
        sealed = seal(description)
        yield head + short_digest(head) + _LENGTH.pack(len(sealed)) + sealed
        missing = outgoing_packs.missing_objects(objects, root, since, work)
        for pack in outgoing_packs.packed(objects, missing, work):
            yield from (_LENGTH.pack(len(pack.content)), pack.content)
        yield _LENGTH.pack(0)

    hasher = blake3()
    for piece in pieces():
        hasher.update(piece)
        yield piece
    yield hasher.digest()


class _Reader:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.hasher = blake3()

    def read(self, size: int) -> bytes:
        """In pieces, so that a wrong length costs no more memory than the stream has bytes."""
        pieces = []
        while size:
            if not (piece := self._stream.read(min(size, _PIECE))):
                raise InvalidDataError("it is cut short")
            pieces.append(piece)
            size -= len(piece)
        content = b"".join(pieces)
        self.hasher.update(content)
        return content

    def read_part(self) -> bytes:
        """What follows a length. It is empty at the end."""
        if (length := _LENGTH.unpack(self.read(_LENGTH.size))[0]) > _LARGEST_PACK:
            raise InvalidDataError("it gives an impossible size for a part")
        return self.read(length)


def read(
    stream: IO[bytes], name: str, objects: ObjectStore, ingest: Ingest, work: Work
) -> tuple[TreeEntry, Description]:
    """Checks a bundle and adds its objects to `ingest`, which the caller commits."""
    reader, validator, known = _Reader(stream), Validator(objects, ingest, work), KnownObjects(objects, work)

    def take(frame: ForeignFrame, content: bytes) -> None:
        validator.take(list(frame.checked(content)))

    version, root = _read_head(reader, name, objects)
    description = Description()
    if version > 1:
        description = unseal(reader.read_part(), Description, "its description")
    work.begin("reading")
    with Pipeline[bytes](work) as unpacking:
        while pack := reader.read_part():
            if not pack.startswith((HEADER, HEADER_2)):
                raise InvalidDataError("a pack has the wrong header")
            for frame in frames_listed(pack):
                unpack = partial(frame.content, frame.cut_from(pack), _base_of(frame, known))
                unpacking.put(unpack, partial(take, frame))
    if reader.hasher.digest() != reader.read(ID_SIZE):
        raise InvalidDataError("it does not match its checksum")
    if stream.read(1):
        raise InvalidDataError("it goes on after its end")
    return validator.accept(root), description


@contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidDataError as error:
        message = f"the bundle in {name} is damaged: {error}; nothing was imported"
        raise DamageError("bad_bundle", message, "export or send it again") from None


def _base_of(frame: ForeignFrame, known: KnownObjects) -> bytes | None:
    if frame.base is None:
        return None
    if known.lacking(kind := frame.objects[0].type, [frame.base]):
        raise InvalidDataError(f"the base of a delta, {frame.base.hex()}, is missing")
    return known.base(kind, frame.base)


def _read_head(reader: _Reader, name: str, objects: ObjectStore) -> tuple[int, bytes]:
    head = reader.read(_HEAD.size)
    if reader.read(DIGEST_SIZE) != short_digest(head):
        raise InvalidDataError("its header does not match its checksum")
    _, version, root, since = _HEAD.unpack(head)
    if not 1 <= version <= VERSION:
        message = f"the bundle in {name} has format {version}, which this version does not know"
        raise InputError("newer_format", message, "upgrade snapstore")
    if since != NO_ID and not objects.has_tree(since):
        lacking = f"the changes since {since.hex()[:12]}, which this store lacks"
        alone = use_option("must be left out for an export that stands alone", since=...)
        message = f"the bundle in {name} holds only {lacking}"
        raise InputError("unknown_ref", message, "import that tree first", alone)
    return version, root
