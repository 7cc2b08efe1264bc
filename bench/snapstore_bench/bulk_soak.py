"""Kills a process at random during jobs that are large enough for worker processes and several packs.

python -m snapstore_bench.bulk_soak [--kills N] [--seed N] [--scratch DIR]
"""

import multiprocessing
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from snapstore import Store
from snapstore_bench import generator, soak
from snapstore_bench.trial import Figures, main

_FILES = 8500
_EDITS = 300
_KEPT_SHARE = 0.05
# Each job is killed at some time up to this many times its length, so some of them end first.
_LATEST_KILL = 1.2


def _folder(top: Path) -> Path:
    return next(top.glob("tree*"))


def _first_snapshot(top: Path, store: Store, rng: random.Random, begin: Callable[[], None]) -> None:
    # Under a new name it is a new project, which has no stat cache and no earlier tree.
    folder = _folder(top).rename(top / f"tree{rng.getrandbits(48):x}")
    for number in range(_EDITS):
        (folder / f"packages/team{number % 8}/edit{number}").write_text(rng.randbytes(15_000).hex())
    expected, keep = soak.fingerprint(folder), "yes" if rng.random() < _KEPT_SHARE else "no"
    begin()
    id = store.project(folder).snapshot(labels={"keep": keep}, no_ignore=True).id
    soak.acknowledge(top, what="snapshot", keep=keep, id=id, fingerprint=expected)


def _latest(top: Path) -> dict[str, str]:
    return [record for record in soak.acknowledged(top) if record["what"] == "snapshot"][-1]


def _copy(top: Path, store: Store, rng: random.Random, begin: Callable[[], None]) -> None:
    shutil.rmtree(top / "bulk.copy", ignore_errors=True)
    latest = _latest(top)
    begin()
    soak.copy_through_a_tar(store, latest["id"], latest["fingerprint"], top / "bulk.copy")
    soak.acknowledge(top, what="copy")


def _collect(top: Path, store: Store, rng: random.Random, begin: Callable[[], None]) -> None:
    latest = _latest(top)["id"]
    for project in store.projects():
        dropped = [each.entry for each in project.log() if each.labels["keep"] == "no" and each.id != latest]
        if dropped:
            project.forget(entries=dropped)
    begin()
    store.gc()
    soak.acknowledge(top, what="gc")


_JOBS = {"snapshot": _first_snapshot, "copy": _copy, "gc": _collect}


def _process(top: Path, job: str, seed: int, parent: Connection) -> None:
    with Store.open(top / "store", jobs=2) as store:
        _JOBS[job](top, store, random.Random(seed), lambda: parent.send(None))


def bulk_soak(top: Path, kills: int = 200, seed: int = 1) -> Figures:
    rng, context = random.Random(seed), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["snapstore_bench.soak"])
    generator.generate(top / "tree", _FILES)
    seconds: dict[str, float] = {}
    killed, problems = Counter[str](), list[str]()
    while killed.total() < kills and not problems:
        # The first of each job is left to end, which shows how long it takes.
        job = next((job for job in _JOBS if job not in seconds), None) or rng.choice(list(_JOBS))
        ours, theirs = context.Pipe()
        process = context.Process(target=_process, args=(top, job, rng.getrandbits(32), theirs))
        process.start()
        theirs.close()
        with ours:
            ours.poll(None)
        started = time.monotonic()
        process.join(rng.uniform(0, _LATEST_KILL * seconds[job]) if job in seconds else None)
        seconds.setdefault(job, time.monotonic() - started)
        process.kill()
        process.join()
        if process.exitcode == -9:
            killed[job] += 1
        elif process.exitcode:
            problems.append(f"a process ended with code {process.exitcode} in a {job}")
    records = soak.acknowledged(top)
    return {
        "kills": killed,
        "acknowledged": Counter(record["what"] for record in records),
        "problems": problems + soak.losses(top) + soak.losses_in_a_rebuild(top),
    }


if __name__ == "__main__":
    main(bulk_soak, in_tmp=True)
