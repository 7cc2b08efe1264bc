"""Finds the files that Git tracks among the paths that a scan skipped as ignored."""

import os
from bisect import bisect_left
from collections.abc import Iterable

from snapstore.compare.skipped import RULE_REASONS, SkippedOnDisk
from snapstore.folder.ignore import git_index, repositories
from snapstore.folder.ignore.rules import Rules
from snapstore.objects import paths


def tracked_among(
    root: bytes, rules: Rules, skipped: Iterable[SkippedOnDisk], *, look_above: bool = True
) -> list[bytes]:
    """The returned paths need not exist. `look_above` also finds a repository that begins above `root`."""
    nested = set(rules.nested_work_trees())
    by_work_tree: dict[bytes, list[SkippedOnDisk]] = {}
    for item in skipped:
        if item.reason in RULE_REASONS:
            folder = next((above for above in paths.parents(item.path) if above in nested), b"")
            by_work_tree.setdefault(folder, []).append(item)
    found = []
    for folder, ignored in by_work_tree.items():
        top = os.path.join(root, folder) if folder else root
        top = (repositories.enclosing_work_tree(top) if look_above else None) or top
        if (git_dir := repositories.git_dir_of(top)) is None:
            continue
        names, top_length = git_index.tracked_paths(git_dir), len(os.path.join(top, b""))
        for item in ignored:
            name = os.path.join(root, item.path)[top_length:]
            # `0` follows `/`, and a NUL precedes whatever could make a name longer.
            first, beyond = (name + b"/", name + b"0") if item.is_folder else (name, name + b"\0")
            within = names[bisect_left(names, first) : bisect_left(names, beyond)]
            found += [item.path + each[len(name) :] for each in within if not each.endswith(b"/")]
    return sorted(set(found))
