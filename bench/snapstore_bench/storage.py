"""What a tool that stores its workspaces here pays on DIR: for a commit, a search and an exact snapshot.

python -m snapstore_bench.storage DIR [--files N] [--word WORD] [--expression REGEX]
"""

import json
import shutil
import sys
from pathlib import Path
from statistics import mean, median

from snapstore import Namespace, Store
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, Command, Meter, Sample, disk_bytes, wrong_result
from snapstore_bench.peers import Git, Snap
from snapstore_bench.storage_jobs import NAMESPACE
from snapstore_bench.trial import Figures, main

_ROUNDS = 3
_EDITS_IN_A_ROUND = 5
_IN_A_FOLDER = 100


def _job(meter: Meter, store: Path, *words: str | Path) -> tuple[Sample, list[float]]:
    """Also returns the seconds of each call, which leave out the start of Python."""
    command = [sys.executable, "-m", "snapstore_bench.storage_jobs", store, *words]
    sample = meter.time(None, "snap", lambda: meter.run(command, store.parent))
    return sample, json.loads(meter.output)


def _memory(name: str, samples: list[Sample]) -> Figures:
    return {f"{name}_peak_mib": max(sample.peak_bytes for sample in samples) / 2**20}


def _commit_beside_git(corpus: Corpus, snap: Snap, git: Git) -> Figures:
    git.prepare()
    git.take_snapshot()
    ours, theirs, samples = [], [], []
    with git.watching() as has_monitor:
        git.run(git.snapshot())
        for _ in range(_ROUNDS):
            paths = []
            for _ in range(_EDITS_IN_A_ROUND):
                paths += corpus.edit(1)
                theirs.append(git.time(None, git.snapshot()).seconds)
            sample, seconds = _job(snap.meter, snap.state, "commit", *paths)
            samples.append(sample)
            ours += seconds
    return {
        "commit_seconds": median(ours),
        f"{'git_with_fsmonitor' if has_monitor else 'git'}_seconds": median(theirs),
        "commit_to_git": median(ours) / median(theirs),
        **_memory("commit", samples),
    }


def _grep(name: str, snap: Snap, ours: Command, theirs: Command) -> Figures:
    meter = snap.meter

    def places() -> set[tuple[bytes, ...]]:
        return {tuple(line.split(b":")[:2]) for line in meter.output.split(b"\n") if line}

    samples, grep_seconds = [], []
    for _ in range(_ROUNDS):
        samples.append(snap.time(None, [[*SNAP, "grep", "--namespace", NAMESPACE, *ours]]))
        found = places()
        # The C locale is the fastest for grep, and like snap it takes only a NUL for a sign of binary.
        grep_seconds.append(
            meter.run(["grep", "-rnI", *theirs], snap.project, {"LC_ALL": "C"}, worst_code=1).seconds
        )
        if found != places():
            raise wrong_result("snap grep", "and grep found different lines")
    seconds = median(sample.seconds for sample in samples)
    return {
        f"{name}_lines": len(found),
        f"{name}_seconds": seconds,
        f"{name}_grep_seconds": median(grep_seconds),
        f"{name}_to_grep": seconds / median(grep_seconds),
        **_memory(name, samples),
    }


def _exact(corpus: Corpus, snap: Snap) -> Figures:
    first, _ = _job(snap.meter, snap.state, "exact", corpus.folder)
    samples, added = [], []
    for _ in range(_EDITS_IN_A_ROUND):
        corpus.edit(1)
        before = disk_bytes(snap.state)
        samples.append(_job(snap.meter, snap.state, "exact", corpus.folder)[0])
        added.append(disk_bytes(snap.state) - before)
    return {
        "first_exact_seconds": first.seconds,
        "exact_seconds": median(sample.seconds for sample in samples),
        # The disk hands out whole blocks, so one edit may seem to add nothing.
        "exact_added_kib": mean(added) / 1024,
        "exact_most_added_kib": max(added) / 1024,
        **_memory("first_exact", [first]),
        **_memory("exact", samples),
    }


def _path(number: int) -> str:
    return f"top-{number // _IN_A_FOLDER**2}/folder-{number // _IN_A_FOLDER}/file-{number}"


def _add_files(space: Namespace, numbers: range) -> None:
    """No two files or folders are equal, so the index has an entry for each."""
    with space.edit("@" if numbers.start else None) as edit:
        for number in numbers:
            edit.write(_path(number), b"the content of file %d\n" % number)
    if edit.tree.files != numbers.stop:
        raise wrong_result("the editor", "lost files")


def _commit_by_size(meter: Meter, top: Path, files: int) -> Figures:
    small, large, step = top / "small", top / "large", files // 10
    with Store.open(small) as store:
        _add_files(store.namespace(NAMESPACE), range(step))
    shutil.copytree(small, large)
    with Store.open(large) as store:
        for start in range(step, 10 * step, step):
            _add_files(store.namespace(NAMESPACE), range(start, start + step))
    seconds: dict[Path, list[float]] = {small: [], large: []}
    samples: dict[Path, list[Sample]] = {small: [], large: []}
    edits = _ROUNDS * _EDITS_IN_A_ROUND
    for first in range(_ROUNDS):
        for folder, count in ((small, step), (large, 10 * step)):
            paths = [_path(count * number // edits) for number in range(first, edits, _ROUNDS)]
            sample, each = _job(meter, folder, "commit", *paths)
            samples[folder].append(sample)
            seconds[folder] += each
    return {
        "small_files": step,
        "large_files": 10 * step,
        "small_commit_seconds": median(seconds[small]),
        "large_commit_seconds": median(seconds[large]),
        "large_to_small": median(seconds[large]) / median(seconds[small]),
        **_memory("small_commit", samples[small]),
        **_memory("large_commit", samples[large]),
    }


def trial(
    top: Path,
    source: Path,
    files: int = 1_000_000,
    word: str = "ixgbe_clean_rx_irq",
    expression: str = r"spin_lock_[a-z]+\(&[a-z]+->tx_lock",
) -> Figures:
    with Store.open(top / "store") as store:
        space = store.namespace(NAMESPACE)
        space.checkout(space.import_folder(source), top / "project")
        corpus = Corpus(top / "project", store, read_all=False)
    with Meter(top) as meter:
        snap = Snap(meter, corpus.folder, top / "store")
        figures = _grep("word", snap, ["-F", f"--regexp={word}"], ["-F", "-e", word])
        figures |= _grep("expression", snap, [f"--regexp={expression}"], ["-E", "-e", expression])
        figures |= _commit_beside_git(corpus, snap, Git(meter, corpus.folder, top / "git"))
        figures |= _exact(corpus, snap)
        figures |= _commit_by_size(meter, top, files)
    return {name: round(value, 4) for name, value in figures.items()}


if __name__ == "__main__":
    main(trial, in_tmp=True)
