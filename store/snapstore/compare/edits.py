"""Edits: the old and new state of each changed path, and the trees that result from applying them."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from snapstore.compare.protected import is_protected
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_diff import EVERYTHING, Difference, PathFilter, differences
from snapstore.objects import paths
from snapstore.objects.ids import NO_ID
from snapstore.objects.trees import Kind, ReadTree, TreeEntry, build_tree, children, root_entry


class State(Struct, array_like=True, frozen=True, gc=False):
    """What is at one path. A folder's state says nothing of what is in it."""

    kind: Kind | None
    """None for a special file."""
    id: bytes = NO_ID
    size: int = 0
    permissions: int | None = None
    """None where they are unknown; a new path then gets the default."""


FOLDER = State(Kind.DIRECTORY)


class Edit(Struct, array_like=True, frozen=True, gc=False):
    path: bytes
    old: State | None
    new: State | None

    def reversed(self) -> "Edit":
        return Edit(self.path, self.new, self.old)


def has_kind(state: State | None, kind: Kind) -> bool:
    return state is not None and state.kind is kind


def is_folder(state: State | None) -> bool:
    return has_kind(state, Kind.DIRECTORY)


def state_of(entry: TreeEntry | None) -> State | None:
    if entry is None:
        return None
    return FOLDER if entry.kind is Kind.DIRECTORY else State(entry.kind, entry.id, entry.size)


def edits_from(differences: Iterable[Difference]) -> list[Edit]:
    """One edit a path, parents first. A new folder that has contents is implied by them."""
    sides: dict[bytes, tuple[TreeEntry | None, TreeEntry | None]] = {}
    for path, old, new in differences:
        other_old, other_new = sides.get(path, (None, None))
        sides[path] = (old or other_old, new or other_new)
    return [
        Edit(path, state_of(old), state_of(new))
        for path, (old, new) in sorted(sides.items())
        if old is not None or new is None or not new.entries_below
    ]


def screened(
    edits: list[Edit], *, links: Callable[[Edit], bool], protected: bool
) -> tuple[list[Edit], list[SkippedPath]]:
    """Splits `edits` into those to write and those to skip, with all below them.

    `links` says which edits of symlinks are allowed, and `protected` whether protected paths are.
    """
    reasons: dict[bytes, SkipReason] = {}
    for edit in edits:
        kinds = [state.kind for state in (edit.old, edit.new) if state]
        if Kind.UNREADABLE in kinds:
            reasons[edit.path] = SkipReason.UNREADABLE
        elif Kind.SYMLINK in kinds and not links(edit):
            reasons[edit.path] = SkipReason.LINK
        elif not protected and is_protected(edit.path):
            reasons[edit.path] = SkipReason.PROTECTED
        elif reasons and (above := next((p for p in paths.parents(edit.path) if p in reasons), None)):
            reasons[edit.path] = reasons[above]
    # A folder that holds a skipped path cannot be removed, or replaced by a file.
    holding = {folder: reason for path, reason in reasons.items() for folder in paths.parents(path)}
    kept, skipped = [], []
    for edit in edits:
        if edit.path in holding and is_folder(edit.old):
            if edit.new is not None:
                skipped.append(SkippedPath(edit.path, reasons.get(edit.path, holding[edit.path])))
        elif edit.path in reasons:
            skipped.append(SkippedPath(edit.path, reasons[edit.path]))
        else:
            kept.append(edit)
    return kept, skipped


def all_edits(read: ReadTree, old: bytes, new: bytes, only: PathFilter = EVERYTHING) -> list[Edit]:
    """From the tree with the id `old` to that with the id `new`."""
    return edits_from(differences(read, root_entry(read, old), read, root_entry(read, new), only))


def edits_to_apply(read: ReadTree, old: bytes, new: bytes) -> tuple[list[Edit], list[SkippedPath]]:
    """The edits that a plain apply takes, and those that it skips."""
    return screened(all_edits(read, old, new), links=lambda _: False, protected=False)


def without(edits: list[Edit], held: set[bytes]) -> list[Edit]:
    """Leaves the `held` paths as they are, and so also the folders that hold them."""
    above = {folder for path in held for folder in paths.parents(path)}
    return [
        edit for edit in edits if edit.path not in held and not (edit.path in above and is_folder(edit.old))
    ]


def with_new_folders(edits: list[Edit], old_state: Callable[[bytes], State | None]) -> list[Edit]:
    """Adds an edit for each new folder that `edits` only imply."""
    named = {edit.path for edit in edits}
    above = {folder for edit in edits if edit.new for folder in paths.parents(edit.path)} - named
    made = (Edit(folder, old_state(folder), FOLDER) for folder in above if not is_folder(old_state(folder)))
    return sorted([*edits, *made], key=lambda edit: edit.path)


def visible(edits: list[Edit]) -> list[Edit]:
    """The edits that users see: all but folders that only come or go with their contents."""
    above = {folder for edit in edits for folder in paths.parents(edit.path)}
    return [e for e in edits if e.path not in above or not (e.old is None or e.new is None)]


def edited_tree(
    read: ReadTree,
    root: TreeEntry,
    states: dict[bytes, State | None],
    add_tree: Callable[[bytes, bytes], None],
) -> TreeEntry:
    """`root` with these paths set or removed. Missing parents are made; a folder keeps its contents."""
    pending: dict[bytes, dict[bytes, TreeEntry | None]] = {b"": {}}
    for path in states:
        for folder in paths.parents(path):
            pending.setdefault(folder, {})
    folders = sorted(pending)
    before = {b"": {entry.name: entry for entry in children(read, root)}}
    for folder in folders[1:]:
        parent, name = paths.split(folder)
        before[folder] = {entry.name: entry for entry in children(read, before[parent].get(name))}

    for path, state in states.items():
        parent, name = paths.split(path)
        pending[parent][name] = _entry_for(name, state, before[parent].get(name), add_tree)
    for folder in reversed(folders):
        parent, name = paths.split(folder)
        entries = [entry for entry in (before[folder] | pending[folder]).values() if entry is not None]
        # A folder that was itself removed or replaced stays so, and deletions alone make no new folder.
        replaced = folder in states and not is_folder(states[folder])
        if folder and (replaced or not (entries or before[folder])):
            continue
        root, encoded = build_tree(name, entries)
        add_tree(root.id, encoded)
        if folder:
            pending[parent][name] = root
    return root


def _entry_for(
    name: bytes, state: State | None, present: TreeEntry | None, add_tree: Callable[[bytes, bytes], None]
) -> TreeEntry | None:
    if state is None or state.kind is None:
        return None
    if state.kind is not Kind.DIRECTORY:
        return TreeEntry(name, state.kind, state.id, state.size)
    if present is not None and present.kind is Kind.DIRECTORY:
        return present
    empty, encoded = build_tree(name, [])
    add_tree(empty.id, encoded)
    return empty
