"""Connects to a remote, and finds a tree in its history."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from snapstore.compare.skipped import unreadable_in
from snapstore.errors import InputError
from snapstore.history import naming, refs
from snapstore.history.refs import Named, Resolved
from snapstore.objects import exact
from snapstore.objects.paths import printable
from snapstore.objects.trees import TreeEntry
from snapstore.operations.exchange.remote_memory import url_key
from snapstore.remedies import use
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Transferred
from snapstore.session import Session
from snapstore.transfer.remotes.catalog import Catalog
from snapstore.transfer.remotes.connection import Connection, Traffic, explaining_damage
from snapstore.transfer.remotes.given_key import Credentials
from snapstore.transfer.remotes.records import History
from snapstore.transfer.remotes.remote_tree import RemoteTree
from snapstore.transfer.remotes.urls import open_storage


class Address(NamedTuple):
    url: str
    endpoint: str | None
    timeout: float
    credentials: Credentials | None
    traffic: Traffic

    def __repr__(self) -> str:
        return f"<Address {self.url!r}>"


class Found(NamedTuple):
    tree: bytes
    tag: str | None = None
    entry: int | None = None


@contextmanager
def connected(session: Session, address: Address) -> Iterator[Catalog]:
    storage = open_storage(address.url, address.endpoint, address.timeout, address.credentials)
    cache = os.path.join(session.objects.layout.remotes, url_key(address.url).hex())
    with explaining_damage(address.url):
        yield Catalog(Connection(address.url, storage, address.traffic), cache)


def find(history: History, word: str, url: str) -> Found:
    """`word` is a tag, an id or the start of one, or `@N` for an entry."""
    # Whoever can write a tag must not be able to make an id mean another tree.
    if not (refs.is_full_id(word) or naming.name_problem(word, in_namespace=True)) and (
        tree := history.tagged(word)
    ):
        return Found(tree, tag=word)
    if (numbered := re.fullmatch("@([0-9]{1,18})", word)) and (
        entry := history.entries.get(int(numbered[1]))
    ):
        return Found(entry.tree, entry=entry.number)
    if refs.is_full_id(word) and bytes.fromhex(word) in history.trees():
        return Found(bytes.fromhex(word))
    trees = history.trees() if naming.looks_like_id(word) else ()
    matches = [tree for tree in trees if tree.hex().startswith(word.lower())]
    if len(matches) > 1:
        raise InputError(
            "ambiguous_ref", f"several trees of the remote begin with {word}", "give more digits"
        )
    if not matches:
        ways = use("Remote.tags", "lists its tags"), use("Remote.log", "lists its entries")
        raise InputError("unknown_ref", f"{url} has no tree or tag {printable(word[:200])}", *ways)
    return Found(matches[0])


def part_of(source: RemoteTree, word: str, sub_path: str, url: str) -> Resolved:
    try:
        return refs.within(source.read_tree, Named(source.id, None), word, sub_path)
    except InputError as error:
        if error.kind != "unknown_path":
            raise
        raise InputError(
            error.kind, error.message, use("pull", "fetches the whole tree", word, url)
        ) from None


def outcome(session: Session, catalog: Catalog, root: TreeEntry, tag: str | None) -> Transferred:
    skipped, traffic = unreadable_in(session.objects.read_tree, root), catalog.connection.traffic
    files = exact.plain(session.objects.read_tree, root)
    totals = files.files_below, files.size, traffic.requests, traffic.moved_bytes
    return Transferred(root.id.hex(), tag, *totals, public_skipped(skipped))
