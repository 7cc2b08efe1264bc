"""A backend for deepagents that keeps the agent's files in a namespace, with every earlier state."""

import base64
import os
import posixpath
import threading
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TypeVar

from snapstore import Editor, Entry, InputError, Namespace, Tree
from snapstore.adapters import _head, missing_extra

try:
    from deepagents.backends import protocol, utils
except ImportError as error:
    raise missing_extra("deepagents", error) from None

T = TypeVar("T")

_ERROR_CODES = {"unknown_path": "file_not_found", "not_a_file": "is_directory"}


class SnapstoreBackend(protocol.BackendProtocol):
    """The agent's `/` is the tree that `tag` names. Each change logs a new tree and moves the tag.

    Any number of threads and processes may use one tag. A mistake of the model comes back as the tool's
    error, and a failure of the store is raised.
    """

    def __init__(self, space: Namespace, tag: str = "head") -> None:
        _head.start(space, tag)
        self.space, self.tag = space, tag
        # The tag alone keeps writers apart. This spares parallel tool calls from redoing their work.
        self._lock = threading.Lock()

    def _change(self, message: str, change: Callable[[Editor], T]) -> T:
        """If another writer was first, `change` is made again to that writer's tree."""
        message = message.encode(errors="backslashreplace").decode()
        with self._lock:
            while True:
                base = _head.start(self.space, self.tag)
                with self.space.edit(base, message=message) as edit:
                    result = change(edit)
                    if edit.stat("") == base.stat(""):
                        edit.discard()
                        return result
                if _head.advance(self.space, self.tag, base, edit.tree):
                    return result

    def ls(self, path: str) -> protocol.LsResult:
        try:
            return protocol.LsResult(entries=list(map(_info, self.space.tree(self.tag).ls(_inner(path)))))
        except InputError as error:
            return protocol.LsResult(error=error.message)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        try:
            content = _content(self.space.tree(self.tag), file_path)
        except InputError as error:
            return protocol.ReadResult(error=error.message)
        if (text := _text(content)) is None:
            encoded = base64.b64encode(content).decode()
            return protocol.ReadResult(file_data={"content": encoded, "encoding": "base64"})
        return utils.slice_read_response({"content": text, "encoding": "utf-8"}, offset, limit)

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        try:
            found = _matching(self.space.tree(self.tag), path, pattern)
        except (InputError, utils.InvalidGlobPatternError) as error:
            return protocol.GlobResult(error=str(error))
        return protocol.GlobResult(matches=list(map(_info, found)))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> protocol.GrepResult:
        try:
            tree = self.space.tree(self.tag)
            paths = [entry.path for entry in _matching(tree, path, glob)] if glob else [_inner(path)]
            found = tree.grep(pattern, paths=paths, fixed=True) if paths else iter(())
            wanted = islice(found, None if max_count is None else max(max_count, 0))
            matches = [
                {"path": _valid(f"/{each.path}"), "line": each.line, "text": _valid(each.text)}
                for each in wanted
            ]
            return protocol.GrepResult(matches=matches, truncated=next(found, None) is not None)
        except (InputError, utils.InvalidGlobPatternError) as error:
            return protocol.GrepResult(error=str(error))

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        try:
            self._change(f"write {file_path}", lambda edit: edit.write(_inner(file_path), content))
        except InputError as error:
            return protocol.WriteResult(error=f"Error: {error}")
        return protocol.WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        def replace(edit: Editor) -> protocol.EditResult:
            if (text := _text(_content(edit, file_path))) is None:
                return protocol.EditResult(error=f"Error: {file_path} is not UTF-8 text")
            strings = [old_string, new_string]
            # The model is shown every line ending as LF.
            if text.count("\r\n") == text.count("\n") > 0:
                strings = [each.replace("\r\n", "\n").replace("\n", "\r\n") for each in strings]
            replaced = utils.perform_string_replacement(text, *strings, replace_all)
            if isinstance(replaced, str):
                return protocol.EditResult(error=replaced)
            edit.write(_inner(file_path), replaced[0])
            return protocol.EditResult(path=file_path, occurrences=replaced[1])

        try:
            return self._change(f"edit {file_path}", replace)
        except InputError as error:
            return protocol.EditResult(error=f"Error: {error}")

    def delete(self, file_path: str) -> protocol.DeleteResult:
        try:
            self._change(f"delete {file_path}", lambda edit: edit.remove(_inner(file_path)))
        except InputError as error:
            return protocol.DeleteResult(error=f"Error: {error}")
        return protocol.DeleteResult(path=file_path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        def upload(edit: Editor, path: str, content: bytes) -> protocol.FileUploadResponse:
            try:
                edit.write(_inner(path), content)
            except InputError:
                return protocol.FileUploadResponse(path, "invalid_path")
            return protocol.FileUploadResponse(path)

        return self._change("upload", lambda edit: [upload(edit, *file) for file in files])

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        def download(tree: Tree, path: str) -> protocol.FileDownloadResponse:
            try:
                return protocol.FileDownloadResponse(path, _content(tree, path))
            except InputError as error:
                return protocol.FileDownloadResponse(path, error=_ERROR_CODES.get(error.kind, "invalid_path"))

        return list(map(partial(download, self.space.tree(self.tag)), paths))


def _inner(path: str | None) -> str:
    return (path or "").lstrip("/")


def _info(entry: Entry) -> protocol.FileInfo:
    if entry.kind == "directory":
        return {"path": _valid(f"/{entry.path}/"), "is_dir": True, "size": 0}
    return {"path": _valid(f"/{entry.path}"), "is_dir": False, "size": entry.size}


def _valid(text: str) -> str:
    """Bytes that are not UTF-8 cannot be sent to a model."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _content(files: Tree | Editor, path: str) -> bytes:
    content = files.read(_inner(path))
    if files.stat(_inner(path)).kind == "symlink":
        message = f"{path} is a symbolic link to {_valid(os.fsdecode(content))}; use that path"
        raise InputError("bad_path", message)
    return content


def _text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content or content.startswith(b"%PDF-") else content.decode()
    except UnicodeDecodeError:
        return None


def _matching(tree: Tree, path: str | None, pattern: str) -> list[Entry]:
    """By deepagents' own rules for patterns, which have braces and hide dot files."""
    matches, top = utils.compile_grep_include_glob(pattern), tree.stat(_inner(path))
    folder = top.path if top.kind == "directory" else posixpath.dirname(top.path)
    files = (entry for entry in tree.ls(top.path, recursive=True) if entry.kind in ("file", "executable"))
    return [entry for entry in files if matches(entry.path[len(folder) :].lstrip("/"))]
