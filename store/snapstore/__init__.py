"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError(
        "snapstore does not run on Windows itself. Install and run it inside WSL, the Windows Subsystem "
        "for Linux; `wsl --install` sets that up."
    )

if TYPE_CHECKING:
    from snapstore.agents import AGENTS, Agent, AgentPreset, HookMoment
    from snapstore.api.editor import Editor
    from snapstore.api.history_access import Merged
    from snapstore.api.namespace import Namespace
    from snapstore.api.project import Project
    from snapstore.api.remote import Remote
    from snapstore.api.run import Run
    from snapstore.api.store import Store, diff_folders
    from snapstore.api.tree import Tree
    from snapstore.compare.hunks import Hunk, Line
    from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
    from snapstore.folder.kernels import KERNELS
    from snapstore.history.evidence import TurnEvent
    from snapstore.notices import Notice, NoticeKind
    from snapstore.operations.exchange.export import Export
    from snapstore.operations.runs.attendance import Attendance
    from snapstore.operations.writes.hazards import HazardReason
    from snapstore.quantities import parse_duration, parse_size
    from snapstore.remedies import Remedy
    from snapstore.results.comments import Comment, CommentPrompt, Comments
    from snapstore.results.diff import Change, Diff
    from snapstore.results.entries import Entry, Ignored, Match, Skipped
    from snapstore.results.inventory import Inventory, ProviderFailure, SandboxInfo
    from snapstore.results.logins import Login
    from snapstore.results.policy import Opening, PolicyReport, PolicyValue
    from snapstore.results.remotes import RemoteCollected, RemoteEntry, RemoteForgotten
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
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck
    from snapstore.tasks.board import TaskBoard
    from snapstore.transfer.tar.tar_file import TarFile
    from snapstore.transfer.tar.tree_tar import TarStream
    from snapstore.work import Progress

__version__ = "0.3.0"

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
    "Remote",
    "RemoteCollected",
    "RemoteEntry",
    "RemoteForgotten",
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

# Start-up is most of a short command, and of a worker process. Neither should pay for what it does not use.
_LOADED_ON_USE = {
    "agents": "AGENTS Agent AgentPreset HookMoment",
    "api.editor": "Editor",
    "api.history_access": "Merged",
    "api.namespace": "Namespace",
    "api.project": "Project",
    "api.remote": "Remote",
    "api.run": "Run",
    "api.store": "Store diff_folders",
    "api.tree": "Tree",
    "compare.hunks": "Hunk Line",
    "errors": "CancelledError DamageError InputError MachineError SnapstoreError",
    "folder.kernels": "KERNELS",
    "history.evidence": "TurnEvent",
    "notices": "Notice NoticeKind",
    "operations.exchange.export": "Export",
    "operations.runs.attendance": "Attendance",
    "operations.writes.hazards": "HazardReason",
    "quantities": "parse_duration parse_size",
    "remedies": "Remedy",
    "results.comments": "Comment CommentPrompt Comments",
    "results.diff": "Change Diff",
    "results.entries": "Entry Ignored Match Skipped",
    "results.inventory": "Inventory ProviderFailure SandboxInfo",
    "results.logins": "Login",
    "results.policy": "Opening PolicyReport PolicyValue",
    "results.remotes": "RemoteCollected RemoteEntry RemoteForgotten",
    "results.runs": (
        "Commit CopyIn CopyOut Execution Finished LargeIgnored Lent Ref "
        "RefusedConnection RunCommit RunInfo RunResult Secret"
    ),
    "results.snapshots": (
        "AgentTurn Checkout Checkpoint Imported LogEntry Shown Snapshot Transferred WatcherInfo"
    ),
    "results.tasks": "GoalInfo QueueInfo TaskInfo TaskReport",
    "results.upkeep": (
        "Advice Affected Collected Forgotten NamespaceUsage ProjectUsage RunUsage Usage Verified"
    ),
    "results.writes": "Applied Conflict ConflictError Overlap Restored Reverted Submodule Written",
    "sandbox.policy.schema": "SandboxOptions",
    "sandbox.policy_check": "PolicyCheck",
    "tasks.board": "TaskBoard",
    "transfer.tar.tar_file": "TarFile",
    "transfer.tar.tree_tar": "TarStream",
    "work": "Progress",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _LOADED_ON_USE.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"snapstore.{module}"), name))
        raise AttributeError(f"module 'snapstore' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
