"""Filters other than Git LFS, such as git-crypt: the user's own, and their stand-ins in a private repository.

A run gets neither the filter's program nor its keys. The stand-in translates between the working and the
stored form of the files that the run was given, and lets all else through. A delivery cleans that afterwards.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from snapstore.git import large_files
from snapstore.git.command import GitError, git
from snapstore.git.scratch import (
    FILE_MODES,
    Entries,
    GitEntry,
    Scratch,
    index_entries,
    temporary_folder,
    write_files,
)
from snapstore.git.source import Repository

STAND_IN_FOLDER = b"filtered"

_LOOK_UP = b'id=$(git hash-object -w --stdin) && known="$(git rev-parse --git-common-dir)/filtered/$id" && '
_CLEAN = _LOOK_UP + b'git cat-file blob $(cat "$known.stored" 2>/dev/null || echo $id)'
_SMUDGE = _LOOK_UP + b'{ cat "$known.working" 2>/dev/null || git cat-file blob $id; }'
_SAMPLE = b"No filter has made this text.\n"


class UsersFilter:
    """It runs in the user's work tree, since its command may name a script there that a run has edited."""

    def __init__(self, source: Repository, scratch: Scratch, name: bytes) -> None:
        self._source, self._scratch, self._name = source, scratch, name
        self._takes_anything = cache(lambda path: self._comes_back(path, _SAMPLE))

    def clean(self, path: bytes, content: bytes) -> bytes:
        """The id of the stored form, which is then in the scratch repository."""
        return self._git("hash-object", "-w", "--stdin", b"--path=" + path, input=content).strip()

    def smudge(self, path: bytes, id: bytes) -> bytes:
        return self._git("cat-file", "--filters", b"--path=" + path, id)

    def is_stored_form(self, path: bytes, content: bytes) -> bool:
        """If the filter cannot tell its own output, this goes by what the user's repository holds."""
        if self._takes_anything(path):
            id = self._scratch.id_of([content], len(content))
            return b"blob" in git(self._source.top, "cat-file", "--batch-check", input=id + b"\n")
        return self._comes_back(path, content)

    def _comes_back(self, path: bytes, content: bytes) -> bool:
        id = self._scratch.add(content)
        with suppress(GitError):
            return self.clean(path, self.smudge(path, id)) == id
        return False

    def _git(self, *arguments: str | bytes, input: bytes = b"") -> bytes:
        with temporary_folder() as folder:
            # The run may have given the path this filter, which the user's own attributes then do not know.
            write_files(folder, {b"attributes": b"* filter=%s\n" % self._name})
            settings = [b"-c", b"core.attributesFile=%s/attributes" % folder]
            if (
                arguments[0] == "hash-object"
                or b"filter.%s.smudge" % self._name in self._source.other_settings
            ):
                settings += [b"-c", b"filter.%s.required=true" % self._name]
            objects = {"GIT_OBJECT_DIRECTORY": self._scratch.git_dir + b"/objects"}
            return git(self._source.top, *settings, *arguments, input=input, variables=objects)


def private_settings(source: Repository) -> dict[bytes, bytes]:
    settings = {}
    for name in sorted(source.filters - {large_files.FILTER}):
        for key, value in ((b"clean", _CLEAN), (b"smudge", _SMUDGE), (b"required", b"true")):
            settings[b"filter.%s.%s" % (name, key)] = value
    if large_files.FILTER in source.filters:
        settings |= {
            key: value for key, value in source.other_settings.items() if key.startswith(b"filter.lfs.")
        }
        # Without this, a switch to a branch whose files were never downloaded would stop halfway.
        settings[b"lfs.skipdownloaderrors"] = b"true"
    return settings


def known_forms(
    source: Repository, private: Scratch, is_given: Callable[[bytes], bool]
) -> dict[bytes, bytes]:
    """The files for the stand-ins, by their paths in the Git folder. The index must be ready."""
    files: dict[bytes, bytes] = {}
    for name in source.filters - {large_files.FILTER}:
        pathspec, users = b":(attr:filter=%s)" % name, UsersFilter(source, private, name)
        indexed: Entries = {
            path: entry for path, entry in private.indexed(pathspec).items() if is_given(path)
        }
        committed = [private.entries(commit, indexed) for commit in {source.work.start, source.work.head}]
        unedited = _unedited_files(source, pathspec) if indexed else {}
        for path, entry in {pair for entries in (indexed, *committed) for pair in entries.items()}:
            if entry is not None and entry.mode in FILE_MODES:
                with suppress(GitError):
                    working = unedited.get((path, entry)) or _working_form(users, private, path, entry.id)
                    id = private.id_of([working], len(working))
                    files |= {b"%s.stored" % id: entry.id, b"%s.working" % entry.id: working}
    return {STAND_IN_FOLDER + b"/" + name: content for name, content in files.items()}


def _working_form(users: UsersFilter, private: Scratch, path: bytes, id: bytes) -> bytes:
    """A commit of the run's holds the working form already."""
    content = private.git("cat-file", "blob", id)
    return users.smudge(path, id) if users.is_stored_form(path, content) else content


def _unedited_files(source: Repository, pathspec: bytes) -> dict[tuple[bytes, GitEntry], bytes]:
    """Reading them spares a start of the filter, and keeps what it strips, such as a notebook's output."""
    tagged = git(source.top, "ls-files", "-z", "-v", "--stage", "--", pathspec).split(b"\0")
    contents = {}
    for path, entry in index_entries(
        b"".join(line[2:] + b"\0" for line in tagged if line[:1] == b"H")
    ).items():
        if entry.mode in FILE_MODES and os.path.isfile(whole := os.path.join(source.top, path)):
            with open(whole, "rb") as file:
                contents[path, entry] = file.read()
    edited = set(git(source.top, "ls-files", "-z", "--modified", "--", pathspec).split(b"\0"))
    return {key: content for key, content in contents.items() if key[0] not in edited}
