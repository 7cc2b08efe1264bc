"""The two sides of one changed file, and what comparing their content shows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from snapstore.compare import line_diff
from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Lines
from snapstore.compare.text_diff import blocks_between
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

    def __init__(self, old: Side | None, new: Side | None, *, ignores_whitespace: bool = False) -> None:
        self.old = old
        self.new = new
        self.ignores_whitespace = ignores_whitespace
        self._compared = False
        self._blocks: list[Block] | None = None

    @property
    def path(self) -> bytes:
        side = self.new or self.old
        assert side is not None
        return side.path

    @property
    def same_content(self) -> bool:
        return self.old is not None and self.new is not None and self.old.entry.id == self.new.entry.id

    @property
    def blocks(self) -> list[Block] | None:
        """The changed line ranges. None if a side is binary, or too large to treat as text."""
        if not self._compared:
            self.read_texts()
        return self._blocks

    def read_contents(self) -> tuple[bytes, bytes] | None:
        """None if either side is binary or too large."""
        for side in (self.old, self.new):
            if side and side.entry.size > line_diff.MAX_TEXT_BYTES:
                return None
        old = content_of(self.old)
        new = old if self.same_content else content_of(self.new)
        return None if line_diff.is_binary(old) or line_diff.is_binary(new) else (old, new)

    def read_texts(self) -> tuple[Lines, Lines] | None:
        return self.texts_of(self.read_contents())

    def texts_of(self, contents: tuple[bytes, bytes] | None) -> tuple[Lines, Lines] | None:
        """Takes what `read_contents` gave, and compares the sides on the first call."""
        texts = None if contents is None else (Lines(contents[0]), Lines(contents[1]))
        if texts is not None and not self._compared:
            compared = map(_without_whitespace, texts) if self.ignores_whitespace else texts
            self._blocks = blocks_between(*compared)
        self._compared = True
        return texts


def _without_whitespace(text: Lines) -> Lines:
    missing_end = b"\n" if text.content[-1:] not in (b"", b"\n") else b""
    return Lines(text.content.translate(None, b" \t\r\f\v") + missing_end)
