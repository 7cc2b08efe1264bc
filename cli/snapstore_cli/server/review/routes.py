"""What the page asks for, besides the public routes. These are not part of the contract."""

import io
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from msgspec import structs

from snapstore import Change, ConflictError, Diff, Hunk, LogEntry, RunInfo
from snapstore_cli.diffs import diff_view, word_diff
from snapstore_cli.output import checkpoints, documents, notices, text
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.review import highlight
from snapstore_cli.server.routes import BYTES, Call, Route
from snapstore_cli.writing import review

_FIRST_CHANGES = 300
_MOST_RUNS = _MOST_ENTRIES = 200
_MOST_REFS = 20
_REVIEW = "/projects/{project}/review"


class _Subject(schemas.Request):
    """A run's staged changes, or those of a log entry."""

    run: str = ""
    entry: schemas.Count = 0
    version: str = ""
    """If given, the changes must still be those of that listing."""


class _Listing(_Subject):
    all: bool = False


class _File(_Subject):
    path: bytes = b""
    old_path: bytes = b""
    id: str = ""


class _Range(_File):
    start: schemas.Count = 1
    end: schemas.Count = 1


class _Content(_File):
    is_old: bool = False


def _diff(call: Call, paths: Iterable[bytes] = (), *, renames: bool = False) -> Diff:
    query, named = call.query, [os.fsdecode(path) for path in paths if path]

    def compare(only: list[str]) -> Diff:
        if query.run:
            return call.project.run(query.run).diff(paths=only, renames=renames)
        return call.project.show(f"@{query.entry}", paths=only, renames=renames).changes

    if query.version not in ("", _version(whole := compare([]))):
        raise ConflictError("unexpected_result", "these changes are no longer the latest", "load them again")
    return compare(named) if named else whole


def _version(diff: Diff) -> str:
    return f"{diff.old_id}..{diff.new_id}"


def _overview(call: Call) -> Document:
    project = call.project
    runs = [run for run in project.runs(all=True) if run.state != "discarded"]
    return {
        "folder": text.safe(str(project.folder)),
        "runs": list(map(_run, runs[:_MOST_RUNS])),
        "entries": [_entry(entry) for entry in project.log(limit=_MOST_ENTRIES) if entry.kind == "snapshot"],
    }


def _run(run: RunInfo) -> Document:
    return {
        **documents.document(run),
        "label": text.safe(run.name),
        "command": text.safe(" ".join(run.command)),
        "commits": list(map(text.safe, run.commits)),
        "branches": list(map(text.safe, run.branches)),
        "refs": [
            {
                "name": text.safe(f"{ref.name} (in {ref.repository})" if ref.repository else ref.name),
                "subject": text.safe(ref.subject),
            }
            for ref in run.refs
            if ref.pending
        ][:_MOST_REFS],
        "version": run.result and f"{run.base}..{run.result}",
    }


def _entry(entry: LogEntry) -> Document:
    step = "Your edits" if entry.author == "user" else checkpoints.step(entry) or "Changes"
    return {
        "entry": entry.entry,
        "time": entry.time,
        "message": step if entry.author else text.safe(entry.message),
        "turn": entry.turn and f"{entry.turn.conversation} {entry.turn.id}",
        "prompt": text.safe(entry.turn.prompt) if entry.turn else "",
        "author": checkpoints.author(entry),
        "rewound": entry.rewound,
    }


def _list_changes(call: Call) -> Document:
    """It reads no content of a long list, so that the first view takes no longer than that of a short one."""
    diff = _diff(call)
    changes = list(islice(diff, None if call.query.all else _FIRST_CHANGES + 1))
    if len(changes) <= _FIRST_CHANGES:
        changes = list(_diff(call, renames=True))
    is_whole = call.query.all or len(changes) <= _FIRST_CHANGES
    return {"version": _version(diff), "changes": list(map(_change, changes)), "is_whole": is_whole}


def _change(change: Change) -> Document:
    old, new = change.old, change.new
    origin = old.path if old and change.status == "renamed" else ""
    return {
        "id": change.id,
        "status": change.status,
        "name": text.safe(change.path),
        "old_name": text.safe(origin),
        "path": os.fsencode(change.path),
        "old_path": os.fsencode(origin),
        "outcome": f"{new.kind} {new.id}" if new else "deleted",
    }


def _plan(call: Call) -> Document:
    run = call.project.run(call.query.run)
    planned = review.preview(partial(run.apply, merge=True, result=_diff(call).new_id))
    # Only a conflict of content has sides to choose from.
    clashes = [item for item in planned.conflicts if not item.can_accept and item.reason != "move_blocked"]
    mergeable = {
        item.moved_to or item.path
        for item in clashes
        if item.moved_to or item.reason in ("edited_both", "added_both")
    }
    skipped = review.marks(planned.skipped)
    # The page lists files, and a submodule is skipped as a whole.
    for folder in (item.path for item in planned.skipped if item.reason == "submodule"):
        inside = (change.path for change in _diff(call) if change.path.startswith(f"{folder}/"))
        skipped |= dict.fromkeys(inside, skipped[folder])
    marks = [
        *((item.path, "merged", "will be merged with your edits") for item in planned.merged),
        *((path, "skipped", words) for path, words in skipped.items()),
        *(
            (item.path, "risk", notices.conflict_explanation(item))
            for item in set(planned.conflicts).difference(clashes)
        ),
        *(
            (path, "conflict", notices.conflict_explanation(item))
            for item in clashes
            for path in filter(None, (item.path, item.moved_to))
        ),
    ]
    held_back = [notices.how_to_apply_held_back(run.name)] if run.info().held_back else []
    return {
        "marks": [
            {
                "path": os.fsencode(path),
                "name": text.safe(path),
                "kind": kind,
                "text": words,
                "can_merge": path in mergeable,
            }
            for path, kind, words in marks
        ],
        "warnings": list(map(text.safe, [*planned.warnings, *held_back])),
    }


def _one_change(call: Call) -> tuple[Diff, Change]:
    query = call.query
    diff = _diff(call, [query.path, query.old_path], renames=bool(query.old_path))
    if (change := next((change for change in diff if change.id == query.id), None)) is None:
        raise ConflictError("unexpected_result", "that change is no longer staged", "load the changes again")
    return diff, change


def _content(call: Call, diff: Diff, change: Change, *, is_old: bool) -> Iterator[bytes]:
    side, tree = (change.old, diff.old_id) if is_old else (change.new, diff.new_id)
    return call.project.cat(f"{tree}:{side.path}") if side and side.kind != "directory" else iter(())


def _syntax(
    call: Call, diff: Diff, change: Change, last_line: int, *, is_old: bool
) -> list[list[highlight.Span]]:
    side = change.old if is_old else change.new
    if side is None or side.size > highlight.LARGEST_HIGHLIGHTED:
        return []
    return highlight.lexed(side.path, b"".join(_content(call, diff, change, is_old=is_old)), last_line)


def _get_file(call: Call) -> Document:
    diff, change = _one_change(call)
    is_too_long = diff_view.changed_lines(change) > diff_view.MOST_LINES_SHOWN
    hunks = [] if is_too_long else list(change.hunks())
    old_end = max((hunk.old_start + hunk.old_lines for hunk in hunks), default=0)
    new_end = max((hunk.new_start + hunk.new_lines for hunk in hunks), default=0)
    old = _syntax(call, diff, change, old_end, is_old=True)
    new = _syntax(call, diff, change, new_end, is_old=False)
    return {
        **documents.document(documents.change(change)),
        "notes": diff_view.notes(change),
        "is_too_long": is_too_long,
        "hunks": [_hunk(hunk, old, new) for hunk in hunks],
    }


def _hunk(hunk: Hunk, old: list[list[highlight.Span]], new: list[list[highlight.Span]]) -> Document:
    line_end = diff_view.line_end([hunk])
    texts = [text.shown_line(line.text.removesuffix(line_end)) for line in hunk.lines]
    pairs = word_diff.paired([line.status for line in hunk.lines], texts)
    lines = []
    for position, line in enumerate(hunk.lines):
        syntax, number = (new, line.new_number) if line.new_number else (old, line.old_number or 0)
        pieces = [piece for piece in pairs.get(position, ()) if piece[0] in ("context", line.status)]
        spans = highlight.spans(texts[position], syntax[number - 1] if number <= len(syntax) else [], pieces)
        place = {"status": line.status, "old": line.old_number, "new": line.new_number}
        lines.append({**place, "spans": list(spans), "ends": line.text.endswith(b"\n")})
    return {**structs.asdict(hunk), "lines": lines}


def _get_lines(call: Call) -> Document:
    """Unchanged ones, by their numbers in the new text."""
    diff, change = _one_change(call)
    start = max(1, call.query.start)
    end = min(call.query.end, start + diff_view.MOST_LINES_SHOWN)
    content = io.BytesIO(b"" if change.binary else b"".join(_content(call, diff, change, is_old=False)))
    syntax = _syntax(call, diff, change, end, is_old=False)
    lines = []
    for number, line in enumerate(islice(content, start - 1, end), start):
        shown = text.shown_line(line.removesuffix(b"\n").removesuffix(b"\r"))
        lines.append(list(highlight.spans(shown, syntax[number - 1] if number <= len(syntax) else [], [])))
    return {"lines": lines}


def _get_content(call: Call) -> Iterator[bytes]:
    return _content(call, *_one_change(call), is_old=call.query.is_old)


ROUTES = (
    Route(f"GET {_REVIEW}/overview", _overview),
    Route(f"GET {_REVIEW}/changes", _list_changes, _Listing),
    Route(f"GET {_REVIEW}/plan", _plan, _Subject),
    Route(f"GET {_REVIEW}/file", _get_file, _File),
    Route(f"GET {_REVIEW}/lines", _get_lines, _Range),
    Route(f"GET {_REVIEW}/content", _get_content, _Content, media_type=BYTES),
)
