"""`snap bench`: makes a scratch project, plays the rounds, and cleans up."""

import shutil
from collections.abc import Callable
from pathlib import Path

from snapstore import InputError, MachineError, Store
from snapstore_bench import generator, report
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import Meter
from snapstore_bench.peers import PEERS, Contender, Snap
from snapstore_bench.report import Report
from snapstore_bench.rounds import Round
from snapstore_bench.trial import scratch_folder, scratch_parent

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
    parent = scratch_parent(scratch)
    if source is not None and parent.is_relative_to(source.resolve()):
        message = f"the scratch folder {parent} is inside {source}, which the benchmark never writes to"
        raise InputError("usage", message, "choose another with `--scratch DIR`")
    with scratch_folder(parent) as top, Meter(top) as meter:
        # The project, a copy for each contender, a workspace, a layer, a worktree, a twin, and their stores.
        # The tar jobs add two tars and what one unpacks to.
        corpus = make_corpus(top, source, len(kinds) + 10, files, announce)

        def in_round(text: str) -> None:
            announce(f"round {number + 1} of {repeat}, {text}")

        meter.announce = in_round
        for number in range(repeat):
            folder, turn = top / f"round{number}", number % len(kinds)
            folder.mkdir()
            contenders = [kind(meter, corpus.folder, folder / kind.name) for kind in kinds]
            Round(corpus, contenders[turn:] + contenders[:turn], folder).play()
            announce("cleaning up")
            shutil.rmtree(folder)
        versions = {kind.name: kind(meter, top, top / kind.name).version() for kind in kinds}
        missing = [peer.name for peer in wanted if not peer.is_installed()]
        return report.summarize(meter.results, corpus, top, versions, missing, repeat)


def check_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        message = (
            f"the benchmark needs about {needed >> 20:,} MiB in {folder.parent}, which has {free >> 20:,}"
        )
        hint = "choose another `--scratch DIR`, fewer `--peers` or `--files`"
        raise MachineError("disk_full", message, hint)


def make_corpus(
    top: Path, source: Path | None, copies: int, files: int = 0, announce: Announce = lambda _: None
) -> Corpus:
    project = top / "project"
    with Store.open(top / "setup") as store:
        if source is None:
            check_space(top, copies * files * generator.MEAN_BYTES_PER_FILE)
            generator.generate(
                project, files, lambda done: announce(f"generating: {done:,} of {files:,} files")
            )
        else:
            announce(f"measuring {source}")
            size = sum(entry.size + _BLOCK_BYTES for entry in store.ls(source, recursive=True))
            check_space(top, copies * size)
            # Only what the ignore rules select is copied, so that every contender has the same job.
            store.checkout(source, project, progress=lambda done: announce(f"copying: {done.files:,} files"))
        announce("reading the scratch project")
        corpus = Corpus(project, store)
    shutil.rmtree(top / "setup")
    if not corpus.choose(1):
        raise InputError("usage", "the project has no ordinary file to edit", "give a larger folder, or none")
    return corpus
