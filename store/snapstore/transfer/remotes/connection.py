"""A connection to a remote: the keys of its storage, with the traffic counted."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from snapstore import pause
from snapstore.errors import DamageError, MachineError, os_errors
from snapstore.transfer.foreign_packs import InvalidDataError, ending_size
from snapstore.transfer.remotes.records import NAME, Pack
from snapstore.transfer.remotes.storage import Fetched, Listed, Storage
from snapstore.work import Pipeline, Work

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 6
PACKS, CATALOG = "packs", "catalog"

_CLOCK = "snapstore-clock"
_MOST_TREES_NAMED = 20
_LARGEST_NOTE = 1 << 20


class Traffic:
    """Requests and their bytes, without retries."""

    def __init__(self) -> None:
        self.requests = self.moved_bytes = 0
        self._counting = threading.Lock()

    def count(self, size: int) -> None:
        with self._counting:
            self.requests += 1
            self.moved_bytes += size


def at_once(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    results: list[R] = []
    with Work(REQUESTS_AT_ONCE) as network, Pipeline[R](network, depth=1) as requests:
        for item in items:
            requests.put(partial(request, item), results.append)
    return results


class DamagedCatalogError(InvalidDataError):
    """No command can read the history, so none can repair it."""


def not_whole(trees: list[bytes], cause: InvalidDataError) -> InvalidDataError:
    """`cause` is that of the first tree."""
    first, *others = (tree.hex()[:12] for tree in trees[:_MOST_TREES_NAMED])
    if more := len(trees[_MOST_TREES_NAMED:]):
        others.append(f"and {more:,} more")
    also = f"; also damaged: {' '.join(others)}" if others else ""
    return InvalidDataError(f"the tree {first} is not whole, since {cause}{also}")


@contextmanager
def explaining_damage(url: str) -> Iterator[None]:
    try:
        with os_errors():
            yield
    except InvalidDataError as error:
        repair = "forget the damaged trees, run `remote gc`, and push them again"
        if isinstance(error, DamagedCatalogError):
            repair = "put that file back from a backup"
        hint = f"{repair}; or push to another prefix"
        raise DamageError("bad_remote", f"the remote {url} is damaged: {error}", hint) from None


class Connection:
    def __init__(self, url: str, storage: Storage, *shared: Traffic) -> None:
        self.url = url
        self.traffic = Traffic()
        self._storage = storage
        self._counters = (self.traffic, *shared)

    def _count(self, size: int) -> None:
        for traffic in self._counters:
            traffic.count(size)

    def get(self, key: str, most: int = _LARGEST_NOTE) -> Fetched | None:
        fetched = self._storage.get(key, most)
        self._count(len(fetched.content) if fetched else 0)
        return fetched

    def put(self, key: str, content: bytes) -> None:
        self._storage.put(key, content)
        self._count(len(content))

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        self._count(len(content))
        return self._storage.put_if(key, content, version)

    def list(self, folder: str, pattern: str = NAME) -> dict[str, Listed]:
        """Only names of our own form, so that nothing else in the bucket is ever read or deleted."""
        listed = self._storage.list(folder)
        self._count(sum(map(len, listed)))
        return {name: found for name, found in listed.items() if re.fullmatch(pattern, name)}

    def delete(self, folder: str, names: Iterable[str]) -> None:
        def delete(name: str) -> None:
            self._storage.delete(f"{folder}/{name}")
            self._count(0)
            pause.point("remote.deleted")

        at_once(delete, names)

    def put_pack(self, content: bytes) -> Pack:
        name = os.urandom(16).hex()
        self.put(f"{PACKS}/{name}", content)
        pause.point("remote.pack_sent")
        return Pack(name, len(content), ending_size(content))

    def read_pack(self, pack: Pack, start: int, end: int) -> bytes:
        content = self._storage.get_range(f"{PACKS}/{pack.name}", start, end - start) or b""
        self._count(len(content))
        if len(content) != end - start:
            raise InvalidDataError(f"the pack {pack.name} is missing or cut short")
        return content

    def now_ns(self) -> int:
        """By the storage's clock, since any host's may be wrong."""
        return self._rewritten_clock().time_ns

    def check_conditional_puts(self) -> None:
        """A server that ignores the condition would let one push wipe out another."""
        outdated = self._rewritten_clock().version
        self.put(_CLOCK, os.urandom(8))
        if any(self.put_if(_CLOCK, os.urandom(8), version) for version in (None, outdated)):
            message = f"{self.url} ignores the conditions of puts (If-Match and If-None-Match)"
            hint = "pushes would overwrite each other; upgrade the server, or use another remote"
            raise MachineError("remote_down", message, hint)

    def _rewritten_clock(self) -> Fetched:
        self.put(_CLOCK, os.urandom(8))
        if (fetched := self.get(_CLOCK)) is None:
            message = f"{self.url} does not have an object that it has just stored"
            raise MachineError("remote_down", message, "use a server whose reads show every finished put")
        return fetched
