"""S3 as a remote's storage, through obstore. Its errors are never passed on, since they can hold keys."""

import os
import random
import re
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import urlsplit

from snapstore.errors import InputError, MachineError
from snapstore.transfer.remotes.storage import Fetched

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.1

_OTHER_CREDENTIALS = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_PASSING_STATUSES = (408, 409, 429)


def _has_credentials() -> bool:
    """Without any, the client would go looking for a metadata service, which nobody may have asked for."""
    variables = os.environ
    if variables.get("AWS_ACCESS_KEY_ID") and variables.get("AWS_SECRET_ACCESS_KEY"):
        return True
    wants_role = variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    needs_none = variables.get("AWS_SKIP_SIGNATURE", "").lower() == "true"
    return wants_role or needs_none or any(map(variables.get, _OTHER_CREDENTIALS))


def _endpoint(given: str | None) -> str | None:
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    endpoint = given or next(filter(None, map(os.environ.get, names)), None)
    if endpoint is not None and not re.fullmatch(r"https?://[\w.\[\]:-]+(/[\w./-]*)?", endpoint, re.ASCII):
        hint = "it looks like https://s3.example.com, and has no user or password"
        raise InputError("usage", "the S3 endpoint is not a URL of the right form", hint)
    return endpoint and endpoint.rstrip("/")


class S3Storage:
    def __init__(self, bucket: str, prefix: str, endpoint: str | None, timeout: float) -> None:
        try:
            import obstore.exceptions
            from obstore.store import S3Store
        except ImportError:
            hint = "install snapstore with its extra: `pip install '.[s3]'`"
            raise MachineError(
                "missing_extra", "obstore, which s3:// needs, is not installed", hint
            ) from None
        if not _has_credentials():
            hint = (
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for a role, AWS_EC2_METADATA_DISABLED=false"
            )
            raise MachineError("remote_denied", "there are no S3 credentials", hint)
        endpoint = _endpoint(endpoint)
        self._errors = obstore.exceptions
        self._bucket = bucket
        self._server = urlsplit(endpoint).netloc if endpoint else "S3"
        options: dict[str, Any] = {
            "client_options": {
                "allow_http": bool(endpoint and endpoint.startswith("http:")),
                "timeout": timedelta(seconds=timeout),
            },
            # Its own retries do not cover every cut body, so all of them are made here.
            "retry_config": {"max_retries": 0, "backoff": {}, "retry_timeout": timedelta(seconds=timeout)},
            **({"endpoint": endpoint} if endpoint else {}),
        }
        try:
            if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
                raise ValueError(bucket)
            self._store = S3Store(bucket, prefix=prefix or None, **options)
        except (ValueError, self._errors.BaseError):
            raise InputError(
                "usage", f"s3://{bucket}/{prefix} is not a usable remote", "check its name"
            ) from None

    def _request(self, call: Callable[[], T]) -> T | None:
        """None if there is no such object, or a condition did not hold."""
        for attempt in range(ATTEMPTS):
            time.sleep(attempt and FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1))
            try:
                return call()
            except (self._errors.BaseError, OSError) as error:
                cause = self._passing_cause(error)
                if cause is None:
                    return None
        hint = "run the same command again: it goes on where this one stopped"
        raise MachineError("remote_down", f"{self._server} failed {ATTEMPTS} times ({cause})", hint)

    def _passing_cause(self, error: Exception) -> str | None:
        """Describes a failure that is worth a retry, and raises for any other."""
        text = str(error)
        code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
        status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
        if code == "NoSuchBucket":
            message = f"{self._server} has no bucket {self._bucket}"
            raise MachineError("no_bucket", message, "check its name, or create it first") from None
        if status in (401, 403):
            message = (
                f"{self._server} refused the credentials for the bucket {self._bucket} ({code or status})"
            )
            hint = (
                "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that the key may read, write and list"
            )
            raise MachineError("remote_denied", message, hint) from None
        unmet = (self._errors.PreconditionError, self._errors.AlreadyExistsError)
        if isinstance(error, (FileNotFoundError, *unmet)) or status == 416:
            return None
        if (
            "redirect" in text.lower()
            or (0 < status < 500 and status not in _PASSING_STATUSES)
            or status == 501
        ):
            message = f"{self._server} refused a request ({code or status or 'a redirect'})"
            raise MachineError("remote_down", message, "check AWS_REGION and the endpoint") from None
        if status:
            return f"status {status}"
        return (
            "no answer in time" if re.search("timed ?out", text, re.IGNORECASE) else "the connection failed"
        )

    def get(self, key: str, most: int) -> Fetched | None:
        def fetch() -> Fetched:
            result = self._store.get(key)
            version = {"e_tag": result.meta["e_tag"] or ""}
            return Fetched(bytes(result.bytes()) if result.meta["size"] <= most else b"", version)

        return self._request(fetch)

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        return self._request(lambda: bytes(self._store.get_range(key, start=start, length=size)))

    def put(self, key: str, content: bytes) -> None:
        if not self._put(key, content, "overwrite"):
            message = f"{self._server} would not store an object in the bucket {self._bucket}"
            raise MachineError("remote_down", message, "check the bucket's name and the endpoint")

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        return self._put(key, content, version or "create")

    def _put(self, key: str, content: bytes, mode: Any) -> bool:
        return (
            self._request(lambda: self._store.put(key, content, mode=mode, use_multipart=False)) is not None
        )

    def sizes(self, folder: str) -> dict[str, int]:
        listed = self._request(lambda: self._store.list(folder).collect()) or []
        return {item["path"].rpartition("/")[2]: item["size"] for item in listed}
