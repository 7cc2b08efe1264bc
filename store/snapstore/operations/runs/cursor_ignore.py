"""Warns of files that Cursor's sandbox hides from a command, but that a run can read."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.patterns import PatternList, lines_of
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind
from snapstore.results.diff import TreeView

_CURSORIGNORE = b".cursorignore"
_MOST_NAMED = 3


def notices(folder: bytes, base: TreeView, lent: Iterable[bytes]) -> list[Notice]:
    """`base` and `lent` are what a run gets of the project in `folder`."""
    text = read_outside_file(folder, _CURSORIGNORE)
    if not text:
        return []
    if unreadable := mistakes.encoding_notices(_CURSORIGNORE, text):
        return unreadable
    patterns = PatternList(_CURSORIGNORE, lines_of(text))
    listed_lent = (
        path
        for path in lent
        if _is_listed(patterns, path, os.path.isdir(os.path.join(folder, path)))
        or any(_is_listed(patterns, above, True) for above in paths.parents(path))
    )
    listed = list(islice(chain(_listed_in(base, patterns), listed_lent), _MOST_NAMED + 1))
    if not listed:
        return []
    names = ", ".join(map(os.fsdecode, listed[:_MOST_NAMED])) + " and more" * (len(listed) > _MOST_NAMED)
    message = (
        f".cursorignore is not applied, so the run can read {names}; "
        "list in .snapignore what must stay out of runs and snapshots"
    )
    return [notice("cursorignore", message, *listed[:_MOST_NAMED])]


def _is_listed(patterns: PatternList, path: bytes, is_folder: bool) -> bool:
    found = patterns.match(path, paths.split(path)[1], is_folder)
    return found is not None and found.ignores


def _listed_in(base: TreeView, patterns: PatternList) -> Iterator[bytes]:
    """Shallow paths first, and none below another."""
    folders = [(b"", base.root)]
    for prefix, folder in folders:
        entries = {entry.name: entry for entry in trees.children(base.read_tree, folder)}
        suspects = patterns.candidates(prefix, entries)
        for name, entry in entries.items():
            is_folder = entry.kind is Kind.DIRECTORY
            if name in suspects and _is_listed(patterns, prefix + name, is_folder):
                yield prefix + name
            elif is_folder:
                folders.append((prefix + name + b"/", entry))
