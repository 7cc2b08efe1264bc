"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

from typing import TYPE_CHECKING

from snapstore.api.diff import Change, Diff
from snapstore.api.outcomes import (
    Applied,
    Conflict,
    ConflictError,
    CopyIn,
    CopyOut,
    Execution,
    LargeIgnored,
    Restored,
    RunInfo,
    Secret,
    Written,
)
from snapstore.api.project import Project
from snapstore.api.reports import Affected, Collected, Forgotten, ProjectUsage, RunUsage, Usage, Verified
from snapstore.api.results import Checkout, Entry, Ignored, LogEntry, Skipped, Snapshot
from snapstore.api.store import Store, diff_folders
from snapstore.compare.hunks import Hunk, Line
from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.kernels import KERNELS
from snapstore.history.housekeeping import Advice
from snapstore.work import Progress

if TYPE_CHECKING:
    from snapstore.api.run import Run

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
    "Forgotten",
    "Hunk",
    "Ignored",
    "InputError",
    "LargeIgnored",
    "Line",
    "LogEntry",
    "MachineError",
    "Progress",
    "Project",
    "ProjectUsage",
    "Restored",
    "Run",
    "RunInfo",
    "RunUsage",
    "Secret",
    "Skipped",
    "Snapshot",
    "SnapstoreError",
    "Store",
    "Usage",
    "Verified",
    "Written",
    "__version__",
    "diff_folders",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Run brings the writer and `subprocess` with it, which a snapshot should not wait for.
        if name == "Run":
            from snapstore.api.run import Run

            return Run
        raise AttributeError(f"module 'snapstore' has no attribute {name!r}")
