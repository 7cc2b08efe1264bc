"""Small repositories, and runs with Git in them, through the command line."""

import pytest

from support.files import read, write
from support.processes import commit_all, git, snap

LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def repo(host):
    return commit_all(write(host, {"a": LINES, "b": "b\n", ".gitignore": "*.log\n"}))


def run(folder, script, *flags, **options):
    return snap("run", "--git", *flags, "--", "sh", "-ec", script, cwd=folder, **options)


def says(folder, command):
    return git(*command.split(), cwd=folder).decode().strip()


def shown(folder, path_at):
    return git("cat-file", "blob", path_at, cwd=folder).decode(errors="replace")


def subjects(folder, revisions):
    return says(folder, f"log --format=%s {revisions}").splitlines()


def edit(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new))


def checkout_state(folder):
    """The working tree, the index and HEAD."""
    return {
        k: v for k, v in read(folder).items() if ".git/" not in k or k.endswith((".git/index", ".git/HEAD"))
    }


def conflicts(done):
    return {(item["reason"], item["path"]) for item in done.json["conflicts"]}


def with_submodule(repo, library):
    """`lib` is checked out at its first commit, and has a second on its branch."""
    commit_all(write(library, {"code": LINES}), "lib one")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib", cwd=repo)
    for key, value in (("user.name", "Tess Tester"), ("user.email", "tess@example.com")):
        git("config", key, value, cwd=repo / "lib")
    commit_all(repo, "with a submodule")
    commit_all(write(repo / "lib", {"later": "later\n"}), "lib two")
    git("checkout", "-q", "--detach", "HEAD^", cwd=repo / "lib")
    return repo
