"""A command's recorded output, made harmless for a terminal."""

import codecs
import re
from collections.abc import Iterable, Iterator

from snapstore_cli.output import text

_COLOUR_OR_ERASURE = re.compile(r"\x1b\[[0-9;:]{0,60}[mK]")
_UNFINISHED = re.compile(r"(\x1b(\[[0-9;:]{0,60})?|\r)\Z")


def harmless(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Colours are dropped, a line that would be overwritten stays, and any other control is spelled out."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("surrogateescape"), ""
    for piece in pieces:
        chars = held + decoder.decode(piece)
        end = found.start() if (found := _UNFINISHED.search(chars)) else len(chars)
        held = chars[end:]
        yield _shown(chars[:end])
    yield _shown(held + decoder.decode(b"", final=True))


def _shown(chars: str) -> bytes:
    lines = re.split(r"\r*\n|\r", _COLOUR_OR_ERASURE.sub("", chars))
    return "\n".join(text.safe_line(line.encode(errors="surrogateescape")) for line in lines).encode()
