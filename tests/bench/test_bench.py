"""The benchmarks on tiny inputs, for correctness only."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import msgspec
import pytest

from snapstore import MachineError, Store
from snapstore_bench import chart, generator, peers
from snapstore_bench.benchmark import benchmark
from snapstore_bench.report import Report
from support import needs
from support.files import noise, read, stats, write
from support.processes import commit_all, snap
from support.sampling import EXHAUSTIVE, sample

pytestmark = pytest.mark.slow


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path / "scratch"
    # A test that skips has not made the folder.
    assert list(tmp_path.glob("scratch/*")) == [] and not (tmp_path / "store").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("chosen", [["diff"], list(peers.PEERS)], ids=["one", "all"])
def test_each_peer_does_its_jobs_on_a_generated_tree(scratch, chosen):
    for peer in chosen:
        for program in peers.PEERS[peer].programs:
            needs.program(program)
    options = ["--files", "60", "--repeat", "1", "--peers", ",".join(chosen), "--scratch", scratch]
    report = msgspec.json.decode(snap("bench", *options, "--json").raw, type=Report)
    assert report.files == 60 and {timing.contender for timing in report.timings} == {"snap", *chosen}
    assert report.kernels in report.versions["snap"]
    drawn = "".join(ElementTree.fromstring(chart.chart(report)).itertext())
    for peer in chosen:
        assert report.versions[peer] != "unknown"
        assert peer == "diff" or peer in drawn


def test_a_given_folder_is_only_read_and_missing_peers_are_named(host, scratch, tmp_path):
    write(
        host, {f"src/{number}.c": f"{number}\n" for number in range(12)} | {".gitignore": "*.o\n", "x.o": ""}
    )
    (tmp_path / "bin").mkdir()
    for program in ("sh", "cp"):
        (tmp_path / "bin" / program).symlink_to(needs.program(program))
    before = stats(host)
    table = snap(
        "bench",
        host,
        "--repeat",
        "2" if EXHAUSTIVE else "1",
        "--scratch",
        scratch,
        env={"PATH": str(tmp_path / "bin")},
    ).out
    assert table.startswith("13 files") and "cp: checkout" in table
    assert "Not installed: git, rsync, diff, tar, restic, borg, jj" in table
    assert stats(host) == before
    assert "never writes" in snap("bench", host, "--scratch", host / "sub", code=2).err


@pytest.mark.exhaustive
def test_watchers_overlays_and_reflinks_are_compared_with_git_and_cp(tmp_path, monkeypatch):
    needs.bubblewrap()
    monkeypatch.setenv("PATH", f"{needs.git_with_fsmonitor()}:{os.environ['PATH']}")
    with needs.reflinking_file_system(tmp_path / "xfs") as disk:
        report = benchmark(None, 60, ["git", "cp"], 1, disk, lambda _: None)
    compared = {ratio.job for ratio in report.ratios}
    assert compared >= {"watched status", "watched snapshot of 1 edit", "new overlay run"}
    assert compared >= {"disk: 10 kept overlay runs", "disk: reflinked workspace"}
    assert ("reflinked workspace", "cp") in {(timing.job, timing.contender) for timing in report.timings}


def test_a_wrong_result_fails_the_benchmark(scratch, monkeypatch):
    monkeypatch.setattr(peers.Copy, "checkout", lambda _: [["true"]])
    with pytest.raises(MachineError, match="cp did not reproduce"):
        benchmark(None, 20, ["cp"], 1, scratch, lambda _: None)


@pytest.mark.exhaustive
def test_a_tar_is_exported_and_imported_beside_zstd(scratch):
    needs.program("zstd")
    report = benchmark(None, 20, ["tar"], 1, scratch, lambda _: None)
    targets = {ratio.job: ratio.target for ratio in report.ratios}
    assert (targets["import of a stored tar"], targets["export as a tar"]) == (1.0, 1.5)


@pytest.mark.exhaustive
def test_diffs_are_compared_with_diff_and_with_a_bare_python(scratch):
    needs.program("diff")
    report = benchmark(None, 20, ["diff"], 1, scratch, lambda _: None)
    targets = {ratio.job: ratio.target for ratio in report.ratios}
    assert (targets["diff of two folders"], targets["diff of 10 edits"]) == (0.6, 1.3)


def test_free_space_is_checked_first(scratch):
    with pytest.raises(MachineError, match="the benchmark needs about"):
        benchmark(None, 10**13, [], 1, scratch, lambda _: None)


def test_the_generated_tree_follows_its_seed(tmp_path):
    for name in "ab":
        generator.generate(tmp_path / name, 1200, lambda _: None)
    assert read(tmp_path / "a") == read(tmp_path / "b")
    with Store.open() as store:
        assert store.project(tmp_path / "a").snapshot().files == 1200 < len(read(tmp_path / "a")) - 120


def module(name, *arguments):
    return subprocess.check_output([sys.executable, "-m", f"snapstore_bench.{name}", *map(str, arguments)])


@pytest.mark.parametrize(
    ("trial", "size"),
    sample([("runs", 3), ("tree", 300), ("bulk", 200), ("wide", 30), ("huge", 6), ("sqlite", 1)], 1),
)
def test_the_scale_trials_run(scratch, trial, size):
    lines = module("scale", trial, size, "--scratch", scratch).splitlines()
    assert len(lines) >= 3 and all(json.loads(line)["seconds"] > 0 for line in lines)


def test_a_short_soak_loses_nothing():
    report = json.loads(module("soak", "--kills", 60 if EXHAUSTIVE else 15))
    assert report["problems"] == [] and report["acknowledged"]["snapshot"] > 0


@pytest.mark.exhaustive
def test_a_short_soak_of_bulk_jobs_loses_nothing():
    report = json.loads(module("bulk_soak", "--kills", 10))
    assert report["problems"] == [] and len(report["acknowledged"]) == 3


def test_the_growth_trial_runs(host):
    generator.generate(host / "tree", 300, lambda _: None)
    sizes = json.loads(module("growth", host / "tree", "--snapshots", 40))
    assert sizes["last_snapshot_mib"] < sizes["all_snapshots_mib"]


def test_the_tasks_trial_runs(host, scratch):
    needs.program("git")
    generator.generate(host / "tree", 60, lambda _: None)
    assert (
        json.loads(module("tasks", host / "tree", "--tasks", 3, "--worktrees", 1, "--scratch", scratch))[
            "ratio"
        ]
        > 0
    )


@pytest.mark.exhaustive
def test_the_warm_node_trial_runs(host, scratch):
    needs.ray_hosts()
    generator.generate(host / "tree", 60, lambda _: None)
    figures = json.loads(module("warm_node", host / "tree", "--tasks", 2, "--scratch", scratch))
    assert figures["warm_node_seconds"] > 0


@pytest.mark.exhaustive
def test_the_remotes_trial_runs(host, scratch):
    needs.program("weed")
    generator.generate(host / "tree", 60, lambda _: None)
    lines = module("remotes", host / "tree", "--pushes", 4, "--scratch", scratch).splitlines()
    requests = {row["job"]: row["requests"] for row in map(json.loads, lines)}
    assert {"first push", "reading 20 files", "first pull, after gc"} <= requests.keys()
    assert len(lines) == len(requests) == 12 and min(requests.values()) > 0


@pytest.mark.exhaustive
def test_the_containers_trial_runs(host):
    needs.podman()
    generator.generate(host / "tree", 60, lambda _: None)
    figures = json.loads(module("containers", host / "tree"))
    assert figures["second"]["bytes"] < figures["first"]["bytes"]


def test_the_lending_trial(host, scratch):
    needs.bubblewrap()
    for program in ("git", "npm"):
        needs.program(program)
    write(host, {f"{number}.c": "text\n" for number in range(5)})
    figures = json.loads(module("lending", host, "--packages", 2, "--repeat", 1, "--scratch", scratch))
    assert figures["dependency_files"] == 200
    assert figures["added_bytes"]["copy"] > 200 * 2000 > figures["added_bytes"]["overlay"]


@pytest.mark.exhaustive
def test_the_trial_of_toolchains(scratch, monkeypatch):
    needs.bubblewrap()
    for program in ("git", "go", "rustc"):
        needs.program(program)
    # rustup finds its toolchains through the home folder, which this test has replaced.
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{needs.own_home()}/.rustup"))
    figures = json.loads(module("toolchains", "--modules", 2, "--repeat", 1, "--scratch", scratch))
    assert figures["home_files"] > 200 and min(figures["seconds"].values()) > 0
    assert set(figures["ratios"]) == {"go_inside", "go_run", "cargo_inside", "cargo_run"}
    assert figures["seconds"]["go_run"] > figures["seconds"]["go_inside"]


def test_the_trial_of_git_work(host, scratch):
    needs.program("git")
    write(host, {f"{number}.c": "text\n" for number in range(5)})
    figures = json.loads(module("git_work", host, "--repeat", 1, "--worktrees", 1, "--scratch", scratch))
    assert 0 < figures["bytes"]["commits"] < 1 << 20 and figures["ratios"]["delivery_to_worktree"] > 0


def test_the_history_trial_runs(host):
    for number in range(4):
        commit_all(write(host, {"f": noise(0).hex() + str(number)}))
    figures = json.loads(module("history", host, "--commits", 3))
    assert figures["commits"] == 3 and figures["after_gc_kib"] < 50


def test_a_few_power_cuts_lose_nothing(first_release, tmp_path):
    with needs.ext4_file_system(tmp_path / "proof that images can be mounted"):
        report = json.loads(module("power_cut", first_release, "--cuts", 5))
    assert (report["cuts"], report["problems"]) == (5, [])


@pytest.mark.exhaustive
def test_the_checkpoints_trial_runs(host):
    needs.program("git")
    write(host, {f"file-{number}": "one\ntwo\n" for number in range(20)})
    figures = json.loads(module("checkpoints", host, "--checkpoints", 110, "--budget", "100K"))
    assert figures["both_hooks_to_git"] > 0 and 0 < figures["kept_checkpoints"] < 50
    alone = json.loads(module("checkpoints", host, "--checkpoints", 0))
    assert alone["both_hooks_seconds"] > alone["end_hook_seconds"] and "kept_checkpoints" not in alone


@pytest.mark.exhaustive
def test_the_review_trial_runs(host):
    needs.program("chromium")
    write(host, {f"file-{number}": "one\n" for number in range(20)})
    figures = json.loads(module("review", host, "--files", 20, "--megabytes", 1))
    assert figures["first_view"]["ratio"] > 0 and figures["numbered_lines"]["to_git"] > 0
    assert all(figures["long_file"][layout]["ratio"] > 0 for layout in ("unified", "side_by_side"))


@pytest.mark.exhaustive
def test_the_storage_trial_runs(host):
    needs.program("git")
    write(host, {f"file-{number}": f"one\nline {number}\n" for number in range(20)})
    figures = json.loads(
        module("storage", host, "--files", 500, "--word", "line 7", "--expression", "e 1[0-4]")
    )
    assert (figures["word_lines"], figures["expression_lines"], figures["large_files"]) == (1, 5, 500)
    assert min(figures["commit_to_git"], figures["large_to_small"], figures["exact_peak_mib"]) > 0
