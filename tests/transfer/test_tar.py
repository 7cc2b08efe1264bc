import gzip
import io
import os
import random
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import zstandard
from hypothesis import given

from snapstore import InputError, TarFile, diff_folders
from support import needs, strategies
from support.files import EMPTY_FOLDER, Executable, Link, changes, paths, read, scratch, write
from support.processes import git, snap

pytestmark = pytest.mark.slow

LONG = "d" * 120 + "/" + "n" * 200
PROJECT = {
    "a.txt": "one\n",
    "bin/run": Executable(b"#!/bin/sh\n"),
    LONG: "long",
    "link": Link(LONG),
    "公共 [x].cpp": "",
    os.fsdecode(b"\xff"): "not UTF-8",
}


def tar_of(*members):
    """Each member is a name and its bytes, or a name and a type with a target."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, content, *target in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.size = (
                (content, *target, 0) if target else (b"0", "", len(content))
            )
            archive.addfile(info, None if target else io.BytesIO(content))
    return output.getvalue()


def packed(folder, *names):
    for flag, program in (("-J", "xz"), ("--zstd", "zstd")):
        if flag in names:
            needs.program(program)
    return subprocess.run(
        ["tar", "-cf", "-", *(names or ["."])], cwd=folder, capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize(
    "maker",
    [
        "tar -cSf - .",
        "tar --format=pax -cSzf - .",
        "tar --format=pax --sparse-version=0.1 -cSJf - .",
        "tar --zstd -cf - .",
        "bsdtar -cf - .",
        "bsdtar --format=pax -czf - .",
        "busybox tar -cf - .",
        "git archive HEAD",
    ],
)
def test_archives_of_every_maker_read_alike(project, host, maker):
    write(host, PROJECT)
    os.link(host / "a.txt", host / "hard")
    with open(host / "sparse", "wb") as file:
        for offset in (1 << 20, 5 << 20):
            file.seek(offset)
            file.write(b"data")
        file.truncate(6 << 20)
    git("init", "-q", cwd=host)
    git("add", "-A", cwd=host)
    git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "all", cwd=host)
    program, *arguments = maker.split()
    archive = subprocess.run(
        [needs.program(program), *arguments], cwd=host, capture_output=True, check=True
    ).stdout
    imported = snap("import", "-", "--json", cwd=host, input=archive).json
    assert imported["id"] == project.snapshot().id and project.log()[1].kind == "import"


@pytest.mark.parametrize("unpacker", ["tar", "bsdtar", "busybox tar"])
def test_every_tar_unpacks_an_export(project, host, tmp_path, unpacker):
    write(host, {**PROJECT, "empty": EMPTY_FOLDER, "large": random.Random(1).randbytes(5 << 20)})
    project.snapshot()
    program, *arguments = unpacker.split()
    archive = snap("export", "@", cwd=host).raw
    subprocess.run(
        [needs.program(program), *arguments, "-xf", "-"],
        cwd=write(tmp_path / "out", {}),
        input=archive,
        check=True,
    )
    assert read(tmp_path / "out") == read(host)


@given(strategies.folders, strategies.folders)
def test_differences_alone_carry_any_change_in_and_out(old, new):
    with scratch() as (top, store):
        project = store.project(write(top / "project", old))
        run = project.copy_in(workspace=False, no_ignore=True)
        after = store.project(write(top / "new", new)).snapshot(no_ignore=True).id
        export = store.export(after, since=run.base)
        changed = b"".join(export)
        subprocess.run(["rm", "-rf", "--", *export.deleted], cwd=project.folder, check=True)
        subprocess.run(["tar", "-xf", "-"], cwd=project.folder, input=changed, check=True)
        assert read(project.folder) == read(top / "new")
        assert (
            run.copy_out(
                tar=io.BytesIO(changed), partial=True, deleted=export.deleted, allow_empty=True
            ).result
            == after
        )


@pytest.mark.parametrize("seed", range(40))
def test_a_tar_is_staged_exactly_as_its_folder_would_be(project, host, seed):
    rng = random.Random(seed)
    patterns = ["a", "b/", "*.log", "!x.log", "/a/b", "*", "!*/", ".gitignore"]

    def scribble(folder):
        for _ in range(8):
            parent = folder.joinpath(*rng.choices("ab", k=rng.randrange(3)))
            parent.mkdir(parents=True, exist_ok=True)
            name = rng.choice(["x.log", "y.log", "f", ".gitignore", ".snapignore", ".git", "fifo", None])
            if name == "fifo" and not (parent / name).exists():
                os.mkfifo(parent / name)
            elif name not in ("fifo", None):
                (parent / name).write_text("\n".join(rng.sample(patterns, rng.randrange(3))))

    scribble(host)
    run = project.copy_in(include=rng.choice([[], ["a/b/y.log"]]))
    scribble(run.workspace)
    from_tar = run.copy_out(tar=io.BytesIO(packed(run.workspace)), allow_empty=True)
    from_folder = run.copy_out(allow_empty=True)
    assert (from_tar.result, from_tar.skipped) == (from_folder.result, from_folder.skipped)


GOOD = tar_of(("file", b"x" * 600), ("other", b"y"))
END = 3 * 512 + 2 * 512


@pytest.mark.parametrize(
    ("archive", "said"),
    [
        (b"", "is empty"),
        (b"text\n" * 1000, "is not a tar"),
        (GOOD[:700], "is cut short"),
        (GOOD[:1536], "no end marker"),
        (GOOD[:END], "no end marker"),
        (GOOD[: END + 512], "no end marker"),
        (GOOD[:1536] + b"!" + GOOD[1537:], "broken header at byte 1,536"),
        (GOOD[:1536] + bytes(512) + GOOD[2048:], "goes on after its end marker"),
        (GOOD + GOOD, "goes on after its end marker"),
        (gzip.compress(GOOD)[:-4], "is cut short"),
        (gzip.compress(GOOD)[:-8] + bytes(8), "is damaged"),
        (zstandard.ZstdCompressor(write_checksum=True).compress(GOOD)[:-4], "is cut short"),
        (tar_of(("../up", b"")), "outside its root"),
        (tar_of(("a/../../up", b"")), "outside its root"),
        (tar_of(("/etc/x", b"")), "outside its root"),
        (tar_of(("l", tarfile.SYMTYPE, "/tmp"), ("l/x", b"")), "below l"),
        (tar_of(("l/x", b""), ("l", tarfile.SYMTYPE, "/tmp")), "below l"),
        (tar_of(("h", tarfile.LNKTYPE, "../file")), "outside its root"),
        (tar_of(("h", tarfile.LNKTYPE, "missing")), "to a file that it lacks"),
        (tar_of(("d/" * 600 + "f", b"")), "deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_and_stages_nothing(project, host, archive, said):
    write(host, {"file": ""})
    run = project.copy_in(workspace=False)
    with pytest.raises(InputError, match=said):
        run.copy_out(tar=io.BytesIO(archive))
    assert run.result is None


@pytest.mark.parametrize("compress", ["-z", "-J", "--zstd", "--format=pax"])
def test_a_mutated_archive_gives_a_tree_or_a_clear_error(store, project, host, compress):
    archive, rng = packed(write(host, PROJECT), compress, "."), random.Random(compress)
    refused = 0
    for _ in range(150):
        mutated = bytearray(archive[: rng.choice([len(archive), rng.randrange(len(archive))])] or b"x")
        mutated[rng.randrange(len(mutated))] = rng.randrange(256)
        try:
            project.import_tree(io.BytesIO(mutated))
        except InputError:
            refused += 1
    assert refused > 30 and store.verify().ok


def test_a_tar_of_differences_is_incomplete_if_nothing_carries_its_deletions(host, tmp_path):
    snap("snapshot", "--tag", "v1", cwd=write(host, {"edit": "1", "gone": ""}))
    snap("snapshot", cwd=write(host, {"edit": "2"}))
    export = ("export", "@", "--since", "v1", "-o", tmp_path / "changes.tar")
    assert snap(*export, cwd=host).err == ""

    (host / "gone").unlink()
    snap("snapshot", cwd=write(host, {"edit": "3"}))
    result = snap(*export, "--json", cwd=host, code=4)
    assert "hint: `--deleted FILE`" in result.err
    assert [notice["kind"] for notice in result.json["notices"]] == ["deletions_left_out"]
    with tarfile.open(tmp_path / "changes.tar") as tar:
        assert tar.getnames() == ["edit"] and tar.extractfile("edit").read() == b"3"

    assert snap(*export, "--deleted", tmp_path / "list", cwd=host).err == ""
    assert (tmp_path / "list").read_bytes() == b"gone\0"
    assert snap(*export, "--format", "bundle", cwd=host).err == ""


def test_a_sandbox_that_is_reached_only_through_pipes(host, tmp_path):
    write(host, {"keep": "1", "edit": "1", "old/file": ""})
    name = snap("in", "--no-workspace", "--json", cwd=host).json["run"]
    box = write(tmp_path / "box", {})
    subprocess.run(["tar", "-x"], cwd=box, input=snap("export", f"{name}@base", cwd=host).raw, check=True)
    write(box, {"edit": "2", "later": "", "../gone": b"./old\0"})
    snap(
        "out", "--tar", "-", "--partial", "--deleted", tmp_path / "gone", cwd=host, input=packed(box, "edit")
    )
    snap(
        "out",
        "--tar",
        "-",
        "--partial",
        "--strip-components",
        "1",
        cwd=host,
        input=packed(tmp_path, "box/later"),
    )
    write(tmp_path, {"lines": "keep\n"})
    assert (
        "with newlines"
        in snap("out", "--tar", "-", "--partial", "--deleted", tmp_path / "lines", cwd=host, code=2).err
    )
    snap("apply", "--yes", cwd=host)
    assert read(host) == {"keep": b"1", "edit": b"2", "later": b""}


def test_a_later_partial_tar_keeps_the_list_of_what_was_left_out(project, host):
    write(host, {"keep": "", "old": ""})
    run = project.copy_in(workspace=False)
    run.copy_out(tar=io.BytesIO(tar_of((".gitignore", b"made"), ("made", b""))), partial=True)
    # In two frames, as parallel compressors write it.
    second = tar_of(("top/.gitignore", b""))
    framed = zstandard.compress(second[:700]) + zstandard.compress(second[700:])
    copied = run.copy_out(tar=io.BytesIO(framed), partial=True, strip_components=1, deleted=["top/old"])
    assert [item.path for item in copied.skipped] == ["made"]
    assert changes(copied.changes) == [("added", ".gitignore"), ("deleted", "old")]


def test_two_tar_files_compare_without_a_store(tmp_path):
    write(tmp_path, {"v1/a": "one\n", "v1/gone": "", "v2/a": "two\n", "v2/.gitignore": "*.o\n", "v2/x.o": ""})
    write(tmp_path, {"v1.tgz": packed(tmp_path, "-z", "v1"), "v2.tar.zst": packed(tmp_path, "--zstd", "v2")})
    strip = ("--strip-components", "1")
    assert snap("diff", "v1.tgz", "v2.tar.zst", *strip, "-p").raw == snap("diff", "v1", "v2", "-p").raw
    assert snap("diff", "v1.tgz:v1", "v2", "--name-status", "--", "a").out == "M\ta\n"
    ruled = diff_folders("v1", TarFile("v2.tar.zst", 1), gitignore=True)
    assert changes(ruled) == [("added", ".gitignore"), ("modified", "a"), ("deleted", "gone")]
    assert not (tmp_path / "store").exists()


def test_a_tar_file_is_a_ref_everywhere(project, host, tmp_path):
    write(host, {"d/a": "one\n", ".gitignore": "*.o\n", "x.o": ""})
    project.snapshot()
    archive = tmp_path / "saved.tar.xz"
    snap("export", "@", "-o", archive, cwd=host)
    write(host, {"d/a": "two\n"})
    assert snap("cat", f"{archive}:d/a", cwd=host).out == "one\n"
    assert paths(project, str(archive)) == [".gitignore", "d/a"] and not project.diff("@", archive)
    assert snap("diff", archive, "--name-status", cwd=host).out == "M\td/a\n"
    assert [change.added for change in project.diff(archive)] == [1]
    snap("checkout", f"{archive}:d", tmp_path / "part", cwd=host)
    assert read(tmp_path / "part") == {"a": b"one\n"}
    snap("restore", archive, "--yes", cwd=host)
    assert (host / "d/a").read_text() == "one\n"


def test_an_export_that_fails_leaves_the_old_file(store, project, host, tmp_path):
    write(host, {"f": "content"})
    project.snapshot()
    shutil.rmtree(store.path / "packs")
    write(tmp_path, {"out/saved.tar": "old"})
    snap("export", "@", "-o", tmp_path / "out/saved.tar", cwd=host, code=5)
    assert read(tmp_path / "out") == {"saved.tar": b"old"}


def test_ignore_files_past_their_limit_are_refused_only_where_they_count(host, tmp_path):
    write(tmp_path, {"a.tar": tar_of(*((f"{n}/.gitignore", b"#" * (11 << 20)) for n in range(3)))})
    refusal = snap("diff", "--gitignore", tmp_path / "a.tar", host, code=2).err
    assert "ignore files in" in refusal and "limit of 32 MiB" in refusal
    assert snap("ls", "-r", tmp_path / "a.tar", cwd=host).out.count(".gitignore") == 3


def test_paths_through_too_many_unlisted_folders_are_refused(host, tmp_path):
    deep = [(f"{n}/{'a/' * 498}file", b"") for n in range(300)]
    write(tmp_path, {"many.tar": tar_of(*deep), "few.tar": tar_of(*deep[:3])})
    error = snap("import", "--json", tmp_path / "many.tar", cwd=host, code=2).json["error"]
    assert error["kind"] == "limit" and "100,000 plus 10 for each member" in error["message"]
    snap("import", tmp_path / "few.tar", cwd=host)


def test_files_in_one_batch_replace_earlier_ones_but_no_folder(project, store, host, tmp_path):
    archive = tar_of(("first", b""), ("d/a", b"1"), ("d/b", b"2"), ("d/a", b"3"), ("e", b""), ("d/b", b"4"))
    store.checkout(project.import_tree(io.BytesIO(archive)).id, tmp_path / "out")
    assert read(tmp_path / "out") == {"first": b"", "d/a": b"3", "d/b": b"4", "e": b""}
    with pytest.raises(InputError, match="below d,"):
        project.import_tree(io.BytesIO(tar_of(("d/a", b""), ("c", b""), ("d", b""))))


def test_an_export_goes_on_after_a_collection_has_moved_its_blobs(project, store, host):
    files = {f"{number:03}": random.Random(number).randbytes(200_000) for number in range(200)}
    write(host, files | {f"{name}.gone": content[::-1] for name, content in files.items()})
    project.snapshot()
    for name in files:
        (host / f"{name}.gone").unlink()
    id = project.snapshot().id
    expected, pieces = b"".join(store.export(id)), iter(store.export(id))
    first, packs = next(pieces), set(os.listdir(store.path / "packs"))
    snap("forget", "--keep-last", "1", cwd=host)
    snap("gc", cwd=host)
    assert packs - set(os.listdir(store.path / "packs"))
    assert first + b"".join(pieces) == expected


def test_a_write_that_fails_fails_the_export(project, host, tmp_path):
    write(host, {"f": random.Random(1).randbytes(3 << 20)})
    project.snapshot()
    script = 'trap "" XFSZ; ulimit -f 1024; exec "$0" -m snapstore_cli export @ -o "$1"'
    command = ["sh", "-c", script, sys.executable, write(tmp_path / "out", {}) / "a.tar"]
    result = subprocess.run(command, cwd=host, capture_output=True, text=True, check=False)
    assert result.returncode == 6 and "too large" in result.stderr and not os.listdir(tmp_path / "out")


def test_a_backslash_in_a_zip_separates_folders_unless_it_was_made_on_unix(tmp_path):
    def zipped(system, members):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for name, content in members.items():
                info = zipfile.ZipInfo(name)
                info.create_system = system
                archive.writestr(info, content)
        return tmp_path / "a.zip"

    write(tmp_path / "windows", {"src/deep/a.c": "a", "empty": EMPTY_FOLDER})
    write(tmp_path / "unix", {"src\\a.c": "a"})
    from_windows = zipped(0, {"src\\": "", "src\\deep\\a.c": "a", "empty\\": ""})
    snap("diff", "--exit-code", from_windows, tmp_path / "windows")
    snap("diff", "--exit-code", zipped(3, {"src\\a.c": "a"}), tmp_path / "unix")
    assert "outside its root" in snap("diff", zipped(0, {"..\\a": ""}), tmp_path / "unix", code=2).err
