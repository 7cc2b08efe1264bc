"""Takes the changes of some log entries back, three ways, and keeps every other edit."""

import os
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from snapstore.compare import line_merge, tree_merge
from snapstore.compare.edits import Edit, all_edits, edited_tree, screened
from snapstore.compare.plan import PathConflict, Settling
from snapstore.compare.renames import move_finder
from snapstore.compare.skipped import SkippedPath, worth_telling
from snapstore.compare.tree_diff import PathFilter
from snapstore.errors import InputError
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import log, refs
from snapstore.history.evidence import Turn
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.refs import Named
from snapstore.history.tree_notes import TreeNotes
from snapstore.notices import Notice
from snapstore.objects import exact
from snapstore.objects.ingest import Ingest
from snapstore.objects.paths import printable
from snapstore.objects.trees import MemoryTrees
from snapstore.operations.snapshots import sources
from snapstore.operations.writes import restore_points
from snapstore.operations.writes.folder_transaction import FolderTransaction, writing
from snapstore.operations.writes.hazards import WHOLE_WRITE, Hazard, only_copies
from snapstore.operations.writes.write_plans import WriteOptions, outcome_of
from snapstore.remedies import use
from snapstore.results.diff import path_filter
from snapstore.results.entries import skipped_by_write
from snapstore.results.snapshots import AgentTurn, public_log_entry
from snapstore.results.writes import ConflictError, Reverted
from snapstore.session import Session
from snapstore.work import Work


class Span(NamedTuple):
    """The changes from one entry to a later one."""

    before: LogRecord
    after: LogRecord
    left: set[bytes]
    """The paths whose changes stay."""


class Steps(Struct):
    """What to take back."""

    description: str
    """For the message of the restore point, such as "reverting @12"."""
    entries: list[LogRecord]
    spans: list[Span]
    """They cover `entries`. Both lists have the newest first."""
    gaps: tuple[Notice, ...] = ()
    """What was asked for too, but cannot be taken back."""
    hazards: tuple[Hazard, ...] = ()
    moved_in: dict[bytes, bytes] = {}
    turns: tuple[AgentTurn, ...] = ()


def entry_to_revert(session: Session, project: ProjectRef, ref: str) -> Steps:
    entry = refs.entry_of(session.objects, project, ref)
    name = f"@{entry.number}"
    if entry.kind != "snapshot":
        what = f"{name} is an entry of the kind {entry.kind}, and only a snapshot can be reverted"
        if entry.kind in ("apply", "branch"):
            undo = use("undo", "reverses that run's last apply", run=entry.run)
            raise InputError("usage", what, undo if entry.run else use("undo_last", "reverses it"))
        raise InputError("usage", what, use("restore", "makes the folder match it", name))
    with session.objects.database.reading() as transaction:
        before = log.predecessor(transaction, project, entry)
        numbers_between = range(before.number + 1 if before else 0, entry.number)
        has_gap = before is not None and not all(log.find(transaction, project, n) for n in numbers_between)
    if before is None or entry.follows not in (None, before.number):
        dropped = f"the checkpoint before {name} has been dropped"
        cause = dropped if entry.follows else f"{name} is the oldest snapshot"
        message = f"{cause}, so what it changed is not known"
        raise InputError("nothing_to_undo", message, "choose a later entry")
    for each in (entry, before):
        if exact.unwrap(session.objects.read_tree, session.objects.root(each.tree)):
            message = f"{name} cannot be reverted, since @{each.number} is an exact snapshot"
            raise InputError("usage", message, use("restore", "brings back the files", f"@{before.number}"))
    detail = (
        f"entries before {name} have been forgotten, so this would undo all changes since @{before.number}"
    )
    hazards = (Hazard("forgotten_entries", WHOLE_WRITE, detail),) if has_gap and entry.follows is None else ()
    return Steps(
        f"reverting {name}", [entry], [Span(before, entry, set())], hazards=hazards, moved_in=entry.moved_in
    )


class _Reversal(Struct):
    """The folder's tree, with one span after another taken out of it."""

    tree: bytes
    merged: set[bytes] = set()
    conflicts: dict[bytes, str] = {}
    skipped: list[SkippedPath] = []
    spared: list[Edit] = []
    edits: dict[bytes, Edit] = {}
    """The first at each path."""

    def take_out(
        self, write: FolderTransaction, ingest: Ingest, span: Span, notes: TreeNotes, only: PathFilter
    ) -> None:
        objects, markers = write.session.objects, write.options.on_conflict == "markers"
        edits = all_edits(objects.read_tree, span.after.tree, span.before.tree, only)
        edits = [edit for edit in edits if edit.path not in span.left]
        edits, spared = restore_points.sparing_ignored(edits, notes)
        edits, skipped = screened(edits, links=lambda _: True, protected=True)
        self.edits = {edit.path: edit for edit in edits} | self.edits
        merger = line_merge.merger(write.blobs, ingest.add_blob, f"@{span.before.number}", markers=markers)
        merge = merger if write.options.merge or markers else None
        settling = Settling(None, move_finder(edits, write.blobs))
        self.tree, plan = tree_merge.merged(ingest, objects.root(self.tree), edits, merge, settling)
        # The next span may merge into what this one has merged.
        ingest.commit()
        self.merged |= plan.merged
        self.conflicts |= {path: reason for path, reason in plan.conflicts if not self.leaves(path)}
        self.skipped += skipped
        self.spared += spared

    def leaves(self, path: bytes) -> bool:
        return self.conflicts.get(path, "marked") != "marked"


def take_back(
    session: Session,
    project: ProjectRef,
    choose: Callable[[], Steps],
    expect: str | None,
    options: WriteOptions,
    work: Work,
) -> Reverted:
    """Logs a restore point first, so that `undo_last` reverses this as it would a restore."""
    objects, folder = session.objects, project.folder
    with writing(session, project, folder, options, work) as write:
        choice = choose()
        if not choice.spans:
            plan = write.plan([], more_hazards=lambda _: choice.hazards)
            written = outcome_of(plan, None, None, (), choice.gaps, write.hazards)
            outcome = Reverted(**asdict(replace(written, complete=False)), turns=choice.turns)
            write.refuse_hazards(outcome)
            return outcome
        newest = choice.spans[0].after
        ends = (objects.root(entry.tree) for span in choice.spans for entry in (span.before, span.after))
        only = path_filter(options.paths, *(sources.stored_view(session, root) for root in ends))
        notes = session.load_notes(newest.rules) or TreeNotes()
        earlier_notes = [session.load_notes(span.before.rules) or TreeNotes() for span in choice.spans]

        request = ScanRequest(folder, notes.options, objects.root(newest.tree), list_ignored=True)
        with session.recording(request, work) as recording:
            found, present_notes = recording.scan, recording.store_notes()
            with recording.committing():
                pass
            reversal = _Reversal(found.root.id)
            for span, notes_before in zip(choice.spans, earlier_notes, strict=True):
                reversal.take_out(write, recording.ingest, span, notes_before, only)

        incoming = "revert", [(span.before.number, span.after.number) for span in choice.spans]
        write.check_seen("the history", incoming, lambda: {p: edit.old for p, edit in reversal.edits.items()})
        private = PrivatePaths(*(each.private for each in earlier_notes))
        edits = [
            edit
            for edit in all_edits(objects.read_tree, found.root.id, reversal.tree)
            if not reversal.leaves(edit.path)
            # A file that exists although the scan lacks it has become ignored, and was never deleted.
            and not (edit.old is None and os.path.isfile(os.path.join(folder, edit.path)))
        ]
        known = [each for each in choice.hazards if each.path == WHOLE_WRITE or only.selects(each.path)]
        plan = write.plan(
            edits,
            private=private,
            heads=[notes.git_head],
            more_hazards=lambda plan: (*known, *only_copies(plan, choice.moved_in)),
        )
        conflicts = reversal.conflicts | dict(plan.conflicts)
        states = {step.path: step.new for step in plan.steps}
        plan.conflicts = sorted(PathConflict(*item) for item in conflicts.items())
        plan.merged = (reversal.merged & states.keys()) - conflicts.keys()
        result = edited_tree(objects.read_tree, found.root, states, MemoryTrees().add_tree).id
        skipped = skipped_by_write(reversal.skipped, worth_telling(found.skipped), only)
        written = outcome_of(plan, None, result, skipped, choice.gaps, write.hazards)
        outcome = Reverted(
            **asdict(replace(written, complete=written.complete and not choice.gaps)),
            entries=tuple(map(public_log_entry, choice.entries)),
            ignored=restore_points.ignored_left_behind(folder, found, reversal.spared, only),
            turns=choice.turns,
        )
        outcome = write.explained(outcome, list(reversal.edits.values()))
        if expect not in (None, result.hex()):
            message = f"{printable(folder)} has changed since the preview; nothing was taken back"
            raise ConflictError("unexpected_result", message, "try again to see what it would change now")
        write.refuse_conflicts(outcome, f"since @{(choice.entries or [choice.spans[-1].before])[-1].number}")
        is_whole = not (only.paths or write.hazards or any(map(reversal.leaves, conflicts)))
        # A turn that the user has undone by hand is marked too, or no later rewind would get past it.
        if options.dry_run or not (plan.steps or (choice.turns and is_whole)):
            return outcome

        taken_back = [entry.number for entry in choice.entries if is_whole]
        turns = tuple(Turn(turn.conversation, turn.id) for turn in choice.turns if is_whole)
        present = Named(found.root.id, present_notes)
        point, late = restore_points.carry_out(
            write, plan, present, f"before {choice.description}", taken_back, turns
        )
        write.refuse_late_conflict(outcome, late)
        return replace(outcome, restore_point=point)
