"""The one mechanism behind apply, undo and restore: plan, journal, stage, move, and roll back."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare import text_merge
from snapstore.compare.edits import Edit, State, edited_tree, is_folder
from snapstore.compare.plan import Merge, PathConflict, Plan, make_plan
from snapstore.errors import MachineError, SnapstoreError
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import FileReader, stream_file
from snapstore.folder.write.atomic_writer import AtomicWriter, ChangedMeanwhile
from snapstore.folder.write.folder_target import FolderTarget
from snapstore.folder.write.journal import (
    Journal,
    Purpose,
    delete_journal,
    folder_lock,
    new_journal,
    save_journal,
)
from snapstore.history import log, runs
from snapstore.history.projects import owner_of
from snapstore.history.runs import RunRecord, UndoRecord
from snapstore.objects import trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.ingest import Ingest
from snapstore.objects.transaction import Transaction
from snapstore.operations import staging
from snapstore.operations.interrupted import interruption_error
from snapstore.operations.session import Session
from snapstore.work import Work


@contextmanager
def writing(session: Session, folder: bytes, work: Work, *, dry_run: bool) -> Iterator["FolderTransaction"]:
    """The caller holds the store's lock."""
    objects = session.objects
    with (
        folder_lock(objects.layout, folder, work, exclusive=not dry_run),
        open_root(folder) as root_fd,
        Ingest(objects, work) as ingest,
    ):
        yield FolderTransaction(session, folder, root_fd, None if dry_run else ingest, work)


class FolderTransaction:
    """Without an `ingest`, it can only plan."""

    def __init__(
        self, session: Session, folder: bytes, root_fd: int, ingest: Ingest | None, work: Work
    ) -> None:
        self._session = session
        self._folder = folder
        self._root_fd = root_fd
        self._ingest = ingest
        self._work = work
        self._blobs = BlobReader(session.objects)
        self._target: FolderTarget
        """What the last plan was made against."""

    def plan(self, edits: list[Edit], merge: Merge | None = None) -> Plan:
        self._work.begin("comparing")
        self._target = FolderTarget(
            self._folder, self._root_fd, FileReader(self._root_fd, self._ingest, self._work)
        )
        return make_plan(edits, self._target, merge)

    def merger(self, label: str, *, markers: bool) -> Merge:
        def read_present(path: bytes, _: State) -> bytes:
            return b"".join(stream_file(self._root_fd, path))

        add_blob = self._ingest.add_blob if self._ingest else blob_id
        return text_merge.merger(self._blobs, read_present, add_blob, label, markers=markers)

    def tree_with(self, tree: bytes, states: dict[bytes, State | None]) -> bytes:
        assert self._ingest is not None
        root = self._session.objects.root(tree)
        return edited_tree(self._ingest.read_tree, root, states, self._ingest.add_tree).id

    def tree_keeping(self, tree: bytes, other: bytes, paths: set[bytes]) -> bytes:
        """`tree`, but with what `other` has at `paths`."""
        if not paths:
            return tree
        edits, _ = staging.edits_between(self._session.objects.read_tree, tree, other, allow_protected=True)
        return self.tree_with(tree, {edit.path: edit.new for edit in edits if edit.path in paths})

    def carry_out(
        self, plan: Plan, purpose: Purpose, new_run: RunRecord | None = None
    ) -> PathConflict | None:
        """Writes the last plan made. If the folder gets in the way, rolls back and returns why."""
        assert self._ingest is not None
        pause.point("write.planned")
        journal = new_journal(self._folder, plan.steps, purpose)
        with self._ingest.committing() as transaction:
            if new_run is not None:
                _, new_run.number = runs.reserve_name(transaction, owner_of(journal), new_run.name)
                runs.save_run(transaction, owner_of(journal), new_run)
            elif purpose.run is not None:
                runs.require_not_discarded(runs.load_run(transaction, owner_of(journal), purpose.run))
            save_journal(transaction, journal)
        try:
            self._check_displaced_is_stored(plan)
            pause.point("write.journalled")
            self._writer(journal).carry_out(plan.steps, self._target)
        except BaseException as error:
            self._roll_back(journal, error)
            if isinstance(error, ChangedMeanwhile):
                return PathConflict(error.path, "changed_meanwhile")
            raise
        self.close_journal(journal, whole=True)
        return None

    def plan_recovery(self, journal: Journal, *, forward: bool) -> Plan:
        """From wherever the journal's write stopped. A path that is neither old nor new is a conflict."""
        if self._ingest is not None:
            self._writer(journal).clear_temporaries()
        self._target = FolderTarget(self._folder, self._root_fd, FileReader(self._root_fd, None, self._work))
        edits = []
        for step in journal.steps:
            edit = step if forward else step.reversed()
            # Between a file and a folder there is a moment with neither.
            if is_folder(edit.old) != is_folder(edit.new) and self._target.state(edit.path) is None:
                edit = Edit(edit.path, None, edit.new)
            edits.append(edit)
        return make_plan(edits, self._target)

    def recover(self, journal: Journal, plan: Plan, *, forward: bool) -> PathConflict | None:
        """Carries out what `plan_recovery` gave, leaving its conflicts as they are."""
        writer = self._writer(journal)
        try:
            writer.carry_out(plan.steps, self._target)
        except ChangedMeanwhile as error:
            writer.clear_temporaries()
            return PathConflict(error.path, "changed_meanwhile")
        if forward and plan.conflicts:
            journal = self._without(journal, {conflict.path for conflict in plan.conflicts})
        self.close_journal(journal, whole=forward)
        return None

    def close_journal(self, journal: Journal, *, whole: bool) -> None:
        assert self._ingest is not None
        with self._ingest.committing() as transaction:
            delete_journal(transaction, journal)
            _update_run(transaction, self._ingest.read_tree, journal, whole=whole)

    def _check_displaced_is_stored(self, plan: Plan) -> None:
        """Content that was stored long ago may have rotted, and the user's file would be its last copy."""
        for step in plan.steps:
            if step.old is not None and step.old.kind in trees.BLOB_KINDS:
                for _ in self._blobs.stream(step.old.id):
                    self._work.check_cancelled()

    def _without(self, journal: Journal, paths: set[bytes]) -> Journal:
        purpose, objects = journal.purpose, self._session.objects
        if purpose.action == "apply" and purpose.run is not None and purpose.base_after is not None:
            with objects.database.reading() as transaction:
                before = runs.load_run(transaction, owner_of(journal), purpose.run).base
            purpose = replace(purpose, base_after=self.tree_keeping(purpose.base_after, before, paths))
        return replace(
            journal, steps=[step for step in journal.steps if step.path not in paths], purpose=purpose
        )

    def _roll_back(self, journal: Journal, cause: BaseException) -> None:
        # A cancelled call must still be able to clean up.
        self._work = Work()
        try:
            plan = self.plan_recovery(journal, forward=False)
            if self.recover(journal, plan, forward=False) is None:
                return
        except (OSError, SnapstoreError):
            pass
        stuck = interruption_error(journal)
        reason = "the folder kept changing" if isinstance(cause, ChangedMeanwhile) else str(cause)
        raise MachineError(stuck.kind, f"{stuck.message}, and could not be rolled back: {reason}", stuck.hint)

    def _writer(self, journal: Journal) -> AtomicWriter:
        return AtomicWriter(journal, self._root_fd, self._blobs, self._work)


def _update_run(transaction: Transaction, read: trees.ReadTree, journal: Journal, *, whole: bool) -> None:
    purpose, project = journal.purpose, owner_of(journal)
    if purpose.run is None or purpose.base_after is None:
        return
    run = runs.load_run(transaction, project, purpose.run)
    if whole:
        if purpose.action == "undo" and purpose.steps_left:
            last = transaction.load(runs.undo_key(project, run), UndoRecord)
            assert last is not None
            transaction.save(runs.undo_key(project, run), replace(last, steps=purpose.steps_left))
        elif purpose.action == "undo":
            transaction.delete(runs.undo_key(project, run))
            run.applies -= 1
        elif journal.steps or purpose.base_after != run.base:
            run.applies += 1
            transaction.save(runs.undo_key(project, run), UndoRecord(journal.steps, run.base))
            tree = purpose.result or purpose.base_after
            log.append(transaction, project, "apply", tree, rules=run.rules, labels=run.labels, run=run.name)
        run.base = purpose.base_after
        staging.count_pending(read, run)
        run.delivered = purpose.action == "apply"
        run.settled = run.delivered and (run.pending == 0 or run.between)
    if run.between:
        run.discarded, run.holds_protected = run.applies == 0, False
    runs.save_run(transaction, project, run)
