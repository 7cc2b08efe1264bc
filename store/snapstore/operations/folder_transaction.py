"""The one mechanism behind apply, undo and restore: plan, journal, stage, move, and roll back."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare import text_merge
from snapstore.compare.edits import Edit, State, all_edits, edited_tree, is_folder
from snapstore.compare.plan import Merge, PathConflict, Plan, Settling, make_plan
from snapstore.errors import MachineError, SnapstoreError, hint_of
from snapstore.folder import kernels
from snapstore.folder.ignore import repositories
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import FileReader, stream_file
from snapstore.folder.write.atomic_writer import AtomicWriter, ChangedMeanwhile
from snapstore.folder.write.bulk_writer import cannot_hold
from snapstore.folder.write.folder_target import FolderTarget
from snapstore.folder.write.journal import (
    Journal,
    Purpose,
    delete_journal,
    folder_lock,
    interruption_error,
    new_journal,
    save_journal,
)
from snapstore.folder.write.private_paths import PrivatePaths, keeping_private
from snapstore.history import log, runs, transitions
from snapstore.history.projects import ProjectRef, owner_of
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.ingest import Ingest
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import Kind
from snapstore.session import Session
from snapstore.work import Work

# Only the file system knows whether it takes a longer name: some count characters, not bytes.
_LONGEST_PORTABLE_NAME = 255


@contextmanager
def writing(session: Session, folder: bytes, work: Work, *, dry_run: bool) -> Iterator["FolderTransaction"]:
    """The caller holds the store's lock."""
    objects = session.objects
    with (
        folder_lock(objects, folder, work, exclusive=not dry_run),
        open_root(folder) as root_fd,
        Ingest(objects, work) as ingest,
    ):
        yield FolderTransaction(session, folder, root_fd, None if dry_run else ingest, work)


class FolderTransaction:
    """Plans and writes changes to one folder. Without an `ingest`, as in a dry run, it can only plan."""

    def __init__(
        self, session: Session, folder: bytes, root_fd: int, ingest: Ingest | None, work: Work
    ) -> None:
        self._session = session
        self.folder = folder
        self._root_fd = root_fd
        self._ingest = ingest
        self.work = work
        self._blobs = BlobReader(session.objects)
        self._target: FolderTarget
        """What the last plan was made against."""

    def plan(
        self,
        edits: list[Edit],
        merge: Merge | None = None,
        private: PrivatePaths | None = None,
        *,
        tighten: bool = False,
        settling: Settling | None = None,
    ) -> Plan:
        """New paths get the bits that `private` has for them. With `tighten`, edited files get them too."""
        self.work.begin("comparing")
        self._target = FolderTarget(
            self.folder, self._root_fd, FileReader(self._root_fd, self._ingest, self.work)
        )
        plan = make_plan(edits, self._target, merge, settling or Settling())
        steps = keeping_private(plan.steps, private or PrivatePaths(), tighten=tighten)
        if steps != plan.steps and self._target.keeps_modes:
            plan.steps = steps
        return plan

    def warnings(
        self, plan: Plan, project: ProjectRef, notes: TreeNotes | None = None, recorded: str = ""
    ) -> tuple[str, ...]:
        """What may surprise the user about the last plan. `recorded` says when `notes` were taken."""
        found = []
        if os.path.commonpath([self.folder, project.folder]) != self.folder:
            found.append(f"these changes are to the folder {os.fsdecode(self.folder)}")
        then, now = notes and notes.branch, repositories.branch_of(self.folder)
        if plan.steps and then and now and then != now:
            found.append(f"the project is on {_branch(now)} now, but was on {_branch(then)} {recorded}")
        found += [
            f"{os.fsdecode(log_path)} is left as it is, and SQLite will replay it into {os.fsdecode(path)};"
            " close the database and move that file aside first"
            for path, log_path in self._database_logs(plan)
        ]
        return tuple(found)

    def _database_logs(self, plan: Plan) -> Iterator[tuple[bytes, bytes]]:
        """Each written file that has a write-ahead log or a journal beside it which is not written."""
        written = {step.path for step in plan.steps}
        for step in plan.steps:
            folder, name = paths.split(step.path)
            for suffix in (b"-wal", b"-journal"):
                log_path = step.path + suffix
                is_left = name + suffix in self._target.names_in(folder) and log_path not in written
                if (
                    is_left
                    and not step.involves(Kind.DIRECTORY)
                    and os.path.isfile(os.path.join(self.folder, log_path))
                ):
                    yield step.path, log_path

    def merger(self, label: str, *, markers: bool) -> Merge:
        def read_present(path: bytes, _: State) -> bytes:
            return b"".join(stream_file(self._root_fd, path))

        add_blob = self._ingest.add_blob if self._ingest else blob_id
        return text_merge.merger(self._blobs, read_present, add_blob, label, markers=markers)

    def tree_with(self, tree: bytes, states: dict[bytes, State | None]) -> bytes:
        assert self._ingest is not None
        root = self._session.objects.root(tree)
        self._ingest.follow(root.id)
        return edited_tree(self._ingest.read_tree, root, states, self._ingest.add_tree).id

    def tree_keeping(self, tree: bytes, other: bytes, paths: set[bytes]) -> bytes:
        """`tree`, but with what `other` has at `paths`."""
        if not paths:
            return tree
        edits = all_edits(self._session.objects.read_tree, tree, other)
        return self.tree_with(tree, {edit.path: edit.new for edit in edits if edit.path in paths})

    def carry_out(
        self, plan: Plan, purpose: Purpose, begin: Callable[[Transaction], None] = lambda _: None
    ) -> PathConflict | None:
        """Writes the last plan made. If the folder gets in the way, rolls back and returns why.

        `begin` runs in the transaction that stores the journal, and may refuse by raising.
        """
        assert self._ingest is not None
        self._check_name_lengths(plan)
        pause.point("write.planned")
        journal = new_journal(self.folder, plan.steps, purpose)
        with self._ingest.committing() as transaction:
            begin(transaction)
            save_journal(transaction, journal)
        writer = self._writer(journal)
        try:
            self._check_displaced_is_stored(plan)
            pause.point("write.journalled")
            writer.carry_out(plan.steps, self._target)
        except BaseException as error:
            self._roll_back(journal, writer.changed_paths, error)
            if isinstance(error, ChangedMeanwhile):
                return PathConflict(error.path, "changed_meanwhile")
            raise
        self.close_journal(journal, whole=True)
        return None

    def plan_recovery(self, journal: Journal, *, forward: bool, only: set[bytes] | None = None) -> Plan:
        """Plans to finish or reverse an interrupted write. A path that is neither old nor new conflicts."""
        if self._ingest is not None:
            self._writer(journal).clear_temporaries()
        self._target = FolderTarget(self.folder, self._root_fd, FileReader(self._root_fd, None, self.work))
        edits = []
        for step in journal.steps:
            if only is not None and step.path not in only:
                continue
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
            _record_outcome(transaction, self._ingest.read_tree, journal, whole=whole)

    def _check_name_lengths(self, plan: Plan) -> None:
        """Runs before the journal is stored, because a rollback would fail on a folder with such a name."""
        for step in plan.steps:
            name = paths.split(step.path)[1]
            if step.old is None and len(name) > _LONGEST_PORTABLE_NAME:
                try:
                    with kernels.folder_below(self._root_fd, self._target.nearest_folder(step.path)) as fd:
                        os.lstat(name, dir_fd=fd)
                except OSError as error:
                    if error.errno == errno.ENAMETOOLONG:
                        cause = f"the name is too long, at {len(name):,} bytes"
                        raise cannot_hold(self.folder, step.path, cause) from error

    def _check_displaced_is_stored(self, plan: Plan) -> None:
        """Content that was stored long ago may have rotted, and the user's file would be its last copy."""
        for step in plan.steps:
            if step.old is not None and step.old.kind in trees.BLOB_KINDS:
                for _ in self._blobs.stream(step.old.id):
                    self.work.check_cancelled()

    def _without(self, journal: Journal, paths: set[bytes]) -> Journal:
        purpose, objects = journal.purpose, self._session.objects
        if purpose.action == "apply" and purpose.run is not None and purpose.base_after is not None:
            with objects.database.reading() as transaction:
                before = runs.load_named(transaction, owner_of(journal), purpose.run).base
            purpose = replace(purpose, base_after=self.tree_keeping(purpose.base_after, before, paths))
        return replace(
            journal, steps=[step for step in journal.steps if step.path not in paths], purpose=purpose
        )

    def _roll_back(self, journal: Journal, changed: set[bytes], cause: BaseException) -> None:
        """Reverses only the `changed` paths. If any other path has its new content, the user wrote that."""
        # A cancelled call must still be able to clean up.
        self.work = Work()
        try:
            plan = self.plan_recovery(journal, forward=False, only=changed)
            if self.recover(journal, plan, forward=False) is None:
                return
        except (OSError, SnapstoreError):
            pass
        stuck = interruption_error(journal)
        reason = "the folder kept changing" if isinstance(cause, ChangedMeanwhile) else str(cause)
        raise MachineError(
            stuck.kind, f"{stuck.message}, and could not be rolled back: {reason}", hint_of(stuck)
        )

    def _writer(self, journal: Journal) -> AtomicWriter:
        return AtomicWriter(journal, self._root_fd, self._blobs, self.work)


def _branch(name: str) -> str:
    return "a detached HEAD" if name == "HEAD" else f"the Git branch {name}"


def _record_outcome(transaction: Transaction, read: trees.ReadTree, journal: Journal, *, whole: bool) -> None:
    purpose = journal.purpose
    if purpose.restore_entry is not None and whole:
        project = owner_of(journal)
        if purpose.action == "restore":
            other_folder = None if journal.folder == purpose.project_folder else journal.folder
            log.amend(
                transaction,
                project,
                purpose.restore_entry,
                undone=False,
                restored=purpose.result,
                restored_folder=other_folder,
            )
        else:
            log.amend(transaction, project, purpose.restore_entry, undone=not purpose.steps_left)
    elif purpose.run is None:
        return
    elif not whole:
        transitions.record_rollback(transaction, journal)
    elif purpose.action == "apply":
        transitions.record_apply(transaction, read, journal)
    else:
        transitions.record_undo(transaction, read, journal)
