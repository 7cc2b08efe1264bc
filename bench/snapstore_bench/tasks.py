"""One-file tasks, beside a `git worktree add`, a commit and a merge for each.

python -m snapstore_bench.tasks DIR [--tasks N] [--worktrees N] [--scratch DIR]
"""

import argparse
import json
import os
from contextlib import closing
from pathlib import Path

from snapstore_bench.benchmark import make_corpus, scratch_folder
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, Meter, wrong_result
from snapstore_bench.peers import GIT_FIRST_COMMIT

_JOBS = 2


def _edit(path: str) -> list[str]:
    return ["sh", "-c", 'echo "/* task */" >> "./$1"', "sh", path]


def _snap_seconds(meter: Meter, corpus: Corpus, top: Path, count: int) -> float:
    """From an empty store, to the edits applied."""
    paths = corpus.choose(count)
    tasks = [
        {"task_id": f"t{n}", "command": _edit(path), "affects_files": [path]} for n, path in enumerate(paths)
    ]
    (top / "tasks.json").write_text(json.dumps({"tasks": tasks}))
    os.sync()
    command: Command = [*SNAP, "tasks", "run", top / "tasks.json", "--jobs", str(_JOBS), "--yes"]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--worktrees", type=int, default=5, help="how many of Git's to time, and scale up")
    parser.add_argument("--scratch", type=Path)
    args = parser.parse_args()
    with scratch_folder(args.scratch) as top, closing(Meter(top)) as meter:
        corpus = make_corpus(top, args.folder, 0, args.worktrees + _JOBS + 2, lambda _: None)
        snap = _snap_seconds(meter, corpus, top, args.tasks)
        git = _git_seconds(meter, corpus, top, args.worktrees) / args.worktrees * args.tasks
        figures = {
            "snap_seconds": round(snap, 1),
            "git_seconds": round(git, 1),
            "ratio": round(snap / git, 3),
        }
        print(json.dumps({"tasks": args.tasks, **figures, "target": 0.2}), flush=True)


if __name__ == "__main__":
    main()
