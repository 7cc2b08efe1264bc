"""Reads a profile in `~/.aws` through botocore, which also knows SSO, roles and `credential_process`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from snapstore.errors import MachineError, SnapstoreError

NO_EXTRA_HINT = "install snapstore with its extra: `pip install '.[s3]'`"
_NO_CREDENTIALS_HINT = (
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "
    "for an instance's role, set AWS_EC2_METADATA_DISABLED=false"
)

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
# botocore would go on to these if the profile has no key, and the last two ask a metadata service.
_NOT_PROFILES = ("env", "ec2-credentials-file", "boto-config", "container-role", "iam-role")


def chosen() -> "Profile | None":
    """None if obstore finds the credentials in the environment, or needs none."""
    variables = os.environ
    has_key = variables.get("AWS_ACCESS_KEY_ID") and variables.get("AWS_SECRET_ACCESS_KEY")
    if has_key or variables.get("AWS_SKIP_SIGNATURE", "").lower() == "true":
        return None
    if name := variables.get("AWS_PROFILE"):
        return Profile(name)
    wants_instance_role = variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    if wants_instance_role or any(map(variables.get, _ROLE_VARIABLES)):
        return None
    if any(os.path.exists(os.path.expanduser(variables.get(*place))) for place in _FILES.items()):
        return Profile("default")
    # obstore would go looking for a metadata service, which nobody has asked for.
    raise MachineError("remote_denied", "there are no S3 credentials", _NO_CREDENTIALS_HINT)


class Profile:
    def __init__(self, name: str) -> None:
        try:
            import botocore.session  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ImportError:
            message = "botocore, which reads the profiles in ~/.aws, is not installed"
            raise MachineError("missing_extra", message, NO_EXTRA_HINT) from None
        self.source = f"the AWS profile '{name}'"
        with self._explaining_errors():
            session = botocore.session.Session(profile=name)
            if name not in session.available_profiles:
                message = f"there are no S3 credentials: the AWS settings have no profile '{name}'"
                raise MachineError("remote_denied", message, _NO_CREDENTIALS_HINT)
            settings = session.get_scoped_config()
            services = session.full_config.get("services", {}).get(settings.get("services"), {})
            for_s3 = services.get("s3", {})
            self.endpoint: str | None = for_s3.get("endpoint_url") or settings.get("endpoint_url")
            self.region: str | None = settings.get("region")
            sources = session.get_component("credential_provider")
            for source in _NOT_PROFILES:
                sources.remove(source)
            self._credentials = session.get_credentials()
        if self._credentials is None:
            message = f"there are no S3 credentials in the AWS profile '{name}'"
            raise MachineError("remote_denied", message, _NO_CREDENTIALS_HINT)
        self.renew()

    def renew(self) -> None:
        """Fetches new credentials if these are about to expire. obstore would hide why that failed."""
        with self._explaining_errors():
            self._key = self._credentials.get_frozen_credentials()

    def for_obstore(self) -> dict[str, Any]:
        return {
            "access_key_id": self._key.access_key,
            "secret_access_key": self._key.secret_key,
            "token": self._key.token,
            # So that obstore asks again for the next request.
            "expires_at": datetime.now(UTC),
        }

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except SnapstoreError:
            raise
        # botocore lets many types through, from a JSON error in a helper's output to a missing program.
        # Their texts may quote a key, so only the type is shown.
        except Exception as error:
            message = f"cannot get credentials from {self.source} ({type(error).__name__})"
            hint = "`aws sts get-caller-identity` shows the cause; `aws sso login` renews an SSO session"
            raise MachineError("remote_denied", message, hint) from None
