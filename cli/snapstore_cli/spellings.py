"""Compares real paths on a disk that may take `App` and `app` for one name."""

import os
from pathlib import Path


def is_same_folder(one: Path, other: Path) -> bool:
    """`samefile` would not do: a FUSE disk may give each spelling an inode number of its own."""
    if one == other:
        return True
    if _folded(one) != _folded(other) or not (one.exists() and other.exists()):
        return False
    if one.name != other.name and {one.name, other.name} <= set(os.listdir(one.parent)):
        return False
    return is_same_folder(one.parent, other.parent)


def _folded(path: Path) -> str:
    if str(path).isascii():
        return str(path).lower()
    import unicodedata

    return unicodedata.normalize("NFD", str(path).casefold())
