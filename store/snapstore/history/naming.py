"""Checks on the names and the text that users attach to history."""

import re
from collections.abc import Mapping

from snapstore.errors import InputError, limit_passed

SHORTEST_ID_PREFIX = 8
_LONGEST_NAME_BYTES = 200
_LONGEST_TEXT_BYTES = 1 << 20


def looks_like_id(word: str) -> bool:
    return len(word) >= SHORTEST_ID_PREFIX and re.fullmatch("[0-9a-fA-F]+", word) is not None


def name_problem(name: str, *, in_namespace: bool = False) -> str | None:
    """A namespace and its tags are never mistaken for paths, so they may have a `/` or be hex."""
    if not name or name in (".", ".."):
        return "it is empty or only dots"
    if not name.isprintable():
        return "it holds a character that cannot be printed"
    if set(name) & set("@:" if in_namespace else "@:/") or name.startswith("-"):
        return (
            f"a name must not contain `@`{' or `:`' if in_namespace else ', `:` or `/`'}, or begin with `-`"
        )
    if {"", ".", ".."} & set(name.split("/")):
        return "a part of it is empty or only dots"
    if looks_like_id(name) and not in_namespace:
        return "it looks like a tree id"
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        return f"it is longer than {_LONGEST_NAME_BYTES} bytes"
    return None


def check_name(name: str, what: str, *, in_namespace: bool = False) -> None:
    if problem := name_problem(name, in_namespace=in_namespace):
        message = f"'{name[:80]}' cannot name a {what}: {problem}"
        raise InputError("bad_name", message, "choose a name such as `before-refactor`")


def check_text(text: str, what: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InputError("bad_text", f"the {what} is not valid UTF-8", "give it as UTF-8 text") from None
    if size > _LONGEST_TEXT_BYTES:
        raise limit_passed(f"the {what} is longer than the limit of 1 MiB", "shorten it")


def check_labels(labels: Mapping[str, str] | None) -> None:
    for key, value in (labels or {}).items():
        if not (isinstance(key, str) and isinstance(value, str) and key):
            message = f"the label {key!r}={value!r} needs a non-empty string as key and a string as value"
            raise InputError("bad_text", message, "write a label as KEY=VALUE")
        check_text(key + value, "label")


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str] | None) -> bool:
    return (wanted or {}).items() <= labels.items()
