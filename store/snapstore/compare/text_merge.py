"""Merges an edit with another version of the same file, wherever that version is."""

from collections.abc import Callable
from itertools import pairwise

from snapstore.compare import line_diff
from snapstore.compare.edits import Edit, State
from snapstore.compare.line_merge import merge_lines
from snapstore.compare.plan import Merge
from snapstore.compare.waypoints import Waypoints
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.trees import REGULAR_KINDS


def merger(
    blobs: BlobReader,
    read_present: Callable[[bytes, State], bytes],
    add_blob: Callable[[bytes, bytes], bytes],
    label: str,
    *,
    markers: bool,
    waypoints: Waypoints | None = None,
) -> Merge:
    def merge(edit: Edit, present: State) -> tuple[State, bool] | None:
        assert edit.new is not None
        passed = (waypoints or {}).get(edit.path, [])
        way = [edit.old, *(state for state in passed if state and state.kind in REGULAR_KINDS), edit.new]
        if present.id == edit.new.id or (edit.old is not None and edit.old.id == present.id):
            # The two sides differ only in the executable bit.
            return State(present.kind, edit.new.id, edit.new.size), True
        if all(state is not None and state.id == edit.new.id for state in way):
            return State(present.kind, present.id, present.size), True
        if max(state.size for state in (*way, present) if state) > line_diff.MAX_TEXT_BYTES:
            return None
        content = read_present(edit.path, present)
        texts = [blobs.read(state.id) if state else b"" for state in way]
        if blob_id(content) != present.id or any(map(line_diff.is_binary, (content, *texts))):
            return None
        is_clean = True
        for base, theirs in pairwise(texts):
            content, is_step_clean = merge_lines(base, content, theirs, label.encode())
            is_clean &= is_step_clean
        if not (is_clean or markers):
            return None
        return State(present.kind, add_blob(content, edit.path), len(content)), is_clean

    return merge
