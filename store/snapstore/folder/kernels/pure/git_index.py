"""The loop over a Git index's entries."""

_INDEX_HEADER_BYTES, _INDEX_STAT_BYTES, _HAS_MORE_FLAGS = 12, 40, 0x40


def index_names(data: bytes, count: int, version: int, id_size: int, /) -> tuple[list[bytes], int]:
    """The names of the entries in a Git index, and where the entries end. Raises ValueError if cut short."""
    names, name, position = [], b"", _INDEX_HEADER_BYTES
    for _ in range(count):
        flags = position + _INDEX_STAT_BYTES + id_size
        start = flags + (4 if _byte_at(data, flags) & _HAS_MORE_FLAGS else 2)
        if version == 4:
            dropped, start = _varint(data, start)
            end = data.index(0, start)
            name, position = name[: max(0, len(name) - dropped)] + data[start:end], end + 1
        else:
            end = data.index(0, start)
            name, position = data[start:end], position + ((end - position + 8) & ~7)
        names.append(name)
    return names, position


def _byte_at(data: bytes, position: int) -> int:
    if position >= len(data):
        raise ValueError
    return data[position]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = -1
    for index in range(position, position + 8):
        value = (value + 1) << 7 | _byte_at(data, index) & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    raise ValueError
