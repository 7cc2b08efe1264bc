"""Records a remote workspace as a tree, fetching only the files that are wanted and have changed."""

import os
from collections.abc import Iterable
from functools import partial

from snapstore.compare.skipped import SkipReason
from snapstore.errors import MachineError
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.objects import keys, paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import NO_ID
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.sandbox.guest.connection import Guest, KnownFile, Manifest, Seen
from snapstore.sandbox.guest.engine import script_failed
from snapstore.transfer.ignore_filter import IGNORE_FILES, filter_ignored
from snapstore.transfer.tar.unpacker import Unpacker, git_part
from snapstore.transfer.tree_builder import Folder, InTheWayError, TreeBuilder
from snapstore.work import Work


def scan_guest(guest: Guest, request: ScanRequest, objects: ObjectStore, ingest: Ingest, work: Work) -> Scan:
    return _Fetcher(guest, request, objects, ingest, work).scan()


class _Fetcher:
    """In the builder, a file whose content has yet to come has no id."""

    def __init__(
        self, guest: Guest, request: ScanRequest, objects: ObjectStore, ingest: Ingest, work: Work
    ) -> None:
        self._guest = guest
        self._request = request
        self._objects = objects
        self._ingest = ingest
        self._work = work
        self._builder = TreeBuilder(objects.read_tree)
        self._starting_rules = RuleBook(request.earlier_rules or Rules())
        self._ignore_texts: dict[bytes, bytes] = {}
        self._read_files = 0

    def scan(self) -> Scan:
        self._work.begin("checking")
        manifest = self._guest.load_manifest()
        listing = self._guest.listing(filter(self._is_surely_left_out, manifest.ignored_folders))
        self._build_from(listing, manifest)
        self._work.begin("fetching")
        rule_files = (path for path in self._unknown() if paths.split(path)[1] in IGNORE_FILES)
        self._fetch(path for path in rule_files if not self._is_surely_left_out(paths.split(path)[0]))
        skipped = filter_ignored(self._builder, self._request, self._read_text)
        self._fetch(self._unknown())
        # What stands in the builder for these is the base's entry, and not their content.
        for item in skipped:
            listing.pop(item.path, None)
        files = {
            path: KnownFile(listing[path].stamp, entry.kind, entry.id, entry.size)
            for path, entry in self._builder.leaves()
            if entry.kind in BLOB_KINDS and path in listing
        }
        self._guest.save_manifest(Manifest(files, [item.path for item in skipped if item.is_folder]))
        root = self._builder.build(self._ingest.add_tree)
        return Scan(root, self._ingest.read_tree, Rules(), skipped, self._read_files, None)

    def _is_surely_left_out(self, folder: bytes) -> bool:
        """Whatever the workspace's own ignore files say now."""
        request = self._request
        if not folder or request.options.include or not self._starting_rules.ignoring_pattern(folder, True):
            return False
        return request.tracked is None or trees.find(self._objects.read_tree, request.tracked, folder) is None

    def _build_from(self, listing: dict[bytes, Seen], manifest: Manifest) -> None:
        hits = {
            path: known
            for path, seen in listing.items()
            if seen.stamp and (known := manifest.files.get(path)) and known.stamp == seen.stamp
        }
        missing = self._objects.missing(keys.BLOB, (known.id for known in hits.values()))
        try:
            for path, seen in listing.items():
                name, known, kind = paths.split(path)[1], hits.get(path), seen.kind
                if known is not None and known.id not in missing:
                    self._builder.put(path, TreeEntry(name, known.kind, known.id, known.size))
                elif git_path := git_part(path):
                    self._builder.put(git_path, SkipReason.GIT)
                elif self._guest.cannot_read(seen) and not (
                    kind is Kind.DIRECTORY and self._is_surely_left_out(path)
                ):
                    self._builder.put(path, SkipReason.UNREADABLE)
                elif kind is None or kind is Kind.DIRECTORY:
                    self._builder.put(path, Folder() if kind else SkipReason.SPECIAL)
                else:
                    self._builder.put(path, TreeEntry(name, kind, NO_ID, 0))
        except InTheWayError:
            raise script_failed(b"it listed a path below a file") from None

    def _unknown(self) -> list[bytes]:
        return [path for path, e in self._builder.leaves() if e.id == NO_ID and e.kind in BLOB_KINDS]

    def _read_text(self, id: bytes) -> bytes:
        if id in self._ignore_texts or self._objects.missing(keys.BLOB, [id]):
            return self._ignore_texts.get(id, b"")
        return BlobReader(self._objects).read(id)

    def _fetch(self, paths: Iterable[bytes]) -> None:
        if not (wanted := sorted(paths)):
            return
        arrived = TreeBuilder(self._objects.read_tree)
        unpacker = Unpacker(arrived, self._ingest, self._work)
        self._guest.fetch(wanted, partial(unpacker.unpack, name="the sandbox's archive"))
        for path in wanted:
            entry = arrived.get(path)
            if not isinstance(entry, TreeEntry):
                message = f"{os.fsdecode(path)} changed in the sandbox while it was being fetched"
                raise MachineError("unstable", message, "copy out again")
            self._builder.put(path, entry)
        self._ignore_texts |= unpacker.ignore_texts
        self._read_files += len(wanted)
