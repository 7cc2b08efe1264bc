"""A text, addressed by line. Only a small part of it is ever split, so millions of lines cost little."""

from bisect import bisect_right

_CHUNK_BYTES = 256 << 10


def split_lines(content: bytes) -> list[bytes]:
    """Splits after each LF and nowhere else. The lines keep their ends."""
    if b"\r" not in content:
        return content.splitlines(keepends=True)
    *ended, rest = content.split(b"\n")
    return [line + b"\n" for line in ended] + ([rest] if rest else [])


class Excerpt(list[bytes]):
    """A few lines, already split, that can stand in for `Lines` when a hunk is written."""

    def text(self, start: int, end: int) -> bytes:
        return b"".join(self[start:end])


class Lines:
    """Lines count from 0, and a range does not include its end."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        # Where each chunk of whole lines starts, in bytes and in lines. The last items are the totals.
        self._offsets, self._numbers = [0], [0]
        while (start := self._offsets[-1]) < len(content):
            end = content.find(b"\n", start + _CHUNK_BYTES) + 1 or len(content)
            self._offsets.append(end)
            self._numbers.append(self._numbers[-1] + content.count(b"\n", start, end - 1) + 1)
        self._last_split: tuple[int, list[bytes]] = (-1, [])

    def __len__(self) -> int:
        return self._numbers[-1]

    def offset(self, line: int) -> int:
        index = bisect_right(self._numbers, line) - 1
        skipped = line - self._numbers[index]
        return self._offsets[index] + (sum(map(len, self._split(index)[:skipped])) if skipped else 0)

    def line_at(self, offset: int) -> int:
        index = bisect_right(self._offsets, offset) - 1
        return self._numbers[index] + self.content.count(b"\n", self._offsets[index], offset)

    def divide_at(self, offset: int) -> int:
        """Starts a chunk at `offset`, so that reading one side never splits the other. Returns its line."""
        index, line = bisect_right(self._offsets, offset), self.line_at(offset)
        if self._offsets[index - 1] != offset:
            self._offsets.insert(index, offset)
            self._numbers.insert(index, line)
            self._last_split = (-1, [])
        return line

    def between(self, start: int, end: int) -> list[bytes]:
        within_one_chunk = self._within_one_chunk(start, end)
        return split_lines(self.text(start, end)) if within_one_chunk is None else within_one_chunk

    def text(self, start: int, end: int) -> bytes:
        if (lines := self._within_one_chunk(start, end)) is not None:
            return b"".join(lines)
        return self.content[self.offset(start) : self.offset(end)]

    def _within_one_chunk(self, start: int, end: int) -> list[bytes] | None:
        if start >= end:
            return []
        index = bisect_right(self._numbers, start) - 1
        first = self._numbers[index]
        return self._split(index)[start - first : end - first] if end <= self._numbers[index + 1] else None

    def _split(self, index: int) -> list[bytes]:
        cached_index, lines = self._last_split
        if cached_index != index:
            lines = split_lines(self.content[self._offsets[index] : self._offsets[index + 1]])
            self._last_split = index, lines
        return lines
