"""The layout of a remote (its marker, packs, indexes, trees and tags), and what it needs of a storage."""

import re
import threading
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct

from snapstore import pause
from snapstore.errors import InputError
from snapstore.objects.ids import DIGEST_SIZE, short_digest
from snapstore.transfer.validate import ForeignFrame, InvalidDataError, frames_listed

T = TypeVar("T")

FORMAT = 1

_MARKER = "snapstore-remote.json"
_LARGEST_NOTE = 1 << 20
_LARGEST_INDEX = 256 << 20
_PACK_NAME = f"[0-9a-f]{{{2 * DIGEST_SIZE}}}"
_ID = "[0-9a-f]{64}"


class Fetched(NamedTuple):
    content: bytes
    version: object
    """For `put_if`."""


class Storage(Protocol):
    """Each call is one request, and a put is seen whole or not at all. Any thread may call."""

    def get(self, key: str, most: int) -> Fetched | None:
        """Returns at most `most` bytes of the object, or None if it does not exist."""

    def get_range(self, key: str, start: int, size: int) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        """Writes only if the object still has that version or, with None, does not exist."""

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each object in `folder`, by name."""


class _Marker(Struct):
    format: int


class _Contents(Struct):
    tree: str
    packs: list[str]
    """Between them they hold all of the tree. The newest come first."""


class _TagFile(Struct):
    tree: str


class Tag(NamedTuple):
    tree: bytes | None
    version: object | None


def _decoded(fetched: Fetched, record_type: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(fetched.content, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InvalidDataError(f"{what} cannot be read") from None


def _tag_key(name: str) -> str:
    # Letters other than these, and capitals, mean different things to different servers and file systems.
    plain = re.fullmatch(r"[a-z0-9_-][a-z0-9._-]*", name)
    return f"tags/{name}" if plain else f"tags/={short_digest(name.encode()).hex()}"


class Remote:
    """Counts its requests and their bytes, without retries."""

    def __init__(self, url: str, storage: Storage) -> None:
        self.url = url
        self.requests = 0
        self.moved_bytes = 0
        self._storage = storage
        self._counting = threading.Lock()

    def _count(self, size: int) -> None:
        with self._counting:
            self.requests += 1
            self.moved_bytes += size

    def _get(self, key: str, most: int = _LARGEST_NOTE) -> Fetched | None:
        fetched = self._storage.get(key, most)
        self._count(len(fetched.content) if fetched else 0)
        return fetched

    def _put(self, key: str, content: bytes) -> None:
        self._storage.put(key, content)
        self._count(len(content))

    def _sizes(self, folder: str, pattern: str) -> dict[str, int]:
        sizes = self._storage.sizes(folder)
        self._count(sum(map(len, sizes)))
        return {name: size for name, size in sizes.items() if re.fullmatch(pattern, name)}

    def check_format(self, *, create: bool) -> None:
        marker = self._get(_MARKER)
        if marker is None and create:
            self._storage.put_if(_MARKER, msgspec.json.encode(_Marker(FORMAT)) + b"\n", None)
            self._count(0)
        elif marker is None:
            raise InputError("not_a_remote", f"nothing has been pushed to {self.url}", "check the URL")
        elif (found := _decoded(marker, _Marker, "its marker").format) != FORMAT:
            message = f"{self.url} has format {found}, which this version does not know"
            raise InputError("newer_format", message, "upgrade snapstore")

    def put_pack(self, frames: bytes, ending: bytes) -> str:
        """The index comes second, so that an index implies its pack."""
        pack = frames + ending
        name = short_digest(pack).hex()
        self._put(f"packs/{name}", pack)
        self._put(f"indexes/{name}", ending)
        pause.point("push.pack_sent")
        return name

    def index_sizes(self) -> dict[str, int]:
        return self._sizes("indexes", _PACK_NAME)

    def index(self, pack: str) -> list[ForeignFrame]:
        if (fetched := self._get(f"indexes/{pack}", _LARGEST_INDEX)) is None:
            raise InvalidDataError(f"the index of the pack {pack} is missing")
        return frames_listed(fetched.content)

    def read_pack(self, pack: str, start: int, end: int) -> bytes:
        content = self._storage.get_range(f"packs/{pack}", start, end - start) or b""
        self._count(len(content))
        if len(content) != end - start:
            raise InvalidDataError(f"the pack {pack} is missing or cut short")
        return content

    def trees(self) -> list[bytes]:
        return list(map(bytes.fromhex, self._sizes("trees", _ID)))

    def packs_of(self, tree: bytes) -> list[str] | None:
        """None if that tree has not been pushed."""
        if (fetched := self._get(f"trees/{tree.hex()}")) is None:
            return None
        contents = _decoded(fetched, _Contents, f"the record of the tree {tree.hex()[:12]}")
        if contents.tree != tree.hex() or not all(re.fullmatch(_PACK_NAME, name) for name in contents.packs):
            raise InvalidDataError(f"the record of the tree {tree.hex()[:12]} is malformed")
        return contents.packs

    def put_tree(self, tree: bytes, packs: list[str]) -> None:
        self._put(f"trees/{tree.hex()}", msgspec.json.encode(_Contents(tree.hex(), packs)))

    def tag(self, name: str) -> Tag:
        if (fetched := self._get(_tag_key(name))) is None:
            return Tag(None, None)
        if not re.fullmatch(_ID, tree := _decoded(fetched, _TagFile, f"the tag {name}").tree):
            raise InvalidDataError(f"the tag {name} is malformed")
        return Tag(bytes.fromhex(tree), fetched.version)

    def move_tag(self, name: str, earlier: Tag, tree: bytes) -> bytes | None:
        """Returns the tree that the tag names afterwards, which is another if someone else was first."""
        content = msgspec.json.encode(_TagFile(tree.hex()))
        self._count(len(content))
        # A put whose answer was lost fails when it is tried again, and the tag then shows that it worked.
        return tree if self._storage.put_if(_tag_key(name), content, earlier.version) else self.tag(name).tree
