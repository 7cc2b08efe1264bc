"""Tokens that are limited to one project or to a prefix of namespaces, and what a request may reach."""

import hashlib
import secrets
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from snapstore import InputError, Project, Store
from snapstore_cli.server.saved import Saved

_ID_DIGITS = 16


class Grant(Struct, frozen=True, forbid_unknown_fields=True):
    """A field that only a later version knows may be a further limit, so such a token does not work."""

    access: Literal["read", "write"]
    label: str
    created: datetime
    namespaces: str | None = None
    project: str | None = None
    history: bytes | None = None
    """The project's own name in the store. With `--project`, one folder can have several histories."""


class Access(NamedTuple):
    grant: Grant | None
    """None for the server's own token, which allows everything."""

    @property
    def is_owner(self) -> bool:
        return self.grant is None

    @property
    def may_write(self) -> bool:
        return self.grant is None or self.grant.access == "write"

    def reaches_namespace(self, name: str) -> bool:
        """A prefix ends where a part of the name does: `alice` is not a prefix of `alice2/x`."""
        if self.grant is None:
            return True
        prefix = self.grant.namespaces
        return prefix is not None and (name == prefix or name.startswith(prefix.removesuffix("/") + "/"))

    def reaches_project(self, name: str, served: Project | None) -> bool:
        if self.grant is None:
            return True
        return name == self.grant.project and (served is None or history_of(served) == self.grant.history)


def history_of(project: Project) -> bytes:
    return project.name.encode(errors="surrogateescape")


class Tokens:
    """Each is kept under its hash, whose first digits are its id. It is random, so a fast hash is enough."""

    def __init__(self, store: Store) -> None:
        self._saved = Saved(store, "tokens", Grant)

    def grant_of(self, token: str) -> Grant | None:
        return self._saved.get(_hashed(token))

    def create(self, grant: Grant) -> tuple[str, str]:
        """Returns the id and the token."""
        token = f"snap_{secrets.token_urlsafe(32)}"
        with self._saved.locked():
            self._saved.put(key := _hashed(token), grant)
        return key[:_ID_DIGITS], token

    def by_id(self) -> dict[str, Grant]:
        """Oldest first."""
        by_age = sorted(self._saved.all().items(), key=lambda item: item[1].created)
        return {key[:_ID_DIGITS]: grant for key, grant in by_age}

    def revoke(self, id: str) -> Grant:
        with self._saved.locked():
            for key, grant in self._saved.all().items():
                if key[:_ID_DIGITS] == id:
                    self._saved.delete(key)
                    return grant
        # What was given may be a token, so it is not repeated.
        raise InputError("unknown_token", "no token has that id", "GET /api/v1/tokens lists them")


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
