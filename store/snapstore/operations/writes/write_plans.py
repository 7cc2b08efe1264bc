"""What all writes share: their options, the outcome of a plan, and the refusal of conflicts."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from snapstore.compare.edits import visible
from snapstore.compare.plan import PathConflict, Plan
from snapstore.errors import InputError
from snapstore.history.writes import WriteKind
from snapstore.notices import Notice
from snapstore.objects.paths import printable
from snapstore.operations.writes.hazards import Hazard, HazardReason
from snapstore.remedies import use_option
from snapstore.results.entries import Skipped
from snapstore.results.writes import Applied, Conflict, ConflictError, Restored, Written
from snapstore.session import StrPath

if TYPE_CHECKING:
    from snapstore.operations.writes.folder_transaction import FolderTransaction

OnConflict: TypeAlias = Literal["fail", "skip", "markers", "ours", "theirs"]

_DONE = {
    "apply": "applied",
    "undo": "undone",
    "restore": "restored",
    "revert": "reverted",
    "rewind": "rewound",
}
_SKIP = use_option("writes all but the conflicting files", on_conflict="skip")
_OURS = use_option("keeps your version, and `theirs` replaces it", on_conflict="ours")
_MERGE = use_option("merges edits that do not overlap", merge=True)
_MARKERS = use_option("writes both versions into the file", on_conflict="markers")


class WriteOptions(Struct, kw_only=True):
    kind: WriteKind
    dry_run: bool = False
    merge: bool = False
    on_conflict: OnConflict = "fail"
    accept: Collection[str] = ()
    paths: Iterable[StrPath] = ()
    hunks: Iterable[str] | None = None
    allow_protected: bool = False
    allow_links: bool = False

    def __post_init__(self) -> None:
        ways = get_args(OnConflict)[: None if self.kind == "apply" else 3]
        if self.on_conflict not in ways:
            message = f"'{self.on_conflict}' is not a way to handle conflicts in this operation"
            raise InputError("usage", message, f"use {', '.join(ways[:-1])} or {ways[-1]}")
        self.accept = {self.accept} if isinstance(self.accept, str) else set(self.accept)
        for reason in sorted(self.accept.difference(get_args(HazardReason))):
            message = f"'{reason[:80]}' is not the reason of a conflict that can be accepted"
            raise InputError("usage", message, f"use one of {', '.join(get_args(HazardReason))}")

    @property
    def winner(self) -> Literal["ours", "theirs"] | None:
        return self.on_conflict if self.on_conflict in ("ours", "theirs") else None


def conflicts_of(
    conflicts: Iterable[PathConflict], moved_to: Mapping[bytes, bytes] = {}, hazards: Iterable[Hazard] = ()
) -> tuple[Conflict, ...]:
    return (
        *(Conflict(os.fsdecode(item.path), item.reason, None, item.detail, True) for item in hazards),
        *(
            Conflict(os.fsdecode(path), reason, os.fsdecode(moved_to.get(path, b"")) or None)
            for path, reason in conflicts
        ),
    )


def outcome_of(
    plan: Plan,
    run: str | None,
    result: bytes | None,
    skipped: tuple[Skipped, ...] = (),
    notices: tuple[Notice, ...] = (),
    hazards: Iterable[Hazard] = (),
) -> Applied:
    combined = plan.merged | {conflict.path for conflict in plan.conflicts}
    applied = [
        Written(
            os.fsdecode(step.path),
            "added" if step.old is None else "deleted" if step.new is None else "modified",
        )
        for step in visible(plan.steps)
        if step.path not in combined
    ]
    conflicts = conflicts_of(plan.conflicts, plan.moved_to, hazards)
    return Applied(
        run,
        result.hex() if result else None,
        tuple(applied),
        tuple(Written(os.fsdecode(path), "modified") for path in sorted(plan.merged)),
        conflicts,
        skipped,
        notices,
        conflicts_of(sorted(plan.resolved), plan.moved_to),
        not (conflicts or any(item.incomplete or item.reason in ("link", "protected") for item in skipped)),
    )


def counted(conflicts: Collection[Conflict]) -> str:
    return "1 file" if len(conflicts) == 1 else f"{len(conflicts):,} files"


def refuse_hazards(write: "FolderTransaction", unwritten: Applied | Restored) -> None:
    if not write.is_refused:
        return
    first, reasons = write.hazards[0], list(dict.fromkeys(item.reason for item in write.hazards))
    place = "" if first.path == b"." else f"{printable(first.path)}: "
    message = f"{place}{first.detail}; nothing was {_DONE[write.options.kind]}"
    remedy = use_option("goes ahead anyway", accept=reasons)
    raise ConflictError("conflict", message, remedy, outcome=unwritten)


def refuse_conflicts(write: "FolderTransaction", outcome: Applied, since: str) -> None:
    options, unwritten = write.options, replace(outcome, applied=(), merged=(), resolved=())
    of_content = [conflict for conflict in outcome.conflicts if not conflict.can_accept]
    if not of_content or options.on_conflict != "fail":
        refuse_hazards(write, unwritten)
        return
    ways = [_SKIP, _OURS] if options.kind == "apply" else [_SKIP]
    if any(
        item.reason == "edited_both" or (item.reason == "deleted_there" and item.moved_to)
        for item in of_content
    ):
        ways.insert(0, _MARKERS if options.merge else _MERGE)
    changed = [conflict for conflict in of_content if conflict.reason != "move_blocked"]
    message = f"{counted(changed)} changed here {since}; nothing was {_DONE[options.kind]}"
    if outcome.run and options.hunks is None:
        # The call that failed may have been a whole run, which must not be repeated.
        ways[0] = replace(ways[0], method=options.kind, run=outcome.run)
    raise ConflictError("conflict", message, *ways, outcome=unwritten)


def refuse_late_conflict(outcome: Applied, conflict: PathConflict | None, command: str) -> None:
    if conflict is not None:
        message = f"{printable(conflict.path)} changed during the {command}, and that change was kept"
        unwritten = replace(
            outcome, applied=(), merged=(), conflicts=conflicts_of([conflict]), complete=False
        )
        raise ConflictError("conflict", message, "try again", outcome=unwritten)
