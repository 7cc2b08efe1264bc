"""What a watcher is asked and what it answers: one MessagePack value each way, on a socket in the store."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec import Struct

from snapstore import platforms
from snapstore.folder.roots import open_root
from snapstore.folder.scan.cache_records import Token


class Since(Struct, tag=True):
    """Is answered with `Changes`, or with nil if the watcher cannot speak for that view of that root."""

    root: bytes
    mounts: str
    token: Token | None


class Changes(Struct):
    token: Token
    folders: list[bytes] | None
    """None if any folder may have changed."""


class Cover(Struct, tag=True):
    """Asks it to watch these folders. Each that it was not watching already counts as changed."""

    folders: list[bytes]


class Describe(Struct, tag=True):
    pass


class Description(Struct):
    pid: int
    backend: str
    idle_seconds: float
    folders: int
    problem: tuple[str, str] | None
    """Why it has given up, and a hint."""


def mount_namespace() -> str:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/mnt")
    return ""


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """A socket's address has room for about 100 bytes, and a store's path may be longer."""
    folder, name = os.path.split(path)
    with open_root(os.fsencode(folder)) as fd:
        yield f"/proc/self/fd/{fd}/{name}" if platforms.has_proc() else path


def read_all(connection: socket.socket) -> bytes:
    return b"".join(iter(partial(connection.recv, 1 << 20), b""))
