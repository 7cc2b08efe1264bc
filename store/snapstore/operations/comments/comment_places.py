"""Derives where comments are now, by comparing the tree that each was written on with a later one."""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from snapstore.compare import line_diff
from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.line_tracking import LineTracker
from snapstore.compare.renames import with_renames
from snapstore.compare.tree_diff import differences
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import DamageError
from snapstore.history.comments import CommentRecord
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, TreeEntry
from snapstore.results.comments import Comment
from snapstore.results.snapshots import public_time

# Controls but for the tab, marks that end a line or reorder it, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\b\n-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")


def escaped(line: str | bytes) -> str:
    """One line of valid Unicode that does nothing to a terminal."""
    text = line if isinstance(line, str) else line.decode("utf-8", "surrogateescape")
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1].replace("udc", "x"), text)


class Place(NamedTuple):
    path: bytes | None
    line: int | None = None
    is_outdated: bool = False


class Places:
    """Follows files and lines between stored trees. The caller holds the store's lock."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects, self._blobs = objects, BlobReader(objects)
        self._target = cache(lambda tree: TreeTarget(objects.read_tree, objects.root(tree)))
        self._renames = cache(self._find_renames)
        self._last_tracker: tuple[bytes, bytes, LineTracker] | None = None

    def has(self, tree: bytes, path: bytes) -> bool:
        return self._target(tree).state(path) is not None

    def lines(self, tree: bytes, path: bytes) -> list[bytes] | None:
        """Without their ends, so that a change of those alone is none. None unless it is a text file."""
        state = self._target(tree).state(path)
        if state is None or state.kind not in BLOB_KINDS or state.size > line_diff.MAX_TEXT_BYTES:
            return None
        if line_diff.is_binary(content := self._blobs.read(state.id)):
            return None
        lines = content.replace(b"\r\n", b"\n").split(b"\n")
        return lines if lines[-1] else lines[:-1]

    def follow(self, old: bytes, path: bytes, line: int | None, new: bytes) -> Place:
        """Where a file or a line of the tree `old` is in the tree `new`."""
        now = path if self.has(new, path) else self._renames(old, new).get(path)
        if now is None or line is None:
            return Place(now or path, None, now is None)
        before, after = self._target(old).state(path), self._target(new).state(now)
        assert before is not None and after is not None
        if before.id == after.id:
            return Place(now, line)
        if self._last_tracker is None or self._last_tracker[:2] != (before.id, after.id):
            tracker = LineTracker(self.lines(old, path) or [], self.lines(new, now) or [])
            self._last_tracker = before.id, after.id, tracker
        found = self._last_tracker[2].follow(line - 1)
        return Place(now, None, True) if found is None else Place(now, found + 1)

    def of(self, comment: CommentRecord, result: bytes, base: bytes) -> Place:
        if comment.path is None:
            return Place(None)
        if comment.tree is not None:
            # What the user wrote must stay readable, and `verify` names the damage.
            with suppress(DamageError):
                tree = base if comment.side == "old" else result
                return self.follow(comment.tree, comment.path, comment.line, tree)
        return Place(comment.path, None, True)

    def of_all(
        self, comments: list[CommentRecord], result: bytes, base: bytes
    ) -> list[tuple[CommentRecord, Place]]:
        """By path and line."""
        # In this order, each pair of files is compared once.
        by_file = sorted(comments, key=lambda each: (each.path or b"", each.side, each.tree or b""))
        placed = [(each, self.of(each, result, base)) for each in by_file]
        return sorted(placed, key=lambda p: (p[1].path or b"", p[1].line or p[0].line or 0, p[0].created_ns))

    def _find_renames(self, old: bytes, new: bytes) -> dict[bytes, bytes]:
        """Those that a diff shows, but none that had to choose among equal files."""

        def side(path: bytes, entry: TreeEntry | None) -> Side | None:
            return Side(path, entry, lambda _, wanted: self._blobs.stream(wanted.id)) if entry else None

        read, root = self._objects.read_tree, self._objects.root
        changed = (item for item in differences(read, root(old), read, root(new)) if item.is_change)
        pairs = [FilePair(side(p, a), side(p, b)) for p, a, b in changed if a is None or b is None]
        sides = [(pair.old is None, each) for pair in pairs if (each := pair.old or pair.new)]
        by_content = Counter((is_new, each.entry.id) for is_new, each in sides)
        by_name = Counter((is_new, each.entry.id, each.entry.name) for is_new, each in sides)

        def is_clear(before: Side, after: Side) -> bool:
            was, now = (False, before.entry.id), (True, after.entry.id)
            name = paths.split(before.path)[1]
            has_own_name = name == after.entry.name and by_name[*was, name] == by_name[*now, name] == 1
            return has_own_name or by_content[was] == by_content[now] == 1

        return {
            p.old.path: p.new.path for p in with_renames(pairs) if p.old and p.new and is_clear(p.old, p.new)
        }


def public_comment(comment: CommentRecord, place: Place) -> Comment:
    return Comment(
        id=comment.id,
        revision=comment.revision,
        text=comment.text,
        state=comment.state,
        path=None if place.path is None else os.fsdecode(place.path),
        side=comment.side,
        line=place.line,
        outdated=place.is_outdated,
        original_line=comment.line,
        quote=comment.quote,
        result=None if comment.result is None else comment.result.hex(),
        created=public_time(comment.created_ns),
        sent=None if comment.sent_ns is None else public_time(comment.sent_ns),
    )
