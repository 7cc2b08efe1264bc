"""Merges the metadata of exact trees, to go with their merged files."""

import stat
import time
from typing import NamedTuple

from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history.refs import Resolved
from snapstore.objects import exact, paths, trees
from snapstore.objects.exact import SET_ID_BITS, Exact, ExactReader, Metadata, Stat
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.results.writes import ConflictError


class _Side(NamedTuple):
    """One folder of the base, ours or theirs. Both are None where that side lacks the folder."""

    files: TreeEntry | None
    metadata: TreeEntry | None


class _Version(NamedTuple):
    entry: TreeEntry | None
    stat: Stat | None


def wrap_merged(
    reader: ExactReader, ingest: Ingest, sides: list[Resolved], files: TreeEntry, private: PrivatePaths
) -> TreeEntry:
    """`sides` are the base, ours and theirs, and `private` has the bits of those that are ordinary trees."""
    stored = [side.exact.metadata if side.exact else None for side in sides]
    # An ordinary tree has no say in the metadata, so it counts as not having changed any.
    tops = [_Side(side.entry, own or stored[0]) for side, own in zip(sides, stored, strict=True)]
    merged = _Merger(reader, ingest, private).folder(b"", files, tops)
    return exact.wrap(ingest, Exact(files, merged or trees.EMPTY_ROOT))


class _Merger:
    def __init__(self, reader: ExactReader, ingest: Ingest, private: PrivatePaths) -> None:
        self._reader = reader
        self._ingest = ingest
        self._private = private
        self._now = time.time_ns()

    def _entries(self, folder: TreeEntry | None) -> dict[bytes, TreeEntry]:
        return {entry.name: entry for entry in trees.children(self._ingest.read_tree, folder)}

    def folder(self, path: bytes, result: TreeEntry | None, sides: list[_Side]) -> TreeEntry | None:
        """Without `result`, it only checks that nothing is lost with the folder."""
        base, ours, theirs = sides
        for side, other in ((ours, theirs), (theirs, ours)):
            is_whole = _id(side.files) == _id(result) and _id(other.files) in (_id(base.files), _id(result))
            is_described = _id(side.metadata) not in (None, _id(base.metadata)) or _id(result) == _id(
                base.files
            )
            is_newest = _id(other.metadata) in (_id(base.metadata), _id(side.metadata))
            if is_whole and is_newest and (result is None or is_described):
                return side.metadata if result else None
        known = [self._reader.metadata(side.metadata) for side in sides]
        listings, entries = [self._entries(side.files) for side in sides], self._entries(result)
        owns = [_Version(result, each.own) for each in known]
        merged = Metadata(self._stat(path, result, owns) if result else None)
        for name in {name for each in known for name in each.hidden} - entries.keys():
            self._take_hidden(paths.join(path, name), known, merged)
        if result is None and merged.hidden:
            raise _refusal(
                paths.join(path, min(merged.hidden)), "changed on one side, and deleted on the other"
            )
        for name in entries.keys() | {name for listing in listings[1:] for name in listing}:
            entry, versions = entries.get(name), [listing.get(name) for listing in listings]
            inner = paths.join(path, name)
            if entry is not None and entry.kind in trees.BLOB_KINDS:
                stats = (each.stats.get(name) for each in known)
                merged.stats[name] = self._stat(inner, entry, list(map(_Version, versions, stats)))
            if any(map(_as_folder, (entry, *versions))):
                folders, stored = map(_as_folder, versions), (each.below.get(name) for each in known)
                if below := self.folder(inner, _as_folder(entry), list(map(_Side, folders, stored))):
                    merged.below[name] = below
        return merged.store(self._ingest, path) if result else None

    def _take_hidden(self, path: bytes, known: list[Metadata], merged: Metadata) -> None:
        """A repository is taken whole from one side, since a mixture of two would be corrupt."""
        name = paths.split(path)[1]
        base, ours, theirs = (_id(each.hidden.get(name)) for each in known)
        if len({base, ours, theirs}) == 3:
            raise _refusal(path, "changed on both sides")
        side = known[2 if ours == base != theirs else 1]
        if name in side.hidden:
            merged.hidden[name] = side.hidden[name]
            if name in side.stats:
                merged.stats[name] = side.stats[name]
            if name in side.below:
                merged.below[name] = side.below[name]

    def _stat(self, path: bytes, entry: TreeEntry, versions: list[_Version]) -> Stat:
        base, ours, theirs = (each.stat and exact.fitted(each.stat, entry.kind) for each in versions)
        # A side's time and links hold only if its content is the result, and it is not just the base's stat.
        same = [
            found
            for found, version in zip((ours, theirs), versions[1:], strict=True)
            if found and _id(version.entry) == entry.id
            if found != base or _id(versions[0].entry) == entry.id
        ]
        changed = {found.mode for found in (ours, theirs) if found and (not base or found.mode != base.mode)}
        # Of two different modes, only what both allow is safe.
        mode = min(changed) & max(changed) if changed else exact.fitted(base, entry.kind).mode
        if not same and (bits := self._private.bits(path, entry.kind)):
            mode &= stat.S_IFMT(mode) | bits
        if not same:
            return Stat(mode if entry.kind is Kind.DIRECTORY else mode & ~SET_ID_BITS, self._now)
        chosen = next((found for found in same if found != base), same[0])
        return Stat(mode, chosen.mtime_ns, chosen.link)


def _id(entry: TreeEntry | None) -> bytes | None:
    return None if entry is None else entry.id


def _as_folder(entry: TreeEntry | None) -> TreeEntry | None:
    return entry if entry is not None and entry.kind is Kind.DIRECTORY else None


def _refusal(path: bytes, problem: str) -> ConflictError:
    message = f"{paths.printable(path)} was {problem}, and cannot be merged; nothing was stored"
    return ConflictError("conflict", message, "check out both trees, and merge them with Git")
