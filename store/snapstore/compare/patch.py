"""Writes changes in Git's patch format."""

import base64
import hashlib
import zlib
from collections.abc import Iterator

from snapstore.compare.file_pair import FilePair, Side, Text
from snapstore.compare.hunks import Hunk
from snapstore.objects.trees import Kind

_MODES = {Kind.FILE: b"100644", Kind.EXECUTABLE: b"100755", Kind.SYMLINK: b"120000"}
_MARKS = {"context": b" ", "removed": b"-", "added": b"+"}
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))
_PLAIN_BYTES = bytes(set(range(32, 127)) - _ESCAPES.keys())
_BINARY_LINE_BYTES = 52
_LENGTH_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def file_patch(pair: FilePair, context: int, prefix: bytes) -> Iterator[bytes]:
    """`prefix` is empty or ends in `/`. The format cannot express a folder, so one yields nothing."""
    old, new = pair.old, pair.new
    kinds = [side.entry.kind for side in (old, new) if side]
    if Kind.DIRECTORY in kinds:
        return
    if old and new and kinds.count(Kind.SYMLINK) == 1:
        yield from file_patch(FilePair(old, None), context, prefix)
        yield from file_patch(FilePair(None, new), context, prefix)
        return
    paths = [prefix + side.path for side in (old, new) if side]
    old_label, new_label = _quoted(b"a/" + paths[0]), _quoted(b"b/" + paths[-1])
    yield b"diff --git %s %s\n" % (old_label, new_label)
    yield from _mode_lines(old, new)
    if paths[0] != paths[-1]:
        yield b"rename from %s\nrename to %s\n" % (_quoted(paths[0]), _quoted(paths[1]))
    if pair.same_content:
        return
    mode = b" " + _MODES[kinds[0]] if old and new and kinds[0] is kinds[1] else b""
    texts = pair.read_texts()
    old_text, new_text = texts or (None, None)
    yield b"index %s..%s%s\n" % (_git_id(old, old_text), _git_id(new, new_text), mode)
    if texts is None:
        yield b"GIT binary patch\n"
        yield from _binary_literal(new)
        yield from _binary_literal(old)
    elif pair.blocks:
        yield _name_line(b"---", old_label if old else b"/dev/null")
        yield _name_line(b"+++", new_label if new else b"/dev/null")
        yield from map(_hunk_text, pair.hunks(context, texts))


def _mode_lines(old: Side | None, new: Side | None) -> Iterator[bytes]:
    if old and new:
        if old.entry.kind is not new.entry.kind:
            yield b"old mode %s\nnew mode %s\n" % (_MODES[old.entry.kind], _MODES[new.entry.kind])
    elif new:
        yield b"new file mode %s\n" % _MODES[new.entry.kind]
    elif old:
        yield b"deleted file mode %s\n" % _MODES[old.entry.kind]


def _name_line(marker: bytes, label: bytes) -> bytes:
    # The tab tells `patch` where a name with spaces ends.
    return b"%s %s%s\n" % (marker, label, b"\t" if b" " in label else b"")


def _quoted(path: bytes) -> bytes:
    # Unquoted, a folder whose name ends in a space makes Git misread the header.
    if not path.translate(None, _PLAIN_BYTES) and b" /" not in path:
        return path
    return b'"' + b"".join(map(_escaped, path)) + b'"'


def _escaped(byte: int) -> bytes:
    if byte in _ESCAPES:
        return b"\\%c" % _ESCAPES[byte]
    return b"%c" % byte if 32 <= byte < 127 else b"\\%03o" % byte


def _git_id(side: Side | None, text: Text | None) -> bytes:
    """Git insists on its own id of both sides before it applies a binary patch."""
    if side is None:
        return b"0" * 40
    digest = hashlib.sha1(b"blob %d\0" % side.entry.size, usedforsecurity=False)
    for piece in side.stream() if text is None else [text.content]:
        digest.update(piece)
    return digest.hexdigest().encode()


def _hunk_text(hunk: Hunk) -> bytes:
    old_range, new_range = _range(hunk.old_start, hunk.old_lines), _range(hunk.new_start, hunk.new_lines)
    parts = [b"@@ -%s +%s @@\n" % (old_range, new_range)]
    for line in hunk.lines:
        parts.append(_MARKS[line.status] + line.text)
        if not line.text.endswith(b"\n"):
            parts.append(b"\n\\ No newline at end of file\n")
    return b"".join(parts)


def _range(start: int, count: int) -> bytes:
    return b"%d" % start if count == 1 else b"%d,%d" % (start, count)


def _binary_literal(side: Side | None) -> Iterator[bytes]:
    yield b"literal %d\n" % (side.entry.size if side else 0)
    compressor = zlib.compressobj(1)
    pending = b""
    for piece in side.stream() if side else ():
        pending += compressor.compress(piece)
        whole_lines = len(pending) - len(pending) % _BINARY_LINE_BYTES
        yield _base85_lines(pending[:whole_lines])
        pending = pending[whole_lines:]
    yield _base85_lines(pending + compressor.flush()) + b"\n"


def _base85_lines(data: bytes) -> bytes:
    rows = (data[start : start + _BINARY_LINE_BYTES] for start in range(0, len(data), _BINARY_LINE_BYTES))
    return b"".join(b"%c%s\n" % (_LENGTH_LETTERS[len(row) - 1], base64.b85encode(row, True)) for row in rows)
