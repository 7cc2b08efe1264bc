"""Reads objects from a remote's packs, and fetches only the tables and frames that they need."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from snapstore import pause
from snapstore.objects.packs import TRAILER, ObjectType, PackedObject
from snapstore.transfer.foreign_packs import (
    Arrived,
    DamagedFrameError,
    ForeignFrame,
    InvalidDataError,
    ending_size,
    frames_listed,
)
from snapstore.transfer.known_objects import KnownObjects
from snapstore.transfer.remotes.connection import REQUESTS_AT_ONCE, Connection, at_once
from snapstore.transfer.remotes.records import Pack
from snapstore.work import Pipeline, Work

_LARGEST_REQUEST = 8 << 20
_WIDEST_GAP = 32 << 10
_LARGEST_FETCHED_WHOLE = 64 << 10
_CACHED_BYTES = 32 << 20
_DELTA_BYTES_AT_ONCE = 32 << 20


class Place(NamedTuple):
    pack: Pack
    frame: ForeignFrame

    @property
    def key(self) -> tuple[str, int]:
        return self.pack.name, self.frame.offset

    @property
    def kind(self) -> ObjectType:
        return self.frame.objects[0].type


def read_table(connection: Connection, pack: Pack) -> tuple[list[ForeignFrame], bytes]:
    """Also returns the end of the pack, which for a small one is all of it."""
    size = pack.size if pack.size <= _LARGEST_FETCHED_WHOLE else pack.ending_size or TRAILER.size
    tail = connection.read_pack(pack, max(0, pack.size - size), pack.size) if size else b""
    if (size := ending_size(tail)) > len(tail):
        tail = connection.read_pack(pack, max(0, pack.size - size), pack.size)
    return frames_listed(tail), tail


class PackReader:
    def __init__(self, connection: Connection, packs: list[Pack], known: KnownObjects | None = None) -> None:
        """`known` has bases that need not be fetched."""
        self._connection, self._known = connection, known
        self._unread, self._tables_at_once = packs, 1
        self._problem: InvalidDataError | None = None
        """Why a table or a frame could not be read. It matters only if an object is then missing."""
        self.tables: dict[Pack, list[ForeignFrame]] = {}
        self._copies: dict[bytes, tuple[Place, ...]] = {}
        self.chosen: dict[bytes, Place] = {}
        """The copy to read of each object that was located. A delta comes after its base."""
        self._read_ahead: dict[Pack, list[Place]] = {}
        self._held: dict[tuple[str, int], bytes] = {}
        """Still compressed: the frames of small packs, and those with trees or lists of chunks."""
        self._contents: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._cached_bytes = 0

    def read_tables(self, count: int) -> None:
        def read(pack: Pack) -> None:
            try:
                frames, tail = read_table(self._connection, pack)
            except InvalidDataError as error:
                self._problem = self._problem or error
                return
            self.tables[pack] = frames
            if len(tail) == pack.size:
                self._held.update(((pack.name, frame.offset), frame.cut_from(tail)) for frame in frames)
            elif sum(each.frame.stored_size for each in self.listings_in(pack)) <= 2 * len(tail):
                # Next to the table these cost little, and one request then serves every level of folders.
                self._read_ahead[pack] = self.listings_in(pack)

        packs, self._unread = self._unread[:count], self._unread[count:]
        at_once(read, packs)
        copies = self._copies
        for pack in packs:
            for frame in self.tables.get(pack, ()):
                alone = (Place(pack, frame),)
                for item in frame.objects:
                    copies[item.id] = copies[item.id] + alone if item.id in copies else alone

    def listings_in(self, pack: Pack) -> list[Place]:
        """The frames with trees or lists of chunks."""
        return [
            Place(pack, each) for each in self.tables[pack] if each.objects[0].type is not ObjectType.BLOB
        ]

    def duplicated(self) -> list[bytes]:
        return [id for id, copies in self._copies.items() if len(copies) > 1]

    def drop_copies(self, damage: DamagedFrameError) -> None:
        """Those objects, and the deltas that were chosen on top of them, must then be located again."""
        self._problem = self._problem or damage
        for id in damage.ids:
            self._copies[id] = tuple(each for each in self._copies[id] if each.frame is not damage.frame)
        for id, (_, frame) in list(self.chosen.items()):
            is_dropped = frame is damage.frame and id in damage.ids
            if is_dropped or (frame.base is not None and frame.base not in self.chosen):
                del self.chosen[id]
        self._contents.clear()
        self._cached_bytes = 0

    def locate(self, ids: Iterable[bytes]) -> None:
        """Reads tables, newest first and ever more at a time, only until all of `ids` can be read."""
        while ids := [id for id in ids if not self.choose(id)]:
            if not self._unread:
                raise self._problem or InvalidDataError(f"the object {min(ids).hex()} is missing")
            self.read_tables(self._tables_at_once)
            self._tables_at_once *= 2

    def choose(self, id: bytes) -> bool:
        """Takes the shortest chain. A change and its reversal make a circle, so the first copy may not do."""
        if id in self.chosen:
            return True
        reached: dict[bytes, tuple[bytes, Place] | None] = {id: None}
        pending = [id]
        for current in pending:
            for place in sorted(self._copies.get(current, ()), key=lambda each: each.frame.base is not None):
                base = place.frame.base
                if base is None or base in self.chosen or self._is_known(place.kind, base):
                    step: tuple[bytes, Place] | None = current, place
                    while step is not None:
                        self.chosen[step[0]] = step[1]
                        step = reached[step[0]]
                    return True
                if base not in reached:
                    reached[base] = current, place
                    pending.append(base)
        return False

    def _is_known(self, kind: ObjectType, id: bytes) -> bool:
        return self._known is not None and not self._known.lacking(kind, [id])

    def read_one(self, id: bytes) -> tuple[PackedObject, bytes]:
        [[found]] = self.read([id])
        return found

    def read_each_copy(self, id: bytes) -> Iterator[bytes]:
        for (_, frame), stored in self.stored(self._copies[id]):
            base = None if frame.base is None else self.read_one(frame.base)[1]
            yield from (content for _, content in frame.checked(frame.content(stored, base), {id}))

    def read(self, ids: Collection[bytes]) -> Iterator[Arrived]:
        """Yields each object once, in no particular order."""
        self.locate(ids)
        batch, size = set(), 0
        for id in ids:
            batch.add(id)
            if (frame := self.chosen[id].frame).base is not None and (
                size := size + frame.stored_size
            ) > _DELTA_BYTES_AT_ONCE:
                yield from self._read_batch(batch)
                batch, size = set(), 0
        yield from self._read_batch(batch)

    def _read_batch(self, wanted: set[bytes]) -> Iterator[Arrived]:
        """The deltas are fetched first, so that each base can be used and dropped as it streams by."""
        waiting: dict[bytes, list[Place]] = defaultdict(list)
        needed: dict[tuple[str, int], set[bytes]] = defaultdict(set)
        wholes, cached, local = {}, {}, []
        for id in wanted:
            while id not in needed[key := (place := self.chosen[id]).key]:
                needed[key].add(id)
                if key in self._contents:
                    cached[key] = place, self._contents[key]
                    self._contents.move_to_end(key)
                elif (base := place.frame.base) is None:
                    wholes[key] = place
                else:
                    waiting[base].append(place)
                    if self._is_known(place.kind, base):
                        local.append((place.kind, base))
                    else:
                        id = base
        deltas = {
            place.key: stored for place, stored in self.stored(p for on in waiting.values() for p in on)
        }

        def built_on(found: list[tuple[bytes, bytes]]) -> Iterator[Arrived]:
            while found:
                base, base_content = found.pop()
                for place in waiting.pop(base, ()):
                    [arrived] = place.frame.checked(
                        self._unpacked(place, deltas.pop(place.key), base_content)
                    )
                    if arrived[0].id in waiting:
                        found.append((arrived[0].id, arrived[1]))
                    if arrived[0].id in wanted:
                        yield [arrived]

        def taken(place: Place, content: bytes) -> Iterator[Arrived]:
            found = {item.id: (item, own) for item, own in place.frame.checked(content, needed[place.key])}
            if arrived := [each for id, each in found.items() if id in wanted]:
                yield arrived
            yield from built_on([(id, own) for id, (_, own) in found.items() if id in waiting])

        for kind, base in local:
            if self._known is not None and base in waiting:
                yield from built_on([(base, self._known.base(kind, base))])
        for place, content in cached.values():
            yield from taken(place, content)
        for place, stored in self.stored(wholes.values()):
            yield from taken(place, self._unpacked(place, stored))

    def _unpacked(self, place: Place, stored: bytes, base: bytes | None = None) -> bytes:
        content = place.frame.content(stored, base)
        self._cached_bytes += len(content) - len(self._contents.pop(place.key, b""))
        self._contents[place.key] = content
        while self._cached_bytes > _CACHED_BYTES and self._contents:
            self._cached_bytes -= len(self._contents.popitem(last=False)[1])
        return content

    def stored(self, places: Iterable[Place]) -> Iterator[tuple[Place, bytes]]:
        """Each frame as it is in its pack."""
        wanted: dict[tuple[str, int], Place] = {}
        by_pack: dict[Pack, dict[int, Place]] = defaultdict(dict)
        for place in places:
            if place.key in self._held:
                yield place, self._held[place.key]
                continue
            wanted[place.key] = place
            ahead = () if place.kind is ObjectType.BLOB else self._read_ahead.pop(place.pack, ())
            by_pack[place.pack].update((each.frame.offset, each) for each in (place, *ahead))
        groups = (
            group for found in by_pack.values() for group in _neighbours([found[at] for at in sorted(found)])
        )
        for group, part in self._fetched(groups):
            for place in group:
                stored = place.frame.cut_from(part, group[0].frame.offset)
                if place.kind is not ObjectType.BLOB:
                    self._held[place.key] = stored
                if place.key in wanted:
                    yield place, stored
            pause.point("remote.range_read")

    def _fetched(self, groups: Iterable[list[Place]]) -> Iterator[tuple[list[Place], bytes]]:
        def fetch(group: list[Place]) -> tuple[list[Place], bytes]:
            return group, self._connection.read_pack(
                group[0].pack, group[0].frame.offset, group[-1].frame.end
            )

        ready: list[tuple[list[Place], bytes]] = []
        with (
            Work(REQUESTS_AT_ONCE) as network,
            Pipeline[tuple[list[Place], bytes]](network, depth=1) as fetching,
        ):
            for group in groups:
                fetching.put(partial(fetch, group), ready.append)
                while ready:
                    yield ready.pop(0)
        yield from ready


def _neighbours(places: list[Place]) -> list[list[Place]]:
    """Frames of one pack that are best fetched in one request."""
    groups = [places[:1]]
    for earlier, place in pairwise(places):
        frame = place.frame
        if (
            frame.offset - earlier.frame.end > _WIDEST_GAP
            or frame.end - groups[-1][0].frame.offset > _LARGEST_REQUEST
        ):
            groups.append([])
        groups[-1].append(place)
    return groups
