"""Creates new paths quickly and in batches, in a folder that holds nothing of the user's."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress, count, islice, repeat
from operator import is_, is_not, not_
from typing import NamedTuple, Self, TypeAlias

from msgspec import Struct

from snapstore import pause
from snapstore.errors import MachineError, damaged, from_os_error
from snapstore.folder import kernels
from snapstore.folder.kernels import stats
from snapstore.folder.roots import closing_fd
from snapstore.folder.write.removal import remove_path
from snapstore.objects import disk, paths
from snapstore.objects.batching import BatchLimit
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import MARKER
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, REGULAR_KINDS, Kind, TreeEntry, children
from snapstore.work import Pipeline, Work

_BATCH_BYTES = 2 << 20
_BATCH_FILES = 256
# For fewer, starting the worker processes takes longer than it saves.
_LEAST_FILES_FOR_WORKERS = 8000
REFUSED_NAME = "it does not allow that name"

_BAD_NAME = frozenset({errno.EINVAL, errno.EILSEQ, errno.ENAMETOOLONG})
_FORBIDDEN_BY_FAT = b'"*:<>?\\|'
_NO_LINKS = frozenset({errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP})


def check_writable_name(path: bytes, name: bytes) -> None:
    if not paths.is_valid_name(name) or name == MARKER:
        raise damaged(f"a tree holds the forbidden name '{paths.printable(path)}'")
    if paths.is_near_limits(path):
        paths.check_path_limits(path)


def cannot_hold(root: bytes, path: bytes, cause: str) -> MachineError:
    message = f"the file system of {paths.printable(root)} cannot hold {paths.printable(path)}: {cause}"
    hint = "leave that path out or rename it, or use a folder on another file system"
    return MachineError("unsupported_file_system", message, hint)


def is_refused_name(error: OSError, folder: int, name: bytes) -> bool:
    """Whether creating `name` in the open `folder` failed because the file system forbids that name."""
    if error.errno != errno.ENOENT:
        return error.errno in _BAD_NAME
    # exFAT through FUSE answers a forbidden character as if the folder were gone.
    return os.fstat(folder).st_nlink > 0 and any(byte < 0x20 or byte in _FORBIDDEN_BY_FAT for byte in name)


def write_blob(blobs: BlobReader, id: bytes, fd: int, work: Work) -> None:
    for piece in blobs.stream(id):
        disk.write_sparse(fd, piece)
        work.advance(size=len(piece))
        pause.point("fill.piece_written")


SeedFiles: TypeAlias = dict[bytes, tuple[bytes, bytes]]
"""The stat and the id of files in one folder, by name."""


class CloneSource(NamedTuple):
    """A folder on the same file system that held `tree` when its own mtime was set."""

    folder: bytes
    tree: TreeEntry


class _Batch(Struct):
    paths: list[bytes] = []
    entries: list[TreeEntry] = []
    folders: list[tuple[bytes, int]] = []
    """Each with how many of the entries in a row lie in it."""
    index_values: list[bytes] = []

    def add(self, folder: bytes, entries: list[TreeEntry]) -> None:
        prefix = folder + b"/" if folder else b""
        self.paths += [prefix + entry.name for entry in entries]
        self.entries += entries
        self.folders.append((folder, len(entries)))


class BulkWriter:
    """All that was added is written when its block ends. The caller holds the store's lock."""

    def __init__(
        self,
        objects: ObjectStore,
        root: bytes,
        root_fd: int,
        work: Work,
        seed: Callable[[bytes, SeedFiles], None] | None = None,
        source: CloneSource | None = None,
        *,
        allows_git: bool = False,
    ) -> None:
        """When the whole root is added, a file that `source` has at the same path is reflinked from there."""
        self._objects = objects
        self._blobs = BlobReader(objects)
        self._root = root
        self._root_fd = root_fd
        self._work = work
        self._seed = seed
        self._allows_git = allows_git
        self._pipeline: Pipeline[bytes] = Pipeline(work)
        self._batch, self._prefetched = _Batch(), _Batch()
        self._limit = BatchLimit(_BATCH_BYTES, _BATCH_FILES)
        self._source = source
        self._source_fd = -1 if source is None else os.open(source.folder, os.O_RDONLY | os.O_DIRECTORY)
        self._clones = _Batch()
        self._folder = b""
        self._folder_files: SeedFiles = {}
        self._last_write = 0
        self.written_files = 0
        self.unreadable: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._drain()
        finally:
            self._pipeline.abandon()
            if self._source is not None:
                os.close(self._source_fd)

    def wait_for_clock(self) -> None:
        """The seeded stats prove their ids only once the file system's clock has moved past them."""
        time.sleep(max(0, self._last_write + stats.FINE_MARGIN_NS - time.time_ns()) / 1e9)

    def add(self, path: bytes, entry: TreeEntry) -> None:
        """Creates `entry`, with all below it, at `path`. The root itself exists already."""
        if path:
            self.add_alone(path, entry)
        if entry.kind is Kind.DIRECTORY:
            self.add_below(path, entry)

    def add_alone(self, path: bytes, entry: TreeEntry) -> None:
        """As `add`, but a folder is left empty."""
        with self._explained():
            self._create(path, entry)

    def add_below(self, path: bytes, directory: TreeEntry) -> None:
        """Fills the folder that is at `path`."""
        with self._explained():
            # Cloning takes little Python, so threads suffice for it.
            is_large = directory.files_below >= _LEAST_FILES_FOR_WORKERS and self._source is None
            if is_large and self._work.jobs > 1 and self._share(path, directory):
                return
            twin = self._source.tree if self._source and not path else None
            pending = self._add_files_in(path, directory, twin)
            while pending:
                path, directory, twin = pending.pop()
                self._create(path, directory)
                pending += self._add_files_in(path, directory, twin)

    def _drain(self) -> None:
        with self._explained():
            while self._batch.paths or self._prefetched.paths:
                self._submit()
            self._submit_clones()
            self._pipeline.drain()
        self._seed_folder(self._folder, self._folder_files)

    def _share(self, path: bytes, directory: TreeEntry) -> bool:
        from snapstore.folder.write import parallel

        # Several tasks write into a folder that was split, and seeding it each time would cost its square.
        split: dict[bytes, SeedFiles] = {path: {}}

        def make_folder(path: bytes, entry: TreeEntry) -> None:
            self._create(path, entry)
            split[path] = {}

        def absorb(done: parallel.TaskDone) -> None:
            self._last_write = time.time_ns()
            self.written_files += done.files
            self.unreadable += done.unreadable
            for folder, files in done.seeds:
                if folder in split:
                    split[folder] |= files
                else:
                    self._seed_folder(folder, files)
            self._work.advance(done.files, done.size)

        setup = parallel.WriteSetup(
            self._objects.layout.root, self._root, self._root_fd, self._seed is not None
        )
        tasks = parallel.tasks(self._objects.read_tree, path, directory, make_folder)
        was_shared = parallel.carry_out(tasks, setup, absorb, self._work)
        for folder, files in split.items():
            self._seed_folder(folder, files)
        return was_shared

    def _add_files_in(
        self, folder: bytes, directory: TreeEntry, twin: TreeEntry | None
    ) -> list[tuple[bytes, TreeEntry, TreeEntry | None]]:
        """Goes in the scanner's order, which is that of the frames. Returns the subfolders, last first.

        `twin` is what the source of clones has at that path.
        """
        entries = children(self._objects.read_tree, directory)
        is_same = twin is not None and twin.id == directory.id
        twins = {e.name: e for e in (entries if is_same else children(self._objects.read_tree, twin))}
        files = [entry for entry in entries if entry.kind in BLOB_KINDS]
        names = [entry.name for entry in files]
        if not paths.are_valid_names(names) or MARKER in names or paths.is_near_limits(folder + b"/"):
            for name in names:
                self._check_name(paths.join(folder, name), name)
        if twins:
            same = {e.name for e in files if e.size and e.kind in REGULAR_KINDS and twins.get(e.name) == e}
            self._add_clones(folder, [entry for entry in files if entry.name in same])
            files = [entry for entry in files if entry.name not in same]
        self._add_files(folder, files)
        subfolders = []
        for entry in entries:
            if entry.kind is Kind.DIRECTORY:
                subfolders.append((paths.join(folder, entry.name), entry, twins.get(entry.name)))
            elif entry.kind is Kind.UNREADABLE:
                self._create(paths.join(folder, entry.name), entry)
        return sorted(subfolders, key=lambda item: item[0], reverse=True)

    def _add_clones(self, folder: bytes, files: list[TreeEntry]) -> None:
        for start in range(0, len(files), _BATCH_FILES):
            self._clones.add(folder, files[start : start + _BATCH_FILES])
            if len(self._clones.paths) >= _BATCH_FILES:
                self._submit_clones()

    def _submit_clones(self) -> None:
        batch, self._clones = self._clones, _Batch()
        if batch.paths:
            arguments = self._source_fd, self._root_fd, tuple(batch.paths), _executable_flags(batch.entries)
            self._pipeline.put(partial(kernels.clone_batch, *arguments), partial(self._absorb_clones, batch))
            pause.point("fill.batch")

    def _absorb_clones(self, batch: _Batch, packed: bytes) -> None:
        """A file that could not be cloned, or whose source has been changed, is written from the store."""
        sealed_ns, pairs, made = os.fstat(self._source_fd).st_mtime_ns, stats.split(packed), []
        for path, entry, source, copy in zip(
            batch.paths, batch.entries, pairs[::2], pairs[1::2], strict=True
        ):
            mode, size, _, mtime, _ = stats.STAT.unpack(source)
            if mode and size == entry.size and mtime <= sealed_ns:
                made.append(copy)
                self._work.advance(size=size)
            else:
                remove_path(self._root_fd, path)
                made.append(self._write_alone(path, entry))
        self._absorb(batch, {}, b"".join(made))

    def _check_name(self, path: bytes, name: bytes) -> None:
        if not (self._allows_git and (paths.is_git_name(name) or name == MARKER)):
            check_writable_name(path, name)

    def _create(self, path: bytes, entry: TreeEntry) -> None:
        self._check_name(path, entry.name)
        if entry.kind is Kind.UNREADABLE:
            self.unreadable.append(path)
        elif entry.kind is Kind.DIRECTORY:
            with self._parent_of(path) as folder:
                os.mkdir(entry.name, dir_fd=folder)
        else:
            self._add_files(paths.split(path)[0], [entry])

    def _add_files(self, folder: bytes, files: list[TreeEntry]) -> None:
        for part, is_full in self._limit.cut([entry.size for entry in files]):
            self._batch.add(folder, files[part])
            if is_full:
                self._submit()

    def _submit(self) -> None:
        """Starts decompressing for the batch just gathered, and has the one before it written."""
        self._batch.index_values = self._blobs.prefetch([e.id for e in self._batch.entries], self._work)
        batch, self._prefetched, self._batch = self._prefetched, self._batch, _Batch()
        self._limit.reset()
        if not batch.paths:
            return
        # Links and large files are written here and now; the rest goes to a worker.
        fits = [entry.kind in REGULAR_KINDS and entry.size <= LARGEST_UNCHUNKED for entry in batch.entries]
        alone = {
            position: self._write_alone(batch.paths[position], batch.entries[position])
            for position in compress(count(), map(not_, fits))
        }
        small, values = list(compress(batch.entries, fits)), list(compress(batch.index_values, fits))
        contents = tuple(self._blobs.read_prefetched([entry.id for entry in small], values))
        arguments = self._root_fd, tuple(compress(batch.paths, fits)), contents, _executable_flags(small)
        self._pipeline.put(partial(kernels.create_batch, *arguments), partial(self._absorb, batch, alone))
        self._work.advance(size=sum(map(len, contents)))
        pause.point("fill.batch")

    def _write_alone(self, path: bytes, entry: TreeEntry) -> bytes:
        with self._parent_of(path) as folder:
            if entry.kind is Kind.SYMLINK:
                try:
                    os.symlink(self._blobs.read(entry.id), entry.name, dir_fd=folder)
                except OSError as error:
                    if error.errno in _NO_LINKS:
                        raise cannot_hold(self._root, path, "it has no links") from error
                    raise
                return stats.pack(os.lstat(entry.name, dir_fd=folder))
            mode = 0o777 if entry.kind is Kind.EXECUTABLE else 0o666
            fd = os.open(entry.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            with closing_fd(fd):
                write_blob(self._blobs, entry.id, fd, self._work)
                return stats.pack(os.fstat(fd))

    def _absorb(self, batch: _Batch, alone: dict[int, bytes], packed: bytes) -> None:
        """`alone` has the stats that `packed` lacks, by their positions in the batch."""
        self._last_write = time.time_ns()
        made = stats.split(packed)
        for position, stat in alone.items():
            made.insert(position, stat)
        kinds = map(stats.kind_of, kernels.stat_columns(packed := b"".join(made))[0])
        for path in compress(batch.paths, map(is_not, kinds, [entry.kind for entry in batch.entries])):
            raise cannot_hold(self._root, path, "it does not keep the executable bit")
        # On a coarse clock an edit in the same second would go unseen, so those files get read again.
        # The race that remains: another process rewrites a file, at the same size, within the clock
        # tick in which it was created here. Scans then miss that edit until the file is touched.
        if self._seed is not None and not stats.any_is_coarse(packed):
            files = iter([(e.name, (stat, e.id)) for e, stat in zip(batch.entries, made, strict=True)])
            for folder, length in batch.folders:
                if folder != self._folder:
                    self._seed_folder(self._folder, self._folder_files)
                    self._folder, self._folder_files = folder, {}
                self._folder_files.update(islice(files, length))
        self.written_files += len(made)
        self._work.advance(files=len(made))

    def _seed_folder(self, folder: bytes, files: SeedFiles) -> None:
        if files and self._seed is not None:
            self._seed(folder, files)

    @contextmanager
    def _parent_of(self, path: bytes) -> Iterator[int]:
        try:
            with kernels.folder_below(self._root_fd, paths.split(path)[0]) as folder:
                yield folder
        except OSError as error:
            error.filename = path
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = os.fsencode(error.filename or b"")
            if error.errno == errno.EEXIST:
                cause = "the name is taken, perhaps in another letter case"
                raise cannot_hold(self._root, path, cause) from error
            if is_refused_name(error, self._root_fd, paths.split(path)[1]):
                raise cannot_hold(self._root, path, f"{REFUSED_NAME} ({error.strerror})") from error
            raise from_os_error(error, "cannot write", os.path.join(self._root, path)) from error


def _executable_flags(entries: list[TreeEntry]) -> bytes:
    return bytes(map(is_, [entry.kind for entry in entries], repeat(Kind.EXECUTABLE)))
