"""Gives files their ids, and stores their content if asked: small files in batches, large ones streamed."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress, repeat
from operator import is_not
from typing import cast

from blake3 import blake3
from msgspec import Struct

from snapstore import pause
from snapstore.compare.skipped import SkipReason
from snapstore.folder import kernels
from snapstore.folder.kernels import stats
from snapstore.folder.roots import closing_fd
from snapstore.folder.scan.files import FileState, FolderFiles
from snapstore.objects import paths
from snapstore.objects.batching import BatchLimit
from snapstore.objects.ids import blob_id, blob_ids
from snapstore.objects.ingest import LARGEST_UNCHUNKED, BlobSink
from snapstore.objects.trees import Kind
from snapstore.work import InlineWork, Pipeline, Work

_BATCH_BYTES = 2 << 20
_BATCH_FILES = 512
_STREAM_PIECE = 1 << 20
_ATTEMPTS = 5
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

VANISHED = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP})


class _SourceError(Exception):
    """Reading the user's file failed, which only skips it. A failure of the store ends the scan."""

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


@contextmanager
def _reading_source() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _SourceError(error) from error


class _Batch(Struct):
    parts: list[tuple[FolderFiles, list[bytes]]] = []
    paths: list[bytes] = []
    stats: bytes = b""
    latest: int = 0
    """No time in its stats is later."""


class FileReader:
    """Requests are finished in the order in which they were made."""

    def __init__(
        self, root_fd: int, ingest: BlobSink | None, work: Work, *, accept_growth: bool = False
    ) -> None:
        self._accept_growth = accept_growth
        self.root_fd = root_fd
        self._ingest = ingest
        self._work = work
        self._pipeline: Pipeline[list[bytes | None]] = Pipeline(work)
        # Each batch of a worker process wakes the calling process, and no thread waits for the next one.
        scale = 4 if isinstance(work, InlineWork) else 1
        self._batch, self._limit = _Batch(), BatchLimit(scale * _BATCH_BYTES, scale * _BATCH_FILES)
        self.requested = 0
        self.finished = 0
        self.read_files = 0

    def request(self, files: FolderFiles, names: list[bytes]) -> None:
        packed = b"".join(map(files.stats.__getitem__, names))
        modes, sizes, latest = kernels.stat_columns(packed)
        if max(sizes, default=0) > LARGEST_UNCHUNKED or any(map(stat.S_ISLNK, modes)):
            fitting = []
            for name, mode, size in zip(names, modes, sizes, strict=True):
                if size > LARGEST_UNCHUNKED or stat.S_ISLNK(mode):
                    self._read_into(files, name)
                else:
                    fitting.append(name)
            self.request(files, fitting)
            return
        self.requested += len(names)
        prefix = files.folder + b"/" if files.folder else b""
        for part, is_full in self._limit.cut(sizes):
            batch = self._batch
            batch.parts.append((files, names[part]))
            batch.paths += map(prefix.__add__, names[part])
            batch.stats += packed[part.start * stats.STAT.size : part.stop * stats.STAT.size]
            batch.latest = max(batch.latest, latest)
            if is_full:
                self._submit()

    def finish(self) -> None:
        self._submit()
        self._pipeline.drain()

    def close(self) -> None:
        self._pipeline.abandon()

    def _submit(self) -> None:
        batch, self._batch = self._batch, _Batch()
        self._limit.reset()
        if batch.paths:
            pause.point("scan.before_read")
            read = partial(kernels.read_batch, self.root_fd, tuple(batch.paths), batch.stats)
            self._pipeline.put(read, partial(self._absorb, batch, time.time_ns()))

    def _absorb(self, batch: _Batch, moment: int, contents: list[bytes | None]) -> None:
        is_whole = list(map(is_not, contents, repeat(None)))
        whole = cast(list[bytes], list(compress(contents, is_whole)))
        whole_paths = list(compress(batch.paths, is_whole))
        ids = iter(self._ingest.add_blobs(whole, whole_paths) if self._ingest else blob_ids(whole))
        if len(whole) == len(contents) and stats.is_long_before(batch.latest, moment):
            for files, names in batch.parts:
                files.ids.update(zip(names, ids, strict=False))
        else:
            each = ((files, name) for files, names in batch.parts for name in names)
            for (files, name), was_read in zip(each, is_whole, strict=True):
                if not was_read:
                    self._read_into(files, name)
                    continue
                files.ids[name] = next(ids)
                if stats.if_trusted(files.stats[name], moment) == stats.UNTRUSTED:
                    files.unproven.add(name)
        self.finished += len(contents)
        self.read_files += len(whole)
        self._work.advance(len(whole), sum(map(len, whole)))

    def _read_into(self, files: FolderFiles, name: bytes) -> None:
        file = self.read_now(paths.join(files.folder, name))
        file.name = name
        files.take(file)

    def read_now(self, path: bytes) -> FileState:
        """Reads whatever is at `path` now, outside a batch, and tries again if it changes meanwhile."""
        file = FileState(paths.split(path)[1])
        for _ in range(_ATTEMPTS):
            try:
                if self._attempt(path, file):
                    return file
            except _SourceError as error:
                if error.cause.errno not in VANISHED:
                    file.problem, file.detail = SkipReason.UNREADABLE, error.cause.strerror or ""
                    return file
        file.problem, file.detail = SkipReason.UNSTABLE, "it kept changing while it was read"
        return file

    def _attempt(self, path: bytes, file: FileState) -> bool:
        folder_path, name = paths.split(path)
        moment = time.time_ns()
        try:
            with kernels.folder_below(self.root_fd, folder_path) as folder:
                before = os.lstat(name, dir_fd=folder)
                kind = stats.kind_of(before.st_mode)
                if kind is None:
                    file.problem = SkipReason.SPECIAL
                    return True
                if kind is Kind.DIRECTORY:
                    return False
                id, size, after = self._read(folder, path, before)
        except OSError as error:
            if error.errno in VANISHED:
                return True
            raise _SourceError(error) from error
        if after != stats.pack(before):
            if not (self._accept_growth and self._has_only_grown(path, before, after, id)):
                return False
            after = stats.UNTRUSTED
        file.kind, file.size, file.id, file.stat = kind, size, id, stats.if_trusted(after, moment)
        file.found = before
        self.read_files += 1
        self._work.advance(files=1)
        return True

    def _has_only_grown(self, path: bytes, before: os.stat_result, after: bytes, id: bytes) -> bool:
        """Whether the file is longer now, and a second read finds the same bytes up to its earlier length."""
        mode, size, inode, _, _ = stats.STAT.unpack(after)
        if (mode, inode) != (before.st_mode, before.st_ino) or size <= before.st_size:
            return False
        hasher, remaining = blake3(), before.st_size
        with _reading_source():
            for piece in stream_file(self.root_fd, path):
                hasher.update(piece[:remaining])
                remaining -= len(piece)
                if remaining <= 0:
                    break
        return hasher.digest() == id

    def _read(self, folder: int, path: bytes, before: os.stat_result) -> tuple[bytes, int, bytes]:
        """Returns the id and the size of what was read, and the stat afterwards."""
        name = paths.split(path)[1]
        if stat.S_ISLNK(before.st_mode):
            target = os.readlink(name, dir_fd=folder)
            return self._add_small(target, path), len(target), stats.pack(os.lstat(name, dir_fd=folder))
        with _reading_source():
            fd = os.open(name, _READING, dir_fd=folder)
        with closing_fd(fd):
            size = 0

            def read(most: int) -> bytes:
                nonlocal size
                with _reading_source():
                    # Stopping at the size seen before keeps a growing file from being followed for ever.
                    piece = os.pread(fd, min(most, before.st_size - size), size)
                size += len(piece)
                self._work.advance(size=len(piece))
                pause.point("scan.piece_read")
                return piece

            if before.st_size > LARGEST_UNCHUNKED:
                id = self._ingest.add_stream(read, path) if self._ingest else hash_stream(read)
            else:
                id = self._add_small(b"".join(iter(partial(read, LARGEST_UNCHUNKED), b"")), path)
            return id, size, stats.pack(os.fstat(fd))

    def _add_small(self, content: bytes, path: bytes) -> bytes:
        return self._ingest.add_blobs([content], [path])[0] if self._ingest else blob_id(content)


def hash_stream(read: Callable[[int], bytes]) -> bytes:
    hasher = blake3()
    while piece := read(_STREAM_PIECE):
        hasher.update(piece)
    return hasher.digest()


def stream_file(root_fd: int, path: bytes) -> Iterator[bytes]:
    """The present bytes of a file, or the target of a link."""
    folder_path, name = paths.split(path)
    with kernels.folder_below(root_fd, folder_path) as folder:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            yield os.readlink(name, dir_fd=folder)
            return
        fd = os.open(name, _READING, dir_fd=folder)
    with closing_fd(fd):
        offset = 0
        while piece := os.pread(fd, _STREAM_PIECE, offset):
            offset += len(piece)
            yield piece
