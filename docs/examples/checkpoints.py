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
        call = {"tool": "write", "call": name, "files": [name], **chat}
        project.checkpoint(event="tool_start", **call)
        (project.folder / name).write_text("an agent wrote this\n")
        steps[name] = project.checkpoint(event="tool", **call)
        # The user works meanwhile.
        (project.folder / "mine.txt").write_text(f"the user has read {name}\n")
    project.checkpoint(event="turn_end", **chat)

    # The first undoes one step, and the second the rest of the turn. Both keep mine.txt.
    for undone in (project.revert(f"@{steps['bad.txt'].entry}"), project.rewind()):
        print(", ".join(f"{written.status} {written.path}" for written in undone.applied))

    project.trim_checkpoints()
