"""A stored tree as a tar that is the same each time, and that can be read from any offset."""

import io
import stat
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from snapstore.errors import os_errors
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import DEFAULT_MTIME_NS, SECOND, SET_ID_BITS, Item, Stat, fitted
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.transfer.tar import tar_writer
from snapstore.transfer.tar.tar_writer import END, HARD_LINK, TYPES, Outgoing, Traits
from snapstore.work import Work

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LAYOUT_VERSION = 1
"""Raise it when a tree's tar changes, so that no client joins parts of the old and the new."""

_MEMBERS_BETWEEN_MARKS = 256
_NOBODY = 65534


def plain_members(
    tree: bytes, entries: Iterable[tuple[bytes, TreeEntry]], private: PrivatePaths, left_out: set[bytes]
) -> Iterator[Outgoing]:
    """The mtime follows from the tree's id, so that tools which compare times can tell two trees apart."""
    mtime_ns = DEFAULT_MTIME_NS + int.from_bytes(tree[:3], "big") * SECOND
    usual = {kind: _traits(fitted(None, kind, mtime_ns)) for kind in (*BLOB_KINDS, Kind.DIRECTORY)}
    kinds = {traits: kind for kind, traits in usual.items()}

    def with_private_bits(member: Outgoing) -> Outgoing:
        if bits := private.bits(member.name.removesuffix(b"/"), kinds[member.traits]):
            member.traits = member.traits._replace(mode=bits)
        return member

    members = tar_writer.outgoing(entries, usual, left_out)
    return map(with_private_bits, members) if private else members


def exact_members(
    items: Iterable[Item], first_names: dict[tuple[bytes, Stat], bytes], left_out: set[bytes]
) -> Iterator[Outgoing]:
    """`first_names` remembers hard links from one walk to the next."""
    for item in items:
        path, entry, found = item
        if entry.kind is Kind.DIRECTORY:
            yield Outgoing((path or b".") + b"/", _traits(found))
        elif entry.kind is Kind.UNREADABLE:
            left_out.add(path)
        elif found.link and item.inode and (first := first_names.setdefault(item.inode, path)) != path:
            yield Outgoing(path, _traits(found)._replace(type=HARD_LINK), same_as=first)
        elif stat.S_ISFIFO(found.mode):
            yield Outgoing(path, _traits(found))
        else:
            yield Outgoing(path, _traits(found), entry.id, entry.size)


def _traits(found: Stat) -> Traits:
    mode = found.mode
    # With the usual owner, 0, anyone's program would run as root once root had unpacked it.
    owner = _NOBODY if mode & SET_ID_BITS and stat.S_ISREG(mode) else 0
    return Traits(TYPES[stat.S_IFMT(mode)], stat.S_IMODE(mode), owner, found.mtime_ns)


class TreeTar:
    """No lock is held between two pieces."""

    def __init__(self, objects: ObjectStore, members_from: Callable[[bytes], Iterator[Outgoing]]) -> None:
        """`members_from` takes a position, as `trees.walk` does."""
        self._blobs = BlobReader(objects)
        self._members = members_from

    @cached_property
    def _marks(self) -> list[tuple[int, bytes]]:
        """The offset and the position of some members, and last the offset of the end marker."""
        marks, offset = [(0, b"")], 0
        for count, member in enumerate(self._members(b""), 1):
            if not count % _MEMBERS_BETWEEN_MARKS:
                marks.append((offset, member.name))
            offset += member.size
        return [*marks, (offset, b"")]

    @property
    def size(self) -> int:
        return self._marks[-1][0] + len(END)

    def pieces(self, work: Work, start: int = 0) -> Generator[bytes, None, None]:
        """The bytes from `start` on, a few MiB at a time."""
        offset, position = 0, b""
        if start:
            if start >= self._marks[-1][0]:
                yield END[start - self._marks[-1][0] :]
                return
            offset, position = self._marks[bisect_right(self._marks, start, key=lambda mark: mark[0]) - 1]
        members = self._members(position)
        if start:
            while offset + (member := next(members)).size <= start:
                offset += member.size
            yield from tar_writer.rest_of(member, start - offset, self._blobs, work)
        yield from tar_writer.pieces(self._blobs, members, work)
        yield END


class _RawTar(io.RawIOBase):
    def __init__(self, tar: TreeTar, new_work: Callable[[], Work]) -> None:
        self._tar = tar
        self._new_work = new_work
        self._position = 0
        self._coming: Generator[bytes, None, None] | None = None
        self._piece = memoryview(b"")
        self._piece_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with os_errors():
            base = self._tar.size if whence == io.SEEK_END else self._position if whence == io.SEEK_CUR else 0
        if base + offset < 0:
            raise ValueError("a position cannot be negative")
        self._position = base + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._coming is None or not 0 <= self._position - self._piece_start <= len(self._piece):
            self._stop()
            self._coming, self._piece_start = self._pieces(self._position), self._position
        if self._position == self._piece_start + len(self._piece):
            try:
                self._piece, self._piece_start = memoryview(next(self._coming, b"")), self._position
            except BaseException:
                # A generator that has failed is exhausted, which the next read would take for the end.
                self._stop()
                raise
        view, start = memoryview(buffer).cast("B"), self._position - self._piece_start
        part = self._piece[start : start + len(view)]
        view[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _pieces(self, start: int) -> Generator[bytes, None, None]:
        with os_errors(), self._new_work() as work:
            yield from filter(None, self._tar.pieces(work, start))

    def _stop(self) -> None:
        if self._coming is not None:
            self._coming.close()
        self._coming, self._piece = None, memoryview(b"")

    def close(self) -> None:
        self._stop()
        super().close()


class TarStream(io.BufferedReader):
    """A tree as a binary file that can seek. The tar is made as it is read, and is never held whole."""

    def __init__(self, tar: TreeTar, new_work: Callable[[], Work], fingerprint: str) -> None:
        super().__init__(_RawTar(tar, new_work), 1 << 16)
        self._tar, self._fingerprint = tar, fingerprint

    @property
    def fingerprint(self) -> str:
        """Two tars with the same one have the same bytes. A tree's id alone lacks the private modes."""
        return self._fingerprint

    @property
    def size(self) -> int:
        """Its length in bytes. The first use walks the tree, but reads no file."""
        with os_errors():
            return self._tar.size
