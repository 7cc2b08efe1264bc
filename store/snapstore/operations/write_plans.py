"""What apply, undo and restore share: the options, the outcome of a plan, and the refusal of conflicts."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from msgspec.structs import replace

from snapstore.compare.edits import Edit, visible
from snapstore.compare.plan import PathConflict, Plan, Settling
from snapstore.errors import Hint, InputError, joined_hints, option_hint
from snapstore.folder.write.journal import Purpose
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import transitions
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.history.transitions import OvertakenError
from snapstore.operations.folder_transaction import FolderTransaction
from snapstore.results.entries import Skipped
from snapstore.results.writes import Applied, Conflict, ConflictError, Written
from snapstore.session import StrPath

OnConflict: TypeAlias = Literal["fail", "skip", "markers", "ours", "theirs"]


_MERGEABLE = ("edited_both",)
_DONE = {"apply": "applied", "undo": "undone", "revert": "reverted", "rewind": "rewound"}
_SKIP = option_hint("on_conflict", "writes all but the conflicting files", "skip")
_OURS = option_hint("on_conflict", "keeps your version, and `theirs` replaces it", "ours")
_MERGE = option_hint("merge", "merges edits that do not overlap")
_MARKERS = option_hint("on_conflict", "writes both versions into the file", "markers")


class WriteOptions(NamedTuple):
    dry_run: bool
    merge: bool = False
    on_conflict: OnConflict = "fail"
    allow_protected: bool = False
    paths: Iterable[StrPath] = ()
    allow_links: bool = False
    hunks: Iterable[str] | None = None

    @property
    def winner(self) -> Literal["ours", "theirs"] | None:
        return self.on_conflict if self.on_conflict in ("ours", "theirs") else None

    def check(self, *, with_winners: bool = False) -> None:
        """Only an apply accepts `ours` and `theirs`: what an undo overwrote could not be brought back."""
        ways = get_args(OnConflict)[: None if with_winners else 3]
        if self.on_conflict not in ways:
            message = f"'{self.on_conflict}' is not a way to handle conflicts in this operation"
            raise InputError("usage", message, f"use {', '.join(ways[:-1])} or {ways[-1]}")


def plan_with(
    write: FolderTransaction,
    edits: list[Edit],
    options: WriteOptions,
    label: str,
    private: PrivatePaths | None = None,
    *,
    tighten: bool = False,
    moved_to: Callable[[bytes], bytes | None] = lambda _: None,
    with_winners: bool = False,
) -> Plan:
    """`label` names the incoming side in conflict markers."""
    options.check(with_winners=with_winners)
    markers = options.on_conflict == "markers"
    return write.plan(
        edits,
        write.merger(label, markers=markers) if options.merge or markers else None,
        private,
        tighten=tighten,
        settling=Settling(options.winner, moved_to),
    )


def conflicts_of(
    conflicts: Iterable[PathConflict], moved_to: Mapping[bytes, bytes] = {}
) -> tuple[Conflict, ...]:
    return tuple(
        Conflict(os.fsdecode(path), reason, os.fsdecode(moved_to.get(path, b"")) or None)
        for path, reason in conflicts
    )


def outcome_of(
    plan: Plan,
    run: str | None,
    result: bytes | None,
    skipped: tuple[Skipped, ...] = (),
    warnings: tuple[str, ...] = (),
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
    merged = tuple(Written(os.fsdecode(path), "modified") for path in sorted(plan.merged))
    return Applied(
        run,
        result.hex() if result else None,
        tuple(applied),
        merged,
        conflicts_of(plan.conflicts, plan.moved_to),
        skipped,
        warnings,
        conflicts_of(sorted(plan.resolved), plan.moved_to),
    )


def counted_conflicts(outcome: Applied) -> str:
    return "1 file" if len(outcome.conflicts) == 1 else f"{len(outcome.conflicts):,} files"


def refuse_conflicts(
    outcome: Applied, options: WriteOptions, command: str, since: str, retry: str = ""
) -> None:
    if not outcome.conflicts or options.on_conflict != "fail":
        return
    ways = [_SKIP, _OURS] if command == "apply" else [_SKIP]
    if any(conflict.reason in _MERGEABLE or conflict.moved_to for conflict in outcome.conflicts):
        ways.insert(0, _MARKERS if options.merge else _MERGE)
    message = f"{counted_conflicts(outcome)} changed here {since}; nothing was {_DONE[command]}"
    run = f" --run {outcome.run}" if outcome.run else ""
    retry = retry or f"snap {command}{run}"
    plain, with_flags = joined_hints("; ", ways)
    hint = Hint(plain, f"with `{retry}`, {with_flags}")
    raise ConflictError("conflict", message, hint, replace(outcome, applied=(), merged=()))


def refuse_late_conflict(outcome: Applied, conflict: PathConflict | None, command: str) -> None:
    if conflict is not None:
        message = f"{os.fsdecode(conflict.path)} changed during the {command}, and that change was kept"
        nothing_written = replace(outcome, applied=(), merged=(), conflicts=conflicts_of([conflict]))
        raise ConflictError(
            "conflict", message, Hint("try again", f"run `snap {command}` again"), nothing_written
        )


def carry_out_for_run(
    write: FolderTransaction, plan: Plan, purpose: Purpose, project: ProjectRef, run: RunRecord
) -> PathConflict | None:
    """Refuses if the run's base has changed since `run` was loaded."""
    try:
        return write.carry_out(
            plan, purpose, lambda t: transitions.begin_write(t, project, run, write.folder)
        )
    except OvertakenError:
        message = f"another command changed run {run.name} during the {purpose.action}; nothing was changed"
        raise ConflictError(
            "unexpected_result",
            message,
            Hint(
                "the run's diff shows what is staged now",
                f"`snap diff --run {run.name}` shows what is staged now",
            ),
        ) from None
