"""Points the paths in a text that name the project at its workspace instead."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.platforms import as_spelled_on_disk

# The files in which a virtualenv or a build folder records where it was made.
_OWN_PATH_FILES = (b"bin/activate", b"lib/python*/site-packages/*.pth", b"CMakeCache.txt")
_MOST_PATHS_TRIED = 50
# Yarn and pnpm name the packages in the home folder by their way from the file that needs them.
_WAY_TO_CACHE = rb"""(?<!\.\./)(?:\.\./)++(?:[^\n"'/]++/){0,12}?(?:berry/cache|store/v\d+/links)(?=/)"""
# For a package that has peer dependencies, Yarn writes the number of `..` instead.
_VIRTUAL_WAY = rb"""(?P<package>\.yarn/__virtual__/[^\n/]+/)(?P<steps>\d\d?)/(?P<rest>[^\n"]*?berry/cache)"""


class Redirect:
    def __init__(
        self, spellings: Iterable[bytes], workspace: bytes, more: Mapping[bytes, bytes] = {}
    ) -> None:
        """`spellings` are the project's own path, and those that lead there through a link.

        `more` has other places, each with the path that stands for it.
        """
        self._workspace = workspace
        # The workspace may lie inside the project, and so may a place of `more`. The longest path counts.
        self._places = {**dict.fromkeys(spellings, workspace), **more, workspace: workspace}
        self._changing = [old for old, new in self._places.items() if old != new]

    @cached_property
    def _mention(self) -> re.Pattern[bytes]:
        # The path must stand by itself, in a file URL, or after a compiler's -I or -L.
        start = rb"(?:(?<![\w.\-/@~})*])|(?<=file://)|(?<=-[IL]))"
        either = b"|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        return re.compile(start + b"(?:" + either + rb")(?![\w.\-+@~\x80-\xff]|/\.\.(?![^/\s]))")

    def is_needed_in(self, file: str) -> bool:
        text = read_outside_file(os.fsencode(file))
        return self.applied(text) != text

    def applied_in(self, original: bytes, path: bytes, text: bytes) -> bytes:
        """For the text of the file or link `original`, whose copy is `path` in the workspace."""

        def from_copy(way: bytes, start: bytes = b"") -> bytes:
            cache = os.path.normpath(os.path.join(os.path.dirname(original), start, way))
            copy = os.path.join(self._workspace, path)
            return os.path.relpath(self.applied(cache), os.path.join(os.path.dirname(copy), start))

        def virtual(found: re.Match[bytes]) -> bytes:
            way = from_copy(b"../" * int(found["steps"]) + found["rest"], b".yarn")
            return b"%s%d/%s" % (found["package"], way.count(b"../"), way.replace(b"../", b""))

        if b"berry/cache/" in text or b"/links/" in text:
            text = re.sub(_VIRTUAL_WAY, virtual, re.sub(_WAY_TO_CACHE, lambda way: from_copy(way[0]), text))
        return self.applied(text)

    def applied(self, text: bytes) -> bytes:
        if not any(spelling in text for spelling in self._changing):
            return text
        return self._mention.sub(lambda found: self._places[found[0]], text)


def other_spellings(project: bytes, folders: Iterable[bytes]) -> list[bytes]:
    """Other paths to the project, through a link or in another case, that the shell or `folders` use."""
    seen = {os.environb.get(name, b"") for name in (b"PWD", b"VIRTUAL_ENV")}
    for folder in filter(os.path.isdir, folders):
        for pattern in _OWN_PATH_FILES:
            for file in glob.glob(os.path.join(glob.escape(folder), pattern)):
                found = re.findall(rb"""(?m)(?:^|[="'])(/[^\0\r\n"';]+)""", read_outside_file(file))
                seen.update(list(dict.fromkeys(found))[-_MOST_PATHS_TRIED:])
    candidates = set()
    for path in map(os.path.normpath, filter(os.path.isabs, seen)):
        while path.strip(b"/") and path != project:
            candidates.add(path)
            path = os.path.dirname(path)
    on_disk = as_spelled_on_disk(project)
    return sorted(
        path
        for path in candidates
        if as_spelled_on_disk(os.path.realpath(path)) == on_disk and not path.startswith(b"/proc/")
    )
