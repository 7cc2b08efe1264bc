"""Landlock's rulesets. They can only allow, so a folder with a hidden part is allowed entry by entry."""

import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from snapstore.errors import InputError
from snapstore.folder.roots import closing_fd
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.supervisor import kernel

# The version of Landlock's interface that first has each.
RENAME_ABI, TRUNCATE_ABI, _TCP_ABI, _DEVICES_ABI, SCOPES_ABI, UNIX_SOCKETS_ABI = 2, 3, 4, 5, 6, 9

_CREATE_RULESET, _ADD_RULE, _ASK_VERSION, _PATH_BENEATH = 444, 445, 1, 1
_EXECUTE, _WRITE_FILE, READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_DEVICES, _TRUNCATE, _CONTROL_DEVICE, _CONNECT_UNIX = 1 << 6 | 1 << 11, 1 << 14, 1 << 15, 1 << 16
_ABSTRACT_SOCKETS, _SIGNALS, _BIND_AND_CONNECT = 1, 2, 3

READ = _EXECUTE | READ_FILE | _READ_FOLDER
WRITE = (_CONTROL_DEVICE - 1) & ~_MAKE_DEVICES
OVERWRITE = _WRITE_FILE | _TRUNCATE
USE_DEVICE = READ_FILE | OVERWRITE | _CONTROL_DEVICE


def abi() -> int:
    """0 without Landlock. `SNAPSTORE_LANDLOCK_ABI` lowers it, to try what an older kernel does."""
    version = 0
    with suppress(OSError):
        version = kernel.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    most = os.environ.get("SNAPSTORE_LANDLOCK_ABI") or str(version)
    if not (most.isascii() and most.isdigit()):
        raise InputError("usage", "SNAPSTORE_LANDLOCK_ABI is not a number", "unset it")
    return min(version, int(most))


def without_abstract_sockets() -> closing_fd:
    """It restricts nothing else, so bubblewrap can still mount."""
    return closing_fd(_created(0, 0, _ABSTRACT_SOCKETS))


class Ruleset:
    def __init__(self, version: int, *, allows_tcp: bool) -> None:
        added = {TRUNCATE_ABI: _TRUNCATE, _DEVICES_ABI: _CONTROL_DEVICE, UNIX_SOCKETS_ABI: _CONNECT_UNIX}
        self._handled = _TRUNCATE - 1 | sum(right for since, right in added.items() if version >= since)
        tcp = _BIND_AND_CONNECT * (version >= _TCP_ABI and not allows_tcp)
        self.fd = _created(self._handled, tcp, (_ABSTRACT_SOCKETS | _SIGNALS) * (version >= SCOPES_ABI))

    def close(self) -> None:
        os.close(self.fd)

    def allow_open(self, fd: int, rights: int) -> None:
        mode = os.fstat(fd).st_mode
        rights &= self._handled if stat.S_ISDIR(mode) else self._handled & (USE_DEVICE | _EXECUTE)
        kernel.syscall(_ADD_RULE, self.fd, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)

    def allow(self, paths: Iterable[str], rights: int, except_for: Iterable[str] = ()) -> list[str]:
        """A path of `paths` counts even if it lies in one of `except_for`. Returns the real paths."""
        holes, allowed = set(except_for), []
        for path in (part for whole in paths for part in _around(whole, holes)):
            with (
                suppress(FileNotFoundError, NotADirectoryError, PermissionError),
                closing_fd(os.open(path, os.O_PATH | os.O_NOFOLLOW)) as fd,
            ):
                if not stat.S_ISLNK(os.fstat(fd).st_mode):
                    self.allow_open(fd, rights)
                    allowed.append(os.readlink(f"/proc/self/fd/{fd}"))
        return allowed


def _created(files: int, network: int, scopes: int) -> int:
    handled = struct.pack("QQQ", files, network, scopes)
    return kernel.syscall(_CREATE_RULESET, handled, len(handled), 0)


def _around(path: str, holes: set[str]) -> Iterator[str]:
    inside = {hole for hole in holes if is_within(hole, path)}
    if not inside:
        yield path
    elif path not in inside:
        with suppress(OSError):
            for name in os.listdir(path):
                yield from _around(os.path.join(path, name), inside)
