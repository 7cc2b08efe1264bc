"""Keeps the bases of a run's forks, and of its earlier results, in step with what the project has received.

A fork starts with its parent's work. Once the parent has delivered that, the fork must build on it and not
deliver it a second time. Once the parent is undone, the fork must deliver it again.
"""

from itertools import islice, takewhile

from snapstore.compare.edits import FOLDER, Edit, all_edits, edited_tree, is_folder
from snapstore.compare.tree_target import TreeTarget
from snapstore.history import log, runs, transitions
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.objects import paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction
from snapstore.work import Work

_MOST_EARLIER_RESULTS = 20


def follow(objects: ObjectStore, project: ProjectRef, before: RunRecord, work: Work) -> None:
    """`before` is the run as it stood before an apply or an undo."""
    with objects.database.reading() as transaction:
        run = runs.load_run(transaction, before.ref(project))
        forks = _descendants(transaction, project, run)
        entries = takewhile(
            lambda entry: entry.time_ns >= run.created_ns, log.newest_first(transaction, project)
        )
        numbered = (e for e in entries if run.owns(e) and e.base and e.number != run.numbered_entry)
        earlier = list(islice(numbered, _MOST_EARLIER_RESULTS))
    if run.base == before.base or not (forks or earlier):
        return
    edits = all_edits(objects.read_tree, before.base, run.base)
    is_undo = run.applies < before.applies
    with Ingest(objects, work) as ingest:
        fork_bases = [
            (fork, _moved(objects, ingest, edits, fork.base, fork.start, is_undo)) for fork in forks
        ]
        entry_bases = [
            (e, _moved(objects, ingest, edits, e.base, e.tree, is_undo))
            for e in earlier
            if e.base and objects.has_tree(e.base)
        ]
        with ingest.committing() as transaction:
            for fork, base in fork_bases:
                transitions.move_fork_base(transaction, ingest.read_tree, project, fork, base)
            for entry, base in entry_bases:
                log.amend(transaction, project, entry.number, base=base)


def _descendants(transaction: Transaction, project: ProjectRef, parent: RunRecord) -> list[RunRecord]:
    """Those that still have work to deliver against the base that they inherited."""
    names, found = {parent.name}, []
    for run in reversed(runs.all_runs(transaction, project)):
        if run.number > parent.number and run.parent in names:
            names.add(run.name)
            found += [] if run.discarded or run.rebased or run.applies else [run]
    return found


def _moved(
    objects: ObjectStore, ingest: Ingest, edits: list[Edit], base: bytes, start: bytes, is_undo: bool
) -> bytes:
    """`base` with those of `edits` that deliver what `start` has, or take it back. The rest is later work."""
    in_base, in_start = (TreeTarget(objects.read_tree, objects.root(tree)) for tree in (base, start))
    states = {
        edit.path: edit.new
        for edit in edits
        if in_base.state(edit.path) == edit.old
        and in_start.state(edit.path) == (edit.old if is_undo else edit.new)
    }
    # A folder goes only if all that the base has in it goes too.
    for path in sorted((path for path, state in states.items() if not is_folder(state)), reverse=True):
        if any(states.get(paths.join(path, name), FOLDER) is not None for name in in_base.names_in(path)):
            del states[path]
    return edited_tree(objects.read_tree, objects.root(base), states, ingest.add_tree).id
