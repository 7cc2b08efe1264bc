"""Turns what a command did in a private repository into a `GitWork`, and stores its objects."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from snapstore.git import large_files, private_files, scratch
from snapstore.git.private_files import BadRepository
from snapstore.git.scratch import SUBMODULE_MODE, Scratch, revisions
from snapstore.git.source import Repository
from snapstore.history.git_work import GitRef, GitWork
from snapstore.objects.ingest import Ingest
from snapstore.objects.paths import printable

MOST_REFS = 10_000

# A fetch or Git itself can make these again.
_NOT_WORK = (b"refs/remotes/", b"refs/prefetch/", b"refs/bisect/", b"refs/rewritten/", b"refs/stash")
_MOST_MESSAGES, _LONGEST_MESSAGE, _LONGEST_SUBJECT = 1000, 8192, 200


class Given(Struct, frozen=True):
    """What a private repository started with. It is kept where no command can write."""

    start: bytes
    known: list[bytes]
    """Commits and tags whose history the user's repository has."""
    refs: dict[bytes, bytes] | None = None
    """Those that are not the run's own. None in a sandbox that 0.2 made."""
    unfinished: dict[bytes, bytes] = {}
    is_submodule: bool = False

    def changed(self, refs: dict[bytes, bytes]) -> dict[bytes, bytes]:
        known = set(self.known) if self.refs is None else ()
        return {
            name: id for name, id in refs.items() if (self.refs or {}).get(name) != id and id not in known
        }


def known_ids(source: Repository) -> list[bytes]:
    """A delivered branch does not count, since the user may delete it again."""
    return sorted((source.tips - source.delivered | {source.work.start}) - {b""})


def capture(git_fd: int, borrowed_from: bytes, given: Given, earlier: GitWork, ingest: Ingest) -> GitWork:
    """It needs Git only if a ref has moved since `earlier`. Raises BadRepository, GitError or OSError."""
    found = private_files.read_refs(git_fd)
    refs = {
        n: id for n, id in given.changed(found.refs).items() if b" " not in id and not n.startswith(_NOT_WORK)
    }
    refs |= {n: id for n, id in private_files.detached_worktrees(git_fd).items() if id not in given.known}
    refs |= found.stashes | ({b"HEAD": found.head} if not found.branch and found.head != given.start else {})
    if len(refs) > MOST_REFS:
        raise BadRepository(f"the run has made more than {MOST_REFS:,} branches, tags and stashes")
    is_mid_merge = not found.unfinished.items() <= given.unfinished.items()
    plain = GitWork(earlier.folder, given.start, found.head, found.branch, is_submodule=given.is_submodule)
    plain = replace(plain, is_mid_merge=is_mid_merge)
    if not refs and found.head == given.start:
        return plain
    earlier_refs = {name: ref.id for name, ref in earlier.refs.items()}
    if (refs, found.head, given.start) == (earlier_refs, earlier.head, earlier.start):
        return replace(earlier, branch=found.branch, is_mid_merge=is_mid_merge)
    with scratch.borrowing(borrowed_from) as unchecked, scratch.borrowing(borrowed_from) as checked:
        private_files.copy_objects(git_fd, unchecked.git_dir)
        work = packed(unchecked, checked, plain, refs, given.known, ingest)
        return replace(work, large_files=_large_files(git_fd, checked, earlier, ingest))


def packed(
    having: Scratch,
    empty: Scratch,
    work: GitWork,
    refs: dict[bytes, bytes],
    known: Collection[bytes],
    ingest: Ingest,
) -> GitWork:
    """Stores the objects of `refs`, once `empty` has shown that the pack is sound and enough."""
    known, wanted = list(empty.look_up(known)), dict.fromkeys(filter(None, [work.head, *refs.values()]))
    with having.pack_of(wanted, known, thin=True) as pack:
        empty.add_pack(pack)
        pack.seek(0)
        work = replace(work, pack=ingest.add_stream(pack.read))
    if len(empty.look_up(wanted)) < len(wanted):
        raise BadRepository("an object does not have the content that its id stands for")
    peeled = empty.look_up(id + b"^{commit}" for id in wanted)
    commits = {name.removesuffix(b"^{commit}"): found[0] for name, found in peeled.items()}
    for name, id in (*refs.items(), (b"HEAD", work.head)):
        if id and commits.get(id) != id and not name.startswith(b"refs/tags/"):
            raise BadRepository(f"{printable(name[:100])} names no commit")
    of_head = set(empty.git("rev-list", "--stdin", input=revisions(filter(None, [work.head]), known)).split())
    own = set(empty.git("rev-list", "--stdin", input=revisions(commits.values(), known)).split())
    subjects = _described(empty, f"%<({_LONGEST_SUBJECT},trunc)%s", revisions(commits.values()), "--no-walk")
    described = {}
    for name, id in refs.items():
        commit = commits.get(id, id)
        described[name] = GitRef(
            id, commit, subjects.get(commit, ""), commit in own and commit not in of_head
        )
    branches = (id for name, id in refs.items() if name.startswith(b"refs/heads/"))
    listed = revisions(filter(None, [work.head, *branches]), known)
    messages = _described(empty, "%B", listed, "--topo-order", "--reverse", f"--max-count={_MOST_MESSAGES}")
    has_left = not empty.is_ancestor(work.start, work.head)
    changes = empty.changes(work.start, work.head).items()
    moved = [path for path, sides in changes if any(side and side.mode == SUBMODULE_MODE for side in sides)]
    return replace(
        work, refs=described, messages=[*messages.values()], has_left=has_left, moved_submodules=moved
    )


def _described(repository: Scratch, format: str, listed: bytes, *options: str) -> dict[bytes, str]:
    if not listed or listed.startswith(b"^"):
        return {}
    printed = repository.git("log", "--stdin", "-z", f"--format=%H {format}", *options, "--", input=listed)
    pairs = (each.partition(b" ") for each in printed.split(b"\0")[:-1])
    return {id: text[:_LONGEST_MESSAGE].decode(errors="replace").rstrip() for id, _, text in pairs}


def _large_files(git_fd: int, checked: Scratch, earlier: GitWork, ingest: Ingest) -> dict[bytes, bytes]:
    """Those that the pack in `checked` points to. One that the run never had came from a server."""
    stored, packs = dict(earlier.large_files), checked.git_dir + b"/objects/pack"
    if "lfs" not in os.listdir(git_fd):
        return stored
    for name in (name for name in os.listdir(packs) if name.endswith(b".idx")):
        with open(os.path.join(packs, name), "rb") as index:
            ids = [line.split()[1] for line in checked.git("show-index", input=index).splitlines()]
        texts = checked.texts(ids, large_files.LONGEST_POINTER).values()
        for id in {large_files.pointed_to(text or b"") or b"" for text in texts} - {b"", *stored}:
            path = b"lfs/objects/" + large_files.path_of(id)
            with suppress(FileNotFoundError), private_files.opened(git_fd, path) as file:
                if large_files.id_of(iter(partial(file.read, 1 << 20), b"")) != id:
                    raise BadRepository(f"the Git LFS object {id[:12].decode()} is damaged")
                file.seek(0)
                stored[id] = ingest.add_stream(file.read)
    return stored
