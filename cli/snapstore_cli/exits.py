"""Exit codes. Where several apply, the highest wins."""

from collections.abc import Iterable

from snapstore import ConflictError, DamageError, InputError, Skipped, SnapstoreError

DONE = 0
DIFFERENCES = NO_MATCH = 1
USAGE = 2
CONFLICT = 3
INCOMPLETE = 4
DAMAGED = 5
MACHINE = 6
NEVER_STARTED = 125
INTERRUPTED = 130
TERMINATED = 143


def for_error(error: SnapstoreError) -> int:
    if isinstance(error, ConflictError):
        return CONFLICT
    if isinstance(error, InputError):
        return USAGE
    return DAMAGED if isinstance(error, DamageError) else MACHINE


def for_skipped(skipped: Iterable[Skipped]) -> int:
    return INCOMPLETE if any(item.incomplete for item in skipped) else DONE
