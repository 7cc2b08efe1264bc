"""Reads the JSON and TOML files that people type, and checks them against msgspec structs."""

import codecs
import io
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from snapstore.errors import InputError, limit_passed, os_errors
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable

T = TypeVar("T")

MAX_FILE_BYTES = 16 << 20
MAX_KEY_PARTS = 32

# An unclosed string or comment runs to the end, so that it is not searched for again from each character.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(_STRING + r"|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|(,)(?=\s*+[\]}])", re.DOTALL)
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_KEY_PARTS}}}"
_SHOWN_AROUND = 60
# Curly quotes, special spaces and invisible characters, which word processors and web pages put in.
_LOOKALIKE = "[\u2018-\u201f\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff]"
_WANTED: dict[type, tuple[Any, str]] = {
    inspect.BoolType: (bool, "true or false"),
    inspect.StrType: (str, "text in quotes"),
    inspect.LiteralType: (str, "text in quotes"),
    inspect.ListType: (list, "a list"),
    inspect.DictType: (dict, "a table of names and values"),
    inspect.StructType: (dict, "a table of names and values"),
}


def checked_by(check: Callable[[str], str]) -> msgspec.Meta:
    """Annotates text that `check` brings to its usual spelling, or refuses with a ValueError."""
    return msgspec.Meta(extra={"check": check})


def read_bytes(path: str) -> bytes | None:
    """None if there is no such file."""
    with os_errors("cannot read", path):
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                message = f"{path} is a link that leads nowhere"
                raise InputError("bad_file", message, "correct the link, or remove it") from None
            return None
        try:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode):
                raise InputError("bad_file", f"{path} is not a regular file", "replace it with one")
            if found.st_size > MAX_FILE_BYTES:
                message = f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
                raise limit_passed(message, "shorten that file")
            with open(fd, "rb", closefd=False) as file:
                return file.read()
        finally:
            os.close(fd)


def parse(content: bytes, path: str, *, toml: bool) -> object:
    """None for JSON that holds nothing but white space and comments."""
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
        return _parse_toml(text, path) if toml else _parse_json(text)
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        message = f"{path} is not valid {error.encoding.upper()}, at line {number}"
        raise InputError("bad_file", message, "save that file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        message = f"{path} is not valid {'TOML' if toml else 'JSON'}: {printable(str(error))}"
        hint = "correct that file" if toml else "correct that file; only one named *.toml is read as TOML"
        raise InputError("bad_file", message + _line_of(error), hint) from None


def _line_of(error: Any) -> str:
    """The syntax errors of both parsers have the same attributes."""
    import unicodedata

    if not hasattr(error, "lineno"):
        return ""
    line, column = error.doc.split("\n")[error.lineno - 1], error.colno - 1
    shown = line[max(0, column - _SHOWN_AROUND) : column + _SHOWN_AROUND].strip(" \t")
    found = re.search(_LOOKALIKE, shown)
    remark = f" (this line has a {unicodedata.name(found[0]).lower()})" if found else ""
    return shown and f": {printable(shown)}{remark}"


def _parse_toml(text: str, path: str) -> object:
    import tomli

    # The parser's time and memory grow with the square of a key's parts.
    if re.search(_DEEP_KEY, text):
        message = f"{path} has a key with more than the limit of {MAX_KEY_PARTS} parts"
        raise limit_passed(message, "shorten it")
    return tomli.loads(text)


def _parse_json(text: str) -> object:
    def blanked(match: re.Match[str]) -> str:
        # Spaces in its place keep the line and the column of an error right.
        return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]

    text = _TRAILING_COMMA.sub(blanked, _COMMENT.sub(blanked, text))
    return json.loads(text, object_pairs_hook=_without_repeats) if text.strip() else None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key} is given twice")
        table[key] = value
    return table


def nearest(word: str, choices: Iterable[str]) -> str:
    """A hint for a word that is not among `choices`."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(printable(word).lower(), by_lower, n=1, cutoff=0.5)
    return printable(
        f"did you mean {by_lower[close[0]]}?" if close else f"choose from {', '.join(by_lower.values())}"
    )


class Decoder(NamedTuple):
    """Unlike msgspec alone, it ignores letter case, and its errors name the whole key and the nearest one."""

    source: str
    notices: list[Notice] | None = None
    """If given, an unknown key is noted here instead of refused."""
    kind: str = "bad_file"
    flags: Mapping[str, str] = {}
    """By key."""

    def decode(self, document: object, struct: type[T]) -> T:
        decoded: T = self._value(document, inspect.type_info(struct), "")
        return decoded

    def _error(self, key: str, problem: str, hint: str = "correct that value") -> InputError:
        return InputError(self.kind, f"{self.source}: {printable(key) or 'the content'} {problem}", hint)

    def _value(self, value: Any, wanted: inspect.Type, key: str) -> Any:
        if isinstance(wanted, inspect.UnionType):
            return None if value is None else self._value(value, wanted.types[0], key)
        if isinstance(wanted, inspect.Metadata):
            try:
                return (wanted.extra or {})["check"](self._value(value, wanted.type, key))
            except ValueError as error:
                raise self._error(key, f"cannot be '{printable(value)}'", str(error)) from None
        python_type, description = _WANTED.get(type(wanted), (object, ""))
        if not isinstance(value, python_type):
            raise self._error(key, f"must be {description}")
        if isinstance(wanted, inspect.StructType):
            return self._struct(value, wanted, key)
        if isinstance(wanted, inspect.ListType):
            typed = key in self.flags and f"{key} ({self.flags[key]})"
            return [
                self._value(item, wanted.item_type, typed or f"{key}[{n}]") for n, item in enumerate(value)
            ]
        if isinstance(wanted, inspect.DictType):
            return {
                self._value(name, wanted.key_type, key): self._value(item, wanted.value_type, f"{key}.{name}")
                for name, item in value.items()
            }
        if isinstance(wanted, inspect.LiteralType):
            if (word := value.strip().lower()) not in wanted.values:
                hint = nearest(value, map(str, wanted.values))
                raise self._error(key, f"cannot be '{printable(value)}'", hint)
            return word
        if isinstance(wanted, inspect.StrType):
            self._check_text(value, key)
        return value

    def _check_text(self, text: str, key: str) -> None:
        """Any text may become a path or an argument of a command."""
        if "\0" in text:
            raise self._error(key, "holds a NUL character")
        try:
            os.fsencode(text)
        except UnicodeEncodeError as error:
            is_utf8 = error.encoding == "utf-8"
            hint = "correct that value" if is_utf8 else "use a UTF-8 locale, or set PYTHONUTF8=1"
            raise self._error(key, f"has a character that {error.encoding} cannot encode", hint) from None

    def _struct(self, table: dict[str, object], wanted: inspect.StructType, key: str) -> object:
        fields = {field.encode_name.lower(): field for field in wanted.fields}
        prefix = f"{key}." if key else ""
        values = {}
        for name, value in table.items():
            if (field := fields.get(name.lower())) is None:
                if name != "$schema":
                    self._note_unknown(prefix + name, nearest(name, (f.encode_name for f in wanted.fields)))
            elif field.name in values:
                raise self._error(prefix + name, "is given twice", "keep one of them")
            elif value is not None:
                values[field.name] = self._value(value, field.type, prefix + name)
        for field in wanted.fields:
            if field.required and field.name not in values:
                raise self._error(prefix + field.encode_name, "is missing", "add it")
        return wanted.cls(**values)

    def _note_unknown(self, key: str, hint: str) -> None:
        if self.notices is None:
            raise self._error(key, f"is not a known key; {hint}", "correct that key, or remove it")
        message = f"{self.source}: {printable(key)} is not a known key, and is ignored; {hint}"
        self.notices.append(notice("setting_ignored", message))
