"""Words a dry run of an apply, an undo or a revert for the page. Each has the token that the write needs."""

import io
import os
import shlex
from collections.abc import Callable
from functools import partial

from snapstore import Applied, Conflict, Overlap, Project
from snapstore_cli.output import notices, text
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.review import subjects
from snapstore_cli.server.routes import Call
from snapstore_cli.writing import review

_MOST_OVERLAPS = 20
_MOST_LINES_OF_A_SIDE = 200
_MOST_LISTED = 500


class Reversal(schemas.Request):
    """The undo of a run's last write, the revert of an entry, or the undo of such a revert."""

    run: str = ""
    entry: schemas.Count = 0
    restore_point: schemas.Count = 0

    def write(self, project: Project) -> Callable[..., Applied]:
        if self.run:
            return partial(project.run(self.run).undo, merge=True)
        if self.entry:
            return partial(project.revert, f"@{self.entry}")
        return partial(project.undo_last, merge=True, expect=self.restore_point)


def get_plan(call: Call) -> Document:
    run = call.project.run(call.query.run)
    planned = review.preview(partial(run.apply, merge=True, explain=True))
    # The token must be for the changes that the page has listed.
    diff = subjects.diff_of(call)
    if planned.result != diff.new_id:
        raise subjects.changed_meanwhile()
    ignored = [item.path for item in planned.skipped if item.reason == "ignored" and not item.incomplete]
    unmarked = set(ignored)
    skipped = review.marks(item for item in planned.skipped if item.path not in unmarked)
    # The page lists files, and a submodule is skipped as a whole.
    for folder in (item.path for item in planned.skipped if item.reason == "submodule"):
        inside = (change.path for change in diff if change.path.startswith(f"{folder}/"))
        skipped |= dict.fromkeys(inside, skipped[folder])
    warnings = list(planned.warnings)
    if any(item.reason in ("link", "protected") for item in planned.skipped):
        warnings.append(notices.how_to_apply_held_back(run.name))
    if ignored:
        warnings.append(
            f"The run wrote ignored files, which are not staged: {notices.in_a_line(ignored)}. "
            f"`snap out {shlex.quote(run.name)} --include PATH` stages those that were stored."
        )
    # A move's conflict is also that of its new path, unless that has its own.
    arrivals = {item.moved_to: item for item in planned.conflicts if item.moved_to}
    for item in planned.conflicts:
        arrivals.pop(item.path, None)
    return {
        "seen": planned.seen,
        "marks": [
            *(_mark(item.path, "merged", "will be merged with your edits") for item in planned.merged),
            *(_mark(path, "skipped", words) for path, words in skipped.items()),
            *(_conflict(item) for item in planned.conflicts),
            *({**_conflict(item), **_place(path)} for path, item in arrivals.items()),
        ],
        "warnings": list(map(text.safe, warnings)),
    }


def get_reversal(call: Call) -> Document:
    planned = review.preview(partial(call.query.write(call.project), explain=True))
    written = [*planned.applied, *planned.merged]
    return {
        "seen": planned.seen,
        "branch": planned.branch and text.safe(planned.branch),
        "commit": planned.commit,
        "count": len(written),
        "written": [f"{item.status} {text.safe(item.path)}" for item in written[:_MOST_LISTED]],
        "conflicts": list(map(_conflict, planned.conflicts)),
    }


def _place(path: str) -> Document:
    return {"path": os.fsencode(path), "name": text.safe(path)}


def _mark(path: str, kind: str, words: str) -> Document:
    return {**_place(path), "kind": kind, "text": words}


def _conflict(conflict: Conflict) -> Document:
    kind = "risk" if conflict.can_accept else "conflict"
    return {
        **_mark(conflict.path, kind, notices.conflict_explanation(conflict)),
        "reason": conflict.reason,
        "choices": conflict.choices,
        "together": list(map(os.fsencode, conflict.together)),
        "overlaps": list(map(_overlap, conflict.overlaps[:_MOST_OVERLAPS])),
        "more_overlaps": max(0, len(conflict.overlaps) - _MOST_OVERLAPS),
    }


def _overlap(overlap: Overlap) -> Document:
    names = ("before", "base", "after", "ours", "theirs")
    return {"line": overlap.line, **{name: _lines(getattr(overlap, name)) for name in names}}


def _lines(content: bytes | None) -> list[str] | None:
    if content is None:
        return None
    lines = io.BytesIO(content).readlines()
    shown = [text.shown_line(line.rstrip(b"\r\n")) for line in lines[:_MOST_LINES_OF_A_SIDE]]
    more = len(lines) - len(shown)
    return [*shown, f"… and {text.count(more, 'more line')}"] if more else shown
