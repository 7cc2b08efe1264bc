"""Decides which lent links are replaced by a copy of their target. Left as a link, it would be shared."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.folder.ignore import git_index, repositories
from snapstore.folder.scan.tracked_files import TrackedPaths
from snapstore.objects import paths
from snapstore.remedies import use_option
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers.interface import Job


def target_of(project: bytes, path: bytes) -> bytes | None:
    """Where `path` really is, if a link leads from it to something that exists."""
    place = os.path.join(project, path)
    real = os.path.realpath(place)
    return real if real != place and os.path.exists(real) else None


def leads_to_dependencies(project: bytes, link: bytes, *, is_ignored_as_folder: bool = False) -> bool:
    """A name such as `build` is not enough, unless a rule would ignore a folder of that name."""
    target = target_of(project, link)
    return (
        target is not None
        and bool(dependencies.found_at(project, link, is_folder=False))
        and (is_ignored_as_folder or dependencies.is_installed(target))
    )


def place_named(word: str) -> bytes | None:
    """The place on this machine that a word of `--with` names, if it names one."""
    path = os.path.expanduser(word)
    return os.fsencode(os.path.realpath(path)) if os.path.isabs(path) else None


def is_inside(path: bytes, folder: bytes) -> bool:
    return os.path.commonpath([path, folder]) == folder


def is_tracked(project: bytes, link: bytes) -> bool:
    """By the innermost repository, which may be a submodule."""
    folder, name = os.path.split(os.path.join(project, link))
    return bool(TrackedPaths(folder, b"").at(name, False))


class LinkConsent(NamedTuple):
    """A link may have come with the project, so its target is not taken on the project's word."""

    project: bytes
    store: bytes
    typed: Collection[str]
    """The words of `--with`."""
    own_words: Iterable[str]
    """Those, and the ones in the settings that are not the project's."""

    def check(self, path: bytes, target: bytes) -> None:
        """Raises unless a run may get a copy of `target` as `path`."""
        cannot = f"{paths.printable(path)} leads to {paths.printable(target)}, which"
        home = os.path.realpath(os.path.expanduser(b"~"))
        if any(is_inside(each, target) for each in (self.project, self.store, home)) or any(
            is_inside(target, each) for each in (self.store, b"/proc", b"/sys", b"/dev")
        ):
            remedy = use_option("leaves it out", exclude=[f"/{os.fsdecode(path)}"])
            raise InputError("usage", f"{cannot} cannot be lent", remedy)
        steps = sorted((path, *paths.parents(path)), key=len)
        link = next(step for step in steps if os.path.islink(os.path.join(self.project, step)))
        linked = os.path.realpath(os.path.join(self.project, link))
        if not {linked, target}.isdisjoint(map(place_named, self.own_words)):
            return
        is_meant = os.fsdecode(path) in self.typed or self._is_usual(target)
        if not is_meant or is_tracked(self.project, link):
            message = f"{cannot} is not lent until you name it, since the link may have come with the project"
            remedy = use_option("lends it", with_paths=[os.fsdecode(linked)])
            raise InputError("untrusted", message, remedy)

    def _is_usual(self, target: bytes) -> bool:
        """Only Git can tell that a link is the user's own, and so may lead into another project."""
        if not dependencies.is_installed(target):
            return False
        if is_inside(target, self.project) or git_index.own_work_tree(self.project):
            return True
        beside = os.path.dirname(target)
        is_in_project = repositories.is_work_tree(beside) or dependencies.has_manifest(beside)
        return not is_in_project


class LinkedCopies:
    """Leads a command from the targets of lent links to their copies, as when such a virtualenv is active."""

    def __init__(self, project: str, workspace: str, lent: Iterable[bytes]) -> None:
        self._copies = {
            os.fsdecode(target): os.fsdecode(path)
            for path in lent
            if (target := target_of(os.fsencode(project), path))
            and not os.path.islink(os.path.join(os.fsencode(workspace), path))
        }

    def path(self, path: str, workspace: str) -> str:
        """`workspace` is its path as the command sees it."""
        if self._copies and os.path.isabs(path):
            # A virtualenv's `python` is itself a link, which leads out of it.
            folder, name = os.path.split(path)
            for real in os.path.realpath(path), os.path.join(os.path.realpath(folder), name):
                for target, copy in self._copies.items():
                    if is_within(real, target):
                        return os.path.join(workspace, copy) + real.removeprefix(target)
        return path

    def redirected(self, job: Job, workspace: str) -> Job:
        variables = {
            name: ":".join(self.path(part, workspace) for part in value.split(":"))
            for name, value in job.caller_variables.items()
        }
        command = [self.path(job.launch.command[0], workspace), *job.launch.command[1:]]
        return job._replace(launch=job.launch._replace(command=command), caller_variables=variables)
