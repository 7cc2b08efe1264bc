"""Knows where package managers and build tools keep their files."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice

from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.objects import paths

_PACKAGE_FOLDERS = frozenset(
    b"node_modules bower_components jspm_packages vendor Pods deps __pypackages__"
    b" .tox .nox .pixi .dart_tool".split()
)
_BUILD_FOLDERS = frozenset(
    b"target build _build .build dist obj .gradle .next .nuxt .svelte-kit"
    b" .stack-work dist-newstyle .zig-cache".split()
)
_CACHE_FOLDERS = frozenset(
    b"__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .cache .ccache .parcel-cache .turbo .vite"
    b" .angular .terraform .venv .eggs .deps .libs .nyc_output .pnpm-store site-packages autom4te.cache"
    b" CMakeFiles DerivedData zig-out htmlcov coverage".split()
)
# People give these names to folders of their own too.
_PLAIN_WORDS = frozenset(b"vendor deps target build dist obj coverage".split())
_OUTPUT_ENDINGS = tuple(
    b".o .a .so .lo .la .d .ko .dylib .dll .exe .pdb .gch .pch .gcda .gcno .rlib .rmeta .class .beam .hi"
    b" .pyc .pyo .pyd .elc .tsbuildinfo .js.map .css.map /.coverage /.eslintcache /.DS_Store".split()
)
_LARGEST_SCRIPT = 1 << 20
_YARN_PARTS = (b"/cache", b"/unplugged", b"/install-state.gz")
_PACKAGE_ENDINGS = (
    *(b".egg-info", b"/_version.py"),
    *(b"/.pnp.cjs", b"/.pnp.loader.mjs", *(b"/.yarn" + part for part in _YARN_PARTS)),
)
_ENVIRONMENT_MARKS = (b"pyvenv.cfg", b"conda-meta")
_BUILD_MARKS = (b"CMakeCache.txt", b"build.ninja")
_INSTALL_MARKS = (b".package-lock.json", b".modules.yaml", b".yarn-integrity", b".rustc_info.json")
_TOOL_MARKS = (*_ENVIRONMENT_MARKS, *_BUILD_MARKS, b"CACHEDIR.TAG")
_TOOL_FOLDERS = _PACKAGE_FOLDERS | _BUILD_FOLDERS | _CACHE_FOLDERS
_MANIFESTS = frozenset(
    b"package.json package-lock.json pnpm-lock.yaml yarn.lock bun.lock pyproject.toml setup.py setup.cfg "
    b"uv.lock poetry.lock Pipfile Pipfile.lock environment.yml Cargo.toml Cargo.lock go.mod Gemfile"
    b" Gemfile.lock composer.json composer.lock mix.exs pubspec.yaml Podfile".split()
)
_VERSION_FILES = frozenset(
    b".python-version .node-version .nvmrc .ruby-version .java-version .go-version .tool-versions"
    b" rust-toolchain rust-toolchain.toml .pdm-python".split()
)
_MOST_SUBFOLDERS_TRIED = 20


def is_tools_own(folder: bytes) -> bool:
    """Whether only tools use a folder of that name. They fill it with thousands of files."""
    name = paths.split(folder)[1]
    return (name in _TOOL_FOLDERS and name not in _PLAIN_WORDS) or (b"/" + folder).endswith(_PACKAGE_ENDINGS)


def is_usual_name(name: bytes) -> bool:
    """Whether tools give that name, which may be a pattern such as `*.pyc`, to their output."""
    return name in _TOOL_FOLDERS or (b"/" + name).endswith(_OUTPUT_ENDINGS + _PACKAGE_ENDINGS)


def is_made_by_tool(folder: bytes, names: Collection[bytes], *, is_ignored: bool) -> bool:
    """Whether a tool can make the folder, which holds `names`, again.

    A name such as `build` counts only if a rule ignores that very folder, and not in `plans/build`.
    """
    is_usual_name = is_ignored and paths.split(folder)[1] in _PLAIN_WORDS
    return is_usual_name or is_tools_own(folder) or any(mark in names for mark in _TOOL_MARKS)


def folders_made_by_tools(
    ignored: Iterable[bytes], recorded_in: Callable[[bytes], Iterable[bytes]]
) -> set[bytes]:
    """Those that are ignored entry by entry: by `build/*`, or by a `.gitignore` of their own."""
    ignored_names = defaultdict(list)
    for folder, name in map(paths.split, ignored):
        ignored_names[folder].append(name)
    return {
        folder
        for folder in {above for each in ignored_names if each for above in (each, *paths.parents(each))}
        if is_made_by_tool(folder, ignored_names[folder], is_ignored=True)
        and all(name.startswith(b".") for name in recorded_in(folder))
    }


def marks_in(folder: bytes) -> list[bytes]:
    """The names there that `is_made_by_tool` goes by."""
    return [mark for mark in _TOOL_MARKS if _has_any(folder, (mark,))]


def is_output(path: bytes, size_if_executable: int = 0) -> bool:
    """Whether the file comes from a compiler or a package manager."""
    name = paths.split(path)[1]
    is_program = size_if_executable > _LARGEST_SCRIPT and (b"." not in name or name == b"a.out")
    return is_program or b".so." in name or (b"/" + path).endswith(_OUTPUT_ENDINGS + _PACKAGE_ENDINGS)


def is_environment(folder: bytes) -> bool:
    """A virtualenv or a conda environment, whatever its name."""
    return _has_any(folder, _ENVIRONMENT_MARKS)


def redirected_environment(path: bytes) -> bytes | None:
    """The real path of the environment that a `.venv` file names by its absolute path, as Pipenv's does."""
    named = read_outside_file(path, follow_link=False).rstrip(b"\r\n")
    is_path = os.path.isabs(named) and os.path.isdir(named)
    return os.path.realpath(named) if is_path and is_environment(named) else None


def is_installed(folder: bytes) -> bool:
    """Whether a package manager or a build tool has plainly made it. A name such as `dist` is no proof."""
    marks = _ENVIRONMENT_MARKS + _BUILD_MARKS + _INSTALL_MARKS
    return os.path.basename(folder).startswith(b"node_modules") or _has_any(folder, marks)


def has_manifest(folder: bytes) -> bool:
    return _has_any(folder, tuple(_MANIFESTS))


def may_be_build_output(root: bytes, path: bytes) -> bool:
    """Whether a lent path may have been made from the project's sources. Packages are known not to be."""
    name, is_venv = paths.split(path)[1], is_environment(os.path.join(root, path))
    return not (_holds_packages(path) or is_venv or name == b".venv" or name in _VERSION_FILES)


def is_often_replaced(path: bytes) -> bool:
    """Whether everyday scripts put a new folder in its place."""
    name = paths.split(path)[1]
    return name.endswith(b".egg-info") or (name in _BUILD_FOLDERS and name != b"target")


def found_at(root: bytes, path: bytes, *, is_folder: bool) -> list[bytes]:
    """The ignored `path` if it holds dependencies or build output, or else those directly in it.

    It may also be a link to such a folder.
    """
    name = paths.split(path)[1]
    is_extension = name.endswith(b".abi3.so") or (b".cpython-" in name and name.endswith(b".so"))
    if is_extension or _holds_packages(path) or name in _VERSION_FILES:
        return [path]
    folder = os.path.join(root, path)
    if name == b"__pycache__" or not (is_folder or os.path.isdir(folder)):
        return []
    if name in _BUILD_FOLDERS or _has_any(folder, _ENVIRONMENT_MARKS + _BUILD_MARKS):
        return [path]
    if not is_folder:
        return []
    if name == b".yarn":
        return [each for part in _YARN_PARTS if os.path.lexists(os.path.join(root, each := path + part))]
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
