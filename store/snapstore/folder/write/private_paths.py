"""Gives private paths their permission bits back, from the notes that `folder.permissions` describes."""

from collections.abc import Iterator

from msgspec.structs import replace

from snapstore.compare.edits import Edit
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder.permissions import PUBLIC, Notes, is_private, noted_bits
from snapstore.objects import paths, trees
from snapstore.objects.trees import REGULAR_KINDS, Kind, ReadTree, TreeEntry


class PrivatePaths:
    """Answers from several sets of notes. The first that calls a path private decides."""

    def __init__(self, *notes: Notes) -> None:
        self._notes = [each for each in notes if each]

    def __bool__(self) -> bool:
        return bool(self._notes)

    def sorted_notes(self) -> list[list[tuple[bytes, int]]]:
        return [sorted(notes.items()) for notes in self._notes]

    def bits(self, path: bytes, kind: Kind | None) -> int | None:
        """The bits to give that path, or None if it is not known to be private."""
        noted = (noted_bits(notes, path) for notes in self._notes)
        return _fitted(next(filter(is_private, noted), PUBLIC), kind)

    def within(self, read: ReadTree, root: TreeEntry) -> Iterator[tuple[bytes, int]]:
        """Each private path of that tree, with its bits."""
        for path, entry in trees.walk(read, root) if self._notes else ():
            if (bits := self.bits(path, entry.kind)) is not None:
                yield path, bits

    def named_in(self, read: ReadTree, root: TreeEntry) -> Iterator[tuple[bytes, int]]:
        """As `within`, but only the paths with a note of their own. The tree is not walked."""
        listings = TreeTarget(read, root)
        for path in {path for notes in self._notes for path in notes if not path.endswith(b"/")}:
            if (state := listings.state(path)) and (bits := self.bits(path, state.kind)) is not None:
                yield path, bits


def keeping_private(steps: list[Edit], private: PrivatePaths, *, tighten: bool) -> list[Edit]:
    """Gives each new path the bits that `private` has for it, or those of a private file that moves there."""
    moved: dict[bytes, int] = {}
    for step in steps:
        old = None if step.new else step.old
        if old and old.kind in REGULAR_KINDS and old.permissions and is_private(old.permissions):
            moved[paths.split(step.path)[1]] = old.permissions
            if old.size:
                moved[old.id] = old.permissions

    def with_bits(step: Edit) -> Edit:
        new = step.new
        if new is None or (new.permissions is not None and (is_private(new.permissions) or not tighten)):
            return step
        bits = private.bits(step.path, new.kind)
        if bits is None and step.old is None and new.kind in REGULAR_KINDS:
            bits = _fitted(moved.get(new.id) or moved.get(paths.split(step.path)[1]) or PUBLIC, new.kind)
        return step if bits is None else replace(step, new=replace(new, permissions=bits))

    return list(map(with_bits, steps)) if private or moved else steps


def _fitted(bits: int, kind: Kind | None) -> int | None:
    """None unless private. Whatever was noted, the owner can read what is written, and fill a folder."""
    if not is_private(bits) or kind not in (*REGULAR_KINDS, Kind.DIRECTORY):
        return None
    if kind is Kind.FILE:
        return bits & 0o666 | 0o400
    return bits & 0o777 | (0o700 if kind is Kind.DIRECTORY else 0o500)
