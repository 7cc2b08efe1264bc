"""Merges a run's staged work into a new scan of the project, for a follow-up and for tasks alike."""

from snapstore.compare import line_merge, tree_merge, waypoints
from snapstore.compare.edits import all_edits
from snapstore.compare.plan import Plan, Settling
from snapstore.compare.renames import move_finder
from snapstore.compare.tree_diff import EVERYTHING
from snapstore.compare.tree_target import TreeTarget
from snapstore.history.run_history import RunHistory
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import TreeEntry
from snapstore.operations.writes.write_plans import outcome_of
from snapstore.remedies import Remedy
from snapstore.results.writes import ConflictError
from snapstore.session import Session
from snapstore.work import Work


def onto(
    session: Session, run: RunHistory, present: TreeEntry, work: Work, *, merge: bool, markers: bool = False
) -> tuple[bytes, Plan]:
    """Stores the merged tree, which lacks the run's changes where the plan has a conflict."""
    objects, latest, base = session.objects, run.latest, session.base_of(run)
    taken_back, via = run.base(objects.read_tree).inherited(EVERYTHING)
    edits = all_edits(objects.read_tree, base, latest.tree)
    edits += [edit for edit in taken_back if edit.path in via]
    edits = waypoints.from_nearest(edits, via, TreeTarget(objects.read_tree, present))
    with Ingest(objects, work, latest.tree) as ingest:
        blobs = BlobReader(objects)
        merger = line_merge.merger(blobs, ingest.add_blob, f"run {run.name}", via, markers=markers)
        settling = Settling(None, move_finder(edits, blobs))
        merged = tree_merge.merged(ingest, present, edits, merger if merge else None, settling)
        ingest.commit()
    return merged


def refusal(run: RunHistory, plan: Plan, message: str, *remedies: Remedy | str) -> ConflictError:
    unmarked = [conflict for conflict in plan.conflicts if conflict.reason != "marked"]
    outcome = outcome_of(Plan(conflicts=unmarked, moved_to=plan.moved_to), run.name, run.latest.tree)
    return ConflictError("conflict", message, *remedies, outcome=outcome)
