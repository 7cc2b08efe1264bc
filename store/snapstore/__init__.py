"""A Git-free, content-addressed snapshot store. This namespace is the whole public API."""

from snapstore.api.diff import Change, Diff
from snapstore.api.project import Project
from snapstore.api.results import Checkout, Entry, Ignored, LogEntry, Skipped, Snapshot
from snapstore.api.store import Store, diff_folders
from snapstore.compare.hunks import Hunk, Line
from snapstore.errors import CancelledError, DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.kernels import KERNELS
from snapstore.work import Progress

__version__ = "0.1.0"

__all__ = [
    "KERNELS",
    "CancelledError",
    "Change",
    "Checkout",
    "DamageError",
    "Diff",
    "Entry",
    "Hunk",
    "Ignored",
    "InputError",
    "Line",
    "LogEntry",
    "MachineError",
    "Progress",
    "Project",
    "Skipped",
    "Snapshot",
    "SnapstoreError",
    "Store",
    "__version__",
    "diff_folders",
]
