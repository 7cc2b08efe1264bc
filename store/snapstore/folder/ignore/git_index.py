"""Reads the paths in a Git index, without Git. Git's `gitformat-index` describes the file."""

import os
import stat
import struct
from collections.abc import Iterator

from snapstore.errors import InputError, limit_passed
from snapstore.folder import kernels
from snapstore.folder.ignore import git_config, repositories
from snapstore.objects.paths import printable
from snapstore.remedies import use_option

_MAX_INDEX_BYTES = 2 << 30
_SKIP_INDEX = use_option("skips the index", tracked=False)
_HEADER = struct.Struct(">4sII")


def tracked_paths(git_dir: bytes) -> list[bytes]:
    """Sorted, and relative to the top of the work tree. A repository without an index tracks nothing."""
    id_size = 32 if git_config.uses_sha256(repositories.common_dir_of(git_dir)) else 20
    path = os.path.join(git_dir, b"index")
    try:
        names, extensions = _parse(_read(path), id_size)
        if (link := extensions.get(b"link", b""))[:id_size].strip(b"\0"):
            # A split index holds only what differs from a shared one.
            shared_path = os.path.join(git_dir, b"sharedindex." + link[:id_size].hex().encode())
            shared, _ = _parse(_read(shared_path), id_size)
            deleted = set(_set_bits(link[id_size:], len(shared)))
            kept = (name for number, name in enumerate(shared) if number not in deleted)
            names = sorted(filter(None, [*kept, *names]))
    except (ValueError, IndexError, struct.error):
        message = f"{printable(path)} is not a Git index that this version can read"
        raise InputError("bad_file", message, "check it with `git status`", _SKIP_INDEX) from None
    return names


def own_work_tree(folder: bytes) -> bytes | None:
    """The work tree at or above `folder`, unless it tracks nothing in `folder`."""
    top = repositories.enclosing_work_tree(folder)
    if top is None or top == folder or (git_dir := repositories.git_dir_of(top)) is None:
        return top
    prefix = folder[len(os.path.join(top, b"")) :] + b"/"
    return top if any(path.startswith(prefix) for path in tracked_paths(git_dir)) else None


def _read(path: bytes) -> bytes:
    if not os.path.lexists(path):
        return _HEADER.pack(b"DIRC", 2, 0)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        if found.st_size > _MAX_INDEX_BYTES:
            message = f"{printable(path)} is larger than the limit of {_MAX_INDEX_BYTES >> 30} GiB"
            raise limit_passed(message, _SKIP_INDEX)
        return file.read() if stat.S_ISREG(found.st_mode) else b""


def _parse(data: bytes, id_size: int) -> tuple[list[bytes], dict[bytes, bytes]]:
    """The names, and the extensions by their signatures."""
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    names, position = kernels.index_names(data, count, version, id_size)
    extensions = {}
    while position + id_size < len(data):
        signature, size = struct.unpack_from(">4sI", data, position)
        extensions[signature] = data[position + 8 : position + 8 + size]
        position += 8 + size
    return names, extensions


def _set_bits(bitmap: bytes, limit: int) -> Iterator[int]:
    """Decodes an EWAH bitmap. Each marker word gives a run of equal words and a count of literal ones."""
    count = int.from_bytes(bitmap[4:8], "big")
    words = (word for (word,) in struct.iter_unpack(">Q", bitmap[8 : 8 + 8 * count]))
    bit = 0
    for marker in words:
        run_bits = (marker >> 1 & 0xFFFFFFFF) * 64
        yield from range(bit, min(bit + run_bits, limit)) if marker & 1 else ()
        bit += run_bits
        for _, word in zip(range(marker >> 33), words, strict=False):
            yield from (bit + offset for offset in range(64) if word >> offset & 1)
            bit += 64
