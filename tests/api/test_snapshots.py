import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given

from snapstore import InputError, MachineError, Store
from snapstore.objects import blobs, keys
from support import strategies
from support.files import EMPTY_FOLDER, changes, read, scratch, write


@pytest.fixture
def history(project, host):
    ids = []
    for content in "123":
        write(host, {"src/f": content, "same/g": "g"})
        ids.append(project.snapshot(message=content, labels={"odd": str(content != "2")}).id)
    return ids


def test_every_spelling_of_a_ref(store, project, history):
    project.tag("first", "@~2")
    refs = ["@", "@~0", "@~", "@~2", "first", "first:", history[1][:9].upper()]
    assert [history.index(project.resolve(ref)) for ref in refs] == [2, 2, 1, 0, 0, 0, 1]
    assert project.resolve("first:./same/") == store.resolve(history[2] + ":same")
    assert changes(project.diff("first:src", "@:src")) == [("modified", "f")]
    assert changes(project.diff("first:src/f", "@:same/g")) == [("modified", "g")]


def test_a_sub_path_alone_compares_with_that_part_of_the_folder(project, host, history):
    write(host, {"src/f": "4\n", "same/g": "changed"})
    for ref in ("@:src", "@:src/f"):
        (change,) = project.diff(ref)
        assert (change.path, change.added, change.removed) == ("f", 1, 1)


def test_a_prefix_of_two_ids_is_ambiguous(store, history):
    twin = bytes.fromhex(history[0][:8]) + bytes(28)
    with store._session.objects.database.writing() as transaction:
        transaction.put(keys.TREE + twin, b"\x90")
    with pytest.raises(InputError) as caught:
        store.resolve(history[0][:8])
    assert caught.value.kind == "ambiguous_ref"


def test_the_log_is_newest_first_and_filters_by_label(project, history):
    project.tag("middle", history[1])
    assert [(e.entry, e.message, e.tags) for e in project.log()] == [
        (3, "3", ()),
        (2, "2", ("middle",)),
        (1, "1", ()),
    ]
    assert [entry.id for entry in project.log(labels={"odd": "True"})] == [history[2], history[0]]


def test_a_tag_moves_only_by_force(project, history):
    project.tag("t", "@~1")
    for attempt in (lambda: project.tag("t", "@"), lambda: project.snapshot(tag="t")):
        with pytest.raises(InputError, match="already names"):
            attempt()
    assert len(project.log()) == 3
    assert project.tag("t", "@", force=True) == history[2] == project.delete_tag("t")
    assert project.tags() == {}


def test_projects_share_content_but_not_history(store, project, history, tmp_path):
    project.tag("mine")
    other = store.project(write(tmp_path / "other", {}))
    assert other.log() == [] and other.tags() == {}
    assert other.resolve(history[0][:8]) == history[0]


def test_a_project_with_an_id_follows_its_folder(store, host, tmp_path):
    write(host, {"sub/f": "1"})
    store.project(host, id="web").snapshot()
    assert store.find_project(host / "sub", id="web").folder == host
    moved = host.rename(tmp_path / "moved")
    assert changes(store.project(moved, id="web").status()) == []
    assert store.project(moved).log() == []


def test_status_keeps_the_flags_of_the_snapshot(project, host):
    write(host, {"a": "", "left-out": ""})
    id = project.snapshot(exclude=["left-out"]).id
    assert not project.status() and not project.diff(id)
    assert changes(project.diff("@", include=["left-out"])) == [("added", "left-out")]


def test_a_folder_is_a_change_only_when_it_comes_or_goes_empty(project, host):
    write(host, {"emptied/f": "", "filled": EMPTY_FOLDER, "goes": EMPTY_FOLDER, "turns": ""})
    project.snapshot()
    for name in ("emptied/f", "turns"):
        (host / name).unlink()
    (host / "goes").rmdir()
    write(host, {"filled/f": "", "comes/deep": EMPTY_FOLDER, "turns/f": ""})
    assert changes(project.status()) == [
        ("added", "comes/deep"),
        ("deleted", "emptied/f"),
        ("added", "filled/f"),
        ("deleted", "goes"),
        ("deleted", "turns"),
        ("added", "turns/f"),
    ]


@given(strategies.folders, strategies.folders)
def test_a_diff_lists_exactly_the_files_that_differ_in_byte_order(old, new):
    with scratch() as (top, store):
        first = store.project(write(top / "a", old)).snapshot().id
        listed = list(store.diff(first, write(top / "b", new)))
    paths = [os.fsencode(change.path) for change in listed]
    assert paths == sorted(paths)
    old, new = ({p: v for p, v in files.items() if v is not EMPTY_FOLDER} for files in (old, new))
    expected = {path for path in old | new if old.get(path) != new.get(path)}
    assert {c.path for c in listed if (c.old or c.new).kind != "directory"} == expected


def test_a_diff_reads_no_content_until_asked_for_lines(project, history, monkeypatch):
    monkeypatch.setattr(blobs.BlobReader, "_content_or_chunks", None)
    (change,) = project.diff("@~1", "@")
    assert (change.status, change.old.size) == ("modified", 1)
    with pytest.raises(TypeError):
        change.added  # noqa: B018


def test_a_live_file_that_changes_after_the_scan_is_not_shown_wrongly(project, host, history):
    write(host, {"log": "1\n", "src/f": "scanned"})
    appended, rewritten = project.status()
    write(host, {"log": "1\n2\n", "src/f": "changed"})
    assert appended.added == 1
    with pytest.raises(MachineError, match="changed while it was being compared"):
        list(rewritten.hunks())


@pytest.mark.parametrize(
    "content",
    [b"a\nb\n", b"a\r\nb\r\n", b"a\r\nb\nc\r", b"\xef\xbb\xbfa", b"caf\xe9", "a\n".encode("utf-16")],
)
def test_bytes_are_kept_whatever_the_encoding(project, host, content):
    write(host, {"f": content})
    project.snapshot()
    assert b"".join(project.cat("@:f")) == content


def test_threads_share_one_store(store, tmp_path):
    def work(number):
        folder = write(tmp_path / f"in{number}", {f"d/{i}": f"{number % 2} {i}" for i in range(50)})
        with Store.open() as again:
            again.checkout(store.project(folder).snapshot().id, tmp_path / f"out{number}")
        return read(tmp_path / f"out{number}") == read(folder)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(16)))


def test_a_closed_store_says_so(store, project):
    store.close()
    with pytest.raises(InputError, match="has been closed"):
        project.snapshot()
