"""What a reused workspace keeps of an earlier run, and what a follow-up gets back."""

import os
import shutil

import pytest

from support import needs
from support.files import Link, read, write
from support.processes import commit_all, snap

RULES = ".env\n*.log\n*.o\nnode_modules\nvenv\n**/build/*\ndist\nclone/\n.terraform\ntarget\n"
KEPT = [
    "node_modules/a/b",
    "venv/pyvenv.cfg",
    "build/program",
    "main.o",
    "~/.cargo/registry/a",
    "~/.cache/pip/a",
]
PRIVATE = [
    *(
        ".env",
        "deep/run.log",
        "clone/.git/config",
        "dist/.git/config",
        "nested/.git/config",
        ".terraform/state",
    ),
    *("~/.token", "~/.npmrc", "~/.cargo/credentials.toml", "~/.cache/huggingface/token", "~/.git/config"),
]


class Runs:
    """Commands use the sandbox's home under every provider, since they get a `--home-copy`."""

    def __init__(self, host, flags):
        self.host, self.flags = host, flags

    def snap(self, *args, **options):
        args += ("--yes",) * (args[0] in ("stop", "discard"))
        return snap(*args, cwd=self.host, ordinary=True, **options)

    def sh(self, script, *flags, **options):
        own = () if {"--continue", "--fork"} & set(flags) else self.flags
        return self.snap("run", *own, *flags, "--", "sh", "-ec", script, **options)

    def plant(self, names, *flags, **options):
        script = "; ".join(f"mkdir -p $(dirname {name}); echo planted > {name}" for name in names)
        return self.sh(script, *flags, **options)

    def found(self, names, *flags):
        script = "; ".join(f"if [ -e {name} ] || [ -h {name} ]; then echo '{name}'; fi" for name in names)
        return self.sh(script, *flags).out.split()


@pytest.fixture
def runs(request, host, tmp_path):
    kind = getattr(request, "param", "local")
    write(host, {"file": "one\n", ".gitignore": RULES})
    write(tmp_path, {"home/.agent/login": "first\n"})
    flags = ["--home-copy", "~/.agent", "--provider", kind if kind in ("local", "landlock") else "bwrap"]
    if kind == "landlock":
        needs.landlock()
    elif kind != "local":
        needs.bubblewrap()
    if kind == "subfolder":
        host = write(host / "packages/app", {"file": "one\n"})
        commit_all(tmp_path / "host")
    return Runs(host, flags + {"overlay": ["--copy", "overlay"], "subfolder": ["--git"]}.get(kind, []))


everywhere = pytest.mark.parametrize(
    "runs", ["local", "landlock", "bwrap", "overlay", "subfolder"], indirect=True
)


def holding(tmp_path, text):
    files = (path for folder in ("workspaces", "homes") for path in (tmp_path / "store" / folder).rglob("*"))
    return [path for path in files if path.is_file() and text in path.read_bytes()]


@everywhere
@pytest.mark.parametrize("is_discarded", [True, False])
def test_the_next_run_gets_only_dependencies_and_caches(runs, is_discarded):
    runs.plant([*KEPT, *PRIVATE, "~/packages/other"], "--name", "first", "--keep")
    links = "ln -s ~/.token link.o; ln -s ~/.cargo target; ln -s .cargo ~/.npm; ln -s ../.cargo ~/.cache/uv"
    runs.snap(
        "exec",
        "--",
        "sh",
        "-ec",
        f"{links}; mkdir ~/locked; touch ~/locked/a; chmod 0 ~/locked; chmod 500 ~/.cargo",
    )
    runs.snap(*(["discard", "first"] if is_discarded else ["stop", "--force"]))
    others = ["link.o", "target", "~/.npm", "~/.cache/uv", "~/locked", "~/packages/other"]
    assert runs.found([*KEPT, *PRIVATE, *others]) == KEPT


@everywhere
def test_a_follow_up_gets_the_home_back_at_the_same_place_and_a_fork_does_not(runs):
    where = 'echo "$HOME $PWD"'
    first = runs.sh(
        f"echo said > ~/.agent/chat; mkdir -p ~/packages; touch ~/packages/a; {where}", "--name", "a"
    )
    runs.sh("true", "--name", "b", "--keep")
    runs.sh("true")
    runs.snap("discard", "b")
    runs.sh("true", "--name", "c", "--keep")
    runs.sh("true", "--name", "d", "--keep")
    runs.snap("discard", "c")
    runs.snap("discard", "d")
    for _ in range(2):
        assert (
            runs.sh(f"cat ~/.agent/chat ~/packages/a; {where}", "--continue", "a").out == "said\n" + first.out
        )
        runs.snap("gc")
    assert runs.found(["~/.agent/login", "~/.agent/chat"], "--fork", "a") == ["~/.agent/login"]


def test_a_fresh_run_keeps_its_home_and_its_path_but_no_cache(runs, tmp_path):
    script = "mkdir -p ~/.cache/pip; echo cached > ~/.cache/pip/a; echo said > ~/chat; pwd"
    first = runs.sh(script, "--name", "a", "--isolation", "fresh")
    assert holding(tmp_path, b"cached") == []
    assert runs.sh("cat ~/chat; pwd", "--continue", "a").out == "said\n" + first.out


def test_a_follow_up_leaves_its_former_workspace_to_the_run_that_holds_it(runs):
    first = runs.sh("echo said > ~/chat; pwd", "--name", "a")
    assert runs.sh("pwd", "--name", "b", "--keep").out == first.out
    assert runs.sh("cat ~/chat; pwd", "--continue", "a").out.split() != ["said", first.out.strip()]
    runs.snap("exec", "--run", "b", "--", "sh", "-c", "test ! -e ~/chat")
    runs.snap("discard", "b")
    assert runs.sh("cat ~/chat; pwd", "--continue", "a").out == "said\n" + first.out


@pytest.mark.parametrize("runs", ["local", "landlock", "bwrap"], indirect=True)
def test_the_home_of_a_run_in_the_callers_folder_lasts(runs, tmp_path):
    runs.plant(["~/chat", "~/.cache/pip/a"], "--name", "a", "--keep", "--to", tmp_path / "box")
    assert runs.snap("exec", "--", "sh", "-c", "cat ~/chat ~/.cache/pip/a").out == "planted\nplanted\n"
    runs.snap("stop")
    assert runs.found(["~/chat", "~/.cache/pip/a", "~/.agent/login"], "--continue", "a") == [
        "~/chat",
        "~/.agent/login",
    ]


def test_a_follow_up_that_needs_a_new_sandbox_gets_the_home(runs, tmp_path):
    runs.plant(["~/chat"], "--name", "a", "--keep")
    runs.snap("out", "--from", write(tmp_path / "elsewhere", {"file": "two\n", ".gitignore": RULES}))
    done = runs.sh("cat file ~/chat ~/.agent/login", "--continue", "a")
    assert done.out == "two\nplanted\nfirst\n" and "gets a new one" in done.err


def test_only_what_the_run_wrote_in_a_copy_is_kept(runs, tmp_path):
    names = ["login", "renewed", "db", "db-wal", "other", "other-wal"]
    agent = write(tmp_path / "home/.agent", {**dict.fromkeys(names, "first\n"), "link": Link("login")})
    runs.sh(
        "cd ~/.agent; echo run-1 > renewed; echo run-1 > db-wal; echo run-1 > other; rm other-wal",
        "--name",
        "a",
    )
    assert [path.name for path in holding(tmp_path, b"first")] == ["db"]
    write(agent, dict.fromkeys(names, "second\n"))
    before = read(agent)
    done = runs.sh("cd ~/.agent; cat link renewed db db-wal other; test ! -e other-wal", "--continue", "a")
    assert done.out.split() == ["second", "run-1", "first", "run-1", "run-1"] and read(agent) == before


def test_a_cache_that_was_copied_into_is_not_shared(runs, tmp_path):
    write(tmp_path, {"home/.cargo/registry/private": "x"})
    runs.plant(["~/.cache/pip/a"], "--home-copy", "~/.cargo")
    assert runs.found(["~/.cache/pip/a", "~/.cargo"]) == ["~/.cache/pip/a"]


def test_a_home_that_is_already_in_the_pool_is_cleared(runs, tmp_path):
    runs.sh("true")
    [home] = (tmp_path / "store/workspaces").iterdir()
    write(home, {".token": "x", ".npm/_cacache/a": "x", ".npm/_logs/a": "x"})
    assert runs.found(["~/.token", "~/.npm/_cacache/a", "~/.npm/_logs"]) == ["~/.npm/_cacache/a"]


@pytest.mark.parametrize("command", ["discard", "forget"])
def test_a_home_is_counted_and_deleted_with_its_run(runs, tmp_path, command):
    runs.sh("echo pl'ant'ed > ~/chat; echo two > file", "--name", "a", "--yes")
    runs.snap("gc")
    usage = runs.snap("du", "--json").json
    assert usage["home_bytes"] >= usage["projects"][0]["runs"][0]["home_bytes"] > 0
    assert "home folder of run a" in runs.snap("du").out and len(holding(tmp_path, b"planted")) == 1
    assert "chat" not in runs.snap("ls", "a@result").out
    shutil.copytree(homes := tmp_path / "store/homes", tmp_path / "left")
    runs.snap(command, "a")
    assert os.listdir(homes) == []
    # As if the command had been killed before it got to the folder.
    shutil.copytree(tmp_path / "left", homes, dirs_exist_ok=True)
    runs.snap("verify")
    runs.snap("gc")
    assert os.listdir(homes) == []


def test_verify_finds_a_damaged_list_of_copies(runs, tmp_path):
    runs.plant(["~/chat", "~/.cache/pip/a"], "--name", "a", "--keep")
    [listed] = (tmp_path / "store/homes").glob("*/copies")
    listed.write_bytes(b"\xc1")
    assert "cannot be read" in runs.snap("verify", "--json", code=5).out
    runs.snap("verify", "--repair")
    runs.snap("verify")
    runs.snap("stop")
    assert runs.found(["~/chat", "~/.cache/pip/a"]) == []


@pytest.mark.parametrize("point", ["release.home_moved", "release.home_saved"])
def test_a_killed_release_loses_nothing(runs, point):
    runs.plant(["~/.agent/chat"], "--name", "a", "--keep")
    runs.snap("stop", at=f"kill:{point}:1", code=-9)
    runs.snap("gc")
    both = "cat ~/.agent/chat ~/.agent/login"
    assert runs.snap("exec", "--", "sh", "-c", both).out == "planted\nfirst\n"
    runs.snap("stop")
    assert runs.found(["~/.agent/chat"]) == []
    assert runs.sh(both, "--continue", "a").out == "planted\nfirst\n"


def test_a_home_that_cannot_be_saved_keeps_the_sandbox(runs, tmp_path):
    runs.plant(["~/chat"], "--name", "a", "--keep")
    [home] = (tmp_path / "store/homes").glob("*/home")
    home.rmdir()
    home.touch()
    assert "its home could not be saved" in runs.snap("stop", code=6).err
    assert len(holding(tmp_path, b"planted")) == 1
    runs.snap("stop", "--force")
    assert holding(tmp_path, b"planted") == []
