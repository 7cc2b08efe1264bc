import io
import random
import struct
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from blake3 import blake3
from hypothesis import given
from msgspec import msgpack

from snapstore import DamageError, InputError, Store
from snapstore.objects import compression, index, packs
from snapstore.objects.ids import NO_ID, blob_id, short_digest, tree_id
from snapstore.objects.packs import FrameListing, ObjectType, PackedObject
from support import strategies
from support.files import EMPTY_FOLDER, Executable, Link, read, scratch, unpack_fixture, write
from support.processes import command, snap
from support.sampling import sample

FIXTURES = Path(__file__).parents[1] / "fixtures"


def bundle(project, ref="@", **options):
    return b"".join(project.export(ref, format="bundle", **options))


@given(strategies.folders, strategies.folders)
def test_a_bundle_and_its_increment_carry_any_two_trees(old, new):
    with scratch() as (top, store), Store.open(top / "other") as other:
        first, second = (
            store.project(write(top / str(n), f)).snapshot().id for n, f in enumerate((old, new))
        )
        receiver = other.project(top)
        assert receiver.import_tree(io.BytesIO(bundle(store, first))).id == first
        assert receiver.import_tree(io.BytesIO(bundle(store, second, since=first))).id == second
        other.checkout(second, top / "copy")
        assert read(top / "copy") == read(top / "1") and other.verify().ok


def test_an_increment_has_neither_moved_files_nor_old_chunks_and_needs_its_base(project, host, tmp_path):
    rng = random.Random(1)
    write(host, {"large": rng.randbytes(12 << 20), "old/file": rng.randbytes(3 << 20)})
    project.snapshot()
    (host / "old").rename(host / "new")
    with open(host / "large", "ab") as file:
        file.write(b"!")
    after = project.snapshot().id
    increment = snap("export", "@", "--format", "bundle", "--since", "@~1", cwd=host).raw
    assert len(increment) < 2.1 * 2**20
    assert "which this store lacks" in snap("--store", "other", "import", "-", input=increment, code=2).err
    with subprocess.Popen(
        command(["export", "@~1", "--format", "bundle"]), cwd=host, stdout=subprocess.PIPE
    ) as sender:
        subprocess.run(command(["--store", "other", "import", "-"]), stdin=sender.stdout, check=True)
    assert snap("--store", "other", "import", "-", input=increment).out.strip() == after
    snap("--store", "other", "checkout", after, "copy")
    assert read(tmp_path / "copy") == read(host)


def test_a_result_from_another_store_is_staged_and_applied(host, tmp_path):
    write(host, {"a": "1", "b": "1", ".gitignore": "*.o\n"})
    name = snap("in", "--no-workspace", "--json", cwd=host).json["run"]
    far = write(tmp_path / "far", {})
    there = ("--store", tmp_path / "other", "-C", far)
    base = snap(
        *there, "import", "-", input=snap("export", f"{name}@base", "--format", "bundle", cwd=host).raw
    ).out.strip()
    snap(*there, "run", "--from", base, "--name", "far", "--", "sh", "-c", "echo 2 > a; rm b; touch x.o")
    back = snap(*there, "export", "far@result", "--format", "bundle", "--since", base).raw
    snap("out", "--from", snap("import", "-", cwd=host, input=back).out.strip(), cwd=host)
    snap("apply", "--yes", cwd=host)
    assert read(host) == {"a": b"2\n", ".gitignore": b"*.o\n"}


def sealed(root, *objects):
    """A bundle with valid hashes around any objects, each a type, its bytes and perhaps an id."""
    table, frames = [], packs.HEADER
    for kind, content, *id in objects:
        own_id = id[0] if id else (tree_id if kind is ObjectType.TREE else blob_id)(content)
        frames += (stored := compression.compress_frame(content))
        table.append(FrameListing(len(stored), [PackedObject(kind, own_id, len(content))]))
    head = b"SNAPBNDL" + struct.pack(">I", 1) + tree_id(root) + NO_ID
    pack = frames + packs.ending_for(table)
    body = head + short_digest(head) + struct.pack(">I", len(pack)) + pack + bytes(4)
    return body + blake3(body).digest()


def tree(*entries):
    return msgpack.encode([[*entry, 0, 0][:6] for entry in entries])


def with_root(root, *more):
    return sealed(root, (ObjectType.BLOB, b"text"), (ObjectType.TREE, root), *more)


TEXT = blob_id(b"text")
INNER = tree([b"f", 0, TEXT, 4])


def doubling(levels):
    layers, totals = [INNER], [4, 1, 1]
    for _ in range(levels):
        layers.append(tree(*([name, 3, tree_id(layers[-1]), *totals] for name in (b"a", b"b"))))
        totals = [2 * totals[0], 2 * totals[1] + 2, 2 * totals[2]]
    return with_root(layers[-1], *((ObjectType.TREE, layer) for layer in layers))


def chunked(id, size, *chunks):
    listed = index.encode_chunks([index.Chunk(*chunk) for chunk in chunks])
    return with_root(tree([b"f", 0, id, size]), (ObjectType.CHUNK_LIST, listed, id))


@pytest.mark.parametrize(
    ("forged", "said"),
    [
        *((with_root(tree([name, 0, TEXT, 4])), "forbidden name") for name in (b"..", b"a/b", b"", b".GIT")),
        (with_root(tree([b"b", 0, TEXT, 4], [b"a", 0, TEXT, 4])), "out of order"),
        (with_root(tree([b"a", 0, TEXT, 4], [b"a", 3, tree_id(INNER), 4, 1, 1])), "repeated"),
        (with_root(INNER.replace(b"\x04\x00\x00", b"\xcc\x04\x00\x00")), "canonical"),
        (with_root(tree([b"f", 9, TEXT, 4])), "cannot be read"),
        (with_root(tree([b"f", 0, TEXT[:31], 4])), "malformed"),
        (with_root(tree([b"f", 4, TEXT, 4])), "malformed"),
        (with_root(tree([b"f", 0, TEXT, 5])), "size of 'f' is wrong"),
        (with_root(tree([b"f", 0, blob_id(b"absent"), 6])), "content of 'f' is missing"),
        (with_root(tree([b"d", 3, tree_id(INNER), 4, 1, 1])), "is missing"),
        (with_root(tree([b"d", 3, tree_id(INNER), 4, 1, 2]), (ObjectType.TREE, INNER)), "totals"),
        (
            with_root(tree([b"l", 2, blob_id(b"\0"), 1]), (ObjectType.BLOB, b"\0")),
            "no file system could hold",
        ),
        (with_root(tree([b"n" * 5000, 0, TEXT, 4])), "longer than the limit"),
        (with_root(INNER, (ObjectType.BLOB, b"other", blob_id(b"claimed"))), "does not match its id"),
        (chunked(blob_id(b"claimed"), 8, (TEXT, 4), (TEXT, 4)), "do not match its id"),
        (chunked(blob_id(b"claimed"), 8, (TEXT, 8)), "wrong size"),
        (chunked(blob_id(b"claimed"), 8, (blob_id(b"absent"), 8)), "a part of 'f' is missing"),
        (doubling(40), "more than the limit of 50,000,000"),
        (with_root(INNER) + b"more", "goes on after its end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bundle_that_lies_is_refused_though_its_hashes_hold(store, project, forged, said):
    with pytest.raises((DamageError, InputError), match=said):
        project.import_tree(io.BytesIO(forged))
    assert project.log() == [] and store.verify().ok and store.verify().trees == 0
    assert project.import_tree(io.BytesIO(doubling(3))).files == 8


@pytest.mark.parametrize("seed", sample(range(4), 1))
def test_a_mutated_bundle_gives_a_refusal_or_the_right_tree(project, host, tmp_path, seed):
    rng = random.Random(seed)
    write(host, {"a/b": "text" * 50, "run": Executable(b"#!"), "link": Link("a"), "void": EMPTY_FOLDER})
    write(host, {"zeros": bytes(5 << 20)})
    id, good = project.snapshot().id, bundle(project)
    with Store.open(tmp_path / "other") as other:
        tracemalloc.start()
        for _ in range(100):
            start = rng.randrange(len(good))
            end = start + rng.choice([0, 1, 1, 4, 40, len(good)])
            body = good[:start] + rng.choice([b"", b"\xff" * 4, rng.randbytes(end - start)[:40]]) + good[end:]
            # With the outer checksum mended, the inner checks must do the work.
            mutated = rng.choice([body, body[:-32] + blake3(body[:-32]).digest()])
            try:
                assert other.project(host).import_tree(io.BytesIO(mutated)).id == id
            except (DamageError, InputError) as error:
                assert error.kind in ("bad_bundle", "bad_tar") and mutated != good
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100 << 20 and other.verify().ok


def test_a_damaged_bundle_is_exit_5(project, host):
    project.snapshot()
    assert (
        snap("import", "-", "--json", input=bundle(project)[:-1], code=5).json["error"]["kind"]
        == "bad_bundle"
    )


def test_the_formats_of_the_first_release_are_still_read(store, project, tmp_path):
    expected = {"large": bytes(5 << 20) + b"end", "link": Link("src"), "src/run": Executable(b"two\n")}
    expected["src/void"] = EMPTY_FOLDER
    unpack_fixture(FIXTURES / "exchange-1.tar.xz")
    for name in ("first.bundle", "second.bundle"):
        imported = project.import_tree(tmp_path / name)
    with Store.open(tmp_path / "other") as other:
        assert other.project(tmp_path).pull("Release 1", f"file://{tmp_path}/remote").id == imported.id
        for number, holder in enumerate((store, other)):
            holder.checkout(imported.id, tmp_path / f"copy{number}")
            assert read(tmp_path / f"copy{number}") == expected
