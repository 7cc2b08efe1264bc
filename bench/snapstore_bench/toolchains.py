"""What lending the home's toolchains and caches costs. It needs bubblewrap, Git, Go and Cargo.

python -m snapstore_bench.toolchains [--modules N] [--repeat N] [--provider NAME] [--scratch DIR]
"""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import tarfile
import zipfile
from pathlib import Path

from snapstore_bench.measure import SNAP, Command, Meter, wrong_result
from snapstore_bench.peers import GIT_FIRST_COMMIT
from snapstore_bench.trial import Figures, main

_FILES_PER_MODULE = 100
_TESTS = {"go": "go test -count=1 ./...", "cargo": "cargo test --offline --quiet"}
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _install_toolchains(home: Path) -> str:
    """Copies the user's Go and Rust to where their installers put them, and returns the PATH."""
    go, rust = (
        Path(subprocess.check_output(command, text=True, cwd="/").strip())
        for command in (["go", "env", "GOROOT"], ["rustc", "--print", "sysroot"])
    )
    shutil.copytree(go, home / "sdk/go")
    target = home / ".rustup/toolchains/stable"
    # The system's Rust has /usr as its root, so only Rust's own part is taken.
    for pattern in ("bin/cargo", "bin/rustc", "bin/rustdoc", "lib/librustc*", "lib/libLLVM*", "lib/rustlib"):
        for source in rust.glob(pattern):
            (target / source.parent.name).mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, target / source.relative_to(rust))
    return f"{home}/sdk/go/bin:{target}/bin:{_SYSTEM_PATH}"


def _make_go_project(project: Path, shelf: Path, modules: int) -> None:
    """The shelf is a module proxy in a folder."""
    names = [f"example.com/module{number}" for number in range(modules)]
    for name in names:
        versions = shelf / name / "@v"
        _write(versions, {"v1.0.0.mod": f"module {name}\n", "v1.0.0.info": '{"Version": "v1.0.0"}'})
        with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
            for number in range(_FILES_PER_MODULE):
                archive.writestr(f"{name}@v1.0.0/file{number}.go", f"package part\nconst N{number} = 1\n")
    imports = "".join(f'import _ "{name}"\n' for name in names)
    files = {
        "go.mod": "module example.com/trial\ngo 1.19\n" + "".join(f"require {n} v1.0.0\n" for n in names),
        "trial_test.go": f'package trial\nimport "testing"\n{imports}func TestIt(t *testing.T) {{}}\n',
    }
    _write(project, files)


def _make_cargo_project(project: Path, shelf: Path) -> None:
    """The shelf is a local registry, from which Cargo unpacks the crate into the home folder."""
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    _write(shelf / "part", {"Cargo.toml": manifest.format("part"), "src/lib.rs": "pub const N: u8 = 1;\n"})
    with tarfile.open(crate := shelf / "part-1.0.0.crate", "w:gz") as archive:
        archive.add(shelf / "part", "part-1.0.0")
    digest = hashlib.sha256(crate.read_bytes()).hexdigest()
    entry = {"name": "part", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
    _write(shelf, {"index/pa/rt/part": json.dumps(entry)})
    files = {
        "Cargo.toml": manifest.format("trial") + '[dependencies]\npart = "1"\n',
        "src/lib.rs": "#[test]\nfn it() { assert_eq!(part::N, 1); }\n",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "shelf"\n'
        f'[source.shelf]\nlocal-registry = "{shelf.name}"\n',
        ".gitignore": "/target\n",
    }
    _write(project, files)


class _Trial:
    def __init__(self, meter: Meter, top: Path, provider: str) -> None:
        self.meter, self.top, self.project, self.provider = meter, top, top / "project", provider
        (top / "bare-home").mkdir()
        self.bare = {"HOME": str(top / "bare-home"), "PATH": _SYSTEM_PATH}
        self.full = {"HOME": str(top / "home"), "PATH": _install_toolchains(top / "home")}

    def run(self, command: Command, user: dict[str, str]) -> float:
        # With a store for each home, neither takes over the other's workspace.
        variables = {"GIT_CONFIG_NOSYSTEM": "1", "SNAPSTORE_DIR": f"{user['HOME']}-store"}
        # Go would ask its public proxy for whatever the cache lacks, and the wait would count as the test's.
        variables["GOPROXY"] = "off"
        os.sync()
        return self.meter.run(command, self.project, variables | user).seconds

    def prepare(self, modules: int) -> None:
        _make_go_project(self.project, self.top / "shelf", modules)
        _make_cargo_project(self.project, self.project / "shelf")
        proxy = {"GOPROXY": (self.top / "shelf").as_uri(), "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}
        self.run(["sh", "-ec", "go mod tidy; go mod download"], self.full | proxy)
        self.run(["sh", "-ec", "\n".join(_TESTS.values())], self.full)
        for command in GIT_FIRST_COMMIT:
            self.run(command, self.full)

    def snap(self, command: Command, user: dict[str, str]) -> float:
        flags = ["--provider", self.provider, "--dev", "--network", "block"]
        return self.run([*SNAP, "run", *flags, "--", *command], user)

    def test(self, name: str) -> dict[str, float]:
        """The shell times the command itself, in the same way on both sides."""
        command = ["bash", "-c", f"TIMEFORMAT=%R; LC_ALL=C; {{ time {_TESTS[name]} >&3 2>&3; }} 3>&2 2>&1"]
        self.run(command, self.full)
        outside = self._printed_seconds()
        whole = self.snap(command, self.full)
        return {f"{name}_outside": outside, f"{name}_inside": self._printed_seconds(), f"{name}_run": whole}

    def _printed_seconds(self) -> float:
        try:
            return float(self.meter.output)
        except ValueError:
            raise wrong_result("bash", f"printed {self.meter.output!r} for a time") from None

    def round(self) -> dict[str, float]:
        samples = self.test("go") | self.test("cargo")
        # A run is measured after another of its kind, as when someone works that way all day.
        for name, user in (("bare_home", self.bare), ("full_home", self.full)):
            samples[name] = [self.snap(["true"], user) for _ in range(2)][-1]
        return samples


def measure(top: Path, modules: int = 100, repeat: int = 7, provider: str = "bwrap") -> Figures:
    with Meter(top) as meter:
        trial = _Trial(meter, top, provider)
        trial.prepare(modules)
        first, *rounds = (trial.round() for _ in range(repeat + 1))
    medians = {name: statistics.median(each[name] for each in rounds) for name in first}
    return {
        "home_files": sum(len(files) for _, _, files in os.walk(top / "home")),
        "seconds": {name: round(value, 3) for name, value in medians.items()},
        "first_seconds": {name: round(first[f"{name}_run"], 3) for name in _TESTS},
        "added_seconds": round(medians["full_home"] - medians["bare_home"], 3),
        "ratios": {
            f"{name}_{part}": round(medians[f"{name}_{part}"] / medians[f"{name}_outside"], 3)
            for name in _TESTS
            for part in ("inside", "run")
        },
    }


if __name__ == "__main__":
    main(measure)
