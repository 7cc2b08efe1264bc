"""What a call that succeeded still has to tell its user."""

import os
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Struct

NoticeKind: TypeAlias = Literal[
    # Ignore files
    "unreadable_rules",
    "doubtful_rule",
    "all_ignored",
    # Settings
    "setting_ignored",
    "setting_overruled",
    "options_lost",
    "task_field",
    # What a run gets
    "secrets",
    "secrets_left_out",
    "masked",
    "not_lent",
    "no_repository",
    "history_visible",
    "edits_left_out",
    "virtualenv_copied",
    "leads_to_project",
    "new_sandbox",
    "parent_left_out",
    "dependencies_changed",
    # Agents
    "agent_without_preset",
    "no_login",
    "sandbox_cannot_nest",
    # How a run ends
    "timed_out",
    "connections_refused",
    "sandbox_kept",
    "not_applied",
    "comments_left",
    "run_killed",
    # Clusters
    "nodes_ready",
    "node_left_out",
    "node_lost",
    # Writes
    "other_folder",
    "committed_yours",
    "commits_filtered",
    "turn_incomplete",
    "interrupted",
    # Other commands
    "home_folder",
    "watcher_failed",
    "deletions_left_out",
    "provider_left_out",
    "cleanup_failed",
]


class Notice(Struct, frozen=True):
    """A warning. `kind` is a stable code to match on, and `message` is for people."""

    kind: NoticeKind
    paths: tuple[str, ...]
    """What it is about, if it is about files. A relative path starts at the project's root."""
    message: str


class WithNotices(Struct, frozen=True):
    """A result that has the field `notices`."""

    if TYPE_CHECKING:

        @property
        def notices(self) -> tuple[Notice, ...]: ...

    @property
    def warnings(self) -> tuple[str, ...]:
        """The messages of `notices`."""
        return tuple(item.message for item in self.notices)


def notice(kind: NoticeKind, message: str, *paths: str | bytes) -> Notice:
    return Notice(kind, tuple(map(os.fsdecode, paths)), message)
