"""Generates a seeded monorepo: packages of source-like text, with duplicates, binaries and huge files."""

import itertools
import random
from collections.abc import Callable
from pathlib import Path

IGNORED_FOLDER = "snap-bench-dependencies"
"""Peers that read no ignore files are told to leave it out, so no real project may have that name."""
MEAN_BYTES_PER_FILE = 9000
"""On the disk, in whole blocks, with its share of the ignored and the huge files."""

_FILES_PER_PACKAGE = 500
_TEXT_POOL_LINES = 150_000
_HUGE_FILES = 3
_HUGE_BYTES_PER_FILE = 100
_SUFFIXES = (".py", ".ts", ".ts", ".go", ".c", ".h", ".md", ".json")
_SYLLABLES = [
    "get",
    "set",
    "user",
    "item",
    "load",
    "path",
    "node",
    "list",
    "map",
    "run",
    "id",
    "to",
    "is",
    "key",
]


class _Writer:
    def __init__(self, lines: int) -> None:
        self.rng = rng = random.Random(1)
        self._words = ["_".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3))) for _ in range(3000)]
        # As in real code, a few words are very common.
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        shapes = ("    {} = {}({})\n", "def {}({}, {}):\n", "        if {} in {}.{}:\n", "# {} {} {}\n")
        picks = (rng.choices(self._words, cum_weights=weights, k=3) for _ in range(lines))
        self._pool = "".join(rng.choice(shapes).format(*words) for words in picks).encode()
        self._recent: list[bytes] = []

    def word(self) -> str:
        return self.rng.choice(self._words)

    def text(self, size: int) -> bytes:
        start = self._pool.index(b"\n", self.rng.randrange(len(self._pool) - 100)) + 1
        lines = self._pool[start : start + size].rpartition(b"\n")[0]
        return b"# %x\n%s\n" % (self.rng.getrandbits(64), lines)

    def content(self) -> bytes:
        rng = self.rng
        size, draw = min(int(rng.lognormvariate(7.4, 1.3)), 1 << 20), rng.random()
        if draw < 0.05 and self._recent:
            return rng.choice(self._recent)
        content = b"\0" + rng.randbytes(size) if draw > 0.98 else self.text(size)
        self._recent = [*self._recent[-50:], content]
        return content


def generate(root: Path, files: int, advance: Callable[[int], None] = lambda _: None) -> None:
    """Makes `files` files that the ignore rules select, and a tenth as many that they do not."""
    writer = _Writer(min(_TEXT_POOL_LINES, 1000 + 20 * files))
    root.mkdir()
    (root / ".gitignore").write_text(f"/{IGNORED_FOLDER}/\n*.log\n*.py[co]\n**/coverage/\n")
    huge = _HUGE_FILES if files > 10 * _HUGE_FILES else 0
    for number in range(huge):
        with open(root / f"data{number}.bin", "wb") as file:
            while file.tell() < files * _HUGE_BYTES_PER_FILE:
                file.write(writer.rng.randbytes(4096) + writer.text(4096))
    remaining = files - 1 - huge
    for number, start in enumerate(range(0, remaining, _FILES_PER_PACKAGE)):
        _package(writer, root / f"packages/team{number % 40}/{writer.word()}{number}", remaining - start)
        advance(start)
    for number, start in enumerate(range(0, files // 10, _FILES_PER_PACKAGE)):
        _package(writer, root / IGNORED_FOLDER / f"library{number}", files // 10 - start)


def _package(writer: _Writer, package: Path, remaining: int) -> None:
    rng = writer.rng
    package.mkdir(parents=True)
    (package / ".gitignore").write_text(f"/dist\n*.{writer.word()}\n!keep.log\n")
    (package / "build.log").write_bytes(writer.text(200))
    folders = [str(package)]
    for number in range(min(_FILES_PER_PACKAGE, remaining) - 1):
        if rng.random() < 1 / 15:
            folders.append(f"{rng.choice(folders)}/{writer.word()}{number}")
            Path(folders[-1]).mkdir()
        with open(f"{folders[-1]}/{writer.word()}{number}{rng.choice(_SUFFIXES)}", "wb", buffering=0) as file:
            file.write(writer.content())
