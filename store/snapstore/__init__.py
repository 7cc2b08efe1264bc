"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError(
        "snapstore does not run on Windows itself. Install and run it inside WSL, the Windows Subsystem "
        "for Linux; `wsl --install` sets that up."
    )

from snapstore.api.project import Project
from snapstore.api.store import Store, diff_folders
from snapstore.compare.hunks import Hunk, Line
from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.kernels import KERNELS
from snapstore.notices import Notice, NoticeKind
from snapstore.remedies import Remedy
from snapstore.results.diff import Change, Diff
from snapstore.results.entries import Entry, Ignored, Skipped
from snapstore.results.snapshots import (
    Checkout,
    Checkpoint,
    Imported,
    LogEntry,
    Shown,
    Snapshot,
    Transferred,
    WatcherInfo,
)
from snapstore.results.writes import Applied, Conflict, ConflictError, Restored, Reverted, Written
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Progress

if TYPE_CHECKING:
    from snapstore.api.run import Run
    from snapstore.operations.exchange.export import Export
    from snapstore.operations.writes.hazards import HazardReason
    from snapstore.quantities import parse_duration, parse_size
    from snapstore.results.inventory import Inventory, ProviderFailure, SandboxInfo
    from snapstore.results.policy import Opening, PolicyReport, PolicyValue
    from snapstore.results.runs import (
        Commit,
        CopyIn,
        CopyOut,
        Execution,
        Finished,
        LargeIgnored,
        Lent,
        RefusedConnection,
        RunInfo,
        Secret,
    )
    from snapstore.results.tasks import GoalInfo, QueueInfo, TaskInfo, TaskReport
    from snapstore.results.upkeep import (
        Advice,
        Affected,
        Collected,
        Forgotten,
        ProjectUsage,
        RunUsage,
        Usage,
        Verified,
    )
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck
    from snapstore.tasks.board import TaskBoard

__version__ = "0.2.0"

__all__ = [
    "KERNELS",
    "Advice",
    "Affected",
    "Applied",
    "CancelledError",
    "Change",
    "Checkout",
    "Checkpoint",
    "Collected",
    "Commit",
    "Conflict",
    "ConflictError",
    "CopyIn",
    "CopyOut",
    "DamageError",
    "Diff",
    "Entry",
    "Execution",
    "Export",
    "Finished",
    "Forgotten",
    "GoalInfo",
    "HazardReason",
    "Hunk",
    "Ignored",
    "Imported",
    "InputError",
    "Inventory",
    "LargeIgnored",
    "Lent",
    "Line",
    "LogEntry",
    "MachineError",
    "Notice",
    "NoticeKind",
    "Opening",
    "PolicyCheck",
    "PolicyReport",
    "PolicyValue",
    "Progress",
    "Project",
    "ProjectUsage",
    "ProviderFailure",
    "QueueInfo",
    "RefusedConnection",
    "Remedy",
    "Restored",
    "Reverted",
    "Run",
    "RunInfo",
    "RunUsage",
    "SandboxInfo",
    "SandboxOptions",
    "Secret",
    "Shown",
    "Skipped",
    "Snapshot",
    "SnapstoreError",
    "Store",
    "TarFile",
    "TaskBoard",
    "TaskInfo",
    "TaskReport",
    "Transferred",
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
    "Advice": "results.upkeep",
    "Affected": "results.upkeep",
    "Collected": "results.upkeep",
    "Commit": "results.runs",
    "CopyIn": "results.runs",
    "CopyOut": "results.runs",
    "Execution": "results.runs",
    "Export": "operations.exchange.export",
    "Finished": "results.runs",
    "Forgotten": "results.upkeep",
    "GoalInfo": "results.tasks",
    "HazardReason": "operations.writes.hazards",
    "Inventory": "results.inventory",
    "LargeIgnored": "results.runs",
    "Lent": "results.runs",
    "Opening": "results.policy",
    "PolicyCheck": "sandbox.policy_check",
    "PolicyReport": "results.policy",
    "PolicyValue": "results.policy",
    "ProjectUsage": "results.upkeep",
    "ProviderFailure": "results.inventory",
    "QueueInfo": "results.tasks",
    "RefusedConnection": "results.runs",
    "Run": "api.run",
    "RunInfo": "results.runs",
    "RunUsage": "results.upkeep",
    "SandboxInfo": "results.inventory",
    "SandboxOptions": "sandbox.policy.schema",
    "Secret": "results.runs",
    "TaskBoard": "tasks.board",
    "TaskInfo": "results.tasks",
    "TaskReport": "results.tasks",
    "Usage": "results.upkeep",
    "Verified": "results.upkeep",
    "parse_duration": "quantities",
    "parse_size": "quantities",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'snapstore' has no attribute {name!r}")
        return getattr(import_module(f"snapstore.{_LOADED_ON_USE[name]}"), name)
