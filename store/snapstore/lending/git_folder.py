"""Writes the Git folder of a private repository, which no command has had yet."""

import os
from collections.abc import Iterator, Mapping

from snapstore.compare.tree_target import TreeTarget
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.ignore.rules import RuleBook
from snapstore.git import filters, large_files
from snapstore.git.scratch import Scratch, temporary_folder, write_files
from snapstore.git.source import Repository, config_file, format_settings
from snapstore.lending.mirror import FileCopier
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.workspace.protocol import Contents

_SPARSE = b"info/sparse-checkout"


class GitFolder:
    def __init__(self, path: bytes, source: Repository, objects: ObjectStore, contents: Contents) -> None:
        self._path, self._source, self._notes = path, source, contents.notes
        self._blobs, self._given = BlobReader(objects), TreeTarget(objects.read_tree, contents.root)

    def fill(self, borrowed_objects: bytes) -> None:
        source, work, refs = self._source, self._source.work, refs_of(self._source)
        files = {
            b"HEAD": (b"ref: " + work.branch if work.branch else work.head) + b"\n",
            b"config": _config(source),
            b"packed-refs": packed_refs(refs),
            b"objects/info/alternates": borrowed_objects + b"\n",
            b"info/exclude": _excludes(source),
            b"shallow": read_outside_file(source.common_dir, b"shallow"),
            _SPARSE: read_outside_file(source.git_dir, _SPARSE),
            **source.attributes(),
            **{name: target + b"\n" for name, target in refs.items() if b" " in target},
            **_stash_files(source),
            **(source.unfinished_merge() if source.has_own_index else {}),
        }
        if source.subfolder:
            files[_SPARSE] = literal_pattern(source.subfolder) + b"/\n"
        os.makedirs(os.path.join(self._path, b"refs/heads"))
        write_files(self._path, files)
        for id, blob in work.large_files.items():
            large_files.put(self._path + b"/lfs/objects", id, self._blobs.stream(blob))
        with temporary_folder() as empty:
            private = Scratch(self._path, empty, source.common_dir)
            private.add_stored_pack(self._blobs, work.pack)
            self._write_index(private)
            write_files(self._path, filters.known_forms(source, private, self._is_given))

    def files_of_head(self) -> Iterator[bytes]:
        """What an older copy of this folder needs before its HEAD can move to that of this one."""
        for top in (b"objects/pack", filters.STAND_IN_FOLDER):
            folder = os.path.join(self._path, top)
            names = os.listdir(folder) if os.path.isdir(folder) else []
            # Git takes a pack to be there once its index is.
            yield from (top + b"/" + name for name in sorted(names, key=lambda name: name.endswith(b".idx")))
        yield b"index"

    def _write_index(self, private: Scratch) -> None:
        source, absent = self._source, self._source.absent
        if source.has_own_index:
            copier = FileCopier()
            for name in os.listdir(source.git_dir):
                if name == b"index" or name.startswith(b"sharedindex."):
                    copier.copy(os.path.join(source.git_dir, name), os.path.join(self._path, name))
            if (absent or source.subfolder) and not source.unfinished_merge():
                absent = self._unstage_unseen(private)
        else:
            private.git("read-tree", source.work.head or "--empty")
            absent = tuple(self._absent(private))
        if absent:
            # Otherwise Git would report them as deleted, and `commit -a` would delete them.
            private.git("update-index", "--skip-worktree", "-z", "--stdin", input=b"\0".join(absent))

    def _unstage_unseen(self, private: Scratch) -> tuple[bytes, ...]:
        """Any commit of the run's would hold what the user has staged in files that the workspace lacks.

        Returns the paths that are absent then.
        """
        source, absent = self._source, set(self._source.absent)
        staged = private.staged(source.work.head).items()
        unseen = {path: old for path, (old, _) in staged if path in absent or source.in_project(path) is None}
        if unseen:
            private.update_index(unseen)
        return tuple((absent - unseen.keys()) | {path for path, old in unseen.items() if old})

    def _absent(self, private: Scratch) -> Iterator[bytes]:
        source, notes = self._source, self._notes
        rules = notes.without_git() if notes.options.tracked else notes
        if (
            source.subfolder
            or source.is_sparse
            or rules.folders
            or rules.options.exclude
            or rules.options.withheld
        ):
            book = RuleBook(rules)
            for path in private.git("ls-files", "-z").split(b"\0")[:-1]:
                if (inside := source.in_project(path)) is None or (
                    not self._given.state(inside)
                    and (source.is_sparse or book.ignoring_pattern(inside, False))
                ):
                    yield path

    def _is_given(self, path: bytes) -> bool:
        inside = self._source.in_project(path)
        return inside is not None and self._given.state(inside) is not None


def refs_of(source: Repository, beside: Mapping[bytes, bytes] = {}) -> dict[bytes, bytes]:
    """The user's refs, and over those the run's. The run's branch stays where the run has it."""
    work = source.work
    own = {**beside, **{name: ref.id for name, ref in work.refs.items() if name.startswith(b"refs/")}}
    own |= {work.branch: work.head} if work.branch else {}
    # Git cannot have a ref `fix` beside a ref `fix/login`.
    names = set(own)
    folders = {folder for name in own for folder in paths.parents(name)}
    users = {n: id for n, id in source.refs.items() if n not in folders and not paths.is_within(n, names)}
    return {name: id for name, id in (users | own).items() if id}


def packed_refs(refs: dict[bytes, bytes]) -> bytes:
    return b"".join(b"%s %s\n" % (id, name) for name, id in refs.items() if b" " not in id)


def _stash_files(source: Repository) -> dict[bytes, bytes]:
    """Git keeps all but the newest stash only in the log of `refs/stash`."""
    lines, previous = [], b""
    for stash in reversed(source.work.stashes):
        words = previous or b"0" * len(stash.id), stash.id, stash.subject.encode()
        lines.append(b"%s %s snap <snap> 1 +0000\t%s\n" % words)
        previous = stash.id
    return {b"refs/stash": previous and previous + b"\n", b"logs/refs/stash": b"".join(lines)}


def _config(source: Repository) -> bytes:
    settings = {
        **format_settings(source.common_dir),
        b"core.logallrefupdates": b"true",
        b"core.attributesfile": paths.join(source.subfolder, b".git/info/global-attributes"),
        # Packing would copy nothing but take long, and a background process would be cut off.
        b"gc.auto": b"0",
        b"maintenance.auto": b"false",
        b"submodule.active": b".",
        **source.settings,
        **filters.private_settings(source),
    }
    if source.subfolder:
        settings[b"core.worktree"] = b"../" * len(source.subfolder.split(b"/")) + b".."
        settings |= {b"core.sparsecheckout": b"true", b"core.sparsecheckoutcone": b"false"}
        # Otherwise Git would take the copy of a monorepo around the folder for the run's files.
        settings[b"sparse.expectfilesoutsideofpatterns"] = b"true"
    return config_file(settings)


def _excludes(source: Repository) -> bytes:
    """The user's own rules. Around a subfolder lies the sandbox's home, which Git must not take in."""
    lines = [file.text for file in repositories.repository_rules(source.top).repository or ()]
    for folder in reversed([source.subfolder, *paths.parents(source.subfolder)]) if source.subfolder else ():
        lines += [
            literal_pattern(paths.split(folder)[0]).rstrip(b"/") + b"/*",
            b"!" + literal_pattern(folder),
        ]
    return b"\n".join(lines) + b"\n"
