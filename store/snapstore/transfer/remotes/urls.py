"""Turns a remote's URL into the storage that it names."""

import os
from urllib.parse import quote, unquote, urlsplit

from snapstore.errors import InputError
from snapstore.transfer.remotes.folder_storage import FolderStorage
from snapstore.transfer.remotes.given_key import Credentials
from snapstore.transfer.remotes.storage import Storage

_YEAR = 365 * 86400


def open_storage(url: str, endpoint: str | None, timeout: float, credentials: Credentials | None) -> Storage:
    if not timeout > 0:
        message = "the time limit must be more than 0"
        raise InputError("usage", message, "give the number of seconds that one request may take")
    forms = "a remote is s3://BUCKET/PREFIX or file:///PATH"
    try:
        parts = urlsplit(str(url))
    except ValueError:
        raise InputError("usage", "the remote's address is not a URL", forms) from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        # The URL is not repeated, since it may hold a secret.
        hint = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        if parts.scheme == "file":
            hint = "in a folder's name, write %3F for `?` and %23 for `#`"
        raise InputError("usage", "a remote's URL cannot contain a user, a password, `?` or `#`", hint)
    if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path.startswith("/"):
        if credentials is not None:
            raise InputError(
                "usage", "a folder takes no credentials", "its permissions decide who may use it"
            )
        if "\0" not in (path := unquote(parts.path, errors="surrogateescape")):
            return FolderStorage(path)
    elif parts.scheme == "s3" and parts.netloc:
        from snapstore.transfer.remotes.s3 import S3Storage

        return S3Storage(parts.netloc, parts.path.strip("/"), endpoint, min(timeout, _YEAR), credentials)
    elif not parts.scheme and os.path.isdir(url):
        forms = f"that folder is file://{quote(os.fsencode(os.path.abspath(url)))}"
    raise InputError("usage", f"{url} is not a remote's URL", forms)
