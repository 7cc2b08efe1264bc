"""Stored trees as a file system of fsspec: `snap://NAMESPACE@REF/path` and `snap://ID/path`."""

import errno
import io
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeAlias, TypeVar
from urllib.parse import unquote

from snapstore import ConflictError, Editor, Entry, InputError, Remote, Store, Tree
from snapstore.adapters import _head, missing_extra

try:
    from fsspec import AbstractFileSystem
    from fsspec.transaction import Transaction
except ImportError as error:
    raise missing_extra("fsspec", error) from None

T = TypeVar("T")
_Copies: TypeAlias = list[tuple[str, object, object]]
"""The URL of each source, and the places of the source and the target, however they were spelled."""

_URL = re.compile(r"([0-9a-fA-F]{64}|[^@]+@[^/]*)(?:/(.*))?", re.DOTALL)
_REMOTE_URL = re.compile(r"([^/]+)(?:/(.*))?", re.DOTALL)
_BYTES_KEPT_IN_MEMORY = 16 << 20
_ERROR_NUMBERS = {
    "unknown_ref": errno.ENOENT,
    "unknown_path": errno.ENOENT,
    "not_a_file": errno.EISDIR,
    "not_a_folder": errno.ENOTDIR,
    "in_the_way": errno.EEXIST,
}


def _error(number: int, path: str, message: str = "") -> OSError:
    return OSError(number, message or os.strerror(number), path)


class _Root:
    """What a ref named when a call or a transaction first used it, and the changes to that since."""

    def __init__(self, store: Store, remote: Remote | None, name: str) -> None:
        self.name = name
        namespace, at, ref = name.partition("@")
        self._space = store.namespace(unquote(namespace)) if at and remote is None else None
        self._ref = f"@{ref}" if re.fullmatch("(~[0-9]*)?", ref) else unquote(ref)
        self._base = (
            (remote or store).tree(unquote(name))
            if self._space is None
            else _head.find(self._space, self._ref)
        )
        self.editor: Editor | None = None
        self.identity = (unquote(namespace), self._ref)
        """The same for every spelling of `name`."""

    @property
    def view(self) -> Tree | Editor:
        if (view := self.editor or self._base) is None:
            raise _error(errno.ENOENT, self.name, "No such tree or tag")
        return view

    def find(self, path: str) -> Entry | None:
        try:
            return self.view.stat(path)
        except InputError as error:
            if error.kind != "unknown_path":
                raise
            return None

    def open(self, entry: Entry) -> IO[bytes]:
        base, path = self._base, entry.path
        if base is not None and (self.editor is None or (path in base and base.stat(path) == entry)):
            return base.open(path)
        return io.BytesIO(self.view.read(path))

    def edit(self) -> Editor:
        if self.editor is None:
            if self._space is None or not _head.is_movable(self._space, self._ref):
                raise PermissionError(errno.EROFS, "Only a namespace's tag can be written to", self.name)
            if self._base is None:
                started = _head.start(self._space, self._ref)
                # We have seen no files, so those of a writer who made the tag meanwhile count as a change.
                self._base = self._space.edit().commit() if started.ls() else started
            self.editor = self._space.edit(self._base)
        return self.editor

    def commit(self, *, merge: bool) -> bool:
        """False if the tag has moved meanwhile, unless `merge` joins the two changes."""
        space, base = self._space, self._base
        assert space and base and self.editor
        if self.editor.stat("") == base.stat(""):
            return True
        ours = new = self.editor.commit()
        expected = base
        while not _head.advance(space, self._ref, expected, new):
            if not merge:
                return False
            expected = space.tree(self._ref)
            merged = space.merge(base, expected, ours)
            # A file system promises whole files, and lines merged into a data file may be nonsense.
            if both := [*(conflict.path for conflict in merged.conflicts), *merged.merged]:
                message = f"another writer has changed {both[0]} in {self.name}, so the tag was not moved"
                raise ConflictError("tag_moved", f"{message}; your files are in {ours.id}", "write it again")
            new = merged.tree
        return True


class _ReadFile(io.BufferedReader):
    size: int


class _WrittenFile(SpooledTemporaryFile[bytes]):
    """It is stored when it is closed, or if `is_deferred`, only by `commit`."""

    def __init__(self, store: Callable[[IO[bytes]], None], *, is_deferred: bool) -> None:
        super().__init__(_BYTES_KEPT_IN_MEMORY)
        self._store, self._is_deferred = store, is_deferred

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.close()
        else:
            self.discard()

    def close(self) -> None:
        if not self._is_deferred:
            self.commit()

    def commit(self) -> None:
        if not self.closed:
            try:
                self._store(self)
            finally:
                self.discard()

    def discard(self) -> None:
        super().close()


class _Transaction(Transaction):
    def start(self) -> None:
        self.fs._begin()
        super().start()

    def complete(self, commit: bool = True) -> None:
        fs = self.fs
        with fs._lock:
            try:
                super().complete(commit)
                if commit:
                    fs._commit(may_redo=False)
            finally:
                fs._end()


def _atomic(method: Callable[..., T]) -> Callable[..., T]:
    """The call sees one state of each tag, and makes one tree. If another writer was first, it is redone."""

    @wraps(method)
    def call(fs: "SnapFileSystem", /, *arguments: Any, **options: Any) -> T:
        with fs._lock:
            if fs._roots is not None:
                return method(fs, *arguments, **options)
            while True:
                fs._begin()
                try:
                    result = method(fs, *arguments, **options)
                    if fs._commit(may_redo=True):
                        return result
                finally:
                    fs._end()

    return call


class SnapFileSystem(AbstractFileSystem):
    """Reads any tree of the store at the path `store`, and writes to the tags of its namespaces.

    Each call that writes makes one tree, and so does a transaction. With the URL of a `remote`, it reads
    `snap://REF/path` from there instead, and `remote_options` are the keyword arguments of `Store.remote`.
    """

    protocol = "snap"
    transaction_type = _Transaction

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        remote: str | None = None,
        remote_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._store = Store.open(store)
        self._remote = None if remote is None else self._store.remote(remote, **remote_options or {})
        self._lock = threading.RLock()
        self._roots: dict[str, _Root] | None = None
        self._changed: dict[str, _Root] = {}
        """In the order of their first change, so that a move commits its target before its source."""

    def to_dict(self, *, include_password: bool = True) -> dict[str, Any]:
        described: dict[str, Any] = super().to_dict(include_password=include_password)
        if not include_password:
            (described.get("remote_options") or {}).pop("credentials", None)
        return described

    def _begin(self) -> None:
        with self._lock:
            if self._roots is not None:
                raise RuntimeError("this file system is in a transaction already")
            self._roots = {}

    def _commit(self, *, may_redo: bool) -> bool:
        # Once one tag has moved, the call cannot be redone.
        changed = enumerate(self._changed.values())
        return all(root.commit(merge=index > 0 or not may_redo) for index, root in changed)

    def _end(self) -> None:
        for root in self._changed.values():
            root.edit().discard()
        self._roots, self._changed = None, {}

    def start_transaction(self) -> Any:
        transaction = super().start_transaction()
        transaction.start()
        return transaction

    @contextmanager
    def _at(self, url: str, *, write: bool = False) -> Iterator[tuple[_Root, str]]:
        """The tree and the path in it. The store's errors become those of a file system."""
        url = self._strip_protocol(url)
        if not (match := (_REMOTE_URL if self._remote else _URL).fullmatch(url)):
            forms = "snap://REF/path" if self._remote else "snap://NAMESPACE@REF/path or snap://ID/path"
            raise _error(errno.ENOENT, url, f"Not of the form {forms}")
        assert self._roots is not None
        try:
            root = self._roots[match[1]] = self._roots.get(match[1]) or _Root(
                self._store, self._remote, match[1]
            )
            if write:
                root.edit()
                self._changed[root.name] = root
            yield root, (match[2] or "").lstrip("/")
        except InputError as error:
            raise _error(_ERROR_NUMBERS.get(error.kind, errno.EINVAL), url, error.message) from error

    @staticmethod
    def _described(root: _Root, entry: Entry) -> dict[str, Any]:
        is_folder, is_link = entry.kind == "directory", entry.kind == "symlink"
        return {
            "name": f"{root.name}/{entry.path}".rstrip("/"),
            "type": "directory" if is_folder else "file",
            "size": 0 if is_folder else entry.size,
            "id": entry.id,
            "islink": is_link,
            **({"destination": os.fsdecode(root.view.read(entry.path))} if is_link else {}),
        }

    @_atomic
    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self._at(path) as (root, inner):
            return self._described(root, root.view.stat(inner))

    def exists(self, path: str, **_: Any) -> bool:
        """Unlike the inherited method, it does not take a damaged store for a missing file."""
        try:
            self.info(path)
        except FileNotFoundError:
            return False
        return True

    @_atomic
    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        with self._at(path) as (root, inner):
            listed = [self._described(root, entry) for entry in root.view.ls(inner)]
        return listed if detail else [each["name"] for each in listed]

    @_atomic
    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> IO[bytes]:
        if mode not in ("rb", "wb", "ab", "xb"):
            raise NotImplementedError(f"the mode {mode} is not supported; use r, w, a or x")
        with self._at(path, write=mode != "rb") as (root, inner):
            if mode != "rb":
                self._check_writable(root, inner, mode)
                store = partial(self._write, path, mode)
                return _WrittenFile(store, is_deferred=not (autocommit or self._intrans))
            entry = root.view.stat(inner)
            _refuse_link(entry, path)
            file = _ReadFile(root.open(entry))  # type: ignore[arg-type]
            file.size = entry.size
            return file

    @staticmethod
    def _check_writable(root: _Root, path: str, mode: str) -> Entry | None:
        if present := root.find(path):
            if mode == "xb" or present.kind == "directory":
                raise _error(errno.EEXIST if mode == "xb" else errno.EISDIR, f"{root.name}/{path}")
            _refuse_link(present, f"{root.name}/{path}")
        return present

    @_atomic
    def _write(self, path: str, mode: str, content: IO[bytes]) -> None:
        content.seek(0)
        with self._at(path, write=True) as (root, inner):
            is_appended = self._check_writable(root, inner, mode) and mode == "ab"
            root.edit().write(inner, root.view.read(inner) + content.read() if is_appended else content)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        with self.open(path) as file:
            wanted = range(file.size)[start:end]
            file.seek(wanted.start)
            return bytes(file.read(len(wanted)))

    @_atomic
    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        with self._at(path, write=True) as (root, inner):
            if not exist_ok and inner and root.find(inner):
                raise _error(errno.EEXIST, path)
            if inner:
                root.edit().mkdir(inner)

    @_atomic
    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    @_atomic
    def rm_file(self, path: str) -> None:
        with self._at(path) as (root, inner):
            if root.view.stat(inner).kind == "directory" and root.view.ls(inner):
                raise _error(errno.ENOTEMPTY, path)
        with self._at(path, write=True) as (root, inner):
            if inner:
                root.edit().remove(inner)

    @_atomic
    def rmdir(self, path: str) -> None:
        if self.info(path)["type"] != "directory":
            raise _error(errno.ENOTDIR, path)
        self.rm_file(path)

    @_atomic
    def cp_file(self, path1: str, path2: str, copied: _Copies | None = None, **_: Any) -> None:
        with self._at(path1) as (source, old):
            entry = source.view.stat(old)
        with self._at(path2, write=True) as (target, new):
            if entry.kind == "directory":
                self.makedirs(path2, exist_ok=True)
            elif source is target:
                target.edit().copy(old, new)
            elif entry.kind == "symlink":
                target.edit().symlink(new, os.fsdecode(source.view.read(old)))
            else:
                with source.open(entry) as file:
                    target.edit().write(new, file, executable=entry.kind == "executable")
        if copied is not None:
            places = (source.identity, entry.path or "."), (target.identity, posixpath.normpath(new))
            copied.append((f"{source.name}/{entry.path}", *places))

    @_atomic
    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        """Unlike the inherited method, it removes only what it has copied to another place."""
        if path1 == path2:
            return
        copied: _Copies = []
        self.copy(path1, path2, recursive=recursive, maxdepth=maxdepth, on_error="raise", copied=copied)
        if not copied:
            raise _error(errno.EISDIR, str(path1), "Moving a folder needs recursive=True")
        written = {new for _, _, new in copied}
        for source in sorted({url for url, old, _ in copied if old not in written}, reverse=True):
            if not (self.isdir(source) and self.ls(source)):
                self.rm_file(source)

    cat = _atomic(AbstractFileSystem.cat)
    copy = _atomic(AbstractFileSystem.copy)
    find = _atomic(AbstractFileSystem.find)
    get = _atomic(AbstractFileSystem.get)
    pipe = _atomic(AbstractFileSystem.pipe)
    pipe_file = _atomic(AbstractFileSystem.pipe_file)
    put = _atomic(AbstractFileSystem.put)
    put_file = _atomic(AbstractFileSystem.put_file)
    rm = _atomic(AbstractFileSystem.rm)
    touch = _atomic(AbstractFileSystem.touch)


def _refuse_link(entry: Entry, path: str) -> None:
    if entry.kind == "symlink":
        raise _error(errno.ELOOP, path, "Is a symbolic link, and those are not followed")
