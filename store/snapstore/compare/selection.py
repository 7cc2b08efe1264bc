"""Gives changes and hunks their ids, and turns a choice of ids into the edits that hold just those.

An id is `FILE-CHECK` for a whole change, and `FILE-CHECK-START-END` for its changes within those lines of the
new text. It depends on the new tree and on what is replaced, but not on where that stands in the old text.
So it stays valid while other hunks are applied, and matches nothing in another result.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from blake3 import blake3

from snapstore.compare.edits import Edit, State, is_folder, state_of
from snapstore.compare.file_pair import FilePair
from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Lines
from snapstore.objects import paths
from snapstore.objects.trees import REGULAR_KINDS

_DIGITS = 8


class Chosen(NamedTuple):
    states: dict[bytes, State | None]
    """What each chosen path should become."""
    unknown: set[str]


def change_id(tree: bytes, pair: FilePair) -> str:
    sides = (side.entry.id + bytes([side.entry.kind]) if side else b"-" for side in (pair.old, pair.new))
    return _id(tree, pair, b"".join(sides))


def hunk_id(tree: bytes, pair: FilePair, old: Lines, blocks: list[Block]) -> str:
    first, last = blocks[0], blocks[-1]
    place = f"{first.new_start}-{last.new_end}"
    return f"{_id(tree, pair, place.encode() + b':' + old.text(first.old_start, last.old_end))}-{place}"


def _file_part(tree: bytes, pair: FilePair) -> str:
    return blake3(tree + pair.path).hexdigest()[:_DIGITS]


def _id(tree: bytes, pair: FilePair, replaced: bytes) -> str:
    # A file that is added or deleted differs from one that is filled or emptied.
    origin = pair.old.path if pair.old else b""
    check = blake3(b"\0".join((tree, pair.path, origin, replaced))).hexdigest()[:_DIGITS]
    return f"{_file_part(tree, pair)}-{check}"


def select(
    tree: bytes, pairs: Iterable[FilePair], ids: set[str], add_blob: Callable[[bytes], bytes]
) -> Chosen:
    """Finds the changes and hunks that `ids` name among `pairs`, the changes that lead to `tree`.

    It reads only the files from which single hunks are chosen.
    """
    by_file = defaultdict(list)
    for id in ids:
        by_file[id.partition("-")[0]].append(id)
    selection = Chosen({}, set(ids))
    for pair in pairs:
        if not (named := by_file.get(_file_part(tree, pair))):
            continue
        whole_id = change_id(tree, pair)
        is_whole = whole_id in named
        selection.unknown.discard(whole_id)
        texts = pair.read_texts() if len(named) > is_whole else None
        chosen: set[Block] = set()
        for id in named if texts else ():
            assert texts is not None
            blocks = _blocks_named(id, pair.blocks or [])
            if blocks and hunk_id(tree, pair, texts[0], blocks) == id:
                selection.unknown.discard(id)
                chosen.update(blocks)
        if not (is_whole or chosen):
            continue
        state = state_of(pair.new and pair.new.entry)
        are_files = all(side and side.entry.kind in REGULAR_KINDS for side in (pair.old, pair.new))
        if not is_whole and len(chosen) < len(pair.blocks or ()) and are_files:
            assert texts is not None and pair.old is not None
            content = with_blocks(*texts, sorted(chosen))
            state = State(pair.old.entry.kind, add_blob(content), len(content))
        # Where a file and a folder replace each other, two changes have one path. The addition wins.
        if pair.old is not None:
            selection.states.setdefault(pair.old.path, None)
        if pair.new is not None:
            selection.states[pair.new.path] = state
    return selection


def _blocks_named(id: str, blocks: list[Block]) -> list[Block]:
    place = id.split("-")[2:]
    if len(place) != 2 or not all(number.isdecimal() and len(number) < 12 for number in place):
        return []
    start = bisect_left(blocks, int(place[0]), key=lambda block: block.new_start)
    return blocks[start : bisect_right(blocks, int(place[1]), key=lambda block: block.new_end)]


def with_blocks(old: Lines, new: Lines, blocks: list[Block]) -> bytes:
    pieces, position = [], 0
    for block in blocks:
        pieces += [old.text(position, block.old_start), new.text(block.new_start, block.new_end)]
        position = block.old_end
    return b"".join([*pieces, old.text(position, len(old))])


def chosen_edits(edits: list[Edit], states: dict[bytes, State | None]) -> list[Edit]:
    """The edits that bring about `states`. A folder is removed only if all its contents are chosen too."""
    above = {folder for edit in edits for folder in paths.parents(edit.path)}
    emptied = {edit.path for edit in edits if edit.path in above and is_folder(edit.old)}
    unchosen = {edit.path for edit in edits} - states.keys() - emptied
    staying = {folder for path in unchosen for folder in paths.parents(path)}
    filled = {folder for path, state in states.items() if state for folder in paths.parents(path)}
    chosen = []
    for edit in edits:
        if edit.path in states and edit.path in filled:
            # The file at this path goes, and the folder that replaces it is chosen with its contents.
            chosen.append(edit)
        elif edit.path in states:
            chosen.append(Edit(edit.path, edit.old, states[edit.path]))
        elif edit.path in emptied and edit.path not in staying:
            chosen.append(Edit(edit.path, edit.old, None))
    return chosen
