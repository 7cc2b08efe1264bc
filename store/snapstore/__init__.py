"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError(
        "snapstore does not run on Windows itself. Install and run it inside WSL, the Windows Subsystem "
        "for Linux; `wsl --install` sets that up."
    )

from snapstore.agents import AGENTS, Agent, AgentPreset, HookMoment
from snapstore.api.project import Project
from snapstore.api.store import Store, diff_folders
from snapstore.api.tree import Tree
from snapstore.compare.hunks import Hunk, Line
from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.kernels import KERNELS
from snapstore.notices import Notice, NoticeKind
from snapstore.remedies import Remedy
from snapstore.results.diff import Change, Diff
from snapstore.results.entries import Entry, Ignored, Match, Skipped
from snapstore.results.snapshots import (
    AgentTurn,
    Checkout,
    Checkpoint,
    Imported,
    LogEntry,
    Shown,
    Snapshot,
    Transferred,
    WatcherInfo,
)
from snapstore.results.writes import (
    Applied,
    Conflict,
    ConflictError,
    Overlap,
    Restored,
    Reverted,
    Submodule,
    Written,
)
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Progress

if TYPE_CHECKING:
    from snapstore.api.editor import Editor
    from snapstore.api.history_access import Merged
    from snapstore.api.namespace import Namespace
    from snapstore.api.run import Run
    from snapstore.history.evidence import TurnEvent
    from snapstore.operations.exchange.export import Export
    from snapstore.operations.runs.attendance import Attendance
    from snapstore.operations.writes.hazards import HazardReason
    from snapstore.quantities import parse_duration, parse_size
    from snapstore.results.comments import Comment, CommentPrompt, Comments
    from snapstore.results.inventory import Inventory, ProviderFailure, SandboxInfo
    from snapstore.results.logins import Login
    from snapstore.results.policy import Opening, PolicyReport, PolicyValue
    from snapstore.results.runs import (
        Commit,
        CopyIn,
        CopyOut,
        Execution,
        Finished,
        LargeIgnored,
        Lent,
        Ref,
        RefusedConnection,
        RunCommit,
        RunInfo,
        RunResult,
        Secret,
    )
    from snapstore.results.tasks import GoalInfo, QueueInfo, TaskInfo, TaskReport
    from snapstore.results.upkeep import (
        Advice,
        Affected,
        Collected,
        Forgotten,
        NamespaceUsage,
        ProjectUsage,
        RunUsage,
        Usage,
        Verified,
    )
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck
    from snapstore.tasks.board import TaskBoard
    from snapstore.transfer.tar.tree_tar import TarStream

__version__ = "0.2.0"

__all__ = [
    "AGENTS",
    "KERNELS",
    "Advice",
    "Affected",
    "Agent",
    "AgentPreset",
    "AgentTurn",
    "Applied",
    "Attendance",
    "CancelledError",
    "Change",
    "Checkout",
    "Checkpoint",
    "Collected",
    "Comment",
    "CommentPrompt",
    "Comments",
    "Commit",
    "Conflict",
    "ConflictError",
    "CopyIn",
    "CopyOut",
    "DamageError",
    "Diff",
    "Editor",
    "Entry",
    "Execution",
    "Export",
    "Finished",
    "Forgotten",
    "GoalInfo",
    "HazardReason",
    "HookMoment",
    "Hunk",
    "Ignored",
    "Imported",
    "InputError",
    "Inventory",
    "LargeIgnored",
    "Lent",
    "Line",
    "LogEntry",
    "Login",
    "MachineError",
    "Match",
    "Merged",
    "Namespace",
    "NamespaceUsage",
    "Notice",
    "NoticeKind",
    "Opening",
    "Overlap",
    "PolicyCheck",
    "PolicyReport",
    "PolicyValue",
    "Progress",
    "Project",
    "ProjectUsage",
    "ProviderFailure",
    "QueueInfo",
    "Ref",
    "RefusedConnection",
    "Remedy",
    "Restored",
    "Reverted",
    "Run",
    "RunCommit",
    "RunInfo",
    "RunResult",
    "RunUsage",
    "SandboxInfo",
    "SandboxOptions",
    "Secret",
    "Shown",
    "Skipped",
    "Snapshot",
    "SnapstoreError",
    "Store",
    "Submodule",
    "TarFile",
    "TarStream",
    "TaskBoard",
    "TaskInfo",
    "TaskReport",
    "Transferred",
    "Tree",
    "TurnEvent",
    "Usage",
    "Verified",
    "WatcherInfo",
    "Written",
    "__version__",
    "diff_folders",
    "parse_duration",
    "parse_size",
]

# Start-up is most of a warm snapshot, which needs none of these.
_LOADED_ON_USE = {
    "api.editor": "Editor",
    "api.history_access": "Merged",
    "api.namespace": "Namespace",
    "api.run": "Run",
    "transfer.tar.tree_tar": "TarStream",
    "history.evidence": "TurnEvent",
    "operations.exchange.export": "Export",
    "operations.runs.attendance": "Attendance",
    "operations.writes.hazards": "HazardReason",
    "quantities": "parse_duration parse_size",
    "results.comments": "Comment CommentPrompt Comments",
    "results.logins": "Login",
    "results.inventory": "Inventory ProviderFailure SandboxInfo",
    "results.policy": "Opening PolicyReport PolicyValue",
    "results.runs": (
        "Commit CopyIn CopyOut Execution Finished LargeIgnored Lent Ref RefusedConnection "
        "RunCommit RunInfo RunResult Secret"
    ),
    "results.tasks": "GoalInfo QueueInfo TaskInfo TaskReport",
    "results.upkeep": (
        "Advice Affected Collected Forgotten NamespaceUsage ProjectUsage RunUsage Usage Verified"
    ),
    "sandbox.policy.schema": "SandboxOptions",
    "sandbox.policy_check": "PolicyCheck",
    "tasks.board": "TaskBoard",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _LOADED_ON_USE.items():
            if name in names.split():
                return getattr(import_module(f"snapstore.{module}"), name)
        raise AttributeError(f"module 'snapstore' has no attribute {name!r}")
