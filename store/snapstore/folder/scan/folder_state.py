"""What a scan has learnt about one folder, and the tree and the cache record that follow from it."""

import os
from itertools import filterfalse

from msgspec import Struct, field

from snapstore.compare.skipped import SkipReason
from snapstore.folder.ignore.rules import NO_FOLDER_RULES, FolderRules
from snapstore.folder.kernels import stats
from snapstore.folder.scan.cache_records import Details, FolderRecord, SkippedName, Subfolder
from snapstore.folder.scan.file_reader import VANISHED
from snapstore.folder.scan.files import FolderFiles
from snapstore.objects.trees import Kind, TreeEntry, unreadable_entry

_NOT_READ = (SkipReason.UNREADABLE, SkipReason.UNSTABLE)


class FolderState(Struct):
    path: bytes
    own_stat: bytes = b""
    """stats.UNTRUSTED makes the next scan list this folder again."""
    digest: bytes = b""
    rules: FolderRules = NO_FOLDER_RULES
    watched: dict[bytes, bytes] = {}
    tracked: dict[bytes, TreeEntry] = {}
    cached: FolderRecord | None = None
    keep_if_empty: bool = False
    is_tracked: bool = False
    is_ignored: bool = False
    inherited: dict[bytes, TreeEntry] = {}
    """In an overlay, what shows through from the layer. It cannot change, so the cache leaves it out."""
    untouched: list[TreeEntry] = []
    """The folders among those that need not be entered."""
    files: FolderFiles = field(default_factory=FolderFiles)
    subfolders: list["Subfolder | FolderState"] = []
    skipped: list[SkippedName] = []
    private: dict[bytes, int] = {}
    index_stamp: bytes | None = None
    last_request: int = 0
    """It can be finished once the reader has finished this many requests."""
    outcome: Subfolder | None = None

    def skip(self, name: bytes, is_folder: bool, reason: SkipReason, detail: str = "") -> None:
        self.skipped.append(SkippedName(name, is_folder, reason, detail=detail))
        if reason in _NOT_READ:
            self.distrust()

    def skip_failed(self, name: bytes, is_folder: bool, error_number: int | None) -> None:
        self.distrust()
        if error_number not in VANISHED:
            self.skip(name, is_folder, SkipReason.UNREADABLE, os.strerror(error_number or 0))

    def distrust(self) -> None:
        self.own_stat = stats.UNTRUSTED

    def skip_failed_files(self) -> None:
        for file in self.files.failed():
            self.distrust()
            if file.problem is not None:
                self.skip(file.name, False, file.problem, file.detail)

    def finished_subfolders(self) -> list[Subfolder]:
        outcomes = (item if isinstance(item, Subfolder) else item.outcome for item in self.subfolders)
        return [outcome for outcome in outcomes if outcome is not None]

    def entries(self, subfolders: list[Subfolder], *, carry_over: bool) -> list[TreeEntry]:
        """With `carry_over`, the tracked entry stands in for whatever could not be recorded."""
        entries = self.files.entries()
        entries += [item.entry for item in subfolders if item.entry is not None] + self.untouched
        carried = {}
        if carry_over:
            present = {entry.name for entry in entries}
            unknown = (entry for entry in self.tracked.values() if entry.kind is Kind.UNREADABLE)
            carried = {entry.name: entry for entry in unknown if entry.name not in present}
        for item in self.skipped:
            if item.reason in (*_NOT_READ, SkipReason.SPECIAL) and carry_over and item.name in self.tracked:
                carried[item.name] = self.tracked[item.name]
            elif item.reason in _NOT_READ and not carry_over:
                entries.append(unreadable_entry(item.name))
        if carried:
            self.distrust()
        return entries + list(carried.values())

    def plain_entries(self, entries: list[TreeEntry], subfolders: list[Subfolder]) -> list[TreeEntry] | None:
        """`entries` without the ignored paths that Git tracks. None if there are no such paths."""
        plain = {item.name: item.plain for item in subfolders if item.has_tracked}
        plain |= {item.name: None for item in self.skipped if item.in_index and not item.recorded_anyway}
        return list(filter(None, (plain.get(entry.name, entry) for entry in entries))) if plain else None

    def record(self, subfolders: list[Subfolder], tree: bytes | None) -> FolderRecord:
        names = list(filterfalse(self.inherited.__contains__, self.files.stats))
        file_stats, file_ids = self.files.columns(names)
        details = Details(
            self.digest, tree, file_ids, subfolders, self.skipped, self.rules, self.private, self.index_stamp
        )
        name_stats = b"".join([file_stats, *self.watched.values()])
        return FolderRecord(self.path, self.own_stat, [*names, *self.watched], name_stats, details)

    def release(self) -> None:
        """Frees all but the outcome, which is all that the parent still needs."""
        self.files, self.subfolders, self.skipped, self.tracked, self.cached = FolderFiles(), [], [], {}, None
        self.inherited, self.untouched = {}, []
