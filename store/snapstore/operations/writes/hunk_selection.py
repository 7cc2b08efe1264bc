"""Narrows an apply to the hunks that the user has chosen."""

from collections.abc import Iterable

from snapstore.compare import selection
from snapstore.compare.edits import Edit, State
from snapstore.compare.plan import Plan
from snapstore.compare.renames import with_renames
from snapstore.errors import InputError
from snapstore.objects.ingest import Ingest
from snapstore.objects.paths import printable
from snapstore.results.diff import Diff
from snapstore.results.writes import ConflictError
from snapstore.session import Session
from snapstore.work import Work


def chosen_states(
    session: Session, diff: Diff, result: bytes, ids: Iterable[str], work: Work
) -> dict[bytes, State | None]:
    """The state that each path gets from the hunks of `diff` that `ids` name."""
    wanted = {id.strip().lower() for id in ([ids] if isinstance(ids, str) else ids)}
    pairs = [change._pair for change in diff]
    # The planner and the writer read a partly changed file from the store, as they do any other.
    with Ingest(session.objects, work) as ingest:
        states, unknown = selection.select(result, pairs, wanted, ingest.add_blob)
        if unknown:
            moved = selection.select(result, with_renames(pairs), unknown, ingest.add_blob)
            states, unknown = states | moved.states, moved.unknown
        if unknown:
            message = f"the hunk {min(unknown)[:60]} is not among the staged changes; nothing was applied"
            cause = "it belongs to another result, or an apply has changed that part of the file"
            raise ConflictError("unexpected_result", message, cause, "list the hunks again")
        ingest.commit()
    return states


def refuse_partial_overwrite(plan: Plan, chosen: list[Edit], whole: list[Edit]) -> None:
    """`theirs` replaces a file, and so would drop the user's edits even where no hunk was chosen."""
    partial = {edit.path for edit in set(chosen) - set(whole) if edit.new}
    for path, _ in plan.resolved:
        if plan.moved_to.get(path, path) in partial:
            message = f"`theirs` takes a whole file, and only some hunks of {printable(path)} are chosen"
            raise InputError("usage", message, "choose all of them, or merge")
