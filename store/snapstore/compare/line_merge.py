"""Merges two edits of one file. Edits that overlap or touch conflict, unless they are the same."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from msgspec import Struct

from snapstore.compare import line_diff
from snapstore.compare.edits import Edit, State
from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Lines
from snapstore.compare.plan import Merge
from snapstore.compare.text_diff import blocks_between
from snapstore.compare.waypoints import Waypoints
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.trees import REGULAR_KINDS

_CONTEXT_LINES = 2


class _Region(Struct):
    """Lines of the base that one side or both have changed, with each side's blocks there."""

    start: int
    end: int
    blocks: tuple[list[Block], list[Block]]


def merge_lines(base: bytes, ours: bytes, theirs: bytes, their_label: bytes) -> tuple[bytes, bool]:
    """The content, and whether it is clean. If not, it has conflict markers."""
    base_lines, our_lines, their_lines = map(Lines, (base, ours, theirs))
    line_end = b"\r\n" if ours[: ours.find(b"\n") + 1].endswith(b"\r\n") else b"\n"
    merged: list[bytes] = []
    clean, position = True, 0
    for region in _regions(blocks_between(base_lines, our_lines), blocks_between(base_lines, their_lines)):
        merged.append(base_lines.text(position, region.start))
        position = region.end
        our_version = _version(region, region.blocks[0], our_lines)
        their_version = _version(region, region.blocks[1], their_lines)
        if our_version is None or their_version is None or our_version == their_version:
            merged.append(our_version or their_version or b"")
        else:
            clean = False
            for part in (b"<<<<<<< yours", our_version, b"=======", their_version, b">>>>>>> " + their_label):
                merged.append(part if not part or part.endswith(b"\n") else part + line_end)
    return b"".join([*merged, base_lines.text(position, len(base_lines))]), clean


def changes_of_ours_alone(base: bytes, ours: bytes, theirs: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The text before and after each of our changes at which `theirs` is still like the base."""
    base_lines, our_lines, their_lines = map(Lines, (base, ours, theirs))
    for region in _regions(blocks_between(base_lines, our_lines), blocks_between(base_lines, their_lines)):
        if not region.blocks[1]:
            yield (
                base_lines.text(region.start, region.end),
                _version(region, region.blocks[0], our_lines) or b"",
            )


def overlaps(
    base: bytes, ours: bytes | None, theirs: bytes | None
) -> Iterator[tuple[int, bytes, bytes, bytes, bytes | None, bytes | None]]:
    """Where the two sides conflict: the line, the text before, at and after it in the base, and each side's.

    None stands for a deleted file, which conflicts with every change of the other side.
    """
    base_lines, our_lines, their_lines = (
        Lines(base if text is None else text) for text in (base, ours, theirs)
    )
    for region in _regions(blocks_between(base_lines, our_lines), blocks_between(base_lines, their_lines)):
        our_version = _version(region, region.blocks[0], our_lines)
        their_version = _version(region, region.blocks[1], their_lines)
        if None in (ours, theirs) or (
            None not in (our_version, their_version) and our_version != their_version
        ):
            first = (region.blocks[0] or region.blocks[1])[0]
            yield (
                first.new_start - (first.old_start - region.start) + 1,
                base_lines.text(max(0, region.start - _CONTEXT_LINES), region.start),
                base_lines.text(region.start, region.end),
                base_lines.text(region.end, min(len(base_lines), region.end + _CONTEXT_LINES)),
                our_version,
                their_version,
            )


def _regions(ours: list[Block], theirs: list[Block]) -> list[_Region]:
    regions: list[_Region] = []
    for block, side in sorted([(block, 0) for block in ours] + [(block, 1) for block in theirs]):
        if not regions or block.old_start > regions[-1].end:
            regions.append(_Region(block.old_start, block.old_end, ([], [])))
        regions[-1].end = max(regions[-1].end, block.old_end)
        regions[-1].blocks[side].append(block)
    return regions


def _version(region: _Region, blocks: list[Block], lines: Lines) -> bytes | None:
    """What one side has in place of the region; None if it left the region alone."""
    if not blocks:
        return None
    start = blocks[0].new_start - (blocks[0].old_start - region.start)
    end = blocks[-1].new_end + (region.end - blocks[-1].old_end)
    return lines.text(start, end)


def merger(
    blobs: BlobReader,
    add_blob: Callable[[bytes, bytes], bytes],
    label: str,
    waypoints: Waypoints | None = None,
    read_present: Callable[[bytes, State], bytes] | None = None,
    *,
    markers: bool,
) -> Merge:
    """Without `read_present`, the target's files are in the store."""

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
        content = read_present(edit.path, present) if read_present else blobs.read(present.id)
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
