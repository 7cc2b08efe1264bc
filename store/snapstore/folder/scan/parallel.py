"""Shares the rest of a first scan among worker processes. Each runs the same scanner on some folders.

Only this process writes to the store. A worker asks it which blobs are new, and sends those compressed. When
another is idle, a worker hands back the folders that it has not entered, and those that wait for them.
"""

from collections import deque
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct, field, msgpack

from snapstore import pause
from snapstore.folder.ignore.rules import FolderRules
from snapstore.folder.kernels import stats
from snapstore.folder.scan.entry_sorter import Unvisited
from snapstore.folder.scan.folder_state import FolderState
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.scanner import Scanner, Step
from snapstore.objects import paths
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import Ingest
from snapstore.objects.packs import FrameListing
from snapstore.work import Work
from snapstore.worker_processes import Connection, WorkerProcesses

# A worker keeps a task's trees and records in memory until the task ends.
MOST_FILES_PER_TASK = 10_000

_decode_listing = msgpack.Decoder(list[FrameListing]).decode


class ScanSetup(NamedTuple):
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
    frames: bytes
    """The encoded listings of the frames that have been filled since the last question, its payload."""


class Done(NamedTuple):
    parents: list[FolderState]
    """Stand-ins for the folders just above the task's, with what was found of their subfolders."""
    unfinished: list[FolderState]
    unvisited: list[tuple[bytes, bool]]
    records: list[bytes]
    """Encoded for the stat cache."""
    chunk_lists: dict[bytes, list[Chunk]]
    trees: dict[bytes, tuple[bytes, bytes]]
    """Each encoded, and as a frame if content is stored. Children come before their parents."""
    read_files: int


def split_steps(steps: list[Step]) -> tuple[list[FolderState], list[tuple[bytes, bool]]]:
    """What a walk has left: its unfinished folders, without their links to each other, and the unvisited."""
    unfinished = [step for step in steps if isinstance(step, FolderState)]
    for state in unfinished:
        state.subfolders = [*state.finished_subfolders()]
    return unfinished, [(step.path, step.ignored) for step in steps if isinstance(step, Unvisited)]


def finish_walk(
    scanner: Scanner, steps: list[Step], setup: ScanSetup, ingest: Ingest | None, work: Work
) -> int:
    """Takes all `steps`, unless no worker can be started. Returns how many files the workers read."""
    with closing(WorkerProcesses("snapstore.folder.scan.worker", setup, [setup.root_fd], work)) as workers:
        return _Coordinator(scanner, workers, ingest, work).run(steps) if workers.idle else 0


class _Coordinator(Struct):
    scanner: Scanner
    workers: WorkerProcesses
    ingest: Ingest | None
    work: Work
    unfinished: dict[bytes, FolderState] = {}
    unvisited: list[tuple[bytes, bool]] = []
    held_back: deque[tuple[Done, set[Connection]]] = field(default_factory=deque)
    """A task's trees may name blobs that other workers have yet to send. They wait for those tasks."""
    read_files: int = 0

    def run(self, steps: list[Step]) -> int:
        self._take_over(*split_steps(steps))
        steps.clear()
        while self.unvisited or self.workers.busy:
            self._assign_tasks()
            worker, message = self.workers.receive()
            if isinstance(message, Question):
                self._answer(worker, message)
            else:
                self._absorb(worker, message)
        for path in sorted(self.unfinished, reverse=True):
            self.scanner.finish(state := self.unfinished[path])
            if path:
                self.unfinished[paths.split(path)[0]].subfolders.append(state)
        return self.read_files

    def _take_over(self, unfinished: list[FolderState], unvisited: list[tuple[bytes, bool]]) -> None:
        self.unfinished |= {state.path: state for state in unfinished}
        self.unvisited += unvisited

    def _assign_tasks(self) -> None:
        while self.unvisited and self.workers.idle:
            count = -(-len(self.unvisited) // len(self.workers.idle))
            folders, self.unvisited = self.unvisited[-count:], self.unvisited[:-count]
            parents = {paths.split(path)[0] for path, _ in folders}
            states = (self.unfinished[each] for path in parents for each in (b"", path, *paths.parents(path)))
            above = {state.path: (state.rules, state.is_ignored) for state in states}
            self.workers.assign(Task(folders, above, MOST_FILES_PER_TASK))

    def _answer(self, worker: Connection, question: Question) -> None:
        wanted = self.ingest.reserve(question.ids) if self.ingest else set()
        self.workers.send(worker, (wanted, bool(self.workers.idle)))
        if self.ingest and worker.payload:
            self.ingest.add_frames(_decode_listing(question.frames), worker.payload)
        self.work.advance(question.files, question.size)
        pause.point("scan.worker_answered")

    def _absorb(self, worker: Connection, done: Done) -> None:
        self.workers.finished(worker)
        self.read_files += done.read_files
        for found in done.parents:
            parent = self.unfinished[found.path]
            parent.subfolders += found.subfolders
            parent.skipped += found.skipped
            if found.own_stat == stats.UNTRUSTED:
                parent.distrust()
        self._take_over(done.unfinished, done.unvisited)
        # The others need not wait for all that follows.
        self._assign_tasks()
        self.held_back.append((done, set(self.workers.busy)))
        for _, awaited in self.held_back:
            awaited.discard(worker)
        for record in done.records:
            self.scanner.keep_encoded(record)
        done.records.clear()
        while self.held_back and not self.held_back[0][1]:
            self._store_trees(self.held_back.popleft()[0])

    def _store_trees(self, done: Done) -> None:
        if self.ingest is None:
            for id, (encoded, _) in done.trees.items():
                self.scanner.add_tree(id, encoded)
            return
        for id, chunks in done.chunk_lists.items():
            self.ingest.add_chunk_list(id, chunks)
        self.ingest.add_compressed_trees(done.trees)
