"""One transaction on the database. Everything it returns is a copy, and outlives it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import lmdb
import msgspec

from snapstore.errors import damaged

T = TypeVar("T")


def decode_record(value: bytes, record_type: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(value, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(f"a record in the database cannot be read ({error})") from None


class Transaction:
    def __init__(self, raw: "lmdb.Transaction[bytes]") -> None:
        self._raw = raw

    def get(self, key: bytes) -> bytes | None:
        return self._raw.get(key)

    def has(self, key: bytes) -> bool:
        return bool(self._raw.cursor().set_key(key))

    def lacking(self, prefix: bytes, ids: Iterable[bytes]) -> set[bytes]:
        find = self._raw.cursor().set_key
        return {id for id in ids if not find(prefix + id)}

    def put(self, key: bytes, value: bytes) -> None:
        self._raw.put(key, value)

    def put_all(self, prefix: bytes, items: dict[bytes, bytes], *, overwrite: bool) -> None:
        # Sorted puts are several times faster, and fill their pages better.
        ordered = ((prefix + key, items[key]) for key in sorted(items))
        self._raw.cursor().putmulti(ordered, overwrite=overwrite)

    def delete(self, key: bytes) -> None:
        self._raw.delete(key)

    def delete_all(self, keys: Iterable[bytes]) -> None:
        for key in sorted(keys):
            self._raw.delete(key)

    def items(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The keys that begin with `prefix`, from `prefix + start` on, with their values."""
        cursor = self._raw.cursor()
        if cursor.set_range(prefix + start):
            for key, value in cursor:
                if not key.startswith(prefix):
                    return
                yield key, value

    def batches(
        self, prefix: bytes, batch_bytes: int, start: bytes = b""
    ) -> Iterator[tuple[list[bytes], tuple[bytes, ...]]]:
        """As `items`, but keys and values come in batches with about `batch_bytes` of values."""
        batch_keys, values, size = [], [], 0
        cursor = self._raw.cursor()
        for key, value in cursor if cursor.set_range(prefix + start) else ():
            if not key.startswith(prefix):
                break
            batch_keys.append(key)
            values.append(value)
            size += len(value)
            if size >= batch_bytes:
                yield batch_keys, tuple(values)
                batch_keys, values, size = [], [], 0
        if values:
            yield batch_keys, tuple(values)

    def keys(self, prefix: bytes, start: bytes = b"") -> Iterator[bytes]:
        cursor = self._raw.cursor()
        if cursor.set_range(prefix + start):
            for key in cursor.iternext(keys=True, values=False):
                if not key.startswith(prefix):
                    return
                yield key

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
        cursor = self._raw.cursor()
        end = b"\xff" * 9 if before is None or before >> 64 else before.to_bytes(8, "big")
        positioned = cursor.prev() if cursor.set_range(prefix + end) else cursor.last()
        while positioned and cursor.key().startswith(prefix):
            yield decode_record(cursor.value(), record_type)
            positioned = cursor.prev()
