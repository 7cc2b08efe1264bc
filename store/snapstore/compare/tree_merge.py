"""Merges edits into a stored tree, touching no folder."""

from snapstore.compare import text_merge
from snapstore.compare.edits import Edit, State, edited_tree
from snapstore.compare.plan import JUST_REPORT, Merge, Plan, Settling, make_plan
from snapstore.compare.tree_target import TreeTarget
from snapstore.compare.waypoints import Waypoints
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import TreeEntry


def merged(
    ingest: Ingest,
    onto: TreeEntry,
    edits: list[Edit],
    merge: Merge | None = None,
    settling: Settling = JUST_REPORT,
) -> tuple[bytes, Plan]:
    """The id of the tree with every edit that does not conflict."""
    plan = make_plan(edits, TreeTarget(ingest.read_tree, onto), merge, settling)
    states = {step.path: step.new for step in plan.steps}
    return edited_tree(ingest.read_tree, onto, states, ingest.add_tree).id, plan


def line_merger(
    objects: ObjectStore, ingest: Ingest, label: str, *, markers: bool, waypoints: Waypoints | None = None
) -> Merge:
    blobs = BlobReader(objects)

    def read(_: bytes, state: State) -> bytes:
        return blobs.read(state.id)

    return text_merge.merger(blobs, read, ingest.add_blob, label, markers=markers, waypoints=waypoints)
