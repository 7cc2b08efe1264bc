"""`--copy reflink`, on a real XFS."""

import os
import shutil

import pytest

from snapstore import MachineError, Store
from support import needs
from support.files import Executable, Link, let_clock_move, read, write
from support.processes import snap

pytestmark = pytest.mark.slow

SIZE = 40 << 20


@pytest.fixture
def disk(tmp_path):
    with needs.reflinking_file_system(tmp_path / "xfs") as point:
        yield point


@pytest.fixture
def store(disk):
    with Store.open(disk / "store") as opened:
        yield opened


def used(disk):
    os.sync()
    return shutil.disk_usage(disk).used


def make_project(host):
    files = {f"d{n % 3}/f{n}": os.urandom(SIZE // 20) for n in range(20)}
    return write(host, files | {"run": Executable(b"#!/bin/sh\n"), "link": Link("run"), "empty": ""})


def test_further_workspaces_share_their_blocks_and_are_still_private(project, store, host, disk):
    make_project(host)
    first = project.copy_in()
    write(host, {"d0/f0": "edited", "new/file": "new"})
    shutil.rmtree(host / "d1")
    before = used(disk)
    second, third = project.copy_in(), project.copy_in(to=disk / "mine")
    assert used(disk) - before < SIZE / 10
    assert {run.copied_in.copy for run in (first, second, third)} == {"reflink"}
    assert read(second.workspace) == read(third.workspace) == read(host)
    assert SIZE <= store.du().workspace_bytes < SIZE * 1.1

    with open(second.workspace / "d2/f2", "r+b") as file:
        file.write(b"in place")
    assert [change.path for change in second.copy_out().changes] == ["d2/f2"]
    assert (first.workspace / "d2/f2").read_bytes() == (host / "d2/f2").read_bytes()
    assert store.verify().ok
    for run in (first, second, third):
        run.discard()
    assert store.gc().freed_bytes >= SIZE and read(disk / "mine") == read(host)


def test_a_file_that_was_changed_in_the_layer_comes_from_the_store(project, store, host):
    write(host, {"edited": "original", "deleted": "original", "replaced": "original"})
    project.copy_in()
    let_clock_move()
    (layer,) = (store.path / "layers").iterdir()
    sealed = layer.stat()
    (layer / "edited").write_text("tampered")
    (layer / "deleted").unlink()
    (layer / "replaced").unlink()
    (layer / "replaced").mkdir()
    os.utime(layer, ns=(sealed.st_atime_ns, sealed.st_mtime_ns))
    assert read(project.copy_in().workspace) == read(host)


@pytest.mark.parametrize("pure", ["0", "1"])
def test_an_ordinary_user_runs_continues_and_applies(host, disk, monkeypatch, pure):
    monkeypatch.setenv("SNAPSTORE_DIR", str(disk / "store"))
    monkeypatch.setenv("SNAPSTORE_PURE", pure)
    make_project(host)

    def run(*arguments):
        return snap("run", "--json", *arguments, cwd=host, ordinary=True).json

    assert (
        run("--copy", "reflink", "--name", "a", "--keep", "--", "sh", "-c", "echo 1 > log")["copy"]
        == "reflink"
    )
    before = used(disk)
    assert run("--", "./run")["copy"] == "reflink" and used(disk) - before < SIZE / 10
    assert run("--continue", "a", "--yes", "--", "sh", "-c", "echo 2 >> log")["copy"] == "reflink"
    assert (host / "log").read_text() == "1\n2\n"
    assert run("--copy", "plain", "--", "true")["copy"] == "plain"


def test_where_reflinks_do_not_work_auto_is_plain_and_the_name_is_refused(project, host, tmp_path):
    write(host, {"a": "a"})
    with needs.ext4_file_system(tmp_path / "ext4") as other:
        assert project.copy_in(to=other / "plain").copied_in.copy == "plain"
        with pytest.raises(MachineError, match=r"--copy reflink cannot work from the store .*cross-device"):
            project.copy_in(to=other / "not/yet", copy="reflink")
        with Store.open(other / "store") as store, pytest.raises(MachineError, match="not supported"):
            store.project(host).copy_in(copy="reflink")
        assert not (other / "not").exists() and not (other / "store/layers").exists()
