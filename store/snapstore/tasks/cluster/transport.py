"""Moves the trees of attempts between a store and the remote."""

from collections.abc import Mapping
from threading import Event

from snapstore.api.project import Project
from snapstore.api.remote import TIMEOUT, Remote
from snapstore.history.family import Result
from snapstore.operations.exchange import pulling
from snapstore.session import Session
from snapstore.work import Work


def remote_at(session: Session, url: str, *, is_trial: bool = False) -> Remote:
    """Each machine uses its own credentials."""
    return Remote(session, url, None, 5 if is_trial else TIMEOUT, None)


def new_trees(result: Result, start: bytes) -> list[bytes]:
    """What a node sends back."""
    return [tree for tree in (result.tree, result.ignored) if tree is not None and tree != start]


def send(
    session: Session,
    remote: Remote,
    tree: bytes,
    labels: Mapping[str, str],
    *,
    base: bytes | None = None,
    cancel: Event | None = None,
) -> None:
    project = Project(session, session.require_project())
    project.push(tree.hex(), remote, labels=labels, base=base.hex() if base else None, cancel=cancel)


def fetch(session: Session, remote: Remote, tree: bytes, work: Work) -> None:
    """The caller holds the store's lock until a run has the tree."""
    if not session.objects.has_tree(tree):
        with remote._connected() as catalog:
            pulling.without_entry(session, catalog, tree, work)
