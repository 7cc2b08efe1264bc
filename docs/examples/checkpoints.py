"""Checkpoints around an agent's steps, in place of a hidden Git repository.

python checkpoints.py FOLDER
"""

import sys

from snapstore import Store

with Store.open() as store:
    project = store.project(sys.argv[1])
    checkpoints = [project.snapshot(message="start", labels={"chat": "1"}).id]
    for name in ("good.txt", "bad.txt", "later.txt"):
        (project.folder / name).write_text("an agent wrote this\n")
        checkpoints.append(project.snapshot(message=f"wrote {name}", labels={"chat": "1"}).id)
    (project.folder / "mine.txt").write_text("the user wrote this\n")

    # From after the second step to before it. The third step and the user's file stay.
    for written in project.apply_between(checkpoints[2], checkpoints[1]).applied:
        print(written.status, written.path)

    project.forget(labels={"chat": "1"}, keep_last=2)
    store.gc()
