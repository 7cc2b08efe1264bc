"""What `snap diff` takes besides refs and folders, and the options that narrow it."""

import gc
import io
import random
import resource
import shlex
import shutil
import subprocess
import zipfile

import pytest

from snapstore import InputError, diff_folders
from support import needs
from support.files import Executable, Link, write
from support.processes import SNAP, commit_all, git, snap

pytestmark = pytest.mark.slow


def names(*arguments, **options):
    return snap("diff", "--name-status", *arguments, **options).out


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_two_plain_files_pipes_and_a_range(tmp_path):
    write(tmp_path, {"old.txt": "one\n", "new.txt": "two\n", "empty": "", "zeros": bytes(2048)})
    assert snap("diff", "-ru", "old.txt", "new.txt").out.endswith("     1 - one\n     1 + two\n")
    assert names("old.txt..new.txt") == names("-", "new.txt", input=b"one\n") == "M\tnew.txt\n"
    assert names("old.txt", "-", "--exit-code", input=b"one\n") == ""
    assert names("empty", "zeros") == "M\tzeros\n"
    write(tmp_path, {"a/f": "1", "b/f": "2"})
    script = f"{shlex.join(SNAP)} diff --name-only <(tar -cz -C a .) <(tar -c -C b .)"
    assert subprocess.run(["bash", "-c", script], capture_output=True).stdout == b"f\n"
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("words", [("x", "y"), ("./x", "."), ("@",), ()])
def test_a_failed_diff_creates_no_store(tmp_path, words):
    snap("diff", *words, code=2)
    assert not (tmp_path / "store").exists()


def test_top_folders_of_two_names_are_stripped(tmp_path):
    write(
        tmp_path, {"app-1/same": "1", "app-1/f": "1", "two.zip": zipped({"app-2/same": "1", "app-2/f": "2"})}
    )
    shutil.make_archive("one", "gztar", tmp_path, "app-1")
    done = snap("diff", "--name-status", "one.tar.gz", "two.zip", "--", "f")
    assert done.out == "M\tf\n" and "app-1/ and app-2/" in done.err
    assert len(names("one.tar.gz", "two.zip", "--strip-components", "0").splitlines()) == 4


def test_a_zip_has_the_id_of_its_folder(tmp_path):
    folder = write(
        tmp_path / "tree", {"d/é": "1", "run": Executable(b"x"), "link": Link("run"), "big": bytes(9 << 20)}
    )
    subprocess.run(
        [needs.program("bsdtar"), "--format=zip", "-cf", tmp_path / "tree.zip", "."], cwd=folder, check=True
    )
    assert snap("import", "-", input=(tmp_path / "tree.zip").read_bytes()).out == snap("snapshot", folder).out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"../out": "1"}), "outside its root"),
        (zipped({"f": "1", "f/below": "1"}), "below f"),
        (zipped({"f": "content"}, zipfile.ZIP_STORED).replace(b"content", b"CONTENT"), "damaged"),
        (zipped({"f": "1"})[:-10], "damaged"),
        (zipped({"f": "1"}, zipfile.ZIP_BZIP2), "another method"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flawed_zip_is_refused(tmp_path, content, cause):
    write(tmp_path, {"bad.zip": content, "good.zip": zipped({"f": "1"})})
    assert cause in snap("diff", "good.zip", "bad.zip", code=2).err


def test_a_mutated_zip_is_read_or_refused(tmp_path):
    whole, rng, refused = zipped({"d/f": "text\n" * 50, "g": "1"}), random.Random(1), 0
    write(tmp_path, {"good.zip": whole})
    for _ in range(600):
        mutated = bytearray(whole)
        mutated[rng.randrange(len(whole))] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / "bad.zip").write_bytes(mutated)
        try:
            # No checksum covers the executable bit.
            assert all(c.old and c.new and c.old.id == c.new.id for c in diff_folders("good.zip", "bad.zip"))
        except InputError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_git_revisions(host, object_format):
    files = {"d/f": "1\n", "hidden": "$Format:%H$", ".gitattributes": "hidden export-ignore export-subst\n"}
    commit_all(write(host, {**files, ".gitignore": "*.log\n"}), "first", f"--object-format={object_format}")
    git("branch", "topic/old", cwd=host)
    commit_all(write(host, {"d/f": "2\n"}))
    write(host, {"new": "", "out.log": ""})
    assert names("topic/old..HEAD", cwd=host) == "M\td/f\n"
    assert names("HEAD~1", "HEAD", cwd=host / "d") == names("HEAD~1:d", cwd=host) == "M\tf\n"
    assert names("HEAD", cwd=host) == names("HEAD", ".", cwd=host) == "A\tnew\n"
    snap("snapshot", "--tag", "main", cwd=host)
    assert names("main", cwd=host) == ""
    assert names("HEAD~1:d/f", "f", cwd=host / "d") == "M\tf\n"
    assert names("HEAD~1", "HEAD", "--", "f", cwd=host / "d") == "M\td/f\n"
    assert "name a file on each side" in snap("diff", "d/f", cwd=host, code=2).err


def test_the_library_reads_git_revisions_but_never_writes_one(project, host, monkeypatch):
    commit_all(write(host, {"d/f": "1\n", ".gitignore": "*.log\n"}))
    write(host, {"d/f": "2\n", "out.log": ""})
    monkeypatch.chdir(host)
    diffs = [project.diff("HEAD"), diff_folders("HEAD", host), project.diff("HEAD:d")]
    gc.collect()
    for diff, path in zip(diffs, ["d/f", "d/f", "f"], strict=True):
        assert [change.path for change in diff] == [path]
        assert b"".join(diff.patch()).endswith(b"-1\n+2\n")
    assert b"".join(project.cat("HEAD:d/f")) == b"1\n"
    assert [entry.path for entry in project.ls("HEAD")] == [".gitignore", "d"]
    with pytest.raises(InputError, match="there is no gone in HEAD"):
        project.cat("HEAD:gone")
    with pytest.raises(InputError, match="named 'HEAD'"):
        project.restore("HEAD")


def test_whitespace_globs_and_words(tmp_path):
    write(tmp_path / "a", {"spaces.py": "x = 1\n", "d/real.py": "the old word\n  kept\n", "d/notes.txt": "1"})
    write(tmp_path / "b", {"spaces.py": "x=1 \r\n", "d/real.py": "the new word\nkept", "d/notes.txt": "2"})
    assert names("a", "b", "-w", "--glob", "*.py") == "M\td/real.py\n"
    assert snap("diff", "a", "b", "--name-only", "-z", "--glob", "d").out == "d/notes.txt\0d/real.py\0"
    snap("diff", "a", "b", "-w", "--exit-code", "--", "spaces.py")
    words = snap("diff", "a", "b", "-w", "--word-diff", "--", "d/real.py").out
    assert words.endswith("     1 ~ the [-old-]{+new+} word\n     2     kept\n")
    assert "\x1b[7;32mnew\x1b[0m" in snap("diff", "a", "b", "--color", "always").out


def test_a_diff_that_is_probably_not_meant_gets_a_hint(host, tmp_path):
    write(host, {"src/a": "1\n", "b": "2\n"})
    write(tmp_path, {"v1.zip": zipped({"v1/src/a": "1\n", "v1/b": "2\n"})})
    snap("snapshot", "--tag", "before", cwd=host)
    snap("run", "--name", "fix", "--", "touch", "new", cwd=host)
    for mistaken, meant, changes in [
        (["fix"], "--run fix", "A\tnew\n"),
        (["before", "src"], "before -- src", ""),
        (["../v1.zip", "."], "../v1.zip:v1", ""),
    ]:
        assert f"{meant}`" in snap("diff", *mistaken, cwd=host).err
        done = snap("diff", "--name-status", *meant.split(), cwd=host)
        assert (done.out, done.err) == (changes, "")
    assert "put it after `--`" in snap("diff", "before", "b", cwd=host, code=2).err


def test_habits_from_other_tools_get_an_example(host):
    assert "`snap snapshot`" in snap("init", cwd=host, code=2).err
    assert "`snap rewind --turns 2`" in snap("rewind", "2", cwd=host, code=2).err
    assert "COMMAND goes last, after `--`" in snap("run", "agent", "fix it", cwd=host, code=125).err


def test_an_unknown_flag_gets_the_nearest(tmp_path):
    for tail in ((), ("--", "f")):
        error = snap("diff", "--name-ony", "a", "b", *tail, code=2).err
        assert "`--name-only`" in error and "goes last" not in error


@pytest.mark.parametrize(
    "middle", [lambda: b"a\n" * 15_000_000, lambda: b"\x1b" * 20_000_000], ids=["lines", "escapes"]
)
def test_a_huge_text_is_compared_under_a_memory_cap(tmp_path, middle):
    write(tmp_path, {"old": b"1\n" + middle() + b"1\n", "new": b"2\n" + middle() + b"2\n"})

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    assert "+2 -2" in snap("diff", "old", "new", preexec_fn=cap).out
    assert snap("diff", "old", "new", "--patch", preexec_fn=cap).raw.count(b"\n+") == 3
