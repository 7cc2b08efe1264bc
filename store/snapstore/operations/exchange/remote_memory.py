"""What a store remembers of a remote: the trees that it exchanged last, and the tags that it saw."""

import os

from snapstore.objects import keys
from snapstore.objects.ids import DIGEST_SIZE, ID_SIZE, short_digest
from snapstore.objects.transaction import Transaction
from snapstore.session import Session

_TREES_REMEMBERED = 4
_ANY_PROJECT = bytes(DIGEST_SIZE)


def url_key(url: str) -> bytes:
    return short_digest(os.fsencode(url.rstrip("/")))


class RemoteMemory:
    def __init__(self, session: Session, url: str) -> None:
        self._database, self._project, self._url = (
            session.objects.database,
            session.require_project(),
            url_key(url),
        )
        self._key = keys.EXCHANGED + self._project.key + self._url

    def _trees(self, transaction: Transaction) -> list[bytes]:
        joined = transaction.get(self._key) or b""
        return [joined[start : start + ID_SIZE] for start in range(0, len(joined), ID_SIZE)]

    def _shared_key(self, tag: str) -> bytes | None:
        return None if self._project.is_confined else keys.EXCHANGED + _ANY_PROJECT + self._url + tag.encode()

    def trees(self) -> list[bytes]:
        """Newest first."""
        with self._database.reading() as transaction:
            return self._trees(transaction)

    def seen(self, tag: str) -> list[bytes]:
        """The values from which this history may move the tag.

        Another project's pushes do not count, or two checkouts in one store would overwrite each other.
        """
        with self._database.reading() as transaction:
            if own := transaction.get(self._key + tag.encode()):
                return [own]
            pulled = transaction.get(shared) if (shared := self._shared_key(tag)) else None
            return self._trees(transaction) + ([pulled] if pulled else [])

    def note(self, tree: bytes, tag: str | None, *, was_pulled: bool) -> None:
        with self._database.writing() as transaction:
            latest = list(dict.fromkeys([tree, *self._trees(transaction)]))[:_TREES_REMEMBERED]
            transaction.put(self._key, b"".join(latest))
            if tag is not None:
                transaction.put(self._key + tag.encode(), tree)
                if was_pulled and (shared := self._shared_key(tag)):
                    transaction.put(shared, tree)
