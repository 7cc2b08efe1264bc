"""A worker process of a parallel scan. `parallel` describes the messages."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

from msgspec import msgpack

from snapstore.folder.ignore.selection import Scopes
from snapstore.folder.scan.cache_records import FolderRecord
from snapstore.folder.scan.entry_sorter import Unvisited
from snapstore.folder.scan.file_reader import FileReader, hash_stream
from snapstore.folder.scan.folder_state import FolderState
from snapstore.folder.scan.parallel import Done, Question, ScanSetup, Task, split_steps
from snapstore.folder.scan.scanner import Scanner, Step
from snapstore.objects import chunking, paths
from snapstore.objects.compression import compress_frame, compress_quickly
from snapstore.objects.ids import blob_ids
from snapstore.objects.index import Chunk
from snapstore.objects.packer import FrameBuilder
from snapstore.objects.packs import FrameListing, PackedObject
from snapstore.work import InlineWork, Pipeline, Work
from snapstore.worker_processes import Connection, serve


class _Sender:
    """Takes the store's place: it compresses the blobs that the calling process wants, and sends them."""

    def __init__(self, connection: Connection, setup: ScanSetup) -> None:
        self._connection = connection
        self._setup = setup
        self._frames = FrameBuilder(lambda objects, content: self._hold(objects, compress_quickly(content)))
        self._listings: list[FrameListing] = []
        self._stored: list[bytes] = []
        self.chunk_lists: dict[bytes, list[Chunk]] = {}
        self.is_asked_to_share = False

    def add_blobs(self, contents: list[bytes], paths: Sequence[bytes | None] = ()) -> list[bytes]:
        ids = blob_ids(contents)
        self._add(self._frames, ids, contents, len(ids))
        return ids

    def add_stream(self, read: Callable[[int], bytes], path: bytes | None = None) -> bytes:
        if not self._setup.stores_content:
            return hash_stream(read)
        # This may be the only large file, with the other workers idle.
        with Work(self._setup.jobs) as threads:
            compressing: Pipeline[bytes] = Pipeline(threads)
            frames = FrameBuilder(
                lambda objects, content: compressing.put(
                    partial(compress_quickly, content), partial(self._hold, objects)
                )
            )
            try:
                id, chunks = chunking.cut(read, lambda chunk, data: self._add(frames, [chunk.id], [data], 0))
            finally:
                # Even if the file cannot be read to its end, others count on the chunks that were promised.
                frames.close()
                compressing.drain()
        self.chunk_lists[id] = chunks
        return id

    def finish(self) -> None:
        self._frames.close()
        self._add(self._frames, [], [], 0)

    def _add(self, frames: FrameBuilder, ids: list[bytes], contents: list[bytes], files: int) -> None:
        asked = ids if self._setup.stores_content else []
        question = Question(asked, files, sum(map(len, contents)), msgpack.encode(self._listings))
        self._connection.send(question, b"".join(self._stored))
        self._listings, self._stored = [], []
        wanted, self.is_asked_to_share = self._connection.recv()
        frames.add_all(dict(compress(zip(ids, contents, strict=True), map(wanted.__contains__, ids))))

    def _hold(self, objects: list[PackedObject], stored: bytes) -> None:
        self._listings.append(FrameListing(len(stored), objects))
        self._stored.append(stored)


class _TaskScanner(Scanner):
    def __init__(self, setup: ScanSetup, reader: FileReader) -> None:
        super().__init__(setup.request, InlineWork(), None, None, reader)
        self._sorter.never_open = setup.never_open
        self.records: list[bytes] = []
        self.trees: dict[bytes, bytes] = {}

    def keep(self, record: FolderRecord, earlier: FolderRecord | None) -> None:
        self.records.append(record.encode())

    def add_tree(self, id: bytes, encoded: bytes) -> None:
        self.trees[id] = encoded


def _scan(connection: Connection, setup: ScanSetup, task: Task) -> Done:
    sender = _Sender(connection, setup)
    reader = FileReader(setup.root_fd, sender, InlineWork(), accept_growth=setup.request.accept_growth)
    scanner = _TaskScanner(setup, reader)
    selections: dict[bytes, Scopes] = {}
    above_root = Scopes.above_root(setup.request.options, None, False)
    for path, (rules, is_ignored) in sorted(task.above.items()):
        outer = selections[paths.split(path)[0]] if path else above_root
        selections[path] = outer.enter(path, rules, is_ignored=is_ignored)
    parents = {path: FolderState(path) for path in {paths.split(each)[0] for each, _ in task.folders}}
    steps: list[Step] = [
        Unvisited(parents[paths.split(path)[0]], path, selections[paths.split(path)[0]], None, is_ignored)
        for path, is_ignored in task.folders
    ]
    scanner.walk(steps, lambda: sender.is_asked_to_share or reader.requested >= task.most_files)
    sender.finish()
    for parent in parents.values():
        parent.subfolders = [*parent.finished_subfolders()]
    unfinished, unvisited = split_steps(steps)
    trees = {
        id: (encoded, compress_frame(encoded) if setup.stores_content else b"")
        for id, encoded in scanner.trees.items()
    }
    return Done(
        [*parents.values()],
        unfinished,
        unvisited,
        scanner.records,
        sender.chunk_lists,
        trees,
        reader.read_files,
    )


if __name__ == "__main__":
    serve(lambda connection, setup: partial(_scan, connection, setup))
