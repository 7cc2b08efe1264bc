"""The jobs whose cost should follow the change: those with a watcher, and new copy-on-write workspaces."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, disk_bytes, wrong_result
from snapstore_bench.peers import Contender, Git, Snap

FEW = 10
WATCHED_STATUS = "watched status"
WATCHED_SNAPSHOT = "watched snapshot of 1 edit"
OVERLAY_RUN = "new overlay run"
WATCHED_OVERLAY_RUN = "new overlay run, watched"
APPLIED_OVERLAY_RUN = "overlay run --yes, watched"
WORKTREE = "new worktree"
REFLINKED = "reflinked workspace"
KEPT_RUNS = f"disk: {FEW} kept overlay runs"
REFLINKED_DISK = f"disk: {REFLINKED}"
PLAIN_DISK = "disk: plain copy"

_REPEATS = 10


def watched(corpus: Corpus, snap: Snap, git: Git | None, *, with_overlays: bool) -> None:
    """`snap` and `git` already have a snapshot."""
    with ExitStack() as stack:
        able: list[Snap | Git] = [snap, git] if git else [snap]
        contenders = [each for each in able if stack.enter_context(each.watching())]
        for number in range(2 + _REPEATS):
            # The first turns let each take note of its watcher.
            is_timed = number >= 2
            (path,) = corpus.edit(1)
            for each in contenders:
                each.time(WATCHED_STATUS if is_timed else None, each.status())
                if path.isascii() and os.fsencode(os.path.basename(path)) not in each.meter.output:
                    raise wrong_result(each.name, "did not list the edited file")
            corpus.edit(1)
            for each in contenders:
                each.take_snapshot(WATCHED_SNAPSHOT if is_timed else None)
                each.run(each.diff())
                if is_timed and b"diff --git " not in each.meter.output:
                    raise wrong_result(each.name, "did not record the edits")
            contenders.reverse()
        if snap in contenders:
            for job in [None, *[WATCHED_OVERLAY_RUN, APPLIED_OVERLAY_RUN] * 5] if with_overlays else ():
                _overlay_run(corpus, snap, job)
            snap.meter.results.watcher_bytes = snap.watcher_bytes()


def kept_overlays(corpus: Corpus, snap: Snap) -> None:
    _overlay_run(corpus, snap, "first overlay run, with its layer")
    before = disk_bytes(snap.state)
    for _ in range(FEW):
        _overlay_run(corpus, snap, OVERLAY_RUN)
    snap.meter.results.added_bytes[KEPT_RUNS, snap.name] = disk_bytes(snap.state) - before


def _overlay_run(corpus: Corpus, snap: Snap, job: str | None) -> None:
    paths, applies = corpus.choose(FEW), job == APPLIED_OVERLAY_RUN
    flags = ("--provider", "bwrap", "--copy", "overlay", "--isolation", "fresh", "--json")
    snap.time(job, snap.edit_in_a_run(paths, *flags, "--yes" if applies else "--keep"))
    changes = json.loads(snap.meter.output)["changes"]
    if len(changes) != len(paths) or corpus.changed(paths) != (len(paths) if applies else 0):
        raise wrong_result("snap run", "did not bring back every edit from its overlay")


def reflinked(snap: Snap, copier: Contender | None, folder: Path) -> list[Path]:
    """Returns the copies. There are none unless the file system has reflinks."""

    def time_and_weigh(who: Contender, commands: Sequence[Command], place: Path | None = None) -> None:
        # Only the file system itself knows what shared blocks take.
        os.sync()
        before = shutil.disk_usage(snap.state).used
        who.time(REFLINKED, commands, place)
        os.sync()
        who.meter.results.added_bytes[REFLINKED_DISK, who.name] = shutil.disk_usage(snap.state).used - before

    new = [[*SNAP, "in", "--copy", "reflink", "--isolation", "fresh", "--json"]]
    snap.time(None, new, worst_code=255)
    if "error" in json.loads(snap.meter.output):
        return []
    time_and_weigh(snap, new)
    workspace = Path(json.loads(snap.meter.output)["workspace"])
    if copier is None:
        return [workspace]
    folder.mkdir()
    time_and_weigh(copier, [[cp, "--reflink=always", *rest] for cp, *rest in copier.checkout()], folder)
    return [workspace, folder]
