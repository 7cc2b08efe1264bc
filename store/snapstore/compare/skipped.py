"""A path that a scan, an apply or a restore skips, and why."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from snapstore.objects import paths


class SkipReason(StrEnum):
    IGNORED = "ignored"
    NEWLY_IGNORED = "newly_ignored"
    RULE_LIFTED = "rule_lifted"
    GIT = "git"
    STORE = "store"
    SPECIAL = "special_file"
    UNREADABLE = "unreadable"
    UNSTABLE = "unstable"
    LINK = "link"
    PROTECTED = "protected"
    UNUSUAL_MODE = "unusual_mode"
    """The path is recorded, but not its permission bits, which are not those that the writer gives."""


class SkippedPath(Struct, array_like=True, frozen=True, order=True, gc=False):
    """The library's own form of the public `Skipped`. A run's record stores it as an array."""

    path: bytes
    reason: SkipReason
    detail: str = ""


class SkippedOnDisk(SkippedPath, frozen=True):
    """A skipped path as a scan saw it."""

    is_folder: bool = False


def worth_telling(skipped: Iterable[SkippedPath]) -> tuple[SkippedPath, ...]:
    """For a scan of the user's folder, where ignored paths and `.git` are expected."""
    expected = (SkipReason.IGNORED, SkipReason.UNUSUAL_MODE)
    return tuple(i for i in skipped if i.reason not in expected and paths.split(i.path)[1] != b".git")
