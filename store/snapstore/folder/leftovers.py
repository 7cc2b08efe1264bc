"""Decides which ignored paths of an earlier run a reused workspace keeps: dependencies and build output."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from snapstore.compare.tree_target import TreeTarget
from snapstore.folder import dependencies
from snapstore.objects import paths
from snapstore.objects.trees import Kind

# Terraform writes the credentials of its backend there.
_WITH_CREDENTIALS = frozenset([b".terraform"])


class Leftover(NamedTuple):
    path: bytes
    kind: Kind | None
    size: int = 0


def worth_keeping(
    ignored: Collection[Leftover], base: TreeTarget, names_in: Callable[[bytes], Collection[bytes]]
) -> set[bytes]:
    """`names_in` lists one of the ignored folders."""
    made_by_tools = dependencies.folders_made_by_tools([item.path for item in ignored], base.names_in)
    made_by_tools -= {paths.split(item.path)[0] for item in ignored if _is_git(item.path)}

    def is_kept(path: bytes, kind: Kind | None, size: int) -> bool:
        if kind is None or _is_git(path) or not _WITH_CREDENTIALS.isdisjoint(path.split(b"/")):
            return False
        if any(each in made_by_tools or dependencies.is_tools_own(each) for each in paths.parents(path)):
            return True
        if kind is Kind.DIRECTORY:
            names = names_in(path)
            return b".git" not in names and dependencies.is_made_by_tool(path, names, is_ignored=True)
        # The next run's build would write through a link.
        return kind is not Kind.SYMLINK and dependencies.is_output(path, size * (kind is Kind.EXECUTABLE))

    return {item.path for item in ignored if is_kept(*item)}


def _is_git(path: bytes) -> bool:
    return paths.is_git_name(paths.split(path)[1])
