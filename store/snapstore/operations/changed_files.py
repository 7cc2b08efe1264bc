"""The files that differ between two stored trees, and which of them have moved."""

from collections.abc import Callable, Iterator
from functools import cache

from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.renames import with_renames
from snapstore.compare.tree_diff import EVERYTHING, PathFilter, differences
from snapstore.operations import sources
from snapstore.session import Session


def pairs(session: Session, base: bytes, result: bytes, only: PathFilter) -> Iterator[FilePair]:
    old, new = (sources.stored_view(session, session.objects.root(tree)) for tree in (base, result))
    for item in differences(old.read_tree, old.root, new.read_tree, new.root, only):
        if item.is_change:
            sides = ((item.old, old), (item.new, new))
            yield FilePair(*(Side(item.path, entry, view.open) if entry else None for entry, view in sides))


def move_finder(
    session: Session, base: bytes, result: bytes, only: PathFilter = EVERYTHING
) -> Callable[[bytes], bytes | None]:
    """Tells where a deleted file has gone. It compares contents only when it is first asked."""

    @cache
    def moves() -> dict[bytes, bytes]:
        changed = list(pairs(session, base, result, only))
        found = _renames(changed)
        deleted = [pair for pair in changed if pair.new is None and pair.path not in found]
        # A file can also be moved over another.
        replaced = [FilePair(None, pair.new) for pair in changed if deleted and pair.old and pair.new]
        return found | _renames(deleted + replaced)

    return lambda path: moves().get(path)


def _renames(changed: list[FilePair]) -> dict[bytes, bytes]:
    renamed = (pair for pair in with_renames(changed) if pair.old and pair.new)
    return {pair.old.path: pair.path for pair in renamed if pair.old and pair.old.path != pair.path}
