"""Knows where package managers and build tools keep their files."""

import os
from contextlib import suppress
from itertools import islice

from snapstore.objects import paths

_PACKAGE_FOLDERS = frozenset(
    b"node_modules bower_components jspm_packages vendor Pods deps __pypackages__"
    b" .tox .nox .pixi .dart_tool".split()
)
_BUILD_FOLDERS = frozenset(
    b"target build _build .build dist obj .gradle .next .nuxt .svelte-kit"
    b" .stack-work dist-newstyle .zig-cache".split()
)
_PACKAGE_ENDINGS = (
    *(b".egg-info", b"/_version.py"),
    *(b"/.pnp.cjs", b"/.pnp.loader.mjs", b"/.yarn/cache", b"/.yarn/unplugged", b"/.yarn/install-state.gz"),
)
_ENVIRONMENT_MARKS = (b"pyvenv.cfg", b"conda-meta")
_BUILD_MARKS = (b"CMakeCache.txt", b"build.ninja")
_MANIFESTS = frozenset(
    b"package.json package-lock.json pnpm-lock.yaml yarn.lock bun.lock pyproject.toml setup.py setup.cfg "
    b"uv.lock poetry.lock Pipfile Pipfile.lock environment.yml Cargo.toml Cargo.lock go.mod Gemfile"
    b" Gemfile.lock composer.json composer.lock mix.exs pubspec.yaml Podfile".split()
)
_MOST_SUBFOLDERS_TRIED = 20


def is_environment(folder: bytes) -> bool:
    """A virtualenv or a conda environment, whatever its name."""
    return _has_any(folder, _ENVIRONMENT_MARKS)


def is_build_folder(root: bytes, path: bytes) -> bool:
    return paths.split(path)[1] in _BUILD_FOLDERS or _has_any(os.path.join(root, path), _BUILD_MARKS)


def may_be_build_output(root: bytes, path: bytes) -> bool:
    """Whether a lent path may have been made from the project's sources. Packages are known not to be."""
    return not (_holds_packages(path) or is_environment(os.path.join(root, path)))


def is_often_removed(path: bytes) -> bool:
    """Whether everyday scripts delete the folder and make it anew."""
    name = paths.split(path)[1]
    return name.endswith(b".egg-info") or (name in _BUILD_FOLDERS and name != b"target")


def found_at(root: bytes, path: bytes, *, is_folder: bool) -> list[bytes]:
    """The ignored `path` if it holds dependencies or build output, or else the virtualenvs directly in it."""
    name = paths.split(path)[1]
    is_extension = name.endswith(b".abi3.so") or (b".cpython-" in name and name.endswith(b".so"))
    if is_extension or _holds_packages(path):
        return [path]
    if not is_folder or name == b"__pycache__":
        return []
    folder = os.path.join(root, path)
    if is_environment(folder) or is_build_folder(root, path):
        return [path]
    with suppress(OSError), os.scandir(folder) as entries:
        inside = (e for e in islice(entries, _MOST_SUBFOLDERS_TRIED) if e.is_dir(follow_symlinks=False))
        return [paths.join(path, entry.name) for entry in inside if is_environment(entry.path)]
    return []


def is_manifest(path: bytes) -> bool:
    """Whether the file says which dependencies to install."""
    name = paths.split(path)[1]
    return name in _MANIFESTS or (name.startswith(b"requirements") and name.endswith(b".txt"))


def may_hold_own_path(path: bytes) -> bool:
    """Whether a lent file may mention the project's path. In a package's own files, `/app` is just text."""
    *above, name = path.split(b"/")
    if b"node_modules" in above:
        return above[-1] == b".bin" or (above[-1] == b"node_modules" and name.startswith(b"."))
    if b"site-packages" in above:
        return above[-1] == b"site-packages" or name == b"direct_url.json"
    return b"vendor" not in above


def _holds_packages(path: bytes) -> bool:
    *above, name = path.split(b"/")
    # A folder of packages is listed entry by entry if Git tracks something in it.
    return name in _PACKAGE_FOLDERS or b"node_modules" in above or (b"/" + path).endswith(_PACKAGE_ENDINGS)


def _has_any(folder: bytes, names: tuple[bytes, ...]) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)
