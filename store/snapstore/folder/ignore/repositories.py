"""Recognises Git work trees, and gathers the ignore rules that they bring from outside a folder."""

import os
from collections.abc import Iterator

from snapstore.folder.ignore import git_config, mistakes
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.ignore.rules import GITIGNORE, NO_FOLDER_RULES, SNAPIGNORE, FolderRules, OuterFile
from snapstore.objects import paths


def git_dir_of(folder: bytes) -> bytes | None:
    dot_git = os.path.join(folder, b".git")
    if os.path.lexists(os.path.join(dot_git, b"HEAD")):
        return dot_git
    pointer = read_outside_file(dot_git)
    if pointer.startswith(b"gitdir: ") and b"\0" not in pointer:
        return os.path.join(folder, pointer.removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    return None


def common_dir_of(git_dir: bytes) -> bytes:
    """A linked work tree shares its objects and its settings with the main one."""
    shared = read_outside_file(git_dir, b"commondir")
    return os.path.normpath(os.path.join(git_dir, shared.strip())) if shared else git_dir


def repository_rules(folder: bytes, prefix: bytes = b"") -> FolderRules:
    """The user's global excludes, `info/exclude` and `core.ignoreCase`, if a work tree begins at `folder`."""
    git_dir = git_dir_of(folder)
    if git_dir is None:
        return NO_FOLDER_RULES
    common_dir = common_dir_of(git_dir)
    excludes_file, ignore_case = git_config.ignore_settings(folder, git_dir, common_dir)
    sources = os.path.join(folder, excludes_file), os.path.join(common_dir, b"info/exclude")
    files = tuple(OuterFile(path, prefix, text) for path in sources if (text := read_outside_file(path)))
    return FolderRules(repository=files, ignore_case=ignore_case)


def enclosing_work_tree(folder: bytes) -> bytes | None:
    return next(filter(is_work_tree, (folder, *paths.parents(folder), b"/")), None)


def enclosing_git_dir(folder: bytes) -> bytes | None:
    top = enclosing_work_tree(folder)
    return None if top is None else git_dir_of(top)


def rules_above(root: bytes, project: bytes | None = None) -> FolderRules:
    """All of Git's rules that reach the canonical path `root` from outside it, weakest first.

    With `project`, a folder above it, also those of its `.snapignore` files, and of `.gitignore` without Git.
    """
    top = enclosing_work_tree(root)
    if top is None and project is None:
        return NO_FOLDER_RULES
    at_top = NO_FOLDER_RULES if top is None else repository_rules(top, _prefix(top, root))
    files = (*_files_above(root, top or project, GITIGNORE), *_files_above(root, project, SNAPIGNORE))
    return FolderRules(repository=(*(at_top.repository or ()), *files), ignore_case=at_top.ignore_case)


def _prefix(folder: bytes, root: bytes) -> bytes:
    return (root[len(folder) :] + b"/").lstrip(b"/")


def _files_above(root: bytes, top: bytes | None, name: bytes) -> Iterator[OuterFile]:
    while top is not None and (prefix := _prefix(top, root)):
        text = read_outside_file(path := os.path.join(top, name), follow_link=False)
        if name == SNAPIGNORE:
            mistakes.check_snapignore(top, text, is_link=os.path.islink(path))
        if text:
            yield OuterFile(path, prefix, text, is_snapignore=name == SNAPIGNORE)
        top = os.path.join(top, prefix.partition(b"/")[0])


def is_in_sha256_repository(folder: bytes) -> bool:
    git_dir = enclosing_git_dir(folder)
    return git_dir is not None and git_config.uses_sha256(common_dir_of(git_dir))


def is_work_tree(folder: bytes) -> bool:
    return git_dir_of(folder) is not None
