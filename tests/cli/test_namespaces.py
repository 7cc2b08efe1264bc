import base64
import os

import pytest

from snapstore_cli import registry
from support.files import read, write
from support.processes import snap

pytestmark = pytest.mark.slow

NAME = "tenant/chat"
TAKE_A_NAMESPACE = [
    "snapshot",
    "import",
    "log",
    "show",
    "diff",
    "ls",
    "cat",
    "grep",
    "merge",
    "tag",
    "checkout",
    "export",
    "push",
    "pull",
    "forget",
]


def stored(space, files, tag=None):
    with space.edit() as edit:
        for path, content in files.items():
            edit.write(path, content)
    if tag:
        space.tag(tag, edit.tree)
    return edit.tree


@pytest.fixture
def inside(host):
    return lambda *args, **options: snap("--namespace", NAME, *args, cwd=host, **options)


def test_a_namespace_is_written_read_and_exchanged_without_making_a_project(store, host, inside, tmp_path):
    write(host, {"src/a": "1\n", ".gitignore": "built\n", "built": "kept\n"})
    first = inside("snapshot", "--tag", "user/one", "--json").json
    assert (first["namespace"], first["files"]) == (NAME, 3)
    write(host, {"src/a": "2\n", "user/one/decoy": ""})
    second = inside("snapshot", ".").out.strip()
    assert [entry["id"] for entry in inside("log", "--json").json["entries"]] == [second, first["id"]]
    assert len(inside("log", "--json", "--", "built").json["entries"]) == 1
    assert inside("show", "--name-only", "--", "src").out.split()[-1] == "src/a"
    assert inside("diff", "user/one", "@", "--name-only").out == "src/a\nuser/one/decoy\n"
    assert inside("diff", "@", "./", "--name-only").out == ""
    assert "give two trees" in inside("diff", "@", code=2).err
    assert inside("cat", "user/one:src/a").out == "1\n"
    assert [entry["path"] for entry in inside("ls", "@:src", "--json").json["entries"]] == ["a"]
    assert "has no tree or tag 'src'" in inside("ls", "src", code=2).err
    inside("checkout", "user/one", tmp_path / "out")
    assert (tmp_path / "out/built").read_text() == "kept\n"
    inside("export", "user/one", "-o", tmp_path / "one.tar")
    assert (
        inside("import", tmp_path / "one.tar").out.strip()
        == first["id"]
        == store.namespace(NAME).resolve("@")
    )
    inside("push", "user/one", url := f"file://{tmp_path}/remote")
    assert snap("pull", "user/one", url, "--namespace=other", cwd=host).out.strip() == first["id"]
    assert inside("forget", "--keep-last", "1", "--json").json["entries"]
    assert store.projects() == []


def test_exact_reaches_a_namespace(store, host, inside, tmp_path):
    write(host, {".git/HEAD": "word\n"})
    inside("snapshot", "--exact")
    inside("export", "@", "-o", tmp_path / "a.tar")
    inside("import", "--exact", tmp_path / "a.tar")
    assert store.namespace(NAME).tree().exact
    inside("checkout", "@", tmp_path / "out")
    assert (tmp_path / "out/.git/HEAD").read_text() == "word\n"


def test_every_other_command_refuses_a_namespace(host, inside):
    for name in set(registry.NAMES) - set(TAKE_A_NAMESPACE):
        refusal = inside(name, code=None)
        assert refusal.code in (2, 125) and f"`snap {name}` does not take --namespace" in refusal.err
    assert sorted(refusal.err.split("it is for ")[1].strip().split(", ")) == sorted(TAKE_A_NAMESPACE)
    assert "give one of them" in inside("log", "--project", "p", code=2).err
    assert "no ignore rules" in inside("snapshot", "--exclude", "x", code=2).err
    assert "cannot name a namespace" in snap("log", "--namespace", "", cwd=host, code=2).err


def test_a_tag_moves_only_from_the_expected_tree(store, inside):
    space = store.namespace(NAME)
    one, two = stored(space, {"a": "1"}, "head"), stored(space, {"a": "2"})
    for wrong in (two.id, two.id[:12]):
        assert inside("tag", "head", "--expect", wrong, "--json", code=3).json["error"]["kind"] == "tag_moved"
    inside("tag", "head", "--expect", "head", code=2)
    assert space.tags() == {"head": one.id}
    inside("tag", "head", "--expect", one.id[:12])
    assert space.tags() == {"head": two.id}


def test_namespaces_are_listed_measured_trimmed_and_deleted(store, host, project):
    for number in range(3):
        write(host, {"a": str(number)})
        project.snapshot()
        for name in ("a/1", "a/2", "b"):
            stored(store.namespace(name), {"a": str(number)})

    def lengths():
        return [len(each.log()) for each in (project, *store.namespaces())]

    assert [line.split()[0] for line in snap("namespaces", "a/").out.splitlines()] == ["NAME", "a/1", "a/2"]
    assert snap("namespaces", "b", "--json").json["namespaces"][0]["latest"]["entry"] == 3
    usage = snap("du", "--json").json
    assert [each["project"] for each in usage["projects"]] == [project.name]
    assert [(each["namespace"], each["entries"]) for each in usage["namespaces"]] == [
        ("a/1", 3),
        ("a/2", 3),
        ("b", 3),
    ]
    assert "3 namespaces\n" in snap("du").out
    snap("forget", "--everywhere", code=2)
    snap("forget", "--everywhere", "@", "--keep-last", "1", code=2)
    preview = snap("forget", "--everywhere", "--keep-last", "1", "--dry-run").out
    assert preview.startswith("Would forget 8 log entries and 0 runs, in 1 project and 3 namespaces\n")
    trimmed = snap("forget", "--prefix", "a/", "--keep-last", "1", "--json").json
    assert trimmed["projects"] == [] and lengths() == [3, 1, 1, 3]
    snap("forget", "--everywhere", "--keep-last", "2")
    assert lengths() == [2, 1, 1, 2]
    assert snap("namespaces", "-d", "a", "--json", code=2).json["error"]["kind"] == "unknown_namespace"
    snap("namespaces", "-d", "a/1")
    assert [space.name for space in store.namespaces()] == ["a/2", "b"]


def test_grep_prints_matches_and_escapes_them(host, project):
    write(host, {"src/a.c": "p->x\nTODO \x1b[2J\n", "e\x1b.py": b"todo \xff\n", "bin": b"\0TODO"})
    project.snapshot()
    assert snap("grep", "-i", "to+do", cwd=host).out == "e\\x1b.py:1:todo \\xff\nsrc/a.c:2:TODO \\x1b[2J\n"
    assert snap("grep", "-F", "-e=->x", "@:src", cwd=host).out == "a.c:1:p->x\n"
    assert snap("grep", "-l", ".", "--", "a.c", cwd=host / "src").out == "src/a.c\n"
    assert snap("grep", ".", "--glob", "*.c", "--limit", "1", cwd=host).out == "src/a.c:1:p->x\n"
    (match,) = snap("grep", "todo", "--json", cwd=host).json["matches"]
    assert (match["path"], base64.b64decode(match["text_b64"])) == ("e\x1b.py", b"todo \xff")
    assert (
        snap("grep", "absent", cwd=host).out
        == snap("grep", "absent", "--exit-code", cwd=host, code=1).out
        == ""
    )
    assert "not a regular expression" in snap("grep", "(", cwd=host, code=2).err
    assert "src is a path" in snap("grep", "x", "src", cwd=host, code=2).err


def test_grep_says_what_it_could_not_search(host, store):
    write(host, {"open": "word\n", "locked/a.c": "word\n"})
    os.chmod(host / "locked", 0)
    snap("snapshot", cwd=host, ordinary=True, code=4)
    os.chmod(host / "locked", 0o700)
    for more in ((), ("--glob", "*.c")):
        found = snap("grep", "word", "--json", *more, cwd=host, code=4).json
        assert [item["path"] for item in found["skipped"]] == ["locked"]


@pytest.mark.parametrize("where", [(), ("--namespace", NAME)])
def test_merge_logs_a_tree_and_refuses_conflicts(host, where, tmp_path):
    def run(*args, **options):
        return snap(*args, *where, cwd=host, **options)

    write(host, {"key": "secret"})
    os.chmod(host / "key", 0o600)
    versions = {
        "base": "1\n2\n3\n4\n5\n",
        "one": "x\n2\n3\n4\n5\n",
        "two": "1\n2\n3\n4\ny\n",
        "rival": "z\n2\n3\n4\n5\n",
    }
    for tag, content in versions.items():
        write(host, {"a": content})
        run("snapshot", "--tag", tag)
    before = read(host)
    merged = run("merge", "base", "one", "two", "--tag", "both", "--json").json
    assert (merged["merged"], merged["complete"]) == ([{"path": "a"}], True)
    run("checkout", "both", tmp_path / "out")
    assert (tmp_path / "out/a").read_text() == "x\n2\n3\n4\ny\n"
    assert (tmp_path / "out/key").stat().st_mode & 0o777 == 0o600
    refused = run("merge", "base", "one", "rival", "--json", code=3)
    assert refused.json["id"] is None and refused.json["conflicts"] == [
        {"path": "a", "reason": "edited_both"}
    ]
    assert "--on-conflict markers" in refused.err and len(run("log", "--json").json["entries"]) == 5
    kept = run("merge", "base", "one", "rival", "--on-conflict", "skip", code=4).out.strip()
    assert run("cat", f"{kept}:a").out == versions["one"]
    marked = run("merge", "base", "one", "rival", "--on-conflict", "markers", code=4).out.strip()
    assert run("cat", f"{marked}:a").out.startswith("<<<<<<<") and read(host) == before


def test_hints_name_the_namespace(store, inside):
    stored(store.namespace(NAME), {"a": "1"}, tag="head")
    hints = inside("ls", "nope", code=2).err
    assert f"`snap log --namespace {NAME}`" in hints and f"`snap tag --namespace {NAME}`" in hints
    assert f"`snap ls head --namespace {NAME} -r`" in inside("cat", "head:nope", code=2).err
    assert (
        f"--namespace {NAME}`"
        in inside("tag", "head", "--expect", "0" * 8, "--json", code=3).json["error"]["hint"]
    )


def test_forgetting_in_a_mistyped_namespace_is_no_success(inside):
    assert inside("forget", "--keep-last", "1", "--json", code=2).json["error"]["kind"] == "unknown_namespace"
