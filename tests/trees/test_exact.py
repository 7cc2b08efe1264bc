"""Exact snapshots. `cp -a` and GNU tar are the oracles."""

import io
import os
import random
import socket
import stat
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from snapstore import ConflictError, DamageError, InputError, MachineError, Store
from snapstore.folder.write.removal import remove_absolute
from snapstore.objects import exact
from snapstore.objects.exact import Exact, Metadata, Stat
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.operations.exchange import import_tree
from snapstore.operations.snapshots.snapshot import Annotation
from support import needs
from support.files import Link, changes, let_clock_move, noise, paths, read, write
from support.strategies import AWKWARD_NAMES

NAMES = ["a", "a.b", "a-", ".git", ".GIT", "git~1", "_a", "=.git", "stats", "files", ".gitignore"]
NAMES += [*AWKWARD_NAMES, exact.MARKER.decode()]
PROJECT = {
    ".git/HEAD": "ref: refs/heads/main\n",
    ".gitignore": "build\n",
    "build/out": "built",
    "src/a.py": "one\ntwo\nthree\nfour\nfive\n",
    "secret": "key",
    "vendor/.git/HEAD": "nested",
    "vendor/lib": "lib",
}


def generate(root, seed):
    """The owner can read all of it, but may not be able to write."""
    chance = random.Random(seed)
    root.mkdir()
    folders, others = [root], []
    for _ in range(chance.randrange(40)):
        path = chance.choice(folders) / chance.choice(NAMES)
        if os.path.lexists(path):
            continue
        kind = chance.choice(["folder", "folder", "file", "file", "file", "symlink", "fifo", "link"])
        if kind == "folder":
            path.mkdir()
        elif kind == "symlink":
            path.symlink_to(chance.choice(["/dev/null/none", "../none", "t" * 300, *NAMES]))
        elif kind == "fifo":
            os.mkfifo(path)
        # GNU tar does not note that two FIFOs are linked.
        elif kind == "link" and (
            linkable := [each for each in others if not stat.S_ISFIFO(each.lstat().st_mode)]
        ):
            os.link(chance.choice(linkable), path, follow_symlinks=False)
        else:
            path.write_bytes(chance.choice([b"", b"*\n", chance.randbytes(chance.randrange(2000))]))
        (folders if kind == "folder" else others).append(path)
    for path in (*others, *reversed(folders)):
        if path in folders:
            path.chmod(chance.getrandbits(12) | 0o500)
        elif not path.is_symlink():
            path.chmod(chance.getrandbits(12) & (0o1777 if os.geteuid() == 0 else 0o7777) | 0o400)
        mtime = chance.choice([0, 10**18, -1_500_000_001, chance.randrange(2 * 10**18)])
        os.utime(path, ns=(mtime, mtime), follow_symlinks=False)


def described(root):
    """Each path's mode, mtime and content, and the first path that it is linked to."""
    found, first_names = {}, {}
    below = (Path(top, name) for top, folders, files in os.walk(root) for name in folders + files)
    for path in sorted([Path(root), *below]):
        own, name = path.lstat(), os.path.relpath(path, root)
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[name] = oct(own.st_mode), own.st_mtime_ns, content, first_names.setdefault(own.st_ino, name)
    return found


def tar(*arguments, given=None):
    command = [needs.program("tar"), "--warning=no-timestamp", *arguments]
    done = subprocess.run(command, input=given, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def unpacked(tree, folder):
    folder.mkdir()
    with tree.open_tar() as stream:
        tar("-xp", "--delay-directory-restore", "-C", folder, given=stream.read())
    return described(folder)


def checked_out(history, tree, folder):
    assert history.checkout(tree, folder).skipped == ()
    return described(folder)


@contextmanager
def scratch():
    """`TemporaryDirectory` would follow links to change the modes of what it cannot remove."""
    top = Path(tempfile.mkdtemp())
    try:
        yield top
    finally:
        remove_absolute(str(top))


def check_round_trips(seed):
    with scratch() as top, Store.open(top / "store") as store, Store.open(top / "far") as far:
        generate(top / "source", seed)
        subprocess.run(["cp", "-a", top / "source", top / "copy"], check=True, timeout=60)
        expected, space = described(top / "copy"), store.namespace("n")
        tree = space.import_folder(top / "source", exact=True)
        archive = tar("-c", "--format=posix", "-C", top, "source")
        assert space.import_tar(io.BytesIO(archive), exact=True, strip_components=1) == tree
        assert space.import_tar(tree.open_tar(), exact=True) == tree
        assert store.project(top / "source").snapshot(exact=True).id == tree.id
        assert tree.exact and tree.skipped == ()
        space.import_tar(io.BytesIO(archive), exact=True)
        space.forget(["@"])
        store.gc()
        assert checked_out(space, tree, top / "out") == expected
        assert unpacked(tree, top / "unpacked") == expected

        if seed % 2:
            bundle = io.BytesIO(b"".join(space.export(tree, format="bundle")))
            assert far.namespace("m").import_tar(bundle, allow_bundle=True) == tree
        else:
            space.push(tree, f"file://{top}/remote")
            far.namespace("m").pull(tree.id, f"file://{top}/remote")
        assert checked_out(far, tree.id, top / "far-out") == expected
        assert far.tree(tree.id).open_tar().read() == b"".join(space.export(tree))


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 1 << 32))
def test_an_exact_snapshot_gives_what_cp_gives(seed):
    check_round_trips(seed)


def as_ordinary_user(statement):
    folders = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    command = [*needs.ordinary_user(), sys.executable, "-c", f"from test_exact import *\n{statement}"]
    subprocess.run(command, check=True, timeout=120, env={**os.environ, "PYTHONPATH": folders})


def test_so_it_does_for_a_user_who_cannot_write_into_read_only_folders():
    as_ordinary_user("for seed in (0, 5, 6, 9): check_round_trips(seed)")


def check_unreadable_paths():
    write("host", {"a": "a", "shut/b": "b", ".git/objects/c": "c"})
    for path in ("a", "shut", ".git/objects/c"):
        os.chmod(f"host/{path}", 0)
    with Store.open() as store:
        project = store.project("host")
        results = [project.snapshot(exact=True), project.checkout("@", "out"), project.export("@")]
        for result in (*results, project.push("@", f"file://{os.getcwd()}/remote")):
            assert [item.path for item in result.skipped if item.incomplete] == [
                ".git/objects/c",
                "a",
                "shut",
            ]
        with pytest.raises(MachineError, match="cannot read"):
            store.namespace("n").import_folder("host", exact=True)
        assert store.namespaces() == []


def test_an_unreadable_path_is_never_a_silent_success():
    as_ordinary_user("check_unreadable_paths()")


@pytest.fixture
def tree(space, host):
    write(host, PROJECT)
    (host / "secret").chmod(0o600)
    os.link(host / "vendor/lib", host / "vendor/twin")
    os.mkfifo(host / "pipe")
    return space.import_folder(host, exact=True)


def test_what_cannot_be_kept_is_listed(space, host):
    write(host, {"marked": "x"})
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("host/socket")
    expected = [("socket", "special_file")]
    try:
        os.setxattr(host / "marked", "user.origin", b"web")
        expected.insert(0, ("marked", "extended_attributes"))
    except (AttributeError, OSError):
        pass
    assert [(item.path, item.reason) for item in space.import_folder(host, exact=True).skipped] == expected


def test_a_plain_import_lists_the_git_folders_that_it_drops(space, host):
    write(host, PROJECT)
    for plain in (space.import_folder(host), space.import_tar(io.BytesIO(tar("-c", "-C", host, ".")))):
        assert [(item.path, item.reason) for item in plain.skipped] == [
            (".git", "git"),
            ("vendor/.git", "git"),
        ]
        assert not plain.exact


def test_root_never_gets_a_setuid_program_from_a_snapshot(space, host, tmp_path):
    write(host, {"shell": "#!/bin/sh"})
    (host / "shell").chmod(0o6755)
    stored = space.import_folder(host, exact=True)
    member = tarfile.open(fileobj=stored.open_tar()).getmember("shell")  # noqa: SIM115
    assert (member.mode, member.uid, member.gid) == (0o6755, 65534, 65534)
    skipped = [item.reason for item in space.checkout(stored, "out").skipped]
    mode = stat.S_IMODE((tmp_path / "out/shell").stat().st_mode)
    assert (mode, skipped) == ((0o755, ["set_id_bits"]) if os.geteuid() == 0 else (0o6755, []))


def test_a_checkout_does_not_open_the_callers_folder_to_others(space, tree, tmp_path):
    (tmp_path / "out").mkdir(0o700)
    assert checked_out(space, tree, tmp_path / "out")["."][0] == "0o40700"


def test_a_zip_file_keeps_its_git_folder_and_times(space):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(".git/HEAD", (2020, 1, 1, 0, 0, 0)), "head")
    found = checked_out(space, space.import_tar("a.zip", exact=True), Path("out"))
    assert found[".git/HEAD"][1:3] == (1577836800 * 10**9, b"head")


def test_readers_see_the_ordinary_files(project, space, tree, host):
    plain = project.snapshot(no_ignore=True)
    taken = project.snapshot(exact=True, tag="exact")
    assert (taken.id, taken.files, taken.bytes) == (tree.id, plain.files, plain.bytes)
    assert project.resolve("exact") == project.tag("again", "@") == tree.id
    assert paths(project) == paths(project, plain.id) == [entry.path for entry in tree.ls(recursive=True)]
    assert b"".join(project.cat("@:secret")) == tree.read("secret") == b"key"
    assert not any(map(changes, (project.status(), project.diff(plain.id, "@"), project.show().changes)))
    write(host, {"secret": "new", ".git/HEAD": "moved"})
    assert changes(project.status()) == [("modified", "secret")]
    project.snapshot(exact=True)
    assert changes(next(project.changes()).changes) == [("modified", "secret")]


def test_a_path_that_names_git_can_be_read_but_not_written(project, tree, tmp_path):
    project.snapshot(exact=True)
    assert b"".join(project.cat("@:.git/HEAD")) == tree.read(".git/HEAD") == PROJECT[".git/HEAD"].encode()
    assert [entry.path for entry in project.ls("@:vendor/.git")] == ["HEAD"]
    assert [entry.path for entry in tree.ls("vendor/.git")] == ["vendor/.git/HEAD"]
    assert dict(tree.read_many(["vendor/.git/HEAD"])) == {"vendor/.git/HEAD": b"nested"}
    assert ".git" in tree and not any(path in tree for path in ("src/.git", "secret/.git", ".git/none"))
    assert not tree.glob("**/HEAD") and not list(tree.grep("nested"))
    (tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="Git's data"):
        project.restore("@:.git", to=tmp_path / "out")
    assert read(tmp_path / "out") == {}


def test_a_restore_lists_the_git_folder_that_it_does_not_bring_back(project, tree, host):
    project.snapshot(exact=True)
    remove_absolute(str(host / "vendor"))
    skipped = [item.path for item in project.restore("@").skipped if item.reason == "git"]
    assert skipped == ["vendor/.git"] and read(host / "vendor") == {"lib": b"lib", "twin": b"lib"}


def test_a_run_from_an_exact_snapshot_gets_what_a_run_of_the_folder_gets(project, host, local_provider):
    files = {".gitignore": "build\n*.json\n", "pass.json": "p", "build/kept": "k", "build/out": "o"}
    write(host, files | {"env/.gitignore": "*\n", "env/lib": "l", "nested/a.json": "a"})
    for words in (["init", "-q"], ["add", "-f", "build/kept"], ["init", "-q", "nested"]):
        subprocess.run([needs.program("git"), "-C", host, *words], check=True, timeout=60)
    project.snapshot(exact=True, tag="exact")
    for options in ({"tracked": True}, {"include": ["pass.json"]}, {}):
        run = project.copy_in(source="exact", **options)
        assert read(run.workspace) == read(project.copy_in(**options).workspace)
    assert sorted(read(run.workspace)) == [".gitignore", "nested/a.json"]
    write(run.workspace, {"build/new": "built", "new": "work"})
    assert changes(run.copy_out().changes) == [("added", "new")]


def test_a_folder_of_an_exact_tree_is_exact(space, tree, host, tmp_path):
    part = space.tree(f"{tree.id}:vendor")
    assert space.tag("part", part) == space.add(part).id == part.id
    assert checked_out(space, "part", tmp_path / "out") == described(host / "vendor")
    assert unpacked(part, tmp_path / "unpacked") == described(host / "vendor")


def test_writers_take_the_ordinary_files_and_leave_git_alone(project, tree, host, local_provider):
    project.snapshot(exact=True, tag="old")
    (host / "secret").unlink()
    write(host, {"src/a.py": "edited", ".git/later": "new", "build/new": "ignored"})
    project.snapshot(exact=True, tag="new")
    edited = read(host)
    with pytest.raises(InputError, match="is an exact snapshot"):
        project.revert("new")
    project.restore("old")
    assert read(host) == edited | {"secret": b"key", "src/a.py": PROJECT["src/a.py"].encode()}
    assert stat.S_IMODE((host / "secret").stat().st_mode) == 0o600
    (host / "build/new").unlink()
    project.apply_between("old", "new")
    assert read(host) == edited
    with pytest.raises(InputError, match="ignored files"):
        project.apply_between("new", project.import_tree(io.BytesIO(tar("-c", "-C", host, "src"))).id)
    with pytest.raises(InputError, match="ignored files"):
        project.apply_between(project.snapshot().id, "old")
    run = project.copy_in(source="old")
    assert "src/a.py" in read(run.workspace)
    assert not [path for path in read(run.workspace) if ".git/" in path or ".snap-" in path]
    assert changes(run.copy_out().changes) == []


def test_a_rewind_after_an_exact_snapshot_takes_back_only_the_turn(project, tree, host):
    before, who = read(host), {"agent": "custom", "conversation": "c", "turn": "1"}
    project.snapshot(exact=True)
    project.checkpoint("turn_start", **who)
    write(host, {"src/a.py": "by the agent"})
    project.snapshot(exact=True)
    project.checkpoint("turn_end", **who)
    project.rewind()
    assert read(host) == before


def test_an_ordinary_folder_cannot_pass_for_an_exact_tree(space, host):
    write(host, {exact.MARKER.decode(): "1\n", "files/a": "a", "metadata/=.git/config": "hook"})
    for plain in (space.import_folder(host), space.import_tar(io.BytesIO(tar("-c", "-C", host, ".")))):
        assert not plain.exact and "files/a" in plain
    with space.edit() as edit, pytest.raises(InputError, match="reserved"):
        edit.write(exact.MARKER.decode(), "1\n")


def test_one_edit_reads_one_file_and_stores_little(project, host):
    write(host, {f"{folder}/{name}": noise(name, 40) for folder in ("a", ".git") for name in range(300)})
    write(host, {"a/big": noise(1), ".git/index": noise(2)})
    let_clock_move()
    project.snapshot(exact=True)
    project.snapshot()
    assert project.snapshot(exact=True).read_files == 0
    write(host, {"a/big": noise(1) + b"more", ".git/index": noise(2) + b"more"})
    again = project.snapshot(exact=True)
    assert again.read_files == 2 and again.stored_bytes < 3000


def test_an_edit_keeps_the_metadata_of_all_else(space, tree, host, tmp_path):
    before, started = described(host), time.time_ns()
    with space.edit(tree) as edit:
        edit.write("secret", "new")
        edit.copy("vendor", "copy")
        edit.move("vendor", "third/party")
        edit.write("third/party/twin", "alone", executable=True)
        edit.remove("build")
        edit.write("build/fresh", "")
        edit.symlink("pipe", "secret")
    after = checked_out(space, edit.tree, tmp_path / "out")
    assert edit.tree.exact and unpacked(edit.tree, tmp_path / "unpacked") == after
    assert all(after[path] == before[path] for path in (".git/HEAD", "src", "src/a.py"))
    for path in (".git/HEAD", "lib"):
        assert after[f"copy/{path}"][:3] == after[f"third/party/{path}"][:3] == before[f"vendor/{path}"][:3]
    assert [after[path][3] for path in ("copy/twin", "third/party/lib")] == ["copy/lib", "third/party/lib"]
    written = [after[path] for path in ("secret", "third/party/twin", "build/fresh", "pipe")]
    assert [each[0] for each in written] == ["0o100600", "0o100755", "0o100644", "0o120777"]
    assert min(each[1] for each in written) >= started
    assert not {"vendor", "build/out"} & after.keys()


def test_a_merge_takes_each_sides_metadata(space, tree, make, host, tmp_path):
    ours = make({"src/a.py": "ONE\ntwo\nthree\nfour\nfive\n", "secret": "ours"}, tree)
    write(host, {"src/a.py": "one\ntwo\nthree\nfour\nFIVE\n", ".git/HEAD": "theirs", "new": "new"})
    for path, mode in {"new": 0o400, "src/a.py": 0o640, "build/out": 0o600}.items():
        (host / path).chmod(mode)
    theirs, expected = space.import_folder(host, exact=True), described(host)
    for number, sides in enumerate([(ours, theirs), (theirs, ours)]):
        merged = space.merge(tree, *sides)
        found = checked_out(space, merged.tree, tmp_path / str(number))
        assert merged.conflicts == ()
        assert found["src/a.py"][::2] == ("0o100640", b"ONE\ntwo\nthree\nfour\nFIVE\n")
        assert found["secret"][::2] == ("0o100600", b"ours")
        assert {path for path in expected if found[path] != expected[path]} <= {".", "secret", "src/a.py"}


def test_a_merge_with_an_ordinary_tree_stays_exact(space, tree, host, tmp_path):
    before = described(host)
    write(host, {"secret": "changed", "src/key": "private"})
    (host / "src/key").chmod(0o600)
    plain = space.import_folder(host)
    for number, sides in enumerate([(tree, plain), (plain, tree)]):
        found = checked_out(space, space.merge(tree, *sides).tree, tmp_path / str(number))
        assert found["secret"][0] == found["src/key"][0] == "0o100600"
        assert found["secret"][1] > before["secret"][1]
        assert all(found[path] == before[path] for path in (".git/HEAD", "vendor/twin", "pipe", "src/a.py"))


def test_a_merge_that_would_lose_a_repository_is_refused(space, tree, make, host):
    sides = []
    for head in ("ours", "theirs"):
        write(host, {"vendor/.git/HEAD": head})
        sides.append(space.import_folder(host, exact=True))
    removed = make({"vendor": None}, tree)
    entries = len(space.log())
    for pair in (sides, (sides[0], removed), (removed, sides[0])):
        with pytest.raises(ConflictError, match=r"vendor/\.git was changed on both sides"):
            space.merge(tree, *pair)
    assert len(space.log()) == entries
    assert "vendor" not in space.merge(tree, make({"x": ""}, tree), removed).tree


def forged(space, plain, metadata):
    """An exact tree of `plain`, with the entries that `metadata` makes for its root."""
    session = space._session
    with session.working() as work, session.ingest(work) as ingest:

        def file(name, content):
            return TreeEntry(name, Kind.FILE, ingest.add_blob(content), len(content))

        stored = exact.add_folder(ingest, b"", metadata(file, ingest))
        root = exact.wrap(ingest, Exact(plain._resolved.entry, stored))
        import_tree.commit(
            session.project, ingest, root.id, Annotation("", None, None), import_tree.Arrival()
        )
    return space.tree(root.id.hex())


@pytest.mark.parametrize(
    "entry",
    [(b"=..", b""), (b"=", b""), (b"other", b""), (b"stats", b"junk")]
    + [(b"stats", msgpack.encode([stat, {}])) for stat in ([-1, 0], [0o644, (1 << 64) - 1])],
)
def test_malformed_metadata_is_refused_and_nothing_is_written(space, make, entry):
    bad = forged(space, make({"a": "a"}), lambda file, _: [file(*entry)])
    with pytest.raises(DamageError, match="malformed"):
        space.checkout(bad, "out")
    with pytest.raises(DamageError, match="malformed"):
        bad.open_tar().read()
    assert not os.path.exists("out")


def test_false_metadata_changes_no_content_and_reaches_nothing_outside(space, host, tmp_path):
    write(tmp_path, {"outside/x": "x"})
    write(host, {"a": "a", "b": "b", "link": Link("../outside")})
    outside = described(tmp_path / "outside")

    def metadata(file, ingest):
        linked, device = Stat(0o100777, 5, b"same"), Stat(stat.S_IFBLK | 0o666, 5)
        stats = {b"a": linked, b"b": linked, b"link": linked, b"../outside/x": linked, b"disk": device}
        inner = Metadata(Stat(0o40777, 5), {b"x": linked}, {b"y": file(b"y", b"y")}).store(ingest, b"")
        hidden = [file(b"=a", b"other"), file(b"=disk", b""), exact.named(inner, b"=link")]
        return [Metadata(None, stats).store_stats(ingest, b""), exact.named(inner, b"_link"), *hidden]

    found = checked_out(space, forged(space, space.import_folder(host), metadata), tmp_path / "out")
    assert [found[name][::2] for name in ("a", "b")] == [("0o100666", b"a"), ("0o100666", b"b")]
    assert sorted(found) == [".", "a", "b", "link"]
    assert described(tmp_path / "outside") == outside


@pytest.mark.parametrize("is_exact", [False, True])
def test_a_tar_is_the_same_each_time_and_from_any_offset(space, host, is_exact, monkeypatch):
    files = {f"d{number % 7}/{'n' * (number % 120)}/{number}": noise(number, number) for number in range(500)}
    write(host, files | PROJECT | {"d3/big": noise(0, 6_000_001), "link": Link("t" * 101)})
    os.link(host / "d1/n/1", host / "last")
    stored = space.import_folder(host, exact=is_exact)
    whole = b"".join(space.export(stored))
    monkeypatch.setattr(time, "time", lambda: 1e9)
    chance = random.Random(0)
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        edges = [member.offset + shift for member in archive.getmembers()[250:520:29] for shift in (-1, 0)]
        big = archive.getmember("d3/big")
    edges += [big.offset + 1, big.offset_data + big.size + 1, len(whole) - 9, len(whole), len(whole) + 9]
    with stored.open_tar() as stream:
        assert stream.size == stream.seek(0, io.SEEK_END) == len(whole)
        for start in [*reversed(edges), *(chance.randrange(len(whole)) for _ in range(15))]:
            assert stream.seek(start) == start
            assert stream.read(100_000) == whole[start : start + 100_000]
        stream.seek(0)
        assert stream.read() == whole


def test_a_tar_does_not_depend_on_what_another_namespace_stores(store, space, host):
    write(host, {"a": "a"})
    ours = space.import_folder(host)
    before = ours.open_tar().read()
    (host / "a").chmod(0o600)
    theirs = store.namespace("other").import_folder(host)
    assert theirs == ours and theirs.open_tar().read() != before == ours.open_tar().read()


def test_a_program_can_end_with_a_tar_half_read(space, make):
    make({str(number): noise(number, 600_000) for number in range(20)})
    opened = f"snapstore.Store.open().namespace({space.name!r}).tree().open_tar()"
    script = f"import snapstore; stream = {opened}; print(len(stream.read(9)))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"9\n", b"")


def test_only_a_bundle_holds_the_changes_to_an_exact_tree(space, tree, make, tmp_path):
    edited = make({"secret": "new"}, tree)
    with pytest.raises(InputError, match="only the changes"):
        space.export(edited, since=tree)
    with Store.open(tmp_path / "far") as far:
        for ref, since in ((tree, None), (edited, tree)):
            bundle = io.BytesIO(b"".join(space.export(ref, format="bundle", since=since)))
            assert far.namespace("m").import_tar(bundle, exact=True, allow_bundle=True) == ref
