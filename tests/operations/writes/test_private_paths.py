"""What other users could not read stays so, on every way into the user's folder."""

import io
import os
import shutil
import stat
import tarfile
from contextlib import chdir

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import let_clock_move, scratch, unpack_fixture, write
from support.processes import snap


def bits(path):
    return stat.S_IMODE(path.lstat().st_mode)


@pytest.fixture(autouse=True)
def secrets(host):
    umask = os.umask(0o022)
    write(host, {".env": "KEY=1\n", "keys/id": "key\n", "keys/id.pub": "public\n", "plain": "plain\n"})
    for path, mode in ((".env", 0o600), ("keys", 0o700), ("keys/id", 0o400)):
        (host / path).chmod(mode)
    yield
    os.umask(umask)


def assert_as_at_first(root):
    found = {path: bits(root / path) for path in (".env", "keys", "keys/id", "keys/id.pub", "plain")}
    assert found == {".env": 0o600, "keys": 0o700, "keys/id": 0o400, "keys/id.pub": 0o644, "plain": 0o644}


@pytest.mark.parametrize(
    "route", ["snapshot", "warm snapshot", "tag", "run", "tar", "imported tar", "between"]
)
def test_deleted_paths_come_back_private(project, store, host, tmp_path, route):
    let_clock_move()
    ref = project.snapshot(tag="v1").id
    if route == "warm snapshot":
        project.snapshot()
        project.forget(entries=[1])
    elif route == "tag":
        project.forget(entries=[1])
        ref = "v1"
    elif route == "run":
        ref = project.copy_in(include=[".env"]).name + "@start"
    elif route.endswith("tar"):
        project.forget(entries=[1])
        with tarfile.open(ref := str(tmp_path / "backup.tar"), "w") as archive:
            archive.add(host, ".")
        ref = project.import_tree(ref).id if route == "imported tar" else ref
    store.gc()
    shutil.rmtree(host)
    host.mkdir()
    if route == "between":
        project.apply_between(project.snapshot().id, ref)
    else:
        project.restore(ref)
    assert_as_at_first(host)


def test_private_content_is_not_restored_into_a_public_file(project, host):
    project.snapshot()
    write(host, {".env": "harmless\n"})
    (host / ".env").chmod(0o644)
    project.restore("@")
    assert bits(host / ".env") == 0o600


def test_a_checkout_and_a_folder_given_as_workspace_keep_the_bits(project, tmp_path):
    project.checkout(project.snapshot().id, tmp_path / "checkout")
    assert_as_at_first(tmp_path / "checkout")
    assert bits(tmp_path / "checkout") == 0o755
    assert_as_at_first(project.copy_in(to=tmp_path / "to", include=[".env"]).workspace)


def modes_in(tar):
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        return {member.name: member.mode for member in archive}


@pytest.mark.parametrize("keeper", ["entry", "tag", "import"])
def test_an_id_is_enough_outside_the_project(project, store, host, tmp_path, keeper):
    id = project.snapshot(tag="v1" if keeper == "tag" else None).id
    if keeper == "import":
        project.import_tree(io.BytesIO(b"".join(project.export(id))))
    if keeper != "entry":
        project.forget(entries=[1])
    (elsewhere := tmp_path / "elsewhere").mkdir()
    store.checkout(id, tmp_path / "by the library")
    snap("checkout", id, "by command", cwd=elsewhere)
    snap("export", id, "-o", "../all.tar", cwd=elsewhere)
    (tmp_path / "unpacked").mkdir()
    with chdir(tmp_path / "unpacked"):
        unpack_fixture("../all.tar")
    store.project(write(tmp_path / "restored", {"other": ""})).restore(id)
    started = store.project(elsewhere).copy_in(source=id, to=tmp_path / "started", include=[".env"]).workspace
    for folder in ("by the library", "elsewhere/by command", "unpacked", "restored", started):
        assert_as_at_first(tmp_path / folder)


def test_the_strictest_bits_of_any_project_hold(project, store, host, tmp_path):
    id = project.snapshot().id
    twin = shutil.copytree(host, tmp_path / "twin")
    for path, mode in ((".env", 0o644), ("keys", 0o750), ("keys/id", 0o640), ("plain", 0o640)):
        (twin / path).chmod(mode)
    assert store.project(twin).snapshot().id == id
    wanted = {".env": 0o600, "keys": 0o700, "keys/id": 0o400, "keys/id.pub": 0o644, "plain": 0o640}
    for export in (store.export(id), project.export(id), store.project(twin).export("@")):
        assert modes_in(b"".join(export)) == wanted


@pytest.mark.parametrize("is_inherited", [False, True])
def test_the_id_of_a_folder_is_enough(project, store, host, is_inherited):
    write(host, {"a/b/c/secret": "1", "a/b/c/other": "2"})
    for path in ("a", "a/b", "a/b/c", "a/b/c/other") if is_inherited else ():
        (host / path).chmod(0o700 if (host / path).is_dir() else 0o600)
    (host / "a/b/c/secret").chmod(0o600)
    project.snapshot()
    project.tag("part", "@:a/b/c")
    wanted = {"secret": 0o600, "other": 0o600 if is_inherited else 0o644}
    for export in (
        store.export(project.resolve("@:a/b/c")),
        project.export("part"),
        project.export("@:a/b/c"),
    ):
        assert modes_in(b"".join(export)) == wanted


@pytest.mark.parametrize("is_reused", [False, True])
def test_what_a_run_makes_or_moves_arrives_private(project, host, is_reused):
    if is_reused:
        project.copy_in(include=[".env"]).stop()
    run = project.copy_in(include=[".env"])
    run.execute(
        [
            "sh",
            "-c",
            "mv .env app.conf; echo B=2 >>app.conf; echo 1 >open; umask 077; mkdir d; echo 2 >d/token",
        ]
    )
    run.finish(apply=True)
    assert [bits(host / path) for path in ("app.conf", "open", "d", "d/token")] == [
        0o600,
        0o644,
        0o700,
        0o600,
    ]


def test_a_file_that_moved_where_its_bits_were_not_kept_arrives_private(project, host, tmp_path):
    run = project.copy_in(workspace=False, include=[".env"])
    run.copy_out(write(tmp_path / "result", {"conf/.env": "KEY=2\n", "id2": "key\n", "plain": "plain\n"}))
    run.apply()
    assert [bits(host / path) for path in ("conf/.env", "id2", "conf")] == [0o600, 0o400, 0o755]


NAMES = ("a", "a/b", "a/b/f", "a/b/g", "a/f", "a/g", "f", "g")
FOLDERS = ("a", "a/b")


@given(
    st.lists(
        st.lists(st.sampled_from([0o755, 0o750, 0o700, 0o700]), min_size=9, max_size=9),
        min_size=1,
        max_size=2,
    )
)
def test_any_mix_of_bits_is_noted_exactly_also_by_a_warm_scan(rounds):
    with scratch() as (top, store):
        root = write(top / "host", {name: name for name in NAMES if name not in FOLDERS})
        project, before, strictest = store.project(root), {}, {}
        for modes in rounds:
            for name, mode in zip((".", *NAMES), modes, strict=True):
                if before.get(name) != mode:
                    (root / name).chmod(mode if name in (".", *FOLDERS) else mode & 0o666)
                    before[name] = mode
            if len(rounds) > 1:
                let_clock_move()
            project.snapshot()
            strictest = {name: bits(root / name) & strictest.get(name, 0o777) for name in NAMES}
        project.checkout("@", top / "copy")
        assert {name: bits(top / "copy" / name) for name in NAMES} == strictest
        project.forget(keep_last=1)
        project.checkout("@", top / "last")
        assert [bits(top / "last" / name) for name in NAMES] == [bits(root / name) for name in NAMES]
