"""Kills processes at random while they snapshot, run, apply, copy, forget and collect on one store.

python -m snapstore_bench.soak [--kills N] [--seed N]
"""

import hashlib
import itertools
import json
import multiprocessing
import os
import random
import shutil
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

from snapstore import Project, Store
from snapstore_bench.measure import wrong_result
from snapstore_bench.trial import Figures, main

PROCESSES = 8
THREADS_EACH = 2
_MEAN_SECONDS_BETWEEN_KILLS = 0.08


def fingerprint(folder: Path) -> str:
    """Independent of the store's own ids."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            digest.update(bytes(path.relative_to(folder)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def acknowledge(top: Path, **fields: str) -> None:
    # One append is one system call, so a kill cannot tear the line.
    with open(top / "acknowledged", "ab", buffering=0) as file:
        file.write(json.dumps(fields).encode() + b"\n")


def create_project(top: Path, number: int) -> None:
    (top / f"project{number}").mkdir()
    (top / f"project{number}/README").write_text("A project.\n")


class Worker:
    """Each has a project of its own. They draw on the same few contents, so that they share blobs."""

    def __init__(
        self,
        top: Path,
        store: Store,
        number: int,
        seed: int,
        announce: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._top, self._store, self._rng, self._announce = top, store, random.Random(seed), announce
        self._project = store.project(top / f"project{number}")

    def work(self, count: int | None = None, *, with_copies: bool = False) -> None:
        settle(self._project)
        phases = {"snapshot": self.snapshot, "in": self._run, "forget": self._forget, "gc": self._collect}
        phases["copy"] = self._copy
        for _ in itertools.islice(itertools.count(), count):
            (phase,) = self._rng.choices(list(phases), weights=[10, 5, 2, 1, 3 * with_copies])
            self._announce(phase)
            phases[phase]()

    def snapshot(self) -> None:
        rng, folder = self._rng, self._project.folder
        (folder / f"d{rng.randrange(3)}").mkdir(exist_ok=True)
        path = rng.choice(sorted(folder.glob("d?"))) / str(rng.randrange(3))
        if path.exists() and rng.random() < 0.7:
            # A small edit becomes a delta, whose base a later `forget` may let go.
            content = path.read_bytes() + b"edit %d\n" % rng.randrange(3)
        else:
            content = random.Random(rng.randrange(200)).randbytes(rng.choice([100, 20_000, 600_000]))
        path.write_bytes(content)
        expected, keep = fingerprint(folder), rng.choice(["yes", "no", "no"])
        id = self._project.snapshot(labels={"keep": keep}).id
        acknowledge(self._top, what="snapshot", keep=keep, id=id, fingerprint=expected)

    def _run(self) -> None:
        run = self._project.copy_in(labels={"keep": "no"})
        name = f"run-{self._rng.getrandbits(64):x}"
        (run.workspace / name).write_text(name)
        self._announce("out")
        run.stop()
        acknowledge(self._top, what="staged", path=str(self._project.folder / name))
        self._announce("apply")
        run.apply()
        acknowledge(self._top, what="apply")

    def _copy(self) -> None:
        folder = self._project.folder
        id = self._project.snapshot(labels={"keep": "no"}).id
        copy_through_a_tar(self._store, id, fingerprint(folder), folder.with_suffix(".copy"))
        acknowledge(self._top, what="copy")

    def _forget(self) -> None:
        self._project.forget(labels={"keep": "no"}, keep_last=2)
        acknowledge(self._top, what="forget")

    def _collect(self) -> None:
        self._store.gc()
        acknowledge(self._top, what="gc")


def copy_through_a_tar(store: Store, id: str, expected: str, copy: Path) -> None:
    space = store.namespace(copy.name)
    with store.tree(id).open_tar() as tar:
        imported = space.import_tar(tar)
    shutil.rmtree(copy, ignore_errors=True)
    store.checkout(imported, copy)
    if imported.id != id or fingerprint(copy) != expected:
        raise wrong_result("the soak", f"got a wrong copy of {id}")
    space.forget(keep_last=1)


def settle(project: Project) -> None:
    """What a user would do after a crash, with the product's own commands and nothing else."""
    project.recover("apply")
    for info in project.runs():
        run = project.run(info.name)
        if info.has_sandbox:
            run.stop()
        if run.state == "staged":
            run.apply()


def _process(top: Path, number: int, seed: int) -> None:
    def fail(arguments: threading.ExceptHookArgs) -> None:
        acknowledge(top, what="error", text="".join(traceback.format_exception(arguments.exc_value)))
        os._exit(1)

    threading.excepthook = fail

    def work(thread: int) -> None:
        with Store.open(top / "store", jobs=1) as store:
            Worker(top, store, number * THREADS_EACH + thread, seed + thread).work(with_copies=True)

    threads = [threading.Thread(target=work, args=(thread,)) for thread in range(THREADS_EACH)]
    for thread in threads:
        thread.start()
    threads[0].join()


def _kill_at_random(top: Path, kills: int, rng: random.Random) -> list[str]:
    """Returns how any process ended other than by the kill."""
    seeds = itertools.count(rng.getrandbits(32), THREADS_EACH)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["snapstore.api.run", "snapstore.operations.runs.copy_in", "snapstore.operations.upkeep.space"]
    )

    def start(number: int) -> BaseProcess:
        process = context.Process(target=_process, args=(top, number, next(seeds)))
        process.start()
        return process

    def end(process: BaseProcess) -> list[str]:
        process.kill()
        process.join()
        return [] if process.exitcode == -9 else [f"a process ended with code {process.exitcode}"]

    processes, problems = list(map(start, range(PROCESSES))), []
    try:
        for _ in range(kills):
            time.sleep(rng.expovariate(1 / _MEAN_SECONDS_BETWEEN_KILLS))
            victim = rng.randrange(PROCESSES)
            problems += end(processes[victim])
            processes[victim] = start(victim)
    finally:
        for process in processes:
            problems += end(process)
    return problems


def acknowledged(top: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in (top / "acknowledged").read_text().splitlines()]


def losses(top: Path) -> list[str]:
    records = acknowledged(top)
    lost = [record["text"] for record in records if record["what"] == "error"]
    with Store.open(top / "store") as store:
        for project in store.projects():
            settle(project)
        store.gc()
        verified = store.verify()
        lost += [*verified.problems, *map(str, verified.affected)]
        for record in records:
            if record["what"] == "staged":
                path = Path(record["path"])
                lost += [] if path.exists() and path.read_text() == path.name else [f"lost {path}"]
            elif record.get("keep") == "yes":
                store.checkout(record["id"], top / "copy")
                if fingerprint(top / "copy") != record["fingerprint"]:
                    lost.append(f"wrong {record['id']}")
                shutil.rmtree(top / "copy")
    return lost + [f"left {path}" for path in top.glob("project*/**/.snap-*")]


def losses_in_a_rebuild(top: Path) -> list[str]:
    """Deletes the database, and repairs the store."""

    def history(store: Store) -> list[object]:
        return [(project.name, list(project.log()), project.runs()) for project in store.projects()]

    with Store.open(top / "store") as store:
        before = history(store)
    shutil.rmtree(top / "store/db")
    with Store.open(top / "store") as store:
        lost = list(map(str, store.verify(repair=True).affected))
        return lost if history(store) == before else [*lost, "the rebuilt database has another history"]


def soak(top: Path, kills: int = 1000, seed: int = 1) -> Figures:
    for number in range(PROCESSES * THREADS_EACH):
        create_project(top, number)
    (top / "acknowledged").touch()
    started = time.monotonic()
    problems = _kill_at_random(top, kills, random.Random(seed))
    seconds = round(time.monotonic() - started)
    records = acknowledged(top)
    return {
        "kills": kills,
        "seconds": seconds,
        "acknowledged": Counter(record["what"] for record in records),
        "snapshots_checked_out": sum(record.get("keep") == "yes" for record in records),
        "problems": problems + losses(top) + losses_in_a_rebuild(top),
    }


if __name__ == "__main__":
    main(soak, in_tmp=True)
