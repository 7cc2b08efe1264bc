"""The benchmark's results: medians, ratios to peers, and the machine that they were taken on."""

import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil
from msgspec import Struct

import snapstore
from snapstore_bench import change_jobs, diff_jobs, tar_jobs
from snapstore_bench.change_jobs import FEW, PLAIN_DISK, WATCHED_SNAPSHOT, WATCHED_STATUS, WORKTREE
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import Results, Sample
from snapstore_bench.rounds import COLLECTED_SIZE, ISOLATED_RUNS, LOCAL_RUN, MANY

STORE_SIZE = "store size"
SERIAL_TIME, CPU_TIME = "first snapshot's serial CPU", "all its CPU time"

# snap's job, the peer and its job, and the ratio that snap aims at on a tree like Linux's.
_COMPARISONS = (
    ("first snapshot", "git", "first snapshot", 0.14),
    ("first snapshot", "tar", "first snapshot", 0.8),
    (SERIAL_TIME, "snap", CPU_TIME, 0.15),
    ("unchanged snapshot", "git", "unchanged snapshot", 0.6),
    (f"snapshot of {FEW} edits", "git", f"snapshot of {FEW} edits", 0.7),
    ("library: unchanged snapshot", "git", "status", 0.9),
    (f"library: snapshot of {FEW} edits", "git", "status", 0.9),
    (f"library: diff of {FEW} edits", "git", "status", 0.02),
    ("checkout", "cp", "checkout", 0.5),
    (LOCAL_RUN, "cp", "checkout", 0.15),
    (diff_jobs.FOLDER_DIFF, "diff", diff_jobs.FOLDER_DIFF, 0.6),
    (f"diff of {FEW} edits", "snap", diff_jobs.BARE_PYTHON, 1.3),
    (f"diff of {MANY:,} edits", "git", f"diff of {MANY:,} edits", 1.0),
    (tar_jobs.IMPORT, "tar", tar_jobs.COMPRESS, 1.0),
    (tar_jobs.EXPORT, "tar", tar_jobs.DECOMPRESS, 1.5),
    (STORE_SIZE, "tar", STORE_SIZE, 1.4),
    (COLLECTED_SIZE, "tar", STORE_SIZE, 1.15),
    (WATCHED_STATUS, "git", WATCHED_STATUS, 1.0),
    (WATCHED_SNAPSHOT, "git", WATCHED_SNAPSHOT, 0.3),
    (change_jobs.OVERLAY_RUN, "git", WORKTREE, 0.03),
    (change_jobs.WATCHED_OVERLAY_RUN, "git", WORKTREE, 0.03),
    (change_jobs.KEPT_RUNS, "snap", PLAIN_DISK, 0.02),
    (change_jobs.REFLINKED_DISK, "snap", PLAIN_DISK, 0.1),
)


class Timing(Struct):
    job: str
    contender: str
    runs: int
    median_seconds: float
    min_seconds: float
    max_seconds: float
    cpu_seconds: float
    peak_bytes: int | None


class Ratio(Struct):
    job: str
    peer: str
    peer_job: str
    ratio: float
    target: float


class Size(Struct):
    job: str
    contender: str
    bytes: int


class Machine(Struct):
    system: str
    processor: str
    cores: int
    memory_bytes: int
    file_system: str
    python: str


class Report(Struct):
    machine: Machine
    kernels: str
    versions: dict[str, str]
    not_installed: list[str]
    files: int
    bytes: int
    rounds: int
    timings: list[Timing]
    disk_bytes: dict[str, int]
    ratios: list[Ratio]
    isolation_seconds: float | None = None
    """What the default provider adds to a run."""
    provider_seconds: dict[str, float] = {}
    """What bwrap adds to a run, where it works."""
    added_bytes: list[Size] = []
    watcher_bytes: int | None = None


def _timing(job: str, contender: str, samples: list[Sample]) -> Timing:
    seconds = [round(sample.seconds, 5) for sample in samples]
    cpu = round(median(sample.cpu_seconds for sample in samples), 5)
    peak = max(sample.peak_bytes for sample in samples) or None
    return Timing(job, contender, len(samples), median(seconds), min(seconds), max(seconds), cpu, peak)


def summarize(
    results: Results, corpus: Corpus, scratch: Path, versions: dict[str, str], missing: list[str], rounds: int
) -> Report:
    jobs = list(dict.fromkeys(job for job, _ in results.samples))
    timings = [_timing(job, contender, samples) for (job, contender), samples in results.samples.items()]
    timings.sort(key=lambda timing: (jobs.index(timing.job), timing.median_seconds))
    figures = {(timing.job, timing.contender): timing.median_seconds for timing in timings}
    figures |= {(STORE_SIZE, contender): size for contender, size in results.disk_bytes.items()}
    figures |= results.added_bytes
    first = results.samples["first snapshot", "snap"]
    if serial_seconds := sum(sample.serial_seconds for sample in first):
        figures[SERIAL_TIME, "snap"] = serial_seconds
        figures[CPU_TIME, "snap"] = sum(sample.cpu_seconds for sample in first)
    ratios = [
        Ratio(job, peer, peer_job, round(figures[job, "snap"] / figures[peer_job, peer], 3), target)
        for job, peer, peer_job, target in _COMPARISONS
        if figures.get((peer_job, peer)) and (job, "snap") in figures
    ]
    added = {
        provider: round(figures[job, "snap"] - figures[LOCAL_RUN, "snap"], 5)
        for provider, job in ISOLATED_RUNS.items()
        if (job, "snap") in figures
    }
    return Report(
        machine=describe_machine(scratch),
        kernels=snapstore.KERNELS,
        versions=versions,
        not_installed=missing,
        files=corpus.files,
        bytes=corpus.bytes,
        rounds=rounds,
        timings=timings,
        disk_bytes=results.disk_bytes,
        ratios=ratios,
        isolation_seconds=next(iter(added.values()), None),
        provider_seconds=added,
        added_bytes=[Size(*key, size) for key, size in results.added_bytes.items()],
        watcher_bytes=results.watcher_bytes,
    )


def describe_machine(scratch: Path) -> Machine:
    processors = Path("/proc/cpuinfo")
    model = processors.exists() and re.search(r"model name\s*: (.*)", processors.read_text(errors="replace"))
    mounts = psutil.disk_partitions(all=True)
    types = {each.mountpoint: each.fstype for each in mounts if scratch.is_relative_to(each.mountpoint)}
    return Machine(
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        processor=model[1] if model else platform.processor(),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory_bytes=psutil.virtual_memory().total,
        file_system=types[max(types, key=len)] if types else "unknown",
        python=platform.python_version(),
    )


def _mib(size: int | None) -> str:
    return "-" if size is None else f"{size / 2**20:,.{0 if size >= 10 << 20 else 1}f} MiB"


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def table(report: Report) -> Iterator[str]:
    machine = report.machine
    yield f"{report.files:,} files, {_mib(report.bytes)}; {report.rounds} round(s), warm page cache"
    yield f"{machine.processor}, {machine.cores} cores, {machine.file_system}, {machine.system}"
    yield ", ".join(f"{name} {version}" for name, version in report.versions.items())
    yield "snap flushes its store to the disk; the peers do as they do by default"
    if report.not_installed:
        yield f"Not installed: {', '.join(report.not_installed)}"
    row = "{:33} {:7} {:>9} {:>21} {:>9} {:>9} {:>9}"
    yield ""
    yield row.format("JOB", "WHO", "MEDIAN", "SPREAD", "CPU", "MEMORY", "DISK")
    last_job = None
    for timing in report.timings:
        spread = f"{format_seconds(timing.min_seconds)} - {format_seconds(timing.max_seconds)}"
        disk = _mib(report.disk_bytes[timing.contender]) if timing.job == "first snapshot" else ""
        times = format_seconds(timing.median_seconds), spread, format_seconds(timing.cpu_seconds)
        job, last_job = "" if timing.job == last_job else timing.job, timing.job
        yield row.format(job, timing.contender, *times, _mib(timing.peak_bytes), disk).rstrip()
    for size in report.added_bytes:
        yield row.format(size.job, size.contender, "", "", "", "", _mib(size.bytes))
    if report.watcher_bytes is not None:
        yield row.format("the watcher", "snap", "", "", "", _mib(report.watcher_bytes), "").rstrip()
    if report.ratios:
        yield ""
        yield f"{'SNAP':30} {'AGAINST':30} {'RATIO':>7} {'AIM':>6}"
    for ratio in report.ratios:
        yield f"{ratio.job:30} {f'{ratio.peer}: {ratio.peer_job}':30} {ratio.ratio:7.3f} {ratio.target:6}"
    yield from [""] * bool(report.provider_seconds)
    for provider, seconds in report.provider_seconds.items():
        aim = 100 if provider == "bwrap" else 50
        yield f"Isolation under {provider} adds {format_seconds(seconds)} to a run (aim: under {aim} ms)"
