"""Seeded edits of every kind. As a program, `edits.py SEED COUNT` edits the current folder."""

import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_ACTIONS = [
    "write",
    "write",
    "write",
    "rules",
    "folder",
    "link",
    "remove",
    "move",
    "chmod",
    "repo",
    "replace",
]
_PATTERNS = ["*.o", "a", "b/", "!a", "*", "!*/", "/b/a", ".gitignore"]


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def random_edit(rng, root):
    path = root.joinpath(*rng.choices(["a", "b", "c.o"], k=rng.randint(1, 4)))
    action = rng.choice(_ACTIONS)
    # Many random edits are impossible, such as a file below a file.
    with suppress(OSError):
        if action == "write":
            _write(path, rng.choice(["1", "2", "33"]))
        elif action == "rules":
            name = rng.choice([".gitignore", ".snapignore"])
            _write(path.parent / name, "\n".join(rng.sample(_PATTERNS, rng.randint(0, 2))))
        elif action == "folder":
            path.mkdir(parents=True)
        elif action == "link":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to("elsewhere/x")
        elif action == "repo":
            _write(path / ".git/HEAD", "")
            _write(path / ".git/info/exclude", rng.choice(["a", "b"]))
        elif action == "move":
            target = root / rng.choice(["a", "b", "a/b"])
            if not os.path.lexists(target) and not target.is_relative_to(path):
                shutil.move(path, target)
            else:
                path.rename(target)
        elif action == "replace":
            shutil.copytree(path, root / "twin", symlinks=True)
            shutil.rmtree(path)
            (root / "twin").rename(path)
        elif action == "chmod":
            path.chmod(rng.choice([0o700, 0o755 if path.is_dir() else 0o644]))
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


if __name__ == "__main__":
    generator = random.Random(sys.argv[1])
    for _ in range(int(sys.argv[2])):
        random_edit(generator, Path.cwd())
