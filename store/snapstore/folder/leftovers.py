"""Decides which ignored paths of an earlier run a reused workspace keeps: dependencies and build output."""

from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from snapstore.compare.tree_target import TreeTarget
from snapstore.folder import dependencies
from snapstore.objects import paths
from snapstore.objects.trees import Kind

# Terraform writes the credentials of its backend there.
_WITH_CREDENTIALS = b"/.terraform/"


class Leftover(NamedTuple):
    path: bytes
    kind: Kind | None
    size: int = 0


def worth_keeping(
    ignored: Collection[Leftover], base: TreeTarget, names_in: Callable[[bytes], Collection[bytes]]
) -> set[bytes]:
    """`names_in` lists one of the ignored folders."""
    made_by_tools = dependencies.folders_made_by_tools([item.path for item in ignored], base.names_in)

    @cache
    def is_in_tools_folder(folder: bytes) -> bool:
        around = (folder, *paths.parents(folder))
        return any(each in made_by_tools or dependencies.is_tools_own(each) for each in around)

    def is_kept(path: bytes, kind: Kind | None, size: int) -> bool:
        folder, _, name = path.rpartition(b"/")
        if kind is None or paths.is_git_name(name) or _WITH_CREDENTIALS in b"/%b/" % path:
            return False
        if is_in_tools_folder(folder):
            return True
        if kind is Kind.DIRECTORY:
            names = names_in(path)
            return b".git" not in names and dependencies.is_made_by_tool(path, names, is_ignored=True)
        # The next run's build would write through a link.
        return kind is not Kind.SYMLINK and dependencies.is_output(path, size * (kind is Kind.EXECUTABLE))

    return {item.path for item in ignored if is_kept(*item)}
