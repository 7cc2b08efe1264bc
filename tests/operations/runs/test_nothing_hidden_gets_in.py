"""Marked content behind each way of hiding a file is nowhere in a sandbox, whatever came before."""

import random
import re
from typing import NamedTuple

import pytest

from support import needs
from support.files import read, write
from support.processes import commit_all, git, snap
from support.sampling import sample

PROVIDERS = ["bwrap", "landlock", "local"]
_NEEDS = {"bwrap": needs.bubblewrap, "landlock": needs.landlock, "local": lambda: None}

# Without mounts, the home folder may be the user's, which holds nothing in these tests.
SEARCH = """
    find . "$HOME" -type f -exec cat {} + 2>/dev/null | grep -ao 'MARK-[a-z0-9-]*'
    if [ -d .git ]; then
        echo MARK-has-git; git cat-file --batch-all-objects --batch | grep -ao 'MARK-[a-z0-9-]*'
    fi
    true
"""
FOLDERS = {"tree": ["", "src/", "src/a b/"], "lent": ["node_modules/pkg/", "build/", "data/deep/"]}
RULES = ["snapignore", "nested snapignore", "dot slash", "cursorignore", "exclude"]
IN_GIT = ["committed", "removed", "staged", "unstaged again", "amended away", "stashed", "other branch"]
STEPS = ["first run", "reused", "follow-up", "kept follow-up", "fork", "from a snapshot"]


class Plant(NamedTuple):
    path: str
    rule: str
    mark: str


def put_into_git(host, how, path, content):
    def do(*commands):
        for command in commands:
            git(*(path if word == "PATH" else word for word in command.split()), cwd=host)

    if how == "stashed":
        do("stash push -q --all -- PATH")
    else:
        do("add -f PATH")
    do(
        *{
            "committed": ["commit -qm add"],
            "removed": ["commit -qm add", "rm -q --cached PATH", "commit -qm remove"],
            "unstaged again": ["rm -q --cached PATH"],
            "amended away": ["commit -qm add", "rm -q --cached PATH", "commit -q --amend --allow-empty -m x"],
            "other branch": ["switch -qc other", "commit -qm add", "switch -q -"],
        }.get(how, [])
    )
    write(host, {path: content})


def hide(host, plant, rng):
    """Returns the flags that it takes."""
    folder, _, name = plant.path.rpartition("/")
    pattern = rng.choice([f"/{plant.path}", name, f"**/{name}", f"*{name[1:]}"])
    if plant.rule == "exclude":
        return ["--exclude", pattern]
    file, line = {
        "snapignore": (".snapignore", pattern),
        "cursorignore": (".cursorignore", pattern),
        "dot slash": (".snapignore", f"./{plant.path}"),
        "nested snapignore": (f"{folder.partition('/')[0] or '.'}/.snapignore", name),
    }[plant.rule]
    with (host / file).open("a") as rules:
        rules.write(line + "\n")
    return []


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("seed", sample(range(16), 2))
def test_marked_content_is_nowhere_in_the_sandbox(host, provider, step, seed):
    _NEEDS[provider]()
    rng = random.Random(f"{step} {seed}")
    shown = {
        f"{folder}shown": f"MARK-shown-{kind}-{number}\n"
        for kind, folders in FOLDERS.items()
        for number, folder in enumerate(folders)
    }
    commit_all(write(host, {".gitignore": "node_modules\nbuild\n/data\n", **shown}))
    # A fork and a run from a snapshot take no `--exclude`.
    rules = RULES[:-1] if step in ("fork", "from a snapshot") else RULES
    plants = [
        Plant(f"{rng.choice(folders)}private-{kind}-{number}.txt", rule, f"MARK-hidden-{kind}-{number}\n")
        for kind, folders in FOLDERS.items()
        for number, rule in enumerate(rules)
    ]
    write(host, {plant.path: plant.mark for plant in plants})
    has_history = seed % 2 == 1
    if has_history:
        # A folder in which Git tracks something is not lent, unless it is `node_modules`.
        chosen = rng.choice([plant for plant in plants if not plant.path.startswith(("build/", "data/"))])
        put_into_git(host, IN_GIT[(seed // 2 + STEPS.index(step)) % len(IN_GIT)], chosen.path, chosen.mark)
    write(host, {"src/.env": "MARK-secret-env\n", "deploy": "-----BEGIN PRIVATE KEY-----\nMARK-secret-key\n"})

    def marks(*flags, script=SEARCH):
        found = snap("run", "--provider", provider, *flags, "--", "sh", "-c", script, cwd=host).out
        return set(re.findall(r"MARK-[a-z0-9-]+", found))

    flags = ["--dev", "--with", "data"]
    if step == "from a snapshot":
        flags += ["--from", snap("snapshot", "--json", cwd=host).json["id"]]
    elif step != "first run":
        # This proves that the search finds every plant while no rule hides it.
        before = marks(*flags, "--name", "first", *["--keep"] * (step == "kept follow-up"))
        assert before >= {plant.mark.strip() for plant in plants}
        assert not [mark for mark in before if "secret" in mark]
        flags = flags if step == "reused" else ["--fork" if step == "fork" else "--continue", "first"]
    for plant in plants:
        flags += hide(host, plant, rng)
    files = read(host)
    expected = {mark.strip() for mark in shown.values()} | (set() if has_history else {"MARK-has-git"})
    assert marks(*flags, "--yes", script=SEARCH + "echo new > new") == expected
    # Nothing that the run lacked has come back as a deletion.
    assert read(host) == files | {"new": b"new\n"}
