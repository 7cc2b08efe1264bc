"""Turns the runs, undo records and journals of formats 1 and 2 into results and writes.

Each old run has its present base stored. That becomes the base of a result which is numbered after all old
writes, so the writes count as part of it, and an undo takes them out again.
"""

from contextlib import suppress
from itertools import count
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from snapstore import platforms
from snapstore.compare.edits import Edit, all_edits, with_new_folders
from snapstore.compare.skipped import SkippedPath
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import DamageError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.write.private_paths import PrivatePaths, keeping_private
from snapstore.history import family, journals, log, projects, queues, runs, writes
from snapstore.history.family import Origin, Result
from snapstore.history.journals import Journal
from snapstore.history.log import LogRecord, WriteKind
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunKind, RunRecord, SandboxRecord, WorkspaceState
from snapstore.history.tree_notes import TreeNotes
from snapstore.history.writes import Write
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import short_digest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction, decode_record

T = TypeVar("T", bound=Struct)

_RUN, _UNDO, _JOURNAL = b"r", b"u", b"j"


class _Entry(LogRecord, frozen=True):
    restored: bytes | None = None
    undone: bool = False
    result_number: int = 0
    base: bytes | None = None
    taken_back: list[int] | None = None

    @property
    def write_kind(self) -> WriteKind:
        if self.kind == "apply" or self.taken_back is None:
            return "apply" if self.kind == "apply" else "restore"
        return "rewind" if self.message.startswith("before rewinding") else "revert"


class _Sandbox(SandboxRecord, frozen=True):
    base: bytes | None = None


class _Run(RunRecord, frozen=True, kw_only=True):
    family: int = 0
    sandbox: _Sandbox | None = None
    start: bytes
    base: bytes
    rules: bytes | None = None
    result: bytes | None = None
    out_options: RuleOptions = RuleOptions()
    skipped: list[SkippedPath] = field(default_factory=list, name="omitted")
    private: dict[bytes, int] = field(default_factory=dict)
    moved_away: dict[bytes, bytes] = field(default_factory=dict)
    marked: list[bytes] = field(default_factory=list)
    result_is_foreign: bool = False
    was_discarded: bool = field(default=False, name="discarded")
    settled: bool = False
    between: bool = False
    rebased: bool = False
    numbered_results: int = 0
    numbered_entry: int = 0
    has_new_command: bool = False


class _Undo(Struct):
    steps: list[Edit]
    base_before: bytes
    base_after: bytes | None = None
    entry: int = 0


class _Purpose(Struct):
    action: WriteKind
    project_folder: bytes
    project_id: str | None = None
    run: str | None = None
    result: bytes | None = None
    base_after: bytes | None = None
    steps_left: list[Edit] = []
    restore_entry: int | None = None


class _Journal(Struct):
    folder: bytes
    token: str
    steps: list[Edit]
    purpose: _Purpose


OLD_RECORDS: dict[bytes, type] = {_RUN: _Run, _UNDO: _Undo, _JOURNAL: _Journal}


def convert(objects: ObjectStore, transaction: Transaction) -> None:
    """It changes nothing in a history that has been converted already."""
    old_journals = [journal for _, journal in transaction.records(_JOURNAL, _Journal)]
    owners = [ProjectRef(each.purpose.project_folder, each.purpose.project_id) for each in old_journals]
    known = {project.key: project for project in (*owners, *projects.all_projects(transaction))}
    for key, run in transaction.records(_RUN, _Run):
        # Damage may have lost the project's record. Its key follows from the folder, unless it had an id.
        if key.startswith(_RUN + ProjectRef(run.folder).key):
            known.setdefault(ProjectRef(run.folder).key, ProjectRef(run.folder))
    for key, project in known.items():
        converted = _Project(objects, transaction, project)
        for owner, journal in zip(owners, old_journals, strict=True):
            if owner.key == key:
                journals.save(transaction, converted.journal(journal))
    for prefix in OLD_RECORDS:
        transaction.delete_all(transaction.keys(prefix))


class _Project:
    def __init__(self, objects: ObjectStore, transaction: Transaction, project: ProjectRef) -> None:
        self._objects, self._transaction, self._project = objects, transaction, project
        stored = transaction.records(log.entry_key(project, 0)[:-8], _Entry)
        self._entries = {entry.number: entry for _, entry in stored if entry.write is None}
        found = (run for _, run in transaction.records(_RUN + project.key, _Run))
        self._runs = {run.name: run for run in sorted(found, key=lambda run: run.number)}
        self._results: dict[str, list[Result]] = {}
        self._families: dict[str, int] = {}

        record = projects.load_project(transaction, project)
        self._numbers = count(record.last_number + 1)
        self._writes = [replace(write, number=next(self._numbers)) for write in self._old_writes()]
        for run in self._runs.values():
            self._save_run(run)
        for write in self._writes:
            write = self._of_run(write) if write.received else write
            transaction.save(writes.key_of(project, write), write)
        for entry in self._entries.values():
            if entry.kind in ("apply", "restore"):
                self._rewrite(entry)
        if self._runs or self._writes:
            projects.save_project(transaction, project, replace(record, last_number=next(self._numbers)))

    def _rewrite(self, entry: _Entry) -> None:
        run = self._runs.get(entry.run or "")
        before = run.start if run and run.between and run.owns(entry) else None
        new = replace(_as(LogRecord, entry), write=entry.write_kind, before=before)
        self._transaction.save(log.entry_key(self._project, entry.number), new)

    def _old_writes(self) -> list[Write]:
        """Those that stand, oldest first."""
        found, standing = [], [entry for entry in self._entries.values() if not entry.undone]
        for run in self._runs.values():
            prefix = _UNDO + self._project.key + short_digest(run.name.encode())
            undos = [undo for _, undo in self._transaction.records(prefix, _Undo)]
            # 0.1 noted neither the entry of an apply nor that it was undone. The last are the best guess.
            numbers = [0] * len(undos) + [e.number for e in standing if e.kind == "apply" and run.owns(e)]
            for undo, number in zip(undos, numbers[len(numbers) - len(undos) :], strict=True):
                received = self._edits(undo.base_before, undo.base_after or run.base)
                if undo.base_after is None:
                    written = {step.path for step in undo.steps}
                    received = [edit for edit in received if edit.path in written]
                write = Write("apply", run.folder, undo.steps, entry=undo.entry or number, run=run.name)
                found.append(replace(write, received=received or undo.steps))
        for entry in standing:
            owner = self._runs.get(entry.run or "")
            has_undo_records = owner and owner.owns(entry) and (owner.between or not owner.was_discarded)
            if entry.kind == "restore" or (entry.kind == "apply" and not has_undo_records):
                found.append(self._logged_write(entry, self._restore_steps(entry)))
        return sorted(found, key=lambda write: write.entry)

    def _logged_write(self, entry: _Entry, steps: list[Edit]) -> Write:
        folder, taken_back = entry.restored_folder or self._project.folder, entry.taken_back or []
        return Write(
            entry.write_kind, folder, steps, entry=entry.number, run=entry.run, taken_back=taken_back
        )

    def _restore_steps(self, entry: _Entry) -> list[Edit]:
        """Empty where they are not known. An undo then refuses, and does not go on to an older write."""
        with suppress(DamageError):
            if entry.restored is not None and entry.rules is not None:
                notes = decode_record(BlobReader(self._objects).read(entry.rules), TreeNotes)
                back = [edit.reversed() for edit in self._edits(entry.tree, entry.restored)]
                back = keeping_private(back, PrivatePaths(notes.private), tighten=True)
                return [edit.reversed() for edit in back]
        return []

    def _edits(self, old: bytes, new: bytes) -> list[Edit]:
        objects = self._objects
        with suppress(DamageError):
            in_old = TreeTarget(objects.read_tree, objects.root(old))
            return with_new_folders(all_edits(objects.read_tree, old, new), in_old.state)
        return []

    def _save_run(self, run: _Run) -> None:
        entries = [entry for entry in self._entries.values() if run.owns(entry)]
        time_ns = max([run.created_ns, *(entry.time_ns for entry in entries)])
        forked = None if run.rebased else self._fork_point(run)
        self._families[run.name] = self._families[run.parent or ""] if forked else next(self._numbers)
        own = self._results[run.name] = []
        like = Result("copy_in", run.start, time_ns=time_ns, run=run.number, base=run.base, rules=run.rules)
        like = replace(like, options=run.out_options, private=run.private)

        def add(origin: Origin, parent: Result | None, **fields: object) -> Result:
            number, parent_number = next(self._numbers), parent.number if parent else 0
            own.append(replace(like, origin=origin, number=number, parent=parent_number, **fields))
            self._transaction.save(
                family.result_key(self._project, self._families[run.name], number), own[-1]
            )
            return own[-1]

        if run.parent and not (forked or run.rebased):
            forked = add("workspace", None, run=0)
        last = add("copy_in", forked)
        for entry in entries:
            if entry.result_number and entry.base and self._objects.has_tree(entry.base):
                trees = {"tree": entry.tree, "base": entry.base}
                notes = {"rules": entry.rules, "private": entry.permissions}
                last = add("workspace", last, index=entry.result_number, entry=entry.number, **trees, **notes)
        if run.rebased:
            last = add("rebase", last)
        if run.result_is_foreign and (sandbox := run.sandbox) is not None:
            seen = sandbox.last_seen.tree if sandbox.last_seen else run.start
            add("workspace", last, tree=seen, base=sandbox.base or run.start)
        if run.result is not None:
            index = (run.numbered_results or 1) if run.numbered_entry or not run.numbered_results else 0
            found = {"skipped": run.skipped, "moved_away": run.moved_away, "marked": run.marked}
            if run.result_is_foreign:
                add("elsewhere", None, tree=run.result, index=index, entry=run.numbered_entry, **found)
            else:
                add("workspace", last, tree=run.result, index=index, entry=run.numbered_entry, **found)
        self._transaction.save(runs.run_key(self._project, run.name), self._record(run))

    def _fork_point(self, run: _Run) -> Result | None:
        results = reversed(self._results.get(run.parent or "", []))
        return next((each for each in results if each.tree == run.start and each.origin != "copy_in"), None)

    def _record(self, run: _Run) -> RunRecord:
        queue = queues.find_queue(self._transaction, self._project)
        kind: RunKind = "task" if "task" in run.labels and run.name.startswith("task-") else "command"
        kind = "worktree" if run.labels.keys() >= {"agent", "conversation", "worktree"} else kind
        kind = "integration" if queue and queue.run_number == run.number else kind
        is_merged = run.between or (kind == "task" and run.settled)
        sandbox = run.sandbox and _as(SandboxRecord, run.sandbox)
        if sandbox is not None and sandbox.last_seen is None:
            tree = run.start if run.result_is_foreign else run.result or run.start
            sandbox = replace(sandbox, last_seen=WorkspaceState(tree, run.created_ns, platforms.boot_id()))
        return replace(
            _as(RunRecord, run),
            family=self._families[run.name],
            kind=kind,
            sandbox=sandbox,
            commands=int(run.has_new_command),
            process=run.process and replace(run.process, pid=run.process.pid or None),
            closed="discarded" if run.was_discarded else "merged" if is_merged else None,
        )

    def _of_run(self, write: Write, tree: bytes | None = None) -> Write:
        own = self._results[write.run or ""]
        result = next((each for each in reversed(own) if each.tree == tree), own[-1])
        return replace(write, family=self._families[write.run or ""], result=result.number)

    def journal(self, old: _Journal) -> Journal:
        purpose, run = old.purpose, self._runs.get(old.purpose.run or "")
        write = Write(purpose.action, old.folder, old.steps)
        if purpose.action == "restore" and (entry := self._entries.get(purpose.restore_entry or 0)):
            write = replace(self._logged_write(entry, old.steps), folder=old.folder)
        if run is not None and purpose.base_after is not None:
            received = self._edits(run.base, purpose.base_after)
            unfinished = self._edits(purpose.base_after, purpose.result or purpose.base_after)
            partial = sorted({edit.path for edit in unfinished})
            write = replace(write, after=purpose.result, run=run.name, received=received, partial=partial)
            write = self._of_run(write, purpose.result)
        if purpose.action == "undo":
            point = purpose.restore_entry
            undone = [w for w in self._writes if (w.run == run.name if run else w.entry == point)]
            number = undone[-1].number if undone else 0
            write = replace(write, undoes=number, left=[step.path for step in purpose.steps_left])
        return Journal(purpose.project_folder, purpose.project_id, old.token, write)


def _as(new_type: type[T], old: Struct) -> T:
    return new_type(**{name: getattr(old, name) for name in new_type.__struct_fields__})
