"""How a store grows under many small snapshots of a scratch copy of DIR, and how far it shrinks again.

python -m snapstore_bench.growth DIR [--snapshots N]
"""

import argparse
import json
import os
import random
import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from snapstore import Store
from snapstore_bench.change_jobs import FEW
from snapstore_bench.measure import disk_bytes, timed_call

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
    return list(map(statistics.median, seconds))


def growth(source: Path, top: Path, snapshots: int) -> dict[str, float]:
    rng = random.Random(1)
    with Store.open(top / "source-store") as store:
        store.checkout(source, top / "project")
    sizes: dict[str, float] = {}
    with Store.open(top / "store") as store:
        project = store.project(top / "project")

        def note(name: str) -> None:
            sizes[f"{name}_mib"] = round(disk_bytes(store.path) / 2**20, 1)

        def collect(name: str) -> None:
            started = time.perf_counter()
            store.gc()
            sizes[f"{name}_gc_seconds"] = round(time.perf_counter() - started, 1)
            note(name)

        first = project.snapshot().id
        note("one_snapshot")
        files = [entry.path for entry in project.ls("@", recursive=True) if entry.kind == "file"]
        files = [path for path in files if not path.endswith("ignore")]
        seconds = []
        for number in range(snapshots):
            for path in rng.sample(files, min(FEW, len(files))):
                with open(project.folder / path, "a") as file:
                    file.write(f"/* edit {number} */\n")
            seconds.append(timed_call(project.snapshot).seconds)
        note("all_snapshots_before_gc")
        sizes["early_snapshot_seconds"] = round(statistics.median(seconds[:_TIMED_SNAPSHOTS]), 3)
        sizes["late_snapshot_seconds"] = round(statistics.median(seconds[-_TIMED_SNAPSHOTS:]), 3)
        of_first, of_last = _checkout_seconds(store, [first, project.resolve("@")], top / "checkout")
        sizes["last_checkout_to_first"] = round(of_last / of_first, 2)
        collect("all_snapshots")
        project.forget(keep_last=1)
        collect("last_snapshot")
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--snapshots", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="snap-growth-") as top:
        print(json.dumps(growth(args.folder, Path(top), args.snapshots), indent=2))


if __name__ == "__main__":
    main()
