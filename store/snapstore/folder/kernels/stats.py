"""A file's stat as 36 packed bytes, and the rule for when equal stats mean equal content."""

import os
import stat
import struct
from functools import cache
from itertools import chain

from snapstore.objects.trees import Kind

STAT = struct.Struct("<IQQQQ")
"""Mode, size, inode, mtime and ctime in nanoseconds. A failed stat has mode 0, and its errno as the size."""

PROBE_HEADER = struct.Struct("<BIII")
"""Flags, and the sizes of what follows: a folder's path, its NUL-ended names, and how many names there are.
Then come the folder's own stat and one for each name. Kernels ignore the flags and whatever comes after."""

UNTRUSTED = bytes(STAT.size)
"""Cached in place of a stat that proves nothing. It equals no real one."""

_WHOLE = struct.Struct(f"{STAT.size}s")
_CTIME = struct.Struct("<28xQ")
_SECOND = 1_000_000_000
_MASK = (1 << 64) - 1
# The kernel stamps files from a clock that can lag by a 10 ms tick, and exFAT rounds to another 10 ms.
FINE_MARGIN_NS = 25_000_000
# Timestamps in whole seconds may come from FAT, which rounds to two.
_COARSE_MARGIN_NS = 2 * _SECOND + FINE_MARGIN_NS
_KIND_BITS = 0o170000 | stat.S_IXUSR
_KINDS = {
    stat.S_IFREG: Kind.FILE,
    stat.S_IFREG | stat.S_IXUSR: Kind.EXECUTABLE,
    stat.S_IFDIR: Kind.DIRECTORY,
    stat.S_IFDIR | stat.S_IXUSR: Kind.DIRECTORY,
    stat.S_IFLNK: Kind.SYMLINK,
    stat.S_IFLNK | stat.S_IXUSR: Kind.SYMLINK,
}


def pack(found: os.stat_result) -> bytes:
    mtime, ctime = found.st_mtime_ns & _MASK, found.st_ctime_ns & _MASK
    return STAT.pack(found.st_mode, found.st_size, found.st_ino, mtime, ctime)


def without_identity(mode: int, size: int) -> bytes:
    """With no inode or times, it equals the stat of no real file."""
    return STAT.pack(mode, size, 0, 0, 0)


def split(packed: bytes) -> list[bytes]:
    return list(chain.from_iterable(_WHOLE.iter_unpack(packed)))


def probe_offsets(probe: bytes) -> tuple[int, int, int]:
    """Where its names begin, where its stats begin, and where those end."""
    _, path_size, names_size, count = PROBE_HEADER.unpack_from(probe)
    stats_start = PROBE_HEADER.size + path_size + names_size
    return stats_start - names_size, stats_start, stats_start + (count + 1) * STAT.size


@cache
def kind_of(mode: int) -> Kind | None:
    """None for a special file."""
    return _KINDS.get(mode & _KIND_BITS)


def ctimes(packed: bytes) -> list[int]:
    return [ctime for (ctime,) in _CTIME.iter_unpack(packed)]


def may_be_after(ctime: int, moment_ns: int) -> bool:
    """Whether a change at or after `moment_ns` could have got that ctime."""
    return ctime + (FINE_MARGIN_NS if ctime % _SECOND else _COARSE_MARGIN_NS) >= moment_ns


def any_is_coarse(packed: bytes) -> bool:
    return any(ctime % _SECOND == 0 for (ctime,) in _CTIME.iter_unpack(packed))


def is_long_before(latest: int, moment_ns: int) -> bool:
    """Whether `if_trusted` is sure to trust every stat that has no time after `latest`."""
    return latest + _COARSE_MARGIN_NS < moment_ns


def may_have_inode(packed: bytes, inode: int) -> bool:
    """Of several stats. False only if none has it."""
    return inode.to_bytes(8, "little") in packed


def if_trusted(packed: bytes, moment_ns: int) -> bytes:
    """`packed` if any edit after `moment_ns` is sure to change it, else UNTRUSTED."""
    _, _, _, mtime, ctime = STAT.unpack(packed)
    margin = FINE_MARGIN_NS if ctime % _SECOND else _COARSE_MARGIN_NS
    # Some file systems keep no real ctime, so the mtime counts too; one set far ahead is harmless.
    if ctime + margin < moment_ns and abs(mtime - moment_ns) > margin:
        return packed
    return UNTRUSTED
