"""What the stat cache stores. A folder's record is a probe that kernels check, then details for Python."""

from typing import NamedTuple

from msgspec import Struct, msgpack

from snapstore.compare.skipped import RULE_REASONS, SkipReason
from snapstore.folder.ignore.rules import NO_FOLDER_RULES, FolderRules
from snapstore.folder.kernels import stats
from snapstore.folder.kernels.stats import PROBE_HEADER, STAT
from snapstore.objects.ids import DIGEST_SIZE, ID_SIZE, short_digest
from snapstore.objects.trees import TreeEntry

HAS_NOTES = 1
"""The folder has rules or private paths, or skips something for another reason than plain ignoring."""
HAS_IGNORED = 2


class Subfolder(Struct, array_like=True, frozen=True):
    """How a scan found a folder. `entry` is None when nothing in it was recorded."""

    name: bytes
    entry: TreeEntry | None
    forced: bool
    """Something in it is recorded only because the tree that it was scanned against has it."""
    has_tracked: bool = False
    """Something in it is ignored, and recorded only because Git tracks it."""
    plain: TreeEntry | None = None
    """With `has_tracked`: what `entry` would be without those paths."""

    def chosen(self, *, tracked: bool) -> TreeEntry | None:
        return self.plain if self.has_tracked and not tracked else self.entry


class SkippedName(Struct, array_like=True, frozen=True, gc=False):
    name: bytes
    is_folder: bool
    reason: SkipReason
    recorded_anyway: bool = False
    detail: str = ""
    in_index: bool | None = None
    """Git tracks it or something in it, so it is recorded. None if another rule than Git's rules that out."""


class Details(Struct, array_like=True):
    digest: bytes = b""
    """The digest of the ignore rules in force. Empty if the writer made the record."""
    tree: bytes | None = None
    file_ids: bytes = b""
    """One id for each of the probe's first names. The remaining names are ignore files."""
    subfolders: list[Subfolder] = []
    skipped: list[SkippedName] = []
    rules: FolderRules = NO_FOLDER_RULES
    private: dict[bytes, int] = {}
    index_stamp: bytes | None = None
    """Where a work tree begins: the state of Git's index that `in_index` describes, here and below."""


class FolderNotes(Struct, array_like=True, gc=False):
    """What a scan reports of a folder even if it does not visit it."""

    path: bytes
    flags: int
    rules: FolderRules
    private: dict[bytes, int]
    skipped: list[SkippedName]


class FolderRecord(NamedTuple):
    path: bytes
    stat: bytes
    names: list[bytes]
    name_stats: bytes
    details: Details

    def file_names(self) -> list[bytes]:
        return self.names[: len(self.details.file_ids) // ID_SIZE]

    def files(self) -> dict[bytes, tuple[bytes, bytes]]:
        """The stat and the id of each file and link, by name."""
        ids = self.details.file_ids
        split_ids = [ids[start : start + ID_SIZE] for start in range(0, len(ids), ID_SIZE)]
        known = zip(stats.split(self.name_stats), split_ids, strict=False)
        return dict(zip(self.names, known, strict=False))

    def listing(self) -> list[bytes]:
        """Every name that the folder held."""
        others: list[Subfolder | SkippedName] = [*self.details.subfolders, *self.details.skipped]
        return sorted({*self.names, *(item.name for item in others)})

    def flags(self) -> int:
        reasons = {item.reason for item in self.details.skipped if not item.recorded_anyway}
        flags = HAS_IGNORED if any(item.reason in RULE_REASONS for item in self.details.skipped) else 0
        if self.details.rules != NO_FOLDER_RULES or self.details.private or reasons - {SkipReason.IGNORED}:
            flags |= HAS_NOTES
        return flags

    def notes(self) -> FolderNotes:
        details = self.details
        return FolderNotes(self.path, self.flags(), details.rules, details.private, details.skipped)

    def encode(self) -> bytes:
        joined_names = b"\0".join([*self.names, b""])
        header = PROBE_HEADER.pack(self.flags(), len(self.path), len(joined_names), len(self.names))
        parts = (header, self.path, joined_names, self.stat, self.name_stats, msgpack.encode(self.details))
        return sealed(b"".join(parts))


class Token(Struct, array_like=True, frozen=True):
    """A moment, by one watcher's count. Whenever a watcher may have missed something, its epoch changes."""

    epoch: bytes
    clock: int


class WatchSummary(Struct, array_like=True):
    """What lets a scan skip the records of all folders that a watcher has not reported."""

    generation: bytes
    """The generation of the cache that this summary describes."""
    token: Token
    """From before the scan looked at anything."""
    unproven: list[bytes]
    """Folders whose records prove nothing, so that every scan must visit them."""
    notes: list[FolderNotes]


def sealed(body: bytes) -> bytes:
    return body + short_digest(body)


def unsealed(value: bytes) -> bytes | None:
    """None if the value is damaged, which costs only a fresh look at the disk."""
    body = value[:-DIGEST_SIZE]
    return body if short_digest(body) == value[-DIGEST_SIZE:] else None


def name_count(value: bytes) -> int:
    return int.from_bytes(value[PROBE_HEADER.size - 4 : PROBE_HEADER.size], "little")


def path_of(value: bytes) -> bytes:
    return value[PROBE_HEADER.size : PROBE_HEADER.size + int.from_bytes(value[1:5], "little")]


def newest_ctime(value: bytes) -> int:
    """The newest ctime among the files of an encoded record."""
    _, own_stat, end = stats.probe_offsets(value)
    return max(stats.ctimes(value[own_stat + STAT.size : end]), default=0)


_decode_details = msgpack.Decoder(Details).decode


def decode_record(value: bytes, *, with_names: bool = True) -> FolderRecord | None:
    if (body := unsealed(value)) is None:
        return None
    names_start, own_stat, details_start = stats.probe_offsets(body)
    return FolderRecord(
        path=body[PROBE_HEADER.size : names_start],
        stat=body[own_stat : own_stat + STAT.size],
        names=body[names_start:own_stat].split(b"\0")[:-1] if with_names else [],
        name_stats=body[own_stat + STAT.size : details_start],
        details=_decode_details(body[details_start:]),
    )
