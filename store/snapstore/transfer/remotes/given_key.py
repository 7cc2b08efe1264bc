"""S3 credentials that a caller gives to one handle."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeAlias

from snapstore.errors import InputError

Credentials: TypeAlias = Mapping[str, str | None] | Callable[[], Mapping[str, str | None]]

_REQUIRED = ("access_key_id", "secret_access_key")
_OPTIONAL = ("session_token", "region")


class GivenKey:
    """Stands where a profile would, so that nothing of the environment's key is mixed into it."""

    source = "the handle's `credentials`"
    endpoint = None

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.renew()
        self.region = self._key.get("region")

    def renew(self) -> None:
        key = self._credentials() if callable(self._credentials) else self._credentials
        is_complete = isinstance(key, Mapping) and all(map(key.get, _REQUIRED))
        if not is_complete or not key.keys() <= {*_REQUIRED, *_OPTIONAL}:
            message = f"`credentials` needs {' and '.join(_REQUIRED)}, and may have {' and '.join(_OPTIONAL)}"
            raise InputError("usage", message, "give a mapping, or a function that returns one")
        for name, value in key.items():
            # obstore panics on what cannot go into a header.
            if not (value is None or (isinstance(value, str) and value.isascii() and value.isprintable())):
                raise InputError("usage", f"the {name} is not one line of ASCII text", "check `credentials`")
        self._key = key

    def for_obstore(self) -> dict[str, Any]:
        key = self._key
        # It expires at once, so that obstore asks again for the next request.
        more = {"token": key.get("session_token") or None, "expires_at": datetime.now(UTC)}
        return {name: key[name] for name in _REQUIRED} | more
