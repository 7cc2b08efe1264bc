"""Finds the monorepo around a package: a workspace of npm, Yarn, pnpm, Cargo, uv, Go or Maven."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from msgspec import json

from snapstore.errors import InputError
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.objects import paths


def root_of(package: bytes) -> bytes | None:
    """The outermost folder that lists the canonical path `package` as a member, in the same Git work tree.

    The home folder and those above it hold much else, and so are never one.
    """
    home, found = os.path.realpath(os.path.expanduser(b"~")), None
    kinds = [kind for kind in _KINDS if os.path.exists(os.path.join(package, kind[0]))]
    below = package
    for folder in paths.parents(package) if kinds else ():
        if repositories.is_work_tree(below) or os.path.commonpath([folder, home]) == folder:
            break
        member = os.fsdecode(package[len(folder) + 1 :])
        for _, name, lists in kinds:
            # A file that its own tool could not read lists nothing.
            with suppress(InputError, ValueError, LookupError, TypeError, AttributeError):
                text = read_outside_file(folder, name).decode("utf-8-sig", "replace")
                found = folder if text and lists(text, member) else found
        below = folder
    return found


def around(folder: bytes, package: bytes) -> bytes:
    """The monorepo's root, or its copy, if the package or its copy is at `folder`."""
    return folder.removesuffix(b"/" + package) if package else folder


def _npm(text: str, member: str) -> bool:
    listed = json.decode(text)["workspaces"]
    return _is_listed(member, listed["packages"] if isinstance(listed, dict) else listed)


def _pnpm(text: str, member: str) -> bool:
    text = re.sub(r"(?m)(^|\s)#.*", "", text)
    value = re.findall(r"""(?ms)^["']?packages["']?\s*:(.*?)(?=^[\w"']|\Z)""", text)[0]
    return _is_listed(member, map("".join, re.findall(r""""(.*?)"|'(.*?)'|([^\s\[\],-][^\s\],]*)""", value)))


def _cargo(text: str, member: str) -> bool:
    """A dependency by path is a member without being listed, and Cargo refuses any other package there."""
    workspace = _toml(text)["workspace"]
    is_excluded = _is_listed(member, (f"{path}/**" for path in workspace.get("exclude", ())))
    return not is_excluded or _is_listed(member, workspace.get("members", ()))


def _uv(text: str, member: str) -> bool:
    workspace = _toml(text)["tool"]["uv"]["workspace"]
    return _is_listed(member, workspace["members"]) and not _is_listed(member, workspace.get("exclude", ()))


def _go(text: str, member: str) -> bool:
    uses = " ".join(re.findall(r"(?m)^\s*use\s*(\([^)]*|.*)", re.sub(r"//.*", "", text)))
    return _is_listed(member, map("".join, re.findall(r'"(.*?)"|([^\s(]+)', uses)))


def _maven(text: str, member: str) -> bool:
    """A module may have modules of its own."""
    modules = re.findall(r"<(?:module|subproject)>\s*(.*?)\s*<", re.sub(r"(?s)<!--.*?-->", "", text))
    return _is_listed(member, (f"{path.removesuffix('/pom.xml')}/**" for path in modules))


# A package's own file, the file of the root, and whether the text of that lists a member.
_KINDS: list[tuple[bytes, bytes, Callable[[str, str], bool]]] = [
    (b"package.json", b"package.json", _npm),
    (b"package.json", b"pnpm-workspace.yaml", _pnpm),
    (b"Cargo.toml", b"Cargo.toml", _cargo),
    (b"pyproject.toml", b"pyproject.toml", _uv),
    (b"go.mod", b"go.work", _go),
    (b"pom.xml", b"pom.xml", _maven),
]


def _toml(text: str) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(text)


def _is_listed(member: str, patterns: Iterable[str]) -> bool:
    """A later pattern that begins with `!` takes it out again."""
    is_listed = False
    for pattern in patterns:
        for choice in _expanded(pattern.removeprefix("!")):
            if _matches(member.split("/"), os.path.normpath(choice).split("/")):
                is_listed = not pattern.startswith("!")
    return is_listed


def _expanded(pattern: str) -> list[str]:
    """`{apps,libs}/*` stands for two patterns."""
    if not (braces := re.fullmatch(r"(.*?)\{([^{}]*)\}(.*)", pattern)):
        return [pattern]
    return [each for word in braces[2].split(",") for each in _expanded(braces[1] + word + braces[3])]


def _matches(names: list[str], globs: list[str]) -> bool:
    if globs[:1] == ["**"]:
        return any(_matches(names[start:], globs[1:]) for start in range(len(names) + 1))
    if not (names and globs):
        return not (names or globs)
    return fnmatchcase(names[0], globs[0]) and _matches(names[1:], globs[1:])
