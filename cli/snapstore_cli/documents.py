"""The JSON form of results."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from snapstore import Change, Diff, Entry, Hunk, Skipped

Document: TypeAlias = dict[str, object]


def valid_text(text: str) -> str:
    return text if text.isascii() else os.fsencode(text).decode("utf-8", "replace")


def _bytes_fields(name: str, raw: bytes) -> Document:
    """Bytes that are not UTF-8 get replacement characters, and a second field that has them exactly."""
    try:
        return {name: raw.decode()}
    except UnicodeDecodeError:
        # msgspec writes bytes as base64.
        return {name: raw.decode("utf-8", "replace"), f"{name}_b64": raw}


def path_fields(path: str) -> Document:
    return _bytes_fields("path", os.fsencode(path))


def skipped(items: Iterable[Skipped]) -> list[Document]:
    return [{**path_fields(item.path), "reason": item.reason, "detail": item.detail} for item in items]


def entry(item: Entry) -> Document:
    return {**path_fields(item.path), "kind": item.kind, "size": item.size, "id": item.id}


def _side(item: Entry | None) -> Document | None:
    return None if item is None else {"kind": item.kind, "size": item.size, "id": item.id}


def change(item: Change, context: int | None = None) -> Document:
    """With `context`, the document has the hunks too."""
    document: Document = {
        **path_fields(item.path),
        "status": item.status,
        "old": entry(item.old) if item.old and item.status == "renamed" else _side(item.old),
        "new": _side(item.new),
        "added": item.added,
        "removed": item.removed,
        "binary": item.binary,
    }
    if context is not None:
        document["hunks"] = [_hunk(hunk) for hunk in item.hunks(context=context)]
    return document


def _hunk(hunk: Hunk) -> Document:
    return {
        "old_start": hunk.old_start,
        "old_lines": hunk.old_lines,
        "new_start": hunk.new_start,
        "new_lines": hunk.new_lines,
        "lines": [{"status": line.status, **_bytes_fields("text", line.text)} for line in hunk.lines],
    }


def diff(result: Diff, context: int | None = None) -> Document:
    return {
        "from": result.old_id,
        "to": result.new_id,
        "changes": [change(item, context) for item in result],
        "skipped": skipped(result.skipped),
    }
