"""Events from Watchman, which also runs on macOS. It proves with a cookie file that it is up to date."""

import json
import os
import shutil
import socket
import subprocess
from typing import Any

from snapstore.errors import MachineError
from snapstore.folder.watch.change_log import Backend, Events
from snapstore.objects import paths

_PATIENCE_SECONDS = 60
_IGNORED_BY_DEFAULT = (".git", ".hg", ".svn")


class Watchman(Backend):
    def __init__(self, root: bytes) -> None:
        self._root = os.fsdecode(root)
        self._device = os.stat(root).st_dev
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_PATIENCE_SECONDS)
        try:
            self._socket.connect(os.environ.get("WATCHMAN_SOCK") or _started_server())
        except (OSError, ValueError, KeyError) as error:
            raise _failed(f"it does not start ({error})") from None
        self._lines = self._socket.makefile("rb")
        self._ask("watch")
        config = self._ask("get-config")["config"]
        unwatched = (*config.get("ignore_dirs", ()), *config.get("ignore_vcs", _IGNORED_BY_DEFAULT))
        self._unwatched = {os.fsencode(os.path.normpath(path)) for path in unwatched}
        self._clock = self._ask("clock")["clock"]

    def watch(self, folder: bytes) -> bool:
        try:
            # Its answers are JSON, which cannot name a folder that is not valid text.
            is_here = os.lstat(os.path.join(self._root, folder.decode())).st_dev == self._device
        except (OSError, UnicodeError):
            return False
        return is_here and folder not in self._unwatched

    def unwatch(self, folder: bytes) -> None:
        """Watchman watches all that is below the root."""

    def drain(self) -> Events | None:
        query = {"since": self._clock, "fields": ["name", "new", "exists", "nlink", "type"]}
        try:
            answer = self._ask("query", {**query, "empty_on_fresh_instance": True})
        except MachineError:
            # It may have been restarted, or have dropped an idle watch. The caller connects again.
            return None
        if answer["is_fresh_instance"] or any(f["type"] == "f" and f["nlink"] > 1 for f in answer["files"]):
            return None
        self._clock = answer["clock"]
        events = Events(set(), set())
        for file in answer["files"]:
            path = os.fsencode(file["name"])
            events.changed.update((path, paths.split(path)[0]))
            if file["new"] or not file["exists"]:
                events.replaced.add(path)
        return events

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def _ask(self, command: str, *arguments: object) -> Any:
        try:
            self._socket.sendall(json.dumps([command, self._root, *arguments]).encode() + b"\n")
            answer = json.loads(self._lines.readline())
        except (OSError, ValueError) as error:
            raise _failed(f"it does not answer ({error})") from None
        if "error" in answer:
            raise _failed(answer["error"])
        return answer


def _started_server() -> str:
    """Starts Watchman's server if need be, and returns the path of its socket."""
    if shutil.which("watchman") is None:
        raise _failed("it is not installed")
    found = subprocess.run(["watchman", "--no-pretty", "get-sockname"], capture_output=True)
    return str(json.loads(found.stdout)["sockname"])


def _failed(cause: str) -> MachineError:
    hint = "install or fix Watchman, and start the watcher again; all commands work without it"
    return MachineError("cannot_watch", f"cannot watch with Watchman: {cause}", hint)
