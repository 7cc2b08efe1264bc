"""Everything in history that keeps objects alive."""

import os
from collections.abc import Iterable, Iterator

from snapstore.compare.edits import Edit
from snapstore.folder.write.journal import Journal
from snapstore.history import log, projects, runs, tags
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, UndoRecord
from snapstore.objects import keys
from snapstore.objects.reachable import Root
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import BLOB_KINDS


def _present(*ids: bytes | None) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(id for id in ids if id is not None))


def _blobs_of(steps: Iterable[Edit]) -> tuple[bytes, ...]:
    states = (state for step in steps for state in (step.old, step.new))
    return tuple(state.id for state in states if state is not None and state.kind in BLOB_KINDS)


def _if_stored(transaction: Transaction, tree: bytes | None) -> bytes | None:
    """`tree` if the store has it. 0.1 does not keep trees for undos and forks, so its `gc` may drop them."""
    return tree if tree is not None and transaction.has(keys.TREE + tree) else None


def entry_root(entry: LogRecord, *more_trees: bytes | None) -> Root:
    return Root(f"entry {entry.number}", _present(entry.tree, *more_trees), _present(entry.rules))


def run_root(transaction: Transaction, project: ProjectRef, run: RunRecord) -> Root:
    undos = [undo for _, undo in transaction.records(runs.undo_prefix(project, run.name), UndoRecord)]
    last_seen = run.sandbox.last_seen.tree if run.sandbox and run.sandbox.last_seen else None
    bases = (base for undo in undos for base in (undo.base_before, _if_stored(transaction, undo.base_after)))
    layer = run.sandbox.layer if run.sandbox and run.sandbox.copy == "overlay" else None
    below = None if layer is None else layer.tree
    trees = _present(run.start, run.base, run.result, run.workspace_base, last_seen, below, *bases)
    blobs = _blobs_of(step for undo in undos for step in undo.steps)
    return Root(f"run {run.name}", trees, _present(run.rules, *blobs))


def _journal_root(journal: Journal) -> Root:
    purpose = journal.purpose
    label = f"the unfinished {purpose.action} in {os.fsdecode(journal.folder)}"
    trees = _present(purpose.result, purpose.base_after, purpose.workspace_base_after)
    return Root(label, trees, _blobs_of(journal.steps))


def fixed_roots(transaction: Transaction, project: ProjectRef) -> Iterator[Root]:
    """The roots that `forget` never drops: tags and unfinished writes."""
    for tag in tags.all_tags(transaction, project):
        yield Root(f"tag {tag.name}", (tag.tree,), _present(tag.rules))
    yield from map(_journal_root, projects.own_journals(transaction, project))


def project_roots(transaction: Transaction, project: ProjectRef) -> list[Root]:
    return [
        *(
            entry_root(e, _if_stored(transaction, e.restored), _if_stored(transaction, e.base))
            for e in log.newest_first(transaction, project)
        ),
        *(run_root(transaction, project, run) for run in runs.all_runs(transaction, project)),
        *fixed_roots(transaction, project),
    ]


def all_roots(transaction: Transaction) -> dict[ProjectRef, list[Root]]:
    return {project: project_roots(transaction, project) for project in projects.check_listed(transaction)}
