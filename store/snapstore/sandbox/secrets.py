"""Recognises files that look like secrets, by their name or their content."""

import re
from collections.abc import Callable, Iterable
from itertools import islice

from snapstore.compare.tree_diff import Difference
from snapstore.objects import paths
from snapstore.objects.trees import REGULAR_KINDS, TreeEntry

VERSION = 2
"""Raise it when the rules here change, so that remembered findings are not reused."""

_TEMPLATE_WORDS = frozenset({b"example", b"sample", b"template", b"dist", b"defaults"})
_KEY_NAMES = frozenset({b"id_rsa", b"id_dsa", b"id_ecdsa", b"id_ecdsa_sk", b"id_ed25519", b"id_ed25519_sk"})
_KEY_SUFFIXES = (b".key", b".p12", b".pfx", b".ppk", b".jks", b".keystore")
_CREDENTIAL_NAMES = frozenset(
    b".netrc _netrc .pypirc .pgpass .git-credentials .htpasswd kubeconfig"
    b" credentials credentials.json credentials.toml service-account.json terraform.tfstate"
    b" secrets.json secrets.yml secrets.yaml secrets.toml".split()
)
_CREDENTIAL_PATHS = (b"/.docker/config.json", b"/.kube/config")
# A value such as ${NPM_TOKEN} only names a variable.
_NPM_LOGIN = rb"(?i)(?:_auth|_authToken|_password)[ \t]*=[ \t\"']*(?!\$\{)[^\s\"']"
_LARGEST_KEY_BYTES = 32 << 10
_BATCH_FILES = 512


def reason_by_name(path: bytes) -> str | None:
    name = paths.split(path)[1].lower()
    if name.endswith(b".d.ts"):
        return None
    if name == b".env" or name.startswith(b".env.") or name.endswith(b".env"):
        return "env_file" if _TEMPLATE_WORDS.isdisjoint(name.split(b".")) else None
    if name in _KEY_NAMES or name.endswith(_KEY_SUFFIXES):
        return "private_key"
    if name in _CREDENTIAL_NAMES or (b"/" + path).endswith(_CREDENTIAL_PATHS):
        return "credentials"
    return None


def reason_by_content(path: bytes, content: bytes) -> str | None:
    if begins_like_a_key(content):
        return "private_key"
    if paths.split(path)[1].lower() == b".npmrc" and re.search(_NPM_LOGIN, content):
        return "credentials"
    return None


def begins_like_a_key(content: bytes) -> bool:
    first_line = content[:200].removeprefix(b"\xef\xbb\xbf").lstrip().partition(b"\n")[0]
    if first_line.startswith(b"-----BEGIN "):
        return b"PRIVATE KEY" in first_line
    return first_line.startswith((b"PuTTY-User-Key-File-", b"AGE-SECRET-KEY-"))


def updated_secrets(
    known: dict[bytes, str],
    differences: Iterable[Difference],
    read: Callable[[list[tuple[bytes, TreeEntry]]], list[bytes]],
) -> dict[bytes, str]:
    """The secrets of a tree, from those of an earlier one. It reads only files that have changed."""
    secrets = dict(known)
    remaining = iter(differences)
    while batch := list(islice(remaining, _BATCH_FILES)):
        to_read = []
        for path, old, new in batch:
            if old is not None and old.kind in REGULAR_KINDS:
                secrets.pop(path, None)
            if new is None or new.kind not in REGULAR_KINDS:
                continue
            if reason := reason_by_name(path):
                secrets[path] = reason
            elif new.size <= _LARGEST_KEY_BYTES:
                to_read.append((path, new))
        for (path, _), content in zip(to_read, read(to_read), strict=True):
            if reason := reason_by_content(path, content):
                secrets[path] = reason
    return secrets
