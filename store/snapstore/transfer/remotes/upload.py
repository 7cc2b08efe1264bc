"""Sends a tree to a remote: packs and their indexes first, and then the record that makes it whole."""

from contextlib import suppress
from functools import partial

from snapstore import pause
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import TreeEntry
from snapstore.transfer import outgoing_packs
from snapstore.transfer.outgoing_packs import MissingObjects
from snapstore.transfer.remotes.remote import Remote
from snapstore.transfer.validate import ForeignFrame, InvalidDataError
from snapstore.work import Pipeline, Work

REQUESTS_AT_ONCE = 6

_MOST_BASES_COMPARED = 8
# Past this, a tree's record would be long and a first pull slow, so the push starts a new line of packs.
_MOST_PACKS_INHERITED = 2000
_WORTH_READING_INDEXES = 8 << 20
_MOST_INDEXES_READ = 100


def push(
    remote: Remote, objects: ObjectStore, root: TreeEntry, likely_bases: list[bytes], work: Work
) -> None:
    """Uploads what the remote lacks. `likely_bases` are trees that it had at the last push or pull."""
    if remote.packs_of(root.id) is not None:
        return
    work.begin("comparing")
    base = _best_base(remote, objects, root, likely_bases, work) or _best_base(
        remote, objects, root, _nearest_in_size(objects, root, remote.trees()), work
    )
    missing, inherited = base or (outgoing_packs.missing_objects(objects, root, None, work), [])
    found: list[str] = []
    with Work(REQUESTS_AT_ONCE) as network:
        if base is None or missing.size > _WORTH_READING_INDEXES:
            missing, found = _without_what_is_there(remote, missing, network)
        work.begin("sending", len(missing.blobs))
        sent: list[str] = []
        with Pipeline[str](network, depth=1) as sending:
            for frames, ending in outgoing_packs.packed(objects, missing, work):
                sending.put(partial(remote.put_pack, frames, ending), sent.append)
    pause.point("push.packs_sent")
    remote.put_tree(root.id, list(dict.fromkeys([*reversed(sent), *found, *inherited])))


def _nearest_in_size(objects: ObjectStore, root: TreeEntry, ids: list[bytes]) -> list[bytes]:
    stored = (objects.root(id) for id in ids if objects.has_tree(id))
    return [tree.id for tree in sorted(stored, key=lambda tree: abs(tree.size - root.size))]


def _best_base(
    remote: Remote, objects: ObjectStore, root: TreeEntry, ids: list[bytes], work: Work
) -> tuple[MissingObjects, list[str]] | None:
    """What the best of these trees lacks of `root`, and its own packs."""
    stored = list(filter(objects.has_tree, dict.fromkeys(ids)))[:_MOST_BASES_COMPARED]
    missing_from = {
        id: outgoing_packs.missing_objects(objects, root, objects.root(id), work) for id in stored
    }
    for id in sorted(missing_from, key=lambda id: (missing_from[id].size, len(missing_from[id].trees))):
        packs = remote.packs_of(id)
        if packs is not None and len(packs) <= _MOST_PACKS_INHERITED:
            return missing_from[id], packs
    return None


def _without_what_is_there(
    remote: Remote, missing: MissingObjects, network: Work
) -> tuple[MissingObjects, list[str]]:
    """Drops the objects that the remote's indexes already list. Also returns the packs that hold them."""
    wanted = {*missing.blobs, *missing.chunk_lists, *missing.trees}
    present: set[bytes] = set()
    used: list[str] = []
    budget = max(1 << 20, missing.size // 4)

    def read(pack: str) -> list[ForeignFrame]:
        with suppress(InvalidDataError):
            return remote.index(pack)
        return []

    def note(pack: str, frames: list[ForeignFrame]) -> None:
        if held := wanted.intersection(item.id for frame in frames for item in frame.objects) - present:
            present.update(held)
            used.append(pack)

    with Pipeline[list[ForeignFrame]](network, depth=1) as reading:
        largest_first = sorted(remote.index_sizes().items(), key=lambda item: item[1], reverse=True)
        # One request more for each pack that would otherwise be sent is a small price.
        most_read = _MOST_INDEXES_READ + missing.size // outgoing_packs.PACK_TARGET // 4
        for pack, size in largest_first[:most_read]:
            if size <= budget:
                budget -= size
                reading.put(partial(read, pack), partial(note, pack))
    return missing.without(present), used
