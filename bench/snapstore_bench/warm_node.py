"""What a warm node of a Ray cluster adds to a one-file task, beside one machine. Needs root.

python -m snapstore_bench.warm_node DIR [--tasks N] [--scratch DIR]
"""

import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from snapstore import Store, TaskBoard
from snapstore_bench import ray_cluster
from snapstore_bench.benchmark import make_corpus
from snapstore_bench.measure import SNAP, Meter, wrong_result
from snapstore_bench.tasks import write_plan
from snapstore_bench.trial import Figures, main

# The first fills the workspace, and the second reads what was written too lately to trust its times.
_WARMING = 2


def trial(top: Path, source: Path, tasks: int = 20) -> Figures:
    """The tasks run one at a time, so the time between two merges is all that a task costs."""
    with Meter(top) as meter:
        corpus = make_corpus(top, source, 5)
        plan = write_plan(top, corpus.choose(max(1, tasks) + _WARMING))

        def run(
            store: str, prefix: Sequence[str] = (), flags: Sequence[str] = ()
        ) -> tuple[float, float, bytes]:
            """The seconds of the first task and of a warm one, and the patch of them all."""
            snap = [*SNAP, "--store", str(top / store)]
            meter.run([*prefix, *snap, "tasks", "run", plan, "--jobs", "1", *flags], corpus.folder)
            with Store.open(top / store) as opened:
                done = TaskBoard(opened.project(corpus.folder)).status().tasks
            started = min(task.started for task in done if task.started)
            ends = sorted(task.ended for task in done if task.ended)
            first, *later = ((b - a).total_seconds() for a, b in pairwise([started, *ends]))
            meter.run([*snap, "diff", "--run", "tasks"], corpus.folder)
            return first, statistics.mean(later[_WARMING - 1 :]), meter.output

        local_first, local, patch = run("local")
        with ray_cluster.cluster(top / "cluster", cpus=(0, 1)) as cluster:
            flags = ("--ray", ray_cluster.ADDRESS, "--remote", (top / "remote").as_uri())
            cold, warm, same_patch = run("driver", cluster.hosts[0].prefix(corpus.folder), flags)
    if not patch or patch != same_patch:
        raise wrong_result("the cluster", "did not give the same changes as one machine")
    seconds = {
        "local_first": local_first,
        "cold_node": cold,
        "local": local,
        "warm_node": warm,
        "added": warm - local,
    }
    return {
        "tasks": tasks,
        **{f"{name}_seconds": round(value, 2) for name, value in seconds.items()},
        "target": 1,
    }


if __name__ == "__main__":
    main(trial)
