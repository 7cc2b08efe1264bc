"""What the page can show the changes of, and the lists of those changes."""

import os
from collections.abc import Iterable
from itertools import islice

from snapstore import Change, ConflictError, Diff
from snapstore_cli.output import text
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.routes import Call

_FIRST_CHANGES = 300


class Subject(schemas.Request):
    """A log entry, or a run: its staged changes, its work since a result, or one of its commits."""

    run: str = ""
    since: schemas.Count | None = None
    commit: str | None = None
    entry: schemas.Count = 0
    version: str = ""
    """If given, the run must still have this `BASE..RESULT`."""


class Listing(Subject):
    all: bool = False


def changed_meanwhile() -> ConflictError:
    return ConflictError("unexpected_result", "the run has changed meanwhile", "show its latest result")


def diff_of(call: Call, paths: Iterable[bytes] = (), *, renames: bool = False) -> Diff:
    query, only = call.query, [os.fsdecode(path) for path in paths if path]
    if not query.run:
        return call.project.show(f"@{query.entry}", paths=only, renames=renames).changes
    run = call.project.run(query.run)
    diff = run.diff(paths=only, renames=renames, since=query.since, commit=query.commit)
    if query.version and query.commit is None:
        base, _, result = query.version.partition("..")
        if diff.new_id != result or (query.since is None and diff.old_id != base):
            raise changed_meanwhile()
    return diff


def list_changes(call: Call) -> Document:
    """It reads no content of a long list, so that the first view takes no longer than that of a short one."""
    changes = list(islice(diff_of(call), None if call.query.all else _FIRST_CHANGES + 1))
    is_short = len(changes) <= _FIRST_CHANGES
    if is_short:
        changes = list(diff_of(call, renames=True))
    return {"changes": list(map(_change, changes)), "is_whole": call.query.all or is_short}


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
        "origin": old.id if old else "",
        "outcome": f"{new.kind} {new.id}" if new else "deleted",
    }
