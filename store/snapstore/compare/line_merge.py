"""Merges two edits of one text. Edits that overlap or touch conflict, unless they are the same."""

from typing import NamedTuple

from msgspec import Struct

from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Lines
from snapstore.compare.text_diff import blocks_between


class Merged(NamedTuple):
    content: bytes
    clean: bool
    """If not, the content has conflict markers."""


class _Region(Struct):
    """Lines of the base that one side or both have changed, with each side's blocks there."""

    start: int
    end: int
    blocks: tuple[list[Block], list[Block]]


def merge_lines(base: bytes, ours: bytes, theirs: bytes, their_label: bytes) -> Merged:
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
            merged += [b"<<<<<<< yours", line_end, _ended(our_version, line_end), b"=======", line_end]
            merged += [_ended(their_version, line_end), b">>>>>>> ", their_label, line_end]
    return Merged(b"".join([*merged, base_lines.text(position, len(base_lines))]), clean)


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


def _ended(text: bytes, line_end: bytes) -> bytes:
    return text if not text or text.endswith(b"\n") else text + line_end
