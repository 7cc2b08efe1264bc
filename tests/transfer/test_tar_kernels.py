"""The tar kernels, native and pure, against each other and against `tarfile`.

SNAPSTORE_TEST_TAR_EXAMPLES sets how many archives each fuzz test tries.
"""

import gzip
import io
import os
import random
import tarfile
import threading

import pytest
import zstandard

from snapstore import InputError
from snapstore.folder import kernels as chosen
from snapstore.folder.kernels import pure
from snapstore.transfer.tar import tar_reader
from snapstore.transfer.tar.member import Files, one_by_one
from support import needs
from support.sampling import EXHAUSTIVE

SEEDS = range(int(os.environ.get("SNAPSTORE_TEST_TAR_EXAMPLES", 3000 if EXHAUSTIVE else 400)))
SECOND = 10**9
FOLDERS = ["", "./", "a/", "a/", "a/b/", "a//./b/", "p" * 90 + "/" + "q" * 60 + "/"]
ODD_FOLDERS = ["/", "../", "a/../", ".git/"]
NAMES = ["f", "g", "h", "é", "\udcff", "n" * 98, "n" * 100]
ODD_NAMES = ["", ".", "..", "f/", "n" * 101]
FIELDS = [
    (0, 100),
    (100, 8),
    (108, 8),
    (116, 8),
    (124, 12),
    (136, 12),
    (156, 1),
    (329, 8),
    (337, 8),
    (345, 155),
]


@pytest.fixture(params=["native", "pure"])
def kernels(request):
    return needs.native_kernels() if request.param == "native" else pure


def random_archive(rng):
    """Also returns where its headers and pax records start."""
    form = rng.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    data, starts, folder = bytearray(), [], ""
    for _ in range(rng.randrange(1, 12)):
        if rng.random() < 0.03:
            records = rng.choice([{"comment": "id"}, {"mtime": "7.5"}, {"path": "same"}])
            data += tarfile.TarInfo.create_pax_global_header(records)
        if rng.random() < 0.4:
            folder = rng.choice(ODD_FOLDERS if rng.random() < 0.05 else FOLDERS)
        info = tarfile.TarInfo(folder + rng.choice(ODD_NAMES if rng.random() < 0.05 else NAMES))
        info.type = bytes([rng.choice(b"0000000000005552167\0")])
        info.linkname, info.mode = "f" * (info.type in b"12"), rng.choice([0o644, 0o755, 0o600, 0o4755, 0])
        info.size = rng.choice([0, 1, 511, 512, 513, 1500]) if info.isreg() else 0
        info.mtime = rng.choice([0, 1_700_000_000, 1_700_000_000.25, 8**11 - 1])
        if rng.random() < 0.3:
            time = rng.choice(
                ["1", "1.", "1.123456789", "1.1234567891", "9999999999.9", "1" * 11, "-1.5", ""]
            )
            info.pax_headers = {rng.choice(["mtime", "mtime", "atime", "ctime", "size", "utime"]): time}
        try:
            header = info.tobuf(form, "utf-8")
        except ValueError:
            continue
        starts += range(len(data), len(data) + len(header), 512)
        data += header + rng.randbytes(info.size) + bytes(-info.size % 512)
    return data + bytes(1024), starts or [0]


def fuzzed_archive(seed):
    rng = random.Random(seed)
    data, starts = random_archive(rng)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 5])):
        start, (offset, size) = rng.choice(starts), rng.choice(FIELDS)
        alphabet = rng.choice([b"01234567", b"07 \0", b"0157x./ \0\n=8_-\x80\xff", range(256)])
        way = rng.randrange(7)
        if way < 3:
            data[start + offset : start + offset + size] = rng.choices(alphabet, k=size)
        elif way < 6:
            data[start + rng.choice([offset + rng.randrange(size), rng.randrange(40)])] = rng.choice(alphabet)
        else:
            data[start : start + 512] = rng.choices(alphabet, k=512)
        # Without a right checksum, little else would ever be looked at.
        if rng.random() < 0.9 and data[start + 257 : start + 262] == b"ustar":
            data[start + 148 : start + 156] = b"%06o\0 " % tarfile.calc_chksums(data[start : start + 512])[0]
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data), starts


def test_the_parsers_agree_on_any_bytes():
    native, members = needs.native_kernels(), 0
    for seed in SEEDS:
        data, starts = fuzzed_archive(seed)
        for start in (*starts, seed % 700, len(data), len(data) + 1, 2**62):
            groups = native.tar_groups(data, start)
            assert groups == pure.tar_groups(data, start), seed
            members += sum(len(group[3]) for group in groups)
    assert members > len(SEEDS)


class Trickle(io.BytesIO):
    def __init__(self, data, most):
        super().__init__(data)
        self.most = most

    def read(self, size):
        return super().read(min(size, self.most))


def outcome(stream, strip):
    """Every member up to the first flaw, and the flaw."""
    found = []
    try:
        for member in one_by_one(tar_reader.batches(stream, "it", strip, with_root=True)):
            found.append(member._replace(read=member.read(min(member.size, 1 << 16))))
    except InputError as error:
        found.append((error.kind, str(error)))
    return found


def test_the_reader_gives_what_tarfile_alone_gives(kernels, monkeypatch):
    refused = 0
    for seed in SEEDS:
        data, strip = fuzzed_archive(seed)[0], [0, 0, 1, 2][seed % 4]
        monkeypatch.setattr(chosen, "tar_groups", lambda *_: [])
        expected = outcome(io.BytesIO(data), strip)
        monkeypatch.setattr(chosen, "tar_groups", kernels.tar_groups)
        assert outcome(Trickle(data, [1 << 20, 1 << 20, 3001][seed % 3]), strip) == expected, seed
        refused += bool(expected) and type(expected[-1]) is tuple
    assert len(SEEDS) / 10 < refused < len(SEEDS) * 0.9


def tar_of(files, form=tarfile.GNU_FORMAT, **options):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=form, **options) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(content), 1.5
            archive.addfile(info, io.BytesIO(content))
    return output.getvalue()


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress])
def test_ordinary_files_come_in_batches(kernels, monkeypatch, form, compress):
    monkeypatch.setattr(chosen, "tar_groups", kernels.tar_groups)
    files = {f"top/{number // 100}/{number}": b"%d" % number * 500 for number in range(1000)}
    data = compress(tar_of(files, form, pax_headers={"comment": "as from git archive"}))
    batches = list(tar_reader.batches(io.BytesIO(data), "it"))
    assert len(batches) < 30
    assert sum(len(batch.names) for batch in batches if isinstance(batch, Files)) > 990
    members = one_by_one(tar_reader.batches(io.BytesIO(data), "it", ahead=True))
    assert {member.path.decode(): member.read(9999) for member in members} == files


def test_a_refused_file_is_no_longer_read_ahead(project, host, tmp_path):
    before = set(threading.enumerate())
    files = {"file": b"", "file/below": b"", "large": bytes(12 << 20)}
    (tmp_path / "a.tar").write_bytes(tar_of(files))
    with pytest.raises(InputError, match="below file") as kept_with_its_traceback:
        project.import_tree(tmp_path / "a.tar")
    assert set(threading.enumerate()) <= before and kept_with_its_traceback.value.kind == "bad_tar"


def by_tarfile(name, traits, body):
    info = tarfile.TarInfo(name.decode("latin-1"))
    info.type, info.mode, info.uid, mtime_ns = traits
    info.gid, info.mtime, content = info.uid, mtime_ns // SECOND, b""
    if isinstance(body, int):
        info.size = body
    elif info.isreg():
        info.size, content = len(body), bytes(body) + bytes(-len(body) % 512)
    else:
        info.linkname = bytes(body).decode("latin-1")
    precise = b""
    if mtime_ns % SECOND:
        time = "-" * (mtime_ns < 0) + f"{abs(mtime_ns) // SECOND}.{abs(mtime_ns) % SECOND:09}"
        record = f"{len(time) + 10} mtime={time}\n".encode()
        pax = tarfile.TarInfo("././@PaxHeader")
        pax.type, pax.size = tarfile.XHDTYPE, len(record)
        precise = pax.tobuf(tarfile.USTAR_FORMAT) + record.ljust(512, b"\0")
    return precise + info.tobuf(tarfile.GNU_FORMAT, "latin-1") + content


def random_member(rng):
    def text():
        return bytes(rng.choices(range(1, 256), k=rng.choice([1, 20, 98, 99, 100, 101, 510, 511, 512, 513])))

    flag = bytes([rng.choice(b"0001256")])
    limit = 2**63 - 1
    mtime_ns = rng.choice([0, 1, -1, -SECOND, 8**11 * SECOND, limit, -limit, rng.randint(-limit, limit)])
    traits = (flag, rng.randrange(0o10000), rng.choice([0, 65534]), mtime_ns)
    if flag == b"0":
        body = rng.choice([b"", text(), memoryview(text())[1:], 5 << 20, 8**11 - 1, 8**11, 1 << 40])
    else:
        body = text() if flag in b"12" else b""
    return text() + b"/" * (flag == b"5"), traits, body


def test_members_are_written_as_tarfile_writes_them(kernels):
    for seed in SEEDS:
        rng = random.Random(seed)
        members = [random_member(rng) for _ in range(rng.randrange(1, 4))]
        expected = b"".join(by_tarfile(*member) for member in members)
        assert kernels.tar_blocks(*zip(*members, strict=True)) == expected, seed


def test_wrong_arguments_are_refused(kernels):
    traits = (b"0", 0o644, 0, 0)
    assert kernels.tar_blocks((), (), ()) == b""
    with pytest.raises(ValueError):
        kernels.tar_blocks((b"a", b"b"), (traits, traits), (b"",))
    with pytest.raises(TypeError):
        kernels.tar_blocks((b"a", b"b"), (traits, traits), (memoryview(b"x"), None))
    with pytest.raises(ValueError, match="negative"):
        kernels.tar_groups(bytes(1024), -1)
