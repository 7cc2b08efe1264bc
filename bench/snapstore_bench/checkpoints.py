"""What an agent's hook costs on a scratch copy of DIR: beside hidden Git, and over a long history.

python -m snapstore_bench.checkpoints DIR [--checkpoints N] [--budget SIZE]
"""

import argparse
import json
import os
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from snapstore import Project, Store
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, Meter, disk_bytes, wrong_result
from snapstore_bench.peers import Contender, Git, Snap

_REPEATS = 15
_SHORT_HISTORY = 100
_STEPS_IN_A_TURN = 10


def _hook(event: str) -> list[Command]:
    payload = json.dumps({"hook_event_name": event, "session_id": "bench", "tool_name": "Bash"})
    return [["sh", "-c", 'event=$1; shift; echo "$event" | "$@"', "sh", payload, *SNAP, "hook", "run"]]


def _beside_git(corpus: Corpus, project: Project, snap: Snap, git: Git) -> dict[str, float]:
    git.prepare()
    git.run(git.snapshot())
    git.after_snapshot()
    seconds: dict[Contender, list[float]] = {snap: [], git: []}
    with git.watching() as has_monitor:
        snap.run(_hook("UserPromptSubmit"))
        for number in range(2 + _REPEATS):
            (path,) = corpus.edit(1)
            for each, commands in [(snap, _hook("PostToolUse")), (git, git.snapshot())][
                :: 1 if number % 2 else -1
            ]:
                os.sync()
                seconds[each].append(each.run(commands).seconds)
            if [change.path for change in project.show().changes] != [path]:
                raise wrong_result("the hook", "did not record the edit")
    ours, theirs = (statistics.median(samples[2:]) for samples in seconds.values())
    git_name = "git_with_fsmonitor" if has_monitor else "git"
    return {"hook_seconds": ours, f"{git_name}_seconds": theirs, "hook_to_git": ours / theirs}


def _log_seconds(snap: Snap) -> float:
    return statistics.median(
        snap.run([[*SNAP, "log", "--stat", "-n", "20"]]).seconds for _ in range(_REPEATS)
    )


def _add_checkpoints(corpus: Corpus, project: Project, store: Store, count: int) -> int:
    """As the hook does. Returns the largest size of the store, taken after each turn."""
    largest = 0
    for number in range(count):
        if number % _STEPS_IN_A_TURN == 0:
            project.checkpoint("turn_start", agent="bench", conversation="bench", message="a prompt")
            largest = max(largest, disk_bytes(store.path))
        corpus.edit(1)
        project.checkpoint("tool", agent="bench", conversation="bench", tool="Bash", message="a command")
        project.trim_checkpoints()
    return largest


def trial(source: Path, top: Path, count: int, budget: str) -> dict[str, float]:
    with Store.open(top / "source-store") as store:
        store.checkout(source, top / "project")
        corpus = Corpus(top / "project", store, read_all=False)
    os.environ["XDG_CONFIG_HOME"] = str(top / "config")
    (top / "config/snapstore").mkdir(parents=True)
    with closing(Meter(top)) as meter, Store.open(top / "store") as store:
        project, snap = store.project(corpus.folder), Snap(meter, corpus.folder, store.path)
        project.checkpoint("turn_start", agent="bench", conversation="bench")
        with snap.watching():
            first_size = disk_bytes(store.path)
            figures = _beside_git(corpus, project, snap, Git(meter, corpus.folder, top / "git"))
            _add_checkpoints(corpus, project, store, _SHORT_HISTORY - len(project.log()))
            figures["short_log_seconds"] = _log_seconds(snap)
            _add_checkpoints(corpus, project, store, count - _SHORT_HISTORY)
            figures["long_log_seconds"] = _log_seconds(snap)
            figures["added_without_a_limit_mib"] = (disk_bytes(store.path) - first_size) / 2**20

            (top / "config/snapstore/settings.toml").write_text(f'[checkpoints]\nmax_size = "{budget}"\n')
            project.trim_checkpoints()
            largest = _add_checkpoints(corpus, project, store, count)
            figures["most_added_within_the_budget_mib"] = (largest - first_size) / 2**20
            figures["kept_checkpoints"] = len(project.log())
            # The budget is for what history adds to the project's latest state, which has grown too.
            project.forget(keep_last=1)
            store.gc()
            figures["added_by_the_latest_state_mib"] = (disk_bytes(store.path) - first_size) / 2**20
    return {name: round(value, 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--checkpoints", type=int, default=5000)
    parser.add_argument("--budget", default="8M")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="snap-checkpoints-") as top:
        print(json.dumps(trial(args.folder, Path(top), args.checkpoints, args.budget), indent=2))


if __name__ == "__main__":
    main()
