"""A record that is compressed and carries its own checksum, for bundles and remotes."""

from typing import Annotated, TypeAlias, TypeVar

import msgspec

from snapstore.errors import limit_passed
from snapstore.objects.compression import compress_densely, declared_size, decompress_frame
from snapstore.objects.ids import DIGEST_SIZE, ID_SIZE, short_digest
from snapstore.transfer.foreign_packs import LARGEST_RECORD, InvalidDataError

T = TypeVar("T")

Id: TypeAlias = Annotated[bytes, msgspec.Meta(min_length=ID_SIZE, max_length=ID_SIZE)]
Nanoseconds: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]

_MOST_BYTES_FOR_ONE = 64
"""Without a limit, a forged record of a few kilobytes could decode to many gigabytes of objects."""


def seal(record: object) -> bytes:
    if len(encoded := msgspec.msgpack.encode(record)) > LARGEST_RECORD:
        raise limit_passed("the history is larger than the limit of 256 MiB", "forget some of it")
    stored = compress_densely(encoded).ljust(-(-len(encoded) // _MOST_BYTES_FOR_ONE), b"\0")
    return short_digest(stored) + stored


def unseal(sealed: bytes, record_type: type[T], what: str) -> T:
    digest, stored = sealed[:DIGEST_SIZE], sealed[DIGEST_SIZE:]
    if short_digest(stored) != digest:
        raise InvalidDataError(f"{what} does not match its checksum")
    try:
        if not 0 <= (size := declared_size(stored)) <= min(LARGEST_RECORD, len(stored) * _MOST_BYTES_FOR_ONE):
            raise ValueError(size)
        return msgspec.msgpack.decode(decompress_frame(stored, size), type=record_type)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise InvalidDataError(f"{what} cannot be read") from None
