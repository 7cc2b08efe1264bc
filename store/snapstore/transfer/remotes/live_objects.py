"""Finds the objects that some trees of a remote need, and in which packs they lie."""

from collections.abc import Iterable

import msgspec

from snapstore.objects import trees
from snapstore.objects.packs import ObjectType
from snapstore.objects.trees import Kind
from snapstore.transfer.foreign_packs import InvalidDataError
from snapstore.transfer.remotes import upload
from snapstore.transfer.remotes.connection import Connection, not_whole
from snapstore.transfer.remotes.pack_reader import PackReader
from snapstore.transfer.remotes.records import History, Pack
from snapstore.transfer.validate import checked_chunks
from snapstore.work import Work


class LiveObjects:
    """Grows with each tree. It holds the packs' tables and their trees in memory, but no file."""

    def __init__(self, connection: Connection, history: History, work: Work) -> None:
        self._work = work
        self.packs = _packs_in_use(history)
        """Oldest first."""
        self.bits = _bits(self.packs)
        self.reader = PackReader(connection, self.packs)
        self.needs: dict[bytes, int] = {}
        """For each live object, the bits of the packs that it takes to read it and all below it."""
        self._chain_bits: dict[bytes, int] = {}
        self._size = 0.0
        work.begin("reading tables")
        self.reader.read_tables(len(self.packs))
        for _ in self.reader.stored(
            each for pack in self.reader.tables for each in self.reader.listings_in(pack)
        ):
            work.check_cancelled()
        work.begin("marking")

    def add(self, roots: Iterable[bytes]) -> None:
        """Raises InvalidDataError, which names the trees, if any part of them is missing."""
        damaged: dict[bytes, InvalidDataError] = {}
        for root in roots:
            try:
                self._add(root)
            except InvalidDataError as error:
                damaged[root] = error
        if damaged:
            raise not_whole(list(damaged), next(iter(damaged.values())))

    def _add(self, root: bytes) -> None:
        needs = self.needs
        pending: list[tuple[bytes, list[bytes] | None]] = [(root, None)]
        while pending:
            id, below = pending.pop()
            if below is not None:
                bits = self._bits_of_chain(id)
                for each in set(map(needs.__getitem__, below)):
                    bits |= each
                needs[id] = bits
                self._work.advance(1)
            elif id not in needs:
                below = self._below(id)
                pending.append((id, below))
                pending += ((each, None) for each in below if each not in needs)

    def _below(self, id: bytes) -> list[bytes]:
        self.reader.locate([id])
        if self.reader.chosen[id].kind is ObjectType.BLOB:
            return []
        item, content = self.reader.read_one(id)
        if item.type is ObjectType.CHUNK_LIST:
            self.reader.locate(chunks := [chunk.id for chunk in checked_chunks(id, content)])
            if any(self.reader.chosen[chunk].kind is not ObjectType.BLOB for chunk in chunks):
                raise InvalidDataError(f"a part of {id.hex()} is of the wrong type")
            return chunks
        try:
            return [each.id for each in trees.decode_tree(content) if each.kind is not Kind.UNREADABLE]
        except msgspec.DecodeError:
            raise InvalidDataError(f"the tree {id.hex()} cannot be read") from None

    def _bits_of_chain(self, id: bytes) -> int:
        chain, bits = [], 0
        link: bytes | None = id
        while link is not None and not (bits := self._chain_bits.get(link, 0)):
            chain.append(link)
            link = self.reader.chosen[link].frame.base
        for link in reversed(chain):
            pack, frame = self.reader.chosen[link]
            bits = self._chain_bits[link] = bits | self.bits[pack]
            self._size += frame.share
        return bits

    def size_with(self, roots: Iterable[bytes]) -> int:
        """Adds these trees. Returns about how many bytes all that was added takes, with its deltas' bases."""
        self.add(roots)
        return int(self._size)


def _packs_in_use(history: History) -> list[Pack]:
    names: set[str] = set()
    for holding in history.holdings_of(history.trees()).values():
        names.update(pack.name for pack in holding.packs)
    return [pack for name, pack in history.packs.items() if name in names]


def _bits(packs: list[Pack]) -> dict[Pack, int]:
    """Small packs share a bit, since there may be many thousands, and they are about to be merged."""
    bits, bit, size = {}, 1, 0
    for pack in packs:
        if not upload.is_small(size + pack.size):
            bit, size = bit << 1, 0
        bits[pack], size = bit, size + pack.size
    return bits
