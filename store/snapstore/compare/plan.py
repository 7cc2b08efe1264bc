"""The three-way planner: given edits and what the target has now, what to write. It writes nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple, Protocol, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from snapstore import platforms
from snapstore.compare.edits import FOLDER, Edit, State, has_kind, is_folder, without
from snapstore.objects import paths
from snapstore.objects.trees import BLOB_KINDS, REGULAR_KINDS, Kind


class Target(Protocol):
    """What the edits are applied to: a folder or a stored tree."""

    @property
    def keeps_modes(self) -> bool: ...

    def state(self, path: bytes) -> State | None:
        """What is at `path`. None if it is absent, is spelled in another case, or lies below a link."""

    def names_in(self, folder: bytes) -> Collection[bytes]: ...

    def folds(self, folder: bytes, name: bytes, other: bytes) -> bool:
        """Whether the file system takes the two names for the same in `folder`, which need not exist."""


Merge: TypeAlias = Callable[[Edit, State], tuple[State, bool] | None]
"""Merges an edit with the target's file. Gives the content and whether it is clean, or None to refuse."""


class Settling(NamedTuple):
    """How to resolve a conflict, other than by merging lines."""

    winner: Literal["ours", "theirs"] | None = None
    moved_to: Callable[[bytes], bytes | None] = lambda _: None
    """Gives the new path of a file that the edits delete. Called only after a conflict."""


JUST_REPORT = Settling()


class PathConflict(NamedTuple):
    path: bytes
    reason: str


class Plan(Struct):
    steps: list[Edit] = []
    """From what the target has to what it should have, parents first."""
    received: set[bytes] = set()
    """Edits that the target will contain: written, merged, or there already."""
    merged: set[bytes] = set()
    conflicts: list[PathConflict] = []
    """These paths are not written, except those with the reason `marked`, which get conflict markers."""
    resolved: list[PathConflict] = []
    """The conflicts that `Settling.winner` has resolved."""
    moved_to: dict[bytes, bytes] = {}
    """The new path of each conflicting file that the edits have moved."""


def make_plan(
    edits: list[Edit], target: Target, merge: Merge | None = None, settling: Settling = JUST_REPORT
) -> Plan:
    """`edits` come parents first."""
    plan = _plan_once(edits, target, merge, settling.winner)
    edited = (item.path for item in plan.conflicts + plan.resolved if item.reason == "deleted_there")
    moves = {path: arrival for path in edited if (arrival := settling.moved_to(path))}
    if moves:
        edits, clean = _following_moves(edits, moves, plan, target, merge)
        # A move that is not made must not leave a second copy behind.
        created = {step.path for step in plan.steps if step.old is None}
        withheld = set() if settling.winner == "theirs" else (created & set(moves.values())) - clean.keys()
        plan = _plan_once([e for e in edits if e.path not in withheld], target, merge, settling.winner)
        plan.received |= withheld if settling.winner == "ours" else set()
        plan.merged |= {path for path in clean if clean[path]}
        plan.conflicts = sorted(plan.conflicts + [PathConflict(p, "marked") for p in clean if not clean[p]])
    blocked = {path for path, reason in plan.conflicts if reason != "marked"}
    blocked |= {path for path, _ in plan.resolved if settling.winner == "ours"}
    deleted = (step.path for step in plan.steps if blocked and step.new is None and not is_folder(step.old))
    if stuck := {
        path: arrival for path in deleted if (arrival := settling.moved_to(path)) in blocked and arrival
    }:
        # The two halves of a move are settled together, or the file would be lost.
        kept = without(plan.steps, set(stuck))
        dropped = {step.path for step in plan.steps} - {step.path for step in kept}
        plan.steps = kept
        plan.received -= set() if settling.winner == "ours" else dropped
        settled = plan.resolved if settling.winner == "ours" else plan.conflicts
        settled[:] = sorted([*settled, *(PathConflict(path, "move_blocked") for path in stuck)])
    plan.moved_to = moves | stuck
    return plan


def _plan_once(edits: list[Edit], target: Target, merge: Merge | None, winner: str | None) -> Plan:
    plan = _Planner(target, merge, winner, set()).run(edits)
    if clashes := _folded_names(plan.steps, target):
        plan = _Planner(target, merge, winner, clashes).run(edits)
    return plan


def _following_moves(
    edits: list[Edit], moves: dict[bytes, bytes], plan: Plan, target: Target, merge: Merge | None
) -> tuple[list[Edit], dict[bytes, bool]]:
    """Carries the target's edits over to the new paths. Also returns whether each merged cleanly."""
    by_path, clean = {edit.path: edit for edit in edits}, {}
    # The old file may go only if its new path is sure to be written.
    created = {step.path: step.new for step in plan.steps if step.old is None}
    for path, arrival in moves.items():
        edit, present = Edit(path, by_path[path].old, created.get(arrival)), target.state(path)
        are_files = all(state and state.kind in REGULAR_KINDS for state in (edit.old, edit.new, present))
        if are_files and present and (outcome := _merged(edit, present, merge)):
            by_path[path], by_path[arrival] = Edit(path, present, None), Edit(arrival, None, outcome[0])
            clean[arrival] = outcome[1]
    return list(by_path.values()), clean


def _merged(edit: Edit, present: State, merge: Merge | None) -> tuple[State, bool] | None:
    assert edit.new is not None
    if merge is None or (outcome := merge(edit, present)) is None:
        return None
    mode_changed = edit.old is None or edit.old.kind is not edit.new.kind
    merged = replace(outcome[0], kind=edit.new.kind if mode_changed else present.kind)
    return _with_permissions(edit, present, merged), outcome[1]


class _Planner(Struct):
    target: Target
    merge: Merge | None
    winner: str | None
    clashes: set[bytes]
    steps: dict[bytes, Edit] = {}
    plan: Plan = field(default_factory=Plan)
    in_conflict: set[bytes] = set()
    above_conflicts: set[bytes] = set()

    def run(self, edits: list[Edit]) -> Plan:
        folders_to_remove = []
        for edit in edits:
            present = self.target.state(edit.path)
            if is_folder(edit.old) and is_folder(present):
                folders_to_remove.append((edit, present))
            else:
                self._conclude(edit, self._overruled(edit, present, self._plan_path(edit, present)))
        # Whether a folder can go depends on all that is in it.
        for edit, present in reversed(folders_to_remove):
            if edit.new is not None or edit.path not in self.above_conflicts:
                self._conclude(edit, self._plan_folder_removal(edit, present))
        self.plan.steps = [self.steps[path] for path in sorted(self.steps)]
        self.plan.conflicts.sort()
        return self.plan

    def _overruled(self, edit: Edit, present: State | None, conflict: str | None) -> str | None:
        """Lets `theirs` replace a file or a link, but not a folder, whose contents would be lost unseen."""
        if conflict is None or self.winner != "theirs" or (present and present.kind not in BLOB_KINDS):
            return conflict
        if (remaining := self._plan_path(Edit(edit.path, present, edit.new), present)) is None:
            self.plan.resolved.append(PathConflict(edit.path, conflict))
        return remaining

    def _conclude(self, edit: Edit, conflict: str | None) -> None:
        if conflict is not None and self.winner == "ours":
            self.plan.received.add(edit.path)
            self.in_conflict.add(edit.path)
            self.plan.resolved.append(PathConflict(edit.path, conflict))
            return
        if conflict in (None, "marked"):
            self.plan.received.add(edit.path)
        else:
            self.in_conflict.add(edit.path)
            self.above_conflicts.update(paths.parents(edit.path))
        if conflict is not None:
            self.plan.conflicts.append(PathConflict(edit.path, conflict))

    def _plan_path(self, edit: Edit, present: State | None) -> str | None:
        """Adds the steps for `edit`, or returns why it conflicts."""
        if has_kind(present, Kind.UNREADABLE):
            return "unreadable"
        if present is None and (obstacle := self._obstacle_above(edit)):
            return obstacle
        if self._same(present, edit.new):
            return None
        if not self._same(present, edit.old):
            return self._plan_merge(edit, present)
        if present is None:
            if self.clashes and paths.is_within(edit.path, self.clashes):
                return "name_folded"
            for folder in paths.parents(edit.path):
                if self._planned_state(folder) is not None:
                    break
                self.steps[folder] = Edit(folder, None, FOLDER)
        self.steps[edit.path] = Edit(
            edit.path, present, edit.new and _with_permissions(edit, present, edit.new)
        )
        return None

    def _obstacle_above(self, edit: Edit) -> str | None:
        for folder in paths.parents(edit.path):
            state = self._planned_state(folder)
            if state is None:
                if folder in self.in_conflict and edit.new is not None:
                    return "deleted_here"
                continue
            if is_folder(state) or (edit.new is None and folder in self.plan.received):
                return None
            if state.kind is Kind.UNREADABLE:
                return "unreadable"
            if state.kind is Kind.SYMLINK:
                return "parent_is_link"
            return None if edit.new is None else "parent_is_file"
        return None

    def _plan_merge(self, edit: Edit, present: State | None) -> str | None:
        old, new = edit.old, edit.new
        if present is None:
            return "deleted_here"
        if new is None:
            return "deleted_there"
        if not all(state.kind in REGULAR_KINDS for state in (old, new, present) if state is not None):
            return "in_the_way" if old is None else "changed_both"
        if (outcome := _merged(edit, present, self.merge)) is None:
            return "added_both" if old is None else "edited_both"
        merged, clean = outcome
        if not self._same(present, merged):
            self.steps[edit.path] = Edit(edit.path, present, merged)
        if not clean:
            return "marked"
        self.plan.merged.add(edit.path)
        return None

    def _plan_folder_removal(self, edit: Edit, present: State | None) -> str | None:
        inside = (paths.join(edit.path, name) for name in self.target.names_in(edit.path))
        if all(path in self.steps and self.steps[path].new is None for path in inside):
            self.steps[edit.path] = Edit(edit.path, present, edit.new)
            return None
        # What the user has in the folder stays, and the folder with it.
        return None if edit.new is None else "in_the_way"

    def _planned_state(self, path: bytes) -> State | None:
        return self.steps[path].new if path in self.steps else self.target.state(path)

    def _same(self, one: State | None, other: State | None) -> bool:
        if one is None or other is None:
            return one is other
        if not self.target.keeps_modes and one.kind in REGULAR_KINDS and other.kind in REGULAR_KINDS:
            return one.id == other.id
        return (one.kind, one.id) == (other.kind, other.id)


def _with_permissions(edit: Edit, present: State | None, new: State) -> State:
    """An edited file keeps the target's permission bits, apart from a changed executable bit."""
    if present is None or present.permissions is None:
        return new
    if new.kind not in REGULAR_KINDS or present.kind not in REGULAR_KINDS:
        return new
    bits = present.permissions
    # When an edit is taken back and nobody has changed the bits since, they go back exactly.
    if new.permissions is not None and edit.old is not None and edit.old.permissions == bits:
        return new
    if new.kind is not present.kind:
        bits = bits | 0o100 | (bits & 0o044) >> 2 if new.kind is Kind.EXECUTABLE else bits & ~0o111
    return replace(new, permissions=bits)


def _folded_names(steps: list[Edit], target: Target) -> set[bytes]:
    """New paths that would collide with a sibling, where the file system ignores case or Unicode form."""
    removed = {step.path for step in steps if step.new is None}
    created: dict[bytes, list[bytes]] = defaultdict(list)
    for step in steps:
        if step.old is None:
            folder, name = paths.split(step.path)
            created[folder].append(name)
    clashes = set()
    for folder, new_names in created.items():
        staying = [name for name in target.names_in(folder) if paths.join(folder, name) not in removed]
        alike = defaultdict(list)
        for name in staying + new_names:
            alike[platforms.folded(name)].append(name)
        for name in new_names:
            others = alike[platforms.folded(name)]
            if any(other != name and target.folds(folder, name, other) for other in others):
                clashes.add(paths.join(folder, name))
    return clashes
