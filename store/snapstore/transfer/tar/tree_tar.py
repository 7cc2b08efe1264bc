"""A stored tree as a tar that is the same each time, and that can be read from any offset."""

import io
import stat
import tarfile
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from snapstore.errors import os_errors
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import DEFAULT_MTIME_NS, SECOND, SET_ID_BITS, Item, Stat, fitted
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, REGULAR_KINDS, Kind, TreeEntry
from snapstore.transfer.tar.tar_writer import END, padding
from snapstore.work import Work

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LAYOUT_VERSION = 1
"""Raise it when a tree's tar changes, so that no client joins parts of the old and the new."""

_BLOCK = tarfile.BLOCKSIZE
_MEMBERS_BETWEEN_MARKS = 256
_NOBODY = 65534
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


def plain_items(
    tree: bytes, entries: Iterator[tuple[bytes, TreeEntry]], private: PrivatePaths
) -> Iterator[Item]:
    """The mtime follows from the tree's id, so that tools which compare times can tell two trees apart."""
    mtime_ns = DEFAULT_MTIME_NS + int.from_bytes(tree[:3], "big") * SECOND
    usual = {kind: fitted(None, kind, mtime_ns) for kind in Kind}
    for path, entry in entries:
        found = usual[entry.kind]
        if private and (bits := private.bits(path, entry.kind)):
            found = Stat(stat.S_IFMT(found.mode) | bits, mtime_ns)
        yield Item(path, entry, found)


class _Member(NamedTuple):
    item: Item
    same_as: bytes | None
    """For a hard link, the earlier member."""

    @property
    def name(self) -> bytes:
        return (self.item.path or b".") + (b"/" if self.item.entry.kind is Kind.DIRECTORY else b"")

    @property
    def has_blob(self) -> bool:
        return self.item.entry.kind in BLOB_KINDS and self.same_as is None and not self.item.is_fifo

    @property
    def content_size(self) -> int:
        return self.item.entry.size if self.has_blob and self.item.entry.kind in REGULAR_KINDS else 0

    @property
    def size(self) -> int:
        """Of all its blocks. It takes no blob to tell."""
        entry = self.item.entry
        target = len(self.same_as) if self.same_as else entry.size if entry.kind is Kind.SYMLINK else 0
        long = (length for length in (len(self.name), target) if length > tarfile.LENGTH_NAME)
        extras = sum(_BLOCK + _padded(length + 1) for length in long)
        precise_time = 2 * _BLOCK if self.item.stat.mtime_ns % SECOND else 0
        return precise_time + extras + _BLOCK + _padded(self.content_size)

    def header(self, target: bytes) -> bytes:
        """In GNU's format, which takes any bytes as a name, with a pax record for a fraction of a second."""
        mode, mtime_ns = self.item.stat.mode, self.item.stat.mtime_ns
        info = tarfile.TarInfo(self.name.decode("latin-1"))
        info.type = tarfile.LNKTYPE if self.same_as else _TYPES[stat.S_IFMT(mode)]
        info.linkname = (self.same_as or target).decode("latin-1")
        info.size, info.mtime, info.mode = self.content_size, mtime_ns // SECOND, stat.S_IMODE(mode)
        if mode & SET_ID_BITS and stat.S_ISREG(mode):
            # With the usual owner, 0, anyone's program would run as root once root had unpacked it.
            info.uid = info.gid = _NOBODY
        header = info.tobuf(tarfile.GNU_FORMAT, "latin-1")
        return _precise_time(mtime_ns) + header if mtime_ns % SECOND else header


def _padded(size: int) -> int:
    return size + -size % _BLOCK


def _precise_time(mtime_ns: int) -> bytes:
    text = b" mtime=%s%d.%09d\n" % (b"-" * (mtime_ns < 0), *divmod(abs(mtime_ns), SECOND))
    # A record begins with its own length, which here always has two digits.
    record = b"%d%s" % (len(text) + 2, text)
    return _pax_header(len(record)) + record + padding(len(record))


@lru_cache
def _pax_header(size: int) -> bytes:
    info = tarfile.TarInfo("././@PaxHeader")
    info.type, info.size = tarfile.XHDTYPE, size
    return info.tobuf(tarfile.USTAR_FORMAT)


class TreeTar:
    """No lock is held between two pieces."""

    def __init__(self, objects: ObjectStore, items_from: Callable[[bytes], Iterator[Item]]) -> None:
        """`items_from` takes a position, as `trees.walk` does."""
        self._blobs = BlobReader(objects)
        self._items_from = items_from
        self._first_names: dict[tuple[bytes, Stat], bytes] = {}

    def _members(self, position: bytes) -> Iterator[_Member]:
        for item in self._items_from(position):
            if item.entry.kind is not Kind.UNREADABLE:
                first = self._first_names.setdefault(item.inode, item.path) if item.inode else item.path
                yield _Member(item, None if first == item.path else first)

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
            yield from self._rest_of(member, start - offset)
        for batch, small in self._blobs.in_batches(members, _small_blob, work):
            contents, parts = iter(small), list[bytes]()
            for member in batch:
                if member.content_size > LARGEST_UNCHUNKED:
                    yield b"".join(parts)
                    yield from self._rest_of(member, 0)
                    parts = []
                else:
                    parts += _blocks(member, next(contents) if member.has_blob else b"")
                if member.has_blob:
                    work.advance(1, member.item.entry.size)
            yield b"".join(parts)
        yield END

    def _rest_of(self, member: _Member, skip: int) -> Iterator[bytes]:
        id, size = member.item.entry.id, member.content_size
        if size <= LARGEST_UNCHUNKED:
            yield b"".join(_blocks(member, self._blobs.read(id) if member.has_blob else b""))[skip:]
            return
        header = member.header(b"")
        yield header[skip:]
        skip = max(0, skip - len(header))
        if not skip:
            yield from self._blobs.stream(id)
        else:
            offset = 0
            for chunk in self._blobs.chunks(id) or [Chunk(id, size)]:
                if offset + chunk.size > skip:
                    yield self._blobs.read(chunk.id)[max(0, skip - offset) :]
                offset += chunk.size
        yield padding(size)[max(0, skip - size) :]


def _small_blob(member: _Member) -> Chunk | None:
    entry = member.item.entry
    return Chunk(entry.id, entry.size) if member.has_blob and entry.size <= LARGEST_UNCHUNKED else None


def _blocks(member: _Member, blob: bytes) -> list[bytes]:
    if member.item.entry.kind is Kind.SYMLINK:
        return [member.header(blob)]
    return [member.header(b""), blob, padding(len(blob))]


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
