"""The names of our own temporary files in the user's folders. No scan lists or records them."""

import os
import re

PREFIX = b".snap-"

# A write's staged and displaced files, an export that is not yet whole, and a trial of letter case.
# The marker of an exact tree is reserved in the same way.
_PATTERN = (
    rb"(?s)\.snap-(?:[0-9a-f]{8}-[0-9a-f]{16}\.(?:new|old)|[0-9a-f]{12}\.part|probe-[0-9a-f]{8}.+"
    rb"|exact-7c1f04d9)"
)


def is_temporary(name: bytes) -> bool:
    return name.startswith(PREFIX) and re.fullmatch(_PATTERN, name) is not None


def probe_prefix() -> bytes:
    return PREFIX + b"probe-" + os.urandom(4).hex().encode()
