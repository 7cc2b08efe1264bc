"""One round of the benchmark: every job, done by each contender in turn, and checked."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from snapstore import Store
from snapstore_bench.change_jobs import FEW, PLAIN_DISK, WORKTREE, kept_overlays, reflinked, watched
from snapstore_bench.corpus import Corpus
from snapstore_bench.diff_jobs import BARE_PYTHON, BARE_PYTHON_COMMAND, folder_diffs
from snapstore_bench.measure import SNAP, disk_bytes, timed_call, wrong_result
from snapstore_bench.peers import Contender, Copy, DiffR, Git, Snap, TarZstd
from snapstore_bench.tar_jobs import export_and_import

C = TypeVar("C", bound=Contender)

MANY = 5000
COLLECTED_SIZE = "store size after gc"
LOCAL_RUN = f"run with {FEW} edits"
ISOLATED_RUNS = {name: f"{LOCAL_RUN}, under {name}" for name in ("bwrap", "landlock", "seatbelt")}

_SHORT_JOB_REPEATS = 5
# Long enough for snap and Git to trust the timestamps of what was just written.
_SETTLE_SECONDS = 1.05


class Round:
    def __init__(self, corpus: Corpus, contenders: list[Contender], folder: Path) -> None:
        """The order of `contenders` differs from round to round."""
        self._corpus, self._contenders, self._folder = corpus, contenders, folder
        self._snap = next(self._of_type(Snap))
        self._meter = self._snap.meter

    def play(self) -> None:
        for contender in self._contenders:
            contender.prepare()
        self._first_snapshots()
        self._first_collection()
        self._checkouts([item for item in self._contenders if not item.is_incremental])
        for peer in self._of_type(TarZstd):
            export_and_import(self._corpus, self._snap, peer, self._folder / "tar-jobs")
        for _ in range(_SHORT_JOB_REPEATS):
            self._snapshots("unchanged snapshot")
        for _ in range(_SHORT_JOB_REPEATS):
            edited = self._edit(FEW)
            self._snapshots(f"snapshot of {FEW} edits")
            self._diffs(f"diff of {FEW} edits", edited)
            self._snap.time(BARE_PYTHON, [BARE_PYTHON_COMMAND])
        self._library_calls()
        self._checkouts([item for item in self._contenders if item.is_incremental])
        self._folder_diffs()
        self._runs()
        self._snapshots(None)
        self._change_jobs()
        self._snapshots(None)
        edited = self._edit(MANY)
        self._snapshots(None)
        for _ in range(3):
            self._diffs(f"diff of {edited:,} edits" if edited > FEW else None, edited)

    def _of_type(self, wanted: type[C]) -> Iterator[C]:
        return (contender for contender in self._contenders if isinstance(contender, wanted))

    def _edit(self, count: int) -> int:
        twins = {item.project for item in self._contenders} - {self._corpus.folder}
        edited = self._corpus.edit(count, twins)
        time.sleep(min(_SETTLE_SECONDS, self._corpus.files / 10_000))
        return len(edited)

    def _first_snapshots(self) -> None:
        for contender in self._contenders:
            if contender.snapshot():
                # The same page cache for all: each finds every file in it.
                self._corpus.check_files(contender.project, "the scratch copy")
                contender.take_snapshot("first snapshot")
                self._meter.results.disk_bytes[contender.name] = disk_bytes(contender.state)

    def _first_collection(self) -> None:
        """It works on a copy, so that the other jobs meet a store that has had no `gc`."""
        snap, store = self._snap, self._folder / "collected"
        shutil.copytree(snap.state, store)
        snap.time("first gc", [[*SNAP, "--store", store, "gc"]])
        self._meter.results.added_bytes[COLLECTED_SIZE, snap.name] = disk_bytes(store)
        snap.run([[*SNAP, "--store", store, "verify"]])
        shutil.rmtree(store)

    def _snapshots(self, job: str | None) -> None:
        for contender in self._contenders:
            if contender.snapshot() and contender.is_incremental and (job or contender.diff()):
                contender.take_snapshot(job)

    def _diffs(self, job: str | None, edited: int) -> None:
        for contender in filter(lambda item: item.diff(), self._contenders):
            contender.time(job, contender.diff())
            if (b"\n" + contender.meter.output).count(b"\ndiff --git ") != edited:
                raise wrong_result(contender.name, f"did not show the {edited} edited files")

    def _checkouts(self, contenders: list[Contender]) -> None:
        """The copies stay until the round ends, since some file systems create slowly after deletions."""
        for contender in filter(lambda item: item.checkout(), contenders):
            copy = self._folder / f"{contender.name}-copy"
            copy.mkdir()
            contender.time("checkout", contender.checkout(), copy)
            self._corpus.check_copy(copy, contender.name)

    def _folder_diffs(self) -> None:
        edited = self._corpus.edit(FEW)
        for contender in self._of_type(DiffR):
            commands = contender.compare(self._folder / "snap-copy")
            contender.time(f"diff of {FEW} edits", commands, worst_code=1)
            if not all(os.fsencode(path) in contender.meter.output for path in edited if path.isascii()):
                raise wrong_result(contender.name, "did not show the edited files")
            folder_diffs(self._snap, contender, self._folder / "snap-copy", edited)

    def _library_calls(self) -> None:
        snap, git = self._snap, next(self._of_type(Git), None)

        def call(job: str, function: Callable[[], object]) -> None:
            self._meter.time(f"library: {job}", snap.name, partial(timed_call, function))

        with Store.open(snap.state) as store:
            project = store.project(snap.project)
            ids = [project.snapshot().id]
            changes: list[object] = []
            for _ in range(_SHORT_JOB_REPEATS):
                call("unchanged snapshot", lambda: ids.append(project.snapshot().id))
                if ids[-1] != ids[-2]:
                    raise wrong_result("the library", "gave another id for an unchanged folder")
                if git:
                    git.time("status", git.status())
                snap.time("status", snap.status())
                edited = self._edit(FEW)
                call(f"snapshot of {FEW} edits", lambda: ids.append(project.snapshot().id))
                changes.clear()
                call(f"diff of {FEW} edits", lambda: changes.extend(store.diff(*ids[-2:])))
                if len(changes) != edited:
                    raise wrong_result("the library", f"found {len(changes)} of {edited} edits")
                if git:
                    git.take_snapshot()
        for contender in self._contenders:
            if contender.snapshot() and contender.is_incremental:
                contender.take_snapshot()

    def _runs(self) -> None:
        jobs = {"local": LOCAL_RUN} | {
            n: job for n, job in ISOLATED_RUNS.items() if self._snap.can_isolate(n)
        }
        # The first run fills the workspace that the others reuse.
        for provider, job in [("local", None), *list(jobs.items()) * _SHORT_JOB_REPEATS]:
            paths = self._corpus.choose(FEW)
            self._snap.time(job, Snap.edit_in_a_run(paths, "--provider", provider, "--yes"))
            if self._corpus.changed(paths) != len(paths):
                raise wrong_result("snap run", "did not apply every edit")

    def _change_jobs(self) -> None:
        corpus, snap, git, folder = self._corpus, self._snap, next(self._of_type(Git), None), self._folder
        if git:
            worktree = folder / "worktree"
            git.time(WORKTREE, [["git", "worktree", "add", "--quiet", "--detach", worktree, "HEAD"]])
            corpus.check_copy(worktree, "git worktree add")
        if can_overlay := snap.can_overlay():
            kept_overlays(corpus, snap)
        for copy in reflinked(snap, next(self._of_type(Copy), None), folder / "reflinked"):
            corpus.check_copy(copy, "a reflinked copy")
        watched(corpus, snap, git, with_overlays=can_overlay)
        self._meter.results.added_bytes[PLAIN_DISK, snap.name] = disk_bytes(folder / "snap-copy")
