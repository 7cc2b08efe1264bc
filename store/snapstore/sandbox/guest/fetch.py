"""Records a remote workspace as a tree, fetching only the files that are wanted and have changed."""

import os
from collections.abc import Iterable
from functools import partial

from snapstore.errors import MachineError
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.ignore.selection import Reason
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.objects import keys, paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import NO_ID
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.sandbox.guest.connection import Box, KnownFile, Manifest, Seen
from snapstore.sandbox.guest.engine import script_failed
from snapstore.transfer.ignore_filter import IGNORE_FILES, sift
from snapstore.transfer.tar.unpacker import Unpacker, git_part
from snapstore.transfer.tree_builder import Draft, Folder, InTheWayError
from snapstore.work import Work


def scan_box(box: Box, request: ScanRequest, objects: ObjectStore, ingest: Ingest, work: Work) -> Scan:
    return _Fetcher(box, request, objects, ingest, work).scan()


class _Fetcher:
    """In the draft, a file whose content has yet to come has no id."""

    def __init__(
        self, box: Box, request: ScanRequest, objects: ObjectStore, ingest: Ingest, work: Work
    ) -> None:
        self._box = box
        self._request = request
        self._objects = objects
        self._ingest = ingest
        self._work = work
        self._draft = Draft(objects.read_tree)
        self._starting_rules = RuleBook(request.earlier_rules or Rules())
        self._ignore_texts: dict[bytes, bytes] = {}
        self._read_files = 0

    def scan(self) -> Scan:
        self._work.begin("checking")
        manifest = self._box.load_manifest()
        listing = self._box.listing(filter(self._is_surely_left_out, manifest.ignored_folders))
        self._draft_from(listing, manifest)
        self._work.begin("fetching")
        rule_files = (path for path in self._unknown() if paths.split(path)[1] in IGNORE_FILES)
        self._fetch(path for path in rule_files if not self._is_surely_left_out(paths.split(path)[0]))
        omissions = sift(self._draft, self._request, self._read_text)
        self._fetch(self._unknown())
        # What stands in the draft for these is the base's entry, and not their content.
        for item in omissions:
            listing.pop(item.path, None)
        files = {
            path: KnownFile(listing[path].stamp, entry.kind, entry.id, entry.size)
            for path, entry in self._draft.leaves()
            if entry.kind in BLOB_KINDS and path in listing
        }
        self._box.save_manifest(Manifest(files, [item.path for item in omissions if item.is_folder]))
        root = self._draft.build(self._ingest.add_tree)
        return Scan(root, self._ingest.read_tree, Rules(), omissions, self._read_files, None)

    def _is_surely_left_out(self, folder: bytes) -> bool:
        """Whatever the workspace's own ignore files say now."""
        request = self._request
        if not folder or request.options.include or not self._starting_rules.ignoring_pattern(folder, True):
            return False
        return request.tracked is None or trees.find(self._objects.read_tree, request.tracked, folder) is None

    def _draft_from(self, listing: dict[bytes, Seen], manifest: Manifest) -> None:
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
                    self._draft.put(path, TreeEntry(name, known.kind, known.id, known.size))
                elif git_path := git_part(path):
                    self._draft.put(git_path, Reason.GIT)
                elif self._box.cannot_read(seen) and not (
                    kind is Kind.DIRECTORY and self._is_surely_left_out(path)
                ):
                    self._draft.put(path, Reason.UNREADABLE)
                elif kind is None or kind is Kind.DIRECTORY:
                    self._draft.put(path, Folder() if kind else Reason.SPECIAL)
                else:
                    self._draft.put(path, TreeEntry(name, kind, NO_ID, 0))
        except InTheWayError:
            raise script_failed(b"it listed a path below a file") from None

    def _unknown(self) -> list[bytes]:
        return [path for path, e in self._draft.leaves() if e.id == NO_ID and e.kind in BLOB_KINDS]

    def _read_text(self, id: bytes) -> bytes:
        if id in self._ignore_texts or self._objects.missing(keys.BLOB, [id]):
            return self._ignore_texts.get(id, b"")
        return BlobReader(self._objects).read(id)

    def _fetch(self, paths: Iterable[bytes]) -> None:
        if not (wanted := sorted(paths)):
            return
        arrived = Draft(self._objects.read_tree)
        unpacker = Unpacker(arrived, self._ingest, self._work)
        self._box.fetch(wanted, partial(unpacker.unpack, name="the sandbox's archive"))
        for path in wanted:
            entry = arrived.get(path)
            if not isinstance(entry, TreeEntry):
                message = f"{os.fsdecode(path)} changed in the sandbox while it was being fetched"
                raise MachineError("unstable", message, "copy out again")
            self._draft.put(path, entry)
        self._ignore_texts |= unpacker.ignore_texts
        self._read_files += len(wanted)
