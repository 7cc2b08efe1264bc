"""Random edits of texts in which each line has an identity, as an oracle for where a comment belongs."""

from itertools import count
from typing import NamedTuple

COMMON = ["", "}", "    return None", "    pass", "else:", "    i += 1"]


class Line(NamedTuple):
    identity: int
    text: str


class Editor:
    """Unless it is `free`, it never both removes and writes lines of one text.

    That could give the very files that leaving the line alone gives, and then nothing could tell.
    """

    def __init__(self, rng, *, free=False):
        self.rng, self.free, self.numbers = rng, free, count()
        self.equal_share = rng.choice([0.3, 0.6, 0.9])
        self.removed, self.written = set(), set()

    def lines(self, length):
        def text(number):
            return self.rng.choice(COMMON) if self.rng.random() < self.equal_share else f"line {number}"

        return [Line(number := next(self.numbers), text(number)) for _ in range(length)]

    def edited(self, lines):
        """One insertion, copy, deletion or replacement."""
        rng = self.rng
        start, source = rng.randint(0, len(lines)), rng.randint(0, len(lines))
        cut = lines[start : start + rng.choice([0, 0, 1, 2, 5])]
        kept = [line for line in cut if line.text in self.written and not self.free]
        self.removed.update(line.text for line in cut if line not in kept)
        copy = [Line(next(self.numbers), line.text) for line in lines[source : source + rng.randint(1, 6)]]
        new = rng.choice([[], copy, self.lines(1), self.lines(4)])
        new = [line for line in new if self.free or line.text not in self.removed]
        self.written.update(line.text for line in new)
        return [*lines[:start], *kept, *new, *lines[start + len(cut) :]]


def content(lines):
    return "".join(f"{line.text}\n" for line in lines)
