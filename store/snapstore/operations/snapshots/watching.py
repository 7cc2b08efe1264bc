"""Starts, stops and describes a project's watcher."""

import fcntl
import os
import sys
from typing import TYPE_CHECKING

from snapstore import platforms
from snapstore.errors import InputError, MachineError, os_errors
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import ScanRequest
from snapstore.objects.locks import holding, open_lock
from snapstore.objects.paths import printable
from snapstore.results.snapshots import WatcherInfo
from snapstore.session import Session
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.folder.watch.client import WatcherClient

_SECONDS_FOR_A_BUSY_WATCHER = 3


def _client(session: Session, folder: bytes) -> "WatcherClient":
    from snapstore.folder.watch.client import WatcherClient

    with open_root(folder):
        return WatcherClient(session.objects.layout.watcher_socket(folder), folder)


def describe(session: Session, folder: bytes) -> WatcherInfo:
    # Every snapshot asks, and should not wait for the client and `socket` to load.
    with open_root(folder):
        if not os.path.exists(session.objects.layout.watcher_socket(folder)):
            return WatcherInfo(running=False)
    client = _client(session, folder)
    found = client.describe(_SECONDS_FOR_A_BUSY_WATCHER)
    if found is None and client.is_listening():
        problem = "the watcher does not answer, so every scan checks every file"
        return WatcherInfo(running=True, problem=problem, hint="start it again")
    if found is None:
        return WatcherInfo(running=False)
    return WatcherInfo(True, found.pid, found.backend, found.folders, *(found.problem or ()))


def stop(session: Session, folder: bytes) -> None:
    with os_errors():
        _client(session, folder).stop()


def start(session: Session, backend: str | None, idle_seconds: float, work: Work) -> WatcherInfo:
    layout, folder = session.objects.layout, session.require_project().folder
    _check(session, folder, backend, idle_seconds)
    with holding(open_lock(layout.lock("watchers")), fcntl.LOCK_EX, work):
        old = _client(session, folder).describe(_SECONDS_FOR_A_BUSY_WATCHER)
        is_as_asked = old and backend in (None, old.backend) and idle_seconds == old.idle_seconds
        if not (old and is_as_asked) or old.problem:
            stop(session, folder)
            os.makedirs(layout.watchers, 0o700, exist_ok=True)
            chosen = backend or (old.backend if old else "inotify" if sys.platform == "linux" else "watchman")
            _launch(layout.watcher_socket(folder), folder, chosen, idle_seconds)
    try:
        # The first scan names the folders to watch, and the second finds what changed before they were.
        for _ in range(2):
            session.scan_without_storing(ScanRequest(folder, trusts_watcher=True), work)
        found = describe(session, folder)
        if found.problem or not found.running:
            kind = "too_few_watches" if found.backend == "inotify" else "cannot_watch"
            raise MachineError(kind, found.problem or "the watcher has ended", found.hint or "start it again")
    except BaseException:
        stop(session, folder)
        raise
    return found


def _check(session: Session, folder: bytes, backend: str | None, idle_seconds: float) -> None:
    if backend not in (None, "watchman", "inotify" if sys.platform == "linux" else None):
        message = f"there is no backend '{backend}' here"
        raise InputError("usage", message, "choose watchman, or on Linux inotify")
    if idle_seconds <= 0:
        raise InputError("usage", "the idle time must be more than 0", "give one such as 8h")
    session.objects.layout.check_outside(folder)
    with open_root(folder):
        kind, is_network = platforms.file_system(folder)
    if is_network or kind.startswith(("fuse", "virtiofs", "vboxsf")):
        message = f"cannot watch {printable(folder)}: its file system ({kind}) does not report every change"
        raise MachineError("cannot_watch", message, "all commands work without a watcher")


def _launch(socket_path: str, folder: bytes, backend: str, idle_seconds: float) -> None:
    import pickle
    from subprocess import DEVNULL, PIPE

    from snapstore.helper_process import start_module

    arguments = (socket_path, folder, backend, str(idle_seconds))
    process = start_module(
        "snapstore.folder.watch.watcher", *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    refusal, crash = process.communicate()
    if refusal.startswith(pickle.PROTO):
        raise pickle.loads(refusal)
    if not os.path.exists(socket_path):
        message = f"the watcher did not start: {os.fsdecode(crash + refusal).strip()[-300:]}"
        raise MachineError("cannot_watch", message, "all commands work without a watcher")
