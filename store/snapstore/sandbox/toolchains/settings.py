"""Copies of tools' settings files that hold only the listed keys, and so no credential."""

import json
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from snapstore.errors import InputError
from snapstore.folder.ignore.rule_files import read_outside_file

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/\"<>]*@|(?<=[\w/])\?\w+=[^\s,|\"'<>]*")
_SECRET_KEY = re.compile("passw|token|secret|credential|auth|key", re.IGNORECASE)
_COMMENT = r"(?ms)<!--.*?(-->|\Z)|^[ \t]*#[^\n]*"
_SECRET_IN_COMMENT = r"(?im)^[ \t]*#.*(passw|token|secret|auth(?!or))\w*[ \t]*[:=][ \t]*\S"
_LINE = re.compile(r"""([^\s=#;]+?)(?:\s*=\s*|:\s+|\s+)(["']?)(.*)\2\s*""")


class Filtered(NamedTuple):
    text: str
    """Empty if no key is left."""
    values: dict[str, str]
    """Of all the keys that have a text, including those that were left out. Nested keys are dotted."""


def without_login(text: str) -> str:
    return _LOGIN_IN_URL.sub("", text)


def may_hold_secret(path: str) -> bool:
    """conda puts a token into a URL, after `/t/`."""
    try:
        whole = read_text(path)
    except InputError:
        return True
    is_named = _SECRET_KEY.search(re.sub(_COMMENT, "", whole)) or re.search(_SECRET_IN_COMMENT, whole)
    return bool(is_named or _LOGIN_IN_URL.search(whole) or "/t/" in whole)


def is_among(key: str, patterns: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())


def read_text(path: str) -> str:
    return read_outside_file(os.fsencode(path)).decode("utf-8-sig", "replace")


def filtered(path: str, keeps: Callable[[str], bool]) -> Filtered:
    if not (text := read_text(path)):
        return Filtered("", {})
    parse = {".toml": _toml, ".xml": _xml}.get(os.path.splitext(path)[1], _lines)
    try:
        text, values = parse(text, keeps)
    except (ValueError, SyntaxError, RecursionError) as error:
        message = f"cannot read {path}, whose settings the run's tools need: {error}"
        raise InputError("usage", message, "correct that file") from None
    return Filtered(without_login(text), values)


def _lines(text: str, keeps: Callable[[str], bool]) -> Filtered:
    """`key=value`, `key value`, or the top level of YAML."""
    found = [line for line in map(_LINE.fullmatch, text.splitlines()) if line]
    kept = "".join(line[0] + "\n" for line in found if keeps(line[1]))
    return Filtered(kept, {line[1]: line[3].strip() for line in found})


def _toml(text: str, keeps: Callable[[str], bool]) -> Filtered:
    import tomllib

    entries = list(_leaves(tomllib.loads(text), ()))
    kept = (
        f"{'.'.join(map(_inline, key))} = {_inline(value)}\n"
        for key, value in entries
        if keeps(".".join(key)) and not _is_login(key, value)
    )
    return Filtered("".join(kept), {".".join(key): value for key, value in entries if isinstance(value, str)})


def _is_login(key: tuple[str, ...], value: object) -> bool:
    """As in Cargo's aliases, or in the options of one of mise's tools, whose own name may be anything."""
    return "--token" in str(value) or any(map(_SECRET_KEY.search, key[2:]))


def _leaves(value: object, key: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    if not isinstance(value, dict):
        yield key, value
        return
    for name, inner in value.items():
        yield from _leaves(inner, (*key, name))


def _inline(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_inline(key)} = {_inline(value[key])}" for key in value if not _SECRET_KEY.search(key))
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")


def _xml(text: str, keeps: Callable[[str], bool]) -> Filtered:
    from xml.etree import ElementTree

    values = {}

    def prune(element: "Element", key: str) -> bool:
        element.tag, element.tail = element.tag.rpartition("}")[2], None
        element.attrib.clear()
        key += element.tag
        if len(element) == 0:
            values[key.partition(".")[2]] = (element.text or "").strip()
            return keeps(key.partition(".")[2])
        element.text = None
        element[:] = [child for child in element if prune(child, key + ".")]
        return len(element) > 0

    root = ElementTree.fromstring(text.lstrip())
    return Filtered(ElementTree.tostring(root, "unicode") if prune(root, "") else "", values)
