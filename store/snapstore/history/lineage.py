"""Which earlier log entry an entry is compared with, to tell what it changed."""

from snapstore.history import log
from snapstore.history.log import LogKind, LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.objects.transaction import Transaction

# The log mixes states of the project's folder with the trees of runs, which are no later versions of them.
_COMPARED_WITH: dict[LogKind, tuple[LogKind, ...]] = {
    "snapshot": ("snapshot", "restore"),
    "restore": ("snapshot", "restore"),
    "import": ("snapshot", "restore", "import"),
    "copy_in": ("snapshot", "restore", "copy_in"),
    "copy_out": ("copy_in", "copy_out"),
    "apply": ("copy_in", "apply"),
}
_OF_ONE_RUN = ("copy_out", "apply")


def predecessor(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> LogRecord | None:
    if entry.follows and (followed := log.find(transaction, project, entry.follows)):
        return followed
    for earlier in () if entry.before else log.newest_first(transaction, project, entry.number):
        is_related = entry.kind not in _OF_ONE_RUN or earlier.run == entry.run
        if is_related and earlier.kind in _COMPARED_WITH[entry.kind] and earlier.restored_folder is None:
            return earlier
    return None


def tree_before(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> bytes | None:
    """None if the entry is the first of its kind."""
    earlier = predecessor(transaction, project, entry)
    return earlier.tree if earlier else entry.before
