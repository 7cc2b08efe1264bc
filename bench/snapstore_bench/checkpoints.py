"""What an agent's hooks cost on a scratch copy of DIR: beside hidden Git, and over a long history.

python -m snapstore_bench.checkpoints DIR [--checkpoints N] [--budget SIZE]

With `--checkpoints 0`, it only times the two hooks of a tool call beside hidden Git.
"""

import json
import os
from functools import partial
from pathlib import Path
from statistics import median

from snapstore import Project, Store
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, Meter, disk_bytes, wrong_result
from snapstore_bench.peers import Contender, Git, Snap
from snapstore_bench.trial import Figures, main

_REPEATS = 15
_WARM_UPS = 2
_AIM = 0.5
_SHORT_HISTORY = 100
_STEPS_IN_A_TURN = 10


def _hook(event: str, call: int = 0) -> list[Command]:
    """With an event of Claude Code."""
    tool = {"tool_name": "Bash", "tool_input": {"command": "make"}, "tool_use_id": f"toolu_{call}"}
    about = {"prompt": "a prompt"} if event == "UserPromptSubmit" else tool
    payload = json.dumps({"hook_event_name": event, "session_id": "bench", **about})
    return [["sh", "-c", 'event=$1; shift; echo "$event" | "$@"', "sh", payload, *SNAP, "hook", "run"]]


def _beside_git(corpus: Corpus, project: Project, snap: Snap, git: Git) -> Figures:
    git.prepare()
    git.run(git.snapshot())
    git.after_snapshot()
    before: list[float] = []
    after: dict[Contender, list[float]] = {snap: [], git: []}
    with git.watching() as has_monitor:
        snap.run(_hook("UserPromptSubmit"))
        # A hook that ignored its event would look fast.
        (path,) = corpus.edit(1)
        snap.run(_hook("PreToolUse"))
        _require_recorded(project, path, "user")
        snap.run(_hook("PostToolUse"))
        for call in range(1, 1 + _WARM_UPS + _REPEATS):
            before.append(snap.time(None, _hook("PreToolUse", call)).seconds)
            (path,) = corpus.edit(1)
            turns = [(snap, _hook("PostToolUse", call)), (git, git.snapshot())]
            for each, commands in turns if call % 2 else reversed(turns):
                after[each].append(each.time(None, commands).seconds)
            _require_recorded(project, path, "agent")
    both = [first + second for first, second in zip(before, after[snap], strict=True)]
    start, end, ours, theirs = (median(each[_WARM_UPS:]) for each in (before, after[snap], both, after[git]))
    return {
        "start_hook_seconds": start,
        "end_hook_seconds": end,
        "both_hooks_seconds": ours,
        f"{'git_with_fsmonitor' if has_monitor else 'git'}_seconds": theirs,
        "both_hooks_to_git": ours / theirs,
        "aim": _AIM,
    }


def _require_recorded(project: Project, path: str, author: str) -> None:
    shown = project.show()
    if ([change.path for change in shown.changes], shown.entry.author) != ([path], author):
        raise wrong_result("the hook", f"did not record the {author}'s edit")


def _log_seconds(*snaps: Snap) -> list[float]:
    """The median for each. They take turns, since the machine's speed drifts."""
    log: Command = [*SNAP, "log", "--stat", "-n", "20"]
    rounds = [[snap.run([log]).seconds for snap in snaps] for _ in range(_REPEATS)]
    return [median(samples) for samples in zip(*rounds, strict=True)]


def _add_checkpoints(corpus: Corpus, project: Project, snap: Snap, count: int) -> int:
    """As the hook does. Returns the largest size of the store, taken after each turn."""
    largest = 0
    for number in range(count):
        if number % _STEPS_IN_A_TURN == 0:
            project.checkpoint("turn_start", agent="bench", conversation="bench", message="a prompt")
            largest = max(largest, disk_bytes(snap.state))
        report = partial(project.checkpoint, agent="bench", conversation="bench", tool="Bash", message="make")
        report("tool_start")
        corpus.edit(1)
        report("tool")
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
            figures = _beside_git(corpus, project, snap, Git(meter, corpus.folder, top / "git"))
            if not checkpoints:
                return _rounded(figures)
            # The first gc compresses the packs harder, which would hide what the history adds.
            store.gc()
            first_size = disk_bytes(store.path)
            _add_checkpoints(corpus, project, snap, _SHORT_HISTORY - len(project.log()))
            # In another process, since closing LMDB's lock file here would drop this one's locks.
            snap.run([["cp", "-a", store.path, top / "short-store"]])
            _add_checkpoints(corpus, project, snap, checkpoints - _SHORT_HISTORY)
            short = Snap(meter, corpus.folder, top / "short-store")
            figures["short_log_seconds"], figures["long_log_seconds"] = _log_seconds(short, snap)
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
    return _rounded(figures)


def _rounded(figures: Figures) -> Figures:
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    main(trial, in_tmp=True)
