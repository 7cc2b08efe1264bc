"""`gc` of a remote: it repacks, commits a new epoch, and only then deletes."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from snapstore import pause
from snapstore.transfer.foreign_packs import InvalidDataError
from snapstore.transfer.remotes import format_1, upload
from snapstore.transfer.remotes.catalog import Catalog
from snapstore.transfer.remotes.connection import CATALOG, PACKS
from snapstore.transfer.remotes.duplicates import choose_undamaged_copies
from snapstore.transfer.remotes.live_objects import LiveObjects
from snapstore.transfer.remotes.new_epoch import NewEpoch
from snapstore.transfer.remotes.records import Pack
from snapstore.transfer.remotes.repack import Repacking
from snapstore.transfer.remotes.storage import UNFINISHED
from snapstore.work import Work

_MOST_ROUNDS = 4


class Collection(NamedTuple):
    deleted: dict[str, int]
    """The size of each pack, by name."""
    written: dict[str, int]
    kept: dict[str, int]
    waiting_bytes: int
    is_complete: bool


def collect(catalog: Catalog, grace_ns: int, dry_run: bool, work: Work) -> Collection:
    deleted: dict[str, int] = {}
    written: dict[str, int] = {}
    last = Collection({}, {}, {}, 0, False)
    for _ in range(_MOST_ROUNDS):
        if dry_run:
            catalog.load_whole()
        else:
            catalog.load_to_write(work)
            catalog.absorb_format_1(work)
        try:
            last = _Round(catalog, grace_ns, written.keys(), work).carry_out(dry_run)
        except InvalidDataError:
            if not catalog.has_moved_packs():
                raise
            continue
        deleted |= last.deleted
        written |= last.written
        if last.is_complete:
            break
    return last._replace(deleted=deleted, written=written)


class _Round:
    def __init__(self, catalog: Catalog, grace_ns: int, own: Set[str], work: Work) -> None:
        """`own` are the packs that earlier rounds wrote. No push is waiting to commit those."""
        self._catalog, self._connection, self._work = catalog, catalog.connection, work
        self._start = start = catalog.history
        listed = self._connection.list(PACKS)
        self._sizes = {name: found.size for name, found in listed.items()}
        unfinished = listed.keys() - start.packs.keys() - start.condemned - own
        large = [name for name in unfinished if grace_ns and not upload.is_small(listed[name].size)]
        now = self._connection.now_ns() if large else 0
        self._spared = {name for name in large if now - listed[name].time_ns < grace_ns}
        live = LiveObjects(self._connection, start, work)
        choose_undamaged_copies(live.reader, work)
        live.add(start.trees())
        self._repacking = Repacking(live)
        pause.point("remote_gc.planned")

    def carry_out(self, dry_run: bool) -> Collection:
        repacking, connection = self._repacking, self._connection
        if dry_run:
            kept, size = _sizes(repacking.kept), repacking.estimated_bytes()
            deleted = {name: self._sizes[name] for name in self._sizes.keys() - kept.keys() - self._spared}
            new = {"": size} if size else {}
            return Collection(deleted, new, kept | new, self._waiting(kept), True)
        repacking.write(connection, self._work)
        pause.point("remote_gc.repacked")
        written = _sizes(repacking.written)
        self._sizes |= written
        holdings = repacking.holdings(list(self._start.trees()))
        epoch = NewEpoch(self._catalog, holdings, self._sizes.keys() - self._spared)
        if not epoch.commit(self._work):
            return Collection({}, written, {}, 0, False)
        self._work.begin("deleting")
        connection.delete(PACKS, epoch.history.condemned)
        connection.delete(CATALOG, epoch.old_segments)
        for folder in (format_1.INDEXES, UNFINISHED):
            connection.delete(folder, connection.list(folder))
        connection.delete(PACKS, connection.list(PACKS, format_1.UNFINISHED_PACK))
        kept = _sizes(epoch.history.packs.values())
        # A pack that came and went since the listing has freed nothing.
        deleted = {name: self._sizes[name] for name in epoch.history.condemned & self._sizes.keys()}
        tainted = self._start.packs.keys() - _sizes(repacking.clean).keys()
        return Collection(deleted, written, kept, self._waiting(kept | deleted), tainted.isdisjoint(kept))

    def _waiting(self, accounted: dict[str, int]) -> int:
        return sum(self._sizes[name] for name in self._spared - accounted.keys())


def _sizes(packs: Iterable[Pack]) -> dict[str, int]:
    return {pack.name: pack.size for pack in packs}
