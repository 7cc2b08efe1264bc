"""What a remote's history holds, who may move its tags, and how much of a tree is fetched."""

import base64
import io
import json
import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard
from msgspec import msgpack

from snapstore import ConflictError, DamageError, InputError, MachineError
from snapstore.objects.ids import short_digest
from snapstore.operations.exchange import descriptions
from snapstore.transfer.remotes import catalog, upload
from snapstore.transfer.remotes.records import Holding
from snapstore_bench import s3_server
from support import needs
from support.files import Executable, Link, read, unpack_fixture, write
from support.manual import TOP, blocks
from support.processes import snap
from support.remotes import noise, objects_in, pull_everything

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def folder_url(tmp_path):
    return f"file://{tmp_path}/remote"


def bits(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_remote_lists_its_tags_by_their_names_and_its_pushes(host, url):
    ids = []
    for number, name in enumerate(["Main", "main", "größe 1"]):
        write(host, {"f": str(number)})
        ids.append(snap("snapshot", "-m", f"step \x1b{number}", "--label", "team=web", cwd=host).out.strip())
        snap("push", "@", url, "--tag", name, "--label", f"n={number}", cwd=host)
    snap("push", "@", url, "--tag", name, "--label", f"n={number}", cwd=host)
    listed = snap("remote", "ls", url, "--json").json["tags"]
    assert {tag["name"]: tag["id"] for tag in listed} == dict(
        zip(["Main", "main", "größe 1"], ids, strict=True)
    )
    entries = snap("remote", "log", url, "--json").json["entries"]
    assert [(each["entry"], each["id"], each["base"]) for each in entries] == [
        (3, ids[2], ids[1]),
        (2, ids[1], ids[0]),
        (1, ids[0], None),
    ]
    [line] = snap("remote", "log", url, "--label", "n=1").out.splitlines()
    assert line.startswith(f"2  {ids[1][:12]}") and line.endswith(
        f"from {ids[0][:12]}  (main)  step \\x1b1  team=web n=1"
    )
    assert snap("--store", "other", "pull", "@1", url).out.strip() == ids[0]
    assert "takes no --keep-last" in snap("remote", "gc", url, "--keep-last", "0", code=2).err


def test_a_stale_push_is_refused_before_it_sends_anything(project, host, far, url):
    first = project.push(write(host, {"f": "1"}), url, tag="head").id
    far.pull("head", url)
    second = project.push(write(host, {"f": "2"}), url, tag="head").id
    before = objects_in(url)
    stale = ("--store", far.folder.parent / "other-store", "push", ".", url, "--tag", "head")
    write(far.folder, {"f": "3"})
    # Listing the tags is not having seen the tree.
    snap(*stale[:2], "remote", "ls", url)
    refused = snap(*stale, "--json", cwd=far.folder, code=3)
    assert refused.json["error"]["kind"] == "tag_moved" and f"--expect {second[:12]}" in refused.err
    snap(*stale, "--expect", first, cwd=far.folder, code=3)
    assert objects_in(url) == before
    third = snap(*stale, "--expect", second[:12], cwd=far.folder).out.strip()
    with pytest.raises(ConflictError, match=f"names {third[:12]}, which was not pulled or pushed here"):
        project.push(write(host, {"f": "4"}), url, tag="head")
    project.pull("head:f", url)
    with pytest.raises(ConflictError):
        project.push(host, url, tag="head")
    project.pull("head", url)
    project.push(host, url, tag="head")
    assert far.push(far.folder, url, tag="head", force=True).id == third


def test_two_checkouts_in_one_store_do_not_overwrite_each_other(store, far, folder_url, tmp_path):
    id = far.push(write(far.folder, {"f": "0"}), folder_url, tag="head").id
    store.project(tmp_path).pull("head", folder_url)
    for name in "ab":
        store.checkout(id, tmp_path / name)
    store.project(tmp_path / "a").push(write(tmp_path / "a", {"f": "a"}), folder_url, tag="head")
    for history in (store.project(tmp_path / "b"), store.namespace("tenant")):
        with pytest.raises(ConflictError):
            history.push(write(tmp_path / "b", {"f": "b"}), folder_url, tag="head")


@pytest.mark.parametrize("route", ["bundle", "remote"])
def test_private_bits_rules_labels_time_and_base_travel(
    project, host, other, far, folder_url, tmp_path, route
):
    def send(since=None):
        if route == "bundle":
            return far.import_tree(io.BytesIO(b"".join(project.export("@", format="bundle", since=since)))).id
        return far.pull(project.push("@", folder_url).id, folder_url).id

    write(host, {"key": "k", "keys/a": "a", "text": "1", "big/data": "left out"})
    (host / "key").chmod(0o600)
    (host / "keys").chmod(0o700)
    base = project.snapshot(exclude=["big"]).id
    send()
    far.snapshot()
    write(host, {"text": "2"})
    project.snapshot(exclude=["big"], message="second", labels={"job": "7"})
    id = send(base)
    ours, theirs = project.log()[0], far.log()[0]
    assert (theirs.message, theirs.labels, theirs.time, theirs.base) == (
        "second",
        {"job": "7"},
        ours.time,
        base,
    )
    assert [change.path for change in far.show().changes] == ["text"]
    other.checkout(id, tmp_path / "copy")
    assert [bits(tmp_path / "copy" / name) for name in ("key", "keys", "text")] == [0o600, 0o700, 0o644]
    write(far.folder, {"big/data": "mine"})
    far.restore(id)
    assert read(far.folder)["big/data"] == b"mine"


def test_the_base_of_a_result_is_that_of_its_run(store, project, host, folder_url):
    write(host, {"f": "0"})
    run = project.copy_in(name="work")
    for text in "12":
        write(run.workspace, {"f": text})
        run.copy_out()
    project.push("work@result", folder_url)
    assert store.remote(folder_url).log()[0].base == project.resolve("work@base")


def test_notes_from_outside_can_include_nothing_and_name_no_path_outside(
    project, host, far, folder_url, monkeypatch
):
    with monkeypatch.context() as sender:
        sender.setattr(descriptions, "_harmless", lambda rules: rules)
        write(host, {".gitignore": ".env\n"})
        id = project.push(project.snapshot(include=[".env"], exclude=["!.env"]).id, folder_url).id
    write(far.folder, {".gitignore": ".env\n", ".env": "secret"})
    assert not far.diff(far.pull(id, folder_url).id)
    forged = descriptions.Description(notes=msgpack.encode({"private": {b"../up": 0o600}}))
    monkeypatch.setattr(descriptions, "describe", lambda *_: forged)
    project.push(id, folder_url)
    with pytest.raises(DamageError, match="name a path outside"):
        far.pull(id, folder_url)


def test_edits_travel_as_deltas_also_when_they_are_taken_back(project, host, far, url):
    rng = random.Random(1)
    files = {"large": rng.randbytes(6 << 20), **noise(1, files=400, size=300), "file": rng.randbytes(200_000)}
    first = project.push(write(host, files), url).id
    far.pull(first, url)
    edits = [
        {name: files[name][:999] + mark + files[name][999:] for name in ("large", "file")}
        for mark in (b"!", b"")
    ]
    for number, edit in enumerate(edits):
        pushed = project.push(write(host, {**edit, "d0/new": str(number)}), url)
        increment = b"".join(project.export(pushed.id, format="bundle", since=first))
        assert (
            max(pushed.transferred_bytes, far.pull(pushed.id, url).transferred_bytes, len(increment)) < 5000
        )
    assert len(pull_everything(url)) == 3


@pytest.mark.parametrize("exact", [False, True])
def test_a_pull_of_a_part_fetches_only_that(project, host, other, far, url, tmp_path, exact):
    write(
        host, {**noise(1, files=60), "src/run": Executable(b"#!"), "src/key": "k", "src/in/l": Link("../key")}
    )
    (host / "src/key").chmod(0o600)
    project.push(project.snapshot(exact=exact).id, url, tag="main")
    for number, (path, expected) in enumerate([("src/", read(host / "src")), ("src/key", {"key": b"k"})]):
        pulled = far.pull(f"main:{path}", url)
        other.checkout(pulled.id, copy := tmp_path / f"copy{number}")
        assert read(copy) == expected and bits(copy / "key") == 0o600 and pulled.transferred_bytes < 700_000
    assert far.pull("main:src", url).id == project.resolve("@:src") and other.verify().ok
    with pytest.raises(InputError, match="there is no absent in main"):
        far.pull("main:absent", url)


def test_a_tree_reads_from_a_remote_and_stores_nothing(project, host, other, url):
    large = random.Random(2).randbytes(12 << 20)
    write(host, {**noise(1, files=60), "large": large, "src/a.py": "one\nTODO\n" * 99, "src/b.py": ""})
    project.push(host, url, tag="main")
    id = project.push(write(host, {"src/a.py": "one\nTODO\n" * 100}), url, tag="main").id
    remote = other.remote(url)
    tree = remote.tree("main")
    assert tree == project.tree(id) and tree.ls(recursive=True) == project.tree(id).ls(recursive=True)
    assert len(list(tree.grep("TODO", glob="*.py"))) == 100 and remote.tree("main:src").read("b.py") == b""
    assert tree.read("large", 7 << 20, 10) == large[7 << 20 :][:10]
    assert remote.transferred_bytes < 4 << 20 and other.verify().trees == 0
    assert dict(tree.read_many(files := read(host))) == files
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(other.remote(url).tree("main").read, files)) == list(files.values())
    space = other.namespace("tenant")
    for use in (
        tree.open_tar,
        lambda: space.add(tree),
        lambda: space.edit(tree),
        lambda: space.tag("t", tree),
    ):
        with pytest.raises(InputError):
            use()
    assert space.tree(space.pull(tree, remote).id).read("large") == large


def test_fsspec_reads_from_a_remote(store, folder_url, tmp_path):
    needs.package("fsspec")
    import fsspec

    space = store.namespace("tenant")
    space.push(
        space.import_folder(write(tmp_path / "in", {"d/a": "1", "d/b": "2"})), folder_url, tag="team/main"
    )
    fs = fsspec.filesystem("snap", store=tmp_path / "empty", remote=folder_url)
    assert fs.cat("snap://team%2Fmain/d", recursive=True, on_error="omit") == {
        "team%2Fmain/d/a": b"1",
        "team%2Fmain/d/b": b"2",
    }
    assert not fs.exists("absent/d")
    with pytest.raises(PermissionError):
        fs.pipe("team%2Fmain/c", b"3")


def test_fsspec_leaves_out_the_credentials_when_asked_for_no_password(s3_url, tmp_path):
    needs.package("fsspec")
    import fsspec

    options = {"credentials": {"access_key_id": s3_server.KEY_ID, "secret_access_key": s3_server.SECRET}}
    fs = fsspec.filesystem("snap", store=tmp_path / "empty", remote=s3_url, remote_options=options)
    assert s3_server.SECRET not in fs.to_json(include_password=False) + repr(fs)
    assert s3_server.SECRET in fs.to_json()


def test_a_namespace_cannot_pull_what_only_another_has(store, far, folder_url, tmp_path, monkeypatch):
    secret = store.namespace("alice").import_folder(write(far.folder, {"secret": "s"}))
    with monkeypatch.context() as sender:
        sender.setattr(upload, "send", lambda _c, _h, _o, root, *_: Holding([root.id], []))
        far.push(far.folder, folder_url)
    with pytest.raises(DamageError, match="is missing"):
        store.namespace("bob").pull(secret.id, folder_url)
    assert store.namespace("alice").pull(secret.id, folder_url).id == secret.id


def test_each_handle_has_its_own_credentials(store, project, host, s3_url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    key = {"access_key_id": s3_server.KEY_ID, "secret_access_key": s3_server.SECRET}
    right, wrong = (
        store.remote(s3_url, credentials=each) for each in (key, {**key, "secret_access_key": "x"})
    )
    id = project.push(host, right, tag="main").id
    with pytest.raises(MachineError, match="refused the credentials"):
        wrong.tags()
    with pytest.raises(MachineError, match="there are no S3 credentials"):
        project.pull("main", s3_url)
    assert right.tags() == {"main": id} and s3_server.SECRET not in repr(vars(right))
    for mistaken in ({"key": "k"}, {**key, "token": "t"}, {**key, "access_key_id": "k\n"}):
        with pytest.raises(InputError):
            store.remote(s3_url, credentials=mistaken)


def test_a_long_history_takes_few_requests_and_a_push_reads_little_of_it(
    store, project, host, other, folder_url, monkeypatch
):
    monkeypatch.setattr(catalog, "_MOST_BYTES_IN_HEAD", 300)
    monkeypatch.setattr(catalog, "_SEGMENTS_JOINED", 3)
    for number in range(60):
        pushed = project.push(
            write(host, {"f": str(number)}), folder_url, tag=f"t{number % 7}", message=str(number)
        )
    remote = other.remote(folder_url)
    entries = remote.log()
    assert [entry.message for entry in entries] == list(map(str, range(59, -1, -1)))
    assert [entry.time for entry in entries] == sorted((entry.time for entry in entries), reverse=True)
    assert len({entry.time for entry in entries}) > 10 and remote.requests < 9 and pushed.requests < 6


def test_a_remote_of_format_1_is_read_unchanged_and_upgraded_by_a_write(
    store, project, host, folder_url, tmp_path
):
    unpack_fixture(FIXTURES / "exchange-1.tar.xz")
    remote, before = store.remote(folder_url), read(tmp_path / "remote")
    ids, [(hidden, tagged)] = pull_everything(folder_url), remote.tags().items()
    assert len(ids) == 2 and remote.tree("Release 1").read("src/run") == b"two\n"
    assert remote.gc(dry_run=True).dry_run and read(tmp_path / "remote") == before

    with pytest.raises(ConflictError):
        project.push(host, folder_url, tag="Release 1")
    assert json.loads((tmp_path / "remote/snapstore-remote.json").read_bytes())["format"] == 2
    assert pull_everything(folder_url) == ids and remote.tags() == {hidden: tagged}
    store.checkout(project.pull("Release 1", folder_url).id, tmp_path / "copy")
    pushed = project.push(write(tmp_path / "copy", {"new": "1"}), folder_url, tag="Release 1")
    assert remote.tags() == {"Release 1": pushed.id} and pushed.transferred_bytes < 3000

    assert remote.gc().complete and pull_everything(folder_url) == ids | {pushed.id}
    assert {key.partition("/")[0] for key in objects_in(folder_url)} == {"packs", "catalog"}


def test_entries_of_format_1_from_one_second_keep_their_numbers(store, folder_url, tmp_path):
    unpack_fixture(FIXTURES / "exchange-1.tar.xz")
    for record in (tmp_path / "remote/trees").iterdir():
        os.utime(record, (1e9, 1e9))
    listed = [(entry.entry, entry.id) for entry in store.remote(folder_url).log()]
    assert listed == sorted(listed, key=lambda each: each[1], reverse=True)
    store.remote(folder_url).gc()
    assert [(entry.entry, entry.id) for entry in store.remote(folder_url).log()] == listed


def test_a_small_record_cannot_claim_much_memory(store, project, host, folder_url, tmp_path):
    project.push(host, folder_url, message="a" * (1 << 20))
    assert len(store.remote(folder_url).log()[0].message) == 1 << 20
    bomb = zstandard.compress(msgpack.encode({"changes": [{}] * 100_000}))
    head = base64.b64encode(short_digest(bomb) + bomb).decode()
    (tmp_path / "remote/snapstore-remote.json").write_text(json.dumps({"format": 2, "head": head}))
    with pytest.raises(DamageError, match="cannot be read"):
        store.remote(folder_url).log()


def test_what_an_earlier_version_pushes_during_the_upgrade_is_kept(
    store, project, host, folder_url, tmp_path
):
    unpack_fixture(FIXTURES / "exchange-1.tar.xz")
    ids, tags = pull_everything(folder_url), store.remote(folder_url).tags()
    late = [tmp_path / "remote/trees" / next(iter(tags.values())), *(tmp_path / "remote/tags").iterdir()]
    held_back = {path: path.read_bytes() for path in late}
    for path in late:
        path.unlink()
    pushed = project.push(host, folder_url).id
    for path, content in held_back.items():
        path.write_bytes(content)
    store.remote(folder_url).gc()
    assert pull_everything(folder_url) == ids | {pushed} and store.remote(folder_url).tags() == tags


def test_the_python_examples_of_the_manual_run(store, project, host, s3_url):
    needs.package("fsspec")
    import fsspec

    write(host, {"src/app.py": "app"})
    names = {"store": store, "project": project, "fsspec": fsspec}
    names |= {"key_id": s3_server.KEY_ID, "secret": s3_server.SECRET}
    id = project.snapshot().id
    for example in blocks(TOP / "docs/remotes.md", "python"):
        exec(example.replace("s3://snapstore/web", s3_url), names)
    assert names["tree"].id == id and names["fs"].ls("main", detail=False) == ["main/src"]
