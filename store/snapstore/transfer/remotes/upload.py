"""Sends the packs that a remote lacks of a tree. They count only once the caller has committed them."""

from contextlib import suppress
from functools import partial

from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import TreeEntry
from snapstore.transfer import outgoing_packs, pack_writer
from snapstore.transfer.foreign_packs import ForeignFrame, InvalidDataError
from snapstore.transfer.outgoing_packs import MissingObjects
from snapstore.transfer.remotes.connection import PACKS, REQUESTS_AT_ONCE, Connection
from snapstore.transfer.remotes.pack_reader import read_table
from snapstore.transfer.remotes.records import History, Holding, Pack
from snapstore.work import Pipeline, Work

_MOST_BASES_COMPARED = 8
# Past this, a first pull would be slow, so the push starts a new line of packs.
_MOST_PACKS_INHERITED = 2000
_WORTH_READING_TABLES = 8 << 20
_MOST_TABLES_READ = 100
_USUAL_BYTES_FOR_ONE_OF_TABLE = 64


def is_small(pack_size: int) -> bool:
    """`gc` merges such packs, and deletes them at once if no push has committed them."""
    return pack_size < pack_writer.PACK_TARGET // 4


def send(
    connection: Connection,
    history: History,
    objects: ObjectStore,
    root: TreeEntry,
    likely_bases: list[bytes],
    work: Work,
) -> Holding:
    work.begin("comparing")
    best = partial(_best_base, history, objects, root, work)
    base, missing = (
        best(likely_bases)
        or best(_nearest_in_size(objects, root, list(history.holdings)))
        or (None, outgoing_packs.missing_objects(objects, root, None, work))
    )
    found: list[Pack] = []
    sent: list[Pack] = []
    with Work(REQUESTS_AT_ONCE) as network:
        if base is None or missing.size > _WORTH_READING_TABLES:
            missing, found = _without_what_is_there(connection, history, missing, network)
        work.begin("sending", len(missing.blobs))
        with Pipeline[Pack](network, depth=1) as sending:
            for pack in outgoing_packs.packed(objects, missing, work):
                sending.put(partial(connection.put_pack, pack.content), sent.append)
    return Holding([root.id], [*reversed(sent), *found], base)


def _nearest_in_size(objects: ObjectStore, root: TreeEntry, ids: list[bytes]) -> list[bytes]:
    stored = (objects.root(id) for id in reversed(ids) if objects.has_tree(id))
    return [tree.id for tree in sorted(stored, key=lambda tree: abs(tree.size - root.size))]


def _best_base(
    history: History, objects: ObjectStore, root: TreeEntry, work: Work, ids: list[bytes]
) -> tuple[bytes, MissingObjects] | None:
    """The best of these trees that both sides have, and what it lacks of `root`."""
    shared = [id for id in dict.fromkeys(ids) if id in history.holdings and objects.has_tree(id)]
    most = _MOST_PACKS_INHERITED + 2 * root.size // pack_writer.PACK_TARGET
    usable = [id for id in shared[:_MOST_BASES_COMPARED] if len(history.packs_of(id)) <= most]
    found = ((id, outgoing_packs.missing_objects(objects, root, objects.root(id), work)) for id in usable)
    return min(found, key=lambda each: (each[1].size, len(each[1].trees)), default=None)


def _without_what_is_there(
    connection: Connection, history: History, missing: MissingObjects, network: Work
) -> tuple[MissingObjects, list[Pack]]:
    """Drops the objects of which the remote has whole copies. Also returns the packs that hold those."""
    wanted = {*missing.blobs, *missing.chunk_lists, *missing.trees}
    present: set[bytes] = set()
    used: list[Pack] = []
    budget = max(1 << 20, missing.size // 4)

    def read(pack: Pack) -> list[ForeignFrame]:
        with suppress(InvalidDataError):
            if (frames := read_table(connection, pack)[0]) and frames[-1].end < pack.size:
                return frames
        return []

    def note(pack: Pack, frames: list[ForeignFrame]) -> None:
        whole = (item.id for frame in frames if frame.base is None for item in frame.objects)
        if held := wanted.intersection(whole) - present:
            present.update(held)
            used.append(Pack(pack.name, pack.size, pack.size - frames[-1].end))

    usable = [
        (name in history.packs, -size, history.packs.get(name) or Pack(name, size))
        for name, (size, _) in connection.list(PACKS).items()
        if name not in history.condemned and (name in history.packs or not is_small(size))
    ]
    # One request more for each pack that would otherwise be sent is a small price.
    most_read = _MOST_TABLES_READ + missing.size // pack_writer.PACK_TARGET
    with Pipeline[list[ForeignFrame]](network, depth=1) as reading:
        # Those of unfinished pushes come first, since this may be the rest of one.
        for *_, pack in sorted(usable, key=lambda each: each[:2])[:most_read]:
            if (cost := pack.ending_size or pack.size // _USUAL_BYTES_FOR_ONE_OF_TABLE) <= budget:
                budget -= cost
                reading.put(partial(read, pack), partial(note, pack))
    return missing.without(present), used
