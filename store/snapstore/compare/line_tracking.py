"""Finds where a line of one text is in a later one, or that this cannot be told.

A diff will not do, since it picks one of several equally good answers. This goes by landmarks: lines that
each text has exactly once. Any other line is looked for only between the two landmarks around it.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter

_WORD = re.compile(rb"[\w\x80-\xff]")


class LineTracker:
    """Lines count from 0."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        self._old, self._new = old, new
        # Both ends of the text are landmarks too.
        self._landmarks = {-1: -1, **_landmarks(old, new), len(old): len(new)}
        self._order = list(self._landmarks)
        self._old_text, self._new_text = _joined(old), _joined(new)

    def follow(self, line: int) -> int | None:
        """None if the line was changed or removed, or if an equal line could be taken for it."""
        if (place := self._by_landmarks(line)) is None:
            return None
        if self._has_rival(line, place, -1) or self._has_rival(line, place, 1):
            return None
        lost = [step for step in (-1, 1) if _at(self._old, line + step) != _at(self._new, place + step)]
        if len(lost) != 1:
            return None if lost else place
        is_clear = line + lost[0] in self._landmarks or self._keeps_words(line, place, -lost[0])
        return place if is_clear else None

    def _has_rival(self, line: int, place: int, step: int) -> bool:
        """Whether, in either text, an equal line has more of the right neighbours in that direction."""
        was, now = line, place
        while (text := _at(self._old, was)) == _at(self._new, now):
            if text is None or self._landmarks.get(was) == now:
                return False
            was, now = was + step, now + step
        return _occurs(self._old, line, was, self._new_text) or _occurs(self._new, place, now, self._old_text)

    def _keeps_words(self, line: int, place: int, step: int) -> bool:
        """Blank lines, brackets and the end of a file follow any code, so they prove nothing."""
        while (text := _at(self._old, line := line + step)) == _at(self._new, place := place + step):
            if text is None or _WORD.search(text):
                return text is not None or step < 0
        return False

    def _by_landmarks(self, line: int) -> int | None:
        above = self._order[bisect_left(self._order, line) - 1]
        below = self._order[bisect_right(self._order, line)]
        top, bottom = self._landmarks[above], self._landmarks[below]
        # Where it would be if nothing had changed between it and either landmark.
        from_top, from_bottom = top + line - above, bottom + line - below
        if (place := self._landmarks.get(line)) is not None:
            # One that has moved must have taken another along.
            return place if top < place < bottom or place in (from_top, from_bottom) else None
        if bottom < top:
            return None
        was, now = self._old[above + 1 : below], self._new[top + 1 : bottom]
        if was == now:
            return from_top
        text, offset = self._old[line], line - above - 1
        if was.count(text) != 1 or now.count(text) != 1:
            return None
        if was[: offset + 1] == now[: offset + 1]:
            return from_top
        return from_bottom if was[offset:] == now[offset - len(was) :] else None


def _at(lines: list[bytes], at: int) -> bytes | None:
    return lines[at] if 0 <= at < len(lines) else None


def _joined(lines: list[bytes]) -> bytes:
    return b"\n".join([b"", *lines, b""])


def _occurs(lines: list[bytes], one: int, other: int, text: bytes) -> bool:
    """Whether `text` has the lines from `one` to `other`. Past an end of `lines`, it must end there too."""
    first, last = sorted((one, other))
    wanted = _joined(lines[max(first, 0) : last + 1])
    if first < 0:
        return text.startswith(wanted)
    return text.endswith(wanted) if last == len(lines) else wanted in text


def _landmarks(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """A line that has kept neither neighbour may well be a new one that reads the same, so it is none."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if line.strip() and in_old[line] == in_new[line] == 1}
    pairs = ((at, places[line]) for at, line in enumerate(old) if line in places)
    return {
        was: now
        for was, now in pairs
        if old[was - 1 : was] == new[now - 1 : now] or old[was + 1 : was + 2] == new[now + 1 : now + 2]
    }
