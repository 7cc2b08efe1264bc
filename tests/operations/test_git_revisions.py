"""A Git revision as a tree, with Git's own checkout as the oracle."""

import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest

from snapstore import InputError, MachineError, SnapstoreError
from snapstore.folder.scan.request import ScanRequest
from snapstore.objects import trees
from snapstore.objects.blobs import BlobReader
from snapstore.operations.exchange import git_revisions
from support import needs
from support.files import Executable, Link, changes, let_clock_move, read, write
from support.processes import commit_all, git, snap
from support.sampling import sample

pytestmark = pytest.mark.slow

ROT13 = "tr a-z n-za-m"


@pytest.fixture(autouse=True)
def identity(own_home, tmp_path):
    user = "[user]\nname = Tess\nemail = tess@example.com\n"
    # Maintenance after a commit goes on in the background, and writes to the repository.
    others = '[protocol "file"]\nallow = always\n[maintenance]\nauto = false\n'
    write(tmp_path / "home", {".gitconfig": user + others})


def configure(folder, settings):
    for key, value in settings.items():
        git("config", key, value, cwd=folder)


def record(project, word, *, stores=True, after_scan=lambda: None):
    session, folder = project._session, os.fsencode(project.folder)
    let_clock_move()
    with session.working() as work, session.ingest(work) as ingest:
        request = ScanRequest(folder)
        found = (
            session.scan_into(ingest, request, work)
            if stores
            else session.scan_without_storing(request, work)
        )
        after_scan()
        checkout = git_revisions.record(session, folder, word, found, work, ingest if stores else None)
        ingest.commit()
    return checkout


def recorded(project, word, **options):
    """The content of each file, as the store has it."""
    root, objects = record(project, word, **options).root, project._session.objects
    with project._session.working():
        entries = [item for item in trees.walk(objects.read_tree, root) if item[1].kind in trees.BLOB_KINDS]
        return {os.fsdecode(path): BlobReader(objects).read(entry.id) for path, entry in entries}


def assert_as_git_checks_out(project, top, word, part=""):
    before = read(top)
    dry, checkout = record(project, word, stores=False), record(project, word)
    assert read(top) == before
    oracle, ours = top.with_name("oracle"), top.with_name("ours")
    git("worktree", "add", "--quiet", "--detach", oracle, word, cwd=top)
    (oracle / ".git").unlink()
    project.checkout(checkout.root.id.hex(), ours)
    assert read(ours) == read(oracle / part)
    assert dry.root == checkout.root
    assert checkout.commit == git("rev-parse", f"{word}^{{commit}}", cwd=top).strip()
    shutil.rmtree(oracle), shutil.rmtree(ours)
    git("worktree", "prune", cwd=top)


PATHS = ["a.txt", "b.rot", "c.cut", "d/a.txt", "d/b.rot", "d/e/f", "d/e", "g/h.txt", "g/i j\n*", "g/l.cut"]
ATTRIBUTES = [
    "*.txt text eol=crlf",
    "* text=auto",
    "*.rot filter=rot",
    "*.cut filter=cut",
    "f ident export-ignore",
    "*.txt -text",
]


def edit(rng, top):
    name = rng.choice([*PATHS, ".gitattributes", "d/.gitattributes", ".gitignore"])
    for path in (top / name, top / "d/e" if name == "d/e/f" else top / name):
        if path.is_symlink() or path.is_file():
            path.unlink()
    shutil.rmtree(top / name, ignore_errors=True)
    text = rng.choice(["one\n", "two\n", "one\r\n", "one\nsecret\n", "$Id$\n", ""])
    if name.endswith("attributes"):
        write(top, {name: "\n".join(rng.sample(ATTRIBUTES, 3)) + "\n"})
    elif name == ".gitignore":
        write(top, {name: rng.choice(["g\n", "*.txt\n"])})
    elif rng.random() < 0.85:
        write(top, {name: rng.choice([text, text, text, Executable(text.encode()), Link("a.txt")])})
    return name


@pytest.mark.parametrize("seed", sorted({*sample(range(60), 8), 12, 48}))
def test_a_revision_is_what_git_checks_out_whatever_the_user_has_done(store, host, seed):
    rng = random.Random(seed)
    commit_all(write(host, {"d/keep": "1\n", ".gitattributes": "\n".join(rng.sample(ATTRIBUTES, 4))}))
    configure(
        host, {"filter.rot.clean": ROT13, "filter.rot.smudge": ROT13, "filter.cut.clean": "sed /secret/d"}
    )
    configure(host, {"core.autocrlf": rng.choice(["false", "false", "true", "input"])})
    configure(host, {"core.splitIndex": rng.choice(["false", "true"])})
    for count in (20, 4, 3):
        for _ in range(count):
            edit(rng, host)
        git("add", "--all", "--force", cwd=host)
        commit_all(host)
    if rng.random() < 0.4:
        shape = rng.choice([["--cone", "d"], ["--sparse-index", "d"], ["--no-cone", "/*", "!*.rot"]])
        if "--sparse-index" in shape:
            configure(host, {"core.splitIndex": "false"})
            git("update-index", "--no-split-index", cwd=host)
        git("sparse-checkout", "set", *shape, cwd=host)
    for _ in range(rng.randrange(7)):
        name = edit(rng, host)
        flags = [["update-index", flag] for flag in ("--assume-unchanged", "--skip-worktree")]
        command = rng.choice([["add"], ["add", "-N"], ["rm", "--cached"], ["ls-files"], *flags])
        subprocess.run(["git", *command, "--", name], cwd=host, capture_output=True)
    part = rng.choice(["", "", "d"])
    for word in ("main", "HEAD~2"):
        assert_as_git_checks_out(store.project(host / part), host, word, part)


def test_git_writes_only_what_differs_and_filters_run_in_the_work_tree(project, host, tmp_path, monkeypatch):
    script = Executable(
        f'#!/bin/sh\necho "$PWD $(git rev-parse --show-toplevel)" >> {tmp_path}/log\n{ROT13}\n'.encode()
    )
    commit_all(write(host, {"rot": script, ".gitattributes": "*.rot filter=a=b\n"}))
    configure(host, {"filter.a=b.clean": "./rot", "filter.a=b.smudge": "./rot"})
    hostile = Executable(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n".encode())
    commit_all(write(host, {"z.rot": "old\n", "same": "same\n"}))
    git("update-index", "--add", "--cacheinfo", f"100755,{blob(host, hostile.content)},rot", cwd=host)
    git("commit", "--quiet", "--message", "another script", cwd=host)
    commit_all(write(host, {"z.rot": "new\n"}))
    # Its blob can no longer be read, apart from the header.
    same = git("rev-parse", "HEAD:same", cwd=host).decode().strip()
    loose = host / ".git/objects" / same[:2] / same[2:]
    content = loose.read_bytes()
    loose.unlink()
    loose.write_bytes(content[:-3])
    files = recorded(project, "HEAD~1")
    assert (files["z.rot"], files["same"], files["rot"]) == (b"old\n", b"same\n", hostile.content)
    assert set((tmp_path / "log").read_text().splitlines()) == {f"{host} {host}"}
    assert not (tmp_path / "ran").exists()


def blob(folder, content):
    return git("hash-object", "-w", "--stdin", cwd=folder, input=content).decode().strip()


def test_a_failing_filter_is_an_error(project, host):
    commit_all(write(host, {"a": "1\n", ".gitattributes": "a filter=x\n"}))
    configure(host, {"filter.x.smudge": "false"})
    with pytest.raises(MachineError, match="external filter 'false' failed"):
        record(project, "HEAD")


@pytest.mark.parametrize("how", ["file", "folder"])
def test_an_edit_that_is_undone_after_the_scan_stays_out(project, host, tmp_path, how):
    commit_all(write(host, {"d/a": "clean\n"}))
    (host / "d").rename(tmp_path / "d")
    write(host, {"d/a": "dirty\n"})

    def undo():
        if how == "file":
            git("checkout", "--", "d/a", cwd=host)
        else:
            shutil.rmtree(host / "d")
            (tmp_path / "d").rename(host / "d")

    assert recorded(project, "HEAD", after_scan=undo) == {"d/a": b"clean\n"}


@pytest.fixture
def with_submodules(host, tmp_path):
    inner = commit_all(write(tmp_path / "inner", {"i": "1\n"}))
    lib = commit_all(write(tmp_path / "lib", {"l": "1\n"}))
    git("submodule", "add", inner, "inner", cwd=lib)
    commit_all(lib)
    commit_all(write(host, {"a": "1\n"}))
    git("submodule", "add", lib, "v/lib", cwd=host)
    git("submodule", "add", inner, "unused", cwd=host)
    git("submodule", "update", "--init", "--recursive", cwd=host)
    commit_all(host)
    git("submodule", "deinit", "unused", cwd=host)
    commit_all(write(host / "v/lib", {"l": "2\n"}))
    return commit_all(host)


def test_submodules_are_at_the_commits_that_the_revision_records(store, project, with_submodules):
    host = with_submodules
    assert changes(project.diff("HEAD")) == []
    assert changes(project.diff("HEAD~1", "HEAD")) == [("modified", "v/lib/l")]
    write(host, {"v/lib/inner/i": "dirty\n", "v/lib/new": ""})
    assert changes(project.diff("HEAD")) == [("modified", "v/lib/inner/i"), ("added", "v/lib/new")]
    assert b"".join(project.cat("HEAD:v/lib/inner/i")) == b"1\n"
    files = recorded(project, "HEAD~1")
    assert (files["v/lib/l"], files["v/lib/inner/i"], "v/lib/new" in files) == (b"1\n", b"1\n", False)
    commits = [git("rev-parse", word, cwd=host / "v/lib").strip() for word in ("HEAD~1", "HEAD:inner")]
    checkout = record(store.project(host / "v"), "HEAD~1")
    assert checkout.submodules == {b"lib": commits[0], b"lib/inner": commits[1]}
    git("update-index", "--cacheinfo", f"160000,{'1' * 40},v/lib", cwd=host)
    git("commit", "--quiet", "--message", "a commit that was never pushed", cwd=host)
    with pytest.raises(InputError, match="the submodule v/lib lacks the commit 1111"):
        record(project, "HEAD")


def test_what_a_word_names(store, project, host, tmp_path):
    assert git_revisions.commit_named(bytes(host), "HEAD") is None
    commit_all(write(host, {"a": ""}))
    git("tag", "--annotate", "--message", "v1", "v1", cwd=host)
    head = git("rev-parse", "HEAD", cwd=host).strip()
    words = {
        "main": head,
        "v1": head,
        "nope": None,
        "HEAD:a": None,
        "--all": None,
        "^main": None,
        "a..b": None,
    }
    assert {word: git_revisions.commit_named(bytes(host), word) for word in words} == words
    assert [record(project, word).branch for word in ("main", "v1", "main~0")] == ["main", None, None]
    with pytest.raises(InputError, match="there is no folder new in main"):
        record(store.project(write(host / "new", {"b": ""})), "main")


def commit_with_folder(host, name, before=b""):
    """With a tree that Git would not make itself. The folder holds a file named `config`."""
    commit_all(write(host, {"config": "[core]\n"}))
    configure(host, {"core.protectNTFS": "false"})
    raw = before + b"40000 %s\0%s" % (name, bytes.fromhex(git("rev-parse", "HEAD^{tree}", cwd=host).decode()))
    tree = git("hash-object", "-w", "-t", "tree", "--literally", "--stdin", cwd=host, input=raw).strip()
    return git("commit-tree", "-m", "hostile", tree, cwd=host).decode().strip()


@pytest.mark.parametrize("name", [b".git", b".GIT", b"..", b"../x", b"git~1"])
def test_a_hostile_tree_is_refused(project, host, name):
    commit = commit_with_folder(host, name)
    for call in (lambda: record(project, commit), lambda: project.diff(commit)):
        with pytest.raises(SnapstoreError, match=r"invalid path|no folder can safely hold"):
            call()


def test_a_link_and_a_folder_of_one_name_lead_nowhere_else(project, host, tmp_path):
    link = b"120000 a\0" + bytes.fromhex(blob(commit_all(host), bytes(tmp_path)))
    with suppress(InputError):
        assert recorded(project, commit_with_folder(host, b"a", link)) == {"a/config": b"[core]\n"}
    assert not (tmp_path / "config").exists()


def lfs(host):
    needs.program("git-lfs")
    git("lfs", "install", "--local", cwd=host)
    return "d/* filter=lfs -text\n"


def crypt(host):
    needs.program("git-crypt")
    git("crypt", "init", cwd=host)
    return "d/* filter=git-crypt\n"


def script(host):
    configure(host, {"filter.rot.clean": ROT13, "filter.rot.smudge": ROT13})
    return "d/* filter=rot\n"


def autocrlf(host):
    configure(host, {"core.autocrlf": "true"})
    return ""


@pytest.mark.parametrize("set_up", [lfs, crypt, script, autocrlf])
@pytest.mark.parametrize("is_checked_out", [False, True])
def test_a_converted_file_is_compared_in_its_working_form(project, host, set_up, is_checked_out):
    commit_all(host)
    commit_all(write(host, {".gitattributes": set_up(host), "d/a": "one\ntwo\n", "d/b": "same\n"}))
    commit_all(write(host, {"d/a": "one\nthree\n"}))
    if is_checked_out:
        shutil.rmtree(host / "d")
        git("checkout", "--", "d", cwd=host)
    let_clock_move()
    assert changes(project.diff("HEAD")) == changes(project.diff("HEAD:d/a", host / "d/a")) == []
    for diff in (project.diff("HEAD~1"), project.diff("HEAD~1", "HEAD"), project.diff(host, "HEAD~1")):
        assert [(change.path, change.added, change.removed) for change in diff] == [("d/a", 1, 1)]
    assert b"".join(project.cat("HEAD~1:d/a")).split() == [b"one", b"two"]
    (host / "d/b").write_bytes((host / "d/b").read_bytes() * 2)
    assert [(change.path, change.added, change.removed) for change in project.diff("HEAD")] == [("d/b", 1, 0)]
    assert recorded(project, "HEAD")["d/b"] == (b"same\r\n" if set_up is autocrlf else b"same\n")


def test_a_sparse_checkout_hides_nothing_that_was_asked_for(project, host):
    commit_all(write(host, {"in/a": "1\n", "out/b": "1\n", "out/c": "1\n", ".snapignore": "a\n"}))
    commit_all(write(host, {"in/a": "2\n", "out/b": "2\n"}))
    git("sparse-checkout", "set", "in", cwd=host)
    assert changes(project.diff("HEAD")) == []
    assert changes(project.diff("HEAD~1")) == [("modified", "in/a")]
    write(host, {"out/c": "1\n"})
    assert changes(project.diff("HEAD")) == []
    assert recorded(project, "HEAD").keys() == {".snapignore", "in/a"}
    assert changes(project.diff("HEAD~1", "HEAD")) == [("modified", "in/a"), ("modified", "out/b")]
    assert changes(project.diff("HEAD~1", "HEAD", exclude=["out"])) == [("modified", "in/a")]
    assert [entry.path for entry in project.ls("HEAD:out")] == ["b", "c"]
    assert b"".join(project.cat("HEAD:out/b")) == b"2\n"


def names(*arguments, **options):
    return snap("diff", "--name-status", *arguments, **options).out


@pytest.mark.parametrize("has_store", [False, True])
def test_ranges_and_upstreams_in_a_blobless_clone(host, tmp_path, has_store):
    origin = commit_all(write(tmp_path / "origin", {"a": "1\n", "b": "1\n", "c": "1\n"}))
    configure(origin, {"uploadpack.allowFilter": "true"})
    git("switch", "--quiet", "--create", "topic", cwd=origin)
    commit_all(write(origin, {"a": "topic\n", "c": "topic\n"}))
    git("switch", "--quiet", "main", cwd=origin)
    commit_all(write(origin, {"b": "main\n"}))
    git("clone", "--quiet", "--filter=blob:none", f"file://{origin}", host, cwd=tmp_path)
    commit_all(write(host, {"new": ""}))
    if has_store:
        snap("snapshot", cwd=host)
    packs = len(list(host.glob(".git/objects/pack/*.pack")))
    assert names("origin/topic", cwd=host) == "M\ta\nM\tb\nM\tc\nA\tnew\n"
    assert len(list(host.glob(".git/objects/pack/*.pack"))) == packs + 1
    ranges = [
        "main...origin/topic",
        "origin/topic...",
        "origin/topic..",
        "..origin/topic",
        "@{u}..",
        "@{u}...",
    ]
    for word in (*ranges, "@{u}", "main@{upstream}", "HEAD@{1}", "HEAD^{tree}"):
        assert names(word, cwd=host) == git("diff", "--name-status", word, cwd=host).decode(), word
    git("switch", "--quiet", "--orphan", "alone", cwd=host)
    commit_all(host)
    assert "no upstream configured for branch 'alone'" in snap("diff", "@{u}", cwd=host, code=2).err
    assert "no merge base" in snap("diff", "main...alone", cwd=host, code=2).err
    assert "no Git revision or file named 'main...nope'" in snap("diff", "main...nope", cwd=host, code=2).err


def test_gits_variables_choose_the_repository(host, tmp_path, monkeypatch):
    commit_all(write(host, {"d/a": "1\n"}))
    commit_all(write(host, {"d/a": "2\n"}))
    (host / ".git").rename(tmp_path / "apart")
    configure(tmp_path / "apart", {"core.bare": "true"})
    assert names("main~1", "main", cwd=tmp_path / "apart") == "M\td/a\n"
    assert "has no work tree" in snap("diff", "main", cwd=tmp_path / "apart", code=2).err
    monkeypatch.setenv("GIT_DIR", "../apart")
    monkeypatch.setenv("GIT_WORK_TREE", "../host")
    (tmp_path / "elsewhere").mkdir()
    for folder in (host, tmp_path / "elsewhere"):
        assert names("HEAD", cwd=folder) == ""
        assert names("HEAD~1", cwd=folder) == names("HEAD~1..", cwd=folder) == "M\td/a\n"


def test_another_users_repository_gives_gits_message(project, host):
    if os.geteuid() != 0:
        needs.unavailable("only root can give a folder away")
    commit_all(write(host, {"a": ""}))
    os.chown(host / ".git", 12345, 12345)
    with pytest.raises(MachineError, match="dubious ownership"):
        project.diff("HEAD")
    git("config", "--global", "safe.directory", host, cwd=host.parent)
    assert changes(project.diff("HEAD")) == []
