"""The three-way planner: given edits and what the target has now, what to write. It writes nothing."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from snapstore.compare.edits import FOLDER, Edit, State, has_kind, is_folder
from snapstore.objects import paths
from snapstore.objects.trees import REGULAR_KINDS, Kind


class Target(Protocol):
    @property
    def keeps_modes(self) -> bool: ...

    def state(self, path: bytes) -> State | None:
        """None unless that very spelling exists, below real folders."""

    def names_in(self, folder: bytes) -> Collection[bytes]: ...

    def folds(self, folder: bytes, name: bytes, other: bytes) -> bool:
        """Whether the two names would be one in `folder`, which need not exist yet."""


Merge: TypeAlias = Callable[[Edit, State], tuple[State, bool] | None]
"""Merges an edit with the target's file. Gives the content and whether it is clean, or None to refuse."""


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
    """With the reason `marked`, the path is written with conflict markers. No other is written."""


def make_plan(edits: list[Edit], target: Target, merge: Merge | None = None) -> Plan:
    """`edits` come parents first."""
    plan = _Planner(target, merge, set()).plan(edits)
    if clashes := _folded_names(plan.steps, target):
        plan = _Planner(target, merge, clashes).plan(edits)
    return plan


class _Planner:
    def __init__(self, target: Target, merge: Merge | None, clashes: set[bytes]) -> None:
        self._target = target
        self._merge = merge
        self._clashes = clashes
        self._steps: dict[bytes, Edit] = {}
        self._plan = Plan()
        self._in_conflict: set[bytes] = set()
        self._above_conflicts: set[bytes] = set()

    def plan(self, edits: list[Edit]) -> Plan:
        folders_to_remove = []
        for edit in edits:
            present = self._target.state(edit.path)
            if is_folder(edit.old) and is_folder(present):
                folders_to_remove.append((edit, present))
            else:
                self._conclude(edit, self._plan_path(edit, present))
        # Whether a folder can go depends on all that is in it.
        for edit, present in reversed(folders_to_remove):
            if edit.new is not None or edit.path not in self._above_conflicts:
                self._conclude(edit, self._plan_folder_removal(edit, present))
        self._plan.steps = [self._steps[path] for path in sorted(self._steps)]
        self._plan.conflicts.sort()
        return self._plan

    def _conclude(self, edit: Edit, conflict: str | None) -> None:
        if conflict in (None, "marked"):
            self._plan.received.add(edit.path)
        else:
            self._in_conflict.add(edit.path)
            self._above_conflicts.update(paths.parents(edit.path))
        if conflict is not None:
            self._plan.conflicts.append(PathConflict(edit.path, conflict))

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
            if self._clashes and paths.is_within(edit.path, self._clashes):
                return "name_folded"
            for folder in paths.parents(edit.path):
                if self._planned_state(folder) is not None:
                    break
                self._steps[folder] = Edit(folder, None, FOLDER)
        self._steps[edit.path] = Edit(edit.path, present, _with_permissions(edit, present, edit.new))
        return None

    def _obstacle_above(self, edit: Edit) -> str | None:
        for folder in paths.parents(edit.path):
            state = self._planned_state(folder)
            if state is None:
                if folder in self._in_conflict and edit.new is not None:
                    return "deleted_here"
                continue
            if is_folder(state) or (edit.new is None and folder in self._plan.received):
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
        outcome = self._merge(edit, present) if self._merge else None
        if outcome is None:
            return "added_both" if old is None else "edited_both"
        content, clean = outcome
        mode_changed = old is None or old.kind is not new.kind
        merged = replace(content, kind=new.kind if mode_changed else present.kind)
        if not self._same(present, merged):
            self._steps[edit.path] = Edit(edit.path, present, _with_permissions(edit, present, merged))
        if not clean:
            return "marked"
        self._plan.merged.add(edit.path)
        return None

    def _plan_folder_removal(self, edit: Edit, present: State | None) -> str | None:
        inside = (paths.join(edit.path, name) for name in self._target.names_in(edit.path))
        if all(path in self._steps and self._steps[path].new is None for path in inside):
            self._steps[edit.path] = Edit(edit.path, present, edit.new)
            return None
        # What the user has in the folder stays, and the folder with it.
        return None if edit.new is None else "in_the_way"

    def _planned_state(self, path: bytes) -> State | None:
        return self._steps[path].new if path in self._steps else self._target.state(path)

    def _same(self, one: State | None, other: State | None) -> bool:
        if one is None or other is None:
            return one is other
        if not self._target.keeps_modes and one.kind in REGULAR_KINDS and other.kind in REGULAR_KINDS:
            return one.id == other.id
        return (one.kind, one.id) == (other.kind, other.id)


def _with_permissions(edit: Edit, present: State | None, new: State | None) -> State | None:
    """An edited file keeps the target's permission bits, apart from a changed executable bit."""
    if new is None or present is None or present.permissions is None:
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
    """New paths whose names the target's file system would not tell from a neighbour's."""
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
            alike[_folded(name)].append(name)
        for name in new_names:
            if any(other != name and target.folds(folder, name, other) for other in alike[_folded(name)]):
                clashes.add(paths.join(folder, name))
    return clashes


def _folded(name: bytes) -> str:
    return unicodedata.normalize("NFD", name.decode(errors="surrogateescape").casefold())
