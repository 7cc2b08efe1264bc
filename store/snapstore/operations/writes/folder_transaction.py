"""The one mechanism behind every write to a user's folder: plan, journal, stage, move, and roll back."""

import errno
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from snapstore import pause
from snapstore.compare import line_merge
from snapstore.compare.edits import Edit, State, is_folder, without
from snapstore.compare.plan import PathConflict, Plan, Settling, make_plan
from snapstore.compare.renames import move_finder
from snapstore.compare.waypoints import Waypoints
from snapstore.errors import MachineError, SnapstoreError
from snapstore.folder import kernels
from snapstore.folder.ignore import git_head
from snapstore.folder.ignore.git_head import GitHead
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import FileReader, stream_file
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.atomic_writer import AtomicWriter, ChangedMeanwhile
from snapstore.folder.write.bulk_writer import cannot_hold
from snapstore.folder.write.folder_target import FolderTarget
from snapstore.folder.write.lock import folder_lock
from snapstore.folder.write.private_paths import PrivatePaths, keeping_private
from snapstore.history import journals, transitions, writes
from snapstore.history.journals import Journal
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRef
from snapstore.history.writes import Write
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.ingest import Ingest
from snapstore.operations.writes import hazards, seen
from snapstore.operations.writes.conflict_sides import ConflictSides
from snapstore.operations.writes.hazards import WHOLE_WRITE, Hazard
from snapstore.operations.writes.interrupted import refuse_if_interrupted
from snapstore.operations.writes.write_plans import WriteOptions, conflicts_of, counted
from snapstore.remedies import use, use_option
from snapstore.results.writes import Applied, ConflictError, Restored
from snapstore.session import Session
from snapstore.work import Work

Outcome = TypeVar("Outcome", bound=Applied)

# Only the file system knows whether it takes a longer name: some count characters, not bytes.
_LONGEST_PORTABLE_NAME = 255
_DONE = {
    "apply": "applied",
    "undo": "undone",
    "restore": "restored",
    "revert": "reverted",
    "rewind": "rewound",
}
_SOLVED_BY_A_BRANCH = {"left_history", "discards_uncommitted", "stored_form"}
_SKIP = use_option("writes all but the conflicting files", on_conflict="skip")
_OURS = use_option("keeps your version, and `theirs` replaces it", on_conflict="ours")
_MERGE = use_option("merges edits that do not overlap", merge=True)
_MARKERS = use_option("writes both versions into the file", on_conflict="markers")


@contextmanager
def writing(
    session: Session,
    project: ProjectRef,
    folder: bytes,
    options: WriteOptions,
    work: Work,
    *,
    is_recovery: bool = False,
) -> Iterator["FolderTransaction"]:
    """The caller holds the store's lock."""
    objects = session.objects
    with (
        folder_lock(objects, folder, work, exclusive=not options.dry_run),
        open_root(folder) as root_fd,
        Ingest(objects, work) as ingest,
    ):
        if not is_recovery:
            refuse_if_interrupted(session, project, folder)
        yield FolderTransaction(session, project, folder, root_fd, ingest, options, work)


def refuse_unless_seen(options: WriteOptions, what: str, incoming: object) -> None:
    """The half of `FolderTransaction.check_seen` that needs no folder."""
    if options.seen is not None and not seen.names_incoming(options.seen, incoming):
        raise _changed_since_seen(options, what)


def _changed_since_seen(options: WriteOptions, what: str, *, plural: bool = False) -> ConflictError:
    message = (
        f"{what} {'have' if plural else 'has'} changed since you looked; nothing was {_DONE[options.kind]}"
    )
    return ConflictError("unexpected_result", message, "look at the present state, and decide again")


class FolderTransaction(Struct, dict=True):
    """Plans and writes changes to one folder. A dry run can only plan, and stores nothing."""

    session: Session
    project: ProjectRef
    folder: bytes
    _root_fd: int
    _ingest: Ingest
    options: WriteOptions
    work: Work
    hazards: list[Hazard] = []
    """Those of the plan that the user has not accepted."""
    _merged_rules: dict[bytes, bytes] = {}
    _seen: str | None = None

    def __post_init__(self) -> None:
        self.blobs = BlobReader(self.session.objects)
        self._look_afresh(None if self.options.dry_run else self._ingest)

    def _look_afresh(self, ingest: Ingest | None) -> None:
        # It looks at each path once, so a plan is made against one state of the folder.
        self.target = FolderTarget(self.folder, FileReader(self._root_fd, ingest, self.work))

    def check_seen(
        self, what: str, incoming: object, usual: Callable[[], Mapping[bytes, State | None]]
    ) -> None:
        """Refuses unless both sides are as the preview that gave `options.seen` found them.

        `incoming` identifies what would be written, and `what` names it for people. `usual` gives the state
        that the write starts from at each of its paths. The plan gets the very states that are checked here.
        """
        options = self.options
        if options.seen is not None:
            refuse_unless_seen(options, what, incoming)
            if changed := seen.changed_paths(options.seen, usual(), self.target):
                raise _changed_since_seen(options, paths.listed(changed, 3), plural=len(changed) > 1)
        if options.explain:
            self._seen = seen.token(incoming, usual(), self.target)

    def explained(
        self,
        outcome: Outcome,
        edits: list[Edit],
        moved_to: Callable[[bytes], bytes | None] | None = None,
        waypoints: Waypoints | None = None,
    ) -> Outcome:
        """Adds what `options.explain` asks for. It follows `check_seen`."""
        if not self.options.explain:
            return outcome
        marking = line_merge.merger(
            self.blobs, self._add_merged, "", waypoints, self._read_present, markers=True
        )
        sides = ConflictSides(
            edits,
            self.target,
            self.blobs.read,
            self._read_present,
            marking,
            moved_to or move_finder(edits, self.blobs),
            ("ours", "theirs", "markers") if self.options.kind == "apply" else ("markers",),
        )
        return replace(outcome, seen=self._seen, conflicts=sides.described(outcome.conflicts))

    def plan(
        self,
        edits: list[Edit],
        label: str = "",
        *,
        private: PrivatePaths | None = None,
        tighten: bool = False,
        moved_to: Callable[[bytes], bytes | None] | None = None,
        waypoints: Waypoints | None = None,
        heads: Collection[GitHead | None] = (),
        more_hazards: Callable[[Plan], Iterable[Hazard]] = lambda _: (),
    ) -> Plan:
        """Finds what to write, and every reason not to.

        `label` names the incoming side in conflict markers; without one, nothing is merged. New paths get the
        bits that `private` has for them, and with `tighten` so do edited files. `heads` are where Git was
        when the edits' trees were recorded.
        """
        self.work.begin("comparing")
        options, markers = self.options, self.options.on_conflict == "markers"
        merger = line_merge.merger(
            self.blobs, self._add_merged, label, waypoints, self._read_present, markers=markers
        )
        merge = merger if label and (options.merge or markers) else None
        # A restore refuses at any conflict, and the files that it would replace may not be stored.
        moved_to = moved_to or move_finder([] if options.kind == "restore" else edits, self.blobs)
        while True:
            plan = make_plan(edits, self.target, merge, Settling(options.winner, moved_to))
            found = chain(
                hazards.other_branch(plan, self.folder, heads),
                hazards.database_logs(plan, self.folder, self.target, self.blobs),
                hazards.exposed_files(plan, self.folder, self._scan, self._read_new, moved_to),
                more_hazards(plan),
            )
            new = [item for item in found if item.reason not in options.accept and item not in self.hazards]
            self.hazards += new
            if not new or self._is_refused:
                break
            held = {item.cause or item.path for item in new}
            held |= {edit.path for edit in edits if edit.new is None and moved_to(edit.path) in held}
            edits = without(edits, held)
        steps = keeping_private(plan.steps, private or PrivatePaths(), tighten=tighten)
        if steps != plan.steps and self.target.keeps_modes:
            plan.steps = steps
        return plan

    @property
    def _is_refused(self) -> bool:
        """Only `skip` can go on around a hazard, and only if that concerns single paths."""
        can_skip = self.options.on_conflict == "skip"
        return any(not can_skip or WHOLE_WRITE in (item.path, item.cause) for item in self.hazards)

    def refuse_hazards(self, unwritten: Applied | Restored) -> None:
        if self._is_refused:
            first, reasons = self.hazards[0], list(dict.fromkeys(item.reason for item in self.hazards))
            place = "" if first.path == WHOLE_WRITE else f"{paths.printable(first.path)}: "
            message = f"{place}{first.detail}; nothing was {_DONE[self.options.kind]}"
            ways = [use_option("goes ahead anyway", accept=reasons)]
            if reasons == ["unknown_author"] and all(item.path != WHOLE_WRITE for item in self.hazards):
                ways.append(use_option("leaves such files as they are", on_conflict="skip"))
            if isinstance(unwritten, Applied) and not _SOLVED_BY_A_BRANCH.isdisjoint(reasons):
                ways.insert(
                    0, use("apply", "delivers the run's own work as commits", run=unwritten.run, branch=...)
                )
            raise ConflictError("conflict", message, *ways, outcome=unwritten)

    def refuse_conflicts(self, outcome: Applied, since: str) -> None:
        options, unwritten = self.options, replace(outcome, applied=(), merged=(), resolved=())
        of_content = [conflict for conflict in outcome.conflicts if not conflict.can_accept]
        if not of_content or options.on_conflict != "fail":
            self.refuse_hazards(unwritten)
            return
        ways = [_SKIP, _OURS] if options.kind == "apply" else [_SKIP]
        if any(c.reason == "edited_both" or (c.reason == "deleted_there" and c.moved_to) for c in of_content):
            ways.insert(0, _MARKERS if options.merge else _MERGE)
        changed = [conflict for conflict in of_content if conflict.reason != "move_blocked"]
        message = f"{counted(changed)} changed here {since}; nothing was {_DONE[options.kind]}"
        if outcome.run and options.hunks is None:
            # The call that failed may have been a whole run, which must not be repeated.
            ways[0] = replace(ways[0], method=options.kind, run=outcome.run)
        raise ConflictError("conflict", message, *ways, outcome=unwritten)

    def refuse_late_conflict(self, outcome: Applied, late: PathConflict | None) -> None:
        if late is not None:
            path = paths.printable(late.path)
            message = f"{path} changed during the {self.options.kind}, and that change was kept"
            unwritten = replace(
                outcome, applied=(), merged=(), conflicts=conflicts_of([late]), complete=False
            )
            raise ConflictError("conflict", message, "try again", outcome=unwritten)

    def notices(self) -> tuple[Notice, ...]:
        is_elsewhere = os.path.commonpath([self.folder, self.project.folder]) != self.folder
        message = f"these changes are to the folder {paths.printable(self.folder)}"
        return (notice("other_folder", message, self.folder),) if is_elsewhere else ()

    def _scan(self) -> Scan:
        return self.session.scan_without_storing(ScanRequest(self.folder, list_ignored=True), self.work)

    def _read_present(self, path: bytes, _: State) -> bytes:
        return b"".join(stream_file(self._root_fd, path))

    def _add_merged(self, content: bytes, path: bytes) -> bytes:
        id = blob_id(content) if self.options.dry_run else self._ingest.add_blob(content)
        if hazards.is_rule_file(path):
            self._merged_rules[id] = content
        return id

    def _read_new(self, id: bytes) -> bytes:
        return self._merged_rules[id] if id in self._merged_rules else self.blobs.read(id)

    def carry_out(self, write: Write, run: RunRef | None = None) -> PathConflict | None:
        """Writes the steps of the plan. If the folder gets in the way, rolls back and returns why."""
        self._check_name_lengths(write.steps)
        pause.point("write.planned")
        write = replace(write, git_head=git_head.head_of(self.folder))
        # The project of a run is where the run was made, even if an id has led here from a subfolder.
        home = self.folder if run else self.project.folder
        journal = Journal(home, self.project.id, os.urandom(4).hex(), write)
        with self._ingest.committing() as transaction:
            transitions.begin_write(transaction, journal, run)
        writer = self._writer(journal)
        try:
            self._check_displaced_is_stored(write.steps)
            pause.point("write.journalled")
            writer.carry_out(write.steps, self.target)
        except BaseException as error:
            self._roll_back(journal, writer.changed_paths, error)
            if isinstance(error, ChangedMeanwhile):
                return PathConflict(error.path, "changed_meanwhile")
            raise
        with self._ingest.committing() as transaction:
            transitions.end_write(transaction, journal)
        return None

    def plan_recovery(self, journal: Journal, *, forward: bool, only: set[bytes] | None = None) -> Plan:
        """Plans to finish or reverse an interrupted write. A path that is neither old nor new conflicts."""
        if not self.options.dry_run:
            self._writer(journal).clear_temporaries(journal.write.steps)
        self._look_afresh(None)
        edits = []
        for step in journal.write.steps:
            if only is not None and step.path not in only:
                continue
            edit = step if forward else step.reversed()
            # Between a file and a folder there is a moment with neither.
            if is_folder(edit.old) != is_folder(edit.new) and self.target.state(edit.path) is None:
                edit = Edit(edit.path, None, edit.new)
            edits.append(edit)
        moved_to = move_finder(edits if forward else [], self.blobs)
        return make_plan(edits, self.target, settling=Settling(None, moved_to))

    def recover(self, journal: Journal, plan: Plan, *, forward: bool) -> PathConflict | None:
        """Carries out what `plan_recovery` gave, leaving its conflicts as they are."""
        writer, write = self._writer(journal), journal.write
        try:
            writer.carry_out(plan.steps, self.target)
        except ChangedMeanwhile as error:
            writer.clear_temporaries(write.steps)
            return PathConflict(error.path, "changed_meanwhile")
        if left := {conflict.path for conflict in plan.conflicts}:
            write = writes.at_paths(write, {edit.path for edit in write.steps + write.received} - left)
            still_standing = sorted({*write.left, *left}) if write.undoes else []
            write = replace(write, taken_back=[], turns=[], left=still_standing)
        end = transitions.end_write if forward else journals.delete
        with self._ingest.committing() as transaction:
            end(transaction, replace(journal, write=write))
        return None

    def _check_name_lengths(self, steps: list[Edit]) -> None:
        """Runs before the journal is stored, because a rollback would fail on a folder with such a name."""
        for step in steps:
            name = paths.split(step.path)[1]
            if step.old is None and len(name) > _LONGEST_PORTABLE_NAME:
                try:
                    with kernels.folder_below(self._root_fd, self.target.nearest_folder(step.path)) as fd:
                        os.lstat(name, dir_fd=fd)
                except OSError as error:
                    if error.errno == errno.ENAMETOOLONG:
                        cause = f"the name is too long, at {len(name):,} bytes"
                        raise cannot_hold(self.folder, step.path, cause) from error

    def _check_displaced_is_stored(self, steps: list[Edit]) -> None:
        """Content that was stored long ago may have rotted, and the user's file would be its last copy."""
        for step in steps:
            if step.old is not None and step.old.kind in trees.BLOB_KINDS:
                for _ in self.blobs.stream(step.old.id):
                    self.work.check_cancelled()

    def _roll_back(self, journal: Journal, changed: set[bytes], cause: BaseException) -> None:
        """Reverses only the `changed` paths. If any other path has its new content, the user wrote that."""
        # A cancelled call must still be able to clean up.
        self.work = Work()
        with suppress(OSError, SnapstoreError):
            plan = self.plan_recovery(journal, forward=False, only=changed)
            if self.recover(journal, plan, forward=False) is None:
                return
        stuck = journal.error()
        reason = "the folder kept changing" if isinstance(cause, ChangedMeanwhile) else str(cause)
        message = f"{stuck.message}, and could not be rolled back: {reason}"
        raise MachineError(stuck.kind, message, *stuck.remedies)

    def _writer(self, journal: Journal) -> AtomicWriter:
        return AtomicWriter(self.folder, self._root_fd, journal.token, self.blobs, self.work)
