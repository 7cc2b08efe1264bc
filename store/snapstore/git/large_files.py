"""Git LFS: its pointers, and the folder of its objects. None of this needs the program."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable

from snapstore.objects import disk

FILTER = b"lfs"
LONGEST_POINTER = 1024

_VERSION = b"version https://git-lfs.github.com/spec/v1\n"


def pointed_to(content: bytes) -> bytes | None:
    """The id of the object, if `content` is a pointer."""
    is_pointer = len(content) <= LONGEST_POINTER and content.startswith(_VERSION)
    found = re.search(rb"(?m)^oid sha256:([0-9a-f]{64})$", content) if is_pointer else None
    return found[1] if found else None


def id_of(pieces: Iterable[bytes]) -> bytes:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest().encode()


def pointer(id: bytes, size: int) -> bytes:
    return _VERSION + b"oid sha256:%s\nsize %d\n" % (id, size)


def path_of(id: bytes) -> bytes:
    return b"%s/%s/%s" % (id[:2], id[2:4], id)


def put(objects: bytes, id: bytes, pieces: Iterable[bytes]) -> None:
    """Git LFS trusts any file that has the object's name, so it appears there only when it is whole."""
    if os.path.exists(path := os.path.join(objects, path_of(id))):
        return
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        with open(whole := os.path.join(staging, id), "xb") as file:
            file.writelines(pieces)
        disk.flush_path(os.fsdecode(whole))
        os.rename(whole, path)
