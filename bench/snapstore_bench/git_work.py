"""What keeping three commits adds to a run, and their delivery, beside `git worktree add`. It needs Git.

python -m snapstore_bench.git_work DIR [--repeat N] [--worktrees N] [--scratch DIR]
"""

import json
import os
import statistics
from pathlib import Path

from snapstore_bench.benchmark import make_corpus
from snapstore_bench.measure import SNAP, Meter, disk_bytes, wrong_result
from snapstore_bench.peers import GIT_FIRST_COMMIT
from snapstore_bench.trial import Figures, ProjectTrial, main

_COMMITS = 3
_EDIT = 'for path; do echo "/* $0 */" >> "./$path"; done'
_COMMIT = 'for path; do git --literal-pathspecs commit --quiet --message "$0" -- "$path" || exit; done'


class _Trial(ProjectTrial):
    def stored_bytes(self) -> int:
        """Content and history, without the workspaces."""
        files = [self.store / "records", self.store / "db/data.mdb", *(self.store / "packs").iterdir()]
        return sum(path.stat().st_size for path in files)

    def end_of_run(self, name: str, paths: list[str], *, commits: bool) -> tuple[float, int]:
        """The seconds and bytes of a copy-out and release. The time of `git commit` is not snap's."""
        self.run([*SNAP, "in", "--git", "--name", name, "--json"])
        workspace = Path(json.loads(self.meter.output)["workspace"])
        self.run(["sh", "-c", f"{_EDIT}; {_COMMIT}" if commits else _EDIT, name, *paths], workspace)
        before = self.stored_bytes()
        seconds = self.run([*SNAP, "stop", name, "--yes", "--json"])
        if len(json.loads(self.meter.output)["commits"]) != len(paths) * commits:
            raise wrong_result("snap stop", "did not keep every commit")
        return seconds, self.stored_bytes() - before

    def delivery(self, name: str, paths: list[str]) -> float:
        seconds = self.run([*SNAP, "apply", name, "--branch", name, "--yes"])
        self.run(["git", "log", "--format=", "--name-only", "--reverse", "-z", f"HEAD..{name}", "--"])
        if self.meter.output.split(b"\0")[:-1] != list(map(os.fsencode, paths)):
            raise wrong_result("snap apply --branch", "did not deliver one commit for each edit")
        return seconds

    def worktree(self, number: int) -> tuple[float, int]:
        folder = self.project.parent / "worktree"
        seconds = self.run(["git", "worktree", "add", "--quiet", "-b", f"worktree{number}", folder])
        size = disk_bytes(folder)
        self.run(["git", "worktree", "remove", "--force", folder])
        return seconds, size


def measure(top: Path, source: Path, repeat: int = 5, worktrees: int = 2) -> Figures:
    with Meter(top) as meter:
        corpus = make_corpus(top, source, 4)
        trial = _Trial(meter, top / "store", corpus.folder)
        for command in GIT_FIRST_COMMIT:
            trial.run(command)
        trial.end_of_run("warm-up", corpus.choose(_COMMITS), commits=True)
        rounds = []
        for number in range(repeat):
            paths = corpus.choose(_COMMITS)
            ends = {
                commits: trial.end_of_run(
                    f"{'commits' if commits else 'edits'}{number}", paths, commits=commits
                )
                for commits in ((True, False) if number % 2 else (False, True))
            }
            rounds.append((*ends[False], *ends[True], trial.delivery(f"commits{number}", paths)))
        peers = [trial.worktree(number) for number in range(worktrees)]
    edits, edits_bytes, kept, kept_bytes, delivery = map(statistics.median, zip(*rounds, strict=True))
    worktree, worktree_bytes = map(statistics.median, zip(*peers, strict=True))
    seconds = {"edits": edits, "commits": kept, "delivery": delivery, "worktree_add": worktree}
    ratios = {
        "commits_to_edits": kept / edits,
        "added_seconds_to_worktree": (kept - edits) / worktree,
        "added_bytes_to_worktree": (kept_bytes - edits_bytes) / worktree_bytes,
        "delivery_to_worktree": delivery / worktree,
    }
    return {
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
        "bytes": {"edits": edits_bytes, "commits": kept_bytes, "worktree": worktree_bytes},
        "added_seconds": round(kept - edits, 3),
        "added_bytes": kept_bytes - edits_bytes,
        "ratios": {name: float(f"{value:.3g}") for name, value in ratios.items()},
        "targets": {"added_seconds": 0.15, "added_bytes": 100 << 10, "delivery_to_worktree": 0.1},
    }


if __name__ == "__main__":
    main(measure)
