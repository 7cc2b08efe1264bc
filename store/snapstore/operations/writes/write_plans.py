"""What all writes share: their options, and the outcome of a plan."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from msgspec import Struct

from snapstore.compare.edits import visible
from snapstore.compare.plan import PathConflict, Plan
from snapstore.errors import InputError
from snapstore.history.log import WriteKind
from snapstore.notices import Notice
from snapstore.operations.writes.hazards import Hazard, HazardReason
from snapstore.remedies import use_option
from snapstore.results.entries import Skipped
from snapstore.results.writes import Applied, Conflict, Written
from snapstore.session import StrPath

OnConflict: TypeAlias = Literal["fail", "skip", "markers", "ours", "theirs"]


class BranchOptions(NamedTuple):
    name: str
    ref: str | None = None
    message: str | None = None
    force: bool = False


def branch_options(
    name: str | None, ref: str | None, message: str | None, force: bool
) -> BranchOptions | None:
    if name is None and (ref is not None or message is not None or force):
        raise InputError(
            "usage", "--ref, --message and --force are for a branch", use_option("names it", branch=...)
        )
    if message is not None and (not message.strip() or "\0" in message):
        raise InputError("usage", "the commit message is empty, or has a NUL character", "give some text")
    return None if name is None else BranchOptions(name, ref, message, force)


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
    branch: BranchOptions | None = None
    explain: bool = False
    seen: str | None = None

    def __post_init__(self) -> None:
        if self.explain and (self.branch or not self.dry_run):
            raise InputError("usage", "`explain` is for a dry run of a write to the folder", "leave it out")
        if self.branch and (self.paths or self.hunks is not None):
            raise InputError("usage", "a branch gets all of a run's work", "leave the paths and hunks out")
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
        not (
            conflicts
            or any(item.incomplete or item.reason in ("link", "protected", "submodule") for item in skipped)
        ),
    )


def counted(conflicts: Collection[Conflict]) -> str:
    return "1 file" if len(conflicts) == 1 else f"{len(conflicts):,} files"
