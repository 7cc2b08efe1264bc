"""The patterns of one ignore file, and which of them decides about a path."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from operator import methodcaller
from typing import NamedTuple

from snapstore.folder.ignore import globs

_BOM = b"\xef\xbb\xbf"
_WILDCARDS = frozenset(b"*?[\\")
# Without a limit, the endings of a name that is all dots would take the square of its length.
_LONGEST_EXTENSION = 24
# In names that are joined by slashes, what follows each dot in its name.
_ENDINGS = rb"\.(?=([^/]{0,%d}+)/)" % _LONGEST_EXTENSION
_MOST_ENDINGS_TRIED = 32


class Pattern(NamedTuple):
    """Patterns of one file order by line, so `max` gives the one that decides."""

    line: int
    text: bytes
    source: bytes
    ignores: bool


def lines_of(text: bytes) -> list[bytes]:
    return [line.removesuffix(b"\r") for line in text.removeprefix(_BOM).split(b"\n")]


def own_lines(text: bytes) -> list[bytes]:
    """Of a `.snapignore`. There `./build` means `/build`, whereas in Git's files it matches nothing."""
    return [re.sub(rb"^(!?)\./(?=.)", rb"\1/", line) for line in lines_of(text)]


def literal_pattern(path: bytes) -> bytes:
    """A pattern that matches only that path."""
    return b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", path)


def _without_trailing_spaces(line: bytes) -> bytes:
    trimmed = line.rstrip(b" ")
    backslashes = len(trimmed) - len(trimmed.rstrip(b"\\"))
    return line[: len(trimmed) + 1] if backslashes % 2 else trimmed


class _Wildcards:
    """Tries all its globs in one call, and looks for the deciding one only after a hit."""

    def __init__(self) -> None:
        self.globs: list[tuple[bytes, Pattern]] = []
        self.needed_texts: set[bytes] = set()

    @cached_property
    def _any(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(expression for expression, _ in self.globs), re.DOTALL)

    @cached_property
    def _last_first(self) -> list[tuple[re.Pattern[bytes], Pattern]]:
        return [(re.compile(expression, re.DOTALL), pattern) for expression, pattern in reversed(self.globs)]

    def may_match(self, joined_names: bytes) -> bool:
        return any(map(joined_names.__contains__, self.needed_texts))

    def matching(self, subjects: Iterable[bytes]) -> Iterable[bytes]:
        return filter(self._any.fullmatch, subjects)

    def match(self, subject: bytes) -> Pattern | None:
        if self._any.fullmatch(subject) is None:
            return None
        return next(pattern for expression, pattern in self._last_first if expression.fullmatch(subject))


def _is_extension(glob: bytes) -> bool:
    return glob.startswith(b"*.") and len(glob[2:]) <= _LONGEST_EXTENSION and _WILDCARDS.isdisjoint(glob[2:])


class _Table:
    """Most patterns are a plain name or `*.extension`, which a dictionary finds at once."""

    def __init__(self) -> None:
        self._names: dict[bytes, Pattern] = {}
        self._extensions: dict[bytes, Pattern] = {}
        self._paths: dict[bytes, Pattern] = {}
        self._last_names: set[bytes] = set()
        self._name_globs = _Wildcards()
        self._path_globs = _Wildcards()

    def add(self, glob: bytes, pattern: Pattern, ignore_case: bool) -> None:
        anchored = b"/" in glob
        glob = glob.removeprefix(b"/")
        key = glob.lower() if ignore_case else glob
        if _WILDCARDS.isdisjoint(glob):
            (self._paths if anchored else self._names)[key] = pattern
            self._last_names.add(key.rpartition(b"/")[2])
        elif not anchored and _is_extension(glob):
            self._extensions[key[2:]] = pattern
        elif (expression := globs.translate(glob, ignore_case=ignore_case)) is not None:
            wildcards = self._path_globs if anchored else self._name_globs
            wildcards.globs.append((expression, pattern))
            wildcards.needed_texts.add(globs.needed_text(glob, ignore_case=ignore_case))

    def matching(self, folder: bytes, names: Collection[bytes]) -> set[bytes]:
        """At least the names that `match` would accept, for a whole folder at once. `folder` ends in `/`."""
        # Searches of all the names at once show that most folders need no look at each name.
        joined = b"/%b/" % b"/".join(names)
        found = self._last_names.intersection(names)
        if self._name_globs.may_match(joined):
            found.update(self._name_globs.matching(names))
        if self._extensions and (endings := self._extensions.keys() & re.findall(_ENDINGS, joined)):
            # Each name is tried with each ending, which for many costs more than `match` does.
            if len(endings) > _MOST_ENDINGS_TRIED:
                return set(names)
            found.update(filter(methodcaller("endswith", tuple(map(b".".__add__, endings))), names))
        if self._path_globs.may_match(joined):
            found.update(
                path[len(folder) :] for path in self._path_globs.matching(map(folder.__add__, names))
            )
        return found

    def match(self, path: bytes, name: bytes) -> Pattern | None:
        hits = [self._names.get(name), self._paths.get(path)]
        if self._extensions:
            dot = name.find(b".", -_LONGEST_EXTENSION - 1)
            while dot >= 0:
                hits.append(self._extensions.get(name[dot + 1 :]))
                dot = name.find(b".", dot + 1)
        if self._name_globs.globs:
            hits.append(self._name_globs.match(name))
        if self._path_globs.globs:
            hits.append(self._path_globs.match(path))
        return max(filter(None, hits)) if any(hits) else None


class PatternList:
    """Parsed on first use: a warm scan passes many ignore files that it never consults."""

    def __init__(self, source: bytes, lines: Iterable[bytes], ignore_case: bool = False) -> None:
        self._source = source
        self._ignore_case = ignore_case
        self._lines = lines

    @cached_property
    def _tables(self) -> tuple[_Table, _Table]:
        for_files, for_folders = _Table(), _Table()
        for number, line in enumerate(self._lines, 1):
            text = _without_trailing_spaces(line.partition(b"\0")[0])
            if not text or text.startswith(b"#"):
                continue
            pattern = Pattern(number, text, self._source, ignores=not text.startswith(b"!"))
            glob = text.removeprefix(b"!")
            for_folders.add(glob.removesuffix(b"/"), pattern, self._ignore_case)
            if not glob.endswith(b"/"):
                for_files.add(glob, pattern, self._ignore_case)
        return for_files, for_folders

    def match(self, path: bytes, name: bytes, is_folder: bool) -> Pattern | None:
        """`path` is relative to the folder of the ignore file, and ends in `name`."""
        if self._ignore_case:
            path, name = path.lower(), name.lower()
        return self._tables[is_folder].match(path, name)

    def candidates(self, folder: bytes, names: Collection[bytes]) -> set[bytes]:
        """At least those of `names` that some pattern matches, as a file or as a folder."""
        if not self._ignore_case:
            return self._tables[True].matching(folder, names)
        found = self._tables[True].matching(folder.lower(), list(map(bytes.lower, names)))
        return {name for name in names if name.lower() in found} if found else found
