"""The bytes that a first and a second run move to and from a container, as root, with podman and busybox.

python -m snapstore_bench.containers DIR [--scratch DIR]
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from snapstore_bench.benchmark import make_corpus
from snapstore_bench.change_jobs import FEW
from snapstore_bench.measure import Meter, wrong_result
from snapstore_bench.peers import Snap
from snapstore_bench.trial import Figures, main

_IMAGE = "localhost/snapstore-bench"
# These need no systemd, no raised limits and no registry.
_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = {tmp}
lock_type = "file"
exit_command_delay = 1
"""
_STORAGE = """
[storage]
driver = "vfs"
graphroot = {images}
rootless_storage_path = {images}
runroot = {run}
"""


@contextmanager
def podman_folder(parent: Path | None = None) -> Iterator[Path]:
    """Its path is short, as podman demands. Its helpers may still write there after a container has gone."""
    with tempfile.TemporaryDirectory(prefix="pod", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def podman_settings(folder: Path) -> dict[str, str]:
    """Variables under which podman keeps its images and containers in `folder`, and sees no others."""
    paths = {name: json.dumps(str(folder / name)) for name in ("images", "run", "tmp")}
    (settings := folder / "containers.conf").write_text(_SETTINGS.format_map(paths))
    (storage := folder / "storage.conf").write_text(_STORAGE.format_map(paths))
    return {"CONTAINERS_CONF": str(settings), "CONTAINERS_STORAGE_CONF": str(storage)}


@contextmanager
def private_podman(folder: Path) -> Iterator[dict[str, str]]:
    """Yields `podman_settings`, and removes the containers afterwards."""
    variables = podman_settings(folder)
    try:
        yield variables
    finally:
        _podman(variables, "rm", "--all", "--force", "--time", "0")


def _podman(variables: dict[str, str], *arguments: str | Path) -> None:
    subprocess.run(["podman", *arguments], env={**os.environ, **variables}, check=True, capture_output=True)


def import_image(root: Path, variables: dict[str, str], name: str) -> None:
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    _podman(variables, "import", shutil.make_archive(str(root), "tar", root), name)


def make_busybox_image(folder: Path, variables: dict[str, str], name: str) -> None:
    programs = folder / "busybox/bin"
    programs.mkdir(parents=True)
    busybox = shutil.copy(shutil.which("busybox") or "busybox", programs)
    for program in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (programs / program).symlink_to("busybox")
    import_image(programs.parent, variables, name)


def trial(top: Path, source: Path) -> Figures:
    with Meter(top) as meter, podman_folder(top.parent) as folder, private_podman(folder) as variables:
        make_busybox_image(folder, variables, _IMAGE)
        corpus = make_corpus(top, source, 3)
        variables |= {"SNAPSTORE_DOCKER": "podman", "SNAPSTORE_DIR": str(top / "store")}
        flags = ["--provider", "docker", "--image", _IMAGE, "--network", "block", "--yes", "--json"]
        figures: Figures = {}
        for name in ("first", "second"):
            paths = corpus.choose(FEW)
            (command,) = Snap.edit_in_a_run(paths, *flags)
            sample = meter.run(command, corpus.folder, variables)
            done = json.loads(meter.output)
            if corpus.changed(paths) != len(paths) or done["reused"] != (name == "second"):
                raise wrong_result("snap run", "did not apply every edit, or did not reuse its container")
            figures[name] = {"seconds": round(sample.seconds, 2), "bytes": done["transferred_bytes"]}
            corpus.edit(FEW)
    ratio = figures["second"]["bytes"] / figures["first"]["bytes"]
    return {**figures, "ratio": round(ratio, 4), "target": 0.02}


if __name__ == "__main__":
    main(trial)
