"""Finds the files that a repository has ever held at some paths. It goes on from the last search."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias

from msgspec import Struct

from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.git.command import GitError, git
from snapstore.git.source import Repository, is_partial_clone
from snapstore.work import Work

Git: TypeAlias = Callable[..., bytes]
Versions: TypeAlias = dict[bytes, set[bytes]]
"""The ids of blobs, by their path from the top of the work tree."""

_MOST_PATHSPECS = 1000
_EVERYTHING = b":(glob)**"
_COMMITS_AT_ONCE = 5000
_RECENT_COMMITS = 2000
# Only a combined diff shows what a merge or a stash has added to all of its parents.
_DIFF = ("diff-tree", "--stdin", "-r", "-c", "--root", "--raw", "--no-renames", "--no-commit-id", "-z")


class Searched(Struct, frozen=True):
    """`found` has all that matches `pathspecs` in the history of `tips`, as far as `shallow` lets it go."""

    pathspecs: set[bytes] = set()
    tips: set[bytes] = set()
    shallow: bytes = b""
    found: Versions = {}


class HistorySearch:
    def __init__(self, source: Repository, work: Work, seconds: float | None) -> None:
        """After `seconds`, its methods raise `subprocess.TimeoutExpired`."""
        self._source, self._work = source, work
        self._deadline = None if seconds is None else time.monotonic() + seconds

    def _git(self, *arguments: str | bytes, input: bytes = b"") -> bytes:
        seconds = None if self._deadline is None else max(0.0, self._deadline - time.monotonic())
        return git(self._source.top, *arguments, input=input, seconds=seconds)

    def updated(self, earlier: Searched, pathspecs: Iterable[bytes]) -> Searched:
        """The reflogs count, since a private repository can read the objects of an amended commit too."""
        shallow, wanted = read_outside_file(self._source.common_dir, b"shallow"), _limited(pathspecs)
        if earlier.shallow != shallow or len(earlier.pathspecs | wanted) > _MOST_PATHSPECS:
            earlier = Searched()
        tips = set(self._git("rev-list", "--no-walk=unsorted", "--all", "--reflog").split())
        found = {path: set(ids) for path, ids in earlier.found.items()}
        for specs, known in ((earlier.pathspecs, earlier.tips), (wanted - earlier.pathspecs, set())):
            for path, id in self.versions(self._git, tips - known, known, specs):
                found.setdefault(path, set()).add(id)
        return Searched(earlier.pathspecs | wanted, tips, shallow, found)

    def versions(
        self, run: Git, tips: Collection[bytes], known: Iterable[bytes], pathspecs: Collection[bytes]
    ) -> Iterator[tuple[bytes, bytes]]:
        """Paths with their ids, from the history that `tips` have and `known` lack. It may yield too many."""
        if not (tips and pathspecs):
            return
        self._work.begin("searching Git's history")
        revisions = b"\n".join([*tips, *(b"^" + id for id in known)]) + b"\n"
        listing = ("rev-list", "--ignore-missing", "--stdin")
        commits = run(*listing, input=revisions).splitlines(keepends=True)
        try:
            for start in range(0, len(commits), _COMMITS_AT_ONCE):
                self._work.advance()
                batch = b"".join(commits[start : start + _COMMITS_AT_ONCE])
                fields = run(*_DIFF, "--", *_limited(pathspecs), input=batch).split(b"\0")
                pairs = zip(fields[1::2], (line.split()[-2] for line in fields[:-1:2]), strict=True)
                yield from ((path, id) for path, id in pairs if id.strip(b"0"))
        except GitError:
            if not is_partial_clone(self._source.common_dir):
                raise
            # A treeless clone cannot compare its older commits, but it can list the objects that it has.
            listed = run(*listing, "--objects", "--missing=allow-any", input=revisions)
            yield from ((path, id) for id, path in re.findall(rb"(?m)^(\w+) (.+)$", listed))

    def in_index(self, pathspecs: Collection[bytes] = ()) -> list[tuple[bytes, bytes]]:
        listed = self._git("ls-files", "--stage", "-z", "--", *_limited(pathspecs)).split(b"\0")[:-1]
        return [(path, entry.split()[1]) for entry, _, path in (line.partition(b"\t") for line in listed)]

    def existing(self, ids: set[bytes]) -> set[bytes]:
        """Those that the repository still has. After a rewritten history and a `git gc`, they are gone."""
        if ids and is_partial_clone(self._source.common_dir):
            # Some versions of Git fail when they are asked for an object that they may not fetch.
            listed = self._git("cat-file", "--batch-check", "--batch-all-objects", "--unordered")
        else:
            listed = self._git("cat-file", "--batch-check", input=b"\n".join(ids) + b"\n") if ids else b""
        return ids.intersection(re.findall(rb"(?m)^(\w+) blob ", listed))

    def content(self, id: bytes) -> bytes:
        return self._git("cat-file", "blob", id)

    def only_staged(self, ids: set[bytes]) -> set[bytes]:
        """The blobs that a `git add` has left behind, although neither a commit nor the index has them."""
        objects = os.path.join(self._source.common_dir, b"objects")
        loose = {id for id in ids if os.path.exists(os.path.join(objects, id[:2], id[2:]))}
        if loose and (loose := loose - {id for _, id in self.in_index()}):
            recent = ("rev-list", "--all", f"--max-count={_RECENT_COMMITS}")
            loose -= set(self._git(*recent, "--objects", "--no-object-names", "--missing=allow-any").split())
        return loose


def _limited(pathspecs: Iterable[bytes]) -> set[bytes]:
    return specs if len(specs := set(pathspecs)) <= _MOST_PATHSPECS else {_EVERYTHING}
