"""Merges Git's entries with our own line merge, which needs no work tree and starts no merge driver."""

from collections import Counter
from collections.abc import Iterable

from snapstore.compare.line_diff import is_binary
from snapstore.compare.line_merge import merge_lines
from snapstore.git.scratch import FILE_MODES, Entries, GitEntry, Scratch
from snapstore.history.git_work import GitWork

CONFLICT = GitEntry(b"", b"conflict")


def texts_of(scratch: Scratch, entries: Iterable[GitEntry | None]) -> list[bytes] | None:
    """None unless all are text files. One call for many entries makes the later calls for them free."""
    every = list(entries)
    ids = [entry.id for entry in every if entry and entry.mode in FILE_MODES]
    found = scratch.texts(ids)
    texts = [text for id in ids if (text := found[id]) is not None and not is_binary(text)]
    return texts if len(texts) == len(every) else None


def merged(
    scratch: Scratch, base: GitEntry | None, ours: GitEntry | None, theirs: GitEntry | None
) -> GitEntry | None:
    if CONFLICT in (base, ours, theirs):
        return CONFLICT
    if base == ours or theirs in (base, ours):
        return theirs if base == ours else ours
    if not (base and ours and theirs and {base.mode, ours.mode, theirs.mode} <= set(FILE_MODES)):
        return CONFLICT
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if base.id == ours.id or theirs.id in (base.id, ours.id):
        return GitEntry(mode, theirs.id if base.id == ours.id else ours.id)
    if (texts := texts_of(scratch, (base, ours, theirs))) is None:
        return CONFLICT
    content, is_clean = merge_lines(texts[0], texts[1], texts[2], b"")
    return GitEntry(mode, scratch.add(content)) if is_clean else CONFLICT


def shares_edit(
    scratch: Scratch, base: GitEntry | None, edited: GitEntry | None, other: GitEntry | None
) -> bool:
    """Whether `other` adds or removes any line as `edited` does. Where that cannot be told, it may."""
    if base in (edited, other):
        return False
    if edited is None or other is None:
        return edited is other
    if (texts := texts_of(scratch, filter(None, (edited, other, base)))) is None:
        return True
    in_edited, in_other, in_base = (Counter(text.splitlines()) for text in [*texts, b""][:3])
    shared = ((in_edited - in_base) & (in_other - in_base)) | ((in_base - in_edited) & (in_base - in_other))
    return edited == other or any(line.strip() for line in shared)


def lines_of(scratch: Scratch, entry: GitEntry | None) -> Counter[bytes]:
    """Empty unless it is a text file."""
    return Counter(b"".join(texts_of(scratch, [entry]) or ()).splitlines())


def change_other_lines(scratch: Scratch, *edits: tuple[GitEntry | None, GitEntry | None]) -> bool:
    """Whether two edits both add or remove lines, and none of them alike."""
    (old, new), (other_old, other_new) = ([lines_of(scratch, side) for side in edit] for edit in edits)
    shared = ((new - old) & (other_new - other_old)) | ((old - new) & (other_old - other_new))
    return old != new and other_old != other_new and not shared


def caught_up(scratch: Scratch, work: GitWork, present: bytes, message: str) -> bytes:
    """The run's HEAD with the user's commit `present` in its history.

    A file whose edits overlap gets the user's version. The run's own stays in the workspace, uncommitted.
    So nothing of the user's looks like an uncommitted change there.
    """
    if work.head == work.start or scratch.is_ancestor(work.head, present):
        return present
    if scratch.is_ancestor(work.start, present) and scratch.is_ancestor(present, work.head):
        return work.head
    outcomes = merged_changes(scratch, work.start, work.head, present)
    entries: Entries = {path: entry for path, entry in outcomes.items() if entry != CONFLICT}
    return scratch.commit(scratch.tree(present, entries), (work.head, present), message)


def merged_changes(scratch: Scratch, old: bytes, new: bytes, onto: bytes) -> Entries:
    """What the commit `onto` has at each path once it gets the changes from `old` to `new`."""
    changes = scratch.changes(old, new)
    present = scratch.entries(onto, changes)
    overlapping = (path for path, sides in changes.items() if present[path] not in sides)
    texts_of(scratch, (side for path in overlapping for side in (*changes[path], present[path])))
    return {path: merged(scratch, *sides, present[path]) for path, sides in changes.items()}
