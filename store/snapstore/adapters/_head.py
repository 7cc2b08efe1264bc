"""A tag that several writers move."""

import re

from snapstore import ConflictError, InputError, Namespace, Tree


def find(space: Namespace, ref: str) -> Tree | None:
    try:
        return space.tree(ref)
    except InputError as error:
        if error.kind != "unknown_ref":
            raise
        return None


def is_movable(space: Namespace, ref: str) -> bool:
    """Whether `ref` is a tag or could become one, as opposed to naming one tree for good."""
    if re.fullmatch("[0-9a-fA-F]{64}|@.*", ref):
        return False
    # In this order, a tag that appears between the two looks is not taken for an id.
    return find(space, ref) is None or ref in space.tags()


def start(space: Namespace, tag: str) -> Tree:
    """The tree to change. A new tag starts empty, so that its first change too can be checked by `expect`."""
    if not is_movable(space, tag):
        raise InputError("usage", f"{tag} is not a tag of {space.name}, so it cannot change", "name a tag")
    while (tree := find(space, tag)) is None:
        try:
            space.tag(tag, space.edit(message=f"start {tag}").commit())
        except InputError as error:
            if error.kind != "tag_exists":
                raise
    return tree


def advance(space: Namespace, tag: str, old: Tree | str, new: Tree) -> bool:
    """Moves the tag, unless another writer has moved it first."""
    try:
        space.tag(tag, new, expect=old)
    except ConflictError as error:
        if error.kind != "tag_moved":
            raise
        return False
    return True
