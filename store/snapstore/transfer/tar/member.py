"""One member of an archive, and the checks that every kind of archive must pass."""

import io
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from snapstore.errors import InputError, from_os_error, limit_passed
from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.transfer.raw_reader import Read

MAX_FILE_BYTES = 1 << 40

_DAMAGE = (tarfile.TarError, zlib.error, ValueError, IndexError, OverflowError, RecursionError, OSError)
# Their modules are imported only for an archive that needs them.
_DAMAGE_BY_NAME = ("LZMAError", "ZstdError", "BadZipFile", "NotImplementedError")


class Member(NamedTuple):
    path: bytes
    kind: Kind | None
    """None for a special file."""
    size: int = 0
    read: Read = lambda _: b""
    """Gives the content, or a link's target, until the next member is asked for."""
    same_as: bytes | None = None
    """For a hard link, the earlier member."""
    mode: int = 0o777
    mtime_ns: int = 0
    is_fifo: bool = False
    attributes: str = ""
    """The names of its extended attributes and access lists, which are not kept."""


class Files(NamedTuple):
    """Members that follow each other, and are all small regular files of one folder."""

    folder: bytes
    names: list[bytes]
    modes: list[int]
    mtimes_ns: list[int]
    contents: list[memoryview]
    """Each keeps a large piece of the archive in memory, so copy what must stay."""

    @property
    def paths(self) -> list[bytes]:
        return list(map(paths.join(self.folder, b"").__add__, self.names))

    @property
    def kinds(self) -> Iterator[Kind]:
        return map({mode: _file_kind(mode) for mode in set(self.modes)}.__getitem__, self.modes)

    def members(self) -> Iterator[Member]:
        for path, mode, mtime_ns, content in zip(self.paths, *self[2:], strict=True):
            yield Member(path, _file_kind(mode), len(content), io.BytesIO(content).read, None, mode, mtime_ns)


def one_by_one(batches: Iterable[Member | Files]) -> Iterator[Member]:
    for batch in batches:
        yield from batch.members() if isinstance(batch, Files) else [batch]


def _file_kind(mode: int) -> Kind:
    return Kind.EXECUTABLE if mode & 0o100 else Kind.FILE


def bad_tar(name: str, problem: str, reason: str = "") -> InputError:
    message = f"{name} {problem}; nothing was taken from it"
    return InputError("bad_tar", message, "make or send the archive again", reason=reason)


class FlawError(Exception):
    """A defect in an archive: a text that follows the archive's name, and perhaps the error's `reason`."""


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turns the errors of archive and compression libraries into our own, naming the archive."""
    try:
        yield
    except FlawError as flaw:
        raise bad_tar(name, *flaw.args) from None
    except EOFError:
        raise bad_tar(name, "is cut short") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise from_os_error(error, "cannot read", name) from error
        if isinstance(error, _DAMAGE) or type(error).__name__ in _DAMAGE_BY_NAME:
            raise bad_tar(name, f"is damaged ({error})") from None
        raise


def member_path(raw: bytes, strip_components: int) -> bytes:
    parts = [part for part in raw.split(b"/") if part not in (b"", b".")]
    if raw.startswith(b"/") or b".." in parts or b"\0" in raw:
        raise FlawError(f"names the path {paths.printable(raw)}, which is outside its root")
    path = b"/".join(parts[strip_components:])
    paths.check_path_limits(path)
    return path


def link_member(path: bytes, target: bytes) -> Member:
    if not 0 < len(target) < paths.MAX_PATH_BYTES or b"\0" in target:
        raise FlawError(f"has the link {paths.printable(path)}, whose target no file system could hold")
    return Member(path, Kind.SYMLINK, len(target), io.BytesIO(target).read)


def file_member(path: bytes, size: int, mode: int, read_exactly: Read, name: str) -> Member:
    if size > MAX_FILE_BYTES:
        message = f"{paths.printable(path)} in {name} is larger than the limit of 1 TiB"
        raise limit_passed(message, "leave it out")
    remaining = size

    def read(most: int) -> bytes:
        nonlocal remaining
        with explained(name):
            piece = read_exactly(min(most, remaining))
        remaining -= len(piece)
        return piece

    return Member(path, _file_kind(mode), size, read, mode=mode)
