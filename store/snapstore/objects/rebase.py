"""Frees the bases that nothing but deltas needs, by storing those deltas again."""

from functools import partial
from typing import NamedTuple

from snapstore import pause
from snapstore.objects import index, repack
from snapstore.objects.deltas import DeltaWriter
from snapstore.objects.index import BLOBS, FAMILY_BY_PREFIX, TREES
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import Packer
from snapstore.objects.repack import Kept
from snapstore.objects.transaction import Transaction
from snapstore.work import Work


class _Chain(NamedTuple):
    """Sorts in the order of the packs, which keeps neighbouring files together, and then shortest first."""

    start_value: bytes
    length: int
    bases: list[bytes]
    """Nearest first."""
    delta: Kept


def _chain_of(transaction: Transaction, delta: Kept) -> _Chain:
    find = partial(FAMILY_BY_PREFIX[delta.prefix].find, transaction)
    _, *bases = index.chain(delta.id, delta.value, find)
    return _Chain(bases[-1][1], len(bases), [id for id, _ in bases], delta)


def rebase(objects: ObjectStore, deltas: list[Kept], dead_bases: set[bytes], work: Work) -> None:
    """No chain grows, since each new base was nearer to the chain's start, or is stored whole."""
    with objects.database.reading() as transaction:
        chains = sorted(_chain_of(transaction, delta) for delta in deltas)
    work.begin("repacking", len(deltas))
    packer = Packer(objects.layout, work)
    writers = {family: DeltaWriter(objects, family, packer) for family in (BLOBS, TREES)}
    # For the dead start of a chain, the object that is stored whole in its place.
    heirs: dict[bytes, bytes] = {}
    try:
        for *_, bases, delta in chains:
            base = next((id for id in bases if id not in dead_bases), heirs.get(bases[-1]))
            if base is None:
                heirs[bases[-1]] = delta.id
            writer = writers[FAMILY_BY_PREFIX[delta.prefix]]
            writer.add_on(delta.id, writer.reader.content(delta.id, delta.value), base)
            work.advance(files=1)
        repack.commit_moves(objects, packer, [(delta.prefix, delta.id) for delta in deltas], [])
    finally:
        packer.abandon()
    pause.point("gc.rebased")
