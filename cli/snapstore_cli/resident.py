"""A process beside a store's watchers that has done the imports, and forks to carry out each command.

It never opens that store itself. It ends with the last watcher, or when another has taken its place.
"""

import codecs
import errno
import fcntl
import gc
import marshal
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from snapstore_cli import resident_client, startup
from snapstore_cli.resident_client import DECLINED, EXIT, PAGE, READY

_SECONDS_BETWEEN_CHECKS = 10
_IDLE_SECONDS = 8 * 3600
_LARGEST_REQUEST = 1 << 18
_RIGHTS = (b"Uid", b"Gid", b"Groups", b"CapEff", b"NoNewPrivs", b"Seccomp", b"Cpus_allowed:")


def start(store: str) -> None:
    """Returns once it answers. Commands work without it, so a failure is not reported."""
    if sys.platform == "linux":
        subprocess.run(
            [sys.executable, "-P", "-m", __name__, resident_client.socket_folder(store)],
            cwd="/",
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def wake(store: str) -> None:
    """Has it see at once whether any watcher is left."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        folder = os.open(resident_client.socket_folder(store), os.O_RDONLY)
        try:
            connection.setblocking(False)
            connection.connect(resident_client.address(folder))
        finally:
            os.close(folder)


class _Resident:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._identity = resident_client.identity()
        self._circumstances = _circumstances(os.getpid())
        self._path = os.path.join(folder, os.path.basename(resident_client.address(0)))
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        folder_fd = os.open(folder, os.O_PATH)
        self._listener.bind(resident_client.address(folder_fd))
        os.close(folder_fd)
        self._listener.listen()
        self._inode = os.stat(self._path).st_ino

    def serve(self) -> None:
        """One child is always waiting, so that no command waits for a fork."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while self._is_wanted():
            ours, theirs = socket.socketpair()
            if not os.fork():
                try:
                    ours.close()
                    self._as_child(theirs)
                finally:
                    os._exit(1)
            theirs.close()
            with ours:
                if not self._wait_until_taken(ours):
                    break
        if self._owns_socket():
            os.unlink(self._path)

    def _wait_until_taken(self, child: socket.socket) -> bool:
        deadline = time.monotonic() + _IDLE_SECONDS
        while not select.select([child], [], [], _SECONDS_BETWEEN_CHECKS)[0]:
            if time.monotonic() > deadline or not self._is_wanted():
                return False
        return bool(child.recv(1))

    def _owns_socket(self) -> bool:
        return os.path.exists(self._path) and os.stat(self._path).st_ino == self._inode

    def _is_wanted(self) -> bool:
        with suppress(OSError):
            is_current = resident_client.identity() == self._identity
            return is_current and self._owns_socket() and self._has_watcher()
        return False

    def _has_watcher(self) -> bool:
        """One that was killed has left its socket, but nothing listens there."""
        folder = os.open(self._folder, os.O_PATH)
        try:
            names = set(os.listdir(self._folder)) - {os.path.basename(self._path)}
            return any(_is_listening(f"/proc/self/fd/{folder}/{name}") for name in names)
        finally:
            os.close(folder)

    def _as_child(self, parent: socket.socket) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if parent in select.select([self._listener, parent], [], [])[0]:
            return
        connection = self._listener.accept()[0]
        parent.send(READY)
        parent.close()
        self._listener.close()
        connection.send(READY)
        request, descriptors, flags, _ = socket.recv_fds(connection, _LARGEST_REQUEST, 4)
        if not flags and self._is_like_us(connection):
            identity, argv, environment, umask = marshal.loads(request)
            if identity == self._identity and resident_client.is_served(argv):
                _take_over(descriptors, environment, umask)
                connection.send(EXIT + bytes([_run(connection, argv)]))
                return
        connection.send(DECLINED)

    def _is_like_us(self, connection: socket.socket) -> bool:
        """A command from inside someone's sandbox must not get our view of the machine, or our rights."""
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        with suppress(OSError):
            return _circumstances(struct.unpack("3i", credentials)[0]) == self._circumstances
        return False


def _is_listening(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        return connection.connect_ex(address) in (0, errno.EAGAIN)


def _circumstances(pid: int) -> tuple[object, ...]:
    places = [os.readlink(f"/proc/{pid}/{name}") for name in ("ns/mnt", "ns/user", "root")]
    with open(f"/proc/{pid}/status", "rb") as status, open(f"/proc/{pid}/limits", "rb") as limits:
        rights = [line for line in status if line.startswith(_RIGHTS)]
        return places, rights, limits.read(), os.getpriority(os.PRIO_PROCESS, pid), _security_label(pid)


def _security_label(pid: int) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/attr/current", "rb") as label:
        return label.read()
    return b""


def _take_over(descriptors: list[int], environment: dict[bytes, bytes], umask: int) -> None:
    *streams, folder = descriptors
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    os.fchdir(folder)
    for fd in descriptors:
        os.close(fd)
    for name in os.environb.keys() - environment.keys():
        del os.environb[name]
    os.environb.update((name, value) for name, value in environment.items() if name)
    time.tzset()
    os.umask(umask)


def _run(connection: socket.socket, argv: list[str]) -> int:
    # The caller sends nothing more. It shuts its end on Ctrl-C, and the kernel does when it is killed.
    def interrupt_if_left(*_: object) -> None:
        if select.select([connection], [], [], 0)[0]:
            signal.signal(signal.SIGIO, signal.SIG_IGN)
            raise KeyboardInterrupt

    signal.signal(signal.SIGIO, interrupt_if_left)
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    try:
        interrupt_if_left()
        code = startup.run_command(argv, partial(_page_there, connection))
        signal.signal(signal.SIGIO, signal.SIG_IGN)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
        return 1
    return code


def _page_there(connection: socket.socket, pieces: Iterable[bytes]) -> bool:
    ours, theirs = socket.socketpair()
    with ours, suppress(ConnectionError):
        with theirs:
            socket.send_fds(connection, [PAGE], [theirs.fileno()])
        for piece in pieces:
            ours.sendall(piece)
        ours.shutdown(socket.SHUT_WR)
        ours.recv(1)
    return True


def _rehearse() -> None:
    """Runs the commands on a scratch project, which imports and compiles all that they need."""
    import snapstore_cli.output.pager
    import snapstore_cli.output.progress  # noqa: F401
    from snapstore import Run, SnapstoreError, Store  # noqa: F401
    from snapstore_cli.main import main, prepare

    with tempfile.TemporaryDirectory(prefix="snap-") as scratch:
        os.mkdir(project := os.path.join(scratch, "project"))
        for text in ("one\ntwo\n", "two\none\n"):
            with open(os.path.join(project, "file"), "w") as file:
                file.write(text * 100)
            for words in (
                ["status"],
                ["status", "--json"],
                ["snapshot"],
                ["snapshot", "--tracked", "--json"],
            ):
                main([*words, "--store", os.path.join(scratch, "store"), "-C", project])
            with suppress(SnapstoreError), Store.open(os.path.join(scratch, "store")) as store:
                store.find_run(project)
                store.project(project).checkpoint("tool", agent="", conversation="")
                store.project(project).trim_checkpoints()
                store.project(project).stop_watcher()
        prepare("hook")[1].parse_known_intermixed_args(["run"])
        codecs.lookup("utf-8-sig")
        os.chdir("/")


def _main(folder: str) -> None:
    if os.fork():
        os._exit(0)
    os.umask(0o077)
    startup.tune_interpreter()
    # The starter waits for the end of this pipe.
    starter = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _rehearse()
    resident = _Resident(folder)
    # A collection in a child would touch, and so copy, every page.
    gc.freeze()
    os.close(starter)
    resident.serve()


if __name__ == "__main__":
    _main(sys.argv[1])
