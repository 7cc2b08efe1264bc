"""Checkpoints around an agent's steps, in place of a hidden Git repository.

python checkpoints.py FOLDER
"""

import sys

from snapstore import Store

with Store.open() as store:
    project = store.project(sys.argv[1])
    chat = {"agent": "mine", "conversation": "1"}

    project.checkpoint(event="turn_start", message="write three files", **chat)
    steps = {}
    for name in ("good.txt", "bad.txt", "later.txt"):
        (project.folder / name).write_text("an agent wrote this\n")
        steps[name] = project.checkpoint(event="tool", tool="write", message=name, **chat)
    project.checkpoint(event="turn_end", **chat)
    (project.folder / "mine.txt").write_text("the user wrote this\n")

    # This undoes the second step alone. `project.rewind()` would undo all three, and also keep mine.txt.
    for written in project.revert(f"@{steps['bad.txt'].entry}").applied:
        print(written.status, written.path)

    project.trim_checkpoints()
