"""Reads tar files and streams into trees."""

import io
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, cast

from snapstore.compare.skipped import SkippedPath, worth_telling
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.history import refs
from snapstore.history.refs import Resolved
from snapstore.objects import keys, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import MemoryTrees, TreeEntry
from snapstore.remedies import use
from snapstore.results.diff import TreeView
from snapstore.session import Session, StrPath
from snapstore.transfer.bundles import MAGIC
from snapstore.transfer.ignore_filter import IgnoreFilter
from snapstore.transfer.raw_reader import RawReader
from snapstore.transfer.tar import archive_reader, tar_reader
from snapstore.transfer.tar.tar_content import TarContent
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.transfer.tar.unpacker import Unpacker
from snapstore.transfer.tree_builder import TreeBuilder
from snapstore.work import Work

_PIECE = 1 << 20


class Incoming(NamedTuple):
    file: StrPath | IO[bytes]
    strip_components: int = 0
    onto: TreeEntry | None = None
    """For a partial tar: the tree that its files are added to."""
    deleted: tuple[bytes, ...] = ()
    name: str = "the stream"


@contextmanager
def spooled(incoming: Incoming, session: Session, work: Work) -> Iterator[Incoming]:
    """Copies a pipe or an upload to a temporary file, so that no lock is held while its sender stalls."""
    with os_errors(), opened(incoming) as (stream, name):
        if _is_seekable(stream):
            yield incoming._replace(file=stream, name=name)
            return
        with tempfile.TemporaryFile(dir=session.objects.layout.root) as copy:

            def read_and_copy(most: int) -> bytes:
                piece = stream.read(most)
                with os_errors("cannot write to", session.objects.layout.root):
                    copy.write(piece)
                work.advance(size=len(piece))
                return piece

            work.begin("receiving")
            source = io.BufferedReader(RawReader(read_and_copy), _PIECE)
            head = source.read(len(MAGIC))
            if head != MAGIC and not head.startswith(archive_reader.ZIP_MAGIC):
                # Checked as it comes, so that a stream which is no tar is refused before it fills the disk.
                whole_tar = cast(IO[bytes], RawReader(source.read1, head))
                deque(tar_reader.batches(whole_tar, name, incoming.strip_components), maxlen=0)
            while source.read1(_PIECE):
                pass
            copy.seek(0)
            yield incoming._replace(file=copy, name=name)


def _is_seekable(stream: IO[bytes]) -> bool:
    try:
        return stream.seekable()
    except AttributeError:
        return False


@contextmanager
def opened(incoming: Incoming) -> Iterator[tuple[IO[bytes], str]]:
    """The stream, and what to call it."""
    if incoming.strip_components < 0:
        message = "the number of path components to strip cannot be negative"
        raise InputError("usage", message, "give 0 or more")
    if not isinstance(incoming.file, str | os.PathLike):
        yield incoming.file, incoming.name
        return
    name = os.fspath(incoming.file)
    hint = "name an archive, or `-` for the standard input"
    if os.path.isdir(name):
        raise InputError("not_a_file", f"{name} is a folder", hint)
    if not os.path.exists(name):
        raise InputError("unknown_path", f"{name} does not exist", hint)
    with os_errors("cannot read", name):
        stream = open(name, "rb", buffering=0)  # noqa: SIM115
    with stream:
        yield stream, name


def whole(options: RuleOptions) -> ScanRequest:
    """A request for all of an archive, whatever its own ignore files say."""
    return ScanRequest(b"", options.with_later(RuleOptions(no_ignore=True)))


def scan_tar(
    incoming: Incoming, request: ScanRequest, work: Work, objects: ObjectStore | None, ingest: Ingest | None
) -> Scan:
    """As the scanner, for a folder that has come as an archive."""
    memory = MemoryTrees(objects.read_tree if objects else None)
    builder = TreeBuilder(memory.read, incoming.onto)
    for path in incoming.deleted:
        builder.remove(path)
    unpacker = Unpacker(builder, ingest, work, needs_rules=not request.options.no_ignore)
    work.begin("reading")
    with (
        opened(incoming) as (stream, name),
        archive_reader.batches(stream, name, incoming.strip_components) as batches,
    ):
        unpacker.unpack(batches, name)

    def read_blob(id: bytes) -> bytes:
        if id in unpacker.ignore_texts or objects is None:
            return unpacker.ignore_texts.get(id, b"")
        if ingest is not None and objects.missing(keys.BLOB, [id]):
            ingest.commit()
        return BlobReader(objects).read(id)

    ignored = IgnoreFilter(builder, request, read_blob)
    root = builder.build((ingest or memory).add_tree)
    read_tree = ingest.read_tree if ingest else memory.read
    return Scan(
        root, read_tree, Rules(), ignored.skipped, unpacker.read_files, None, unpacker.private, ignored
    )


def scan_stored(tree: TreeEntry, request: ScanRequest, objects: ObjectStore, ingest: Ingest) -> Scan:
    """As the scanner, for a folder that held that tree."""
    builder = TreeBuilder(objects.read_tree, tree)
    read_blob = BlobReader(objects).read
    ignored = IgnoreFilter(builder, request, read_blob)
    root = builder.build(ingest.add_tree)
    return Scan(root, ingest.read_tree, Rules(), ignored.skipped, 0, None, {}, ignored)


def part_of(tar: TarFile, found: Scan) -> TreeEntry:
    entry = trees.find(found.read_tree, found.root, refs.normalize_path(tar.sub_path))
    if entry is None:
        remedy = use("ls", "lists its paths", os.fspath(tar), recursive=True)
        raise InputError("unknown_path", f"there is no {tar.sub_path} in {os.fspath(tar)}", remedy)
    return entry


def stored(
    tar: TarFile, options: RuleOptions, work: Work, objects: ObjectStore
) -> tuple[Resolved, tuple[SkippedPath, ...]]:
    with Ingest(objects, work) as ingest:
        found = scan_tar(Incoming(tar.path, tar.strip_components), whole(options), work, objects, ingest)
        entry = part_of(tar, found)
        ingest.commit()
    tree = Resolved(found.root, None, refs.normalize_path(tar.sub_path), entry, found.private)
    return tree, worth_telling(found.skipped)


def view(tar: TarFile, request: ScanRequest, work: Work, objects: ObjectStore | None) -> TreeView:
    """Stores nothing."""
    found = scan_tar(Incoming(tar.path, tar.strip_components), request, work, objects, None)
    content = TarContent(os.path.abspath(tar))
    skipped = () if tar.sub_path else worth_telling(found.skipped)
    return TreeView(part_of(tar, found), found.read_tree, content.open, skipped, tar=content)
