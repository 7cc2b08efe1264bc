"""A worker process of a parallel checkout."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec import msgpack

from snapstore.folder.write.bulk_writer import BulkWriter, SeedFiles
from snapstore.folder.write.parallel import Setup, Task, Written
from snapstore.objects.object_store import ObjectStore
from snapstore.work import InlineWork
from snapstore.worker_processes import Connection, serve

_decode_task = msgpack.Decoder(Task).decode


class _Seeds(list[tuple[bytes, SeedFiles]]):
    def seed(self, path: bytes, files: SeedFiles) -> None:
        self.append((path, files))


def _write(objects: ObjectStore, setup: Setup, encoded: bytes) -> Written:
    task, seeds = _decode_task(encoded), _Seeds()
    with (
        objects.lock.held_by_caller(),
        closing(
            BulkWriter(objects, setup.root, setup.root_fd, InlineWork(), seeds if setup.wants_seeds else None)
        ) as writer,
    ):
        for path, entry in task:
            writer.add(path, entry)
        writer.drain()
    return Written(writer.written_files, sum(entry.size for _, entry in task), writer.unreadable, list(seeds))


def _prepare(_: Connection, setup: Setup) -> Callable[[bytes], Written]:
    return partial(_write, ObjectStore(setup.store, create=False), setup)


if __name__ == "__main__":
    serve(_prepare)
