"""The scratch folder, the timing and the command line that the trials share."""

import argparse
import inspect
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from snapstore_bench.measure import Command, Meter

Figures = dict[str, Any]


class ProjectTrial(NamedTuple):
    """Times commands in a project that has a store of its own."""

    meter: Meter
    store: Path
    project: Path

    def run(self, command: Command, folder: Path | None = None) -> float:
        variables = {"GIT_CONFIG_NOSYSTEM": "1", "SNAPSTORE_DIR": str(self.store)}
        os.sync()
        return self.meter.run(command, folder or self.project, variables).seconds


def scratch_parent(chosen: Path | None) -> Path:
    # /tmp is often in memory, which would flatter everyone and fill up.
    prefers_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return (chosen or Path("/var/tmp" if prefers_disk else tempfile.gettempdir())).resolve()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="snap-bench-", dir=parent) as top:
        yield Path(top)


def main(trial: Callable[..., Figures | Iterator[Figures]], *, in_tmp: bool = False) -> None:
    """`trial` takes a scratch folder, and then the arguments. Those with a default are options."""
    parser = argparse.ArgumentParser(description=sys.modules[trial.__module__].__doc__)
    for name, each in list(inspect.signature(trial).parameters.items())[1:]:
        flag = name if each.default is each.empty else f"--{name}"
        parser.add_argument(flag, type=each.annotation, default=each.default)
    parser.add_argument("--scratch", type=Path, default=tempfile.gettempdir() if in_tmp else None)
    arguments = vars(parser.parse_args())
    with scratch_folder(scratch_parent(arguments.pop("scratch"))) as top:
        result = trial(top, **arguments)
        for figures in [result] if isinstance(result, dict) else result:
            print(json.dumps(figures), flush=True)
            if figures.get("problems"):
                sys.exit(1)
