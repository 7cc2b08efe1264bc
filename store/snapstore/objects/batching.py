"""Cuts runs of items into batches, with no loop over the items."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate


class BatchLimit:
    """A batch ends with the item that brings it to either limit."""

    def __init__(self, most_bytes: int, most_items: int = 1 << 62) -> None:
        self._most_bytes, self._most_items = most_bytes, most_items
        self.reset()

    def reset(self) -> None:
        self._bytes_left, self._items_left = self._most_bytes, self._most_items

    def cut(self, sizes: list[int]) -> Iterator[tuple[slice, bool]]:
        """Yields the part of the items that joins the present batch, and whether it ends that batch."""
        offsets, start = [0, *accumulate(sizes)], 0
        while start < len(sizes):
            last = min(len(sizes), start + self._items_left)
            end = bisect_left(offsets, offsets[start] + self._bytes_left, start, last)
            self._bytes_left -= offsets[end] - offsets[start]
            self._items_left -= end - start
            if is_full := self._bytes_left <= 0 or not self._items_left:
                self.reset()
            yield slice(start, end), is_full
            start = end
