"""How a store grows under many small snapshots of a scratch copy of DIR, and how far it shrinks again.

python -m snapstore_bench.growth DIR [--snapshots N]
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from snapstore import Store
from snapstore_bench.measure import disk_bytes

_EDITS_EACH = 10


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

        project.snapshot()
        note("one_snapshot")
        files = [entry.path for entry in project.ls("@", recursive=True) if entry.kind == "file"]
        files = [path for path in files if not path.endswith("ignore")]
        for number in range(snapshots):
            for path in rng.sample(files, min(_EDITS_EACH, len(files))):
                with open(project.folder / path, "a") as file:
                    file.write(f"/* edit {number} */\n")
            project.snapshot()
        note("all_snapshots_before_gc")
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
