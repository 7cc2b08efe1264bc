"""Gives a revision's files in their working form, after filters and the conversion of line endings.

A file that the user's index proves to be right is taken from a scan of the work tree. Git writes the others
into a scratch work tree with an index of its own. There, only the revision's attributes apply.
"""

import os
import shlex
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from snapstore.errors import InputError, MachineError
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import FileReader
from snapstore.folder.scan.files import FolderFiles
from snapstore.git.command import GitError
from snapstore.git.revisions import Repository, repository_at
from snapstore.objects import paths
from snapstore.objects.ingest import LARGEST_UNCHUNKED, BlobSink
from snapstore.objects.paths import printable
from snapstore.objects.trees import BLOB_KINDS, EMPTY_ROOT, REGULAR_KINDS, Kind, TreeEntry
from snapstore.work import Work

_KINDS = {b"100644": Kind.FILE, b"100755": Kind.EXECUTABLE, b"120000": Kind.SYMLINK}
_SUBMODULE = b"160000"
_FALSE = (b"false", b"no", b"off", b"0", b"")
_SETTINGS = r"^(filter\.|core\.(autocrlf|eol|sparsecheckout)$|remote\..*\.promisor$|extensions\.partialclone)"
# A split index would put its shared part into the user's repository.
_PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "index.sparse=false", "-c", "core.ignoreStat=false")
_WHOLE_STAT = ("-c", "core.checkStat=default", "-c", "core.trustctime=true")
_ENTER_WORK_TREE = 'eval "$SNAPSTORE_WORK_TREE" || exit; '


class Request(NamedTuple):
    """Its paths, and those of `Files`, are relative to the top of the outermost repository."""

    within: bytes
    """Only this file or folder is wanted."""
    present: dict[bytes, TreeEntry]
    """What a scan has found in the work tree. It may lack any path."""
    scanned_ns: int
    """When that scan began."""
    is_sparse: bool
    """Whether to leave out what a sparse checkout would."""
    as_git_compares: bool = False
    """Differences from `present` that Git disregards, such as in line endings, are taken over."""
    beside: bytes | None = None
    """Another tree. The paths that differ from it are wanted even outside the sparse checkout."""


class Files(NamedTuple):
    kept: dict[bytes, TreeEntry]
    """Their content is that of the scan."""
    made: dict[bytes, TreeEntry]
    """Their content went to the sink. A submodule that is not initialised is an empty folder."""
    submodules: dict[bytes, bytes]


def files_of(
    repository: Repository, tree: bytes, request: Request, sink: BlobSink | None, work: Work
) -> Files:
    files = Files({}, {}, {})
    pending = [(repository, b"", tree)]
    for each, place, its_tree in pending:
        with tempfile.TemporaryDirectory(prefix="snap-revision-") as scratch:
            checkout = _Checkout(each, place, request, os.fsencode(os.path.realpath(scratch)), work)
            for path, commit in checkout.add_to(files, its_tree, sink).items():
                if submodule := _submodule(os.path.join(repository.top, path), path, commit):
                    files.submodules[path] = commit
                    pending.append((submodule, path, commit))
                else:
                    files.made[path] = TreeEntry(paths.split(path)[1], Kind.DIRECTORY, EMPTY_ROOT.id, 0)
    return files


def _submodule(folder: bytes, path: bytes, commit: bytes) -> Repository | None:
    if not _has_repository(folder) or (found := repository_at(folder)) is None or found.top != folder:
        return None
    if found.object_named(commit.decode(), "commit") is None:
        message = f"the submodule {printable(path)} lacks the commit {commit[:12].decode()} of that revision"
        raise InputError("unknown_ref", message, "run `git fetch` in the submodule")
    return found


def _has_repository(folder: bytes) -> bool:
    return os.path.lexists(os.path.join(folder, b".git")) and os.path.realpath(folder) == folder


class _Listed(NamedTuple):
    """A line of `git ls-files --stage -v`."""

    tag: bytes
    """`H` for a plain entry, `S` for skip-worktree, and lower case for assume-unchanged."""
    mode: bytes
    id: bytes
    stage: bytes


class _Conversion(Enum):
    """What a checkout does to a blob."""

    NONE = auto()
    LF = auto()
    """Nothing either, but Git disregards the line endings of the file."""
    CRLF = auto()
    LFS = auto()
    OTHER = auto()


class _Checkout:
    """Of one repository, whose work tree is at `place`. Paths are that repository's own."""

    def __init__(
        self, repository: Repository, place: bytes, request: Request, scratch: bytes, work: Work
    ) -> None:
        self._repository = repository
        self._prefix = paths.join(place, b"")
        self._request = request
        self._scratch = scratch
        self._work = work
        self._folder = os.path.join(scratch, b"files")
        os.mkdir(self._folder)
        listed = repository.git("config", "-z", "--get-regexp", _SETTINGS, may_find_nothing=True)
        pairs = (item.partition(b"\n") for item in _split(listed))
        self._settings = {key: value if has_value else b"true" for key, has_value, value in pairs}

    def add_to(self, files: Files, tree: bytes, sink: BlobSink | None) -> dict[bytes, bytes]:
        """Returns the commits of the submodules."""
        self._work.begin("checking")
        listed = self._read_tree(tree)
        self._fetch(tree, [item.id for path, item in listed.items() if path.endswith(b".gitattributes")])
        wanted = self._wanted(tree, listed)
        blobs = {path: item for path, item in wanted.items() if item.mode != _SUBMODULE}
        kept = self._unchanged(blobs)
        files.kept.update((self._prefix + path, entry) for path, entry in kept.items())
        if rest := {path: item for path, item in blobs.items() if path not in kept}:
            self._work.begin("reading")
            self._fetch(tree, [item.id for item in rest.values()])
            self._write(rest)
            if self._request.as_git_compares:
                self._take_over_line_endings(rest)
            files.made.update(self._read(rest, sink))
        return {self._prefix + path: item.id for path, item in wanted.items() if item.mode == _SUBMODULE}

    def _git(
        self, index: bytes, *arguments: str | bytes, input: bytes = b"", in_scratch: bool = False
    ) -> bytes:
        """Runs Git on one of the scratch indexes."""
        self._work.check_cancelled()
        repository, options = self._repository, list[str | bytes](_PLAIN_INDEX)
        variables: dict[str, str | bytes] = {"GIT_INDEX_FILE": os.path.join(self._scratch, index)}
        if index == b"user" and self._is_set(b"core.sparsecheckout"):
            variables["GIT_OBJECT_DIRECTORY"] = self._borrowed_objects
        if in_scratch:
            variables |= {"GIT_DIR": repository.git_dir, "GIT_WORK_TREE": self._folder}
            variables["SNAPSTORE_WORK_TREE"] = _commands_to_enter(repository)
            options += ["-C", self._folder]
            for number, (key, value) in enumerate(self._redirected_filters().items()):
                variables[f"SNAPSTORE_FILTER_{number}"] = value
                options.append(b"--config-env=%s=SNAPSTORE_FILTER_%d" % (key, number))
        try:
            return repository.git(*options, *arguments, input=input, variables=variables)
        except GitError as error:
            message = error.message.replace(_ENTER_WORK_TREE, "")
            raise GitError(error.kind, message, *error.remedies) from None

    @cached_property
    def _borrowed_objects(self) -> bytes:
        """To expand a sparse index, Git writes trees of what is staged. They go here."""
        theirs = self._repository.git("rev-parse", "--git-path", "objects")
        folder = os.path.join(self._scratch, b"objects")
        os.makedirs(os.path.join(folder, b"info"))
        with open(os.path.join(folder, b"info/alternates"), "wb") as file:
            file.write(self._on_disk(theirs))
        return folder

    def _redirected_filters(self) -> dict[bytes, bytes]:
        """A filter may be a relative path, or load files from its working folder. So it starts in the user's
        work tree, never among the files of a revision that the user has not checked out.
        """
        changed: dict[bytes, bytes] = {}
        for key, command in self._settings.items():
            driver, _, role = key.rpartition(b".")
            if driver.startswith(b"filter.") and role in (b"clean", b"smudge", b"process") and command:
                if self._repository.is_bare:
                    changed |= {key: b"", driver + b".required": b"false"}
                    continue
                changed[key] = _ENTER_WORK_TREE.encode() + command
                if role == b"smudge":
                    # Or Git would pass off the stored form as the file when the filter fails.
                    changed[driver + b".required"] = b"true"
        return changed

    def _list(self, index: bytes) -> dict[bytes, _Listed]:
        # In the user's work tree, Git would clear the skip-worktree bit of each file that is there.
        listed = self._git(index, "ls-files", "-z", "-s", "-v", in_scratch=index == b"sparse")
        lines = (line.partition(b"\t") for line in _split(listed))
        return {path: _Listed(*fields.split()) for fields, _, path in lines}

    def _read_tree(self, tree: bytes) -> dict[bytes, _Listed]:
        self._git(b"revision", "read-tree", "--no-recurse-submodules", tree)
        listed = self._list(b"revision")
        folders = _folders_of(listed)
        for path in (*folders, *listed):
            if not paths.is_valid_name(paths.split(path)[1]) or (path in folders and path in listed):
                message = f"the revision has the path {printable(self._prefix + path)}, which no folder can"
                raise InputError("bad_file", f"{message} safely hold", "check it with `git fsck`")
            paths.check_path_limits(path)
        return listed

    def _wanted(self, tree: bytes, listed: dict[bytes, _Listed]) -> dict[bytes, _Listed]:
        request, prefix = self._request, self._prefix
        if request.within:
            below = request.within + b"/"
            listed = {
                path: item
                for path, item in listed.items()
                if (whole := prefix + path + b"/").startswith(below)
                or (item.mode == _SUBMODULE and below.startswith(whole))
            }
        absent: set[bytes] = set()
        if request.is_sparse and self._is_set(b"core.sparsecheckout") and not (request.beside and prefix):
            shutil.copy(os.path.join(self._scratch, b"revision"), os.path.join(self._scratch, b"sparse"))
            self._git(b"sparse", "sparse-checkout", "reapply", in_scratch=True)
            absent = {path for path, item in self._list(b"sparse").items() if item.tag == b"S"}
            if request.beside:
                options = "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"
                absent -= set(_split(self._repository.git("diff-tree", *options, request.beside, tree)))
        if request.as_git_compares:
            absent |= {path for path, item in self._users_index.items() if item.tag in b"Ss"}
            absent = {path for path in absent if prefix + path not in request.present}
        return {
            path: item
            for path, item in listed.items()
            if path not in absent or (item.mode == _SUBMODULE and _has_repository(self._on_disk(path)))
        }

    @cached_property
    def _users_index(self) -> dict[bytes, _Listed]:
        """Of a copy, so that a `git add` cannot come between two questions about it."""
        index = (
            self._repository.locating_variables.get("GIT_INDEX_FILE") or self._repository.git_dir + b"/index"
        )
        copy = os.path.join(self._scratch, b"user")
        with suppress(FileNotFoundError), open(index, "rb") as source:
            with open(copy, "wb") as target:
                shutil.copyfileobj(source, target)
            # Git distrusts the entries that are no older than the index.
            written = os.fstat(source.fileno()).st_mtime_ns
            os.utime(copy, ns=(written, written))
        return self._list(b"user")

    def _unchanged(self, blobs: dict[bytes, _Listed]) -> dict[bytes, TreeEntry]:
        present, prefix = self._request.present, self._prefix
        same = {
            path: entry
            for path, item in blobs.items()
            if (entry := present.get(prefix + path))
            and entry.kind in BLOB_KINDS
            and self._users_index.get(path) == item
        }
        if not same:
            return same
        within = self._request.within.removeprefix(prefix) if self._request.within.startswith(prefix) else b""
        options = "--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=all"
        status = self._git(b"user", *_WHOLE_STAT, "status", *options, "--", b":(literal)" + (within or b"."))
        for line in _split(status):
            if line[1:2] != b" ":
                same.pop(line[3:], None)
        if self._request.as_git_compares:
            return same
        return self._settled(self._as_checked_out(same, blobs))

    def _as_checked_out(
        self, clean: dict[bytes, TreeEntry], blobs: dict[bytes, _Listed]
    ) -> dict[bytes, TreeEntry]:
        """That Git finds a file clean proves only what it would store of it. A filter may drop a part."""
        then, now = self._conversions(clean, in_revision=True), self._conversions(clean, in_revision=False)
        plain, kept = (_Conversion.NONE, _Conversion.LF), {}
        for (path, entry), size in zip(clean.items(), self._sizes(blobs[p] for p in clean), strict=True):
            kind = _KINDS[blobs[path].mode]
            if then[path] is now[path] is _Conversion.LFS:
                # Even a pointer stays, since the user has chosen not to download that file.
                is_right = True
            else:
                is_right = entry.size == size and then[path] in plain and now[path] in plain
            if is_right and kind is entry.kind:
                kept[path] = entry
        return kept

    def _settled(self, entries: dict[bytes, TreeEntry]) -> dict[bytes, TreeEntry]:
        """Git looked later than the scan. The two saw the same file only if it has not changed since."""

        def has_changed(path: bytes) -> bool:
            try:
                return stats.may_be_after(os.lstat(top + path).st_ctime_ns, self._request.scanned_ns)
            except OSError:
                return True

        top = self._on_disk(b"")
        moved = set(filter(has_changed, _folders_of(entries)))
        return {
            path: entry
            for path, entry in entries.items()
            if not (has_changed(path) or (moved and paths.is_within(path, moved)))
        }

    def _conversions(self, these: Collection[bytes], *, in_revision: bool) -> dict[bytes, _Conversion]:
        ask = "check-attr", "-z", "--stdin", "--all"
        if in_revision:
            options = "-c", "core.sparseCheckout=false", *ask, "--cached"
            answer = self._git(b"revision", *options, input=_joined(these), in_scratch=True)
        else:
            answer = self._git(b"user", *ask, input=_joined(these))
        fields = iter(_split(answer))
        attributes: dict[bytes, dict[bytes, bytes]] = {}
        for path, name, value in zip(fields, fields, fields, strict=True):
            attributes.setdefault(path, {})[name] = value
        usual = dict.fromkeys(these, self._conversion({}))
        return usual | {path: self._conversion(found) for path, found in attributes.items()}

    def _conversion(self, attributes: dict[bytes, bytes]) -> _Conversion:
        driver = attributes.get(b"filter", b"unset")
        if attributes.get(b"ident") == b"set" or b"working-tree-encoding" in attributes:
            return _Conversion.OTHER
        if driver != b"unset":
            return _Conversion.LFS if driver == b"lfs" else _Conversion.OTHER
        text, eol = attributes.get(b"text", attributes.get(b"crlf")), attributes.get(b"eol")
        if text == b"unset" or not (text or eol or self._is_set(b"core.autocrlf")):
            return _Conversion.NONE
        if eol not in (b"lf", b"crlf"):
            if text == b"input" or self._settings.get(b"core.autocrlf", b"").lower() == b"input":
                return _Conversion.LF
            eol = b"crlf" if self._is_set(b"core.autocrlf") else self._settings.get(b"core.eol", b"").lower()
        return _Conversion.CRLF if eol == b"crlf" else _Conversion.LF

    def _sizes(self, blobs: Iterable[_Listed]) -> list[int | None]:
        ids = b"".join(item.id + b"\n" for item in blobs)
        lines = self._repository.git("cat-file", "--buffer", "--batch-check=%(objectsize)", input=ids)
        return [int(line) if line.isdigit() else None for line in lines.splitlines()]

    def _fetch(self, tree: bytes, ids: list[bytes]) -> None:
        """In a partial clone, `checkout-index` would fetch blobs one by one. `pack-objects` gets them all."""
        if ids and any(key.startswith((b"remote.", b"extensions.")) for key in self._settings):
            listed = self._repository.git("rev-list", "--objects", "--no-walk", "--missing=print", tree)
            if missing := {line[1:] for line in listed.split(b"\n") if line.startswith(b"?")} & set(ids):
                options = "--quiet", "--window=0", "--compression=0", "--stdout"
                with open(os.devnull, "wb") as nowhere:
                    lines = b"\n".join(missing) + b"\n"
                    self._repository.git("pack-objects", *options, input=lines, output=nowhere)

    def _write(self, blobs: Collection[bytes]) -> None:
        # Git reads no attributes from the index for a folder outside a sparse checkout.
        options = "-c", "core.sparseCheckout=false", "checkout-index", "--force", "-z", "--stdin"
        self._git(b"revision", *options, input=_joined(blobs), in_scratch=True)

    def _take_over_line_endings(self, written: dict[bytes, _Listed]) -> None:
        """Or an edit to one line would show as a change to all, in a file that Git did not check out."""
        small = [
            path
            for path in written
            if (entry := self._request.present.get(self._prefix + path))
            and entry.kind in REGULAR_KINDS
            and entry.size <= LARGEST_UNCHUNKED
            and _KINDS[written[path].mode] in REGULAR_KINDS
        ]
        conversions = self._conversions(small, in_revision=True) if small else {}
        texts = [path for path in small if conversions[path] in (_Conversion.LF, _Conversion.CRLF)]
        for path, size in zip(texts, self._sizes(written[p] for p in texts) if texts else (), strict=True):
            if size is None or size > LARGEST_UNCHUNKED:
                continue
            with suppress(FileNotFoundError), open(self._on_disk(path), "rb") as users:
                theirs = users.read(LARGEST_UNCHUNKED)
                with open(os.path.join(self._folder, path), "r+b") as file:
                    content = file.read().replace(b"\r\n", b"\n")
                    # Git converts neither a binary file nor a blob that has carriage returns itself.
                    if len(content) == size and b"\0" not in content and b"\n" in theirs:
                        is_crlf = 2 * theirs.count(b"\r\n") > theirs.count(b"\n")
                        file.seek(0)
                        file.write(content.replace(b"\n", b"\r\n") if is_crlf else content)
                        file.truncate()

    def _read(self, written: Collection[bytes], sink: BlobSink | None) -> dict[bytes, TreeEntry]:
        with open_root(self._folder) as root_fd, closing(FileReader(root_fd, sink, self._work)) as reader:
            files = FolderFiles(b"", {path: stats.pack(os.lstat(path, dir_fd=root_fd)) for path in written})
            reader.request(files, list(written))
            reader.finish()
        for file in files.failed():
            message = f"cannot read {printable(self._prefix + file.name)} as Git wrote it: {file.detail}"
            raise MachineError("git_failed", message, "check that Git can check that revision out")
        return {
            self._prefix + entry.name: structs.replace(entry, name=paths.split(entry.name)[1])
            for entry in files.entries()
        }

    def _on_disk(self, path: bytes) -> bytes:
        return os.path.join(self._repository.top, path)

    def _is_set(self, key: bytes) -> bool:
        return self._settings.get(key, b"").lower() not in _FALSE


def _commands_to_enter(repository: Repository) -> str:
    exports = [f"export {name}={shlex.quote(value)}" for name, value in repository.locating_variables.items()]
    enter = f"cd {shlex.quote(os.fsdecode(repository.top))}"
    return "; ".join(["unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE", *exports, enter])


def _folders_of(these: Iterable[bytes]) -> set[bytes]:
    nearest = {path.rpartition(b"/")[0] for path in these} - {b""}
    return nearest.union(*map(paths.parents, nearest))


def _split(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def _joined(these: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in these)
