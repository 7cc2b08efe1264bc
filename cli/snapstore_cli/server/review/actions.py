"""The page's writes. Each must name what the user saw, and is answered with words for what was done."""

import os
from collections.abc import Callable
from functools import partial
from typing import Literal

from snapstore import Applied, HazardReason, Progress, Reverted
from snapstore_cli.output import notices, text
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.review import previews
from snapstore_cli.server.routes import Call

_progress: dict[str, Progress] = {}
"""Of the writes that are under way, by the id that the page has given each."""


class Action(schemas.Request):
    action: str = ""


class Apply(schemas.Request, kw_only=True):
    run: str
    seen: str
    hunks: list[str] | None = None
    paths: tuple[bytes, ...] = ()
    on_conflict: Literal["fail", "markers", "ours", "theirs"] = "fail"
    accept: tuple[HazardReason, ...] = ()


class Deliver(schemas.Request, kw_only=True):
    run: str
    seen: str
    branch: str
    ref: str | None = None
    message: str | None = None
    accept: tuple[HazardReason, ...] = ()


class Reverse(previews.Reversal, kw_only=True):
    seen: str
    on_conflict: schemas.OnConflict = "fail"
    accept: tuple[HazardReason, ...] = ()


def _write(call: Call, write: Callable[..., Applied]) -> Applied:
    action = call.query.action
    try:
        return write(
            seen=call.body.seen, accept=call.body.accept, progress=partial(_progress.__setitem__, action)
        )
    finally:
        _progress.pop(action, None)


def get_progress(call: Call) -> Document:
    return {"progress": _progress.get(call.query.action)}


def apply(call: Call) -> Document:
    body = call.body
    # A side is chosen for the whole file, also where a merge would succeed.
    how = {"on_conflict": body.on_conflict, "merge": body.on_conflict in ("fail", "markers")}
    paths = list(map(os.fsdecode, body.paths))
    done = _write(call, partial(call.project.run(body.run).apply, paths, hunks=body.hunks, **how))
    if not done.resolved:
        return _report(done, _wrote(done))
    settled = notices.in_a_line([item.path for item in done.resolved])
    if body.on_conflict == "theirs":
        return _report(done, f"Took the run's version of {settled}")
    return _report(done, f"Kept your version of {settled}", _wrote(done) if done.applied else "")


def deliver(call: Call) -> Document:
    body = call.body
    where = {"branch": body.branch, "ref": body.ref, "message": body.message}
    done = _write(call, partial(call.project.run(body.run).apply, **where))
    return _report(done, f"The branch {text.safe(done.branch or '')} is at {(done.commit or '')[:12]}")


def reverse(call: Call) -> Document:
    body = call.body
    done = _write(call, partial(body.write(call.project), on_conflict=body.on_conflict))
    if done.branch:
        return _report(done, f"Undid the delivery to {text.safe(done.branch)}")
    what = f"Reverted @{body.entry}" if body.entry else "Undone"
    is_partial = any(item.reason != "marked" for item in done.conflicts)
    report = _report(done, f"{what} in part" if is_partial else what, _wrote(done))
    return {**report, "restore_point": done.restore_point if isinstance(done, Reverted) else None}


def _wrote(done: Applied) -> str:
    marked = [item.path for item in done.conflicts if item.reason == "marked"]
    merged = f", {len(done.merged):,} merged with your edits" if done.merged else ""
    markers = f", with conflict markers in {notices.in_a_line(marked)}" if marked else ""
    written = len(done.applied) + len(done.merged) + len(marked)
    return f"Wrote {text.count(written, 'file')}{merged}{markers}" if written else "No file had to change"


def _report(done: Applied, *sentences: str) -> Document:
    left = [item.path for item in done.conflicts if item.reason != "marked"]
    skipped = [item.path for item in done.skipped if item.reason != "ignored" or item.incomplete]
    said = [
        *sentences,
        f"Left unchanged: {notices.in_a_line(left)}" if left else "",
        f"Skipped: {notices.in_a_line(skipped)}" if skipped and not done.complete else "",
        *(text.safe(warning[:1].upper() + warning[1:]) for warning in done.warnings),
    ]
    return {"message": " ".join(f"{sentence}." for sentence in said if sentence)}
