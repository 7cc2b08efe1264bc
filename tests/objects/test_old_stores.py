"""A store of every released format must open, verify, apply and undo, for good."""

import runpy
import shutil
from pathlib import Path

import msgspec
import pytest
from blake3 import blake3

from snapstore import Store, TaskBoard
from snapstore.objects import keys
from support.files import EMPTY_FOLDER, Link, changes, read, unpack_fixture

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST = "1384d347ef0e613605e14d8f01d6b688fa37f59c4701fcf86a015bc5107ca7bb"
LARGE = "4713343714d98730f6abd18423f0a8b193e016fe58b876742c4c474c8e096977"


def move_runs(store, folder):
    """A run applies only to the folder that it came from, which is somewhere else on each machine."""
    with store._session.objects.database.writing() as transaction:
        for key, value in list(transaction.items(keys.RUN)):
            transaction.save(key, {**msgspec.msgpack.decode(value), "folder": bytes(folder)})


@pytest.fixture
def old(tmp_path):
    unpack_fixture(FIXTURES / "format-1.tar.xz")
    with Store.open(tmp_path / "store") as store:
        move_runs(store, tmp_path / "project")
        yield store, store.project(tmp_path / "project", id="fixture")


def test_format_1_opens_whole(old, tmp_path):
    store, project = old
    assert store.verify().ok
    assert project.tags() == {"v1": FIRST} and project.resolve("@~1") == FIRST
    assert [entry.kind for entry in project.log()] == [
        "apply",
        *["copy_out"] * 2,
        *["copy_in"] * 2,
        *["snapshot"] * 2,
    ]
    assert project.log(labels={"kind": "release"})[0].message == "first"
    project.checkout("v1", tmp_path / "copy")
    files = read(tmp_path / "copy")
    assert blake3(files.pop("large")).hexdigest() == LARGE
    assert files == {
        ".gitignore": b"*.o\n",
        "key": b"secret",
        "link": Link("src"),
        "src/main.c": b"one\n",
        "src/void": EMPTY_FOLDER,
    }


def test_format_1_applies_undoes_and_collects(old):
    store, project = old
    assert {info.name: info.state for info in project.runs(all=True)} == {
        "staged": "staged",
        "applied": "applied",
    }
    store.gc()
    project.run("staged").apply()
    project.run("applied").undo()
    assert changes(project.status()) == [("added", "src/new.c")]
    assert (project.folder / "key").stat().st_mode & 0o777 == 0o600
    assert store.verify().ok


def test_format_1_keeps_its_tasks_its_trust_and_its_sandboxes(local_provider, tmp_path):
    unpack_fixture(FIXTURES / "tasks-1.tar.xz")
    with Store.open(tmp_path / "store") as store:
        project = store.project(tmp_path / "project", id="fixture")
        board = TaskBoard(project)
        assert store.verify().ok and project.policy().untrusted == ()
        assert [task.status for task in board.status().tasks] == ["completed", "failed", "blocked"]
        assert project.run("kept").execute(["sh", "-c", 'test "$KEPT" = yes']).exit_code == 0
        (project.folder / "go").touch()
        board.retry("b")
        assert board.run().goals[0].status == "completed"
        assert [written.path for written in project.run("tasks").apply().applied] == ["a", "c"]


@pytest.mark.parametrize("has_database", [True, False])
def test_format_2_opens_whole_and_its_runs_go_on(tmp_path, has_database):
    files_of = runpy.run_path(str(FIXTURES / "make_format_2.py"))["files_of"]
    unpack_fixture(FIXTURES / "format-2.tar.xz")
    if not has_database:
        shutil.rmtree(tmp_path / "store/db")
    with Store.open(tmp_path / "store") as store:
        assert store.verify(repair=not has_database).ok
        project = store.project(tmp_path / "project", id="fixture")
        trees = {int(entry.message): entry.id for entry in project.log() if entry.kind == "snapshot"}
        assert sorted(trees) == [0, 1, 2, *range(4, 20)] and project.tags() == {"v1": trees[0]}
        for version in (0, 1, 4, 17, 19):
            project.checkout(trees[version], tmp_path / str(version))
            assert read(tmp_path / str(version)) == files_of(version)
        move_runs(store, project.folder)
        store.gc()
        project.run("staged").apply()
        project.run("applied").undo()
        assert changes(project.status()) == [("added", "src/new.c")]
        assert store.verify().ok
