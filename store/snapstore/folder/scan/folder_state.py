"""What a scan has learnt about one folder, and the tree and the cache record that follow from it."""

import os

from msgspec import Struct

from snapstore.compare.skipped import SkipReason
from snapstore.folder.ignore.rules import NO_FOLDER_RULES, FolderRules
from snapstore.folder.kernels import stats
from snapstore.folder.scan.cache_records import Details, FolderRecord, SkippedName, Subfolder
from snapstore.folder.scan.file_reader import VANISHED, FileState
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
    files: list[FileState] = []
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

    def drop_failed_files(self) -> None:
        """Moves the files that could not be read, or have vanished, out of `files`."""
        failed = [file for file in self.files if file.id is None]
        if failed:
            self.files = [file for file in self.files if file.id is not None]
            self.distrust()
        for file in failed:
            if file.problem is not None:
                self.skip(file.name, False, file.problem, file.detail)

    def finished_subfolders(self) -> list[Subfolder]:
        outcomes = (item if isinstance(item, Subfolder) else item.outcome for item in self.subfolders)
        return [outcome for outcome in outcomes if outcome is not None]

    def entries(self, subfolders: list[Subfolder], *, carry_over: bool) -> list[TreeEntry]:
        """With `carry_over`, the tracked entry stands in for whatever could not be recorded."""
        entries = [TreeEntry(file.name, file.kind, file.id, file.size) for file in self.files if file.id]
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
        files = [file for file in self.files if file.name not in self.inherited]
        file_ids = b"".join([file.id for file in files if file.id])
        details = Details(
            self.digest, tree, file_ids, subfolders, self.skipped, self.rules, self.private, self.index_stamp
        )
        names = [file.name for file in files] + list(self.watched)
        name_stats = b"".join([*(file.stat for file in files), *self.watched.values()])
        return FolderRecord(self.path, self.own_stat, names, name_stats, details)

    def release(self) -> None:
        """Frees all but the outcome, which is all that the parent still needs."""
        self.files, self.subfolders, self.skipped, self.tracked, self.cached = [], [], [], {}, None
        self.inherited, self.untouched = {}, []
