"""Each agent's own login, which its runs share. It is a file of the store, and never stored as content.

Agents replace their login by a rename, which neither a link nor a mount of one file survives, and their
folder also holds settings. So each running command has a copy, and snap carries renewals between the copies.
A holder's record names its copy, so that any later call can fetch what a killed snap left there.
"""

import fcntl
import json
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from blake3 import blake3
from msgspec import DecodeError, Struct, msgpack

from snapstore import pause
from snapstore.agents import AGENTS, Agent
from snapstore.errors import SnapstoreError
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_absolute
from snapstore.objects import disk
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, open_lock, try_lock
from snapstore.sandbox import home
from snapstore.sandbox.agents import renewals
from snapstore.sandbox.agents.renewals import Document, Tokens

_POLL_SECONDS = 0.1
_HOLDER = ".holder"


class _Holder(Struct):
    home: bytes
    may_add: bool
    """A person is at the command's terminal, and may log in there."""
    seen: bytes = b"{}"
    """The copy as it was when it was last compared."""


class SharedLogin:
    def __init__(self, layout: Layout, agent: Agent) -> None:
        self._folder = os.path.join(layout.logins, agent.name)
        self._file = os.path.join(self._folder, "login.json")
        self._lock = layout.lock(f"login-{agent.name}")
        self._in_home = os.fsencode(agent.preset.login_file)
        self._fields = agent.preset.login_fields

    def changed_at(self) -> float | None:
        """None if there is no login."""
        self.exchange()
        return os.stat(self._file).st_mtime if self._tokens(self._load()) else None

    def new_home(self) -> AbstractContextManager[str]:
        """For the agent's login command. No other sandbox can see it."""
        return home.temporary(self._folder)

    def take_from(self, own_home: str) -> bool:
        """Keeps the whole file that the agent's login command made there. False if it made none."""
        made = self._read_copy(os.fsencode(own_home))
        document = made and renewals.parse(made[1])
        if not document or not self._tokens(document):
            return False
        with self._locked():
            self._exchange()
            self._save(document)
            self._exchange()
        return True

    def give_to(self, own_home: str) -> None:
        self.exchange()
        if login := self._load():
            self._write_copy(os.fsencode(own_home), login)

    def drop(self) -> bool:
        """Also takes it from the commands that are running. Returns whether there was one."""
        with self._locked():
            existed = os.path.exists(self._file)
            for record, holder in self._holders().items():
                if _is_alive(record):
                    # Its agent still knows the tokens and may write them again, so its end must clean up too.
                    disk.replace_file(record, msgpack.encode(_Holder(holder.home, may_add=False)))
                    self._remove_copy(holder.home)
                else:
                    self._dismiss(record, holder)
            disk.remove(self._file + ".tmp")
            disk.remove(self._file)
            for name in os.listdir(self._folder):
                # The home of a login that was killed.
                if os.path.isdir(path := os.path.join(self._folder, name)):
                    remove_absolute(path)
        return existed

    @contextmanager
    def held_in(self, own_home: str, *, may_add: bool) -> Iterator[None]:
        """Keeps a copy there up to date. Several commands in one sandbox share it."""
        holder = _Holder(os.fsencode(own_home), may_add)
        record = os.path.join(self._folder, blake3(holder.home).hexdigest(16) + _HOLDER)
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[ended], daemon=True)
        with self._locked():
            self._exchange()
            if not os.path.exists(record):
                # Whatever is there is not ours, and may be a copy of the user's real login.
                with open_root(holder.home) as top:
                    home.clear_way(top, self._in_home)
                disk.replace_file(record, msgpack.encode(holder))
            alive = open_lock(_sign_of_life(record))
            fcntl.flock(alive, fcntl.LOCK_SH)
        try:
            with holding(alive, fcntl.LOCK_SH):
                self.exchange()
                watcher.start()
                yield
        finally:
            ended.set()
            if watcher.ident is not None:
                watcher.join()
            pause.point("login.command_ended")
            self.exchange()

    def _watch(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_SECONDS):
            # The next round tries again, and the last one reports the failure.
            with suppress(OSError, SnapstoreError):
                self.exchange()

    def exchange(self) -> None:
        """Gathers the renewals of all copies, hands them out, and removes the copies of ended commands."""
        if os.path.isdir(self._folder):
            with self._locked():
                self._exchange()

    def _exchange(self) -> None:
        holders, login = self._holders(), self._load()
        copies = {record: copy for record in holders if (copy := self._read_copy(holders[record].home))}
        documents: dict[str, Document] = {}
        newest = login
        for record in sorted(copies, key=copies.__getitem__):
            if (document := renewals.parse(copies[record][1])) is not None:
                documents[record], holder = document, holders[record]
                before, after = self._tokens(renewals.parse(holder.seen) or {}), self._tokens(document)
                newest = renewals.renewed(newest, before, after, may_add=holder.may_add)
        if newest != login:
            self._save(newest)
        for record, holder in holders.items():
            if not _is_alive(record):
                self._dismiss(record, holder)
                continue
            seen = copies[record][1] if record in documents else holder.seen
            is_behind = not _holds(self._tokens(renewals.parse(seen) or {}), self._tokens(newest))
            # A copy that is being written, or that has changed since it was read, waits for the next round.
            is_settled = record in documents or record not in copies
            if is_behind and is_settled and self._read_copy(holder.home) == copies.get(record):
                with suppress(OSError, SnapstoreError):
                    seen = self._write_copy(holder.home, newest)
            if seen != holder.seen:
                holder.seen = seen
                disk.replace_file(record, msgpack.encode(holder))

    def _tokens(self, document: Document) -> Tokens:
        return renewals.tokens_of(document, self._fields)

    def _locked(self) -> AbstractContextManager[int]:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return holding(open_lock(self._lock), fcntl.LOCK_EX)

    def _load(self) -> Document:
        with suppress(FileNotFoundError), open(self._file, "rb") as file:
            return renewals.parse(file.read()) or {}
        return {}

    def _save(self, login: Document) -> None:
        disk.replace_file(self._file, json.dumps(login).encode())

    def _holders(self) -> dict[str, _Holder]:
        holders = {}
        for name in os.listdir(self._folder):
            if name.endswith(_HOLDER):
                record = os.path.join(self._folder, name)
                try:
                    with open(record, "rb") as file:
                        holders[record] = msgpack.decode(file.read(), type=_Holder)
                except DecodeError:
                    disk.remove(record)
        return holders

    def _remove_copy(self, own_home: bytes) -> None:
        with suppress(OSError, SnapstoreError), open_root(own_home) as top:
            home.clear_way(top, self._in_home)
            home.clear_way(top, home.unfinished_path(self._in_home))

    def _dismiss(self, record: str, holder: _Holder) -> None:
        self._remove_copy(holder.home)
        disk.remove(record + ".tmp")
        disk.remove(record)
        disk.remove(_sign_of_life(record))

    def _read_copy(self, own_home: bytes) -> tuple[int, bytes] | None:
        return home.read_file(own_home, self._in_home)

    def _write_copy(self, own_home: bytes, login: Document) -> bytes:
        content = json.dumps(login, indent=2).encode()
        with open_root(own_home) as top:
            home.replace_file(top, self._in_home, content)
        return content


def fetch_renewals(layout: Layout) -> None:
    """Call it before a sandbox's home is moved, emptied or used again, in case snap was killed there."""
    with suppress(FileNotFoundError):
        for name in AGENTS.keys() & os.listdir(layout.logins):
            SharedLogin(layout, AGENTS[name]).exchange()


def _holds(copy: Tokens, login: Tokens) -> bool:
    return all(copy.get(keys) == value for keys, value in login.items())


def _sign_of_life(record: str) -> str:
    return record.removesuffix(_HOLDER) + ".lock"


def _is_alive(record: str) -> bool:
    with suppress(FileNotFoundError), disk.opened(_sign_of_life(record), os.O_RDONLY) as fd:
        if not try_lock(fd, fcntl.LOCK_EX):
            return True
        fcntl.flock(fd, fcntl.LOCK_UN)
    return False
