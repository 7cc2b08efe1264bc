"""Which host paths a program needs in order to start: its own installation, and its interpreter's."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import filterfalse

from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.toolchains.settings import may_hold_secret
from snapstore.sandbox.toolchains.table import LAYOUTS

_CODE = "bin lib lib64 libexec include pyvenv.cfg"
# In a folder that is only an installation these are its data. In ~/.local they are the user's.
_DATA = "share ssl"
_MANAGER_PARTS = "bin shims libexec lib plugins versions installs version"
# A launcher that comes with its own runtime needs the rest of its folder.
_OWN_RUNTIMES = ("node", "_internal/base_library.zip")
_PACKAGED = ("/usr/bin", "/usr/sbin", "/nix/store", "/gnu/store")
_MOST_INTERPRETERS = 4
_MOST_LINKS = 40
_MANY_LINKS = 16
_HEAD_BYTES = 512


def find(name: str, search_path: str, folder: str, on_host: Callable[[str], str] = str) -> str | None:
    """As execvp, for a process in `folder`."""
    candidates = [name] if "/" in name else [os.path.join(entry, name) for entry in search_path.split(":")]
    paths = (on_host(os.path.join(folder, candidate)) for candidate in candidates)
    return next(filter(_is_program, paths), None)


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _head(path: str, size: int) -> bytes:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(size) or b""
    return b""


def interpreter_of(program: str) -> list[str]:
    """The words of its `#!` line."""
    line = _head(program, _HEAD_BYTES).partition(b"\n")[0]
    return os.fsdecode(line[2:].replace(b"\0", b"")).split() if line.startswith(b"#!") else []


def parts_of(prefix: str, patterns: str) -> list[str]:
    """A venv may have come with a cloned project, and its links must not lead to the user's files."""
    real_prefix = os.path.realpath(prefix)
    found = (name for pattern in patterns.split() for name in glob.glob(pattern, root_dir=prefix))
    paths = (os.path.normpath(os.path.join(prefix, name)) for name in found)
    return [path for path in paths if os.path.exists(path) and is_within(os.path.realpath(path), real_prefix)]


def resolved(path: str) -> tuple[str, dict[str, str]]:
    """As realpath, and the text of each link on the way."""
    real, pending, links, followed = "/", path.split("/")[::-1], {}, 0
    while pending:
        step = os.path.normpath(os.path.join(real, pending.pop()))
        if followed < _MOST_LINKS and os.path.islink(step):
            text = links[step] = os.readlink(step)
            real = "/" if os.path.isabs(text) else real
            pending += text.split("/")[::-1]
            followed += 1
        else:
            real = step
    return real, links


def may_be_planted(path: str, exposed: Iterable[str]) -> bool:
    """Whether it leads through a link in one of these folders, which a clone or a run may have filled."""
    folders = [each for each in exposed if not is_within(os.path.realpath(os.path.expanduser("~")), each)]
    return any(is_within(link, *folders) for link in resolved(path)[1])


class Installations:
    """Gathers the paths to mount. A file in the workspace can add only a recognised installation."""

    def __init__(
        self, search_path: str, project: str, workspace: list[str], on_host: Callable[[str], str]
    ) -> None:
        """`workspace` are the folders that hold its files. `on_host` gives the one that a path will show."""
        self._on_host = on_host
        self._search_path = search_path
        self._shared_prefixes = {os.path.realpath(os.path.expanduser(top)) for top in ("~", "~/.local", "/")}
        self._project, self._workspace = project, workspace
        self._seen: set[str] = set()
        self.paths: list[str] = []
        for entry in filter(os.path.isabs, search_path.split(":")):
            if os.path.isdir(entry):
                if is_trusted := not may_be_planted(entry, [project, *workspace]):
                    self.paths.append(entry)
                self._add_installation_of(entry, is_trusted=is_trusted)

    def find(self, name: str, folder: str) -> str | None:
        return find(name, self._search_path, folder, self._on_host)

    def add_linked_programs(self) -> None:
        """What the links on the PATH lead to, as those of pipx do. Without it, another program might run."""
        real_path = cache(os.path.realpath)
        for entry in dict.fromkeys(filter(os.path.isabs, self._search_path.split(":"))):
            real = os.path.realpath(entry)
            if is_within(real, *_PACKAGED, self._project, *self._workspace) or entry not in self.paths:
                continue
            targets = _link_targets(real)
            # A mount for each of hundreds of programs would take seconds.
            for folder, count in Counter(map(os.path.dirname, targets.values())).items():
                if count >= _MANY_LINKS and self._is_outside_project(folder) and _has_only_programs(folder):
                    self.paths.append(folder)
                    self._add_installation_of(folder)
            shown = tuple(os.path.join(real_path(path), "") for path in set(self.paths))
            for link, target in targets.items():
                is_shown = target.startswith(shown) and not os.path.islink(target)
                if not is_shown and _is_program(link) and self._is_outside_project(link):
                    self.add_program(link, "/")

    def _is_outside_project(self, path: str) -> bool:
        real, links = resolved(path)
        return not any(is_within(step, self._project) for step in (real, *links))

    def add_program(self, program: str, folder: str) -> None:
        is_trusted = True
        for _ in range(_MOST_INTERPRETERS):
            is_trusted = self._add_file(program, is_trusted)
            words = interpreter_of(program)
            if words and os.path.basename(words[0]) == "env":
                words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
            if not words or (found := self.find(words[0], folder)) is None:
                return
            program = found

    def _add_file(self, path: str, is_trusted: bool) -> bool:
        """Returns whether what the file leads to is still the user's choice, rather than the workspace's."""
        for hop in _link_hops(path):
            real = os.path.realpath(os.path.dirname(hop))
            if is_within(real, *self._workspace) or is_within(self._on_host(real), *self._workspace):
                is_trusted = False
            elif not self._add_installation_of(os.path.dirname(hop), is_trusted=is_trusted) and is_trusted:
                self.paths.append(hop)
        return is_trusted

    def _add_installation_of(self, folder: str, *, is_trusted: bool = True) -> bool:
        """`folder` holds programs. Returns whether it is part of an installation."""
        parent, name = os.path.split(os.path.normpath(folder))
        if is_trusted and (packages := re.match(r".*?/node_modules(?=/|$)", os.path.normpath(folder))):
            self.paths.append(packages[0])
        elif name == "shims" and any(os.path.isdir(f"{parent}/{part}") for part in ("versions", "installs")):
            self._add_parts(parent, _MANAGER_PARTS)
        elif name in ("bin", "condabin"):
            return self.add_prefix(parent)
        elif is_trusted and self._has_own_runtime(folder):
            self.paths.append(folder)
        else:
            return False
        return True

    def _has_own_runtime(self, folder: str) -> bool:
        is_shared = os.path.realpath(folder) in self._shared_prefixes or os.path.lexists(f"{folder}/.git")
        return not is_shared and any(os.path.isfile(os.path.join(folder, name)) for name in _OWN_RUNTIMES)

    def add_prefix(self, prefix: str) -> bool:
        """Returns whether it is an installation."""
        if prefix in self._seen:
            return True
        if os.path.realpath(prefix) in self._shared_prefixes:
            parts = _CODE if _is_prefix(prefix) else ""
        elif layout := next((each for each in LAYOUTS if _has_all(prefix, each.marks)), None):
            parts = layout.parts
            self.paths += filterfalse(may_hold_secret, parts_of(prefix, layout.settings))
        elif parts := f"{_CODE} {_DATA}" if _is_prefix(prefix) else "":
            harmless = list(filterfalse(may_hold_secret, files := parts_of(prefix, "conf/*")))
            self.paths += parts_of(prefix, "conf") if harmless == files else harmless
        if parts:
            self._add_parts(prefix, parts)
        return bool(parts)

    def _add_parts(self, prefix: str, parts: str) -> None:
        if prefix in self._seen:
            return
        self._seen.add(prefix)
        # `conda env config vars` keeps its values there, and people use it for passwords.
        self.paths += (path for path in parts_of(prefix, parts) if not _has_conda_variables(path))
        self.add_environment(prefix)

    def add_environment(self, venv: str) -> None:
        """The Python that it was made from, if it is a virtualenv."""
        if not os.path.exists(os.path.join(venv, "pyvenv.cfg")):
            return
        # Marked as seen, so that none of the virtualenv itself is taken.
        self._seen.add(venv)
        self._add_file(os.path.join(venv, "bin", "python"), is_trusted=False)
        settings = _head(os.path.join(venv, "pyvenv.cfg"), 8 * _HEAD_BYTES)
        if base := re.search(rb"(?m)^home\s*=\s*(/[^\0\r\n]*)", settings):
            self._add_installation_of(os.fsdecode(base[1].strip()), is_trusted=False)


def _link_targets(folder: str) -> dict[str, str]:
    targets = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for link in (entry.path for entry in entries if entry.is_symlink()):
            targets[link] = os.path.normpath(os.path.join(folder, os.readlink(link)))
    return targets


def _has_only_programs(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return all(
            each.is_symlink() or each.name.startswith("README") or _is_program(each.path) for each in entries
        )
    return False


def _has_all(folder: str, patterns: str) -> bool:
    return all(glob.glob(pattern, root_dir=folder) for pattern in patterns.split())


def _is_prefix(folder: str) -> bool:
    if os.path.exists(os.path.join(folder, "pyvenv.cfg")):
        return True
    with suppress(OSError):
        marks = ("python", "pypy", "node_modules", "ruby", "perl", "lib")
        names = os.listdir(os.path.join(folder, "lib"))
        return any(name.startswith(marks) or name.endswith(".jar") for name in names)
    return False


def _has_conda_variables(part: str) -> bool:
    return part.endswith("/conda-meta") and b'": "' in _head(f"{part}/state", _HEAD_BYTES)


def _link_hops(path: str) -> Iterator[str]:
    seen = set()
    while path not in seen:
        seen.add(path)
        yield path
        if not os.path.islink(path):
            return
        path = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path)))
