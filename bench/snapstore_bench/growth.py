"""How a store grows under many small snapshots of a scratch copy of DIR, and how far it shrinks again.

python -m snapstore_bench.growth DIR [--snapshots N]
"""

import os
import random
import shutil
from functools import partial
from pathlib import Path
from statistics import median

from snapstore import Store
from snapstore_bench.change_jobs import FEW
from snapstore_bench.corpus import append
from snapstore_bench.measure import disk_bytes, timed_call
from snapstore_bench.trial import Figures, main

_TIMED_SNAPSHOTS = 100
_CHECKOUT_ROUNDS = 5


def _checkout_seconds(store: Store, ids: list[str], target: Path) -> list[float]:
    """The median for each tree. They take turns."""
    seconds: list[list[float]] = [[] for _ in ids]
    for _ in range(_CHECKOUT_ROUNDS):
        for id, samples in zip(ids, seconds, strict=True):
            os.sync()
            samples.append(timed_call(partial(store.checkout, id, target)).seconds)
            shutil.rmtree(target)
    return list(map(median, seconds))


def trial(top: Path, source: Path, snapshots: int = 1000) -> Figures:
    rng = random.Random(1)
    with Store.open(top / "source-store") as store:
        store.checkout(source, top / "project")
    sizes: Figures = {}
    with Store.open(top / "store") as store:
        project = store.project(top / "project")

        def note(name: str) -> None:
            sizes[f"{name}_mib"] = round(disk_bytes(store.path) / 2**20, 1)

        def collect(name: str) -> None:
            sizes[f"{name}_gc_seconds"] = round(timed_call(store.gc).seconds, 1)
            note(name)

        first = project.snapshot().id
        note("one_snapshot")
        files = [entry.path for entry in project.ls("@", recursive=True) if entry.kind == "file"]
        files = [path for path in files if not path.endswith("ignore")]
        seconds = []
        for number in range(snapshots):
            append(project.folder, rng.sample(files, min(FEW, len(files))), f"/* edit {number} */\n")
            seconds.append(timed_call(project.snapshot).seconds)
        note("all_snapshots_before_gc")
        sizes["early_snapshot_seconds"] = round(median(seconds[:_TIMED_SNAPSHOTS]), 3)
        sizes["late_snapshot_seconds"] = round(median(seconds[-_TIMED_SNAPSHOTS:]), 3)
        of_first, of_last = _checkout_seconds(store, [first, project.resolve("@")], top / "checkout")
        sizes["last_checkout_to_first"] = round(of_last / of_first, 2)
        collect("all_snapshots")
        project.forget(keep_last=1)
        collect("last_snapshot")
    return sizes


if __name__ == "__main__":
    main(trial, in_tmp=True)
