"""The one check of names and paths, and the arithmetic on them. A path is bytes, relative, with `/`."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from snapstore.errors import limit_passed
from snapstore.remedies import use_option

MAX_PATH_BYTES = 4096
MAX_DEPTH = 512

_LONGEST_SHOWN = 300

# HFS+ drops these code points when it compares names: U+200C-F, U+202A-E, U+206A-F and U+FEFF.
_IGNORABLE_CODE_POINT = rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf"
_GIT_FIRST_BYTES = frozenset(b".gG\xe2\xef")


def is_git_name(name: bytes) -> bool:
    """Whether some file system would take `name` for `.git`."""
    if name[0] not in _GIT_FIRST_BYTES:
        return False
    if not name.isascii():
        name = re.sub(_IGNORABLE_CODE_POINT, b"", name)
    return name.rstrip(b". ").lower() in (b".git", b"git~1")


def git_names(names: Collection[bytes]) -> Iterable[bytes]:
    joined = b"/".join(names)
    return filter(is_git_name, names) if b"git" in joined.lower() or not joined.isascii() else ()


def is_valid_name(name: bytes) -> bool:
    if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
        return False
    return not is_git_name(name)


def are_valid_names(names: Collection[bytes]) -> bool:
    joined = b"".join(names)
    return not (
        b"/" in joined or b"\0" in joined or {b"", b".", b".."}.intersection(names) or any(git_names(names))
    )


def is_near_limits(folder: bytes) -> bool:
    """False if no name in `folder` can exceed a limit: a level takes 2 bytes or more, a name up to 1,024."""
    return len(folder) >= MAX_DEPTH


def check_path_limits(path: bytes) -> None:
    if len(path) > MAX_PATH_BYTES:
        problem = f"is longer than the limit of {MAX_PATH_BYTES:,} bytes"
    elif path.count(b"/") >= MAX_DEPTH:
        problem = f"is deeper than the limit of {MAX_DEPTH} levels"
    else:
        return
    message = f"the path {printable(path)} {problem}"
    raise limit_passed(message, "shorten it", use_option("leaves it out", exclude=...))


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def split(path: bytes) -> tuple[bytes, bytes]:
    folder, _, name = path.rpartition(b"/")
    return folder, name


def parents(path: bytes) -> Iterator[bytes]:
    """The folders above `path`, nearest first, without the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


def from_folder(folder: bytes, path: bytes) -> bytes:
    """`path` as seen from `folder`. The answer may begin with `..`."""
    return os.path.relpath(b"/" + path, b"/" + folder)


def from_root(folder: bytes, path: bytes) -> bytes:
    """The reverse of `from_folder`."""
    return os.path.normpath(b"/" + join(folder, path))[1:]


def is_within(path: bytes, folders: set[bytes] | frozenset[bytes]) -> bool:
    """Whether `path` is one of `folders` or lies below one."""
    return path in folders or b"" in folders or not folders.isdisjoint(parents(path))


def printable(path: bytes | str, longest: int = _LONGEST_SHOWN) -> str:
    """For a message: one short line of valid Unicode, with escapes for what cannot be seen or decoded."""
    text = os.fsdecode(path)
    if len(text) > longest:
        text = f"{text[: longest // 2]}...{text[-longest // 4 :]}"
    if text.isprintable():
        return text
    # `fsdecode` gives the byte E9 as U+DCE9.
    return "".join(char if char.isprintable() else ascii(char)[1:-1].replace("udc", "x") for char in text)


def printable_sentence(text: str) -> str:
    """For a whole message, whose cause must not be cut out from between its paths."""
    return printable(text, 20 * _LONGEST_SHOWN)


def listed(these: Sequence[bytes], most: int) -> str:
    """For a message: the first few paths, and how many more there are."""
    more = f" and {len(these) - most:,} more" if len(these) > most else ""
    return ", ".join(map(printable, these[:most])) + more
