"""Paths that make an editor or an agent run something, or that steer snapstore itself."""

import os

from snapstore import platforms

_FOLDERS_AND_FILES = frozenset(
    {b".snapstore", b".snapignore", b".cursorignore", b".vscode", b".idea", b".mcp.json"}
)
_FOLDERS_WITH_SETTINGS = frozenset({b".cursor", b".claude"})


def is_protected(path: bytes) -> bool:
    """At any depth and in any letter case, since some file systems ignore it."""
    folded = os.fsencode(platforms.folded(path))
    parts = [part.rstrip(b". ") for part in folded.split(b"/")]
    if not _FOLDERS_AND_FILES.isdisjoint(parts) or parts[-1].endswith(b".code-workspace"):
        return True
    return parts[-1].endswith(b".json") and not _FOLDERS_WITH_SETTINGS.isdisjoint(parts[:-1])
