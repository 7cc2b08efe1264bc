"""Shares the rest of a first scan among worker processes. Each runs the same scanner on some folders.

Only this process writes to the store. A worker asks it which blobs are new, and sends those compressed. When
another is idle, a worker hands back the folders that it has not entered, and those that wait for them.
"""

from collections import deque
from contextlib import closing
from typing import NamedTuple

from msgspec import msgpack

from snapstore import pause
from snapstore.folder.ignore.rules import FolderRules
from snapstore.folder.kernels import stats
from snapstore.folder.scan.cache_records import FolderRecord
from snapstore.folder.scan.folder_state import FolderState
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.scanner import Scanner, Step, Unvisited
from snapstore.objects import paths
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import Ingest
from snapstore.objects.packs import PackedObject
from snapstore.work import Work
from snapstore.worker_processes import Connection, WorkerProcesses

# A worker keeps a task's trees and records in memory until the task ends.
MOST_FILES_PER_TASK = 20_000

_decode_listing = msgpack.Decoder(list[PackedObject]).decode


class Setup(NamedTuple):
    request: ScanRequest
    root_fd: int
    never_open: set[tuple[int, int]]
    stores_content: bool
    jobs: int


class Task(NamedTuple):
    folders: list[tuple[bytes, bool]]
    """Each with whether it is ignored. The last is scanned first."""
    above: dict[bytes, tuple[FolderRules, bool]]
    """The rules of every folder above those, and whether it is ignored."""
    most_files: int


class Question(NamedTuple):
    """Its answer is the set of those `ids` that the worker must send, and whether to hand folders back."""

    ids: list[bytes]
    files: int
    size: int


class Frame(NamedTuple):
    """Its payload is the compressed frame."""

    listing: bytes


class Done(NamedTuple):
    parents: list[FolderState]
    """Stand-ins for the folders just above the task's, with what was found of their subfolders."""
    unfinished: list[FolderState]
    unvisited: list[tuple[bytes, bool]]
    records: list[FolderRecord]
    chunk_lists: dict[bytes, list[Chunk]]
    trees: dict[bytes, bytes]
    """Children before their parents."""
    read_files: int


def split_steps(steps: list[Step]) -> tuple[list[FolderState], list[tuple[bytes, bool]]]:
    """What a walk has left: its unfinished folders, without their links to each other, and the unvisited."""
    unfinished = [step for step in steps if isinstance(step, FolderState)]
    for state in unfinished:
        state.subfolders = [*state.finished_subfolders()]
    return unfinished, [(step.path, step.ignored) for step in steps if isinstance(step, Unvisited)]


def finish_walk(
    scanner: Scanner, steps: list[Step], setup: Setup, ingest: Ingest | None, work: Work
) -> int | None:
    """Returns how many files the workers read. None, with nothing done, if no worker can be started."""
    with closing(WorkerProcesses("snapstore.folder.scan.worker", setup, [setup.root_fd], work)) as workers:
        return _Coordinator(scanner, workers, ingest, work).run(steps) if workers.idle else None


class _Coordinator:
    def __init__(self, scanner: Scanner, workers: WorkerProcesses, ingest: Ingest | None, work: Work) -> None:
        self._scanner = scanner
        self._workers = workers
        self._ingest = ingest
        self._work = work
        self._unfinished: dict[bytes, FolderState] = {}
        self._unvisited: list[tuple[bytes, bool]] = []
        self._held_back: deque[tuple[Done, set[Connection]]] = deque()
        """A task's trees may name blobs that other workers have yet to send. They wait for those tasks."""
        self._read_files = 0

    def run(self, steps: list[Step]) -> int:
        self._take_over(*split_steps(steps))
        while self._unvisited or self._workers.busy:
            while self._unvisited and self._workers.idle:
                self._workers.assign(self._next_task())
            worker, message = self._workers.receive()
            if isinstance(message, Question):
                self._answer(worker, message)
            elif isinstance(message, Frame):
                assert self._ingest is not None
                self._ingest.add_frame(_decode_listing(message.listing), worker.payload)
            else:
                self._absorb(worker, message)
        for path in sorted(self._unfinished, reverse=True):
            self._scanner.finish(state := self._unfinished[path])
            if path:
                self._unfinished[paths.split(path)[0]].subfolders.append(state)
        return self._read_files

    def _take_over(self, unfinished: list[FolderState], unvisited: list[tuple[bytes, bool]]) -> None:
        self._unfinished |= {state.path: state for state in unfinished}
        self._unvisited += unvisited

    def _next_task(self) -> Task:
        count = -(-len(self._unvisited) // len(self._workers.idle))
        folders, self._unvisited = self._unvisited[-count:], self._unvisited[:-count]
        parents = {paths.split(path)[0] for path, _ in folders}
        above = (self._unfinished[each] for path in parents for each in (b"", path, *paths.parents(path)))
        return Task(
            folders, {state.path: (state.rules, state.is_ignored) for state in above}, MOST_FILES_PER_TASK
        )

    def _answer(self, worker: Connection, question: Question) -> None:
        wanted = self._ingest.reserve(question.ids) if self._ingest else set()
        self._workers.send(worker, (wanted, bool(self._workers.idle)))
        self._work.advance(question.files, question.size)
        pause.point("scan.worker_answered")

    def _absorb(self, worker: Connection, done: Done) -> None:
        self._workers.finished(worker)
        self._read_files += done.read_files
        for found in done.parents:
            parent = self._unfinished[found.path]
            parent.subfolders += found.subfolders
            parent.skipped += found.skipped
            if found.own_stat == stats.UNTRUSTED:
                parent.distrust()
        self._take_over(done.unfinished, done.unvisited)
        # The others need not wait for all that follows.
        while self._unvisited and self._workers.idle:
            self._workers.assign(self._next_task())
        self._held_back.append((done, set(self._workers.busy)))
        for _, awaited in self._held_back:
            awaited.discard(worker)
        for record in done.records:
            self._scanner.keep(record, None)
        done.records.clear()
        while self._held_back and not self._held_back[0][1]:
            self._store_trees(self._held_back.popleft()[0])

    def _store_trees(self, done: Done) -> None:
        for id, chunks in done.chunk_lists.items():
            assert self._ingest is not None
            self._ingest.add_chunk_list(id, chunks)
        for id, encoded in done.trees.items():
            self._scanner.add_tree(id, encoded)
