"""How snap's costs grow: with the files in a tree or in one folder, a file's size, staged runs and cores.

python -m snapstore_bench.scale {bulk,tree,wide,huge,sqlite,runs} SIZE [--jobs N] [--scratch DIR]
SIZE is in files, MiB or runs.
"""

import json
import os
import random
import shutil
import sqlite3
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from snapstore import Store
from snapstore_bench import generator
from snapstore_bench.benchmark import check_space
from snapstore_bench.change_jobs import FEW, WATCHED_STATUS, watched
from snapstore_bench.corpus import Corpus, append
from snapstore_bench.measure import SNAP, Meter, disk_bytes, wrong_result
from snapstore_bench.peers import Git, Snap
from snapstore_bench.trial import Figures, main

_REPEATS = 5
_ROUNDS_OF_GROWTH = 20
_ROW_BYTES = 1000
_ROWS_CHANGED = 100


class _Trial:
    """Times whole commands on one project."""

    def __init__(self, top: Path, meter: Meter, jobs: int) -> None:
        self.top, self.project, self.meter = top, top / "project", meter
        self._snap = [*SNAP, "--store", str(top / "store"), "--json"]
        self._snap += ["--jobs", str(jobs)] if jobs else []
        self.extras: dict[str, Figures] = {}

    def time(self, job: str, *arguments: str) -> Any:
        self.meter.time(job, "", lambda: self.meter.run([*self._snap, *arguments], self.project))
        return json.loads(self.meter.output)

    def snapshots_and_checkout(self, files: int) -> None:
        time.sleep(0.1)
        first = self.time("first snapshot", "snapshot", ".")
        for _ in range(_REPEATS):
            self.time("unchanged snapshot", "snapshot")
        if not first["files"] == self.time("checkout", "checkout", "@", "../copy")["files"] == files:
            raise wrong_result("snap", f"did not record and write {files} files")

    def small_changes(self, paths: list[str]) -> None:
        for _ in range(_REPEATS):
            append(self.project, random.sample(paths, FEW), "/* edit */\n")
            self.time("snapshot of 10 edits", "snapshot")
            self.time("diff of 10 edits", "diff", "@~1", "@")
            applied = self.time("apply of 10 edits", "apply", "--yes", "--between", "@", "@~1")["applied"]
            if len(applied) != FEW:
                raise wrong_result("snap apply", "did not write every edit")
            self.time("snapshot of 10 edits", "snapshot")

    def growth(self, job: str, edit: Callable[[], object]) -> None:
        before = disk_bytes(self.top / "store")
        for _ in range(_ROUNDS_OF_GROWTH):
            edit()
            self.time(job, "snapshot")
        self.extras[job] = {"kib_each": (disk_bytes(self.top / "store") - before) // _ROUNDS_OF_GROWTH >> 10}


def _bulk(trial: _Trial, files: int) -> None:
    """Only the jobs that touch every file. It needs so little room that a large tree fits a tmpfs."""
    check_space(trial.top, 3 * files * generator.MEAN_BYTES_PER_FILE // 2)
    generator.generate(trial.project, files)
    first = trial.time("first snapshot", "snapshot", ".")
    for _ in range(_REPEATS):
        trial.time("unchanged snapshot", "snapshot")
    shutil.rmtree(trial.project)
    trial.project.mkdir()
    if not first["files"] == trial.time("checkout", "checkout", first["id"], "../copy")["files"] == files:
        raise wrong_result("snap", f"did not record and write {files} files")


def _tree(trial: _Trial, files: int) -> None:
    check_space(trial.top, 5 * files * generator.MEAN_BYTES_PER_FILE)
    generator.generate(trial.project, files)
    trial.snapshots_and_checkout(files)
    with Store.open(trial.top / "store") as store:
        entries = store.project(trial.project).ls("@", recursive=True)
        paths = [entry.path for entry in entries if entry.path.endswith(".md")]
    trial.small_changes(paths)
    _watched(trial)


def _watched(trial: _Trial) -> None:
    """Git takes part if it is installed."""
    snap = Snap(trial.meter, trial.project, trial.top / "store")
    git = Git(trial.meter, trial.project, trial.top / "git") if Git.is_installed() else None
    if git is not None:
        git.prepare()
        # Its first snapshot is not timed here, and goes fastest straight into packs without compression.
        # Git's time grows with the square of the objects in such a pack, so they are kept small.
        settings = ("core.bigFileThreshold=1", "pack.compression=0", "pack.packSizeLimit=128m")
        git.run([["git", *(word for setting in settings for word in ("-c", setting)), "add", "-A"]])
        git.run([["git", "multi-pack-index", "write"]])
        git.run(git.snapshot())
        git.after_snapshot()

    with Store.open(snap.state) as store:
        corpus = Corpus(trial.project, store, read_all=False)
    watched(corpus, snap, git, with_overlays=snap.can_overlay())
    if (size := trial.meter.results.watcher_bytes) is not None:
        trial.extras[f"snap: {WATCHED_STATUS}"] = {"watcher_mib": size >> 20}


def _wide(trial: _Trial, files: int) -> None:
    trial.project.mkdir()
    paths = [f"file{number}.txt" for number in range(files)]
    for path in paths:
        (trial.project / path).write_text(f"{path}\n" * 100)
    trial.snapshots_and_checkout(files)
    trial.small_changes(paths)
    trial.growth("snapshot of 1 edit", lambda: (trial.project / random.choice(paths)).write_text("edit\n"))


def _huge(trial: _Trial, mebibytes: int) -> None:
    check_space(trial.top, 3 * mebibytes << 20)
    trial.project.mkdir()
    with open(trial.project / "huge", "wb") as file:
        for number in range(mebibytes):
            file.write(os.urandom(1 << 18) + b"%016d" % number * (3 << 14))
    trial.snapshots_and_checkout(1)
    append(trial.project, ["huge"], "!")
    stored = trial.time("snapshot of an appended byte", "snapshot")["stored_bytes"]
    trial.extras["snapshot of an appended byte"] = {"stored_mib": round(stored / 2**20, 1)}


def _sqlite(trial: _Trial, mebibytes: int) -> None:
    trial.project.mkdir()
    rows = range((mebibytes << 20) // _ROW_BYTES)
    with closing(sqlite3.connect(trial.project / "data.db")) as database:
        database.execute("create table rows (id integer primary key, value blob)")

        def fill(ids: Iterable[int]) -> None:
            with database:
                values = ((id, os.urandom(_ROW_BYTES)) for id in ids)
                database.executemany("insert or replace into rows values (?, ?)", values)

        fill(rows)
        trial.snapshots_and_checkout(1)
        trial.growth("snapshot of 100 changed rows", lambda: fill(random.sample(rows, _ROWS_CHANGED)))


def _runs(trial: _Trial, count: int) -> None:
    generator.generate(trial.project, 1000)
    with Store.open(trial.top / "store") as store:
        for number in range(count):
            run = store.project(trial.project).copy_in(name=f"run{number}")
            (run.workspace / run.name).write_text(run.name)
            run.stop()
    for number in range(min(count, _REPEATS)):
        trial.time("ps", "ps")
        trial.time("diff", "diff", "--run", f"run{number}")
        trial.time("apply", "apply", "--yes", "--run", f"run{number}")


_TRIALS = {"bulk": _bulk, "tree": _tree, "wide": _wide, "huge": _huge, "sqlite": _sqlite, "runs": _runs}


def measure(top: Path, kind: str, size: int, jobs: int = 0) -> Iterator[Figures]:
    if kind not in _TRIALS:
        raise SystemExit(f"choose from {', '.join(_TRIALS)}")
    with Meter(top) as meter:
        _TRIALS[kind](trial := _Trial(top, meter, jobs), size)
    for (job, who), samples in meter.results.samples.items():
        name, last = f"{who}: {job}" if who else job, samples[-1]
        yield {
            "job": name,
            "seconds": round(statistics.median(sample.seconds for sample in samples), 3),
            "cpu_seconds": round(last.cpu_seconds, 2),
            "serial_seconds": round(last.serial_seconds, 2),
            "heap_mib": last.heap_bytes >> 20,
            "resident_mib": last.peak_bytes >> 20,
            **trial.extras.get(name, {}),
        }


if __name__ == "__main__":
    main(measure)
