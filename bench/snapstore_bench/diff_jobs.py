"""The peers of a small diff: `diff -rq` for two folders, and a Python that only imports what snap needs."""

import os
import sys
from pathlib import Path

from snapstore_bench.generator import IGNORED_FOLDER
from snapstore_bench.measure import SNAP, Command, wrong_result
from snapstore_bench.peers import DiffR, Snap

FOLDER_DIFF = "diff of two folders"
BARE_PYTHON = "Python's own start"
BARE_PYTHON_COMMAND = (sys.executable, "-c", "import argparse, blake3, lmdb, msgspec, zstandard")

_REPEATS = 3


def folder_diffs(snap: Snap, peer: DiffR, copy: Path, edited: list[str]) -> None:
    """`copy` is the project as it was before `edited`. An untimed turn brings both into the page cache."""
    ours: Command = [*SNAP, "diff", "--name-status", "-z", "--exclude", f"/{IGNORED_FOLDER}", copy, "."]
    theirs: Command = ["diff", "-rq", "--no-dereference", "-x", IGNORED_FOLDER, copy, "."]
    for job in [None, *[FOLDER_DIFF] * _REPEATS]:
        peer.time(job, [theirs], worst_code=1)
        if peer.meter.output.count(os.fsencode(copy)) < len(edited):
            raise wrong_result(peer.name, "did not list the edited files")
        snap.time(job, [ours])
        fields = os.fsdecode(snap.meter.output).split("\0")[:-1]
        listed = zip(fields[::2], fields[1::2], strict=True)
        # The copy lacks the ignored files, which are listed as added.
        if {path for status, path in listed if status != "A"} != set(edited):
            raise wrong_result(snap.name, "did not list just the edited files")
