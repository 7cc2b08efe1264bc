"""Translates Git's wildcards into regular expressions that cannot backtrack exponentially.

Between two stars, the leftmost match of the fixed text is always as good as any other. So each such
match goes in an atomic group, and only the last star of a name, and the last `**` of a path, backtrack.
"""

import re

_STAR = b"*"
_SLASH = b"/"
_ANY_FOLDERS = rb"(?:[^/]*+/)*"

# The module `string` has these too, but importing it compiles a pattern.
_DIGITS, _LOWER = "0123456789", "abcdefghijklmnopqrstuvwxyz"
_CLASSES = {
    b"alnum": _LOWER + _LOWER.upper() + _DIGITS,
    b"alpha": _LOWER + _LOWER.upper(),
    b"blank": " \t",
    b"cntrl": "".join(map(chr, [*range(32), 127])),
    b"digit": _DIGITS,
    b"graph": "".join(map(chr, range(33, 127))),
    b"lower": _LOWER,
    b"print": "".join(map(chr, range(32, 127))),
    b"punct": "".join(char for char in map(chr, range(33, 127)) if not char.isalnum()),
    b"space": " \t\n\r",
    b"upper": _LOWER.upper(),
    b"xdigit": _DIGITS + "abcdefABCDEF",
}


class _NeverMatches(Exception):
    """Git lets a malformed pattern match nothing."""


def translate(glob: bytes, *, ignore_case: bool = False) -> bytes | None:
    """A regular expression for `fullmatch` with DOTALL, or None if nothing can match `glob`.

    With `ignore_case`, it is meant for text in lower case. As in Git, a capital letter that is escaped,
    or listed singly in brackets, then matches nothing.
    """
    try:
        segments = _segments(glob, ignore_case)
    except _NeverMatches:
        return None
    groups = [b""]
    for segment in segments[:-1]:
        if _is_double_star(segment):
            groups.append(b"")
        else:
            groups[-1] += _translate_segment(segment) + _SLASH
    if _is_double_star(segments[-1]):
        groups.append(rb"[^/]+")
    else:
        groups[-1] += _translate_segment(segments[-1])
    return _join_groups(groups, _ANY_FOLDERS)


def needed_text(glob: bytes, *, ignore_case: bool = False) -> bytes:
    """Text that `/NAME/` holds for the last name of every path that `glob` matches. It may be empty."""
    runs = [b"/"]
    for token in (*_segments(glob, ignore_case)[-1], b"/"):
        # A token for one fixed byte is that byte, perhaps after a backslash.
        if token != _STAR and len(token) <= 2:
            runs[-1] += token[-1:]
        else:
            runs.append(b"")
    return max(runs, key=len)


def _is_double_star(segment: list[bytes]) -> bool:
    return len(segment) > 1 and all(token == _STAR for token in segment)


def _translate_segment(tokens: list[bytes]) -> bytes:
    groups: list[list[bytes]] = [[]]
    for token in tokens:
        if token == _STAR:
            groups.append([])
        else:
            groups[-1].append(token)
    return _join_groups([b"".join(group) for group in groups], rb"[^/]*")


def _join_groups(groups: list[bytes], gap: bytes) -> bytes:
    if len(groups) == 1:
        return groups[0]
    first, *middle, last = groups
    return first + b"".join(b"(?>" + gap + b"?" + group + b")" for group in middle if group) + gap + last


def _segments(glob: bytes, ignore_case: bool) -> list[list[bytes]]:
    """For each name in the glob, its tokens: a star, or an expression for exactly one byte."""
    segments: list[list[bytes]] = [[]]
    position = 0
    while position < len(glob):
        char = glob[position : position + 1]
        position += 1
        if char == b"\\":
            char = _byte_at(glob, position)
            position += 1
            token = re.escape(char)
            # Before an escaped slash, `**` stands for one folder or more instead of none or more.
            if char == _SLASH and _is_double_star(segments[-1]):
                segments.insert(-1, [_STAR])
        elif char == b"[":
            token, position = _bracket(glob, position, ignore_case)
        elif char == b"?":
            token = rb"[^/]"
        else:
            token = _STAR if char == _STAR else re.escape(char.lower() if ignore_case else char)
        if char == _SLASH:
            segments.append([])
        else:
            segments[-1].append(token)
    return segments


def _byte_at(glob: bytes, position: int) -> bytes:
    if position >= len(glob):
        raise _NeverMatches
    return glob[position : position + 1]


def _bracket(glob: bytes, position: int, ignore_case: bool) -> tuple[bytes, int]:
    """Reads a set from just after its `[`. Returns its expression and the position after its `]`."""
    negated = _byte_at(glob, position) in b"!^"
    first = position = position + negated
    members: set[int] = set()
    in_ranges = bytearray()
    range_start: int | None = None
    while (char := _byte_at(glob, position)) != b"]" or position == first:
        position += 1
        if char == b"-" and range_start is not None and _byte_at(glob, position) != b"]":
            position += _byte_at(glob, position) == b"\\"
            in_ranges.extend(range(range_start, _byte_at(glob, position)[0] + 1))
            position += 1
            range_start = None
        elif char == b"[" and (named := _named_class(glob, position)):
            in_ranges.extend(named[0])
            position = named[1]
            range_start = None
        else:
            if char == b"\\":
                char = _byte_at(glob, position)
                position += 1
            members.add(char[0])
            range_start = char[0]
    members.update(in_ranges.lower() if ignore_case else in_ranges)
    if negated:
        listed = re.escape(bytes(sorted(members | {_SLASH[0]})))
        return b"[^" + listed + b"]", position + 1
    members.discard(_SLASH[0])
    if not members:
        raise _NeverMatches
    return b"[" + re.escape(bytes(sorted(members))) + b"]", position + 1


def _named_class(glob: bytes, position: int) -> tuple[bytes, int] | None:
    """Reads `:alpha:]` and the like from just after its `[`; None if that `[` is an ordinary member."""
    if _byte_at(glob, position) != b":":
        return None
    end = glob.find(b"]", position + 1)
    if end < 0:
        raise _NeverMatches
    if end == position + 1 or glob[end - 1 : end] != b":":
        return None
    members = _CLASSES.get(glob[position + 1 : end - 1])
    if members is None:
        raise _NeverMatches
    return members.encode(), end + 1
