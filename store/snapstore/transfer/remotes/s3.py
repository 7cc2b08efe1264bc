"""S3 as a remote's storage, through obstore. Its errors are never passed on, since they can hold keys."""

import os
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from snapstore.errors import InputError, MachineError
from snapstore.remedies import use_option
from snapstore.transfer.remotes import aws_profile
from snapstore.transfer.remotes.given_key import Credentials, GivenKey
from snapstore.transfer.remotes.storage import Fetched, Listed

if TYPE_CHECKING:
    from obstore.store import S3Store

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.1

_RETRIED_STATUSES = (408, 409, 429)
_EXPIRED_CODES = ("ExpiredToken", "TokenRefreshRequired")
_TIMED_OUT = "no answer in time"
_LARGEST_SMALL_REQUEST = 1 << 20
# With the default timeout, a pack of 16 MiB then gets through at 150 kbit/s.
_MOST_TIMEOUT_FACTOR = 8
# A request that took this share of the timeout would also finish while sharing the link with the others.
_QUICK_SHARE = 1 / 16
# Long enough for the requests that are queued. A `Tree` outlives an outage, and must be able to try again.
_SECONDS_GIVEN_UP = 1


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _endpoint(given: str | None, profile: aws_profile.Profile | GivenKey | None) -> str | None:
    endpoint = given or _first_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    endpoint = endpoint or (profile.endpoint if profile else None)
    if endpoint is not None and not re.fullmatch(r"https?://[\w.\[\]:-]+(/[\w./-]*)?", endpoint, re.ASCII):
        hint = "give a URL such as https://s3.example.com, with no user or password"
        raise InputError("usage", "the S3 endpoint is not a URL of the right form", hint)
    return endpoint and endpoint.rstrip("/")


def _nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp()) * 1_000_000_000


class S3Storage:
    """obstore's timeout covers a whole request, so it cannot tell a slow link from a dead one.

    Once a large request has timed out, large requests therefore go one at a time, and get twice as long
    after each timeout. Each follows a small request with the plain timeout, so a dead link fails no later.
    """

    def __init__(
        self, bucket: str, prefix: str, endpoint: str | None, timeout: float, credentials: Credentials | None
    ) -> None:
        try:
            import obstore.exceptions
        except ImportError:
            message = "obstore, which s3:// needs, is not installed"
            raise MachineError("missing_extra", message, aws_profile.NO_EXTRA_HINT) from None
        self._errors = obstore.exceptions
        self._profile = aws_profile.chosen() if credentials is None else GivenKey(credentials)
        self._endpoint = _endpoint(endpoint, self._profile)
        self._server = urlsplit(self._endpoint).netloc if self._endpoint else "S3"
        self._bucket, self._prefix, self._timeout = bucket, prefix, timeout
        self._timeout_factor = 1
        self._one_large_request = threading.Lock()
        self._gave_up: MachineError | None = None
        self._gave_up_at = 0.0
        try:
            if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
                raise ValueError(bucket)
            self._client = self._new_client(timeout)
        except (ValueError, self._errors.BaseError):
            message = f"s3://{bucket}/{prefix} is not a usable remote"
            raise InputError("usage", message, "check its name") from None

    def _new_client(self, timeout: float) -> "S3Store":
        from obstore.store import S3Store

        options: dict[str, Any] = {
            "client_options": {
                "allow_http": bool(self._endpoint and self._endpoint.startswith("http:")),
                "timeout": timedelta(seconds=timeout),
            },
            # obstore does not retry every answer that is cut short, so all retries are made here.
            "retry_config": {"max_retries": 0, "backoff": {}, "retry_timeout": timedelta(seconds=timeout)},
        }
        if self._endpoint:
            options["endpoint"] = self._endpoint
        if self._profile:
            options["credential_provider"] = self._profile.for_obstore
            options["skip_signature"] = False
            is_given = isinstance(self._profile, GivenKey)
            if self._profile.region and (is_given or not _first_variable("AWS_REGION", "AWS_DEFAULT_REGION")):
                options["region"] = self._profile.region
        return S3Store(self._bucket, prefix=self._prefix or None, **options)

    def _request(
        self, call: Callable[["S3Store"], T], size: int = 0, *, is_conditional: bool = False
    ) -> T | None:
        """None if there is no such object, or a condition did not hold. `size` is the most that it moves."""
        is_large, is_alone = size > _LARGEST_SMALL_REQUEST, False
        with ExitStack() as turn:
            for attempt in range(ATTEMPTS):
                time.sleep(attempt and FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1))
                if is_large and not is_alone and self._timeout_factor > 1:
                    is_alone = turn.enter_context(self._one_large_request)
                # Fail at once, so that each waiting request does not go through all its attempts too.
                if is_alone and self._gave_up and time.monotonic() - self._gave_up_at < _SECONDS_GIVEN_UP:
                    raise self._gave_up
                if self._profile:
                    self._profile.renew()
                try:
                    return self._call_slowly(call) if is_alone else call(self._client)
                except (self._errors.BaseError, OSError) as error:
                    cause = self._cause_to_retry(error, is_conditional)
                if cause is None:
                    return None
                if is_large and cause == _TIMED_OUT:
                    factor = 2 * self._timeout_factor if is_alone else max(2, self._timeout_factor)
                    self._timeout_factor = min(factor, _MOST_TIMEOUT_FACTOR)
            again = "run the same command again: it goes on where this one stopped"
            slow = (again, use_option("gives a slow link more time", timeout=...))
            message = f"{self._server} failed {ATTEMPTS} times ({cause})"
            self._gave_up_at = time.monotonic()
            self._gave_up = MachineError("remote_down", message, *slow if cause == _TIMED_OUT else again)
            raise self._gave_up

    def _call_slowly(self, call: Callable[["S3Store"], T]) -> T:
        self._client.list("no-such-folder").collect()
        began = time.monotonic()
        result = call(self._new_client(self._timeout * self._timeout_factor))
        if time.monotonic() - began < self._timeout * _QUICK_SHARE:
            self._timeout_factor = 1
        return result

    def _cause_to_retry(self, error: Exception, is_conditional: bool) -> str | None:
        """None if the error only means "not there" or "condition not met". Raises if a retry is futile."""
        text = str(error)
        code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
        status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
        if refusal := self._refusal(code, status, is_conditional):
            raise refusal from None
        unmet = (self._errors.PreconditionError, self._errors.AlreadyExistsError)
        if isinstance(error, (FileNotFoundError, *unmet)) or status == 416:
            return None
        if code == "RequestTimeout" or status == 408:
            return _TIMED_OUT
        is_final = (0 < status < 500 and status not in _RETRIED_STATUSES) or status == 501
        if is_final or "redirect" in text.lower():
            message = f"{self._server} refused a request ({code or status or 'a redirect'})"
            raise MachineError("remote_down", message, "check AWS_REGION and the endpoint") from None
        if status:
            return f"status {status}"
        return _TIMED_OUT if re.search("timed ?out", text, re.IGNORECASE) else "the connection failed"

    def _refusal(self, code: str, status: int, is_conditional: bool) -> MachineError | None:
        """The error for an answer that names something which the user has to change."""
        source = self._profile.source if self._profile else "the AWS_* variables"
        if code == "NoSuchBucket":
            message = f"{self._server} has no bucket {self._bucket}"
            return MachineError("no_bucket", message, "check its name, or create it first")
        if code in _EXPIRED_CODES:
            hint = f"renew the credentials in {source}, and run the same command again"
            return MachineError("remote_denied", f"the session token for {self._server} has expired", hint)
        if code == "RequestTimeTooSkewed":
            message = f"{self._server} refused a request, since this machine's clock is too far from its own"
            return MachineError("remote_denied", message, "set the clock")
        if status in (401, 403) or code == "InvalidToken":
            cause = code or status
            message = f"{self._server} refused the credentials for the bucket {self._bucket} ({cause})"
            hint = (
                f"check the key in {source}, and that it may read, write, list and, for `remote gc`, delete"
            )
            return MachineError("remote_denied", message, hint)
        if is_conditional and (status == 501 or code == "NotImplemented"):
            message = f"{self._server} does not support conditional puts (If-Match and If-None-Match)"
            hint = "a push needs them to move tags safely; upgrade the server, or use another remote"
            return MachineError("remote_down", message, hint)
        return None

    def get(self, key: str, most: int) -> Fetched | None:
        def fetch(client: "S3Store") -> Fetched:
            result = client.get(key)
            meta = result.meta
            content = bytes(result.bytes()) if meta["size"] <= most else b""
            return Fetched(content, {"e_tag": meta["e_tag"] or ""}, _nanoseconds(meta["last_modified"]))

        return self._request(fetch, most)

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        return self._request(lambda client: bytes(client.get_range(key, start=start, length=size)), size)

    def put(self, key: str, content: bytes) -> None:
        if self._request(lambda client: client.put(key, content, use_multipart=False), len(content)) is None:
            message = f"{self._server} would not store an object in the bucket {self._bucket}"
            raise MachineError("remote_down", message, "check the bucket's name and the endpoint")

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        mode: Any = version or "create"
        stored = self._request(
            lambda client: client.put(key, content, mode=mode, use_multipart=False), is_conditional=True
        )
        return stored is not None

    def list(self, folder: str) -> dict[str, Listed]:
        listed = self._request(lambda client: client.list_with_delimiter(folder)["objects"]) or ()
        return {
            item["path"].rpartition("/")[2]: Listed(item["size"], _nanoseconds(item["last_modified"]))
            for item in listed
        }

    def delete(self, key: str) -> None:
        self._request(lambda client: client.delete(key))
