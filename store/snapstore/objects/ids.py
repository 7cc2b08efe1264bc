"""How blobs and trees get their ids."""

from collections.abc import Iterable

from blake3 import blake3

ID_SIZE = 32
DIGEST_SIZE = 16
NO_ID = bytes(ID_SIZE)

_TREE_CONTEXT = "snapstore 2026-12-25 tree v1"


def blob_id(content: bytes | memoryview) -> bytes:
    return blake3(content).digest()


def blob_ids(contents: Iterable[bytes | memoryview]) -> list[bytes]:
    return list(map(blake3.digest, map(blake3, contents)))


def tree_id(encoded: bytes) -> bytes:
    return blake3(encoded, derive_key_context=_TREE_CONTEXT).digest()


def short_digest(data: bytes) -> bytes:
    """Stands for a path or a name in a database key, where the text itself could be too long."""
    return blake3(data).digest(DIGEST_SIZE)
