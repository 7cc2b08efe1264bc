"""Keeps the bases of a run's forks, and of its earlier results, in step with what the project has received.

A fork starts with its parent's work. Once the parent has delivered that, the fork must build on it and not
deliver it a second time. Once the parent is undone, the fork must deliver it again. That work can also
arrive or leave in other ways, so a fork's first apply checks the project for it.
"""

from itertools import islice, takewhile

from snapstore.compare.edits import FOLDER, Edit, all_edits, edited_tree, is_folder
from snapstore.compare.tree_diff import PathFilter
from snapstore.compare.tree_target import TreeTarget
from snapstore.history import log, runs, transitions
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, UndoRecord
from snapstore.objects import paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import Kind
from snapstore.operations.folder_transaction import FolderTransaction
from snapstore.work import Work

_MOST_EARLIER_RESULTS = 20
_MOST_NAMED = 5


def follow(objects: ObjectStore, project: ProjectRef, before: RunRecord, work: Work) -> None:
    """`before` is the run as it stood before an apply or an undo."""
    with objects.database.reading() as transaction:
        run = runs.load_run(transaction, before.ref(project))
        if run.base == before.base:
            return
        forks = _descendants(transaction, project, run)
        entries = takewhile(
            lambda entry: entry.time_ns >= run.created_ns, log.newest_first(transaction, project)
        )
        numbered = (e for e in entries if run.owns(e) and e.base and e.number != run.numbered_entry)
        earlier = list(islice(numbered, _MOST_EARLIER_RESULTS))
    if not (forks or earlier):
        return
    edits = all_edits(objects.read_tree, before.base, run.base)
    is_undo = run.applies < before.applies
    with Ingest(objects, work, run.base) as ingest:
        fork_bases = [
            (fork, _moved(objects, ingest, edits, fork.base, starts, is_undo)) for fork, starts in forks
        ]
        entry_bases = [
            (e, _moved(objects, ingest, edits, e.base, [e.tree], is_undo))
            for e in earlier
            if e.base and objects.has_tree(e.base)
        ]
        with ingest.committing() as transaction:
            for fork, base in fork_bases:
                transitions.move_fork_base(transaction, ingest.read_tree, project, fork, base)
            for entry, base in entry_bases:
                log.amend(transaction, project, entry.number, base=base)


def inherited_paths(objects: ObjectStore, project: ProjectRef, parent: RunRecord) -> list[bytes]:
    """The files that the parent, and the runs that it descends from, have changed."""
    with objects.database.reading() as transaction:
        applies = [
            undo for _, undo in transaction.records(runs.undo_prefix(project, parent.name), UndoRecord)
        ]
    edits = all_edits(objects.read_tree, parent.base, runs.require_result(parent))
    edits += [step for undo in applies for step in undo.steps]
    return sorted({*parent.inherited, *(edit.path for edit in edits if not edit.involves(Kind.DIRECTORY))})


def warn_of_differences(
    objects: ObjectStore, write: FolderTransaction, run: RunRecord, result: bytes, only: PathFilter
) -> tuple[str, ...]:
    """Warns of inherited files that differ between the project and the fork, but that the apply leaves."""
    if run.applies or not run.inherited:
        return ()
    in_base, in_result = (TreeTarget(objects.read_tree, objects.root(tree)) for tree in (run.base, result))
    sides = (
        Edit(path, in_base.state(path), in_result.state(path)) for path in run.inherited if only.selects(path)
    )
    unchanged = [edit for edit in sides if edit.old == edit.new and not is_folder(edit.new)]
    if not (differing := [conflict.path for conflict in write.plan(unchanged).conflicts]):
        return ()
    named = paths.listed(differing, _MOST_NAMED)
    return (
        f"the project keeps its own version of {named}, which differs from the one in run {run.name};"
        f" `snap restore {run.name}@result -- PATH` takes the run's version",
    )


def _descendants(
    transaction: Transaction, project: ProjectRef, parent: RunRecord
) -> list[tuple[RunRecord, list[bytes]]]:
    """The forks that still have their inherited base, each with the start trees from `parent` down to it."""
    starts: dict[str, list[bytes]] = {parent.name: []}
    found = []
    for run in reversed(runs.all_runs(transaction, project)):
        if run.number > parent.number and run.parent is not None and run.parent in starts:
            starts[run.name] = [*starts[run.parent], *([] if run.rebased else [run.start])]
            found += [] if run.discarded or run.rebased or run.applies else [(run, starts[run.name])]
    return found


def _moved(
    objects: ObjectStore, ingest: Ingest, edits: list[Edit], base: bytes, starts: list[bytes], is_undo: bool
) -> bytes:
    """Returns `base` with the `edits` that deliver content of one of `starts` or, in an undo, remove it."""
    in_base, *in_starts = (TreeTarget(objects.read_tree, objects.root(tree)) for tree in (base, *starts))
    states = {
        edit.path: edit.new
        for edit in edits
        if in_base.state(edit.path) == edit.old
        and any(start.state(edit.path) == (edit.old if is_undo else edit.new) for start in in_starts)
    }
    # A folder goes only if all that the base has in it goes too.
    for path in sorted((path for path, state in states.items() if not is_folder(state)), reverse=True):
        if any(states.get(paths.join(path, name), FOLDER) is not None for name in in_base.names_in(path)):
            del states[path]
    return edited_tree(objects.read_tree, objects.root(base), states, ingest.add_tree).id
