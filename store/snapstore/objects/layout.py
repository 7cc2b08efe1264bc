"""The store's folder: where each part lies, the marker file, and the checks before it is opened."""

import fcntl
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Annotated

import msgspec

from snapstore import pause, platforms
from snapstore.errors import DamageError, InputError, MachineError, damaged, os_errors
from snapstore.objects import disk
from snapstore.objects.locks import holding, open_lock
from snapstore.objects.paths import printable
from snapstore.remedies import use

FORMAT_VERSION = 3
RECORD_MAGIC = b"\0SNAPREC"

_MARKER = "snapstore.json"
_UNFINISHED_MARKER = "snapstore.json.new"
_CHOOSE_ANOTHER = use("Store.open", "or SNAPSTORE_DIR chooses a new or empty folder for the store", path=...)


class _Marker(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
    features: list[str] = []


def _encoded_marker(version: int) -> bytes:
    return msgspec.json.encode(_Marker(version)) + b"\n"


def default_path() -> str:
    if chosen := os.environ.get("SNAPSTORE_DIR"):
        return os.path.expanduser(chosen)
    data_home = os.environ.get("XDG_DATA_HOME", "")
    if not os.path.isabs(data_home):
        data_home = os.path.expanduser("~/.local/share")
    return os.path.join(data_home, "snapstore")


class Layout:
    def __init__(self, path: str) -> None:
        self.root = os.path.realpath(path)
        self.marker = os.path.join(self.root, _MARKER)
        self.database = os.path.join(self.root, "db")
        self.data_file = os.path.join(self.database, "data.mdb")
        self.damaged_data_file = self.data_file + ".damaged"
        self.reader_table = os.path.join(self.database, "lock.mdb")
        self.replacement = os.path.join(self.database, "compacted")
        self.records = os.path.join(self.root, "records")
        self.size_note = os.path.join(self.database, "size")
        self.packs = os.path.join(self.root, "packs")
        self.workspaces = os.path.join(self.root, "workspaces")
        self.layers = os.path.join(self.root, "layers")
        self.homes = os.path.join(self.root, "homes")
        self.outputs = os.path.join(self.root, "outputs")
        self.logins = os.path.join(self.root, "logins")
        self.lent = os.path.join(self.root, "lent")
        self.watchers = os.path.join(self.root, "watchers")
        self.turns = os.path.join(self.root, "turns")
        self.remotes = os.path.join(self.root, "remotes")
        self.logs = os.path.join(self.root, "logs")
        self.lost_history = os.path.join(self.root, "lost-history")
        self.reserve = os.path.join(self.root, "reserve")
        self.locks = os.path.join(self.root, "locks")

    def pack(self, pack_id: bytes) -> str:
        return f"{self.packs}/{pack_id.hex()}.pack"

    def lock(self, name: str) -> str:
        return os.path.join(self.locks, name)

    def watcher_socket(self, folder: bytes) -> str:
        """No sandbox sees the store, and no other user can enter it."""
        found = os.stat(folder)
        return os.path.join(self.watchers, f"{found.st_dev:x}-{found.st_ino:x}")

    def exists(self) -> bool:
        return os.path.exists(self.marker) or self._has_lost_its_marker()

    def _has_lost_its_marker(self) -> bool:
        with suppress(OSError):
            if os.path.isfile(self.records):
                with open(self.records, "rb") as records:
                    is_ours = records.read(len(RECORD_MAGIC)) == RECORD_MAGIC
                return is_ours and not os.path.exists(os.path.join(self.root, _UNFINISHED_MARKER))
        return False

    def write_marker(self, version: int) -> None:
        disk.replace_file(self.marker, _encoded_marker(version))

    def note_size(self, data_file: str) -> None:
        """Notes the database file's size, to detect truncation. A lost note only weakens that check."""
        size = os.stat(data_file).st_size
        with disk.opened(self.size_note, os.O_WRONLY | os.O_CREAT) as fd:
            os.pwrite(fd, size.to_bytes(8, "big"), 0)

    def noted_size(self) -> int:
        with suppress(FileNotFoundError), open(self.size_note, "rb") as note:
            return int.from_bytes(note.read(8), "big")
        return 0

    def lost_database(self, what_happened: str) -> DamageError:
        return damaged(f"its database {self.data_file} {what_happened}")

    def only_writer(self) -> AbstractContextManager[int]:
        # LMDB's own write lock ignores Ctrl-C and can break across PID namespaces, so ours comes first.
        return holding(open_lock(self.lock("write")), fcntl.LOCK_EX)

    def check_outside(self, path: bytes) -> None:
        """Raises if the canonical `path` lies in the store, unless it is in a workspace."""
        with_slash = os.fsdecode(path) + "/"
        if with_slash.startswith(self.root + "/") and not with_slash[:-1].startswith(self.workspaces + "/"):
            message = f"{printable(path)} is part of the store {self.root}"
            raise InputError("inside_store", message, "choose a folder outside the store")

    def create(self, create_database: Callable[[], None]) -> None:
        """Makes the store. The marker comes last, so a creation that was cut short is simply repeated."""
        if os.path.lexists(self.root) and not os.path.isdir(self.root):
            raise InputError("not_a_store", f"the store path {self.root} is not a folder", _CHOOSE_ANOTHER)
        with os_errors("cannot create the store", self.root):
            try:
                os.makedirs(self.root, 0o700, exist_ok=True)
            except (NotADirectoryError, FileExistsError):
                message = f"the store path {self.root} lies below a file"
                raise InputError("not_a_store", message, _CHOOSE_ANOTHER) from None
            self._check_owner()
            with holding(os.open(self.root, os.O_RDONLY), fcntl.LOCK_EX):
                if not self.exists():
                    self._fill(create_database)

    def _fill(self, create_database: Callable[[], None]) -> None:
        present = set(os.listdir(self.root)) - {"lost+found"}
        if present and _UNFINISHED_MARKER not in present:
            message = f"{self.root} holds other files and is not a snapstore store"
            raise InputError("not_a_store", message, _CHOOSE_ANOTHER)
        self._check_file_system()
        os.chmod(self.root, 0o700)
        unfinished = os.path.join(self.root, _UNFINISHED_MARKER)
        with open(unfinished, "wb") as marker:
            marker.write(_encoded_marker(FORMAT_VERSION))
        for folder in (self.database, self.packs, self.locks):
            os.makedirs(folder, 0o700, exist_ok=True)
        for leftover in (self.data_file, self.reader_table):
            disk.remove(leftover)
        create_database()
        for path in (unfinished, self.database, self.root):
            disk.flush_path(path)
        pause.point("store.before_marker")
        os.rename(unfinished, self.marker)
        disk.flush_path(self.root)
        with suppress(PermissionError):
            disk.flush_path(os.path.dirname(self.root))

    def check(self) -> None:
        """Refuses, without touching it, a store that this version or this machine cannot use safely."""
        with os_errors("cannot open the store", self.root):
            self._check_owner()
            # Damage is refused when the database is first used, so that a repair can open the store.
            with suppress(DamageError):
                self.marker_format()
            self._check_file_system()
            # Archives and copies often drop empty folders.
            for folder in (self.packs, self.locks):
                os.makedirs(folder, 0o700, exist_ok=True)

    def _check_owner(self) -> None:
        # Even root must keep out: the files that it made here would lock the owner out.
        if os.stat(self.root).st_uid != os.geteuid():
            raise InputError("not_a_store", f"{self.root} belongs to another user", _CHOOSE_ANOTHER)

    def marker_format(self) -> int:
        try:
            with open(self.marker, "rb") as file:
                marker = msgspec.json.decode(file.read(), type=_Marker)
        except FileNotFoundError:
            raise damaged(f"its marker {self.marker} is missing") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise damaged(f"its marker {self.marker} cannot be read ({error})") from None
        unknown = sorted(set(marker.features))
        if marker.format > FORMAT_VERSION or unknown:
            needs = f"the features {', '.join(unknown)}" if unknown else f"format {marker.format}"
            message = f"the store {self.root} needs {needs}, which this version does not know"
            other = use("Store.open", "chooses another store", path=...)
            raise InputError("newer_format", message, f"upgrade snapstore; see the store's {_MARKER}", other)
        return marker.format

    def _check_file_system(self) -> None:
        # LMDB takes no locks on a read-only mount, and cannot rely on them over a network.
        choose = use("Store.open", "or SNAPSTORE_DIR chooses it", path=...)
        ways = ("keep the store on a local, writable disk", choose)
        if os.statvfs(self.root).f_flag & os.ST_RDONLY:
            raise MachineError("read_only", f"the store {self.root} is on a read-only file system", *ways)
        file_system = platforms.file_system(self.root)
        if file_system.is_network:
            message = f"the store {self.root} is on a network file system ({file_system.type})"
            raise MachineError("network_file_system", message, *ways)
