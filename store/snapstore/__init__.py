"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

from typing import TYPE_CHECKING

from snapstore.api.project import Project
from snapstore.api.store import Store, diff_folders
from snapstore.compare.hunks import Hunk, Line
from snapstore.durations import parse_duration
from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.kernels import KERNELS
from snapstore.results.diff import Change, Diff
from snapstore.results.entries import Entry, Ignored, Skipped
from snapstore.results.runs import (
    CopyIn,
    CopyOut,
    Execution,
    Finished,
    LargeIgnored,
    RefusedConnection,
    RunInfo,
    Secret,
)
from snapstore.results.snapshots import Checkout, Imported, LogEntry, Snapshot, Transferred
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
from snapstore.results.writes import Applied, Conflict, ConflictError, Restored, Written
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Progress

if TYPE_CHECKING:
    from snapstore.api.run import Run
    from snapstore.operations.export import Export
    from snapstore.results.inventory import Inventory, ProviderFailure, SandboxInfo
    from snapstore.results.policy import Opening, PolicyReport, PolicyValue
    from snapstore.results.tasks import GoalInfo, QueueInfo, TaskInfo, TaskReport
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck
    from snapstore.tasks.board import TaskBoard

__version__ = "0.1.0"

__all__ = [
    "KERNELS",
    "Advice",
    "Affected",
    "Applied",
    "CancelledError",
    "Change",
    "Checkout",
    "Collected",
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
    "Hunk",
    "Ignored",
    "Imported",
    "InputError",
    "Inventory",
    "LargeIgnored",
    "Line",
    "LogEntry",
    "MachineError",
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
    "Restored",
    "Run",
    "RunInfo",
    "RunUsage",
    "SandboxInfo",
    "SandboxOptions",
    "Secret",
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
    "Written",
    "__version__",
    "diff_folders",
    "parse_duration",
]

# These bring the writer, `subprocess` or the policy with them, which a snapshot should not wait for.
_LOADED_ON_USE = {
    "Export": "operations.export",
    "GoalInfo": "results.tasks",
    "Inventory": "results.inventory",
    "Opening": "results.policy",
    "PolicyCheck": "sandbox.policy_check",
    "PolicyReport": "results.policy",
    "PolicyValue": "results.policy",
    "ProviderFailure": "results.inventory",
    "QueueInfo": "results.tasks",
    "Run": "api.run",
    "SandboxInfo": "results.inventory",
    "SandboxOptions": "sandbox.policy.schema",
    "TaskBoard": "tasks.board",
    "TaskInfo": "results.tasks",
    "TaskReport": "results.tasks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'snapstore' has no attribute {name!r}")
        return getattr(import_module(f"snapstore.{_LOADED_ON_USE[name]}"), name)
