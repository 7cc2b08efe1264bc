"""fsspec's own suite for implementations, and what it does not cover."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.tests import abstract

from snapstore import ConflictError
from support import manual
from support.files import write

HEAD = "tenant/chat@head"


@pytest.fixture
def connect(store):
    yield lambda: fsspec.filesystem("snap", store=store.path, skip_instance_cache=True)
    fsspec.get_filesystem_class("snap").clear_instance_cache()


@pytest.fixture
def fs(connect):
    return connect()


def files(space):
    tree = space.tree("head")
    return dict(tree.read_many(entry.path for entry in tree.ls(recursive=True) if entry.kind != "directory"))


@pytest.mark.slow
class TestFsspecSuite(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, connect):
        return connect()

    @pytest.fixture
    def fs_path(self):
        return HEAD


def test_every_form_of_url_reads_and_only_a_tag_writes(fs, space):
    fs.pipe(f"snap://{HEAD}/img/a@2x.png", b"first")
    first = space.tree("head")
    fs.pipe(f"{HEAD}/img/a@2x.png", b"second")
    space.tag("rel/1", first)
    for root in (first.id, f"tenant/chat@{first.id[:12]}", "tenant/chat@~1", "tenant/chat@2"):
        assert fs.cat(f"snap://{root}/img/a@2x.png") == b"first"
        with pytest.raises(PermissionError, match="Only a namespace"):
            fs.pipe(f"{root}/b", b"")
    assert fs.cat("tenant/chat@rel%2F1/img/a@2x.png") == b"first"
    assert pickle.loads(pickle.dumps(fs)).cat("tenant/chat@/img/a@2x.png") == b"second"
    assert not fs.exists(f"other@{first.id}/img") and not fs.exists("tenant/chat/img")


def test_ranges_text_and_appending(fs):
    with fs.open(f"{HEAD}/a", "w") as file:
        file.write("0123")
    with fs.open(f"{HEAD}/a", "ab") as file:
        file.write(b"456")
    ranges = [(2, 4), (-2, None), (None, -5), (5, 2), (9, 20)]
    assert [fs.cat_file(f"{HEAD}/a", *each) for each in ranges] == [b"23", b"56", b"01", b"", b""]


def test_a_call_or_a_transaction_makes_one_tree_and_a_failed_one_none(fs, space, tmp_path):
    fs.put(f"{write(tmp_path / 'source', {'a': '1', 'b/c': '2'})}/", HEAD, recursive=True)
    assert len(space.log()) == 2
    with fs.transaction:
        fs.pipe(f"{HEAD}/d", b"3")
        fs.mv(f"{HEAD}/d", f"{HEAD}/e")
        fs.open(f"{HEAD}/unclosed", "wb").write(b"4")
        assert fs.cat(f"{HEAD}/e") == b"3" and "e" not in space.tree("head")
    with pytest.raises(KeyError), fs.transaction:
        fs.rm(f"{HEAD}/b", recursive=True)
        raise KeyError
    with pytest.raises(KeyError), fs.open(f"{HEAD}/a", "wb") as file:
        file.write(b"half")
        raise KeyError
    assert len(space.log()) == 3
    assert files(space) == {"a": b"1", "b/c": b"2", "e": b"3", "unclosed": b"4"}


def test_writers_at_once_lose_nothing(connect, space):
    def work(number):
        fs = connect()
        fs.pipe(f"{HEAD}/{number}", b"x")
        with fs.open(f"{HEAD}/log", "ab") as file:
            file.write(b"x")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert files(space) == {"log": b"x" * 6, **{str(number): b"x" for number in range(6)}}


def test_a_transaction_joins_other_files_and_refuses_the_same(fs, connect, space):
    with fs.transaction:
        fs.pipe(f"{HEAD}/mine", b"1")
        connect().pipe(f"{HEAD}/theirs", b"2")
    with pytest.raises(ConflictError, match="has changed mine") as caught, fs.transaction:
        fs.pipe(f"{HEAD}/mine", b"3")
        connect().pipe(f"{HEAD}/mine", b"4")
    assert files(space) == {"mine": b"4", "theirs": b"2"}
    assert fs.cat(f"{caught.value.message.split()[-1]}/mine") == b"3"


def test_a_tag_that_appears_during_a_transaction_is_not_overwritten(fs, connect):
    with pytest.raises(ConflictError), fs.transaction:
        assert not fs.exists(f"{HEAD}/a")
        connect().pipe(f"{HEAD}/a", b"theirs")
        fs.pipe(f"{HEAD}/a", b"mine")
    assert fs.cat(f"{HEAD}/a") == b"theirs"


def test_an_exclusive_file_is_checked_again_when_it_is_stored(fs, connect):
    with pytest.raises(FileExistsError), fs.open(f"{HEAD}/lock", "xb"):
        connect().pipe(f"{HEAD}/lock", b"theirs")
    assert fs.cat(f"{HEAD}/lock") == b"theirs"


def test_a_move_removes_only_what_it_has_put_elsewhere(fs, space):
    fs.pipe({f"{HEAD}/d/a": b"1", f"{HEAD}/d/c": b"3", f"{HEAD}/d/deep/b": b"2"})
    fs.mv(f"{HEAD}/d/a", f"snap://{HEAD}/d/")
    with pytest.raises(IsADirectoryError):
        fs.mv(f"{HEAD}/d", f"{HEAD}/e")
    fs.mv(f"{HEAD}/d/", f"{HEAD}/e/", recursive=True, maxdepth=1)
    assert files(space) == {"e/a": b"1", "e/c": b"3", "d/deep/b": b"2"}
    fs.mv(f"{HEAD}/d", "other@head/d", recursive=True)
    assert fs.ls(HEAD, detail=False) == [f"{HEAD}/e"] and fs.cat("other@head/d/deep/b") == b"2"


def test_mistakes_are_the_errors_of_a_file_system(fs, space):
    with space.edit() as edit:
        edit.write("d/a", "1")
        edit.symlink("link", "d/a")
    space.tag("head", edit.tree)
    for call, path, error in [
        (fs.cat_file, "gone", "no gone"),
        (fs.cat_file, "d", "is a folder"),
        (fs.cat_file, "link", "symbolic link"),
        (fs.rm, "d", "not empty"),
        (fs.touch, "d/a/b", "not a folder"),
        (fs.touch, ".git/config", "`.git`"),
        (fs.touch, "../out", "not a path inside"),
    ]:
        with pytest.raises(OSError, match=error):
            call(f"{HEAD}/{path}")
    assert fs.info(f"{HEAD}/link")["destination"] == "d/a" and len(space.log()) == 1


def test_the_example_of_the_guide(capsys, connect):
    exec(manual.example_with(manual.TOP / "docs/storage.md", "import fsspec"), {})
    assert capsys.readouterr().out == "['acme/reports@head/2026/sales.csv']\n"


@pytest.mark.parametrize(
    ("module", "package"), [("fsspec", "fsspec"), ("deepagents", "deepagents"), ("openai_agents", "agents")]
)
def test_an_adapter_names_the_extra_that_it_lacks(module, package):
    code = f"import sys; sys.modules['{package}'] = None; import snapstore.adapters.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith(f"`pip install '.[{module.replace('_', '-')}]'`\n")


def test_a_move_to_another_spelling_of_the_same_place_loses_nothing(fs):
    fs.pipe(f"{HEAD}/a", b"kept")
    fs.mv(f"{HEAD}/a", "tenant%2Fchat@head/a")
    assert fs.cat(f"{HEAD}/a") == b"kept"
