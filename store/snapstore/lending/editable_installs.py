"""Finds the editable installs of the project in the Python environments that a command is likely to use."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.lending.redirect import Redirect, other_spellings
from snapstore.sandbox.providers import installations

_SITE_PACKAGES = ("lib/python*/site-packages", "lib/python*/dist-packages", "local/lib/python*/dist-packages")
_FILE_NAME = r".*\.pth|(__editable__.*|_editable_impl_.*|_.*_editable(_loader)?)\.py"
# The finders of setuptools and of Hatch's `editables`. Python asks them only after it has tried its path.
_LATE_FINDERS = ("__editable__", "_editable_impl_")
_MODULE_AND_PATH = r"""['"]([\w.]+)['"]\s*[:,]\s*\[?\s*['"](/[^'"\n]+)['"]"""


class EditableInstall(NamedTuple):
    environment: str
    file: str
    search_folders: list[str]
    """With these on PYTHONPATH, Python imports the same from the workspace. Empty if that cannot be done."""


def find(
    project: str, workspace: str, variables: Mapping[str, str], program: str | None
) -> Iterator[EditableInstall]:
    """`workspace` is its path as the command sees it."""
    folder = os.fsencode(project)
    for environment in environments(variables, program):
        if not (files := list(_files_in(environment))):
            continue
        spellings = [folder, *other_spellings(folder, [os.fsencode(environment)])]
        redirect = Redirect(spellings, os.fsencode(workspace))
        for file in files:
            lines = read_outside_file(os.fsencode(file)).splitlines()
            changed = [os.fsdecode(new) for line in lines if (new := redirect.applied(line)) != line]
            if changed:
                yield EditableInstall(environment, file, _search_folders(os.path.basename(file), changed))


def _files_in(environment: str) -> Iterator[str]:
    for pattern in _SITE_PACKAGES:
        for site in glob.glob(os.path.join(glob.escape(environment), pattern)):
            with suppress(OSError):
                names = sorted(name for name in os.listdir(site) if re.fullmatch(_FILE_NAME, name))
                yield from (os.path.join(site, name) for name in names)


def _search_folders(name: str, lines: list[str]) -> list[str]:
    if name.endswith(".pth"):
        return [line.rstrip() for line in lines] if all(map(os.path.isabs, lines)) else []
    if not name.startswith(_LATE_FINDERS):
        return []
    folders = []
    for module, path in re.findall(_MODULE_AND_PATH, "\n".join(lines)):
        place, ending = path.removesuffix(".py").removesuffix("/__init__"), "/" + module.replace(".", "/")
        if not place.endswith(ending):
            return []
        folders.append(place.removesuffix(ending))
    return folders


def environments(variables: Mapping[str, str], program: str | None) -> list[str]:
    search_path = variables.get("PATH", "")
    pythons = [installations.find(name, search_path, "/") for name in ("python", "python3")]
    # A script names its environment in its first line, wherever pipx or uv has linked it.
    interpreter = installations.interpreter_of(program)[:1] if program else []
    prefixes = [variables.get("VIRTUAL_ENV")]
    for path in filter(None, [program, *interpreter, *pythons]):
        parent, name = os.path.split(os.path.dirname(path))
        if name == "shims":
            prefixes += glob.glob(os.path.join(glob.escape(parent), "versions/*"))
        elif path in pythons or any("python" in word for word in (os.path.basename(path), *interpreter)):
            prefixes.append(parent)
        if path in pythons and not os.path.exists(os.path.join(parent, "pyvenv.cfg")):
            user_sites = glob.glob(os.path.join(glob.escape(os.path.expanduser("~")), "Library/Python/*"))
            prefixes += [os.path.expanduser("~/.local"), *user_sites]
    return list(dict.fromkeys(os.path.realpath(prefix) for prefix in prefixes if prefix))
