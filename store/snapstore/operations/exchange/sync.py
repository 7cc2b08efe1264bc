"""`push` and `pull`: exchanges trees with a remote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from snapstore import pause
from snapstore.compare.skipped import unreadable_in
from snapstore.errors import DamageError, InputError, MachineError, SnapstoreError
from snapstore.history import naming, refs, tags
from snapstore.history.projects import ProjectRef
from snapstore.objects import keys
from snapstore.objects.ids import ID_SIZE, short_digest
from snapstore.objects.trees import TreeEntry
from snapstore.operations.exchange import import_tree
from snapstore.operations.snapshots import sources
from snapstore.operations.snapshots.annotation import Annotation
from snapstore.remedies import use, use_option
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Transferred
from snapstore.results.writes import ConflictError
from snapstore.session import Session, StrPath
from snapstore.transfer.incoming_packs import InvalidDataError
from snapstore.transfer.remotes import download, upload
from snapstore.transfer.remotes.remote import Remote
from snapstore.transfer.remotes.urls import open_storage
from snapstore.work import Work

_TREES_REMEMBERED = 4


class Address(NamedTuple):
    url: str
    endpoint: str | None
    timeout: float


@contextmanager
def _connected(address: Address) -> Iterator[Remote]:
    if address.timeout <= 0:
        message = "the time limit must be more than 0"
        raise InputError("usage", message, "give the number of seconds that one request may take")
    remote = Remote(address.url, open_storage(*address))
    try:
        yield remote
    except InvalidDataError as error:
        hint = "push the tree to another prefix, from a store that has it"
        raise DamageError("bad_remote", f"the remote {address.url} is damaged: {error}", hint) from None


def _memory_key(project: ProjectRef, address: Address) -> bytes:
    return keys.EXCHANGED + project.key + short_digest(os.fsencode(address.url.rstrip("/")))


def _remembered(session: Session, project: ProjectRef, address: Address) -> list[bytes]:
    """The trees last pushed or pulled. It is only a hint: the remote is asked whether it has them."""
    with session.objects.database.reading() as transaction:
        joined = transaction.get(_memory_key(project, address)) or b""
    return [joined[start : start + ID_SIZE] for start in range(0, len(joined), ID_SIZE)]


def _remember(session: Session, project: ProjectRef, address: Address, tree: bytes) -> None:
    latest = list(dict.fromkeys([tree, *_remembered(session, project, address)]))[:_TREES_REMEMBERED]
    with session.objects.database.writing() as transaction:
        transaction.put(_memory_key(project, address), b"".join(latest))


def _outcome(session: Session, remote: Remote, root: TreeEntry, tag: str | None) -> Transferred:
    skipped = public_skipped(unreadable_in(session.objects.read_tree, root))
    return Transferred(
        root.id.hex(), tag, root.files_below, root.size, remote.requests, remote.moved_bytes, skipped
    )


def push(
    session: Session, project: ProjectRef, ref: StrPath, address: Address, tag: str | None, work: Work
) -> Transferred:
    with _connected(address) as remote:
        root = sources.complete(session, ref, work).entry
        with session.objects.database.reading() as transaction:
            if tag is None and isinstance(ref, str) and tags.find_tag(transaction, project, ref):
                tag = ref
        if tag is not None:
            naming.check_name(tag, "tag")
        remote.check_format(create=True)
        earlier = None if tag is None else remote.tag(tag)
        bases = _remembered(session, project, address) + ([earlier.tree] if earlier and earlier.tree else [])
        upload.push(remote, session.objects, root, bases, work)
        _remember(session, project, address, root.id)
        pause.point("push.before_tag")
        if tag is not None and earlier is not None and earlier.tree != root.id:
            _check_won(remote.move_tag(tag, earlier, root.id), earlier.tree, root.id, tag, address)
        return _outcome(session, remote, root, tag)


def _check_won(now: bytes | None, earlier: bytes | None, ours: bytes, tag: str, address: Address) -> None:
    if now is None or now == earlier:
        message = f"{address.url} has the tree, but refused to move the tag {tag}"
        raise MachineError("remote_down", message, "push again; the server must support conditional puts")
    if now != ours:
        message = (
            f"another push moved the tag {tag} to {now.hex()[:12]} meanwhile, so this push did not move it"
        )
        hint = f"this tree is on the remote as {ours.hex()[:12]}; pushing again moves the tag to it"
        raise ConflictError("tag_moved", message, hint)


def _find(remote: Remote, ref: str) -> bytes | None:
    if refs.is_full_id(ref):
        return bytes.fromhex(ref)
    if not naming.looks_like_id(ref):
        return None if naming.name_problem(ref) else remote.tag(ref).tree
    matches = [tree for tree in remote.trees() if tree.hex().startswith(ref.lower())]
    if len(matches) > 1:
        raise InputError("ambiguous_ref", f"several trees of the remote begin with {ref}", "give more digits")
    return matches[0] if matches else None


def _check_tag_is_free(session: Session, project: ProjectRef, annotation: Annotation, id: bytes) -> None:
    with session.objects.database.reading() as transaction:
        existing = tags.find_tag(transaction, project, annotation.tag or "")
    if existing is not None and existing.tree != id and not annotation.force:
        message = f"the tag {existing.name} names {existing.tree.hex()[:12]} here, and not {id.hex()[:12]}"
        raise InputError("tag_exists", message, use_option("moves it", force=True))


def pull(
    session: Session, project: ProjectRef, ref: str, address: Address, annotation: Annotation, work: Work
) -> Transferred:
    with _connected(address) as remote, session.ingest(work) as ingest:
        remote.check_format(create=False)
        id = _find(remote, ref)
        if id is None or (packs := remote.packs_of(id)) is None:
            ways = ("a remote knows the ids that were pushed", use("push", "gives it a tag", tag=...))
            raise InputError("unknown_ref", f"{address.url} has no tree or tag {ref}", *ways)
        _check_tag_is_free(session, project, annotation, id)
        try:
            root = download.pull(remote, id, packs, session.objects, ingest, work)
        except MachineError as error:
            if error.kind == "remote_down":
                with suppress(SnapstoreError):
                    ingest.commit()
            raise
        import_tree.commit(project, ingest, root, annotation)
        _remember(session, project, address, root.id)
        return _outcome(session, remote, root, annotation.tag)
