"""What other users could not read stays so, on every way into the user's folder."""

import os
import shutil
import stat
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import let_clock_move, scratch, write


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
        ref = project.copy_in().name + "@start"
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
    assert_as_at_first(project.copy_in(to=tmp_path / "to").workspace)


@pytest.mark.parametrize("is_reused", [False, True])
def test_what_a_run_makes_or_moves_arrives_private(project, host, is_reused):
    if is_reused:
        project.copy_in().stop()
    run = project.copy_in()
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
    run = project.copy_in(workspace=False)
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
        project, before = store.project(root), {}
        for modes in rounds:
            for name, mode in zip((".", *NAMES), modes, strict=True):
                if before.get(name) != mode:
                    (root / name).chmod(mode if name in (".", *FOLDERS) else mode & 0o666)
                    before[name] = mode
            if len(rounds) > 1:
                let_clock_move()
            project.snapshot()
        project.checkout("@", top / "copy")
        assert [bits(top / "copy" / name) for name in NAMES] == [bits(root / name) for name in NAMES]
