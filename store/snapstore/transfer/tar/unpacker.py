"""Puts the members of a tar stream into a builder, storing their content or only hashing it."""

from collections.abc import Iterable
from itertools import compress

from msgspec.structs import replace

from snapstore.compare.skipped import SkipReason
from snapstore.errors import limit_passed
from snapstore.folder import permissions
from snapstore.folder.ignore.rule_files import MAX_RULE_FILE_BYTES
from snapstore.folder.scan.file_reader import hash_stream
from snapstore.objects import paths
from snapstore.objects.ids import blob_id, blob_ids
from snapstore.objects.ingest import LARGEST_UNCHUNKED, Ingest
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.transfer.ignore_filter import IGNORE_FILES
from snapstore.transfer.tar.member import Files, Member, bad_tar
from snapstore.transfer.tree_builder import Folder, InTheWayError, Node, TreeBuilder
from snapstore.work import Work

# Both are held in memory, and a small archive can expand to gigabytes of them.
MAX_IGNORE_BYTES = 2 * MAX_RULE_FILE_BYTES
MAX_IMPLIED_FOLDERS = 100_000
IMPLIED_FOLDERS_PER_MEMBER = 10


def git_part(path: bytes) -> bytes | None:
    """The path up to its first spelling of `.git`."""
    if path.isascii() and b"git" not in path.lower():
        return None
    parts = path.split(b"/")
    depth = next((depth for depth, part in enumerate(parts, 1) if paths.is_git_name(part)), None)
    return None if depth is None else b"/".join(parts[:depth])


class Unpacker:
    def __init__(
        self, builder: TreeBuilder, ingest: Ingest | None, work: Work, *, needs_rules: bool = True
    ) -> None:
        self._needs_rules = needs_rules
        self._ignore_bytes = 0
        self._builder = builder
        self._ingest = ingest
        self._work = work
        self.ignore_texts: dict[bytes, bytes] = {}
        """By id. They are needed before the ingest has committed them."""
        self.private: dict[bytes, int] = {}
        self.read_files = 0

    def unpack(self, batches: Iterable[Member | Files], name: str) -> None:
        count = 0
        for batch in batches:
            try:
                if isinstance(batch, Files):
                    self._take_files(batch, name)
                else:
                    self._take(batch, name)
            except InTheWayError as error:
                problem = f"names a path below {paths.printable(error.path)}, which is a link or a file"
                raise bad_tar(name, problem) from None
            # Only the first member of a batch can imply a folder.
            if self._builder.implied_folders > MAX_IMPLIED_FOLDERS + IMPLIED_FOLDERS_PER_MEMBER * (count + 1):
                limit = f"{MAX_IMPLIED_FOLDERS:,} plus {IMPLIED_FOLDERS_PER_MEMBER} for each member"
                message = f"the paths in {name} pass through more unlisted folders than the limit of {limit}"
                raise limit_passed(message, "make the archive with an entry for each folder, as `tar` does")
            taken = len(batch.names) if isinstance(batch, Files) else 1
            count += taken
            self._work.advance(files=taken)

    def _take_files(self, files: Files, archive: str) -> None:
        has_rules = self._needs_rules and any(name in files.names for name in IGNORE_FILES)
        if has_rules or git_part(paths.join(files.folder, b"/".join(files.names))):
            for member in files.members():
                self._take(member, archive)
            return
        self._put_files(files)
        if any(map(permissions.is_private, set(files.modes))):
            for path, mode in zip(files.paths, files.modes, strict=True):
                self._note_mode(path, mode, is_folder=False)

    def _put_files(self, files: Files) -> None:
        ids, sizes = blob_ids(files.contents), list(map(len, files.contents))
        if self._ingest and (missing := self._ingest.lacking(ids)):
            is_new = list(map(missing.__contains__, ids))
            new = zip(compress(ids, is_new), map(bytes, compress(files.contents, is_new)), strict=True)
            self._ingest.add_identified(list(new), list(compress(files.paths, is_new)))
        entries = map(TreeEntry, files.names, files.kinds, ids, sizes)
        self._builder.put_files(files.folder, dict(zip(files.names, entries, strict=True)))
        self.read_files += len(ids)
        self._work.advance(size=sum(sizes))

    def _take(self, member: Member, archive: str) -> None:
        if git_path := git_part(member.path):
            self._builder.put(git_path, SkipReason.GIT)
            return
        self._builder.put(member.path, self._node(member, archive))
        if member.kind is not None:
            self._note_mode(member.path, member.mode, is_folder=member.kind is Kind.DIRECTORY)

    def _note_mode(self, path: bytes, mode: int, *, is_folder: bool) -> None:
        # Some programs leave a member's mode at 0, which is not meant as a restriction.
        self.private |= permissions.notes_for_path(path, mode or 0o777, is_folder=is_folder)

    def _node(self, member: Member, archive: str) -> Node:
        name = paths.split(member.path)[1]
        if member.kind is None or member.kind is Kind.DIRECTORY:
            return Folder() if member.kind else SkipReason.SPECIAL
        if member.same_as is None:
            self.read_files += 1
            return TreeEntry(name, member.kind, self._content(member, name, archive), member.size)
        earlier = self._builder.get(member.same_as)
        if earlier is SkipReason.SPECIAL:
            return earlier
        if not isinstance(earlier, TreeEntry) or earlier.kind not in BLOB_KINDS:
            link = paths.printable(member.path)
            raise bad_tar(archive, f"has the hard link {link} to a file that it lacks, or has only in .git")
        return replace(earlier, name=name)

    def _content(self, member: Member, name: bytes, archive: str) -> bytes:
        def read(most: int) -> bytes:
            piece = member.read(most)
            self._work.advance(size=len(piece))
            return piece

        is_ignore_file = self._needs_rules and name in IGNORE_FILES and member.size <= MAX_RULE_FILE_BYTES
        self._ignore_bytes += member.size if is_ignore_file else 0
        if self._ignore_bytes > MAX_IGNORE_BYTES:
            message = f"the ignore files in {archive} pass the limit of {MAX_IGNORE_BYTES >> 20} MiB in all"
            raise limit_passed(message, "shorten them, or leave them out")
        if member.size <= LARGEST_UNCHUNKED or is_ignore_file:
            content = read(member.size)
            id = self._ingest.add_blob(content, member.path) if self._ingest else blob_id(content)
            if is_ignore_file:
                self.ignore_texts[id] = content
            return id
        return self._ingest.add_stream(read, member.path) if self._ingest else hash_stream(read)
