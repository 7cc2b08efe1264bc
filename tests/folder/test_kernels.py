import errno
import os
import random
import stat

import pytest
from hypothesis import given

from snapstore.folder.kernels import pure, stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.cache_records import Details, FolderRecord
from support import needs, strategies
from support.files import Executable, Link, read, scratch, write
from support.processes import snap


@pytest.fixture(params=["native", "pure"])
def kernels(request):
    return needs.native_kernels() if request.param == "native" else pure


@pytest.fixture
def root(host):
    write(host, {"d/f": "content", "d/empty": "", "link": Link("d")})
    with open_root(bytes(host)) as fd:
        yield fd


def packed(path):
    return stats.pack(os.lstat(path))


def probe(folder, path, names):
    name_stats = b"".join(packed(folder / path / name) for name in names)
    encoded = list(map(os.fsencode, names))
    return FolderRecord(os.fsencode(path), packed(folder / path), encoded, name_stats, Details()).encode()


def test_no_link_is_followed_at_any_level(kernels, root, host):
    (host / "d/sub").mkdir()
    os.close(kernels.open_folder(root, b"d/sub"))
    for path in (b"link", b"link/sub"):
        with pytest.raises(NotADirectoryError):
            kernels.open_folder(root, path)
    assert kernels.read_batch(root, (b"link/f",), packed(host / "d/f")) == [None]
    with pytest.raises(NotADirectoryError):
        kernels.create_batch(root, (b"link/new",), (b"",), b"\0")


def test_a_failed_stat_gives_its_errno(kernels, root):
    link, missing = stats.STAT.iter_unpack(kernels.stat_batch(root, (b"link", b"missing")))
    assert stat.S_ISLNK(link[0])
    assert missing == (0, errno.ENOENT, 0, 0, 0)


def test_times_before_1970_and_far_ahead_are_packed_alike(kernels, root, host):
    for seconds in (-5, 15_000_000_000):
        os.utime(host / "d", (seconds, seconds))
        assert kernels.stat_batch(root, (b"d",)) == packed(host / "d")


def test_names_come_in_byte_order_however_often_they_are_asked_for(kernels, root, host):
    names = [b"Z", b"a\xff", b"d", b"link", *(b"many%04d" % number for number in range(2000))]
    for name in set(names) - {b"d", b"link"}:
        os.close(os.open(name, os.O_CREAT, dir_fd=root))
    assert kernels.names_in(root) == kernels.names_in(root) == names
    with open(host / "Z") as file, pytest.raises(NotADirectoryError):
        kernels.names_in(file.fileno())


def test_stats_are_split_into_columns(kernels):
    packed = stats.STAT.pack(0o100644, 2**63, 99, 5, 7) + stats.STAT.pack(0o120777, 3, 1, 2**64 - 1, 0)
    assert kernels.stat_columns(packed) == ([0o100644, 0o120777], [2**63, 3], 2**64 - 1)
    assert kernels.stat_columns(packed[: stats.STAT.size])[2] == 7
    assert kernels.stat_columns(b"") == ([], [], 0)
    with pytest.raises(ValueError, match="cut short"):
        kernels.stat_columns(packed[:-1])


def test_a_probe_fails_once_a_file_changes(kernels, root, host):
    probes = (probe(host, "d", ["f"]), probe(host, "", ["link"]))
    assert kernels.check_batch(root, probes) == b"\1\1"
    (host / "d/f").write_text("another length")
    assert kernels.check_batch(root, probes) == b"\0\1"


def test_a_damaged_probe_fails_without_a_crash(kernels, root, host):
    whole = probe(host, "d", ["f"])
    damaged = (b"", whole[:5], whole[:40], b"\xff" * 200, whole.replace(b"f\0", b"ff", 1))
    assert kernels.check_batch(root, damaged) == bytes(len(damaged))


def test_a_file_is_read_only_if_it_has_the_stat_given(kernels, root, host):
    paths, before = (b"d/f", b"d/empty"), packed(host / "d/f") + packed(host / "d/empty")
    assert kernels.read_batch(root, paths, before) == [b"content", b""]
    (host / "d/f").write_text("content and more")
    (host / "d/empty").unlink()
    os.mkfifo(host / "d/empty")
    assert kernels.read_batch(root, paths, before) == [None, None]


def test_files_are_created_and_never_overwritten(kernels, root, host):
    made = kernels.create_batch(root, (b"d/x", b"y"), (memoryview(b"012")[1:2], b""), b"\1\0")
    assert made == packed(host / "d/x") + packed(host / "y")
    with pytest.raises(FileExistsError) as caught:
        kernels.create_batch(root, (b"z", b"d/f"), (b"", b"new"), b"\0\0")
    assert caught.value.filename == b"d/f"
    assert read(host / "d") == {"f": b"content", "empty": b"", "x": Executable(b"1")}


@given(strategies.folders)
def test_native_equals_pure(files):
    with scratch() as (top, _), open_root(bytes(write(top / "f", files))) as root:
        paths = tuple(map(os.fsencode, files))
        all_stats = b"".join(packed(top / "f" / path) for path in files)
        probes = tuple(probe(top / "f", os.path.dirname(path), [os.path.basename(path)]) for path in files)
        not_folders = [path for path in files if not (top / "f" / path).is_dir()]
        if not_folders:
            (top / "f" / not_folders[0]).unlink()
        for name, arguments in (
            ("stat_batch", (root, paths)),
            ("check_batch", (root, probes)),
            ("read_batch", (root, paths, all_stats)),
        ):
            assert getattr(needs.native_kernels(), name)(*arguments) == getattr(pure, name)(*arguments)


def test_the_pure_twins_serve_on_request_and_give_the_same_id(host, tmp_path):
    needs.native_kernels()
    write(host, {"a/b": "1", "c": Executable(b"2"), "l": Link("a")})
    pure = {"SNAPSTORE_PURE": "1", "SNAPSTORE_DIR": str(tmp_path / "second")}
    assert "pure kernels" in snap("--version", env=pure).out
    assert "native kernels" in snap("--version", env={"SNAPSTORE_PURE": "0"}).out
    assert snap("snapshot", host, env=pure).out == snap("snapshot", host).out
    snap("checkout", "@", tmp_path / "copy", cwd=host, env=pure)
    assert read(tmp_path / "copy") == read(host)


def test_both_kernels_read_a_damaged_git_index_alike():
    def outcome(kernels, *arguments):
        try:
            return kernels.index_names(*arguments)
        except ValueError:
            return None

    rng, outcomes = random.Random(1), []
    for _ in range(3000):
        data = bytes(rng.choices(b"\0\0\1a\x40\x80\xff", k=rng.randrange(400)))
        arguments = data, rng.randrange(5), rng.choice([2, 3, 4]), rng.choice([20, 32])
        outcomes.append(outcome(pure, *arguments))
        assert outcome(needs.native_kernels(), *arguments) == outcomes[-1]
    assert 500 < outcomes.count(None) < 2500
