"""Finds the files that some edits move."""

from collections.abc import Callable
from functools import cache

from snapstore.compare.edits import Edit, State
from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.renames import with_renames
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import BLOB_KINDS, TreeEntry


def move_finder(edits: list[Edit], blobs: BlobReader) -> Callable[[bytes], bytes | None]:
    """Tells where a deleted file has gone. It compares contents only when it is first asked."""

    def side(path: bytes, state: State | None) -> Side | None:
        if state is None or state.kind is None or state.kind not in BLOB_KINDS:
            return None
        entry = TreeEntry(paths.split(path)[1], state.kind, state.id, state.size)
        return Side(path, entry, lambda *_: blobs.stream(entry.id))

    @cache
    def moves() -> dict[bytes, bytes]:
        sides = ((side(edit.path, edit.old), side(edit.path, edit.new)) for edit in edits)
        changed = [FilePair(old, new) for old, new in sides if old or new]
        found = _renames(changed)
        deleted = [pair for pair in changed if pair.new is None and pair.path not in found]
        # A file can also be moved over another.
        replaced = [FilePair(None, pair.new) for pair in changed if deleted and pair.old and pair.new]
        # An empty file has no content to be known by, so it goes where its neighbours go.
        folders = {paths.split(old)[0]: paths.split(new)[0] for old, new in found.items()}
        added = {pair.path for pair in changed if pair.old is None}
        for pair in deleted:
            folder, name = paths.split(pair.path)
            if folder in folders and (path := paths.join(folders[folder], name)) in added:
                found[pair.path] = path
        return found | _renames(deleted + replaced)

    return lambda path: moves().get(path)


def _renames(changed: list[FilePair]) -> dict[bytes, bytes]:
    renamed = (pair for pair in with_renames(changed) if pair.old and pair.new)
    return {pair.old.path: pair.path for pair in renamed if pair.old and pair.old.path != pair.path}
