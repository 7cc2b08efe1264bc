"""What an agent's hook costs on a scratch copy of DIR: beside hidden Git, and over a long history.

python -m snapstore_bench.checkpoints DIR [--checkpoints N] [--budget SIZE]
"""

import json
import os
from pathlib import Path
from statistics import median

from snapstore import Project, Store
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, Meter, disk_bytes, wrong_result
from snapstore_bench.peers import Contender, Git, Snap
from snapstore_bench.trial import Figures, main

_REPEATS = 15
_SHORT_HISTORY = 100
_STEPS_IN_A_TURN = 10


def _hook(event: str) -> list[Command]:
    payload = json.dumps({"hook_event_name": event, "session_id": "bench", "tool_name": "Bash"})
    return [["sh", "-c", 'event=$1; shift; echo "$event" | "$@"', "sh", payload, *SNAP, "hook", "run"]]


def _beside_git(corpus: Corpus, project: Project, snap: Snap, git: Git) -> Figures:
    git.prepare()
    git.run(git.snapshot())
    git.after_snapshot()
    seconds: dict[Contender, list[float]] = {snap: [], git: []}
    with git.watching() as has_monitor:
        snap.run(_hook("UserPromptSubmit"))
        for number in range(2 + _REPEATS):
            (path,) = corpus.edit(1)
            turns = [(snap, _hook("PostToolUse")), (git, git.snapshot())]
            for each, commands in turns if number % 2 else reversed(turns):
                seconds[each].append(each.time(None, commands).seconds)
            if [change.path for change in project.show().changes] != [path]:
                raise wrong_result("the hook", "did not record the edit")
    ours, theirs = (median(samples[2:]) for samples in seconds.values())
    git_name = "git_with_fsmonitor" if has_monitor else "git"
    return {"hook_seconds": ours, f"{git_name}_seconds": theirs, "hook_to_git": ours / theirs}


def _log_seconds(snap: Snap) -> float:
    return median(snap.run([[*SNAP, "log", "--stat", "-n", "20"]]).seconds for _ in range(_REPEATS))


def _add_checkpoints(corpus: Corpus, project: Project, snap: Snap, count: int) -> int:
    """As the hook does. Returns the largest size of the store, taken after each turn."""
    largest = 0
    for number in range(count):
        if number % _STEPS_IN_A_TURN == 0:
            project.checkpoint("turn_start", agent="bench", conversation="bench", message="a prompt")
            largest = max(largest, disk_bytes(snap.state))
        corpus.edit(1)
        project.checkpoint("tool", agent="bench", conversation="bench", tool="Bash", message="a command")
        project.trim_checkpoints()
    return largest


def trial(top: Path, source: Path, checkpoints: int = 5000, budget: str = "8M") -> Figures:
    with Store.open(top / "source-store") as store:
        store.checkout(source, top / "project")
        corpus = Corpus(top / "project", store, read_all=False)
    os.environ["XDG_CONFIG_HOME"] = str(top / "config")
    (top / "config/snapstore").mkdir(parents=True)
    with Meter(top) as meter, Store.open(top / "store") as store:
        project, snap = store.project(corpus.folder), Snap(meter, corpus.folder, store.path)
        project.checkpoint("turn_start", agent="bench", conversation="bench")
        with snap.watching():
            first_size = disk_bytes(store.path)
            figures = _beside_git(corpus, project, snap, Git(meter, corpus.folder, top / "git"))
            _add_checkpoints(corpus, project, snap, _SHORT_HISTORY - len(project.log()))
            figures["short_log_seconds"] = _log_seconds(snap)
            _add_checkpoints(corpus, project, snap, checkpoints - _SHORT_HISTORY)
            figures["long_log_seconds"] = _log_seconds(snap)
            figures["added_without_a_limit_mib"] = (disk_bytes(store.path) - first_size) / 2**20

            (top / "config/snapstore/settings.toml").write_text(f'[checkpoints]\nmax_size = "{budget}"\n')
            project.trim_checkpoints()
            largest = _add_checkpoints(corpus, project, snap, checkpoints)
            figures["most_added_within_the_budget_mib"] = (largest - first_size) / 2**20
            figures["kept_checkpoints"] = len(project.log())
            # The budget is for what history adds to the project's latest state, which has grown too.
            project.forget(keep_last=1)
            store.gc()
            figures["added_by_the_latest_state_mib"] = (disk_bytes(store.path) - first_size) / 2**20
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    main(trial, in_tmp=True)
