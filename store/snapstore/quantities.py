"""Lengths of time and sizes as people type them."""

import re
from contextlib import suppress
from datetime import timedelta

from snapstore.errors import InputError

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_duration(text: str, *, needs_unit: bool = False) -> timedelta:
    """Reads `500ms`, `90s`, `5m`, `12h`, `30d` or `2w`. A bare number counts seconds.

    With `needs_unit`, only 0 may be bare. That is for an age at which things are deleted: 30 may mean days.
    """
    parsed = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|[smhdw]?)", text.strip().lower())
    with suppress(OverflowError):
        if parsed is not None and (parsed[2] or not needs_unit or not float(parsed[1])):
            return timedelta(seconds=float(parsed[1]) * _SECONDS[parsed[2]])
    message = f"'{text}' is not a length of time such as 90s, 5m, 12h or 30d"
    raise InputError("usage", message, "give a number and one of the units ms, s, m, h, d and w")


def parse_size(text: str) -> int:
    """Reads `500M`, `1.5GiB` or `2g`, in units of 1,024. A bare number counts bytes."""
    parsed = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if parsed is None:
        message = f"'{text}' is not a size such as 500M or 5G"
        raise InputError("usage", message, "give a number and one of the units K, M, G and T")
    return int(float(parsed[1]) * (1 << 10 * " kmgt".index(parsed[2] or " ")))
