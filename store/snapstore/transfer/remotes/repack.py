"""Copies a remote's live objects out of the packs that hold anything else, or that are small."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain

from snapstore.objects.deltas import LONGEST_CHAIN
from snapstore.objects.packs import ObjectType
from snapstore.transfer.pack_writer import BuiltPack, PackWriter
from snapstore.transfer.remotes import upload
from snapstore.transfer.remotes.connection import REQUESTS_AT_ONCE, Connection
from snapstore.transfer.remotes.live_objects import LiveObjects
from snapstore.transfer.remotes.pack_reader import Place
from snapstore.transfer.remotes.records import Holding, Pack
from snapstore.work import Pipeline, Work

_BASES_KEPT = 4


class Repacking:
    """Making one only plans."""

    def __init__(self, live: LiveObjects) -> None:
        self._live, self._reader = live, live.reader
        self._new_bases = _new_bases(live)
        tables = self._reader.tables
        readable = [pack for pack in live.packs if pack in tables]
        dirty = {
            pack for pack in readable if not all(self._stays(Place(pack, each)) for each in tables[pack])
        }
        small = {pack for pack in readable if upload.is_small(pack.size)}
        replaced = dirty | small if dirty or len(small) > 1 else set()
        self.clean = [pack for pack in readable if pack not in dirty]
        """Those that hold nothing forgotten."""
        self.replaced = [pack for pack in readable if pack in replaced]
        self.kept = [pack for pack in readable if pack not in replaced]
        self.written: list[Pack] = []
        self._serves = {pack: live.bits[pack] for pack in self.kept}
        """For each pack that remains, the bits of the earlier packs whose readers need it."""

    def _live_in(self, place: Place) -> list[bytes]:
        chosen, needs = self._reader.chosen, self._live.needs
        return [
            item.id
            for item in place.frame.objects
            if item.id in needs and chosen[item.id].frame is place.frame
        ]

    def _stays(self, place: Place) -> bool:
        return len(self._live_in(place)) == len(place.frame.objects) and not self._is_rebased(place)

    def _is_rebased(self, place: Place) -> bool:
        return place.frame.base is not None and place.frame.objects[0].id in self._new_bases

    def estimated_bytes(self) -> int:
        """Of what `write` would store. An object whose base goes counts as it is now."""
        places = (Place(pack, frame) for pack in self.replaced for frame in self._reader.tables[pack])
        return int(sum(len(self._live_in(each)) * each.frame.share for each in places))

    def write(self, connection: Connection, work: Work) -> None:
        chosen, bits = self._reader.chosen, self._live.bits
        # Whoever needs an object that gets a new base needs the pack of that base too.
        borrowers: dict[bytes, int] = defaultdict(int)
        for id, base in self._new_bases.items():
            if base is not None:
                borrowers[base] |= bits[chosen[id].pack]

        def sent(serves: int, pack: Pack) -> None:
            self.written.append(pack)
            self._serves[pack] = serves

        work.begin("repacking")
        with Work(REQUESTS_AT_ONCE) as network, Pipeline[Pack](network, depth=1) as sending:
            for built in self._built(work):
                serves = 0
                for id in (item.id for listing in built.table for item in listing.objects):
                    serves |= bits[chosen[id].pack] | borrowers.get(id, 0)
                sending.put(partial(connection.put_pack, built.content), partial(sent, serves))

    def _built(self, work: Work) -> Iterator[BuiltPack]:
        with Pipeline[bytes](work, depth=4) as compressing:
            writer = PackWriter(compressing)
            for of_blobs in (True, False):
                rebased: list[bytes] = []
                for pack in self.replaced:
                    places = (Place(pack, frame) for frame in self._reader.tables[pack])
                    live = [
                        each
                        for each in places
                        if (each.kind is ObjectType.BLOB) == of_blobs and self._live_in(each)
                    ]
                    rebased += (each.frame.objects[0].id for each in live if self._is_rebased(each))
                    self._copy([each for each in live if not self._is_rebased(each)], writer, work)
                    yield from writer.finished()
                yield from self._rebase(rebased, writer, work)
            writer.finish()
        yield from writer.finished()

    def _copy(self, places: list[Place], writer: PackWriter, work: Work) -> None:
        for place, stored in self._reader.stored(places):
            frame = place.frame
            if self._stays(place):
                writer.add_frame(frame.objects, stored, frame.base)
            else:
                for item, content in frame.checked(frame.content(stored), set(self._live_in(place))):
                    writer.add(item.type, item.id, content)
            work.advance(len(frame.objects), len(stored))

    def _rebase(self, ids: list[bytes], writer: PackWriter, work: Work) -> Iterator[BuiltPack]:
        """In one read, each chain of deltas is followed once, however many packs it crosses."""
        read_base = lru_cache(_BASES_KEPT)(self._reader.read_one)
        for item, content in chain.from_iterable(self._reader.read(ids)):
            base = self._new_bases[item.id]
            writer.add(item.type, item.id, content, (base, read_base(base)[1]) if base else None)
            work.advance(1, len(content))
            yield from writer.finished()

    def holdings(self, trees: list[bytes]) -> list[Holding]:
        """Follows `write`. Trees that need the same packs share a holding."""
        by_bits: dict[int, list[bytes]] = defaultdict(list)
        for tree in trees:
            by_bits[self._live.needs[tree]].append(tree)
        newest_first = list(reversed(self._serves.items()))
        return [
            Holding(sharing, [pack for pack, serves in newest_first if serves & bits])
            for bits, sharing in by_bits.items()
        ]


def _new_bases(live: LiveObjects) -> dict[bytes, bytes | None]:
    """For each live delta whose base goes or whose chain is too long: its next base, or None to be whole."""
    new_bases: dict[bytes, bytes | None] = {}
    nearest: dict[bytes, bytes] = {}
    """For a dead object: its nearest live base, or else the dead whole object at the start of its chain."""
    heirs: dict[bytes, bytes] = {}
    """For such a start: the live object that is stored whole in its place."""
    starts: dict[bytes, tuple[bytes, int]] = {}
    """For a live delta: the whole object at the start of its new chain, and its distance from that."""
    for id, place in live.reader.chosen.items():
        if (old := place.frame.base) is None:
            continue
        base = nearest.get(old, old)
        if id not in live.needs:
            nearest[id] = base
        elif base not in live.needs and (base := heirs.setdefault(base, id)) == id:
            new_bases[id] = None
        else:
            start, depth = starts.get(base, (base, 0))
            if depth >= LONGEST_CHAIN:
                base, depth = start, 0
            starts[id] = start, depth + 1
            if base != old:
                new_bases[id] = base
    return new_bases
