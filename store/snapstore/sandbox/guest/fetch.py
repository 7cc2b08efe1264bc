"""Records a guest's workspace as a tree. Only files that have changed and are not ignored are fetched."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from snapstore.compare.skipped import SkipReason
from snapstore.errors import MachineError
from snapstore.folder import permissions
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.ignored_files import IgnoredFile, MayEnter
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.objects import keys, paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import NO_ID
from snapstore.objects.ingest import LARGEST_UNCHUNKED, Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.paths import printable
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.sandbox.guest.connection import Guest, KnownFile, Manifest, Seen, change_time_ns
from snapstore.sandbox.guest.engine import script_failed
from snapstore.transfer.ignore_filter import IGNORE_FILES, IgnoreFilter
from snapstore.transfer.tar.member import Member
from snapstore.transfer.tar.unpacker import Unpacker, git_part
from snapstore.transfer.tree_builder import Folder, InTheWayError, TreeBuilder
from snapstore.work import Work


class _IgnoredInGuest(NamedTuple):
    guest: Guest

    def below(self, tops: Iterable[bytes], may_enter: MayEnter) -> Iterator[IgnoredFile]:
        guest, pending = self.guest, list(tops)
        wanted = {path for path in pending if may_enter(path, ())}
        listing = guest.listing(path for path in guest.load_manifest().ignored_folders if path not in wanted)
        names = defaultdict(list)
        for folder, name in map(paths.split, listing):
            names[folder].append(name)
        for path in pending:
            seen = listing.get(path)
            if seen is None or seen.kind is None or git_part(path):
                continue
            if seen.kind is Kind.DIRECTORY and not may_enter(path, names[path]):
                continue
            if guest.cannot_read(seen):
                yield IgnoredFile(path, Kind.UNREADABLE, 0)
            elif seen.kind is Kind.DIRECTORY:
                pending += [paths.join(path, name) for name in names[path]]
            else:
                yield IgnoredFile(path, seen.kind, seen.size, seen.mode, change_time_ns(seen.stamp))

    def store(self, wanted: list[IgnoredFile], ingest: Ingest, work: Work) -> dict[bytes, TreeEntry | None]:
        arrived = TreeBuilder(ingest.read_tree)
        unpack = Unpacker(arrived, ingest, work, needs_rules=False).unpack
        try:
            self.guest.fetch([file.path for file in wanted], partial(unpack, name="the sandbox's archive"))
        except MachineError as error:
            # tar fails on a log that is still being written, which must not hold up the rest of the result.
            if error.kind != "transfer_failed":
                raise
            return {file.path: None for file in wanted}
        entries = {file.path: arrived.get(file.path) for file in wanted}
        return {path: entry if isinstance(entry, TreeEntry) else None for path, entry in entries.items()}

    def read(self, wanted: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        contents: dict[bytes, bytes] = {}

        def take(members: Iterator[Member]) -> None:
            for member in members:
                if member.path in missing and member.size <= LARGEST_UNCHUNKED:
                    missing.remove(member.path)
                    contents[member.path] = member.read(member.size)

        missing = set(wanted)
        self.guest.fetch(wanted, take)
        return iter(contents.items())


@dataclass
class GuestScanner:
    """In the builder, a file whose content has yet to come has no id."""

    guest: Guest
    request: ScanRequest
    objects: ObjectStore
    ingest: Ingest
    work: Work

    def __post_init__(self) -> None:
        self._builder = TreeBuilder(self.objects.read_tree)
        self._starting_rules = RuleBook(self.request.earlier_rules or Rules())
        self._ignore_texts: dict[bytes, bytes] = {}
        self._fetched: set[bytes] = set()

    def scan(self) -> Scan:
        self.work.begin("checking")
        manifest = self.guest.load_manifest()
        if self.request.reread_since_ns is not None:
            manifest.forget_fetched()
        listing = self.guest.listing(filter(self._is_surely_left_out, manifest.ignored_folders))
        self._build_from(listing, manifest)
        self.work.begin("fetching")
        rule_files = (path for path in self._unknown() if paths.split(path)[1] in IGNORE_FILES)
        self._fetch(path for path in rule_files if not self._is_surely_left_out(paths.split(path)[0]))
        skipped = IgnoreFilter(self._builder, self.request, self._read_text).skipped
        self._fetch(self._unknown())
        # What stands in the builder for these is the base's entry, and not their content.
        for item in skipped:
            listing.pop(item.path, None)
        files = {
            path: KnownFile(listing[path].stamp, entry.kind, entry.id, entry.size)
            for path, entry in self._builder.leaves()
            if entry.kind in BLOB_KINDS and path in listing
        }
        fetched = (manifest.fetched | self._fetched) & files.keys()
        self.guest.save_manifest(Manifest(files, [item.path for item in skipped if item.is_folder], fetched))
        private: dict[bytes, int] = {}
        for path, seen in listing.items():
            if permissions.is_private(seen.mode):
                private |= permissions.notes_for_path(path, seen.mode, is_folder=seen.kind is Kind.DIRECTORY)
        root = self._builder.build(self.ingest.add_tree)
        read_files, ignored = len(self._fetched), _IgnoredInGuest(self.guest)
        return Scan(root, self.ingest.read_tree, Rules(), skipped, read_files, None, private, ignored)

    def _is_surely_left_out(self, folder: bytes) -> bool:
        """Whether the folder is ignored, whatever the workspace's own ignore files say now."""
        request = self.request
        if not folder or request.options.include or not self._starting_rules.ignoring_pattern(folder, True):
            return False
        return request.tracked is None or trees.find(self.objects.read_tree, request.tracked, folder) is None

    def _build_from(self, listing: dict[bytes, Seen], manifest: Manifest) -> None:
        hits = {
            path: known
            for path, seen in listing.items()
            if seen.stamp and (known := manifest.files.get(path)) and known.stamp == seen.stamp
        }
        missing = self.objects.missing(keys.BLOB, (known.id for known in hits.values()))
        try:
            for path, seen in listing.items():
                name, known, kind = paths.split(path)[1], hits.get(path), seen.kind
                if known is not None and known.id not in missing:
                    self._builder.put(path, TreeEntry(name, known.kind, known.id, known.size))
                elif git_path := git_part(path):
                    self._builder.put(git_path, SkipReason.GIT)
                elif self.guest.cannot_read(seen) and not (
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
        if id in self._ignore_texts or self.objects.missing(keys.BLOB, [id]):
            return self._ignore_texts.get(id, b"")
        return BlobReader(self.objects).read(id)

    def _fetch(self, paths: Iterable[bytes]) -> None:
        if not (wanted := sorted(paths)):
            return
        arrived = TreeBuilder(self.objects.read_tree)
        unpacker = Unpacker(arrived, self.ingest, self.work)
        self.guest.fetch(wanted, partial(unpacker.unpack, name="the sandbox's archive"))
        for path in wanted:
            entry = arrived.get(path)
            if not isinstance(entry, TreeEntry):
                message = f"{printable(path)} changed in the sandbox while it was being fetched"
                raise MachineError("unstable", message, "copy out again")
            self._builder.put(path, entry)
        self._ignore_texts |= unpacker.ignore_texts
        self._fetched.update(wanted)
