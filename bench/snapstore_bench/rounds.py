"""One round of the benchmark: every job, done by each contender in turn, and checked."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from snapstore import Store
from snapstore_bench.change_jobs import FEW, PLAIN_DISK, ChangeJobs
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import Sample, disk_bytes, timed_call, wrong_result
from snapstore_bench.peers import Contender, Copy, DiffR, Git, Snap

C = TypeVar("C", bound=Contender)

MANY = 5000
LOCAL_RUN = f"run with {FEW} edits"
ISOLATED_RUN = f"{LOCAL_RUN}, under bwrap"

_SHORT_JOB_REPEATS = 5
# Long enough for snap and Git to trust the timestamps of what was just written.
_SETTLE_SECONDS = 1.05


class Results:
    def __init__(self) -> None:
        self.samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        self.disk_bytes: dict[str, int] = {}
        self.added_bytes: dict[tuple[str, str], int] = {}
        self.watcher_bytes: int | None = None


class Round:
    def __init__(
        self,
        corpus: Corpus,
        contenders: list[Contender],
        folder: Path,
        results: Results,
        announce: Callable[[str], None],
    ) -> None:
        """The order of `contenders` differs from round to round."""
        self._corpus = corpus
        self._contenders = contenders
        self._folder = folder
        self._results = results
        self._announce = announce
        self._snap = next(self._of_type(Snap))

    def play(self) -> None:
        for contender in self._contenders:
            contender.prepare()
        self._first_snapshots()
        self._checkouts([item for item in self._contenders if not item.is_incremental])
        for _ in range(_SHORT_JOB_REPEATS):
            self._snapshots("unchanged snapshot")
        for _ in range(_SHORT_JOB_REPEATS):
            edited = self._edit(FEW)
            self._snapshots(f"snapshot of {FEW} edits")
            self._diffs(f"diff of {FEW} edits", edited)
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

    def _time(self, job: str | None, contender: Contender, run: Callable[[], Sample]) -> None:
        self._announce(f"{job or 'preparing'}: {contender.name}")
        # What the last contender left unflushed must not be this one's burden.
        os.sync()
        sample = run()
        if job is not None:
            self._results.samples[job, contender.name].append(sample)

    def _edit(self, count: int) -> int:
        twins = {item.project for item in self._contenders} - {self._corpus.folder}
        edited = self._corpus.edit(count, twins)
        time.sleep(min(_SETTLE_SECONDS, self._corpus.files / 10_000))
        return len(edited)

    def _snapshot(self, job: str | None, contender: Contender) -> None:
        self._time(job, contender, lambda: contender.run(contender.snapshot()))
        contender.after_snapshot()

    def _first_snapshots(self) -> None:
        for contender in self._contenders:
            if contender.snapshot():
                # The same page cache for all: each finds every file in it.
                self._corpus.check_files(contender.project, "the scratch copy")
                self._snapshot("first snapshot", contender)
                self._results.disk_bytes[contender.name] = disk_bytes(contender.state)

    def _snapshots(self, job: str | None) -> None:
        for contender in self._contenders:
            if contender.snapshot() and contender.is_incremental and (job or contender.diff()):
                self._snapshot(job, contender)

    def _diffs(self, job: str | None, edited: int) -> None:
        for contender in filter(lambda item: item.diff(), self._contenders):
            self._time(job, contender, partial(contender.run, contender.diff()))
            if (b"\n" + contender.meter.output).count(b"\ndiff --git ") != edited:
                raise wrong_result(contender.name, f"did not show the {edited} edited files")

    def _checkouts(self, contenders: list[Contender]) -> None:
        """The copies stay until the round ends, since some file systems create slowly after deletions."""
        for contender in filter(lambda item: item.checkout(), contenders):
            copy = self._folder / f"{contender.name}-copy"
            copy.mkdir()
            self._time("checkout", contender, partial(contender.run, contender.checkout(), copy))
            self._corpus.check_copy(copy, contender.name)

    def _folder_diffs(self) -> None:
        edited = self._corpus.edit(FEW)
        for contender in self._of_type(DiffR):
            commands = contender.compare(self._folder / "snap-copy")
            self._time(f"diff of {FEW} edits", contender, partial(contender.run, commands, worst_code=1))
            if not all(os.fsencode(path) in contender.meter.output for path in edited if path.isascii()):
                raise wrong_result(contender.name, "did not show the edited files")

    def _library_calls(self) -> None:
        snap = self._snap
        with Store.open(snap.state) as store:
            project = store.project(snap.project)
            ids = [project.snapshot().id]
            changes: list[object] = []

            def snapshot() -> None:
                ids.append(project.snapshot().id)

            for _ in range(_SHORT_JOB_REPEATS):
                self._time("library: unchanged snapshot", snap, partial(timed_call, snapshot))
                if ids[-1] != ids[-2]:
                    raise wrong_result("the library", "gave another id for an unchanged folder")
                for git in self._of_type(Git):
                    self._time("status", git, partial(git.run, git.status()))
                self._time("status", snap, partial(snap.run, snap.status()))
                edited = self._edit(FEW)
                job = f"library: snapshot of {FEW} edits"
                self._time(job, snap, partial(timed_call, snapshot))
                changes.clear()
                job = f"library: diff of {FEW} edits"
                self._time(job, snap, partial(timed_call, lambda: changes.extend(store.diff(*ids[-2:]))))
                if len(changes) != edited:
                    raise wrong_result("the library", f"found {len(changes)} of {edited} edits")
                for git in self._of_type(Git):
                    self._snapshot(None, git)
        for contender in self._contenders:
            if contender.snapshot() and contender.is_incremental:
                self._snapshot(None, contender)

    def _runs(self) -> None:
        jobs = {"local": LOCAL_RUN} | ({"bwrap": ISOLATED_RUN} if self._snap.can_isolate() else {})
        # The first run fills the workspace that the others reuse.
        for provider, job in [("local", None), *list(jobs.items()) * _SHORT_JOB_REPEATS]:
            paths = self._corpus.choose(FEW)
            commands = self._snap.edit_in_a_run(paths, "--provider", provider, "--yes")
            self._time(job, self._snap, partial(self._snap.run, commands))
            if self._corpus.changed(paths) != len(paths):
                raise wrong_result("snap run", "did not apply every edit")

    def _change_jobs(self) -> None:
        snap, git, results = self._snap, next(self._of_type(Git), None), self._results
        jobs = ChangeJobs(self._corpus, snap, git, self._time)
        if git is not None:
            jobs.worktree(self._folder / "worktree")
            self._corpus.check_copy(self._folder / "worktree", "git worktree add")
        if can_overlay := snap.can_overlay():
            jobs.kept_overlays()
        for copy in jobs.reflinked(next(self._of_type(Copy), None), self._folder / "reflinked"):
            self._corpus.check_copy(copy, "a reflinked copy")
        jobs.watched(with_overlays=can_overlay)
        results.added_bytes |= jobs.added_bytes | {
            (PLAIN_DISK, snap.name): disk_bytes(self._folder / "snap-copy")
        }
        results.watcher_bytes = jobs.watcher_bytes
