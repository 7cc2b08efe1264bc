"""Reads tar files and streams into trees."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from snapstore.compare.skipped import SkippedPath, worth_telling
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.history import refs
from snapstore.history.refs import Resolved
from snapstore.objects import keys, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import MemoryTrees, TreeEntry
from snapstore.operations.session import StrPath
from snapstore.results.diff import TreeView
from snapstore.transfer.ignore_filter import filter_ignored
from snapstore.transfer.tar import tar_reader
from snapstore.transfer.tar.tar_content import TarContent
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.transfer.tar.unpacker import Unpacker
from snapstore.transfer.tree_builder import TreeBuilder
from snapstore.work import Work


class Incoming(NamedTuple):
    file: StrPath | IO[bytes]
    strip_components: int = 0
    onto: TreeEntry | None = None
    """The tree that it holds only changes to."""
    deleted: tuple[bytes, ...] = ()
    name: str = "the stream"


@contextmanager
def opened(file: StrPath | IO[bytes], name: str = "the stream") -> Iterator[tuple[IO[bytes], str]]:
    """The stream, and what to call it."""
    if not isinstance(file, str | os.PathLike):
        yield file, name
        return
    name = os.fspath(file)
    if os.path.isdir(name) or not os.path.exists(name):
        kind, problem = (
            ("not_a_file", "is a folder") if os.path.isdir(name) else ("unknown_path", "does not exist")
        )
        raise InputError(kind, f"{name} {problem}", "name an archive, or `-` for the standard input")
    with os_errors("cannot read", name):
        stream = open(name, "rb", buffering=0)  # noqa: SIM115
    with stream:
        yield stream, name


def whole(options: RuleOptions) -> ScanRequest:
    """An archive's own ignore files have no say."""
    return ScanRequest(b"", options.with_later(RuleOptions(no_ignore=True)))


def scan_tar(
    incoming: Incoming, request: ScanRequest, work: Work, objects: ObjectStore | None, ingest: Ingest | None
) -> Scan:
    """As the scanner, for a folder that has come as an archive."""
    if incoming.strip_components < 0:
        raise InputError("usage", "the components to strip cannot be negative", "give 0 or more")
    memory = MemoryTrees(objects.read_tree if objects else None)
    builder = TreeBuilder(memory.read, incoming.onto)
    for path in incoming.deleted:
        builder.remove(path)
    unpacker = Unpacker(builder, ingest, work)
    work.begin("reading")
    with opened(incoming.file, incoming.name) as (stream, name):
        unpacker.unpack(tar_reader.members(stream, name, incoming.strip_components), name)

    def read_blob(id: bytes) -> bytes:
        if id in unpacker.ignore_texts or objects is None:
            return unpacker.ignore_texts.get(id, b"")
        if ingest is not None and objects.missing(keys.BLOB, [id]):
            ingest.commit()
        return BlobReader(objects).read(id)

    skipped = filter_ignored(builder, request, read_blob)
    root = builder.build((ingest or memory).add_tree)
    return Scan(
        root, ingest.read_tree if ingest else memory.read, Rules(), skipped, unpacker.read_files, None
    )


def scan_stored(tree: TreeEntry, request: ScanRequest, objects: ObjectStore, ingest: Ingest) -> Scan:
    """As the scanner, for a folder that held that tree."""
    builder = TreeBuilder(objects.read_tree, tree)
    skipped = filter_ignored(builder, request, BlobReader(objects).read)
    return Scan(builder.build(ingest.add_tree), ingest.read_tree, Rules(), skipped, 0, None)


def part_of(tar: TarFile, found: Scan) -> TreeEntry:
    entry = trees.find(found.read_tree, found.root, refs.normalize_path(tar.sub_path))
    if entry is None:
        message = f"there is no {tar.sub_path} in {os.fspath(tar)}"
        raise InputError("unknown_path", message, f"`snap ls {os.fspath(tar)} -r` lists its paths")
    return entry


def stored(
    tar: TarFile, options: RuleOptions, work: Work, objects: ObjectStore
) -> tuple[Resolved, tuple[SkippedPath, ...]]:
    with Ingest(objects, work) as ingest:
        found = scan_tar(Incoming(tar.path, tar.strip_components), whole(options), work, objects, ingest)
        entry = part_of(tar, found)
        ingest.commit()
    return Resolved(found.root, None, refs.normalize_path(tar.sub_path), entry), worth_telling(found.skipped)


def view(tar: TarFile, request: ScanRequest, work: Work, objects: ObjectStore | None) -> TreeView:
    """Stores nothing."""
    found = scan_tar(Incoming(tar.path, tar.strip_components), request, work, objects, None)
    content = TarContent(os.path.abspath(tar))
    skipped = () if tar.sub_path else worth_telling(found.skipped)
    return TreeView(part_of(tar, found), found.read_tree, content.open, skipped, tar=content)
