"""The two sides of one changed file, and what comparing their content shows."""

from collections.abc import Callable, Iterator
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


class Text(NamedTuple):
    content: bytes
    lines: list[bytes]


class FilePair:
    """Keeps the positions of the changes but not the text, so that a long list of pairs stays small."""

    def __init__(self, old: Side | None, new: Side | None) -> None:
        self.old = old
        self.new = new
        self._compared = False
        self._blocks: list[Block] | None = None

    @property
    def same_content(self) -> bool:
        return self.old is not None and self.new is not None and self.old.entry.id == self.new.entry.id

    @property
    def blocks(self) -> list[Block] | None:
        """None if a side is binary, or too large to treat as text."""
        if not self._compared:
            self.read_texts()
        return self._blocks

    def read_texts(self) -> tuple[Text, Text] | None:
        """Reads both sides, and compares them if that has not been done. None where `blocks` is."""
        texts = None
        if not any(side and side.entry.size > line_diff.MAX_TEXT_BYTES for side in (self.old, self.new)):
            old = content_of(self.old)
            new = old if self.same_content else content_of(self.new)
            if not (line_diff.is_binary(old) or line_diff.is_binary(new)):
                texts = Text(old, line_diff.split_lines(old)), Text(new, line_diff.split_lines(new))
        if texts is not None and not self._compared:
            self._blocks = line_diff.changed_blocks(texts[0].lines, texts[1].lines)
        self._compared = True
        return texts

    def hunks(self, context: int, texts: tuple[Text, Text] | None = None) -> Iterator[Hunk]:
        texts = texts or self.read_texts()
        if texts is not None and self._blocks:
            yield from hunks(texts[0].lines, texts[1].lines, self._blocks, context)
