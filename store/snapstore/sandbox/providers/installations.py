"""Which host paths a program needs in order to start: its own installation, and its interpreter's."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from snapstore.sandbox.policy.model import is_within

_CODE = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
# In a folder that is only an installation these are its data. In ~/.local they are the user's.
_DATA = ("share", "ssl", "conf")
_MANAGER_PARTS = ("bin", "shims", "libexec", "lib", "plugins", "pyenv.d", "versions", "installs", "version")
_MOST_INTERPRETERS = 4
_HEAD_BYTES = 512


def find(name: str, search_path: str, folder: str, on_host: Callable[[str], str] = str) -> str | None:
    """As execvp, for a process in `folder`."""
    candidates = [name] if "/" in name else [os.path.join(entry, name) for entry in search_path.split(":")]
    paths = (on_host(os.path.join(folder, candidate)) for candidate in candidates)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def _head(path: str, size: int) -> bytes:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(size) or b""
    return b""


def interpreter_of(program: str) -> list[str]:
    """The words of its `#!` line."""
    line = _head(program, _HEAD_BYTES).partition(b"\n")[0]
    return os.fsdecode(line[2:].replace(b"\0", b"")).split() if line.startswith(b"#!") else []


class Installations:
    """Gathers the paths to mount. A file in the workspace can add only a recognised installation."""

    def __init__(self, search_path: str, workspace: list[str], on_host: Callable[[str], str]) -> None:
        """`workspace` are the folders that hold its files. `on_host` gives the one that a path will show."""
        self._on_host = on_host
        self._search_path = search_path
        self._shared_prefixes = {os.path.realpath(os.path.expanduser(top)) for top in ("~", "~/.local", "/")}
        self._workspace = workspace
        self._seen: set[str] = set()
        self.paths: list[str] = []
        for entry in filter(os.path.isabs, search_path.split(":")):
            if os.path.isdir(entry):
                self.paths.append(entry)
                self._add_installation_of(entry)

    def find(self, name: str, folder: str) -> str | None:
        return find(name, self._search_path, folder, self._on_host)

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
        elif name == "bin" and _is_prefix(parent):
            is_shared = os.path.realpath(parent) in self._shared_prefixes
            self._add_parts(parent, _CODE if is_shared else _CODE + _DATA)
        else:
            return False
        return True

    def _add_parts(self, prefix: str, parts: tuple[str, ...]) -> None:
        if prefix in self._seen:
            return
        self._seen.add(prefix)
        real_prefix = os.path.realpath(prefix)
        # A venv may have come with a cloned project, and its links must not lead to the user's files.
        paths = (os.path.join(prefix, part) for part in parts)
        self.paths += [p for p in paths if os.path.exists(p) and is_within(os.path.realpath(p), real_prefix)]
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


def _is_prefix(folder: str) -> bool:
    if any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta", "release")):
        return True
    with suppress(OSError):
        marks = ("python", "pypy", "node_modules", "ruby", "perl", "lib")
        return any(name.startswith(marks) for name in os.listdir(os.path.join(folder, "lib")))
    return False


def _link_hops(path: str) -> Iterator[str]:
    seen = set()
    while path not in seen:
        seen.add(path)
        yield path
        if not os.path.islink(path):
            return
        path = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path)))
