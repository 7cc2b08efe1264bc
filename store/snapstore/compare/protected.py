"""Paths that make an editor or an agent run something or allow it more, or that steer snapstore itself."""

import os
import zlib

from snapstore import platforms
from snapstore.agents import AGENTS

_OF_SNAPSTORE_AND_EDITORS = (".snapstore", ".snapignore", ".worktreeinclude", ".vscode", ".idea")
_WHOLE = frozenset(
    tuple(path.encode().split(b"/"))
    for paths in (_OF_SNAPSTORE_AND_EDITORS, *(agent.other_settings for agent in AGENTS.values()))
    for path in paths
)
_TEXT_FOLDERS_IN = {
    agent.settings_folder.encode(): tuple(map(str.encode, agent.text_folders))
    for agent in AGENTS.values()
    if agent.settings_folder
}
_FIRST_NAMES = frozenset({*_TEXT_FOLDERS_IN, *(parts[0] for parts in _WHOLE)})
_REVISION_OF_THE_CODE = 1

VERSION = zlib.crc32(repr((sorted(_WHOLE), _TEXT_FOLDERS_IN, _REVISION_OF_THE_CODE)).encode())
"""Stored with all that is derived from these rules. It changes by itself when the table of agents does."""


def is_protected(path: bytes) -> bool:
    """At any depth and in any letter case, since some file systems ignore it."""
    parts = _parts(path)
    if parts[-1].endswith(b".code-workspace"):
        return True
    if _FIRST_NAMES.isdisjoint(parts):
        return False
    return any(_starts_protected(*parts[depth:]) for depth in range(len(parts)))


def may_hold_protected(path: bytes) -> bool:
    """Whether a folder's place makes ordinary names in it protected, as with `.claude` and `.github`."""
    return _parts(path)[-1] in _FIRST_NAMES or is_protected(path + b"/settings.json")


def _parts(path: bytes) -> list[bytes]:
    return [part.rstrip(b". ") for part in os.fsencode(platforms.folded(path)).split(b"/")]


def _starts_protected(first: bytes, *rest: bytes) -> bool:
    if (first,) in _WHOLE or (first, *rest[:1]) in _WHOLE:
        return True
    if first not in _TEXT_FOLDERS_IN or not rest:
        return False
    if rest[0] in _TEXT_FOLDERS_IN[first]:
        return rest[-1].endswith(b".json")
    return len(rest) > 1 or not rest[0].endswith(b".md")
