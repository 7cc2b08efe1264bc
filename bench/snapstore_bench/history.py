"""What successive commits of a Git repository add to a store, and to a repacked Git repository.

python -m snapstore_bench.history REPOSITORY [--commits N]
"""

import os
import subprocess
from pathlib import Path

from snapstore import Store
from snapstore_bench.measure import disk_bytes
from snapstore_bench.trial import Figures, main


def _git(folder: Path, *arguments: str | Path) -> str:
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
    command: list[str | Path] = ["git", "-C", folder, *identity, *arguments]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def trial(top: Path, repository: Path, commits: int = 300) -> Figures:
    """Git records the same states in a repository of its own, so merged side branches cost neither side."""
    work, peer = top / "project", top / "peer.git"
    _git(top, "clone", "--quiet", "--shared", "--no-checkout", repository.resolve(), work)
    _git(top, "init", "--quiet", "--bare", peer)
    listed = _git(work, "rev-list", "--first-parent", "--reverse", f"--max-count={commits + 1}", "HEAD")
    first, *later = listed.split()

    with Store.open(top / "store") as store:

        def record(commit: str) -> None:
            _git(work, "checkout", "--quiet", "--force", "--detach", commit)
            store.project(work).snapshot(no_ignore=True)
            in_peer = (f"--git-dir={peer}", "--work-tree=.")
            _git(work, *in_peer, "add", "--all", "--force")
            _git(work, *in_peer, "commit", "--quiet", "--allow-empty", "--message=snapshot")

        def collected_sizes() -> tuple[int, int]:
            store.gc()
            _git(peer, "repack", "--quiet", "-a", "-d", "-f", "--no-write-bitmap-index")
            return disk_bytes(store.path), disk_bytes(peer / "objects")

        record(first)
        store_first, git_first = collected_sizes()
        for commit in later:
            record(commit)
        before_gc = disk_bytes(store.path) - store_first
        store_last, git_last = collected_sizes()
        if not store.verify().ok:
            raise SystemExit("the store is damaged")
    after_gc, git_growth = store_last - store_first, git_last - git_first
    return {
        "commits": len(later),
        "git_repacked_kib": git_growth >> 10,
        "before_gc_kib": before_gc >> 10,
        "after_gc_kib": after_gc >> 10,
        "before_gc_ratio": round(before_gc / max(git_growth, 1), 2),
        "after_gc_ratio": round(after_gc / max(git_growth, 1), 2),
    }


if __name__ == "__main__":
    main(trial, in_tmp=True)
