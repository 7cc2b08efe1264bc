"""A worker process of a parallel checkout."""

from functools import partial

from msgspec import msgpack

from snapstore.folder.write.bulk_writer import BulkWriter, SeedFiles
from snapstore.folder.write.parallel import Task, TaskDone, WriteSetup
from snapstore.objects.object_store import ObjectStore
from snapstore.work import InlineWork
from snapstore.worker_processes import serve

_decode_task = msgpack.Decoder(Task).decode


def _write(objects: ObjectStore, setup: WriteSetup, encoded: bytes) -> TaskDone:
    task = _decode_task(encoded)
    seeds: list[tuple[bytes, SeedFiles]] = []
    seed = (lambda path, files: seeds.append((path, files))) if setup.wants_seeds else None
    writer = BulkWriter(objects, setup.root, setup.root_fd, InlineWork(), seed)
    with objects.lock.held_by_caller(), writer:
        for path, entry in task:
            writer.add(path, entry)
    return TaskDone(writer.written_files, sum(entry.size for _, entry in task), writer.unreadable, seeds)


if __name__ == "__main__":
    serve(lambda _, setup: partial(_write, ObjectStore(setup.store, create=False), setup))
