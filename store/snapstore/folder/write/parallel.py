"""Shares a large checkout among worker processes."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeAlias

from msgspec import msgpack

from snapstore import pause
from snapstore.folder.write.bulk_writer import SeedFiles
from snapstore.objects import paths
from snapstore.objects.trees import Kind, ReadTree, TreeEntry, children
from snapstore.work import Work
from snapstore.worker_processes import WorkerProcesses

TASK_FILES = 2000
_TASK_BYTES = 32 << 20

Task: TypeAlias = list[tuple[bytes, TreeEntry]]
"""Each entry is written with all below it, at its path."""


class TaskDone(NamedTuple):
    files: int
    size: int
    unreadable: list[bytes]
    seeds: list[tuple[bytes, SeedFiles]]


class WriteSetup(NamedTuple):
    store: str
    root: bytes
    root_fd: int
    wants_seeds: bool


def carry_out(
    tasks: Iterator[Task], setup: WriteSetup, absorb: Callable[[TaskDone], None], work: Work
) -> bool:
    """False, with nothing done, if no worker can be started."""
    with closing(WorkerProcesses("snapstore.folder.write.worker", setup, [setup.root_fd], work)) as workers:
        if not workers.idle:
            return False

        def wait_for_one() -> TaskDone:
            worker, written = workers.receive()
            assert isinstance(written, TaskDone)
            workers.finished(worker)
            pause.point("fill.batch")
            return written

        for task in tasks:
            written = None if workers.idle else wait_for_one()
            workers.assign(msgpack.encode(task))
            if written is not None:
                absorb(written)
        while workers.busy:
            absorb(wait_for_one())
    return True


def tasks(
    read: ReadTree, path: bytes, top: TreeEntry, make_folder: Callable[[bytes, TreeEntry], None]
) -> Iterator[Task]:
    """Goes in the scanner's order. A folder that is too large for one task is made here, and split."""
    task: Task = []
    files = size = 0
    pending = [(path, top)]
    while pending:
        path, entry = pending.pop()
        is_large = entry.entries_below > TASK_FILES or entry.size > _TASK_BYTES
        if entry is top or (entry.kind is Kind.DIRECTORY and is_large):
            if entry is not top:
                make_folder(path, entry)
            below = sorted(children(read, entry), key=lambda item: (item.kind is Kind.DIRECTORY, item.name))
            pending += [(paths.join(path, item.name), item) for item in reversed(below)]
            continue
        task.append((path, entry))
        files, size = files + 1 + entry.entries_below, size + entry.size
        if files >= TASK_FILES or size >= _TASK_BYTES:
            yield task
            task, files, size = [], 0, 0
    if task:
        yield task
