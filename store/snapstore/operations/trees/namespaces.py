"""Adds trees to a namespace, merges them, and deletes the namespace."""

from snapstore import operations
from snapstore.compare import line_merge, tree_merge
from snapstore.compare.edits import all_edits
from snapstore.compare.plan import Plan, Settling
from snapstore.compare.renames import move_finder
from snapstore.compare.skipped import SkippedPath, left_out
from snapstore.folder import permissions
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.permissions import Notes
from snapstore.folder.scan.exact_scanner import scan_exactly
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import refs
from snapstore.history.refs import Resolved
from snapstore.objects import keys, record_upkeep, reserve, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import ExactReader
from snapstore.operations.exchange import import_tree
from snapstore.operations.exchange.descriptions import Arrival
from snapstore.operations.snapshots import sources
from snapstore.operations.snapshots.snapshot import Annotation
from snapstore.operations.trees.draft import Draft
from snapstore.operations.trees.exact_merge import wrap_merged
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session, StrPath, canonical
from snapstore.work import Work


def private_of(session: Session, tree: Resolved) -> Notes:
    """The private paths that the tree's own history has noted. A namespace searches no other history."""
    is_by_id = session.project is None and tree.exact is None
    if is_by_id or (session.project and not session.project.is_namespace):
        return dict(operations.private_bits.private_notes(session, tree))
    notes = session.load_notes(refs.rules_of(session.objects, session.project, tree))
    return permissions.notes_below(notes.private if notes else tree.private, tree.sub_path)


def store_notes(session: Session, private: Notes, work: Work) -> bytes | None:
    """For a tag on a tree that has no notes of its own, such as a folder of another."""
    if not private:
        return None
    with session.ingest(work) as ingest:
        notes = import_tree.add_notes(ingest, private)
        with ingest.committing():
            return notes


def import_folder(
    session: Session, folder: StrPath, annotation: Annotation, work: Work
) -> tuple[int, tuple[SkippedPath, ...]]:
    """Returns the new entry's number, and what was left out."""
    request = ScanRequest(canonical(folder), RuleOptions(no_ignore=True))
    with session.read_lock(request.root, work), session.recording(request, work) as recording:
        found = recording.scan
        sources.refuse_incomplete(folder, skipped := left_out(found.skipped))
        with recording.committing():
            pass
        project = session.require_project()
        return import_tree.commit(
            project, recording.ingest, found.root.id, annotation, Arrival(found.private)
        ), skipped


def import_exactly(
    session: Session, folder: StrPath, annotation: Annotation, work: Work
) -> tuple[int, tuple[SkippedPath, ...]]:
    with session.read_lock(root := canonical(folder), work), session.ingest(work) as ingest:
        found = scan_exactly(root, work, session.objects, ingest, rehash=False)
        sources.refuse_incomplete(folder, skipped := tuple(found.skipped))
        with ingest.committing() as transaction:
            found.cache.save(transaction)
        return import_tree.commit(
            session.require_project(), ingest, found.root.id, annotation, Arrival()
        ), skipped


def add(session: Session, tree: Resolved, private: Notes, annotation: Annotation, work: Work) -> int:
    sources.require_stored(session, tree)
    root = sources.root_of(session, tree, work)
    with session.ingest(work) as ingest:
        return import_tree.commit(session.require_project(), ingest, root.id, annotation, Arrival(private))


def commit(session: Session, start: Resolved | None, draft: Draft, annotation: Annotation, work: Work) -> int:
    if start is not None:
        sources.require_stored(session, start)
    with session.ingest(work) as ingest:
        root = draft.store(ingest)
        return import_tree.commit(
            session.require_project(), ingest, root.id, annotation, Arrival(draft.private)
        )


def merge(
    session: Session,
    sides: list[Resolved],
    private: Notes,
    annotation: Annotation,
    work: Work,
    *,
    markers: bool,
    must_be_clean: bool,
) -> tuple[int, Plan]:
    """`sides` are the base, ours and theirs. The result is what an apply would make of our folder."""
    for side in sides:
        sources.require_stored(session, side)
    objects, (base, ours, theirs) = session.objects, (side.entry for side in sides)
    edits, blobs = all_edits(objects.read_tree, base.id, theirs.id), BlobReader(objects)
    with session.ingest(work) as ingest:
        ingest.follow(ours.id if sides[1].sub_path else sides[1].whole_id)
        merger = line_merge.merger(blobs, ingest.add_blob, "theirs", markers=markers)
        tree, plan = tree_merge.merged(ingest, ours, edits, merger, Settling(None, move_finder(edits, blobs)))
        if must_be_clean and plan.conflicts:
            raise _not_clean(plan)
        if sides[1].exact or sides[2].exact:
            files, reader = trees.root_entry(ingest.read_tree, tree), ExactReader(objects)
            tree, private = wrap_merged(reader, ingest, sides, files, PrivatePaths(private)).id, {}
        return import_tree.commit(session.require_project(), ingest, tree, annotation, Arrival(private)), plan


def _not_clean(plan: Plan) -> ConflictError:
    conflicts = operations.write_plans.conflicts_of(plan.conflicts, plan.moved_to)
    message = (
        f"the two sides conflict at {len(conflicts):,} path{'s' * (len(conflicts) > 1)}; nothing was logged"
    )
    remedy = "without `must_be_clean`, a merge logs all that does not conflict"
    return ConflictError("conflict", message, remedy, outcome=Applied(None, None, (), (), conflicts, ()))


def delete(session: Session) -> None:
    """In one transaction, so that a write beside it either goes too or begins the namespace anew."""
    objects, key = session.objects, session.require_project().key
    with reserve.available(objects.layout):
        with objects.database.writing() as transaction:
            kinds = (keys.LOG, keys.TAG, keys.EXCHANGED, keys.PROJECT)
            for each in [each for kind in kinds for each in transaction.keys(kind + key)]:
                transaction.delete(each)
        record_upkeep.compact(objects)
