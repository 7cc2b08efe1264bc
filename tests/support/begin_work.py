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


def begin_what_later_releases_can():
    """In a second project: forks, a follow-up, an apply by hunk, a result from elsewhere, and a rewind."""
    more = store.project(Path("more").resolve())
    more.folder.mkdir()
    text = "".join(f"line {number}\n" for number in range(20))
    for name in ("forked", "continued", "halved", "key"):
        (more.folder / name).write_text(text)
    (more.folder / "key").chmod(0o600)

    def worked(files, **options):
        run = more.copy_in(isolation="fresh", **options)
        for path, content in files.items():
            (run.workspace / path).write_text(content)
        run.stop()
        return run

    worked({"forked": f"parent\n{text}", "inherited": ""}, name="parent")
    worked({"forked": f"{text}fork\n"}, name="fork", fork="parent")
    worked({"continued": f"first\n{text}"}, name="continued").apply()
    (more.folder / "continued").write_text(f"first\n{text}user\n")
    worked({"second": ""}, continue_run="continued")
    halved = worked({"halved": f"top\n{text}bottom\n"}, name="halved")
    halved.apply(hunks=[next(next(iter(halved.diff())).hunks()).id])
    both = more.copy_in(name="both", isolation="fresh")
    (both.workspace / "own").write_text("")
    more.checkout(both.base, "elsewhere")
    Path("elsewhere/foreign").write_text("")
    both.copy_out(Path("elsewhere"))
    for prompt in ("one", "two"):
        more.checkpoint("turn_start", agent="a", conversation="c", message=prompt)
        (more.folder / f"turn {prompt}").write_text("")
        more.checkpoint("turn_end", agent="a", conversation="c")
    more.rewind()
    (more.folder / "key").write_text("later")
    more.restore("@", paths=["key"])


if hasattr(project, "checkpoint"):
    begin_what_later_releases_can()
Path("more").mkdir(exist_ok=True)
run_that_writes("open", "open")
run_that_writes("staged", "staged").stop()
undoable, interrupted = run_that_writes("undoable", "undoable"), run_that_writes("interrupted", "one", "two")
undoable.stop()
interrupted.stop()
undoable.apply()
pause.hook = lambda name: name == "write.moved" and os._exit(0)
interrupted.apply()
raise SystemExit("the apply was not interrupted")
