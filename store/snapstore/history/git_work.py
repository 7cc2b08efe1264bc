"""What a result keeps of one private Git repository. Git's ids are in hex."""

from collections.abc import Iterator

from msgspec import Struct

STASH = b"stash@{%d}"


class GitRef(Struct, frozen=True, array_like=True):
    id: bytes
    commit: bytes
    """It differs from `id` for an annotated tag."""
    subject: str
    is_aside: bool
    """It has commits of the run's that HEAD lacks, so the run's files do not hold its work."""


class GitWork(Struct, frozen=True, omit_defaults=True):
    folder: bytes = b""
    """Relative to the project."""
    start: bytes = b""
    """The user's commit that the run started from, or that a follow-up last merged."""
    head: bytes = b""
    """Empty, as `start` can be, before the first commit."""
    branch: bytes = b""
    """The full name of the ref that HEAD is on. Empty if it is detached."""
    refs: dict[bytes, GitRef] = {}
    """Those that the run made or moved, by their full names; also `stash@{N}` and a detached `HEAD`."""
    pack: bytes | None = None
    """A blob: a thin pack of all that `refs` lead to and the user's refs did not."""
    large_files: dict[bytes, bytes] = {}
    """For each Git LFS object that the pack points to, the blob with its content."""
    messages: list[str] = []
    """Of the run's own commits, oldest first."""
    has_left: bool = False
    """`start` is not in the history of `head`."""
    is_mid_merge: bool = False
    """The run began a merge, a rebase or the like, and did not finish it."""
    is_submodule: bool = False
    moved_submodules: list[bytes] = []
    """Those that `head` has at another commit than `start`, from the top of the work tree."""
    worktrees: list[bytes] = []
    """The folders of the project where the run has added one. Only the outermost repository has them."""

    @property
    def stashes(self) -> list[GitRef]:
        """Newest first."""
        return [ref for name, ref in self.refs.items() if name.startswith(b"stash@")]

    def blobs(self) -> Iterator[bytes]:
        yield from filter(None, (self.pack, *self.large_files.values()))


class BranchMove(Struct, frozen=True):
    """What a delivery did to a branch in one of the user's repositories."""

    folder: bytes
    name: bytes
    old: bytes
    """Empty for a new branch."""
    new: bytes
    source: bytes
    """The run's commit that was delivered."""
    below: bytes
    """That commit as the branch has it."""
    own: bytes
    """That, or a last commit on top of it. `new` differs if others' commits on the branch were merged."""


def short_name(ref: bytes) -> bytes:
    """As Git takes it: `fix`, `tags/v1` or `stash@{0}`."""
    return ref.removeprefix(b"refs/heads/" if ref.startswith(b"refs/heads/") else b"refs/")
