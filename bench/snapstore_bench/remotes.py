"""The requests and bytes of pushes and pulls, counted in front of SeaweedFS's `weed`.

python -m snapstore_bench.remotes DIR [--pushes N] [--scratch DIR]
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from snapstore import Store, Transferred
from snapstore_bench import s3_server
from snapstore_bench.benchmark import make_corpus
from snapstore_bench.change_jobs import FEW
from snapstore_bench.measure import wrong_result
from snapstore_bench.trial import Figures, main

_URL = f"s3://{s3_server.BUCKET}/project"


def trial(top: Path, source: Path, pushes: int = 200) -> Iterator[Figures]:
    corpus, pushes = make_corpus(top, source, 4), max(2, pushes)
    with (
        s3_server.seaweed(top / "server") as port,
        s3_server.relay(port) as relay,
        Store.open(top / "sender") as sender,
        Store.open(top / "receiver") as receiver,
        Store.open(top / "newcomer") as newcomer,
    ):
        os.environ.update(s3_server.variables_for(relay.server_port))
        project = sender.project(corpus.folder)

        def counted(job: str, transfer: Callable[[], Transferred]) -> Figures:
            relay.requests = relay.moved_bytes = 0
            started = time.monotonic()
            if transfer().id != project.resolve("@"):
                raise wrong_result(job, "gave another tree")
            seconds = round(time.monotonic() - started, 2)
            return {"job": job, "requests": relay.requests, "bytes": relay.moved_bytes, "seconds": seconds}

        def push() -> Transferred:
            return project.push("@", _URL, tag="main")

        def pull(store: Store = receiver) -> Transferred:
            return store.project(top).pull("main", _URL)

        def edit() -> None:
            corpus.edit(FEW)
            project.snapshot()

        project.snapshot()
        yield counted("first push", push)
        yield counted("first pull", pull)
        for held in (1, pushes):
            edit()
            yield counted(f"push of {FEW} edits, after {held}", push)
            yield counted(f"pull of {FEW} edits, after {held}", pull)
            if held == 1:
                for _ in range(pushes - 2):
                    edit()
                    push()
                yield counted(f"pull of {pushes - 2} pushes", pull)
        yield counted(f"first pull, after {pushes + 1}", lambda: pull(newcomer))
        newcomer.checkout(project.resolve("@"), top / "copy")
        corpus.check_copy(top / "copy", "a pull")


if __name__ == "__main__":
    main(trial)
