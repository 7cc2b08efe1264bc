"""Events from Linux's inotify, with one watch for each folder."""

import errno
import fcntl
import os
import select
import stat
import struct
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress

from snapstore.errors import MachineError
from snapstore.folder.watch.change_log import Backend, Events
from snapstore.objects import paths
from snapstore.platforms import call_libc

_EVENT = struct.Struct("iIII")
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 2, 4, 8, 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED = 0x400, 0x800, 0x4000, 0x8000
_ONLY_FOLDER, _DONT_FOLLOW, _NOT_UNLINKED, _IS_FOLDER = 0x1000000, 0x2000000, 0x4000000, 0x40000000
# Writes through a memory map cause no event, but the end of the mapping does.
_OF_CONTENT = _MODIFY | _ATTRIB | _CLOSE_WRITE
_OF_NAMES = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_OF_ITSELF = _DELETE_SELF | _MOVE_SELF
_WANTED = _OF_CONTENT | _OF_NAMES | _OF_ITSELF | _ONLY_FOLDER | _DONT_FOLLOW | _NOT_UNLINKED


class Inotify(Backend):
    def __init__(self, root: bytes) -> None:
        self._root = root
        self._device = os.stat(root).st_dev
        try:
            self._fd = call_libc("inotify_init1", os.O_CLOEXEC)
        except OSError as error:
            raise _limit_reached("instances", error.strerror or "") from None
        self._folders: dict[int, bytes] = {}
        self._watches: dict[bytes, int] = {}
        self._mount_table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._mounts = self._mounts_within()
        self.descriptors = (self._fd,)

    def watch(self, folder: bytes) -> bool:
        path = paths.join(self._root, folder) if folder else self._root
        try:
            # Another file system may be one that reports nothing.
            if os.lstat(path).st_dev != self._device:
                return False
            number = call_libc("inotify_add_watch", self._fd, path, _WANTED)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise _limit_reached("watches", f"it ran out after {len(self._watches):,} folders") from None
            return False
        # One folder at two paths, through a bind mount or a rename, has one watch.
        if self._folders.setdefault(number, folder) != folder:
            return False
        self._watches[folder] = number
        return True

    def unwatch(self, folder: bytes) -> None:
        number = self._watches.pop(folder)
        del self._folders[number]
        with suppress(OSError):
            call_libc("inotify_rm_watch", self._fd, number)

    def drain(self) -> Events | None:
        events, written = Events(set(), set()), set()
        for number, mask, name in self._queued():
            if mask & _OVERFLOW:
                return None
            if (folder := self._folders.get(number)) is None:
                continue
            events.changed.add(folder)
            if mask & (_OF_ITSELF | _IGNORED):
                events.replaced.add(folder)
            elif mask & _IS_FOLDER and mask & _OF_NAMES:
                events.replaced.add(paths.join(folder, name))
            elif mask & _OF_CONTENT and not mask & _IS_FOLDER:
                written.add(paths.join(folder, name))
        if select.select([], [], [self._mount_table], 0)[2] and self._mounts_within() != self._mounts:
            return None
        if any(map(self._has_other_names, written)):
            events.changed.update(self._watches)
        return events

    def close(self) -> None:
        os.close(self._fd)
        os.close(self._mount_table)

    def _queued(self) -> Iterator[tuple[int, int, bytes]]:
        """The kernel queues an event before the call that caused it returns, so no cookie file is needed."""
        size = int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)
        data, position = os.read(self._fd, size) if size else b"", 0
        while position < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, position)
            position += _EVENT.size + length
            yield number, mask, data[position - length : position].rstrip(b"\0")

    def _has_other_names(self, path: bytes) -> bool:
        """A write through one hard link is not reported to the folders of the others."""
        with suppress(OSError):
            found = os.lstat(paths.join(self._root, path))
            return stat.S_ISREG(found.st_mode) and found.st_nlink > 1
        return False

    def _mounts_within(self) -> list[bytes]:
        escaped = b"".join(b"\\%03o" % byte if byte in b" \t\n\\" else bytes([byte]) for byte in self._root)
        with open("/proc/self/mountinfo", "rb") as table:
            return [line for line in table if line.split(b" ")[4].startswith(escaped.rstrip(b"/") + b"/")]


def _limit_reached(what: str, detail: str) -> MachineError:
    message = f"this user has too few inotify {what} left ({detail}), so every scan checks every file"
    hint = f"raise `sysctl fs.inotify.max_user_{what}`, and start the watcher again"
    return MachineError("too_few_watches", message, hint)
