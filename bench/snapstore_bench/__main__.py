"""Times a first and an unchanged snapshot of a folder, beside a hidden Git repository."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from snapstore_bench.measure import disk_bytes, measure


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        git = {"GIT_DIR": f"{scratch}/git", "GIT_WORK_TREE": str(folder)}
        measure([["git", "init", "--quiet"], ["git", "config", "feature.manyFiles", "true"]], folder, git)
        contenders = {
            "git": ([["git", "add", "-A"], ["git", "write-tree"]], git),
            "snap": (
                [[sys.executable, "-m", "snapstore_cli", "snapshot", "."]],
                {"SNAPSTORE_DIR": f"{scratch}/snap"},
            ),
        }
        for name, (commands, environment) in contenders.items():
            os.sync()
            first = measure(commands, folder, environment)
            os.sync()
            unchanged = statistics.median(measure(commands, folder, environment).seconds for _ in range(9))
            print(
                f"{name:5} first {first.seconds:.2f} s, unchanged {unchanged:.3f} s, "
                f"peak {first.peak_bytes >> 20} MiB, disk {disk_bytes(Path(scratch, name)) >> 20} MiB"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
