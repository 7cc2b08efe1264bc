"""The contenders, each set up as well as we know how, and the commands with which it does each job."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import ClassVar

from snapstore_bench.generator import IGNORED_FOLDER
from snapstore_bench.measure import SNAP, Command, Meter, Sample

_GIT_SETTINGS = (
    "feature.manyFiles=true",
    "checkout.workers=0",
    "gc.auto=0",
    "user.name=bench",
    "user.email=bench@example.com",
)
_GIT_INIT = (["git", "init", "--quiet"], *(["git", "config", *item.split("=")] for item in _GIT_SETTINGS))
GIT_FIRST_COMMIT = (*_GIT_INIT, ["git", "add", "-A"], ["git", "commit", "--quiet", "--message", "base"])


@dataclass(eq=False)
class Contender:
    """A tool to time. Each job's method returns its commands, or none if the tool cannot do that job."""

    name: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]
    version_flag: ClassVar[str] = "--version"
    is_incremental: ClassVar[bool] = True

    meter: Meter
    project: Path
    state: Path
    """Its store, repository or archive."""

    @classmethod
    def is_installed(cls) -> bool:
        return all(map(shutil.which, cls.programs))

    def version(self) -> str:
        self.run([[self.programs[-1], self.version_flag]], worst_code=255)
        found = re.search(rb"\d+(\.\d+)+", self.meter.output)
        return found[0].decode() if found else "unknown"

    def environment(self) -> Mapping[str, str]:
        return {}

    def run(self, commands: Sequence[Command], folder: Path | None = None, *, worst_code: int = 0) -> Sample:
        place, environment = folder or self.project, self.environment()
        samples = (self.meter.run(command, place, environment, worst_code=worst_code) for command in commands)
        return reduce(Sample.followed_by, samples, Sample(0, 0))

    def time(
        self, job: str | None, commands: Sequence[Command], folder: Path | None = None, *, worst_code: int = 0
    ) -> Sample:
        return self.meter.time(job, self.name, lambda: self.run(commands, folder, worst_code=worst_code))

    def take_snapshot(self, job: str | None = None) -> None:
        self.time(job, self.snapshot())
        self.after_snapshot()

    def prepare(self) -> None:
        """Whatever precedes the first snapshot, and is not timed."""

    def snapshot(self) -> list[Command]:
        return []

    def after_snapshot(self) -> None:
        """Runs after each snapshot, and is not timed."""

    def checkout(self) -> list[Command]:
        """Commands that write the last snapshot into the empty folder in which they run."""
        return []

    def diff(self) -> list[Command]:
        """A patch between the last two snapshots."""
        return []


class Snap(Contender):
    name, programs = "snap", ()

    def version(self) -> str:
        self.run([[*SNAP, "--version"]])
        return self.meter.output.decode().split(maxsplit=1)[1].strip()

    def environment(self) -> Mapping[str, str]:
        return {"SNAPSTORE_DIR": str(self.state)}

    def snapshot(self) -> list[Command]:
        return [[*SNAP, "snapshot", "."]]

    def checkout(self) -> list[Command]:
        return [[*SNAP, "--project", self.project, "checkout", "@", "."]]

    def diff(self) -> list[Command]:
        return [[*SNAP, "diff", "@~1", "@", "--patch"]]

    def can_isolate(self, provider: str) -> bool:
        self.run([[*SNAP, "policy", "check", "--provider", provider, "--json"]], worst_code=255)
        return b'"ok":true,"checks"' in self.meter.output

    def can_overlay(self) -> bool:
        """It tries an empty project, so that no layer of the real one is built."""
        (empty := self.state.with_name("empty")).mkdir()
        self.run([[*SNAP, "run", "--copy", "overlay", "--json", "--", "true"]], empty, worst_code=255)
        return b'"copy":"overlay"' in self.meter.output

    @staticmethod
    def edit_in_a_run(paths: list[str], *flags: str) -> list[Command]:
        script = 'for file; do echo "/* run */" >> "./$file"; done'
        return [[*SNAP, "run", *flags, "--", "sh", "-c", script, "sh", *paths]]

    def status(self) -> list[Command]:
        return [[*SNAP, "status"]]

    @contextmanager
    def watching(self) -> Iterator[bool]:
        """Yields whether a watcher has started."""
        self.run([[*SNAP, "watch", "start", "--json"]], worst_code=255)
        try:
            yield b'"running":true' in self.meter.output
        finally:
            self.run([[*SNAP, "watch", "stop"]])

    def watcher_bytes(self) -> int | None:
        """The peak of its resident memory, where the system tells."""
        self.run([[*SNAP, "watch", "status", "--json"]])
        status = Path(f"/proc/{json.loads(self.meter.output)['pid']}/status")
        found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
        return int(found[1]) << 10 if found else None


class Git(Contender):
    """A hidden repository, with its work tree elsewhere."""

    name, programs = "git", ("git",)

    def environment(self) -> Mapping[str, str]:
        return {"GIT_DIR": str(self.state), "GIT_WORK_TREE": ".", "GIT_CONFIG_NOSYSTEM": "1"}

    def prepare(self) -> None:
        self.run(_GIT_INIT)
        (self.state / "info").mkdir(exist_ok=True)
        (self.state / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        self._trees: list[str] = []

    def snapshot(self) -> list[Command]:
        return [["git", "add", "-A"], ["git", "write-tree"]]

    def after_snapshot(self) -> None:
        # With a commit, `git status` has nothing to list.
        self._trees.append(self.meter.output.decode().strip())
        self.run([["git", "commit-tree", "-m", "snapshot", self._trees[-1]]])
        self.run([["git", "update-ref", "HEAD", self.meter.output.decode().strip()]])

    def checkout(self) -> list[Command]:
        return [["git", "checkout-index", "--all"]]

    def diff(self) -> list[Command]:
        return [["git", "diff", *self._trees[-2:]]]

    def status(self) -> list[Command]:
        return [["git", "status", "--porcelain"]]

    @contextmanager
    def watching(self) -> Iterator[bool]:
        """Yields whether this Git has its own file system monitor."""
        self.run([["git", "version", "--build-options"]])
        if b"fsmonitor--daemon" not in self.meter.output:
            yield False
            return
        self.run([["git", "config", "core.fsmonitor", "true"], ["git", "fsmonitor--daemon", "start"]])
        try:
            yield True
        finally:
            self.run([["git", "fsmonitor--daemon", "stop"], ["git", "config", "--unset", "core.fsmonitor"]])


class Jujutsu(Contender):
    """It keeps its state inside the folder, so it works on a twin of the project."""

    name, programs = "jj", ("jj",)

    def environment(self) -> Mapping[str, str]:
        settings = str(self.project.with_suffix(".toml"))
        return {"JJ_CONFIG": settings, "JJ_USER": "bench", "JJ_EMAIL": "bench@example.com"}

    def prepare(self) -> None:
        settings = 'snapshot.max-new-file-size = "1TiB"\ngit.colocate = false\n'
        self.state.with_suffix(".toml").write_text(settings)
        original, self.project = self.project, self.state
        self.project.mkdir()
        self.run([["jj", "git", "init"], ["cp", "-a", f"{original}/.", "."]])
        self.state = self.project / ".jj"

    def snapshot(self) -> list[Command]:
        return [["jj", "log", "--no-graph", "-r", "@", "-T", "commit_id"]]

    def checkout(self) -> list[Command]:
        return [["jj", "-R", self.project, "workspace", "add", "--name", "copy", "-r", "@", "."]]


class Restic(Contender):
    name, programs, version_flag = "restic", ("restic",), "version"

    def environment(self) -> Mapping[str, str]:
        return {"RESTIC_REPOSITORY": str(self.state), "RESTIC_PASSWORD": "bench"}

    def prepare(self) -> None:
        self.run([["restic", "init"]])

    def snapshot(self) -> list[Command]:
        return [["restic", "backup", "--quiet", "--exclude", IGNORED_FOLDER, "."]]

    def checkout(self) -> list[Command]:
        return [["restic", "restore", "--quiet", "latest", "--target", "."]]


class Borg(Contender):
    name, programs = "borg", ("borg",)
    _archives = 0

    def prepare(self) -> None:
        self.run([["borg", "init", "--encryption", "none", self.state]])

    def snapshot(self) -> list[Command]:
        archive = f"{self.state}::{self._archives + 1}"
        return [["borg", "create", "--compression", "zstd,3", "--exclude", IGNORED_FOLDER, archive, "."]]

    def after_snapshot(self) -> None:
        self._archives += 1

    def checkout(self) -> list[Command]:
        return [["borg", "extract", f"{self.state}::{self._archives}"]]


class TarZstd(Contender):
    name, programs, is_incremental = "tar", ("tar", "zstd"), False

    def version(self) -> str:
        return f"with zstd {super().version()}"

    def prepare(self) -> None:
        self.state.mkdir()

    def snapshot(self) -> list[Command]:
        exclude, archive = f"--exclude=./{IGNORED_FOLDER}", self.state / "all.tar.zst"
        return [["tar", "--use-compress-program=zstd -T0 -3", exclude, "-cf", archive, "."]]

    def checkout(self) -> list[Command]:
        return [["tar", "--use-compress-program=zstd", "-xf", self.state / "all.tar.zst"]]


class Copy(Contender):
    name, programs = "cp", ("cp",)

    def checkout(self) -> list[Command]:
        selected = sorted(path for path in self.project.iterdir() if path.name != IGNORED_FOLDER)
        return [["cp", "-a", *selected, "."]]


class Rsync(Contender):
    name, programs = "rsync", ("rsync",)

    def checkout(self) -> list[Command]:
        return [["rsync", "-a", f"--exclude=/{IGNORED_FOLDER}", f"{self.project}/", "."]]


class DiffR(Contender):
    name, programs = "diff", ("diff",)

    def compare(self, copy: Path) -> list[Command]:
        return [["diff", "-ru", "--no-dereference", "-x", IGNORED_FOLDER, copy, "."]]


PEERS = {peer.name: peer for peer in (Git, Copy, Rsync, DiffR, TarZstd, Restic, Borg, Jujutsu)}
