"""Finds the ecosystems that a project uses, and the environments that their tools keep for it."""

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from snapstore.folder import dependencies
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import folders_above, is_within
from snapstore.sandbox.toolchains import settings
from snapstore.sandbox.toolchains.table import ECOSYSTEMS

# A whole walk would slow every run of a large project.
_MOST_NAMES_READ = 10_000


def manifest_folders(project: str, start: str) -> dict[str, list[str]]:
    """Each ecosystem's folders, among `start`, those above it and the top levels of the project."""
    owners = list(ECOSYSTEMS)
    choices = ("|".join(map(fnmatch.translate, ECOSYSTEMS[name].manifests.split())) for name in owners)
    manifest = re.compile("|".join(f"({choice or '(?!)'})" for choice in choices))
    found, read, home = defaultdict(list), 0, os.path.realpath(loading.home())
    above = (folder for folder in folders_above(start) if not is_within(home, folder))
    pending = list(dict.fromkeys([start, project, *above]))
    for folder in pending:
        is_inside = os.path.join(folder, "").startswith(project + "/")
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                read += is_inside
                if match := manifest.match(entry.name):
                    found[owners[(match.lastindex or 1) - 1]].append(folder)
                elif is_inside and entry.is_dir(follow_symlinks=False) and _may_hold_sources(entry.name):
                    pending.append(entry.path)
        if read > _MOST_NAMES_READ:
            break
    return {name: list(dict.fromkeys(folders)) for name, folders in found.items()}


def _may_hold_sources(name: str) -> bool:
    return not name.startswith(".") and not dependencies.is_usual_name(os.fsencode(name))


def environments_in(shelf: str, folders: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each with the folder that it is for, the newest first. Poetry, Hatch and Pipenv name them alike."""
    present = glob.glob(os.path.join(shelf, "*"))
    for folder in folders if present else ():
        digests = [_digest(path) for path in (folder, os.path.join(folder, "Pipfile"))]
        own = (path for path in present if any(digest in os.path.basename(path) for digest in digests))
        for path in sorted(filter(os.path.isdir, own), key=os.path.getmtime, reverse=True):
            yield path, folder


def _digest(path: str) -> str:
    import base64
    import hashlib

    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(path)).digest()).decode()[:8]


def conda_names(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        for file in ECOSYSTEMS["conda"].manifests.split():
            text = settings.read_text(os.path.join(folder, file))
            yield from re.findall(r"""(?m)^name:\s*["']?(\w[\w.-]*)""", text)
