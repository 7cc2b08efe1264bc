"""The only writes to the user's repositories: new objects, and the move of one branch."""

import os

from snapstore.errors import InputError
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.git.command import git
from snapstore.git.private_files import is_ref_name
from snapstore.git.scratch import Scratch
from snapstore.git.source import Repository
from snapstore.objects.paths import printable

_HEADS = b"refs/heads/"


def checked_name(name: str) -> bytes:
    encoded = os.fsencode(name).removeprefix(_HEADS)
    if not is_ref_name(_HEADS + encoded) or encoded.startswith(b"-") or encoded in (b"HEAD", b"@"):
        message = f"'{printable(encoded[:100])}' is not a valid name for a Git branch"
        raise InputError("bad_name", message, "use letters, digits, `-` and `/`, as in fix/login")
    return encoded


def tip(source: Repository, name: bytes) -> bytes:
    return source.refs.get(_HEADS + name, b"")


def obstacle(source: Repository, name: bytes) -> str | None:
    """Why the branch cannot be made or moved, whatever its commit."""
    ref, shown = _HEADS + name, printable(name)
    for other in source.refs:
        if other.startswith(ref + b"/") or ref.startswith(other + b"/"):
            return f"Git cannot have the branch {shown} beside {printable(other.removeprefix(_HEADS))}"
    if b" " in tip(source, name):
        return f"the branch {shown} is another name for a ref"
    place = source.top if source.work.branch == ref else b""
    if not place and tip(source, name):
        place = git(source.top, "for-each-ref", "--format=%(worktreepath)", ref).rstrip(b"\n")
    if not place and ref in _being_rebased(source.common_dir):
        return f"the branch {shown} is in the middle of a rebase"
    return f"the branch {shown} is checked out in {printable(place)}" if place else None


def _being_rebased(common_dir: bytes) -> set[bytes]:
    """HEAD is detached meanwhile, and the rebase cannot finish if its branch has moved."""
    linked = os.path.join(common_dir, b"worktrees")
    names = os.listdir(linked) if os.path.isdir(linked) else []
    return {
        read_outside_file(git_dir, state + b"/head-name").strip()
        for git_dir in (common_dir, *(os.path.join(linked, name) for name in names))
        for state in (b"rebase-merge", b"rebase-apply")
    }


def add_objects(source: Repository, scratch: Scratch, commit: bytes) -> None:
    """Git checks them on their way in."""
    with scratch.pack_of([commit], source.tips, thin=False) as pack:
        has_objects = any(os.pread(pack.fileno(), 4, 8))
        if has_objects:
            git(source.top, "index-pack", scratch.pack_check, "--stdin", input=pack)


def move(source: Repository, name: bytes, old: bytes, new: bytes, why: str) -> None:
    """An empty id stands for no branch. Git refuses unless the branch is still at `old`."""
    change = [b"--create-reflog", _HEADS + name, new] if new else [b"-d", _HEADS + name]
    git(source.top, "update-ref", "--no-deref", "-m", why, *change, old)
