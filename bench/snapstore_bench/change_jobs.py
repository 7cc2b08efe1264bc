"""The jobs whose cost should follow the change: those with a watcher, and new copy-on-write workspaces."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Sample, disk_bytes, wrong_result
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


class ChangeJobs:
    def __init__(
        self,
        project: Corpus,
        snap: Snap,
        git: Git | None,
        time: Callable[[str | None, Contender, Callable[[], Sample]], None],
    ) -> None:
        """`snap` and `git` already have a snapshot. `time` takes the job's name, or None for a warm-up."""
        self._project = project
        self._snap = snap
        self._git = git
        self._time = time
        self.added_bytes: dict[tuple[str, str], int] = {}
        self.watcher_bytes: int | None = None

    def watched(self, *, with_overlays: bool) -> None:
        with ExitStack() as stack:
            able: list[Snap | Git] = [self._snap, *filter(None, [self._git])]
            contenders = [each for each in able if stack.enter_context(each.watching())]
            for number in range(2 + _REPEATS):
                # The first turns let each take note of its watcher.
                self._status(WATCHED_STATUS if number >= 2 else None, contenders)
                self._snapshot(WATCHED_SNAPSHOT if number >= 2 else None, contenders)
                contenders.reverse()
            if self._snap not in contenders:
                return
            for job in [None, *[WATCHED_OVERLAY_RUN, APPLIED_OVERLAY_RUN] * 5] if with_overlays else ():
                self._overlay_run(job, "--yes" if job == APPLIED_OVERLAY_RUN else "--keep")
            self.watcher_bytes = self._snap.watcher_bytes()

    def kept_overlays(self) -> None:
        self._overlay_run("first overlay run, with its layer", "--keep")
        before = disk_bytes(self._snap.state)
        for _ in range(FEW):
            self._overlay_run(OVERLAY_RUN, "--keep")
        self.added_bytes[KEPT_RUNS, self._snap.name] = disk_bytes(self._snap.state) - before

    def worktree(self, folder: Path) -> None:
        assert self._git is not None
        self._time(WORKTREE, self._git, partial(self._git.run, self._git.add_worktree(folder)))

    def reflinked(self, copier: Contender | None, folder: Path) -> list[Path]:
        """Returns the copies. There are none unless the file system has reflinks."""
        snap, new = self._snap, [[*SNAP, "in", "--copy", "reflink", "--isolation", "fresh", "--json"]]
        self._time(None, snap, partial(snap.run, new, worst_code=255))
        if "error" in json.loads(snap.meter.output):
            return []
        self._time_and_weigh(snap, partial(snap.run, new))
        copies = [Path(json.loads(snap.meter.output)["workspace"])]
        if copier is not None:
            folder.mkdir()
            commands = [[program, "--reflink=always", *rest] for program, *rest in copier.checkout()]
            self._time_and_weigh(copier, partial(copier.run, commands, folder))
            copies.append(folder)
        return copies

    def _time_and_weigh(self, contender: Contender, run: Callable[[], Sample]) -> None:
        """Only the file system itself knows what shared blocks take."""
        os.sync()
        before = shutil.disk_usage(self._snap.state).used
        self._time(REFLINKED, contender, run)
        os.sync()
        self.added_bytes[REFLINKED_DISK, contender.name] = shutil.disk_usage(self._snap.state).used - before

    def _status(self, job: str | None, contenders: list[Snap | Git]) -> None:
        (path,) = self._project.edit(1)
        for contender in contenders:
            self._time(job, contender, partial(contender.run, contender.status()))
            if path.isascii() and os.fsencode(os.path.basename(path)) not in contender.meter.output:
                raise wrong_result(contender.name, "did not list the edited file")

    def _snapshot(self, job: str | None, contenders: list[Snap | Git]) -> None:
        self._project.edit(1)
        for contender in contenders:
            self._time(job, contender, partial(contender.run, contender.snapshot()))
            contender.after_snapshot()
            contender.run(contender.diff())
            if job and b"diff --git " not in contender.meter.output:
                raise wrong_result(contender.name, "did not record the edits")

    def _overlay_run(self, job: str | None, ending: str) -> None:
        snap, paths = self._snap, self._project.choose(FEW)
        flags = ("--provider", "bwrap", "--copy", "overlay", "--isolation", "fresh", "--json", ending)
        self._time(job, snap, partial(snap.run, snap.edit_in_a_run(paths, *flags)))
        applied = len(paths) if ending == "--yes" else 0
        if (len(json.loads(snap.meter.output)["changes"]), self._project.changed(paths)) != (
            len(paths),
            applied,
        ):
            raise wrong_result("snap run", "did not bring back every edit from its overlay")
