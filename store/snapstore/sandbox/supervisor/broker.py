"""Answers the system calls that Landlock can only allow or refuse as a whole, or does not check.

A call on a path that is not answered here goes on to Landlock, so a command gains nothing by changing the
path after it has been read.
"""

import _socket
import _thread
import errno
import fcntl
import os
import sys

from . import descendants, metadata
from .kernel import Call

_SHARED_MEMORY, _TERMINALS = b"/dev/shm/", b"/dev/pts/"
_TERMINAL_NUMBER = 0x80045430
_SET_OWNER_TARGET = 2


class Broker:
    """`names` has each call's name by its number. No command can reach `shared_memory` itself."""

    def __init__(
        self, names: dict[int, str], writable: list[bytes], shared_memory: bytes, channel: _socket.socket
    ) -> None:
        self._names, self._shared_memory, self._channel = names, shared_memory, channel
        self._writable = {*writable, shared_memory}
        self._terminals: dict[bytes, int] = {}
        self._lock = _thread.allocate_lock()

    def answer(self, call: Call) -> int | None:
        name = self._names[call.number]
        if name in metadata.CALLS:
            return metadata.change(call, name, self._writable)
        # These have a folder's descriptor before each path. It plays no part for an absolute one.
        first = int(name.endswith("at"))
        if name in ("open", "openat"):
            return self._open(call, _path(call, first), call.integer(first + 1))
        if "link" in name:
            if (path := self._private(_path(call, first))) is None:
                return None
            if name.startswith("unlink"):
                os.unlink(path)
            elif new := self._private(_path(call, 2 * first + 1)):
                os.link(path, new)
            else:
                return None
            return 0
        if name == "socket":
            return self._socket_to_proxy(call)
        _check_target(call, call.integer(_SET_OWNER_TARGET if name == "fcntl" else 0))
        return None

    def _private(self, path: bytes) -> bytes | None:
        """For semaphores, which the C library keeps in /dev/shm. The real one has others' memory."""
        name = path.removeprefix(_SHARED_MEMORY)
        is_meant = self._shared_memory and name != path and b"/" not in name and name.strip(b".")
        return os.path.join(self._shared_memory, name) if is_meant else None

    def _open(self, call: Call, path: bytes, flags: int) -> int | None:
        """/dev/pts has the user's other terminals too, so the command gets only those that it makes."""
        usual = os.O_RDWR | os.O_NOCTTY | flags & os.O_NONBLOCK
        if private := self._private(path):
            return call.give(
                os.open(private, usual | flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC), 0o600), flags
            )
        if path == b"/dev/ptmx":
            master = os.open(path, usual)
            number = int.from_bytes(fcntl.ioctl(master, _TERMINAL_NUMBER, bytes(4)), sys.byteorder)
            with self._lock:
                if (slave := _TERMINALS + b"%d" % number) in self._terminals:
                    os.close(self._terminals[slave])
                # A later terminal of the user's may get this number, but not this inode.
                self._terminals[slave] = os.open(slave, os.O_PATH)
            return call.give(master, flags)
        if path in self._terminals:
            with self._lock:
                return call.give(os.open(f"/proc/self/fd/{self._terminals[path]}", usual), flags)
        return None

    def _socket_to_proxy(self, call: Call) -> int:
        """It is connected already, and the filter makes `connect` do nothing. snap gets the other end."""
        listener, ours = _socket.socket(), _socket.socket()
        try:
            listener.bind(("127.0.0.1", 0))
            listener.listen(1)
            ours.connect(listener.getsockname())
            accepted, peer = listener._accept()  # type: ignore[attr-defined]
            try:
                if peer != ours.getsockname():
                    raise OSError(errno.EAGAIN, "another process has connected first")
                send_fd(self._channel, accepted)
            finally:
                os.close(accepted)
            ours.setblocking(not call.integer(1) & os.O_NONBLOCK)
            return call.give(ours.detach(), call.integer(1))
        finally:
            listener.close()
            ours.close()


def _path(call: Call, position: int) -> bytes:
    """Empty if it cannot be read, or is too long for a semaphore's. The kernel then deals with it."""
    try:
        return call.text(position, 300)
    except OSError:
        return b""


def _check_target(call: Call, target: int) -> None:
    """For a signal. The race that remains: the target ends, and another process gets its id at once."""
    if target == 0 or descendants.namespace_depth(call.pid) > descendants.namespace_depth(os.getpid()):
        return
    found = [target] if descendants.parent_and_group(target) != (0, 0) else []
    if target < -1:
        # A group lies within one session, and the command's sessions hold only its own processes.
        found = [pid for pid in descendants.all_pids() if descendants.parent_and_group(pid)[1] == -target]
    if target == -1 or not any(map(descendants.is_descendant, found)):
        raise OSError(errno.EPERM if found or target == -1 else errno.ESRCH, "it is outside the sandbox")


def send_fd(channel: _socket.socket, fd: int) -> None:
    channel.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))])


def receive_fd(channel: _socket.socket) -> int | None:
    rights = channel.recvmsg(1, _socket.CMSG_SPACE(4))[1]
    return int.from_bytes(rights[0][2][:4], sys.byteorder) if rights else None
