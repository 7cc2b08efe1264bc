"""Narrows an apply to the hunks that the user has chosen."""

from collections.abc import Iterable, Iterator

from snapstore.compare import selection
from snapstore.compare.edits import Edit
from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.renames import with_renames
from snapstore.compare.skipped import SkippedPath
from snapstore.compare.tree_diff import PathFilter, differences
from snapstore.errors import Hint
from snapstore.objects.ingest import Ingest
from snapstore.operations import sources
from snapstore.results.writes import ConflictError
from snapstore.session import Session
from snapstore.work import Work


def changed_pairs(session: Session, base: bytes, result: bytes, only: PathFilter) -> Iterator[FilePair]:
    old, new = (sources.stored_view(session, session.objects.root(tree)) for tree in (base, result))
    for item in differences(old.read_tree, old.root, new.read_tree, new.root, only):
        if item.is_change:
            sides = ((item.old, old), (item.new, new))
            yield FilePair(*(Side(item.path, entry, view.open) if entry else None for entry, view in sides))


def narrowed(
    session: Session,
    pairs: list[FilePair],
    result: bytes,
    ids: Iterable[str],
    offered: tuple[list[Edit], list[SkippedPath]],
    work: Work,
) -> tuple[list[Edit], list[SkippedPath]]:
    """`offered` is what a whole apply would take, and what it would skip."""
    wanted = {id.strip().lower() for id in ([ids] if isinstance(ids, str) else ids)}
    # The planner and the writer read a partly changed file from the store, as they do any other.
    with Ingest(session.objects, work) as ingest:
        states, unknown = selection.select(result, pairs, wanted, ingest.add_blob)
        if unknown:
            moved = selection.select(result, with_renames(pairs), unknown, ingest.add_blob)
            states, unknown = states | moved.states, moved.unknown
        if unknown:
            message = f"the hunk {min(unknown)[:60]} is not among the staged changes; nothing was applied"
            cause = "it has been applied, or is of another result"
            hint = Hint(
                f"{cause}; list the hunks again", f"{cause}; `snap diff --json --hunks` lists the hunks"
            )
            raise ConflictError("unexpected_result", message, hint)
        ingest.commit()
    edits, skipped = offered
    return selection.chosen_edits(edits, states), [item for item in skipped if item.path in states]
