"""One-file tasks, beside a `git worktree add`, a commit and a merge for each; Git's few are scaled up.

python -m snapstore_bench.tasks DIR [--tasks N] [--worktrees N] [--scratch DIR]
"""

import json
import os
from pathlib import Path

from snapstore_bench.benchmark import make_corpus
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, Meter, wrong_result
from snapstore_bench.peers import GIT_FIRST_COMMIT
from snapstore_bench.trial import Figures, main

_JOBS = 2


def _edit(path: str) -> list[str]:
    return ["sh", "-c", 'echo "/* task */" >> "./$1"', "sh", path]


def write_plan(top: Path, paths: list[str]) -> Path:
    """One task for each path."""
    tasks = [
        {"task_id": f"t{n}", "command": _edit(path), "affects_files": [path]} for n, path in enumerate(paths)
    ]
    (top / "tasks.json").write_text(json.dumps({"tasks": tasks}))
    return top / "tasks.json"


def _snap_seconds(meter: Meter, corpus: Corpus, top: Path, count: int) -> float:
    """From an empty store, to the edits applied."""
    plan = write_plan(top, paths := corpus.choose(count))
    os.sync()
    command: Command = [*SNAP, "tasks", "run", plan, "--jobs", str(_JOBS), "--yes"]
    seconds = meter.run(command, corpus.folder, {"SNAPSTORE_DIR": str(top / "store")}).seconds
    if corpus.changed(paths) != count:
        raise wrong_result("snap tasks", "did not apply every edit")
    return seconds


def _git_seconds(meter: Meter, corpus: Corpus, top: Path, count: int) -> float:
    """The repository is there already, and removing the work trees is not counted."""

    def run(*command: str | Path, folder: Path = corpus.folder) -> float:
        return meter.run(command, folder, {"GIT_CONFIG_NOSYSTEM": "1"}).seconds

    for command in GIT_FIRST_COMMIT:
        run(*command)
    paths, seconds = corpus.choose(count), 0.0
    for number, path in enumerate(paths):
        branch, folder = f"task{number}", top / f"worktree{number}"
        os.sync()
        seconds += run("git", "worktree", "add", "--quiet", "-b", branch, folder)
        seconds += run(*_edit(path), folder=folder)
        seconds += run("git", "commit", "--quiet", "--all", "--message", branch, folder=folder)
        seconds += run("git", "merge", "--quiet", branch)
    if corpus.changed(paths) != count:
        raise wrong_result("git", "did not merge every edit")
    return seconds


def trial(top: Path, source: Path, tasks: int = 100, worktrees: int = 5) -> Figures:
    with Meter(top) as meter:
        corpus = make_corpus(top, source, worktrees + _JOBS + 2)
        snap = _snap_seconds(meter, corpus, top, tasks)
        git = _git_seconds(meter, corpus, top, worktrees) / worktrees * tasks
    seconds = {"snap_seconds": round(snap, 1), "git_seconds": round(git, 1)}
    return {"tasks": tasks, **seconds, "ratio": round(snap / git, 3), "target": 0.2}


if __name__ == "__main__":
    main(trial)
