"""The requests and bytes of pushes, pulls and reads, counted in front of SeaweedFS's `weed`.

python -m snapstore_bench.remotes DIR [--pushes N] [--scratch DIR]
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from snapstore import Store, Transferred
from snapstore_bench import s3_server
from snapstore_bench.benchmark import make_corpus
from snapstore_bench.measure import wrong_result
from snapstore_bench.trial import Figures, main

_URL = f"s3://{s3_server.BUCKET}/project"
_FILES = 20


class _Cost(NamedTuple):
    requests: int
    bytes: int
    seconds: float

    def row(self, job: str, **ratios: float) -> Figures:
        return {"job": job, **self._asdict(), **{name: round(ratio, 3) for name, ratio in ratios.items()}}


def trial(top: Path, source: Path, pushes: int = 200) -> Iterator[Figures]:
    corpus, pushes = make_corpus(top, source, 4), max(2, pushes)
    with (
        s3_server.seaweed(top / "server") as port,
        s3_server.relay(port) as relay,
        Store.open(top / "sender") as sender,
        Store.open(top / "receiver") as receiver,
    ):
        os.environ.update(s3_server.variables_for(relay.server_port))
        project = sender.project(corpus.folder)

        def cost(job: Callable[[], object]) -> _Cost:
            relay.requests = relay.moved_bytes = 0
            started = time.monotonic()
            if isinstance(done := job(), Transferred) and done.id != project.resolve("@"):
                raise wrong_result("a transfer", "gave another tree")
            return _Cost(relay.requests, relay.moved_bytes, round(time.monotonic() - started, 2))

        def push() -> Transferred:
            return project.push("@", _URL, tag="main")

        def pull() -> Transferred:
            return receiver.project(top).pull("main", _URL)

        def first_pull(name: str) -> Figures:
            with Store.open(top / name) as newcomer:
                taken = cost(lambda: newcomer.project(top).pull("main", _URL))
            ratios = {
                "requests_to_first": taken.requests / full.requests,
                "bytes_to_first": taken.bytes / full.bytes,
            }
            return taken.row(f"first pull, {name}", **ratios)

        def read_a_few() -> None:
            with Store.open(top / "reader") as reader:
                tree = reader.remote(_URL).tree("main")
                if any(
                    tree.read(path) != (corpus.folder / path).read_bytes() for path in corpus.choose(_FILES)
                ):
                    raise wrong_result("a read", "gave other bytes")

        project.snapshot()
        yield cost(push).row("first push")
        yield (full := cost(pull)).row("first pull")
        yield (few := cost(read_a_few)).row(
            f"reading {_FILES} files", bytes_to_first_pull=few.bytes / full.bytes
        )

        pushed = []
        for number in range(pushes):
            corpus.edit(_FILES)
            project.snapshot()
            patch_bytes = sum(map(len, project.diff("@~1", "@").patch()))
            pushed.append(((taken := cost(push)).bytes / patch_bytes, taken))
            if number == 0:
                yield cost(pull).row(f"pull of {_FILES} edits")
        for which, (ratio, taken) in (("median", statistics.median_low(pushed)), ("worst", max(pushed))):
            yield taken.row(f"push of {_FILES} edits, {which} of {pushes}", bytes_to_patch=ratio)
        yield cost(pull).row(f"pull of {pushes - 1} pushes")
        yield first_pull("before gc")
        yield cost(sender.remote(_URL).gc).row("gc")
        yield first_pull("after gc")
        sender.remote(_URL).forget(keep_last=1)
        yield cost(sender.remote(_URL).gc).row("gc of all but the last push")
        yield first_pull("after that")
        with Store.open(top / "after that") as newcomer:
            newcomer.checkout(project.resolve("@"), top / "copy")
        corpus.check_copy(top / "copy", "a pull")


if __name__ == "__main__":
    main(trial)
