"""Which paths are private, that is, not readable by other users. Trees lack this, so notes record it.

Notes map a path to its permission bits. A private folder hands its bits down to what is in it, so a
project that is private throughout needs a single note. The key `FOLDER/` overrides what is handed down.
"""

import stat
from collections.abc import Mapping
from typing import TypeAlias

from snapstore.objects import paths

Notes: TypeAlias = Mapping[bytes, int]

PUBLIC = 0o777


def is_private(mode: int) -> bool:
    return not mode & stat.S_IROTH


def _inherited(folder_bits: int, *, is_executable: bool) -> int:
    return folder_bits if is_executable else folder_bits & 0o666


def notes_for_folder(folder: bytes, folder_mode: int, modes: dict[bytes, int]) -> dict[bytes, int]:
    """The fewest notes that describe a folder's entries, given the mode of each by name."""
    bits = {paths.join(folder, name): mode & 0o777 for name, mode in modes.items()}
    private = {path: own for path, own in bits.items() if is_private(own)}
    if not is_private(folder_mode):
        return private
    handed_down = folder_mode & 0o777
    exceptions = {
        path: own
        for path, own in bits.items()
        if own != _inherited(handed_down, is_executable=bool(own & stat.S_IXUSR))
    }
    if len(exceptions) < len(private):
        return exceptions if folder else exceptions | {b"/": handed_down}
    return private | {folder + b"/": PUBLIC} if folder else private


def notes_for_path(path: bytes, mode: int, *, is_folder: bool) -> dict[bytes, int]:
    """The notes that describe one path, and say nothing of what is below it."""
    if not is_private(mode):
        return {}
    return {path: mode & 0o777} | ({path + b"/": PUBLIC} if is_folder else {})
