"""The JSON form of results.

A result's type is its only description: every field and public property becomes a JSON field, here and in
the OpenAPI file. The tables below hold the exceptions.
"""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from msgspec import NODEFAULT, Meta, Struct, field, json

import snapstore
from snapstore import ConflictError, Diff, Hunk, Notice, Skipped, SnapstoreError

Document: TypeAlias = dict[str, Any]

# Fields that have another name in JSON. A dot nests the field, and None leaves it out.
_KEYS = {
    "CopyOut.needs_sandbox": None,
    "Line.new_number": None,
    "Line.old_number": None,
    "PolicyReport.digest": None,
    "RunInfo.name": "run",
    "RunInfo.sandbox_id": "sandbox",
    "SandboxInfo.allowed_ranges": "network.allow",
    "SandboxInfo.created": "timestamps.created",
    "SandboxInfo.network": "network.mode",
    "SandboxInfo.started": "timestamps.started",
    "Skipped.incomplete": None,
    "Staged.changes": None,
    "Staged.needs_sandbox": None,
}
# Fields that are left out while they have their default.
_OPTIONAL = {
    "branch",
    "commit",
    "submodules",
    "moved_to",
    "prompt",
    "resolved",
    "seen",
    "sent_comments",
    "stored_ignored",
    "warnings",
}
# Fields whose strings are paths. Each becomes an object, which has room for `path_b64`.
_PATH_LISTS = {
    "deleted",
    "ignored",
    "lendable",
    "moved_to",
    "paths",
    "stored_ignored",
    "together",
    "tracked_but_ignored",
}
_SCALARS = {bool, int, type(None)}


class AtPath(Struct):
    path: str


class Side(Struct, omit_defaults=True):
    kind: Literal["file", "executable", "symlink", "directory", "unreadable"]
    size: int
    id: str | None
    path: Annotated[str, Meta(description="Only on the old side of a rename")] = ""


class Change(Struct, omit_defaults=True):
    """What has been read of a `snapstore.Change`."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    old: Side | None
    new: Side | None
    added: int | None
    removed: int | None
    binary: bool
    id: Annotated[str, Meta(description="With hunks: what names the whole change in an apply")] = ""
    hunks: list[Hunk] | None = None


class Compared(Struct):
    old: str = field(name="from")
    new: str = field(name="to")
    skipped: tuple[Skipped, ...]


class ErrorDetail(Struct):
    kind: str
    message: str
    hint: str


class Error(Struct):
    error: ErrorDetail


class Field(NamedTuple):
    name: str
    key: str
    parent: str
    """The key of the object that it is nested in, if any."""
    omitted: object
    """The value for which it is left out, or NODEFAULT."""
    holds_paths: bool


@cache
def fields(kind: type[Struct]) -> list[Field]:
    names = kind.__struct_fields__
    keys = dict(zip(names, kind.__struct_encode_fields__, strict=True))
    keys |= {name: name for name in dir(kind) if name[0] != "_" and isinstance(getattr(kind, name), property)}
    defaults = dict(zip(reversed(names), reversed(kind.__struct_defaults__), strict=False))
    if "warnings" in keys and kind.__name__ != "PolicyReport":
        defaults["warnings"] = ()
    found = []
    for name, usual in keys.items():
        if dotted := _KEYS.get(f"{kind.__name__}.{name}", usual):
            parent, _, key = dotted.rpartition(".")
            is_optional = name in _OPTIONAL or kind.__struct_config__.omit_defaults
            omitted = defaults.get(name, NODEFAULT) if is_optional else NODEFAULT
            found.append(Field(name, key, parent, omitted, name in _PATH_LISTS))
    return found


def document(result: Struct) -> Document:
    whole: Document = {}
    for name, key, parent, omitted, holds_paths in fields(type(result)):
        value = getattr(result, name)
        if omitted is not NODEFAULT and value == omitted:
            continue
        target = whole.setdefault(parent, {}) if parent else whole
        # These first cases only save time in long lists.
        if (kind := type(value)) in _SCALARS or (kind is str and value.isascii() and not holds_paths):
            target[key] = value
        elif isinstance(value, Struct):
            target[key] = document(value)
        elif key == "path" or kind is bytes:
            target |= _bytes_fields(key, os.fsencode(value))
        else:
            target[key] = plain(value, are_paths=holds_paths)
    return whole


def plain(value: object, *, are_paths: bool = False) -> Any:
    """Turns results into dicts and lists, wherever they lie in `value`."""
    if isinstance(value, Struct):
        return document(value)
    if isinstance(value, str | Path):
        return path_fields(value) if are_paths else valid_text(str(value))
    if isinstance(value, list | tuple):
        return [plain(item, are_paths=are_paths) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Diff):
        return [document(change(item)) for item in value.read_ahead()]
    return value


def encode(value: object) -> bytes:
    return json.encode(plain(value))


def merged(*steps: Struct | Document) -> Document:
    """One document for the steps of a command. Their lists are joined; of other values, the last counts."""
    whole: Document = {}
    for step in steps:
        for key, value in plain(step).items():
            if key == "complete":
                value = value and whole.get(key, True)
            elif key == "transferred_bytes":
                value += whole.get(key, 0)
            elif key in whole and isinstance(value, list):
                value = list({json.encode(item): item for item in whole[key] + value}.values())
            whole[key] = value
    return whole


def with_notices(whole: Any, notices: Sequence[Notice]) -> object:
    """Adds the warnings that the command has given."""
    return merged(whole, {"notices": notices, "warnings": [i.message for i in notices]}) if notices else whole


def valid_text(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def _bytes_fields(name: str, raw: bytes) -> Document:
    """Bytes that are not UTF-8 get replacement characters, and a second field that has them exactly."""
    try:
        return {name: raw.decode()}
    except UnicodeDecodeError:
        # msgspec writes bytes as base64.
        return {name: raw.decode("utf-8", "replace"), f"{name}_b64": raw}


def path_fields(path: str | Path) -> Document:
    return _bytes_fields("path", os.fsencode(path))


def change(item: snapstore.Change, context: int | None = None) -> Change:
    """With `context`, the document has the hunks too."""
    old, new, status = item.old, item.new, item.status
    before = Side(old.kind, old.size, old.id, old.path if status == "renamed" else "") if old else None
    after = Side(new.kind, new.size, new.id) if new else None
    read = Change(item.path, status, before, after, item.added, item.removed, item.binary)
    if context is not None:
        read.id, read.hunks = item.id, list(item.hunks(context=context))
    return read


def error(raised: SnapstoreError) -> Struct:
    """A conflict has the command's usual document."""
    if isinstance(raised, ConflictError) and raised.outcome is not None:
        return raised.outcome
    return failure(raised, raised.command_hint)


def failure(raised: SnapstoreError, hint: str) -> Error:
    return Error(ErrorDetail(raised.kind, raised.message, hint))
