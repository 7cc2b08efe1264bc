"""What `--dev` adds to a run, beside `git worktree add` and an install. It needs bubblewrap, Git and npm.

python -m snapstore_bench.lending DIR [--packages N] [--repeat N] [--scratch DIR]     A package has 100 files.
"""

import io
import json
import random
import statistics
import tarfile
from pathlib import Path

from snapstore_bench.benchmark import make_corpus
from snapstore_bench.measure import SNAP, Meter, disk_bytes, wrong_result
from snapstore_bench.peers import GIT_FIRST_COMMIT
from snapstore_bench.trial import Figures, ProjectTrial, main

_FILES_PER_PACKAGE = 100
_INSTALL = ("npm", "ci", "--offline", "--no-audit", "--no-fund", "--no-update-notifier")
_PROBE = "test -f node_modules/package-0/file-0.js && git cat-file -e HEAD"


def _make_packages(shelf: Path, count: int) -> dict[str, str]:
    """As tar files, so that the install needs no registry. Each file has about 2 KiB."""
    shelf.mkdir()
    rng, dependencies = random.Random(1), {}
    for name in (f"package-{number}" for number in range(count)):
        files = {f"file-{n}.js": f"// {rng.randbytes(1000).hex()}\n" for n in range(_FILES_PER_PACKAGE - 1)}
        files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
        with tarfile.open(shelf / f"{name}.tgz", "w:gz") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        dependencies[name] = f"file:../{shelf.name}/{name}.tgz"
    return dependencies


class _Trial(ProjectTrial):
    def prepare(self, packages: int) -> None:
        manifest = {"name": "trial", "dependencies": _make_packages(self.project.parent / "shelf", packages)}
        (self.project / "package.json").write_text(json.dumps(manifest))
        with (self.project / ".gitignore").open("a") as rules:
            rules.write("\n/node_modules\n!/package.json\n!/package-lock.json\n")
        self.run(["npm", "install", *_INSTALL[2:]])
        for command in GIT_FIRST_COMMIT:
            self.run(command)

    def snap(self, provider: str, *flags: str, how: str | None = None) -> float:
        """The whole run, with its copy-out. `how` is the way in which node_modules must be lent."""
        script = _PROBE if how else "true"
        seconds = self.run([*SNAP, "run", "--provider", provider, "--json", *flags, "--", "sh", "-c", script])
        lent = {item["path"]: item["how"] for item in json.loads(self.meter.output)["lent"]}
        if lent.get("node_modules") not in (how, "reflink" if how == "copy" else how):
            raise wrong_result("snap run", f"lent node_modules as {lent.get('node_modules')}, not {how}")
        return seconds

    def added_bytes(self, provider: str, *flags: str, how: str | None = None) -> int:
        """The bytes that a kept run adds, when the pool holds a workspace without dependencies."""
        self.snap("bwrap")
        before = disk_bytes(self.store)
        self.snap(provider, *flags, "--keep", how=how)
        added = disk_bytes(self.store) - before
        self.run([*SNAP, "stop", "--yes"])
        return added

    def worktree(self, number: int) -> tuple[float, float]:
        folder = self.project.parent / f"worktree{number}"
        add = self.run(["git", "worktree", "add", "--quiet", "--detach", folder])
        install = self.run(_INSTALL, folder)
        self.run(["sh", "-c", _PROBE], folder)
        self.run(["git", "worktree", "remove", "--force", folder])
        return add, install


def measure(top: Path, source: Path, packages: int = 500, repeat: int = 3) -> Figures:
    rounds = []
    with Meter(top) as meter:
        trial = _Trial(meter, top / "store", make_corpus(top, source, 3).folder)
        trial.prepare(packages)
        first = trial.snap("bwrap", "--dev", how="overlay")
        for number in range(repeat):
            add, install = trial.worktree(number)
            # A run is measured after another of its kind, as when someone works that way all day.
            samples = {
                "plain": [trial.snap("bwrap") for _ in range(2)][-1],
                "overlay": [trial.snap("bwrap", "--dev", how="overlay") for _ in range(2)][-1],
                "overlay_new_workspace": trial.snap("bwrap", "--dev", "--isolation", "fresh", how="overlay"),
                "copy_first": trial.snap("local", "--dev", how="copy"),
                "copy_again": trial.snap("local", "--dev", how="copy"),
                "worktree_add": add,
                "npm_ci": install,
            }
            rounds.append(samples)
        added = {
            "overlay": trial.added_bytes("bwrap", "--dev", how="overlay"),
            "copy": trial.added_bytes("local", "--dev", how="copy"),
            "git_index": (trial.project / ".git/index").stat().st_size,
        }
    medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    peer = medians["worktree_add"] + medians["npm_ci"]
    return {
        "dependency_files": packages * _FILES_PER_PACKAGE,
        "seconds": {name: round(value, 3) for name, value in {**medians, "empty_store": first}.items()},
        "added_seconds": round(medians["overlay"] - medians["plain"], 3),
        "added_bytes": added,
        "ratios": {
            name: round(medians[name] / peer, 3) for name in medians if name.startswith(("overlay", "copy"))
        },
    }


if __name__ == "__main__":
    main(measure)
