"""Writes changes in Git's patch format."""

import base64
import hashlib
import zlib
from collections.abc import Iterator

from snapstore.compare import hunks
from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.line_diff import Block
from snapstore.compare.lines import Excerpt, Lines
from snapstore.compare.text_diff import excerpt
from snapstore.objects.trees import Kind

_MODES = {Kind.FILE: b"100644", Kind.EXECUTABLE: b"100755", Kind.SYMLINK: b"120000"}
_PLAIN_BYTES = bytes(range(32, 127)).translate(None, b'"\\')
_IN_QUOTES = {byte: b"%c" % byte if byte in _PLAIN_BYTES else b"\\%03o" % byte for byte in range(256)}
_IN_QUOTES |= {byte: b"\\%c" % name for byte, name in zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True)}
_GIT_HASHES = {"sha1": hashlib.sha1, "sha256": hashlib.sha256}
_BINARY_LINE_BYTES = 52
_LENGTH_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def file_patch(pair: FilePair, context: int, prefix: bytes, git_hash: str) -> Iterator[bytes]:
    """Yields nothing for a folder, which the format cannot express.

    `prefix` is empty or ends in `/`. `git_hash` is the repository's object format, `sha1` or `sha256`.
    """
    old, new = pair.old, pair.new
    kinds = [side.entry.kind for side in (old, new) if side]
    if Kind.DIRECTORY in kinds:
        return
    if old and new and kinds.count(Kind.SYMLINK) == 1:
        yield from file_patch(FilePair(old, None), context, prefix, git_hash)
        yield from file_patch(FilePair(None, new), context, prefix, git_hash)
        return
    paths = [prefix + side.path for side in (old, new) if side]
    old_label, new_label = _quoted(b"a/" + paths[0]), _quoted(b"b/" + paths[-1])
    yield b"diff --git %s %s\n" % (old_label, new_label)
    if not (old and new):
        yield b"%s file mode %s\n" % (b"new" if new else b"deleted", _MODES[kinds[0]])
    elif kinds[0] is not kinds[1]:
        yield b"old mode %s\nnew mode %s\n" % (_MODES[kinds[0]], _MODES[kinds[1]])
    if paths[0] != paths[-1]:
        yield b"rename from %s\nrename to %s\n" % (_quoted(paths[0]), _quoted(paths[1]))
    if pair.same_content:
        return
    mode = b" " + _MODES[kinds[0]] if old and new and kinds[0] is kinds[1] else b""
    contents = pair.read_contents()
    old_text, new_text = contents or (None, None)
    yield b"index %s..%s%s\n" % (_git_id(old, old_text, git_hash), _git_id(new, new_text, git_hash), mode)
    if contents is None:
        yield b"GIT binary patch\n"
        yield from _binary_literal(new)
        yield from _binary_literal(old)
        return
    found = None if pair.ignores_whitespace else excerpt(*contents, context)
    lines_before, old_lines, new_lines, blocks = found or _whole_texts(pair, contents)
    if blocks:
        yield _name_line(b"---", old_label if old else b"/dev/null")
        yield _name_line(b"+++", new_label if new else b"/dev/null")
        for group in hunks.groups(blocks, context):
            yield _hunk_text(old_lines, new_lines, group, context, lines_before)


def _whole_texts(pair: FilePair, contents: tuple[bytes, bytes]) -> tuple[int, Lines, Lines, list[Block]]:
    texts = pair.texts_of(contents)
    assert texts is not None
    return 0, *texts, pair.blocks or []


def _name_line(marker: bytes, label: bytes) -> bytes:
    # The tab tells `patch` where a name with spaces ends.
    return b"%s %s%s\n" % (marker, label, b"\t" if b" " in label else b"")


def _quoted(path: bytes) -> bytes:
    # Unquoted, a folder whose name ends in a space makes Git misread the header.
    if not path.translate(None, _PLAIN_BYTES) and b" /" not in path:
        return path
    return b'"' + b"".join(_IN_QUOTES[byte] for byte in path) + b'"'


def _git_id(side: Side | None, text: bytes | None, git_hash: str) -> bytes:
    """Git insists on its own id of both sides before it applies a binary patch."""
    digest = _GIT_HASHES[git_hash](usedforsecurity=False)
    if side is None:
        return b"00" * digest.digest_size
    digest.update(b"blob %d\0" % side.entry.size)
    for piece in side.stream() if text is None else [text]:
        digest.update(piece)
    return digest.hexdigest().encode()


def _hunk_text(
    old: Lines | Excerpt, new: Lines | Excerpt, group: list[Block], context: int, lines_before: int
) -> bytes:
    whole = hunks.extent(old, group, context)
    old_start, old_count, new_start, new_count = hunks.header(whole)
    ranges = _range(lines_before + old_start, old_count), _range(lines_before + new_start, new_count)
    parts = [b"@@ -%s +%s @@\n" % ranges]
    position = whole.old_start
    for block in group:
        parts += _marked(b" ", old.text(position, block.old_start))
        parts += _marked(b"-", old.text(block.old_start, block.old_end))
        parts += _marked(b"+", new.text(block.new_start, block.new_end))
        position = block.old_end
    return b"".join([*parts, *_marked(b" ", old.text(position, whole.old_end))])


def _marked(mark: bytes, lines: bytes) -> tuple[bytes, ...]:
    if not lines:
        return ()
    end = b"\n" if lines.endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return mark, lines.removesuffix(b"\n").replace(b"\n", b"\n" + mark), end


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
