"""`snap bench`: makes a scratch project, plays the rounds, and cleans up."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from snapstore import InputError, MachineError, Store
from snapstore_bench import generator, report
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import Meter
from snapstore_bench.peers import PEERS, Contender, Snap
from snapstore_bench.report import Report
from snapstore_bench.rounds import Results, Round

Announce = Callable[[str], None]

_BLOCK_BYTES = 4096


def benchmark(
    source: Path | None,
    files: int,
    peers: list[str] | None,
    repeat: int,
    scratch: Path | None,
    announce: Announce,
) -> Report:
    """Without a `source`, it generates `files` files. Without `peers`, all that are installed take part."""
    for name in set(peers or ()) - PEERS.keys():
        raise InputError("usage", f"there is no peer '{name}'", f"choose from {', '.join(PEERS)}")
    wanted = [peer for name, peer in PEERS.items() if peers is None or name in peers]
    kinds: list[type[Contender]] = [Snap, *(peer for peer in wanted if peer.is_installed())]
    with scratch_folder(scratch, source) as top, closing(Meter(top)) as meter:
        # The project, a copy for each contender, a workspace, a layer, a worktree, a twin, and their stores.
        corpus = make_corpus(top, source, files, len(kinds) + 7, announce)
        results = Results()
        for number in range(repeat):
            folder = top / f"round{number}"
            folder.mkdir()
            turn = number % len(kinds)
            contenders = [
                kind(meter, corpus.folder, folder / kind.name) for kind in kinds[turn:] + kinds[:turn]
            ]
            Round(
                corpus, contenders, folder, results, _prefixed(announce, f"round {number + 1} of {repeat}, ")
            ).play()
            announce("cleaning up")
            shutil.rmtree(folder)
        versions = {kind.name: kind(meter, top, top / kind.name).version() for kind in kinds}
        missing = [peer.name for peer in wanted if not peer.is_installed()]
        return report.summarize(results, corpus, top, versions, missing, repeat)


def _prefixed(announce: Announce, prefix: str) -> Announce:
    return lambda text: announce(prefix + text)


@contextmanager
def scratch_folder(parent: Path | None, source: Path | None = None) -> Iterator[Path]:
    # /tmp is often in memory, which would flatter everyone and fill up.
    default = (
        "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    )
    parent = (parent or Path(default)).resolve()
    if source is not None and parent.is_relative_to(source.resolve()):
        message = f"the scratch folder {parent} is inside {source}, which the benchmark never writes to"
        raise InputError("usage", message, "choose another with `--scratch DIR`")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="snap-bench-", dir=parent) as top:
        yield Path(top)


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        message = (
            f"the benchmark needs about {needed >> 20:,} MiB in {folder.parent}, which has {free >> 20:,}"
        )
        raise MachineError(
            "disk_full", message, "choose another `--scratch DIR`, fewer `--peers` or `--files`"
        )


def make_corpus(top: Path, source: Path | None, files: int, copies: int, announce: Announce) -> Corpus:
    project = top / "project"
    with Store.open(top / "setup") as store:
        if source is None:
            check_space(top, copies * files * generator.MEAN_BYTES_PER_FILE)
            generator.generate(
                project, files, lambda done: announce(f"generating: {done:,} of {files:,} files")
            )
        else:
            announce(f"measuring {source}")
            check_space(
                top, copies * sum(entry.size + _BLOCK_BYTES for entry in store.ls(source, recursive=True))
            )
            # Only what the ignore rules select is copied, so that every contender has the same job.
            store.checkout(source, project, progress=lambda done: announce(f"copying: {done.files:,} files"))
        announce("reading the scratch project")
        corpus = Corpus(project, store)
    shutil.rmtree(top / "setup")
    if not corpus.choose(1):
        raise InputError("usage", "the project has no ordinary file to edit", "give a larger folder, or none")
    return corpus
