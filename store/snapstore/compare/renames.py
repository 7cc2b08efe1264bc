"""Pairs deleted files with added ones that have the same content, or mostly the same lines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from snapstore.compare import line_diff
from snapstore.compare.edits import Edit, State
from snapstore.compare.file_pair import FilePair, Side, content_of
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry

_LEAST_SIMILARITY = 0.5
_LARGEST_COMPARED_BYTES = 1 << 20
# A line that many deleted files share says little, and following it would make the search quadratic.
_MOST_FILES_SHARING_A_LINE = 8
_CANDIDATES_PER_FILE = 3


def with_renames(pairs: Iterable[FilePair]) -> list[FilePair]:
    """A renamed file takes the place of its addition."""
    pairs = list(pairs)
    deleted = {pair.old.path: pair.old for pair in pairs if pair.old and not pair.new and _can_move(pair.old)}
    added = {pair.new.path: pair.new for pair in pairs if pair.new and not pair.old and _can_move(pair.new)}
    # Git refuses to write below a link that a patch renames rather than deletes.
    for folder in {folder for pair in pairs if pair.new for folder in paths.parents(pair.new.path)}:
        if folder in deleted and deleted[folder].entry.kind is Kind.SYMLINK:
            del deleted[folder]
    sources = _identical(deleted, added)
    sources |= _similar(deleted, added)
    moved_away = {side.path for side in sources.values()}
    result = []
    for pair in pairs:
        if pair.new and not pair.old and pair.new.path in sources and _can_move(pair.new):
            result.append(FilePair(sources[pair.new.path], pair.new))
        elif not (pair.old and not pair.new and pair.old.path in moved_away):
            result.append(pair)
    return result


def _can_move(side: Side) -> bool:
    return side.entry.kind in BLOB_KINDS and side.entry.size > 0


def _identical(deleted: dict[bytes, Side], added: dict[bytes, Side]) -> dict[bytes, Side]:
    """Gives the source of each new path, and takes what it pairs out of `deleted` and `added`."""
    sources = {}
    for name_must_match in (True, False):

        def key(side: Side, with_name: bool = name_must_match) -> tuple[bytes, bool, bytes]:
            name = paths.split(side.path)[1] if with_name else b""
            return side.entry.id, side.entry.kind is Kind.SYMLINK, name

        candidates = defaultdict(list)
        for side in reversed(deleted.values()):
            candidates[key(side)].append(side.path)
        for side in list(added.values()):
            if origins := candidates.get(key(side)):
                sources[side.path] = deleted.pop(origins.pop())
                del added[side.path]
    return sources


def _line_hashes(sides: dict[bytes, Side]) -> dict[bytes, set[int]]:
    hashes = {}
    for path, side in sides.items():
        if side.entry.kind is not Kind.SYMLINK and side.entry.size <= _LARGEST_COMPARED_BYTES:
            content = content_of(side)
            if not line_diff.is_binary(content):
                hashes[path] = {hash(line) for line in content.split(b"\n") if line.strip()}
    return hashes


def _similar(deleted: dict[bytes, Side], added: dict[bytes, Side]) -> dict[bytes, Side]:
    if not deleted or not added:
        return {}
    old_lines = _line_hashes(deleted)
    holders = defaultdict(list)
    for path, lines in old_lines.items():
        for line in lines:
            holders[line].append(path)
    scored = []
    for new_path, lines in _line_hashes(added).items():
        votes: Counter[bytes] = Counter()
        for line in lines & holders.keys():
            if len(holders[line]) <= _MOST_FILES_SHARING_A_LINE:
                votes.update(holders[line])
        for old_path in sorted(votes, key=lambda path: (-votes[path], path))[:_CANDIDATES_PER_FILE]:
            similarity = len(lines & old_lines[old_path]) / max(len(lines), len(old_lines[old_path]))
            if similarity >= _LEAST_SIMILARITY:
                scored.append((-similarity, new_path, old_path))
    sources = {}
    for _, new_path, old_path in sorted(scored):
        if new_path not in sources and old_path in deleted:
            sources[new_path] = deleted.pop(old_path)
    return sources


def move_finder(edits: list[Edit], blobs: BlobReader) -> Callable[[bytes], bytes | None]:
    """Tells where a deleted file has gone. It compares contents only when it is first asked."""

    def side(path: bytes, state: State | None) -> Side | None:
        if state is None or state.kind is None or state.kind not in BLOB_KINDS:
            return None
        entry = TreeEntry(paths.split(path)[1], state.kind, state.id, state.size)
        return Side(path, entry, lambda *_: blobs.stream(entry.id))

    @cache
    def moves() -> dict[bytes, bytes]:
        sides = ((side(edit.path, edit.old), side(edit.path, edit.new)) for edit in edits)
        changed = [FilePair(old, new) for old, new in sides if old or new]
        found = _renames(changed)
        deleted = [pair for pair in changed if pair.new is None and pair.path not in found]
        # A file can also be moved over another.
        replaced = [FilePair(None, pair.new) for pair in changed if deleted and pair.old and pair.new]
        # A file that is empty or was rewritten cannot be known by content, so it follows its neighbours.
        folders = {paths.split(old)[0]: paths.split(new)[0] for old, new in found.items()}
        added = {pair.path for pair in changed if pair.old is None}
        for pair in deleted:
            folder, name = paths.split(pair.path)
            if folder in folders and (path := paths.join(folders[folder], name)) in added:
                found[pair.path] = path
        return found | _renames(deleted + replaced)

    return lambda path: moves().get(path)


def _renames(changed: list[FilePair]) -> dict[bytes, bytes]:
    renamed = ((pair.old.path, pair.path) for pair in with_renames(changed) if pair.old)
    return {old: new for old, new in renamed if old != new}
