"""The connection to one guest: its record in the store, and the operations on its files."""

import io
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain
from typing import IO, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from snapstore.folder.kernels import stats
from snapstore.objects import disk, paths
from snapstore.objects.ids import DIGEST_SIZE, short_digest
from snapstore.objects.trees import Kind
from snapstore.sandbox.guest import scripts
from snapstore.sandbox.guest.engine import Blueprint, Engine, script_failed
from snapstore.transfer.raw_reader import RawReader
from snapstore.transfer.tar import tar_reader, tar_writer
from snapstore.transfer.tar.member import Member

T = TypeVar("T")

_MODES_BY_TYPE = {b"d": stat.S_IFDIR | 0o755, b"f": stat.S_IFREG | 0o644, b"l": stat.S_IFLNK | 0o777}
_MOST_NAMES_AS_ARGUMENTS = 200
_MOST_PRUNED = 200
_MOST_NAMES_PACKED = 1500
_MOST_NAME_BYTES_PACKED = 500_000
_COARSE_CLOCK_SECONDS = 1.05


class GuestRecord(Struct):
    address: str
    blueprint: Blueprint
    id: str = ""
    home: str = ""
    name: str = ""
    stat_command: str = ""
    tar_option: str = ""
    is_root: bool = False
    temporary: list[bytes] = []
    """What its temporary folders held at the start."""
    system: bytes = b""
    """Its `system_digest` at the start, or after `system_setup`."""
    system_setup: str = ""
    """The setup command that has changed the system, if any."""


class KnownFile(Struct, array_like=True, frozen=True, gc=False):
    stamp: bytes
    kind: Kind
    id: bytes
    size: int


def change_time_ns(stamp: bytes) -> int | None:
    """By the guest's clock. None if its `stat` gives no time that can be read."""
    with suppress(ValueError):
        changed = datetime.fromisoformat(b" ".join(stamp.split()[4:6]).decode())
        return int(changed.replace(tzinfo=UTC).timestamp() * 1e9)
    return None


class Manifest(Struct):
    """A guest's stat cache: a file whose stamp is unchanged need not be fetched again."""

    files: dict[bytes, KnownFile] = {}
    ignored_folders: list[bytes] = []
    fetched: set[bytes] = set()
    """The files that a command has written. It may have written to them again through a memory map."""

    def forget_fetched(self) -> None:
        for path in self.fetched:
            self.files.pop(path, None)


class Seen(NamedTuple):
    mode: int
    stamp: bytes
    """Mode, links, inode, size and ctime. It is empty where the sandbox has no `stat`."""

    @property
    def kind(self) -> Kind | None:
        return stats.kind_of(self.mode)

    @property
    def size(self) -> int | None:
        field = b"".join(self.stamp.split()[3:4])
        return int(field) if field.isdigit() and len(field) < 20 else None


class Strays(NamedTuple):
    in_home: list[bytes]
    temporary: list[bytes]
    """From the root."""


class Guest:
    def __init__(self, engine: Engine, folder: str, record: GuestRecord) -> None:
        """`folder` is where the store keeps the guest's record and manifest."""
        self.engine = engine
        self.record = record
        self.moved_bytes = 0
        self._folder = folder

    @property
    def workspace(self) -> str:
        return f"{self.record.home}/{self.record.name}"

    def save(self) -> None:
        _save(self._folder, "sandbox", self.record, flush=True)

    def load_manifest(self) -> Manifest:
        return _load(self._folder, "manifest", Manifest) or Manifest()

    def save_manifest(self, manifest: Manifest) -> None:
        manifest.ignored_folders = sorted(manifest.ignored_folders, key=len)[:_MOST_PRUNED]
        _save(self._folder, "manifest", manifest, flush=False)

    def cannot_read(self, seen: Seen) -> bool:
        needed = stat.S_IRUSR | (stat.S_IXUSR if seen.kind is Kind.DIRECTORY else 0)
        return not self.record.is_root and seen.kind is not None and seen.mode & needed != needed

    def before_command(self) -> None:
        """Clears the manifest if the image has no `stat`, since changes could not be detected."""
        if not self.record.stat_command:
            self.save_manifest(Manifest({}, self.load_manifest().ignored_folders))

    @contextmanager
    def _shell(self, script: str, *arguments: str, stdin: Iterable[bytes] = ()) -> Iterator[IO[bytes]]:
        def counted(piece: bytes) -> bytes:
            self.moved_bytes += len(piece)
            return piece

        with self.engine.shell(self.record.address, script, arguments, map(counted, stdin)) as output:
            yield io.BufferedReader(RawReader(lambda size: counted(output.read(size))))

    def run(self, script: str, *arguments: str, stdin: Iterable[bytes] = ()) -> bytes:
        with self._shell(script, *arguments, stdin=stdin) as output:
            return output.read()

    def prepare(self, name: str) -> None:
        """Finds out what the image has, and makes the home and the workspace."""
        record = self.record
        answers = self.run(scripts.PROBE).decode(errors="replace").splitlines()
        if len(answers) != 4 or answers[0] not in ("/sandbox", "/tmp/sandbox"):
            raise script_failed(b"its shell gave an answer that makes no sense")
        record.home, record.stat_command, record.tar_option = answers[:3]
        record.name, record.is_root = name, bool(answers[3])
        parent, home = os.path.split(record.home)
        self.unpack(parent, [tar_writer.header(os.fsencode(f"{home}/{name}"), Kind.DIRECTORY)])
        record.temporary = self.strays([]).temporary
        record.system = self.system_digest()
        self.save()

    def system_digest(self) -> bytes:
        """Changes with any file outside the home and the temporary folders. Empty without `stat`."""
        if not self.record.stat_command:
            return b""
        listed = self.run(scripts.SYSTEM, self.record.home, self.record.stat_command)
        return short_digest(b"\n".join(sorted(listed.split(b"\n"))))

    def has_known_system(self) -> bool:
        return bool(self.record.system) and self.system_digest() == self.record.system

    def unpack(self, folder: str, members: Iterable[bytes]) -> None:
        self.run(scripts.UNPACK, folder, stdin=chain(members, [tar_writer.END]))

    def put_in_home(self, name: str, content: bytes) -> None:
        header = tar_writer.header(name.encode(), Kind.FILE, len(content))
        self.unpack(self.record.home, [header, content, tar_writer.padding(len(content))])

    def remove(self, folder: str, paths: Sequence[bytes]) -> None:
        if paths:
            self.run(scripts.REMOVE, folder, stdin=[_name_list(paths)])

    def remove_strays(self, strays: Strays) -> None:
        home = self.record.home[1:].encode()
        self.remove("/", [*(paths.join(home, path) for path in strays.in_home), *strays.temporary])

    def fetch(
        self, paths: Sequence[bytes], take: Callable[[Iterator[Member]], None], folder: str = ""
    ) -> None:
        """Hands those paths of `folder` or the workspace to `take`, in archives that fit a command line."""
        folder = folder or self.workspace
        step = max(1, min(_MOST_NAMES_PACKED, _MOST_NAME_BYTES_PACKED // max(map(len, paths))))
        for start in range(0, len(paths), step):
            listed = [_name_list(paths[start : start + step])]
            with self._shell(scripts.PACK, folder, self.record.tar_option, stdin=listed) as output:
                take(tar_reader.members(output, "the sandbox's archive"))

    def strays(self, staying: Sequence[bytes]) -> Strays:
        """What commands have left beside the workspace, apart from the home's folders in `staying`."""
        record = self.record
        staying = [os.fsencode(record.name), *staying]
        above = {folder for path in staying for folder in paths.parents(path)}
        patterns = [*(b"+" + _literal(path) for path in staying), *(b"-" + _literal(path) for path in above)]
        found = self.run(scripts.STRAYS, record.home, stdin=[_name_list(patterns)]).split(b"\0")
        temporary = {_checked(word[1:]) for word in found if word.startswith(b"/")}
        # An engine may pass this very script's output through a file there.
        temporary = {path for path in temporary if not path.startswith(b"tmp/snapstore-")}
        return Strays(
            [_checked(word[2:]) for word in found if word.startswith(b"./")],
            sorted(temporary - {record.home[1:].encode(), *record.temporary}),
        )

    def listing(self, pruned: Iterable[bytes] = (), *, with_entries: bool = False) -> dict[bytes, Seen]:
        """Every path of the workspace, but nothing below a `.git`, or below those that are `pruned`.

        `with_entries` adds what lies directly in the latter.
        """
        patterns = (_literal(path) + b"/*" * with_entries for path in pruned)
        if not self.record.stat_command:
            return _parse_types(self.run(scripts.LIST, self.workspace, "", stdin=[_name_list(patterns)]))
        return self._stats(scripts.LIST, self.workspace, stdin=[_name_list(patterns)])

    def next_change_time(self) -> int:
        """A ctime that is later than every one so far, and no later than any to come. 0 if there are none."""
        if not self.record.stat_command:
            return 0
        found = self._stats(scripts.CLOCK, self.record.home)
        return max((change_time_ns(seen.stamp) or 0 for seen in found.values()), default=0) + 1

    def stats_of(self, paths: Sequence[bytes], pruned: Iterable[bytes]) -> dict[bytes, Seen]:
        """Returns the stats of `paths`, and perhaps of other paths too."""
        if not paths or not self.record.stat_command:
            return dict.fromkeys(paths, Seen(0, b""))
        if len(paths) > _MOST_NAMES_AS_ARGUMENTS or not all(map(bytes.isascii, paths)):
            return self.listing(pruned)
        return self._stats(scripts.STAT, self.workspace, *(f"./{path.decode()}" for path in paths))

    def _stats(self, script: str, folder: str, *names: str, stdin: Iterable[bytes] = ()) -> dict[bytes, Seen]:
        """Also waits until any further edit is sure to get another ctime than those just seen."""
        found = _parse_stats(self.run(script, folder, self.record.stat_command, *names, stdin=stdin))
        is_coarse = all(b".000000000" in seen.stamp for seen in found.values())
        time.sleep(_COARSE_CLOCK_SECONDS if found and is_coarse else stats.FINE_MARGIN_NS / 1e9)
        return found


def _literal(path: bytes) -> bytes:
    return re.sub(rb"([\\*?\[])", rb"\\\1", path)


def _name_list(paths: Iterable[bytes]) -> bytes:
    return b"".join(b"./" + path.replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n" for path in paths)


def _checked(path: bytes) -> bytes:
    """The sandbox's programs are the command's to replace, so their answers are input like any other."""
    if b"\0" in path or not {b"", b".", b".."}.isdisjoint(path.split(b"/")):
        raise script_failed(b"it listed a path outside the workspace")
    paths.check_path_limits(path)
    return path


def _parse_stats(output: bytes) -> dict[bytes, Seen]:
    found = {}
    for record in (b"\n" + output.removesuffix(b"\n")).split(b"\n//")[1:]:
        stamp, _, path = record.partition(b"/./")
        if path:
            try:
                found[_checked(path)] = Seen(int(stamp.partition(b" ")[0], 16) & 0xFFFF, stamp)
            except ValueError:
                raise script_failed(b"its `stat` gave an answer that makes no sense") from None
    return found


def _parse_types(output: bytes) -> dict[bytes, Seen]:
    found, mode = {}, 0
    for word in output.split(b"\0"):
        if word.startswith(b"./"):
            found[_checked(word[2:])] = Seen(mode, b"")
        elif word != b".":
            mode = _MODES_BY_TYPE.get(word, stat.S_IFIFO)
    return found


def find(engine: Engine, folder: str) -> Guest | None:
    """None if `folder` has no record, since its sandbox was never begun."""
    record = _load(folder, "sandbox", GuestRecord)
    return None if record is None else Guest(engine, folder, record)


def _load(folder: str, name: str, record_type: type[T]) -> T | None:
    with suppress(FileNotFoundError, msgspec.DecodeError), open(os.path.join(folder, name), "rb") as file:
        content = file.read()
        if short_digest(content[DIGEST_SIZE:]) == content[:DIGEST_SIZE]:
            return msgspec.msgpack.decode(content[DIGEST_SIZE:], type=record_type)
    return None


def _save(folder: str, name: str, record: object, *, flush: bool) -> None:
    path, content = os.path.join(folder, name), msgspec.msgpack.encode(record)
    unfinished = f"{path}.{os.urandom(4).hex()}"
    with open(unfinished, "wb") as file:
        file.write(short_digest(content) + content)
    if flush:
        disk.flush_path(unfinished)
    os.replace(unfinished, path)
    if flush:
        disk.flush_path(folder)
