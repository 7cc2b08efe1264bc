"""`push` and `pull`: exchanges trees with a remote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snapstore import pause
from snapstore.compare.skipped import unreadable_in
from snapstore.errors import DamageError, InputError, MachineError, SnapstoreError
from snapstore.history import naming, refs, tags
from snapstore.objects import exact, keys
from snapstore.objects.ids import ID_SIZE, short_digest
from snapstore.objects.trees import TreeEntry
from snapstore.operations.exchange import import_tree
from snapstore.operations.snapshots import sources
from snapstore.operations.snapshots.snapshot import Annotation
from snapstore.remedies import use, use_option
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Transferred
from snapstore.results.writes import ConflictError
from snapstore.session import Session, StrPath
from snapstore.transfer.remotes import download, upload
from snapstore.transfer.remotes.remote import Remote
from snapstore.transfer.remotes.urls import open_storage
from snapstore.transfer.validate import InvalidDataError
from snapstore.work import Work

_TREES_REMEMBERED = 4


@contextmanager
def connected(url: str, endpoint: str | None, timeout: float) -> Iterator[Remote]:
    if timeout <= 0:
        message = "the time limit must be more than 0"
        raise InputError("usage", message, "give the number of seconds that one request may take")
    remote = Remote(url, open_storage(url, endpoint, timeout))
    try:
        yield remote
    except InvalidDataError as error:
        hint = "push the tree to another prefix, from a store that has it"
        raise DamageError("bad_remote", f"the remote {url} is damaged: {error}", hint) from None


def _memory_key(session: Session, remote: Remote) -> bytes:
    return keys.EXCHANGED + session.require_project().key + short_digest(os.fsencode(remote.url.rstrip("/")))


def _remembered(session: Session, remote: Remote) -> list[bytes]:
    """The trees last pushed or pulled. It is only a hint: the remote is asked whether it has them."""
    with session.objects.database.reading() as transaction:
        joined = transaction.get(_memory_key(session, remote)) or b""
    return [joined[start : start + ID_SIZE] for start in range(0, len(joined), ID_SIZE)]


def _remember(session: Session, remote: Remote, tree: bytes) -> None:
    latest = list(dict.fromkeys([tree, *_remembered(session, remote)]))[:_TREES_REMEMBERED]
    with session.objects.database.writing() as transaction:
        transaction.put(_memory_key(session, remote), b"".join(latest))


def _outcome(session: Session, remote: Remote, root: TreeEntry, tag: str | None) -> Transferred:
    skipped = public_skipped(unreadable_in(session.objects.read_tree, root))
    files = exact.plain(session.objects.read_tree, root)
    return Transferred(
        root.id.hex(), tag, files.files_below, files.size, remote.requests, remote.moved_bytes, skipped
    )


def push(session: Session, remote: Remote, ref: StrPath, tag: str | None, work: Work) -> Transferred:
    root = sources.root_of(session, sources.complete(session, ref, work), work)
    if tag is None and isinstance(ref, str) and _find_tag(session, ref):
        tag = ref
    if tag is not None:
        naming.check_name(tag, "tag", in_namespace=session.require_project().is_namespace)
    remote.check_format(create=True)
    earlier = None if tag is None else remote.tag(tag)
    bases = _remembered(session, remote) + ([earlier.tree] if earlier and earlier.tree else [])
    upload.push(remote, session.objects, root, bases, work)
    _remember(session, remote, root.id)
    pause.point("push.before_tag")
    if tag is not None and earlier is not None and earlier.tree != root.id:
        now = remote.move_tag(tag, earlier, root.id)
        if now is None or now == earlier.tree:
            message = f"{remote.url} has the tree, but refused to move the tag {tag}"
            raise MachineError("remote_down", message, "push again; the server must support conditional puts")
        if now != root.id:
            moved = f"another push moved the tag {tag} to {now.hex()[:12]} meanwhile"
            hint = f"this tree is on the remote as {root.id.hex()[:12]}; pushing again moves the tag to it"
            raise ConflictError("tag_moved", f"{moved}, so this push did not move it", hint)
    return _outcome(session, remote, root, tag)


def _find(remote: Remote, ref: str, in_namespace: bool) -> bytes | None:
    # Whoever can write a tag must not be able to make an id mean another tree.
    if refs.is_full_id(ref):
        return bytes.fromhex(ref)
    tagged = None if naming.name_problem(ref, in_namespace=in_namespace) else remote.tag(ref).tree
    if tagged or not naming.looks_like_id(ref):
        return tagged
    matches = [tree for tree in remote.trees() if tree.hex().startswith(ref.lower())]
    if len(matches) > 1:
        raise InputError("ambiguous_ref", f"several trees of the remote begin with {ref}", "give more digits")
    return matches[0] if matches else None


def _find_tag(session: Session, name: str) -> tags.TagRecord | None:
    with session.objects.database.reading() as transaction:
        return tags.find_tag(transaction, session.require_project(), name)


def pull(session: Session, remote: Remote, ref: str, annotation: Annotation, work: Work) -> Transferred:
    with session.ingest(work) as ingest:
        remote.check_format(create=False)
        id = _find(remote, ref, annotation.in_namespace)
        if id is None or (packs := remote.packs_of(id)) is None:
            ways = ("a remote knows the ids that were pushed", use("push", "gives it a tag", tag=...))
            raise InputError("unknown_ref", f"{remote.url} has no tree or tag {ref}", *ways)
        if (taken := _find_tag(session, annotation.tag or "")) and taken.tree != id and not annotation.force:
            message = f"the tag {taken.name} names {taken.tree.hex()[:12]} here, and not {id.hex()[:12]}"
            raise InputError("tag_exists", message, use_option("moves it", force=True))
        try:
            root = download.pull(remote, id, packs, session.objects, ingest, work)
        except MachineError as error:
            if error.kind == "remote_down":
                with suppress(SnapstoreError):
                    ingest.commit()
            raise
        import_tree.commit(session.require_project(), ingest, root.id, annotation, {})
        _remember(session, remote, root.id)
        return _outcome(session, remote, root, annotation.tag)
