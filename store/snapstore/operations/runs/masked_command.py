"""A run's record outlives its sandbox, so it keeps the command without credentials."""

import re
from collections.abc import Sequence

from snapstore.operations.checkpoints.masking import masked


def masked_command(words: Sequence[str]) -> list[str]:
    """A word may be a whole script with a secret in it, or the value of the flag before it."""
    plain = [_as_one_word(word, before) for word, before in zip(words, ["", *words], strict=False)]
    together = masked(" ".join(plain)).split(" ")
    # A secret that runs to the end of the line leaves fewer words.
    versions = zip(words, plain, together, strict=False)
    return [_masked_word(word if new == old else new) for word, old, new in versions]


def _as_one_word(word: str, before: str) -> str:
    """Text with spaces or quotes gives way to a placeholder, unless it is the value in `NAME=a b`."""
    is_assignment = re.match(r"[\w.@-]+[=:]\S", word) and not re.fullmatch(r"-[a-z]*c", before)
    joined = re.sub(r"""[\s"'\\]""", ",", word)
    return joined if joined == word or is_assignment else "_"


def _masked_word(word: str) -> str:
    line = " ".join(word.split())
    return word if (hidden := masked(line)) == line else hidden
