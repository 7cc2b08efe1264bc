"""A path that a scan, an apply or a restore skips, and why."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind, ReadTree, TreeEntry


class SkipReason(StrEnum):
    IGNORED = "ignored"
    NEWLY_IGNORED = "newly_ignored"
    RULE_LIFTED = "rule_lifted"
    NOT_STORED = "not_stored"
    """It is ignored, and holds work of a run that could not be stored beside the result."""
    GIT = "git"
    STORE = "store"
    SPECIAL = "special_file"
    UNREADABLE = "unreadable"
    UNSTABLE = "unstable"
    LINK = "link"
    PROTECTED = "protected"
    REPOSITORY = "repository"
    SUBMODULE = "submodule"
    WORKTREE = "worktree"
    UNUSUAL_MODE = "unusual_mode"
    """The path is recorded, but a checkout would give it other permission bits than it has."""


IGNORED_REASONS = (SkipReason.IGNORED, SkipReason.NEWLY_IGNORED)
RULE_REASONS = (*IGNORED_REASONS, SkipReason.RULE_LIFTED)


class SkippedPath(Struct, array_like=True, frozen=True, order=True, gc=False):
    """The library's own form of the public `Skipped`. A run's record stores it as an array."""

    path: bytes
    reason: SkipReason
    detail: str = ""


class SkippedOnDisk(SkippedPath, frozen=True):
    """A skipped path as a scan saw it."""

    is_folder: bool = False


def worth_telling(skipped: Iterable[SkippedPath]) -> tuple[SkippedPath, ...]:
    """Drops the skips that are normal in a scan of the user's folder, such as ignored paths and `.git`."""
    expected = (SkipReason.IGNORED, SkipReason.UNUSUAL_MODE)
    return tuple(i for i in skipped if i.reason not in expected and paths.split(i.path)[1] != b".git")


def unreadable_in(read: ReadTree, root: TreeEntry) -> tuple[SkippedPath, ...]:
    """What could not be read when that tree was recorded."""
    found = (path for path, entry in trees.walk(read, root) if entry.kind is Kind.UNREADABLE)
    return tuple(SkippedPath(path, SkipReason.UNREADABLE) for path in found)
