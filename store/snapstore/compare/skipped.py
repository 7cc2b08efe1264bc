"""A path that a scan, an apply or a restore skips, and why."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from snapstore.objects import exact, paths
from snapstore.objects.trees import ReadTree, TreeEntry


class SkipReason(StrEnum):
    IGNORED = "ignored"
    NEWLY_IGNORED = "newly_ignored"
    RULE_LIFTED = "rule_lifted"
    NOT_STORED = "not_stored"
    """It is ignored, and holds work of a run that could not be stored beside the result."""
    OUTSIDE_PROJECT = "outside_project"
    """A run has changed it in the monorepo around the project, which no result can hold."""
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
    ATTRIBUTES = "extended_attributes"
    """The path is in an exact snapshot, but without those."""
    SET_ID = "set_id_bits"
    """The file was written, but without its setuid and setgid bits."""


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


def left_out(skipped: Iterable[SkippedPath]) -> tuple[SkippedPath, ...]:
    """For an import, whose caller may have no other copy: all that was dropped, `.git` included."""
    return tuple(item for item in skipped if item.reason is not SkipReason.UNUSUAL_MODE)


def unreadable_in(read: ReadTree, root: TreeEntry) -> tuple[SkippedPath, ...]:
    """What could not be read when that tree was recorded."""
    return tuple(SkippedPath(path, SkipReason.UNREADABLE) for path in exact.unreadable_paths(read, root))
