"""One transaction on the database. Everything it returns is a copy, and outlives it."""

from binascii import crc32
from collections.abc import Iterable, Iterator
from itertools import repeat, takewhile
from typing import TypeVar

import lmdb
import msgspec

from snapstore.errors import damaged
from snapstore.objects import keys
from snapstore.objects.record_file import Changes

T = TypeVar("T")

IDENTITIES = {1: b"snapstore", 2: b"snapstore 2", 3: b"snapstore 3"}
"""By format."""

_FORMATS = {identity: version for version, identity in IDENTITIES.items()}
_CHECKSUM_SIZE = 4


def decode_record(value: bytes, record_type: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(value, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(f"a record in the database cannot be read ({error})") from None


def _with_checksum(key: bytes, value: bytes) -> bytes:
    return value + crc32(value, crc32(key)).to_bytes(_CHECKSUM_SIZE, "big")


def _if_intact(key: bytes, stored: bytes) -> bytes | None:
    value = stored[:-_CHECKSUM_SIZE]
    return value if _with_checksum(key, value) == stored else None


def _checked(key: bytes, stored: bytes) -> bytes:
    if (value := _if_intact(key, stored)) is None:
        raise damaged("a record in the database does not match its checksum")
    return value


class Transaction:
    """Adds and checks the checksums of durable keys, and notes the changes to them."""

    def __init__(self, raw: "lmdb.Transaction[bytes]") -> None:
        self._raw = raw
        self.changes: Changes = {}

    @property
    def store_format(self) -> int:
        return _FORMATS.get(self._raw.get(keys.IDENTITY) or b"", 2)

    def commit_number(self) -> int | None:
        """None if it is damaged."""
        if self.store_format == 1:
            return 0
        value = _if_intact(keys.COMMIT_NUMBER, self._raw.get(keys.COMMIT_NUMBER) or b"")
        return None if value is None else int.from_bytes(value, "big")

    def set_commit_number(self, number: int) -> None:
        self._raw.put(keys.COMMIT_NUMBER, _with_checksum(keys.COMMIT_NUMBER, number.to_bytes(8, "big")))

    def durable_values(self) -> dict[bytes, bytes | None]:
        """None for a value that fails its checksum."""
        values: dict[bytes, bytes | None] = {}
        cursor = self._raw.cursor()
        is_positioned = cursor.first()
        while is_positioned:
            key = cursor.key()
            if key[0] in keys.DERIVED:
                is_positioned = cursor.set_range(bytes([key[0] + 1]))
            else:
                values[key] = _if_intact(key, cursor.value()) if self.store_format > 1 else cursor.value()
                is_positioned = cursor.next()
        return values

    def get(self, key: bytes) -> bytes | None:
        value = self._raw.get(key)
        return _checked(key, value) if value is not None and self._is_guarded(key) else value

    def get_all(self, prefix: bytes, ids: Iterable[bytes]) -> list[bytes]:
        """Only for derived keys. A key that is missing gives an empty value."""
        return list(map(self._raw.get, map(prefix.__add__, ids), repeat(b"")))

    def has(self, key: bytes) -> bool:
        return bool(self._raw.cursor().set_key(key))

    def lacking(self, prefix: bytes, ids: Iterable[bytes]) -> set[bytes]:
        find = self._raw.cursor().set_key
        return {id for id in ids if not find(prefix + id)}

    def put(self, key: bytes, value: bytes) -> None:
        if self._is_guarded(key):
            self.changes[key] = value
            value = _with_checksum(key, value)
        self._raw.put(key, value)

    def put_all(self, prefix: bytes, items: dict[bytes, bytes], *, overwrite: bool) -> None:
        """Only for derived keys."""
        # Sorted puts are several times faster, and fill their pages better.
        ordered = sorted(items)
        pairs = zip(map(prefix.__add__, ordered), map(items.__getitem__, ordered), strict=True)
        self._raw.cursor().putmulti(pairs, overwrite=overwrite)

    def delete(self, key: bytes) -> None:
        if self._raw.delete(key) and self._is_guarded(key):
            self.changes[key] = None

    def delete_all(self, keys: Iterable[bytes]) -> None:
        for key in sorted(keys):
            self.delete(key)

    def items(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The keys that begin with `prefix`, from `prefix + start` on, with their values."""
        cursor, is_guarded = self._raw.cursor(), self._is_guarded(prefix)
        if cursor.set_range(prefix + start):
            for key, value in cursor:
                if not key.startswith(prefix):
                    return
                yield key, _checked(key, value) if is_guarded else value

    def batches(
        self, prefix: bytes, batch_bytes: int, start: bytes = b""
    ) -> Iterator[tuple[list[bytes], tuple[bytes, ...]]]:
        """As `items`, but keys and values come in batches with about `batch_bytes` of values."""
        batch_keys, values, size = [], [], 0
        for key, value in self.items(prefix, start):
            batch_keys.append(key)
            values.append(value)
            size += len(value)
            if size >= batch_bytes:
                yield batch_keys, tuple(values)
                batch_keys, values, size = [], [], 0
        if values:
            yield batch_keys, tuple(values)

    def keys(self, prefix: bytes) -> Iterator[bytes]:
        cursor = self._raw.cursor()
        if cursor.set_range(prefix):
            yield from takewhile(lambda key: key.startswith(prefix), cursor.iternext(keys=True, values=False))

    def load(self, key: bytes, record_type: type[T]) -> T | None:
        value = self.get(key)
        return None if value is None else decode_record(value, record_type)

    def save(self, key: bytes, record: object) -> None:
        self.put(key, msgspec.msgpack.encode(record))

    def records(self, prefix: bytes, record_type: type[T]) -> Iterator[tuple[bytes, T]]:
        for key, value in self.items(prefix):
            yield key, decode_record(value, record_type)

    def newest_first(self, prefix: bytes, record_type: type[T], before: int | None = None) -> Iterator[T]:
        """The records whose keys are `prefix` and a big-endian 64-bit number, highest number first."""
        cursor, is_guarded = self._raw.cursor(), self._is_guarded(prefix)
        end = b"\xff" * 9 if before is None or before >> 64 else before.to_bytes(8, "big")
        positioned = cursor.prev() if cursor.set_range(prefix + end) else cursor.last()
        while positioned and cursor.key().startswith(prefix):
            yield decode_record(_checked(*cursor.item()) if is_guarded else cursor.value(), record_type)
            positioned = cursor.prev()

    def _is_guarded(self, key: bytes) -> bool:
        return key[0] not in keys.DERIVED and self.store_format > 1
