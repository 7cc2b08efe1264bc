"""A temporary repository that borrows the objects of one of the user's.

Its configuration is ours, and it has no hooks, refs or filters. So Git can work there on a run's objects,
which are then only data to it, as they are in a fetch. Nothing in the user's repository changes.
"""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple, TypeAlias

from snapstore.compare.line_diff import MAX_TEXT_BYTES
from snapstore.folder.ignore import git_config
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.git.command import GitError, git
from snapstore.git.source import Repository, config_file, format_settings, is_partial_clone
from snapstore.objects.blobs import BlobReader

FILE_MODES = (b"100644", b"100755")
LINK_MODE, SUBMODULE_MODE = b"120000", b"160000"

_MOST_NAMED_PATHS = 400
_NO_OTHER_SETTINGS = {
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
}


class GitEntry(NamedTuple):
    mode: bytes
    id: bytes


Entries: TypeAlias = dict[bytes, GitEntry | None]
"""By the path from the top of the work tree. None stands for a path that is absent."""


@contextmanager
def temporary_folder() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory(prefix=b"snapstore-git-") as folder:
        yield folder


def write_files(folder: bytes, files: Mapping[bytes, bytes]) -> None:
    """Only for a folder that no command has had. It leaves out the empty ones."""
    for name, content in files.items():
        if content:
            os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
            with open(path, "wb") as file:
                file.write(content)


@contextmanager
def borrowing(common_dir: bytes, source: Repository | None = None) -> Iterator["Scratch"]:
    """With `source`, it also has the user's name and attributes."""
    with temporary_folder() as folder:
        git_dir, settings = folder + b"/git", dict(source.settings) if source else {}
        settings |= {
            b"core.sparsecheckout": b"false",
            b"core.attributesfile": git_dir + b"/info/global-attributes",
        }
        files = {
            b"HEAD": b"ref: refs/heads/none\n",
            b"config": config_file(settings | format_settings(common_dir)),
            b"objects/info/alternates": common_dir + b"/objects\n",
            b"shallow": read_outside_file(common_dir, b"shallow"),
        }
        write_files(git_dir, files | (source.attributes() if source else {}))
        os.mkdir(git_dir + b"/refs")
        os.mkdir(folder + b"/empty")
        yield Scratch(git_dir, folder + b"/empty", common_dir)


class Scratch:
    def __init__(self, git_dir: bytes, empty_folder: bytes, borrowed_from: bytes) -> None:
        self.git_dir = git_dir
        self._empty_folder = empty_folder
        self.is_partial = is_partial_clone(borrowed_from)
        self._hash = hashlib.sha256 if git_config.uses_sha256(borrowed_from) else hashlib.sha1
        self._texts: dict[bytes, bytes | None] = {}
        self._listings: dict[bytes, dict[bytes, GitEntry]] = {}

    def git(self, *arguments: str | bytes, work_tree: bytes = b"", **options: Any) -> bytes:
        work_tree = work_tree or self._empty_folder
        variables: dict[str, str | bytes] = {
            **_NO_OTHER_SETTINGS,
            "GIT_DIR": self.git_dir,
            "GIT_WORK_TREE": work_tree,
        }
        return git(work_tree, *arguments, variables=variables, **options)

    def id_of(self, pieces: Iterable[bytes], size: int, kind: bytes = b"blob") -> bytes:
        hasher = self._hash(b"%s %d\0" % (kind, size))
        for piece in pieces:
            hasher.update(piece)
        return hasher.hexdigest().encode()

    def add(self, content: bytes, kind: bytes = b"blob") -> bytes:
        id = self.id_of([content], len(content), kind)
        loose = zlib.compress(b"%s %d\0%s" % (kind, len(content), content), 1)
        if not os.path.exists(os.path.join(self.git_dir, name := b"objects/%s/%s" % (id[:2], id[2:]))):
            write_files(self.git_dir, {name: loose})
        return id

    def add_pack(self, pack: IO[bytes]) -> None:
        """Git checks each object, and that all which it refers to is there."""
        self.git("index-pack", self.pack_check, "--fix-thin", "--stdin", input=pack)

    @property
    def pack_check(self) -> str:
        return "--fsck-objects" if self.is_partial else "--strict"

    def add_stored_pack(self, blobs: BlobReader, id: bytes | None) -> None:
        if id is not None:
            with tempfile.TemporaryFile() as pack:
                pack.writelines(blobs.stream(id))
                pack.seek(0)
                self.add_pack(pack)

    @contextmanager
    def pack_of(self, wanted: Iterable[bytes], known: Iterable[bytes], *, thin: bool) -> Iterator[IO[bytes]]:
        options = ["--thin"] * thin + ["--missing=allow-any"] * self.is_partial
        with tempfile.TemporaryFile() as pack:
            listed = revisions(wanted, known)
            self.git("pack-objects", "--quiet", "--revs", "--stdout", *options, input=listed, output=pack)
            pack.seek(0)
            yield pack

    def look_up(self, names: Iterable[bytes]) -> dict[bytes, tuple[bytes, bytes, int]]:
        """The id, the type and the size of each that exists."""
        asked = list(names)
        lines = self.git("cat-file", "--batch-check", input=revisions(asked)).splitlines() if asked else []
        answers = zip(asked, map(bytes.split, lines), strict=True)
        return {name: (words[0], words[1], int(words[2])) for name, words in answers if len(words) == 3}

    def texts(self, ids: Iterable[bytes], longest: int = MAX_TEXT_BYTES) -> Mapping[bytes, bytes | None]:
        """Has None for an object that is missing, longer, or no blob. Each is read only once."""
        new = set(ids) - self._texts.keys()
        sizes = {id: size for id, (_, kind, size) in self.look_up(new).items() if kind == b"blob"}
        sizes = {id: size for id, size in sizes.items() if size <= longest}
        self._texts |= dict.fromkeys(new)
        listed, position = self.git("cat-file", "--batch", input=revisions(sizes)) if sizes else b"", 0
        for id, size in sizes.items():
            position = listed.index(b"\n", position) + 1
            self._texts[id] = listed[position : position + size]
            position += size + 1
        return self._texts

    def stream(self, id: bytes) -> Iterator[bytes]:
        with tempfile.TemporaryFile() as file:
            self.git("cat-file", "blob", id, output=file)
            file.seek(0)
            yield from iter(partial(file.read, 1 << 20), b"")

    def is_ancestor(self, older: bytes, newer: bytes) -> bool:
        """An empty id stands for the time before the first commit."""
        if older in (b"", newer) or not newer:
            return older in (b"", newer)
        return not self.git("rev-list", "--max-count=1", older, "--not", newer, "--")

    def entries(self, commit: bytes, wanted: Collection[bytes]) -> Entries:
        """Folders count as absent."""
        found = self._listings.get(commit, {})
        if commit and wanted and commit not in self._listings:
            is_whole = len(wanted) > _MOST_NAMED_PATHS
            selection = [b"-r", commit] if is_whole else [commit, b"--", *wanted]
            lines = self.git("--literal-pathspecs", "ls-tree", "-z", *selection).split(b"\0")[:-1]
            described = (
                (*words.split(), path) for words, _, path in (each.partition(b"\t") for each in lines)
            )
            found = {path: GitEntry(mode, id) for mode, kind, id, path in described if kind != b"tree"}
            if is_whole:
                self._listings[commit] = found
        return {path: found.get(path) for path in wanted}

    def changes(self, old: bytes, new: bytes) -> dict[bytes, tuple[GitEntry | None, GitEntry | None]]:
        if old == new:
            return {}
        sides = (commit or self.add(b"", b"tree") for commit in (old, new))
        return self._differences("diff-tree", "-r", *sides)

    def staged(self, commit: bytes) -> dict[bytes, tuple[GitEntry | None, GitEntry | None]]:
        """How the index differs from `commit`."""
        return self._differences("diff-index", "--cached", commit or self.add(b"", b"tree"))

    def _differences(
        self, command: str, *arguments: str | bytes
    ) -> dict[bytes, tuple[GitEntry | None, GitEntry | None]]:
        fields = self.git(command, "-z", "--ignore-submodules=none", *arguments, "--").split(b"\0")
        return {path: raw_sides(words) for words, path in zip(fields[:-1:2], fields[1::2], strict=True)}

    def written_by(self, commits: bytes) -> Iterator[tuple[bytes, bytes, GitEntry | None]]:
        """For the output of `rev-list`: each commit, path and entry that differs from a parent's."""
        listed = (
            self.git("diff-tree", "--stdin", "-r", "-z", "-m", "--root", input=commits) if commits else b""
        )
        fields, commit = iter(listed.split(b"\0")[:-1]), b""
        for words in fields:
            if words.startswith(b":"):
                yield commit, next(fields), raw_sides(words)[1]
            else:
                commit = words

    def renames(self, gone: Entries, new: Entries) -> dict[bytes, bytes]:
        """For each of `gone` that is like one of `new`, the path of that one."""
        if not (gone and new):
            return {}
        trees = self.tree(b"", gone), self.tree(b"", new)
        fields = self.git("diff-tree", "-r", "-z", "-M", "--diff-filter=R", *trees, "--").split(b"\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def set_index(self, commit: bytes, entries: Entries) -> None:
        self.git("read-tree", commit or "--empty")
        self.update_index(entries)

    def update_index(self, entries: Entries) -> None:
        absent = GitEntry(b"0", b"0" * 2 * self._hash().digest_size)
        ordered = sorted(entries.items(), key=lambda item: item[1] is not None)
        lines = (b"%s %s\t%s\0" % (*(entry or absent), path) for path, entry in ordered)
        self.git("update-index", "-z", "--index-info", input=b"".join(lines))

    def indexed(self, *pathspecs: bytes) -> dict[bytes, GitEntry]:
        return index_entries(self.git("ls-files", "-z", "--stage", "--", *pathspecs))

    def tree(self, commit: bytes, entries: Entries) -> bytes:
        """The tree of `commit`, with those entries set or removed."""
        if commit and not entries:
            return self.git("rev-parse", commit + b"^{tree}").strip()
        self.set_index(commit, entries)
        return self.git("write-tree", "--missing-ok").strip()

    def commit(self, tree: bytes, parents: Iterable[bytes], message: str) -> bytes:
        flags = (word for parent in parents if parent for word in (b"-p", parent))
        try:
            return self.git("commit-tree", tree, *flags, input=os.fsencode(message.rstrip() + "\n")).strip()
        except GitError as error:
            hint = "check that `git config user.name` and `git config user.email` are set in the project"
            raise GitError("git_failed", f"Git cannot make a commit: {error.cause}", hint) from None


def revisions(wanted: Iterable[bytes], known: Iterable[bytes] = ()) -> bytes:
    """For the standard input of Git."""
    return b"".join([*(id + b"\n" for id in wanted), *(b"^%s\n" % id for id in known)])


def raw_sides(words: bytes) -> tuple[GitEntry | None, GitEntry | None]:
    """From a line of Git's raw diff format."""
    old_mode, new_mode, old_id, new_id, _ = words.lstrip(b"\n:").split()
    old, new = GitEntry(old_mode, old_id), GitEntry(new_mode, new_id)
    return old if int(old_mode) else None, new if int(new_mode) else None


def index_entries(listed: bytes) -> dict[bytes, GitEntry]:
    """From the output of `git ls-files -z --stage`."""
    lines = (line.partition(b"\t") for line in listed.split(b"\0")[:-1])
    return {path: GitEntry(*words.split()[:2]) for words, _, path in lines}
