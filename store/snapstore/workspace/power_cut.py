"""Tells the damage that a power cut does to a workspace from the work of its run.

A workspace is not flushed, since that would slow every copy-in. After a cut its files may be empty,
cut short, zeroed or missing. Such a change is damage if the machine has restarted since the last look,
or if the ctimes show that nothing has touched the path since then.
"""

import io
from functools import cache

from snapstore import platforms
from snapstore.compare.edits import Edit, State, all_edits, edited_tree
from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.folder.kernels import stats
from snapstore.folder.scan.request import Scan
from snapstore.history import runs
from snapstore.history.runs import RunRecord
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.transfer.raw_reader import RawReader
from snapstore.workspace.protocol import Workspace

_LOST_CONTENT = "its content seems lost in a power cut; if the change is meant, `touch` it in the workspace"
_LOST_PATH = "it has vanished although nothing deleted it, as happens in a power cut"

_BLOCK = 4096


def has_restarted(run: RunRecord) -> bool:
    """Since the last look at the run's workspace."""
    last_seen = run.sandbox.last_seen if run.sandbox else None
    return last_seen is not None and last_seen.boot != platforms.boot_id()


def damaged_paths(run: RunRecord) -> set[bytes]:
    """As the last copy-out found them."""
    return set(run.sandbox.last_seen.damaged) if run.sandbox and run.sandbox.last_seen else set()


def without_damage(
    objects: ObjectStore, ingest: Ingest, workspace: Workspace, run: RunRecord, found: Scan
) -> tuple[Scan, list[bytes]]:
    """Each damaged path keeps the entry that it was last seen with. Also returns those paths."""
    inspector = _Inspector(objects, ingest, workspace, run, found)
    damaged = {edit.path: edit for edit in inspector.edits if inspector.is_damage(edit)}
    if not damaged:
        return found, []
    states = {path: edit.old for path, edit in damaged.items()}
    skipped = [
        SkippedOnDisk(path, SkipReason.UNREADABLE, _LOST_CONTENT if edit.new else _LOST_PATH)
        for path, edit in damaged.items()
        if paths.split(path)[0] not in damaged
    ]
    root = edited_tree(found.read_tree, found.root, states, ingest.add_tree)
    return found._replace(root=root, skipped=sorted(found.skipped + skipped)), [item.path for item in skipped]


class _Inspector:
    def __init__(
        self, objects: ObjectStore, ingest: Ingest, workspace: Workspace, run: RunRecord, found: Scan
    ) -> None:
        last_seen = runs.require_sandbox(run).last_seen
        assert last_seen is not None
        self.edits = all_edits(found.read_tree, last_seen.tree, found.root.id)
        self._objects = objects
        self._change_time = cache(workspace.change_time)
        self._shares_our_clock = cache(workspace.shares_our_clock)
        self._shows_layer_at = workspace.shows_layer_at
        self._commit_once = cache(ingest.commit)
        self._seen_ns = last_seen.time_ns
        self._has_restarted = has_restarted(run)
        self._known = damaged_paths(run)
        self._deleted = {(paths.split(e.path)[1], e.old.id) for e in self.edits if e.old and not e.new}

    def is_damage(self, edit: Edit) -> bool:
        old, new = edit.old, edit.new
        may_be_lost = self._has_restarted or paths.is_within(edit.path, self._known)
        if new is not None and may_be_lost and self._shows_layer_at(edit.path):
            return True
        if old is None:
            return False
        if new is None:
            return self._has_vanished(edit.path)
        if old.kind not in REGULAR_KINDS or new.kind not in REGULAR_KINDS or old.id == new.id:
            return False
        return (
            (new.size >= old.size or new.size % _BLOCK == 0)
            # The run may have moved another file of that name over it.
            and (paths.split(edit.path)[1], new.id) not in self._deleted
            and self._is_unexplained(edit.path)
            and self._has_only_lost_blocks(old, new)
        )

    def _has_vanished(self, path: bytes) -> bool:
        if self._change_time(path) is not None or self._change_time(b"") is None:
            return False
        if paths.is_within(path, self._known):
            return True
        is_touched = self._is_any_touched(*paths.parents(path), b"")
        return not is_touched and (self._has_restarted or self._shares_our_clock())

    def _is_unexplained(self, path: bytes) -> bool:
        if self._has_restarted:
            return True
        changed_ns = self._change_time(path)
        if path in self._known:
            return changed_ns is None or changed_ns <= self._seen_ns
        # A renamed folder brings its files along, with their old ctimes.
        return (
            changed_ns is not None
            and not self._is_any_touched(path, *paths.parents(path))
            and self._shares_our_clock()
        )

    def _is_any_touched(self, *these: bytes) -> bool:
        times = map(self._change_time, these)
        return any(time is not None and stats.may_be_after(time, self._seen_ns) for time in times)

    def _has_only_lost_blocks(self, old: State, new: State) -> bool:
        """Whether each block of the new content is the old one, with zeros from some point on."""
        if new.size == 0:
            return True
        self._commit_once()
        before, after = self._open(old), self._open(new)
        while block := after.read(_BLOCK):
            if not before.read(_BLOCK).startswith(block.rstrip(b"\0")):
                return False
        return True

    def _open(self, file: State) -> io.BufferedReader:
        pieces = BlobReader(self._objects).stream(file.id)
        return io.BufferedReader(RawReader(lambda _: next(pieces, b"")))
