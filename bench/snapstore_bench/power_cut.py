"""Cuts the power of an ext4 image during a snapshot, a copy-out, an apply, a gc and the upgrade. Needs root.

python -m snapstore_bench.power_cut RELEASE [--cuts N] [--seed N]

RELEASE is a checkout of 0.1, which writes the store that each series of cuts begins with.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

from snapstore import Store
from snapstore_bench import soak

_PHASES = ("upgrade", "snapshot", "out", "apply", "gc")
_IMAGE_BYTES = 256 << 20
_ACTIONS_OF_THE_RELEASE = 15
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_THIS_MODULE = (sys.executable, "-m", "snapstore_bench.power_cut")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def _work(top: Path, seed: int, actions: int | None) -> None:
    """Prints each phase as it begins."""
    with Store.open(top / "store", jobs=1) as store:
        worker = soak.Worker(top, store, 0, seed, lambda phase: print(phase, flush=True))
        print("upgrade", flush=True)
        worker.snapshot()
        worker.work(actions)


class Machine:
    """A mounted image, with a store and a project on it. What was acknowledged is noted outside it."""

    def __init__(self, scratch: Path, release: Path, rng: random.Random) -> None:
        self._scratch, self._rng = scratch, rng
        self._image, self.top = scratch / "image", scratch / "disk"
        self.top.mkdir(exist_ok=True)
        self._image.write_bytes(b"")
        os.truncate(self._image, _IMAGE_BYTES)
        _run("mkfs.ext4", "-q", self._image)
        self._boot()
        soak.create_project(self.top, 0)
        (scratch / "acknowledged").write_bytes(b"")
        (self.top / "acknowledged").symlink_to(scratch / "acknowledged")
        command = [*self._worker(), "--actions", str(_ACTIONS_OF_THE_RELEASE)]
        as_released = {**os.environ, "PYTHONPATH": str(release.resolve() / "store")}
        subprocess.run(command, env=as_released, stdout=subprocess.DEVNULL, check=True)
        if json.loads((self.top / "store/snapstore.json").read_text())["format"] != 1:
            raise SystemExit(f"{release} did not write a store of format 1")
        _run("sync", "--file-system", self.top)

    def cut(self, wanted: str, longest_delay: float) -> str:
        """Aims at a random moment of the phase `wanted`, and returns the phase that it hit."""
        with subprocess.Popen(self._worker(), stdout=subprocess.PIPE, text=True) as worker:
            assert worker.stdout is not None
            try:
                if wanted not in map(str.strip, worker.stdout):
                    raise SystemExit("the worker failed")
                time.sleep(self._rng.uniform(0, longest_delay))
                worker.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                self._copy_image(self._scratch / "copy")
            finally:
                worker.kill()
            phases = [wanted, *worker.stdout.read().split()]
        if worker.returncode != -signal.SIGKILL:
            raise SystemExit("the worker failed")
        self.shut_down()
        os.replace(self._scratch / "copy", self._image)
        self._boot()
        return phases[-1]

    def shut_down(self) -> None:
        _run("umount", self.top, _BOOT_ID)

    def _worker(self) -> list[str]:
        return [*_THIS_MODULE, str(self.top), "--as-worker", "--seed", str(self._rng.getrandbits(32))]

    def _boot(self) -> None:
        # The store distrusts workspaces from an earlier boot, which a real cut would always bring.
        (self._scratch / "boot").write_text(f"{uuid.uuid4()}\n")
        _run("mount", "--bind", self._scratch / "boot", _BOOT_ID)
        _run("mount", "-o", "loop", self._image, self.top)

    def _copy_image(self, copy: Path) -> None:
        """The kernel may write meanwhile. A copy shows one moment only if it did not."""
        device = self.top.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        while True:
            before = counters.read_text()
            _run("cp", "--sparse=always", self._image, copy)
            if counters.read_text() == before:
                return


def power_cuts(scratch: Path, release: Path, cuts: int, seed: int) -> dict[str, object]:
    rng = random.Random(seed)
    hit: Counter[str] = Counter()
    problems: list[str] = []
    # Each delay adapts to the machine, so that most cuts fall into the phase that they aim at.
    delays = dict.fromkeys(_PHASES, 0.03)
    while hit.total() < cuts:
        machine = Machine(scratch, release, rng)
        for wanted in _PHASES[: cuts - hit.total()]:
            phase = machine.cut(wanted, delays[wanted])
            delays[wanted] *= 1.05 if phase == wanted else 0.8
            hit[phase] += 1
            problems += soak.losses(machine.top)
        problems += soak.losses_in_a_rebuild(machine.top)
        machine.shut_down()
    return {"cuts": hit.total(), "during": hit, "problems": problems}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="RELEASE", type=Path)
    parser.add_argument("--cuts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--as-worker", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--actions", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_worker:
        _work(args.folder, args.seed, args.actions)
        return 0
    if args.scratch is None:
        # In a namespace of their own, the mounts are seen by nobody else and end with the trial.
        with tempfile.TemporaryDirectory(prefix="snap-power-cut-") as scratch:
            return subprocess.call(["unshare", "--mount", *_THIS_MODULE, *sys.argv[1:], "--scratch", scratch])
    report = power_cuts(args.scratch.resolve(), args.folder, args.cuts, args.seed)
    print(json.dumps(report, indent=2))
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
