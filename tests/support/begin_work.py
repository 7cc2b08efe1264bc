"""Leaves every kind of work unfinished in ./store and ./project. It runs under any release."""

import os
from pathlib import Path

from snapstore import Store, TaskBoard, pause

folder = Path("project").resolve()
(folder / "src").mkdir(parents=True)
(folder / "large").write_bytes(b"".join(b"row %d\n" % (number % 5003) for number in range(520_000)))
store = Store.open("store")
project = store.project(folder)
for version in ("first", "forgotten", "second"):
    (folder / "src/main").write_text("".join(f"line {number}\n" for number in range(200)) + version)
    project.snapshot(message=version, tag="v1" if version == "first" else None)
project.forget(["@~1"])


def run_that_writes(name, *paths):
    run = project.copy_in(name=name, isolation="fresh")
    for path in paths:
        (run.workspace / path).write_text(name)
    return run


def task(id, script, **more):
    return {"task_id": id, "goal": "all", "command": ["sh", "-c", script], "affects_files": [id], **more}


board = TaskBoard(project, Path("root").resolve())
board.add([task("a", "echo a > a")])
board.run(jobs=1)
board.add([task("b", "cp a b", depends_on=["a"])])

run_that_writes("open", "open")
run_that_writes("staged", "staged").stop()
undoable, interrupted = run_that_writes("undoable", "undoable"), run_that_writes("interrupted", "one", "two")
undoable.stop()
interrupted.stop()
undoable.apply()
pause.hook = lambda name: name == "write.moved" and os._exit(0)
interrupted.apply()
raise SystemExit("the apply was not interrupted")
