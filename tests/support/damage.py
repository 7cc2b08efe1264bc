"""What a bad disk does to files."""

import pytest


def flipped(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def overwrite(path, data):
    path.chmod(0o600)
    path.write_bytes(data)


def flip(path, position, bit=0):
    overwrite(path, flipped(path.read_bytes(), position, bit))


def fill(folder):
    """Leaves no room on the folder's file system, until its file `filler` is deleted."""
    with open(folder / "filler", "wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        while True:
            filler.write(bytes(1 << 16))
