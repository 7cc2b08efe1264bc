"""Derives the base of a result: the tree that it began with, plus all of its work that the project has had.

The project can get that work by an apply of the result itself, of an ancestor, of a descendant or of a
sibling, and an undo takes it away again. So the base is found by replaying the family's writes.
"""

from collections.abc import Callable
from functools import cached_property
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
from snapstore.objects.trees import MemoryTrees, ReadTree
from snapstore.work import Work


class _Move(NamedTuple):
    """What one write made of a path in a base."""

    write: int
    state: State | None
    is_certain: bool = True


class Base:
    """The base of one result. Get it from `base_of`, which replays the writes only once."""

    def __init__(self, read: ReadTree, family: Family, result: Result) -> None:
        self._read, self._family, self._result = read, family, result
        self._anchor = family.anchor(result)
        """The writes before it are part of its base."""
        self._memory = MemoryTrees(read)
        self.read_tree = self._memory.read
        self._delivered: dict[int, list[Edit]] = {}
        """For each apply, the part of this result's work that it delivered."""

    @cached_property
    def id(self) -> bytes:
        return self._without_replay() or self._build(self._memory.add_tree)

    def stored(self, objects: ObjectStore) -> bytes:
        """Its id. The tree is stored now if need be."""
        if not self._without_replay():
            with objects.lock.held():
                if not objects.has_tree(self.id):
                    with Work() as work, Ingest(objects, work, self._result.tree) as ingest:
                        self._build(ingest.add_tree)
                        ingest.commit()
        return self.id

    @property
    def uncertain(self) -> set[bytes]:
        """The paths of which a relative has delivered a part that cannot be told from the rest."""
        moves = {} if self._without_replay() else self._moves
        return {path for path, own in moves.items() if own and not own[-1].is_certain}

    def count_staged(self) -> tuple[int, int]:
        """How many changes a plain apply would write, and how many links and protected paths it skips."""
        tree = self._result.tree
        edits, skipped = ([], []) if self.id == tree else edits_to_apply(self.read_tree, self.id, tree)
        pending = {edit.path for edit in visible(edits)} | self.uncertain
        return len(pending), sum(item.reason is not SkipReason.UNREADABLE for item in skipped)

    def builds_on(self, write: Write, path: bytes) -> bool:
        is_unseen = write.number < self._last_rebase or path in write.partial
        return is_unseen or any(move.write == write.number for move in self._moves.get(path, ()))

    def delivered_by_relatives(self) -> dict[bytes, Edit]:
        """The work that this result has from another run, and that counts as delivered."""
        applies = (write for write in self._family.writes if write.kind == "apply")
        return {
            edit.path: edit
            for write in applies
            if self._family.results[write.result].run != self._result.run
            for edit in self._delivered_by(write)
            if [move.write for move in self._moves.get(edit.path, [])[-1:]] == [write.number]
        }

    def inherited(self, only: PathFilter) -> tuple[list[Edit], Waypoints]:
        """The ancestors' work that the project lacks, where this result has changed it again.

        Where it has gone back to the base, there is an edit with two equal sides. The trees must be stored.
        """
        family, result = self._family, self._result
        in_base, in_result = self._target(self.id), self._target(result.tree)
        taken_back: dict[bytes, Edit] = {}
        waypoints: dict[bytes, list[State | None]] = {}
        for ancestor in (each for each in self._lineage.values() if each.number in family.fork_points):
            theirs = base_of(self._read, family, ancestor)
            if ancestor is result:
                continue
            if theirs.id == ancestor.tree:
                break
            old, new = (trees.root_entry(theirs.read_tree, tree) for tree in (theirs.id, ancestor.tree))
            in_ancestor = self._target(ancestor.tree)
            # A rebase has passed the earlier waypoints already, and its trees hold the user's edits.
            is_on_the_way = ancestor.run != result.run and ancestor.number >= self._last_rebase
            for path in {item.path for item in differences(theirs.read_tree, old, self._read, new, only)}:
                edit, state = Edit(path, in_base.state(path), in_result.state(path)), in_ancestor.state(path)
                if edit.old == edit.new:
                    taken_back[path] = edit
                if is_on_the_way and state not in (edit.old, edit.new):
                    waypoints.setdefault(path, []).insert(0, state)
        return list(taken_back.values()), waypoints

    def _without_replay(self) -> bytes | None:
        last = self._family.writes[-1] if self._family.writes else None
        if last is None or last.number < self._anchor.number:
            return self._anchor.base
        return self._result.tree if last.completes and last.result == self._result.number else None

    def _target(self, tree: bytes) -> TreeTarget:
        return TreeTarget(self.read_tree, trees.root_entry(self.read_tree, tree))

    @cached_property
    def _began_with(self) -> TreeTarget:
        return self._target(self._anchor.base or b"")

    @cached_property
    def _lineage(self) -> dict[int, Result]:
        return {each.number: each for each in self._family.lineage(self._result)}

    @cached_property
    def _last_rebase(self) -> int:
        return self._family.last_rebase(self._result)

    def _build(self, add_tree: Callable[[bytes, bytes], None]) -> bytes:
        states = {path: moves[-1].state for path, moves in self._moves.items() if moves}
        # The undo of the write that made a folder leaves it if it holds the user's or a relative's files.
        in_use = {folder for path, state in states.items() if state for folder in paths.parents(path)}
        for path in sorted((path for path, state in states.items() if state is None), reverse=True):
            inside = (paths.join(path, name) for name in self._began_with.names_in(path))
            if path in in_use or any(states.get(each, FOLDER) for each in inside):
                states[path] = FOLDER
        root = trees.root_entry(self._read, self._anchor.base or b"")
        return edited_tree(self._read, root, states, add_tree).id if states else root.id

    @cached_property
    def _moves(self) -> dict[bytes, list[_Move]]:
        """The replay."""
        moves: dict[bytes, list[_Move]] = {}

        def state(path: bytes) -> State | None:
            return moves[path][-1].state if moves.get(path) else self._began_with.state(path)

        for write in self._family.writes:
            if write.number < self._anchor.number:
                continue
            if write.kind == "apply":
                is_own = write.result == self._result.number
                self._delivered[write.number] = self._shared_edits(write, state)
                for edit in self._delivered[write.number]:
                    if (present := state(edit.path)) != edit.new or is_own:
                        is_certain = is_own or present == edit.old
                        move = _Move(write.number, edit.new if is_certain else present, is_certain)
                        moves.setdefault(edit.path, []).append(move)
            elif write.undoes > self._anchor.number:
                for own in (moves.get(edit.path, []) for edit in write.received):
                    del own[next((at for at, m in enumerate(own) if m.write == write.undoes), len(own)) :]
            else:
                for path, move in self._out_of_anchor(write, state):
                    moves.setdefault(path, []).append(move)
        return moves

    def _nearest_shared(self, write: Write) -> Result | None:
        theirs = self._family.lineage(self._family.results[write.result])
        return next((each for each in theirs if each.number in self._lineage), None)

    def _shared_edits(self, write: Write, state: Callable[[bytes], State | None]) -> list[Edit]:
        """What `write` delivered of the work that its result shares with this one."""
        if (shared := self._nearest_shared(write)) is None:
            return []
        if shared.number == write.result:
            return write.received
        if shared.number != self._result.number:
            return base_of(self._read, self._family, shared)._delivered_by(write)
        # Some hunks of a later result may hold any part of the shared work, so they count as none of it.
        whole = {edit.path for edit in write.received}.difference(write.partial)
        edits = (Edit(path, state(path), self._in_result.state(path)) for path in whole)
        return [edit for edit in edits if edit.old != edit.new]

    @cached_property
    def _in_result(self) -> TreeTarget:
        return self._target(self._result.tree)

    def _delivered_by(self, write: Write) -> list[Edit]:
        # The replay fills `_delivered`.
        return self._delivered.get(write.number, []) if self._moves else []

    def _out_of_anchor(
        self, undo: Write, state: Callable[[bytes], State | None]
    ) -> list[tuple[bytes, _Move]]:
        """For the undo of an apply that is part of the tree that this base began with."""
        undone = next(write for write in self._family.writes if write.number == undo.undoes)
        shared, in_shared = self._nearest_shared(undone), None
        if self._family.results[undone.result].run != self._result.run and undone.result not in self._lineage:
            if shared is None:
                return []
            in_shared = self._target(shared.tree)
        on_disk = {step.path: step for step in undo.steps} if undo.undoes < self._last_rebase else {}
        moves = []
        for edit in undo.received:
            present, step = state(edit.path), on_disk.get(edit.path)
            inherited = in_shared.state(edit.path) if in_shared else edit.old
            # A relative's own work stays in the base, as the user's edits do.
            if inherited != edit.new and (present == edit.old or step is not None):
                # A rebase may have mixed the apply with the user's edits. But if the user has edited the
                # file again since, the result lacks that edit and must not replace it.
                is_mixed = step is not None and present != edit.old and present == _plain(step.old)
                new = _plain(step.new) if step is not None and is_mixed else edit.new
                moves.append((edit.path, _Move(undo.number, new, is_certain=inherited == edit.old)))
        return moves


def _plain(state: State | None) -> State | None:
    """As a tree has it."""
    return state and (FOLDER if is_folder(state) else State(state.kind, state.id, state.size))


def base_of(read: ReadTree, family: Family, result: Result) -> Base:
    if result.number not in family.bases:
        family.bases[result.number] = Base(read, family, result)
    return family.bases[result.number]
