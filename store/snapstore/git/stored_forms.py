"""Turns files into the form in which the user's repository stores them: by its filters and line endings."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby
from typing import TypeAlias

from snapstore.compare.edits import State
from snapstore.errors import InputError
from snapstore.git import large_files
from snapstore.git.filters import UsersFilter
from snapstore.git.scratch import (
    FILE_MODES,
    LINK_MODE,
    Entries,
    GitEntry,
    Scratch,
    revisions,
    temporary_folder,
    write_files,
)
from snapstore.git.source import Repository
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import BLOB_KINDS, Kind
from snapstore.remedies import use_option

ATTRIBUTES = b".gitattributes"

Content: TypeAlias = Callable[[], Iterable[bytes]]

_MODES: dict[Kind | None, bytes] = dict(zip(BLOB_KINDS, (*FILE_MODES, LINK_MODE), strict=True))


def attribute_files(of: Collection[bytes]) -> set[bytes]:
    return {paths.join(folder, ATTRIBUTES) for path in of for folder in (b"", *paths.parents(path))}


class StoredForms:
    """Paths start at the top of the work tree. New objects go into the scratch repository."""

    def __init__(self, source: Repository, scratch: Scratch, blobs: BlobReader) -> None:
        self._source, self._scratch, self._blobs = source, scratch, blobs
        self._filter = cache(partial(UsersFilter, source, scratch))
        self.large_files: dict[bytes, Content] = {}
        """For each LFS pointer that it has made, the object."""

    def of_files(
        self, files: Mapping[bytes, State | None], commit: bytes, attributes: dict[bytes, bytes]
    ) -> Entries:
        """What `git add` would make of them, at `commit` and with those attribute files in the work tree."""
        scratch, committed = self._scratch, self._scratch.entries(commit, files)
        stored: Entries = dict.fromkeys(files)
        changed: dict[bytes, State] = {}
        for path, state in files.items():
            if state is not None and state.kind in BLOB_KINDS:
                entry = committed[path]
                is_same = entry and entry == (_MODES[state.kind], self._plain_id(state))
                stored[path] = entry
                changed |= {} if is_same else {path: state}
        if not changed:
            return stored
        with self._work_tree(commit, changed, attributes) as work_tree:
            filtered = self._filters_in(work_tree, changed)
            # Links come last, so that nothing is written through one on a disk that ignores case.
            for path, state in sorted(changed.items(), key=lambda item: item[1].kind is Kind.SYMLINK):
                self._write(os.path.join(work_tree, path), state, is_empty=path in filtered)
            listed = b"".join(path + b"\0" for path in changed)
            scratch.git(
                "update-index", "--add", "--replace", "-z", "--stdin", input=listed, work_tree=work_tree
            )
            indexed = scratch.indexed()
        for path, state in changed.items():
            if (entry := indexed.get(path)) is None:
                message = f"Git does not allow the path {paths.printable(path)} in a commit"
                raise InputError("bad_name", message, use_option("can rename it", continue_run=...))
            if path in filtered and entry.mode in FILE_MODES:
                content = partial(self._blobs.stream, state.id)
                entry = entry._replace(id=self._cleaned(filtered[path], path, state.size, content))
            stored[path] = entry
        return stored

    def left_stored(
        self, files: Mapping[bytes, State], commit: bytes, attributes: dict[bytes, bytes]
    ) -> Iterator[bytes]:
        """The files that hold their stored form, where that is not what a checkout would write."""
        if not (self._source.filters and files):
            return
        with self._work_tree(commit, files, attributes) as work_tree:
            filtered = self._filters_in(work_tree, files)
        for path, name in filtered.items():
            if name == large_files.FILTER:
                is_stored = _is_pointer(files[path].size, partial(self._blobs.stream, files[path].id))
            else:
                content, users = self._blobs.read(files[path].id), self._filter(name)
                is_stored = users.is_stored_form(path, content)
                is_stored = is_stored and users.smudge(path, self._scratch.add(content)) != content
            if is_stored:
                yield path

    def cleaned_history(self, head: bytes, known: Collection[bytes]) -> tuple[bytes, list[bytes]]:
        """Rewrites the commits that hold the working form of a filtered file. Also returns those files."""
        scratch = self._scratch
        if not (self._source.filters and head):
            return head, []
        listed = scratch.git(
            "rev-list", "--stdin", "--topo-order", "--reverse", input=revisions([head], known)
        )
        cleaned = dict(self._working_forms(listed)) if listed else {}
        rewritten: dict[bytes, bytes] = {}
        affected = {path for path, _ in cleaned}
        for commit in listed.split() if cleaned else ():
            entries = scratch.entries(commit, affected).items()
            swaps: Entries = {
                path: cleaned[path, old] for path, old in entries if old and (path, old) in cleaned
            }
            heading, _, message = scratch.git("cat-file", "commit", commit).partition(b"\n\n")
            lines = [line.partition(b" ")[::2] for line in heading.split(b"\n")[1:]]
            if swaps or any(key == b"parent" and value in rewritten for key, value in lines):
                # A signature would no longer hold, so only these fields stay.
                kept = (
                    pair for pair in lines if pair[0] in (b"parent", b"author", b"committer", b"encoding")
                )
                fields = [
                    (b"tree", scratch.tree(commit, swaps)),
                    *((k, rewritten.get(v, v)) for k, v in kept),
                ]
                text = b"".join(b"%s %s\n" % pair for pair in fields) + b"\n" + message
                rewritten[commit] = scratch.add(text, b"commit")
        return rewritten.get(head, head), sorted(affected)

    def _working_forms(self, commits: bytes) -> Iterator[tuple[tuple[bytes, GitEntry], GitEntry]]:
        scratch = self._scratch
        added = list(scratch.written_by(commits))
        if added and not any(paths.split(path)[1] == ATTRIBUTES for _, path, _ in added):
            # All commits have the same attributes then, so one look at the last serves for all.
            added = [(added[-1][0], path, entry) for _, path, entry in added]
        for commit, group in groupby(added, key=lambda item: item[0]):
            files = {(path, entry) for _, path, entry in group if entry and entry.mode in FILE_MODES}
            with self._work_tree(commit, names := {path for path, _ in files}, {}) as work_tree:
                filtered = self._filters_in(work_tree, names)
            for path, entry in (pair for pair in files if pair[0] in filtered):
                size, content = scratch.look_up([entry.id])[entry.id][2], partial(scratch.stream, entry.id)
                if (id := self._cleaned(filtered[path], path, size, content)) != entry.id:
                    yield (path, entry), entry._replace(id=id)

    def _cleaned(self, name: bytes, path: bytes, size: int, content: Content) -> bytes:
        if name != large_files.FILTER:
            whole, users = b"".join(content()), self._filter(name)
            return self._scratch.add(whole) if users.is_stored_form(path, whole) else users.clean(path, whole)
        if not size or _is_pointer(size, content):
            return self._scratch.add(b"".join(content()))
        self.large_files[id := large_files.id_of(content())] = content
        return self._scratch.add(large_files.pointer(id, size))

    def _plain_id(self, state: State) -> bytes:
        return self._scratch.id_of(self._blobs.stream(state.id), state.size)

    @contextmanager
    def _work_tree(
        self, commit: bytes, files: Collection[bytes], attributes: dict[bytes, bytes]
    ) -> Iterator[bytes]:
        """The index gets only what `commit` has of these paths and of the attribute files above them."""
        entries = self._scratch.entries(commit, {*files, *attribute_files(files)})
        self._scratch.set_index(b"", {path: entry for path, entry in entries.items() if entry})
        with temporary_folder() as work_tree:
            write_files(work_tree, attributes)
            yield work_tree

    def _filters_in(self, work_tree: bytes, files: Collection[bytes]) -> dict[bytes, bytes]:
        if not (configured := self._source.filters):
            return {}
        listed = b"".join(path + b"\0" for path in files)
        fields = self._scratch.git("check-attr", "-z", "--stdin", "filter", input=listed, work_tree=work_tree)
        answers = zip(fields.split(b"\0")[:-1:3], fields.split(b"\0")[2::3], strict=True)
        return {path: name for path, name in answers if name in configured}

    def _write(self, path: bytes, state: State, *, is_empty: bool) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if state.kind is Kind.SYMLINK:
            os.symlink(self._blobs.read(state.id), path)
            return
        with open(path, "wb") as file:
            file.writelines(() if is_empty else self._blobs.stream(state.id))
            os.fchmod(file.fileno(), 0o700 if state.kind is Kind.EXECUTABLE else 0o600)


def _is_pointer(size: int, content: Content) -> bool:
    return size <= large_files.LONGEST_POINTER and large_files.pointed_to(b"".join(content())) is not None
