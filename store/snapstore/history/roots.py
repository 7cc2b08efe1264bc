"""Everything in history that keeps objects alive."""

from collections.abc import Iterator

from snapstore.history import comments, journals, log, projects, tags, writes
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.writes import Write
from snapstore.objects.paths import printable
from snapstore.objects.reachable import Root
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import BLOB_KINDS


def _present(*ids: bytes | None) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(id for id in ids if id is not None))


def _blobs_of(*these: Write) -> tuple[bytes, ...]:
    edits = (edit for write in these for edit in (*write.steps, *write.received))
    states = (state for edit in edits for state in (edit.old, edit.new))
    return _present(*(state.id for state in states if state is not None and state.kind in BLOB_KINDS))


def entry_root(entry: LogRecord) -> Root:
    return Root(f"entry {entry.number}", _present(entry.tree, entry.before), _present(entry.rules))


def write_root(write: Write) -> Root:
    return Root(f"entry {write.entry}" if write.entry else "an undo", (), _blobs_of(write))


def run_root(transaction: Transaction, run: RunHistory) -> Root:
    """All that is needed to derive its base, to place its comments and to go on.

    Its other results live by their log entries.
    """
    sandbox, needed = run.record.sandbox, [run.start, run.latest, run.in_workspace]
    needed += [each for each in run.family.results.values() if each.number in run.family.fork_points]
    trees = _present(
        *(each.tree for each in needed),
        *(each.ignored for each in run.results),
        *(each.base for each in run.family.results.values()),
        *(each.tree for each in comments.of_run(transaction, run.ref.project, run.record)),
        sandbox.last_seen.tree if sandbox and sandbox.last_seen else None,
        sandbox.layer.tree if sandbox and sandbox.layer and sandbox.copy == "overlay" else None,
    )
    of_git = (blob for each in run.results for work in each.git for blob in work.blobs())
    blobs = _present(*(each.rules for each in needed), *of_git, *_blobs_of(*run.family.writes))
    return Root(f"run {run.name}", trees, blobs)


def fixed_roots(transaction: Transaction, project: ProjectRef) -> Iterator[Root]:
    """The roots that `forget` never drops: tags and unfinished writes."""
    for tag in tags.all_tags(transaction, project):
        yield Root(f"tag {tag.name}", (tag.tree,), _present(tag.rules))
    for write in (journal.write for journal in journals.of_project(transaction, project)):
        label = f"the unfinished {write.kind} in {printable(write.folder)}"
        yield Root(label, _present(write.before, write.after), _blobs_of(write))


def project_roots(transaction: Transaction, project: ProjectRef) -> list[Root]:
    return [
        *map(entry_root, log.newest_first(transaction, project)),
        *(run_root(transaction, run) for run in RunHistory.every(transaction, project)),
        *map(write_root, writes.newest_first(transaction, project)),
        *fixed_roots(transaction, project),
    ]


def all_roots(transaction: Transaction) -> dict[ProjectRef, list[Root]]:
    return {project: project_roots(transaction, project) for project in projects.check_listed(transaction)}
