"""Which paths are private, that is, not readable by other users. Trees lack this, so notes record it.

Notes map a path to its permission bits. A private folder hands its bits down to what is in it, so a
project that is private throughout needs a single note. The key `FOLDER/` overrides what is handed down.
"""

import stat
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from snapstore.objects import paths

Notes: TypeAlias = Mapping[bytes, int]

PUBLIC = 0o777


def is_private(mode: int) -> bool:
    return not mode & stat.S_IROTH


def handed_down(notes: Notes, folder: bytes) -> int:
    """The bits of those entries of `folder` that have no note of their own."""
    for above in (folder, *paths.parents(folder)):
        if (bits := notes.get(above + b"/", notes.get(above))) is not None:
            return bits
    return notes.get(b"/", PUBLIC)


def noted_bits(notes: Notes, path: bytes) -> int:
    return notes[path] if path in notes else handed_down(notes, paths.split(path)[0])


def notes_below(notes: Notes, folder: bytes) -> Notes:
    """The notes of the tree that has `folder` as its root."""
    if not folder:
        return notes
    prefix, bits = folder + b"/", handed_down(notes, folder)
    inside = {
        path[len(prefix) :]: own for path, own in notes.items() if path.startswith(prefix) and path != prefix
    }
    return inside | {b"/": bits} if is_private(bits) else inside


def strictest(all_notes: Iterable[Notes]) -> Notes:
    """Notes by which a path has only the bits that it has by each of those that call it private."""
    distinct = map(dict, {frozenset(notes.items()) for notes in all_notes if notes})
    merged = next(distinct, {})
    for notes in distinct:
        named = {path.removesuffix(b"/") for path in (*merged, *notes)}
        own = {path: _common(noted_bits(merged, path), noted_bits(notes, path)) for path in named if path}
        inner = {path: _common(handed_down(merged, path), handed_down(notes, path)) for path in named}
        merged = own | {path + b"/": bits for path, bits in inner.items() if bits != own.get(path)}
    return merged


def _common(bits: int, other: int) -> int:
    return (bits if is_private(bits) else PUBLIC) & (other if is_private(other) else PUBLIC)


def notes_for_folder(folder: bytes, folder_mode: int, modes: dict[bytes, int]) -> dict[bytes, int]:
    """The fewest notes that describe a folder's entries, given the mode of each by name."""
    bits = {paths.join(folder, name): mode & 0o777 for name, mode in modes.items()}
    private = {path: own for path, own in bits.items() if is_private(own)}
    if not is_private(folder_mode):
        return private
    folder_bits = folder_mode & 0o777
    plain_bits = folder_bits & 0o666
    exceptions = {
        path: own for path, own in bits.items() if own != (folder_bits if own & stat.S_IXUSR else plain_bits)
    }
    if len(exceptions) < len(private):
        return exceptions if folder else exceptions | {b"/": folder_bits}
    return private | {folder + b"/": PUBLIC} if folder else private


def notes_for_path(path: bytes, mode: int, *, is_folder: bool) -> dict[bytes, int]:
    """The notes that describe one path, and say nothing of what is below it."""
    if not is_private(mode):
        return {}
    return {path: mode & 0o777} | ({path + b"/": PUBLIC} if is_folder else {})
