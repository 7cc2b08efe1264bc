"""Merges an edit with another version of the same file, wherever that version is."""

from collections.abc import Callable

from snapstore.compare import line_diff
from snapstore.compare.edits import Edit, State
from snapstore.compare.line_merge import merge_lines
from snapstore.compare.plan import Merge
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id


def merger(
    blobs: BlobReader,
    read_present: Callable[[bytes, State], bytes],
    add_blob: Callable[[bytes], bytes],
    label: str,
    *,
    markers: bool,
) -> Merge:
    def merge(edit: Edit, present: State) -> tuple[State, bool] | None:
        assert edit.new is not None
        if present.id == edit.new.id or (edit.old is not None and edit.old.id in (present.id, edit.new.id)):
            # Only one side changed the content; the other changed the executable bit.
            content_from = edit.new if edit.old and edit.old.id == present.id else present
            return State(present.kind, content_from.id, content_from.size), True
        if max(state.size for state in (edit.old, edit.new, present) if state) > line_diff.MAX_TEXT_BYTES:
            return None
        ours = read_present(edit.path, present)
        base, theirs = (blobs.read(state.id) if state else b"" for state in (edit.old, edit.new))
        if blob_id(ours) != present.id or any(map(line_diff.is_binary, (base, ours, theirs))):
            return None
        content, clean = merge_lines(base, ours, theirs, label.encode())
        return (State(present.kind, add_blob(content), len(content)), clean) if clean or markers else None

    return merge
