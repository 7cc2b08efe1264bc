"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

from typing import TYPE_CHECKING

from snapstore.api.project import Project
from snapstore.api.store import Store, diff_folders
from snapstore.compare.hunks import Hunk, Line
from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.kernels import KERNELS
from snapstore.history.housekeeping import Advice
from snapstore.results.diff import Change, Diff
from snapstore.results.runs import (
    Applied,
    Conflict,
    ConflictError,
    CopyIn,
    CopyOut,
    Execution,
    LargeIgnored,
    RefusedConnection,
    Restored,
    RunInfo,
    Secret,
    Written,
)
from snapstore.results.snapshots import (
    Checkout,
    Entry,
    Ignored,
    Imported,
    LogEntry,
    Skipped,
    Snapshot,
    Transferred,
)
from snapstore.results.upkeep import Affected, Collected, Forgotten, ProjectUsage, RunUsage, Usage, Verified
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Progress

if TYPE_CHECKING:
    from snapstore.api.run import Run
    from snapstore.operations.export import Export
    from snapstore.operations.inventory import Inventory, ProviderFailure, SandboxInfo
    from snapstore.operations.policies import Opening, PolicyReport, PolicyValue
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck
    from snapstore.tasks.board import TaskBoard
    from snapstore.tasks.status import GoalInfo, QueueInfo, TaskInfo, TaskReport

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
]

# These bring the writer, `subprocess` or the policy with them, which a snapshot should not wait for.
_LOADED_ON_USE = {
    "Export": "operations.export",
    "GoalInfo": "tasks.status",
    "Inventory": "operations.inventory",
    "Opening": "operations.policies",
    "PolicyCheck": "sandbox.policy_check",
    "PolicyReport": "operations.policies",
    "PolicyValue": "operations.policies",
    "ProviderFailure": "operations.inventory",
    "QueueInfo": "tasks.status",
    "Run": "api.run",
    "SandboxInfo": "operations.inventory",
    "SandboxOptions": "sandbox.policy.schema",
    "TaskBoard": "tasks.board",
    "TaskInfo": "tasks.status",
    "TaskReport": "tasks.status",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'snapstore' has no attribute {name!r}")
        return getattr(import_module(f"snapstore.{_LOADED_ON_USE[name]}"), name)
