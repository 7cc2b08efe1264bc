"""Reads the JSON and TOML files that people type, and checks them against msgspec structs."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from snapstore.errors import InputError, limit_passed, os_errors

T = TypeVar("T")

MAX_FILE_BYTES = 16 << 20

# An unclosed string or comment runs to the end, so that it is not searched for again from each character.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(_STRING + r"|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|(,)(?=\s*+[\]}])", re.DOTALL)
_SHOWN_AROUND = 60
# Word processors, chat programs and web pages put these in, and they look much like the right character.
_TYPING_MISTAKES = (
    ("[\u2018-\u201f]", "has curly quotes", 'replace them with straight ones: "'),
    (
        "[\xa0\u2000-\u200a\u202f\u3000]",
        "has a no-break or other special space",
        "type a plain space instead",
    ),
    ("[\u200b-\u200f\u2060\ufeff]", "has an invisible character", "delete that line and type it again"),
)
_WANTED = {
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
                raise InputError(
                    "bad_file", f"{path} is a link that leads nowhere", "correct the link, or remove it"
                ) from None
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
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        message = f"{path} is not valid {error.encoding.upper()}, at line {number}"
        raise InputError("bad_file", message, "save that file as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        if not toml:
            return _parse_json(text)
        import tomllib

        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _syntax_error(f"{path} is not valid {'TOML' if toml else 'JSON'}", str(error), text) from None


def _syntax_error(heading: str, said: str, text: str) -> InputError:
    """Adds the line to what the parser `said`. Before Python 3.14, only tomllib's message tells which."""
    lines = text.split("\n")
    if place := re.search(r"line (\d+),? column (\d+)(?:\)| \(char \d+\))$", said):
        number, column = int(place[1]), int(place[2]) - 1
    elif said.endswith("(at end of document)"):
        number, column = len(lines), len(lines[-1])
    else:
        return InputError("bad_file", f"{heading}: {said}", "correct that file")
    line = lines[number - 1]
    hint = "correct that line"
    # Where only the closing quote is curly, the parser stops well after it.
    for part in (line[column : column + 1], line):
        if known := next((item for item in _TYPING_MISTAKES if re.search(item[0], part)), None):
            said, hint = f"line {number} {known[1]}", known[2]
            break
    shown = line[max(0, column - _SHOWN_AROUND) : column + _SHOWN_AROUND].strip(" \t")
    return InputError("bad_file", f"{heading}: {said}: {shown}" if shown else f"{heading}: {said}", hint)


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
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f"did you mean {by_lower[close[0]]}?" if close else f"choose from {', '.join(by_lower.values())}"


class Decoder:
    """Unlike msgspec alone, it ignores letter case, and its errors name the whole key and the nearest one."""

    def __init__(self, source: str, *, warnings: list[str] | None = None, kind: str = "bad_file") -> None:
        """With `warnings`, an unknown key is noted there instead of refused."""
        self._source = source
        self._warnings = warnings
        self._kind = kind

    def decode(self, document: object, struct: type[T]) -> T:
        decoded: T = self._value(document, inspect.type_info(struct), "")
        return decoded

    def _error(self, key: str, problem: str, hint: str = "correct that value") -> InputError:
        return InputError(self._kind, f"{self._source}: {key or 'the content'} {problem}", hint)

    def _value(self, value: Any, wanted: inspect.Type, key: str) -> Any:
        if isinstance(wanted, inspect.UnionType):
            return None if value is None else self._value(value, wanted.types[0], key)
        if isinstance(wanted, inspect.Metadata):
            try:
                return (wanted.extra or {})["check"](self._value(value, wanted.type, key))
            except ValueError as error:
                raise self._error(key, f"cannot be '{value}'", str(error)) from None
        python_type, description = _WANTED.get(type(wanted), (object, ""))
        if not isinstance(value, python_type):
            raise self._error(key, f"must be {description}")
        return self._content(value, wanted, key)

    def _content(self, value: Any, wanted: inspect.Type, key: str) -> Any:
        if isinstance(wanted, inspect.StructType):
            return self._struct(value, wanted, key)
        if isinstance(wanted, inspect.ListType):
            return [self._value(item, wanted.item_type, f"{key}[{n}]") for n, item in enumerate(value)]
        if isinstance(wanted, inspect.DictType):
            return {
                self._value(name, wanted.key_type, key): self._value(item, wanted.value_type, f"{key}.{name}")
                for name, item in value.items()
            }
        if isinstance(wanted, inspect.LiteralType):
            if (word := value.strip().lower()) not in wanted.values:
                raise self._error(key, f"cannot be '{value}'", nearest(value, map(str, wanted.values)))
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
            hint = (
                "correct that value"
                if error.encoding == "utf-8"
                else "use a UTF-8 locale, or set PYTHONUTF8=1"
            )
            raise self._error(key, f"has a character that {error.encoding} cannot encode", hint) from None

    def _struct(self, table: dict[str, object], wanted: inspect.StructType, key: str) -> object:
        fields = {field.encode_name.lower(): field for field in wanted.fields}
        prefix = f"{key}." if key else ""
        values = {}
        for name, value in table.items():
            field = fields.get(name.lower())
            if field is None and name != "$schema":
                self._note_unknown(prefix + name, nearest(name, (f.encode_name for f in wanted.fields)))
            elif field is not None and field.name in values:
                raise self._error(prefix + name, "is given twice", "keep one of them")
            elif field is not None and value is not None:
                values[field.name] = self._value(value, field.type, prefix + name)
        for field in wanted.fields:
            if field.required and field.name not in values:
                raise self._error(prefix + field.encode_name, "is missing", "add it")
        return wanted.cls(**values)

    def _note_unknown(self, key: str, hint: str) -> None:
        if self._warnings is None:
            raise self._error(key, f"is not a known key; {hint}", "correct that key, or remove it")
        self._warnings.append(f"{self._source}: {key} is not a known key, and is ignored; {hint}")
