"""Finds a tree's secrets, protected paths and outward links, searching only what changed since last time."""

import os
from collections.abc import Callable, Iterator

from msgspec import Struct

from snapstore.compare.protected import VERSION as PROTECTED_VERSION
from snapstore.compare.protected import is_protected
from snapstore.compare.tree_diff import Difference, differences
from snapstore.history.projects import ProjectRef
from snapstore.objects import keys, paths, trees
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.results.diff import TreeView
from snapstore.sandbox import secrets
from snapstore.session import Session
from snapstore.work import Work


class SensitivePaths(Struct, frozen=True):
    tree: bytes
    secrets: dict[bytes, str]
    version: int
    protected: list[bytes] | None = None
    """Without those below another."""
    outward_links: dict[bytes, bytes] | None = None
    """Each with its target, which is absolute or above the tree's root."""
    protected_version: int = 0


def search(
    session: Session,
    project: ProjectRef,
    view: TreeView,
    work: Work,
    earlier: SensitivePaths | None = None,
    *,
    is_exempt: Callable[[bytes], bool] | None = None,
) -> SensitivePaths:
    """`earlier` is of a tree that `view` can read. Without it, the search goes on from the last run's.

    An exempt path is not searched for secrets, so such findings must not be remembered.
    """
    objects = session.objects

    def read(files: list[tuple[bytes, TreeEntry]]) -> list[bytes]:
        work.advance(files=len(files))
        if view.blobs is not None:
            return view.blobs.read_batch([entry.id for _, entry in files])
        return [b"".join(view.open(path, entry)) for path, entry in files]

    known = earlier or _remembered(session, project, view)
    read_known = view.read_tree if earlier else objects.read_tree
    since = trees.root_entry(read_known, known.tree) if known.tree else trees.EMPTY_ROOT
    work.begin("looking for secrets")
    gone: set[bytes] = set()
    present: set[bytes] = set()

    links = dict(known.outward_links or {})
    new_links: list[tuple[bytes, TreeEntry]] = []

    def noting_paths() -> Iterator[Difference]:
        for item in differences(read_known, since, view.read_tree, view.root):
            links.pop(item.path, None)
            if item.new is not None and item.new.kind is Kind.SYMLINK:
                new_links.append((item.path, item.new))
            if is_protected(item.path) and not is_protected(paths.split(item.path)[0]):
                (gone if item.new is None else present).add(item.path)
            if not (is_exempt and is_exempt(item.path)):
                yield item

    found = secrets.updated_secrets(known.secrets, noting_paths(), read)
    targets = zip(new_links, read(new_links), strict=True)
    links |= {path: target for (path, _), target in targets if _leads_out(path, target)}
    protected = sorted(set(known.protected or ()) - gone | present)
    return SensitivePaths(view.root.id, found, secrets.VERSION, protected, links, PROTECTED_VERSION)


def _leads_out(link: bytes, target: bytes) -> bool:
    return os.path.normpath(os.path.join(paths.split(link)[0], target)).startswith((b"/", b"../"))


def _remembered(session: Session, project: ProjectRef, view: TreeView) -> SensitivePaths:
    objects = session.objects
    with objects.database.reading() as transaction:
        last = transaction.load(keys.SENSITIVE_PATHS + project.key, SensitivePaths)
    if (
        last
        and last.version == secrets.VERSION
        and last.protected_version == PROTECTED_VERSION
        and last.outward_links is not None
        and objects.has_tree(last.tree)
    ):
        # A comparison does not look into a folder that could not be read on one side.
        compared = differences(objects.read_tree, objects.root(last.tree), view.read_tree, view.root)
        if not any(item.is_unreadable for item in compared):
            return last
    return SensitivePaths(b"", {}, secrets.VERSION)


def remember(transaction: Transaction, project: ProjectRef, findings: SensitivePaths) -> None:
    transaction.save(keys.SENSITIVE_PATHS + project.key, findings)
