"""Reads one of the user's repositories: what a private or a scratch repository takes over from it."""

import os
import re
from typing import NamedTuple

from snapstore.folder.ignore import git_config, repositories
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.git.command import git
from snapstore.history.git_work import GitWork
from snapstore.objects import paths

# The user's name, and the settings without which Git would see other changes than in the project.
_KEPT_SETTINGS = (
    r"(user|author|committer)\.(name|email)"
    r"|core\.(autocrlf|eol|filemode|ignorecase|precomposeunicode|symlinks|sparsecheckout(cone)?)"
)
_READ_SETTINGS = r"filter\..*|core\.attributesfile|lfs\.storage"
_OWN_REFS = (b"refs/stash", b"refs/bisect/", b"refs/worktree/", b"refs/rewritten/")
_MERGE_FILES = (b"MERGE_HEAD", b"MERGE_MSG", b"MERGE_MODE")
_PICK_REFS = (b"CHERRY_PICK_HEAD", b"REVERT_HEAD")


class Repository(NamedTuple):
    folder: bytes
    """Relative to the project."""
    subfolder: bytes
    """The path from the top of the work tree to the project, if the project is only a part of it."""
    top: bytes
    git_dir: bytes
    refs: dict[bytes, bytes]
    """By name: an id, or `ref: NAME`."""
    settings: dict[bytes, bytes]
    """Those that other repositories copy."""
    other_settings: dict[bytes, bytes]
    work: GitWork
    """Where a private repository starts. At first, that is where this one is."""
    has_own_index: bool = True
    """Whether a private repository copies the index and an unfinished merge, rather than start clean."""
    absent: tuple[bytes, ...] = ()
    """Paths in that index which the workspace lacks on purpose, from the top of the work tree."""
    delivered: frozenset[bytes] = frozenset()
    """Commits that are here only because the run has delivered them."""

    @property
    def common_dir(self) -> bytes:
        return repositories.common_dir_of(self.git_dir)

    @property
    def tips(self) -> set[bytes]:
        return {id for id in self.refs.values() if b" " not in id}

    @property
    def filters(self) -> set[bytes]:
        keys = (key for key, value in self.other_settings.items() if value)
        return {found[1] for key in keys if (found := re.fullmatch(rb"filter\.(.+)\.(clean|process)", key))}

    @property
    def is_sparse(self) -> bool:
        return self.settings.get(b"core.sparsecheckout", b"").lower() in (b"true", b"yes", b"on", b"1")

    @property
    def large_files(self) -> bytes:
        """The folder in which Git LFS keeps its objects."""
        return os.path.join(self.common_dir, self.other_settings.get(b"lfs.storage") or b"lfs", b"objects")

    def attributes(self) -> dict[bytes, bytes]:
        """The attributes from outside the work tree, by the name that a copy has in a Git folder."""
        config_home = os.environb.get(b"XDG_CONFIG_HOME") or b"~/.config"
        name = self.other_settings.get(b"core.attributesfile", config_home + b"/git/attributes")
        return {
            b"info/attributes": read_outside_file(self.common_dir, b"info/attributes"),
            b"info/global-attributes": read_outside_file(self.top, os.path.expanduser(name)),
        }

    def unfinished_merge(self) -> dict[bytes, bytes]:
        """The files that describe it, by their names."""
        files = {name: read_outside_file(self.git_dir, name) for name in (*_MERGE_FILES, *_PICK_REFS)}
        if os.path.isdir(os.path.join(self.git_dir, b"reftable")):
            for name in _PICK_REFS:
                files[name] = git(self.top, "rev-parse", "--verify", "--quiet", name, may_find_nothing=True)
        return {name: content for name, content in files.items() if content}

    def from_top(self, path: bytes) -> bytes:
        """For a path that is relative to the project."""
        return paths.join(self.subfolder, path[len(self.folder) :].lstrip(b"/"))

    def in_project(self, path: bytes) -> bytes | None:
        """The reverse of `from_top`. None for a path outside the project."""
        prefix = paths.join(self.subfolder, b"")
        return paths.join(self.folder, path[len(prefix) :]) if path.startswith(prefix) else None


def read_repository(project: bytes, folder: bytes, top: bytes) -> Repository:
    git_dir = repositories.git_dir_of(top)
    assert git_dir is not None
    refs = {}
    for line in git(top, "for-each-ref", "--format=%(refname) %(objectname) %(symref)").splitlines():
        name, id, target = line.split(b" ")
        if not name.startswith(_OWN_REFS):
            refs[name] = b"ref: " + target if target else id
    branch = git(top, "symbolic-ref", "--quiet", "HEAD", may_find_nothing=True).strip()
    head = refs.get(branch, b"") if branch else git(top, "rev-parse", "HEAD").strip()
    wanted = f"^({_KEPT_SETTINGS}|{_READ_SETTINGS})$"
    listed = git(top, "config", "--null", "--get-regexp", wanted, may_find_nothing=True)
    pairs = (item.partition(b"\n") for item in listed.split(b"\0")[:-1])
    found = {key: value if has_value else b"true" for key, has_value, value in pairs}
    kept = {key: value for key, value in found.items() if re.fullmatch(_KEPT_SETTINGS.encode(), key)}
    is_submodule = bool(folder and git(top, "rev-parse", "--show-superproject-working-tree"))
    return Repository(
        folder,
        project[len(os.path.join(top, b"")) :],
        top,
        os.path.normpath(git_dir),
        refs,
        _identity_in_variables(kept),
        {key: value for key, value in found.items() if key not in kept},
        GitWork(folder, head, head, branch, is_submodule=is_submodule),
    )


def _identity_in_variables(settings: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Adds it to `settings`, since a sandbox does not get the variables."""
    keys = (b"author.name", b"author.email", b"committer.name", b"committer.email")
    stronger = {key: os.environb.get(b"GIT_" + key.upper().replace(b".", b"_")) for key in keys}
    layers = {b"user.email": os.environb.get(b"EMAIL")}, settings, stronger
    return {key: value for layer in layers for key, value in layer.items() if value is not None}


def format_settings(common_dir: bytes) -> dict[bytes, bytes]:
    """What a repository needs in order to borrow the objects of that one."""
    settings = {b"core.repositoryformatversion": b"1", b"core.bare": b"false"}
    if git_config.uses_sha256(common_dir):
        settings[b"extensions.objectformat"] = b"sha256"
    if is_partial_clone(common_dir):
        # It names no remote that exists. Git then accepts that objects are missing, and cannot fetch them.
        settings[b"extensions.partialclone"] = b"none"
    return settings


def is_partial_clone(common_dir: bytes) -> bool:
    packs = os.path.join(common_dir, b"objects/pack")
    return os.path.isdir(packs) and any(name.endswith(b".promisor") for name in os.listdir(packs))


def config_file(settings: dict[bytes, bytes]) -> bytes:
    def quoted(text: bytes) -> bytes:
        return b'"%s"' % re.sub(rb'["\\]', rb"\\\g<0>", text).replace(b"\n", b"\\n")

    lines = []
    for key, value in settings.items():
        section, *middle, name = key.split(b".")
        heading = section + b" " + quoted(b".".join(middle)) if middle else section
        lines.append(b"[%s]\n\t%s = %s\n" % (heading, name, quoted(value)))
    return b"".join(lines)
