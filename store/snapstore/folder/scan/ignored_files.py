"""Looks inside the paths that a scan skipped as ignored, wherever they are."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeAlias

from snapstore.folder import kernels, temporary_names
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import VANISHED, FileReader, stream_file
from snapstore.objects import paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.work import Work

MayEnter: TypeAlias = Callable[[bytes, Collection[bytes]], bool]
"""Decides about a folder from its path and the names in it."""


class IgnoredFile(NamedTuple):
    """A file, a link, or a path that cannot be read."""

    path: bytes
    kind: Kind
    size: int | None
    mode: int | None = None
    changed_ns: int | None = None
    """Its ctime."""
    moved_ns: int | None = None
    """The latest time at which it may have come here. The files of a moved folder keep their ctimes."""


class IgnoredFiles(Protocol):
    def below(self, tops: Iterable[bytes], may_enter: MayEnter) -> Iterator[IgnoredFile]:
        """What is at or below each of `tops`."""

    def read(self, wanted: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The path and the content of each of those files that can be read."""

    def store(self, wanted: list[IgnoredFile], ingest: Ingest, work: Work) -> dict[bytes, TreeEntry | None]:
        """Gives None for a file that could not be read, and leaves out one that has vanished."""


class IgnoredInFolder:
    def __init__(self, root: bytes) -> None:
        self._root = root

    def below(self, tops: Iterable[bytes], may_enter: MayEnter) -> Iterator[IgnoredFile]:
        pending: list[tuple[bytes, list[bytes], int | None]]
        pending = [(folder, [name], None) for folder, name in map(paths.split, tops)]
        with open_root(self._root) as root_fd:
            for folder, names, moved_ns in pending:
                try:
                    with kernels.folder_below(root_fd, folder) as fd:
                        found = stats.STAT.iter_unpack(kernels.stat_batch(fd, tuple(names)))
                except OSError as error:
                    yield from _unreadable(folder, error.errno)
                    continue
                for name, (mode, size, _, _, ctime) in zip(names, found, strict=True):
                    path, kind = paths.join(folder, name), stats.kind_of(mode)
                    if not mode:
                        yield from _unreadable(path, error_number=size)
                    elif kind is Kind.DIRECTORY:
                        try:
                            inside = _names_in(root_fd, path)
                        except OSError as error:
                            yield from _unreadable(path, error.errno) if may_enter(path, ()) else ()
                            continue
                        if inside and may_enter(path, inside):
                            pending.append((path, inside, 0 if moved_ns is None else max(moved_ns, ctime)))
                    elif kind is not None:
                        yield IgnoredFile(path, kind, size, mode, ctime, max(moved_ns or 0, ctime))

    def read(self, wanted: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        with open_root(self._root) as root_fd:
            for path in wanted:
                with suppress(OSError):
                    yield path, b"".join(stream_file(root_fd, path))

    def store(self, wanted: list[IgnoredFile], ingest: Ingest, work: Work) -> dict[bytes, TreeEntry | None]:
        with open_root(self._root) as root_fd:
            reader = FileReader(root_fd, ingest, work, accept_growth=True)
            return {
                item.path: TreeEntry(file.name, file.kind, file.id, file.size) if file.id else None
                for item in wanted
                if (file := reader.read_now(item.path)).id or file.problem
            }


def _names_in(root_fd: int, path: bytes) -> list[bytes]:
    with kernels.folder_below(root_fd, path) as folder:
        names = kernels.names_in(folder)
    return [name for name in names if not (paths.is_git_name(name) or temporary_names.is_temporary(name))]


def _unreadable(path: bytes, error_number: int | None) -> list[IgnoredFile]:
    return [] if error_number in VANISHED else [IgnoredFile(path, Kind.UNREADABLE, 0)]
