"""The bytes that docs/format.md promises, decoded here without the product's own readers."""

import random
import struct
import subprocess

import msgspec
import pytest
import zstandard
from blake3 import blake3

from snapstore import InputError
from snapstore.objects import trees
from snapstore.objects.paths import is_valid_name
from snapstore.objects.trees import Kind, TreeEntry
from support import needs
from support.files import EMPTY_FOLDER, Executable, Link, disk_usage, noise, paths, read, write

CONTEXT = "snapstore 2026-12-25 tree v1"
GOLDEN_FOLDER = {
    "a.txt": "hello\n",
    "a/run": Executable(b"#!/bin/sh\n"),
    "a/link": Link("../a.txt"),
    "a0": "",
    "empty": EMPTY_FOLDER,
}


def test_golden_ids(project, host):
    assert project.snapshot().id == "a41c27df039da7fa72fab138daec9c012a8e7c6b968084fe8722dbd5cbee9eef"
    write(host, GOLDEN_FOLDER)
    assert project.snapshot().id == "9c32ac1b7ae5c5c5fa7a47ce9f483f7a0a79317f05e56e323be7bcafd87c59af"


def test_a_tree_is_encoded_as_the_format_page_says(project, host):
    write(host, {"d/f": "hi"})
    inner = b"\x91\x96\xc4\x01f\x00\xc4\x20" + blake3(b"hi").digest() + b"\x02\x00\x00"
    outer = (
        b"\x91\x96\xc4\x01d\x03\xc4\x20"
        + blake3(inner, derive_key_context=CONTEXT).digest()
        + b"\x02\x01\x01"
    )
    assert project.snapshot().id == blake3(outer, derive_key_context=CONTEXT).hexdigest()


def test_paths_come_in_byte_order(project, host):
    write(host, GOLDEN_FOLDER)
    project.snapshot()
    assert paths(project) == ["a.txt", "a/link", "a/run", "a0", "empty"]


@pytest.mark.parametrize("size", [0, 5, 9 << 20])
def test_a_blob_id_equals_b3sum_whether_or_not_it_is_chunked(project, host, size):
    write(host, {"f": random.Random(1).randbytes(size)})
    project.snapshot()
    printed = subprocess.check_output([needs.program("b3sum"), "--no-names", host / "f"], text=True)
    assert project.resolve("@:f") == printed.strip()


def test_a_pack_lists_its_own_contents(store, project, host):
    write(host, {"one": "first", "two": "second"})
    project.snapshot()
    (pack,) = (path.read_bytes() for path in (store.path / "packs").iterdir())
    table_size = int.from_bytes(pack[-36:-32], "big")
    table = pack[-36 - table_size : -36]
    assert pack[:12] == b"SNAPPACK\0\0\0\2"
    assert pack[-32:] == blake3(table).digest()
    frames = msgspec.msgpack.decode(table)
    [(place, stored_size, objects)] = [
        (place, *each) for place, each in enumerate(frames) if each[1][0][0] == 0
    ]
    start = 12 + sum(size for size, _ in frames[:place])
    assert objects[:2] == [[0, blake3(b"first").digest(), 5], [0, blake3(b"second").digest(), 6]]
    assert zstandard.decompress(pack[start : start + stored_size]).startswith(b"firstsecond")


def test_a_delta_is_a_frame_with_its_base_as_the_dictionary(store, project, host):
    for content in (noise(0), noise(0) + b"more"):
        write(host, {"f": content})
        project.snapshot()
    (pack,) = (path.read_bytes() for path in (store.path / "packs").iterdir())
    table_size = int.from_bytes(pack[-36:-32], "big")
    frames = msgspec.msgpack.decode(pack[-36 - table_size : -36])
    start = len(pack) - 36 - table_size - sum(frame[0] for frame in frames)
    stored_size, objects, base = frames[0]
    assert pack[start - 12 : start] == b"SNAPPACK\0\0\0\2"
    assert (objects, base) == ([[0, blake3(content).digest(), len(content)]], blake3(noise(0)).digest())
    dictionary = zstandard.ZstdCompressionDict(noise(0), dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    assert zstandard.ZstdDecompressor(dictionary).decompress(pack[start : start + stored_size]) == content


def test_records_hold_each_commit_as_the_format_page_says(store, project):
    id = project.snapshot().id
    project.tag("v1", id)
    data, entries = (store.path / "records").read_bytes(), []
    while data:
        magic, length = struct.unpack_from(">8sI", data)
        changes = data[12 : 12 + length]
        repeated, number, digest, seal = struct.unpack_from(">I8s16sB", data, 12 + length)
        assert (magic, repeated, seal) == (b"\0SNAPREC", length, 255)
        assert digest == blake3(changes + number).digest(16)
        entries.append((int.from_bytes(number, "big"), msgspec.msgpack.decode(changes)))
        data = data[41 + length :]
    assert [number for number, _ in entries] == [0, 1, 2]
    (tag,) = (value for key, value in entries[2][1] if key[:1] == b"g")
    assert msgspec.msgpack.decode(tag)["tree"].hex() == id


def test_holes_stay_holes_in_a_checkout(project, host, tmp_path):
    with open(host / "sparse", "wb") as file:
        file.truncate(64 << 20)
        file.seek(20_000_001)
        file.write(b"middle")
    project.checkout(project.snapshot().id, tmp_path / "copy")
    assert read(tmp_path / "copy") == read(host) and disk_usage(tmp_path / "copy") < 1 << 20


def test_an_edit_to_a_large_file_stores_only_the_chunks_around_it(store, project, host):
    content = random.Random(2).randbytes(40 << 20)
    write(host, {"big": content})
    project.snapshot()
    before = disk_usage(store.path)
    write(host, {"big": b"inserted" + content + b"!"})
    project.snapshot()
    assert disk_usage(store.path) - before < 5 << 20
    assert b"".join(project.cat("@:big")) == b"inserted" + content + b"!"
    assert b"".join(project.cat("@~1:big")) == content


def test_equal_content_is_stored_once(project, host):
    content = random.Random(3).randbytes(100_000)
    write(host, {"a": content, "b": content})
    assert project.snapshot().stored_bytes < 110_000
    write(host, {"c": content})
    assert project.snapshot().stored_bytes < 1000


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "a/b", "a\0", ".git", ".GIT", "git~1", "GIT~1", ".git. .", ".g\u200cit", "\ufeff.git"],
)
def test_forbidden_names(name):
    assert not is_valid_name(name.encode())


@pytest.mark.parametrize("name", ["git", ".gitignore", "...", "git~2", ".git~1", " .git", "é"])
def test_allowed_names(name):
    assert is_valid_name(name.encode())


def test_a_tree_over_the_entry_limit_is_refused_from_its_totals():
    huge = TreeEntry(b"d", Kind.DIRECTORY, bytes(32), 0, trees.MAX_ENTRIES, 0)
    with pytest.raises(InputError, match="more than the limit of 50,000,000"):
        trees.root_entry(lambda _: [huge], bytes(32))
