"""Derives the base of a result: the tree that it began with, plus all of its work that the project has had.

The project can get that work by an apply of the result itself, of an ancestor, of a descendant or of a
sibling, and an undo takes it away again. So the base is found by replaying the family's writes.
"""

from collections.abc import Callable
from typing import NamedTuple

from snapstore.compare.edits import FOLDER, Edit, State, edited_tree, edits_to_apply, is_folder, visible
from snapstore.compare.skipped import SkipReason
from snapstore.compare.tree_diff import PathFilter, differences
from snapstore.compare.tree_target import TreeTarget
from snapstore.compare.waypoints import Waypoints
from snapstore.history.family import Family, Result
from snapstore.history.writes import Write
from snapstore.objects import paths, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import MemoryTrees, ReadTree, TreeEntry
from snapstore.work import Work


class _Move(NamedTuple):
    """What one write made of a path in a base."""

    write: int
    state: State | None
    is_certain: bool = True


class Base:
    """The base of one result, as far as the replay has come."""

    def __init__(self, read: ReadTree, family: Family, result: Result) -> None:
        self.result = result
        self._read = read
        self._lineage = {each.number for each in family.lineage(result)}
        self._last_rebase = family.last_rebase(result)
        anchor = family.anchor(result)
        assert anchor.base is not None
        self.since = anchor.number
        """Earlier writes are part of the tree that it began with."""
        self._root = trees.root_entry(read, anchor.base)
        self._began_with = TreeTarget(read, self._root)
        self._moves: dict[bytes, list[_Move]] = {}

    def state(self, path: bytes) -> State | None:
        moves = self._moves.get(path)
        return moves[-1].state if moves else self._began_with.state(path)

    def root(self, add_tree: Callable[[bytes, bytes], None]) -> TreeEntry:
        states = {path: moves[-1].state for path, moves in self._moves.items() if moves}
        # The undo of the write that made a folder leaves it if it holds the user's or a relative's files.
        in_use = {folder for path, state in states.items() if state for folder in paths.parents(path)}
        for path in sorted((path for path, state in states.items() if state is None), reverse=True):
            inside = (paths.join(path, name) for name in self._began_with.names_in(path))
            if path in in_use or any(states.get(each, FOLDER) for each in inside):
                states[path] = FOLDER
        return edited_tree(self._read, self._root, states, add_tree) if states else self._root

    def uncertain(self) -> set[bytes]:
        return {path for path, moves in self._moves.items() if moves and not moves[-1].is_certain}

    def builds_on(self, write: Write, path: bytes) -> bool:
        is_unseen = write.number < self._last_rebase or path in write.partial
        return is_unseen or any(move.write == write.number for move in self._moves.get(path, ()))

    def nearest_shared(self, family: Family, other: Result) -> Result | None:
        return next((each for each in family.lineage(other) if each.number in self._lineage), None)

    def receive(self, write: Write, edits: list[Edit]) -> None:
        for edit in edits:
            present = self.state(edit.path)
            if present != edit.new or write.result == self.result.number:
                is_certain = present == edit.old or write.result == self.result.number
                move = _Move(write.number, edit.new if is_certain else present, is_certain)
                self._moves.setdefault(edit.path, []).append(move)

    def take_back(self, undo: Write) -> None:
        if undo.undoes > self.since:
            for edit in undo.received:
                moves = self._moves.get(edit.path, [])
                undone = (at for at, move in enumerate(moves) if move.write == undo.undoes)
                del moves[next(undone, len(moves)) :]
            return
        on_disk = {step.path: step for step in undo.steps} if undo.undoes < self._last_rebase else {}
        for edit in undo.received:
            present, step = self.state(edit.path), on_disk.get(edit.path)
            if present == edit.old or step is not None:
                # A rebase may have mixed the apply with the user's edits, which stay in the base. But if
                # the user has edited the file again since, the result lacks that and must not replace it.
                is_mixed = step is not None and present != edit.old and present == _plain(step.old)
                state = _plain(step.new) if step is not None and is_mixed else edit.new
                self._moves.setdefault(edit.path, []).append(_Move(undo.number, state))


def _plain(state: State | None) -> State | None:
    """As a tree has it."""
    return state and (FOLDER if is_folder(state) else State(state.kind, state.id, state.size))


def replay(read: ReadTree, family: Family, result: Result) -> Base:
    # What a relative delivers of a shared ancestor depends on what the project had of that ancestor.
    shared = (each for each in family.lineage(result) if each is result or each.number in family.fork_points)
    bases = {each.number: Base(read, family, each) for each in shared}
    for write in family.writes:
        affected = [base for base in bases.values() if write.number > base.since]
        if write.kind == "undo":
            for base in affected:
                base.take_back(write)
            continue
        for base, edits in [(base, _shared_edits(read, family, write, base, bases)) for base in affected]:
            base.receive(write, edits)
    return bases[result.number]


def _shared_edits(
    read: ReadTree, family: Family, write: Write, base: Base, bases: dict[int, Base]
) -> list[Edit]:
    """What `write` delivered of the work that its result shares with that of `base`."""
    shared = base.nearest_shared(family, family.results[write.result])
    if shared is None:
        return []
    if shared.number == write.result:
        return write.received
    in_shared, partial = TreeTarget(read, trees.root_entry(read, shared.tree)), set(write.partial)
    # Some hunks of a later result may hold any part of the shared work, so they count as none of it.
    whole = (edit.path for edit in write.received if edit.path not in partial)
    edits = (Edit(path, bases[shared.number].state(path), in_shared.state(path)) for path in whole)
    return [edit for edit in edits if edit.old != edit.new]


def base_of(objects: ObjectStore, family: Family, result: Result) -> bytes:
    """The id of a stored tree. It is stored now if need be, and takes the store's lock for that."""
    if known := _without_replay(family, result):
        return known
    with objects.lock.held():
        base = replay(objects.read_tree, family, result)
        if not objects.has_tree(id := base.root(MemoryTrees().add_tree).id):
            with Work() as work, Ingest(objects, work, result.tree) as ingest:
                base.root(ingest.add_tree)
                ingest.commit()
    return id


def in_memory(read: ReadTree, family: Family, result: Result) -> tuple[bytes, ReadTree]:
    """As `base_of`, for a caller that must not write. Also returns a reader that knows the tree."""
    if known := _without_replay(family, result):
        return known, read
    memory = MemoryTrees(read)
    return replay(read, family, result).root(memory.add_tree).id, memory.read


def count_staged(read: ReadTree, family: Family, result: Result) -> tuple[int, int]:
    """How many changes a plain apply would write, and how many links and protected paths it would skip."""
    base, read = in_memory(read, family, result)
    edits, skipped = ([], []) if base == result.tree else edits_to_apply(read, base, result.tree)
    pending = {edit.path for edit in visible(edits)} | uncertain(read, family, result)
    return len(pending), sum(item.reason is not SkipReason.UNREADABLE for item in skipped)


def uncertain(read: ReadTree, family: Family, result: Result) -> set[bytes]:
    """The paths of which a relative has delivered a part that cannot be told from the rest."""
    return set() if _without_replay(family, result) else replay(read, family, result).uncertain()


def _without_replay(family: Family, result: Result) -> bytes | None:
    anchor, last = family.anchor(result), family.writes[-1] if family.writes else None
    if last is None or last.number < anchor.number:
        return anchor.base
    return result.tree if last.completes and last.result == result.number else None


class Inherited(NamedTuple):
    """The work of a result's ancestors that the project has not received."""

    taken_back: list[Edit]
    """Where the result has changed it back to its base. Each of these edits has two equal sides."""
    waypoints: Waypoints
    """Where it has changed that work in any way."""


def inherited(read: ReadTree, family: Family, result: Result, base: bytes, only: PathFilter) -> Inherited:
    in_base, in_result = (TreeTarget(read, trees.root_entry(read, tree)) for tree in (base, result.tree))
    taken_back: dict[bytes, Edit] = {}
    waypoints: dict[bytes, list[State | None]] = {}
    for ancestor in reversed(list(family.lineage(result))[1:]):
        if ancestor.number not in family.fork_points:
            continue
        its_base, read_base = in_memory(read, family, ancestor)
        old, new = (trees.root_entry(read_base, tree) for tree in (its_base, ancestor.tree))
        in_ancestor = TreeTarget(read, new)
        # A rebase has taken the earlier waypoints already, and the trees since then hold the user's edits.
        is_on_the_way = ancestor.run != result.run and ancestor.number >= family.last_rebase(result)
        for path in {item.path for item in differences(read_base, old, read, new, only)}:
            edit, state = Edit(path, in_base.state(path), in_result.state(path)), in_ancestor.state(path)
            if edit.old == edit.new:
                taken_back[path] = edit
            if is_on_the_way and state not in (edit.old, edit.new):
                waypoints.setdefault(path, []).append(state)
    return Inherited(list(taken_back.values()), waypoints)
