"""The two sides of one changed file, and what comparing their content shows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from snapstore.compare import line_diff
from snapstore.compare.hunks import Hunk, hunks
from snapstore.compare.line_diff import Block
from snapstore.objects.trees import Kind, TreeEntry


class Side(NamedTuple):
    path: bytes
    entry: TreeEntry
    open: Callable[[bytes, TreeEntry], Iterator[bytes]]

    def stream(self) -> Iterator[bytes]:
        return iter(()) if self.entry.kind is Kind.DIRECTORY else self.open(self.path, self.entry)


def content_of(side: Side | None) -> bytes:
    return b"" if side is None else b"".join(side.stream())


class FilePair:
    """Keeps the positions of the changes but not the text, so that a long list of pairs stays small."""

    def __init__(self, old: Side | None, new: Side | None) -> None:
        self.old = old
        self.new = new

    @property
    def same_content(self) -> bool:
        return self.old is not None and self.new is not None and self.old.entry.id == self.new.entry.id

    @cached_property
    def blocks(self) -> list[Block] | None:
        """None if a side is binary, or too large to treat as text."""
        if any(side and side.entry.size > line_diff.MAX_TEXT_BYTES for side in (self.old, self.new)):
            return None
        old = content_of(self.old)
        new = old if self.same_content else content_of(self.new)
        if line_diff.is_binary(old) or line_diff.is_binary(new):
            return None
        if self.same_content:
            return []
        return line_diff.changed_blocks(line_diff.split_lines(old), line_diff.split_lines(new))

    def hunks(self, context: int) -> Iterator[Hunk]:
        if self.blocks:
            old, new = (line_diff.split_lines(content_of(side)) for side in (self.old, self.new))
            yield from hunks(old, new, self.blocks, context)
