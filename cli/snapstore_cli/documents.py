"""The JSON form of results."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from msgspec import to_builtins
from msgspec.structs import asdict

from snapstore import (
    Applied,
    Change,
    Conflict,
    ConflictError,
    Diff,
    Entry,
    Hunk,
    Imported,
    LogEntry,
    Restored,
    Reverted,
    Shown,
    Skipped,
    Snapshot,
    SnapstoreError,
)

if TYPE_CHECKING:
    from snapstore import CopyIn, Inventory, PolicyReport, RunInfo, SandboxInfo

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
    return [
        {**path_fields(item.path), "reason": item.reason, "detail": valid_text(item.detail)} for item in items
    ]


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
        document["id"] = item.id
        document["hunks"] = [_hunk(hunk) for hunk in item.hunks(context=context)]
    return document


def _hunk(hunk: Hunk) -> Document:
    return {
        "id": hunk.id,
        "old_start": hunk.old_start,
        "old_lines": hunk.old_lines,
        "new_start": hunk.new_start,
        "new_lines": hunk.new_lines,
        "lines": [{"status": line.status, **_bytes_fields("text", line.text)} for line in hunk.lines],
    }


def diff(result: Diff, changes: list[Change], left_out: list[Skipped], context: int | None) -> Document:
    return {
        "from": result.old_id,
        "to": result.new_id,
        "changes": [change(item, context) for item in changes],
        "skipped": skipped(left_out),
    }


def conflicts(items: Iterable[Conflict]) -> list[Document]:
    return [
        {
            **path_fields(item.path),
            "reason": item.reason,
            **({"moved_to": path_fields(item.moved_to)} if item.moved_to else {}),
        }
        for item in items
    ]


def warnings(lines: Sequence[str]) -> Document:
    """The field is there only if there are any."""
    return {"warnings": list(map(valid_text, lines))} if lines else {}


def applied(outcome: Applied) -> Document:
    return {
        "run": outcome.run,
        "result": outcome.result,
        "applied": [{**path_fields(item.path), "status": item.status} for item in outcome.applied],
        "merged": [{**path_fields(item.path), "status": item.status} for item in outcome.merged],
        "conflicts": conflicts(outcome.conflicts),
        "skipped": skipped(outcome.skipped),
        **warnings(outcome.warnings),
        **({"resolved": conflicts(outcome.resolved)} if outcome.resolved else {}),
        **(_taken_back(outcome) if isinstance(outcome, Reverted) else {}),
    }


def _taken_back(outcome: Reverted) -> Document:
    return {
        "entries": outcome.entries,
        "ignored": list(map(path_fields, outcome.ignored)),
        "complete": outcome.complete,
        "restore_point": outcome.restore_point,
    }


def log_entry(item: LogEntry) -> Document:
    document: Document = to_builtins(item)
    return document


def shown(item: Shown, context: int | None) -> Document:
    return {**log_entry(item.entry), "changes": [change(each, context) for each in item.changes.read_ahead()]}


def restored(outcome: Restored) -> Document:
    return {
        "id": outcome.id,
        "previous": outcome.previous,
        "changes": [change(item) for item in outcome.changes],
        "ignored": list(map(path_fields, outcome.ignored)),
        "conflicts": conflicts(outcome.conflicts),
        "skipped": skipped(outcome.skipped),
        **warnings(outcome.warnings),
    }


def secrets(report: "CopyIn") -> list[Document]:
    return [{**path_fields(item.path), "reason": item.reason} for item in report.secrets]


def copy_in(report: "CopyIn") -> Document:
    return {
        "base": report.base,
        "files": report.files,
        "bytes": report.bytes,
        "read_files": report.read_files,
        "reused": report.reused,
        "written_files": report.written_files,
        "secrets": secrets(report),
        "largest_ignored": [
            {**path_fields(i.path), "size": i.size, "exact": i.exact} for i in report.largest_ignored
        ],
        "skipped": skipped(report.skipped),
        **lending(report),
        **warnings(report.warnings),
    }


def lending(report: "CopyIn") -> Document:
    return {
        "copy": report.copy,
        "lent": [{**path_fields(item.path), "how": item.how} for item in report.lent],
        "tracked_but_ignored": [path_fields(path) for path in report.tracked_but_ignored],
    }


def run(info: "RunInfo") -> Document:
    return {
        "run": info.name,
        "state": info.state,
        "base": info.base,
        "result": info.result,
        "workspace": None if info.workspace is None else valid_text(str(info.workspace)),
        "provider": info.provider,
        "command": list(map(valid_text, info.command)),
        "labels": info.labels,
        "created": info.created,
        "pending": info.pending,
        "interrupted": info.interrupted,
        "sandbox": info.sandbox_id,
        "exit_code": info.exit_code,
        "parent": info.parent,
    }


def policy(report: "PolicyReport") -> Document:
    def valid(value: object) -> object:
        if isinstance(value, tuple):
            return list(map(valid, value))
        return valid_text(value) if isinstance(value, str) else value

    return {
        "provider": report.provider,
        "summary": report.summary,
        "values": [
            {"key": i.key, "value": valid(i.value), "layer": i.layer, "source": valid(i.source)}
            for i in report.values
        ],
        "warnings": valid(report.warnings),
        "untrusted": [{"what": valid(i.what), "source": valid(i.source)} for i in report.untrusted],
        "refusal": valid(report.refusal),
    }


def snapshot(taken: Snapshot) -> Document:
    fields = {**asdict(taken), "project": valid_text(taken.project), "skipped": skipped(taken.skipped)}
    return fields | warnings(fields.pop("warnings"))


def imported(tree: Imported) -> Document:
    return {**asdict(tree), "skipped": skipped(tree.skipped)}


def sandbox(info: "SandboxInfo") -> Document:
    return {
        "provider": info.provider,
        "id": info.id,
        "state": info.state,
        "labels": info.labels,
        "network": {"mode": info.network, "allow": info.allowed_ranges},
        "timestamps": {"created": info.created, "started": info.started},
        "image": info.image,
        "project": info.project and valid_text(info.project),
        "run": info.run,
    }


def inventory(found: "Inventory", chosen: "SandboxInfo | None") -> Document:
    data = sandbox(chosen) if chosen else list(map(sandbox, found.sandboxes))
    return {"data": data, "meta": {"provider_errors": found.failures}}


def error(raised: SnapstoreError) -> Document:
    """A conflict has the command's usual document."""
    if isinstance(raised, ConflictError) and raised.outcome is not None:
        return applied(raised.outcome) if isinstance(raised.outcome, Applied) else restored(raised.outcome)
    return failure(raised, raised.command_hint)


def failure(raised: SnapstoreError, hint: str) -> Document:
    return {"error": {"kind": raised.kind, "message": valid_text(raised.message), "hint": valid_text(hint)}}
