"""Merges edits into a stored tree, touching no folder."""

from snapstore.compare.edits import Edit, edited_tree
from snapstore.compare.plan import JUST_REPORT, Merge, Plan, Settling, make_plan
from snapstore.compare.tree_target import TreeTarget
from snapstore.objects.ingest import Ingest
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
