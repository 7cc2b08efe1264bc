"""Small projects that the real tools can install and test with no network."""

import os
import shutil
import sys
import tarfile
import zipfile
from typing import NamedTuple

from support.files import write

# A build backend of the project's own, since a real one would have to be downloaded.
BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(os.path.join(folder, "app-1-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("app.pth", os.path.abspath("src"))
        wheel.writestr("app-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\n")
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("app-1.dist-info/entry_points.txt", "[console_scripts]\\ncheck = app:check\\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"
"""
PYTHON = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
    '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BACKEND,
    "src/app.py": "def check():\n    assert 'good' == 'go' + 'od'\n",
}
CHECK_JS = "const assert = require('assert'); assert.equal(require('lib'), 'go' + 'od');\n"
NODE = {
    "packages/lib/package.json": '{"name": "lib", "version": "1.0.0"}',
    "packages/lib/index.js": "module.exports = 'good';\n",
    "packages/a/check.js": CHECK_JS + "assert.equal(require('left'), 2);\n",
}
ROOT_PACKAGE = '{"name": "top", %s "dependencies": {"left": "file:shelf/left-1.tgz"}}'
A_PACKAGE = (
    '{"name": "a", "version": "1.0.0", "scripts": {"test": "node check.js"},'
    ' "dependencies": {"lib": "%s", "left": "file:../../shelf/left-2.tgz"}}'
)


class Toolchain(NamedTuple):
    programs: list[str]
    files: dict[str, str]
    install: str
    test: str
    source: str
    add: str


TOOLCHAINS = {
    "pip": Toolchain(
        [],
        PYTHON,
        f"{sys.executable} -m venv .venv; .venv/bin/pip install -q --no-index -e .",
        "check",
        "src/app.py",
        "pip install -q --no-index shelf/extra-1-py3-none-any.whl; python -c 'import extra'",
    ),
    "uv": Toolchain(
        ["uv"],
        PYTHON,
        f"uv sync -q --offline --python {os.path.realpath(sys.executable)}",
        "uv run -q --offline check",
        "src/app.py",
        "uv add -q --offline shelf/extra-*.whl; uv run -q --offline python -c 'import extra'",
    ),
    "npm": Toolchain(
        ["npm"],
        NODE
        | {
            "package.json": ROOT_PACKAGE % '"workspaces": ["packages/*"],',
            "packages/a/package.json": A_PACKAGE % "*",
        },
        "npm install --offline",
        "npm test --offline -w a",
        "packages/lib/index.js",
        "npm install --offline ./shelf/extra-1.tgz ./shelf/left-2.tgz; node -e 'require(\"extra\")'",
    ),
    "pnpm": Toolchain(
        ["pnpm"],
        NODE
        | {
            "package.json": ROOT_PACKAGE % "",
            "packages/a/package.json": A_PACKAGE % "workspace:*",
            "pnpm-workspace.yaml": "packages: ['packages/*']\nupdateNotifier: false\n",
        },
        "pnpm install --offline",
        "pnpm --filter a test",
        "packages/lib/index.js",
        "pnpm add -w --offline ./shelf/extra-1.tgz; node -e 'require(\"extra\")'",
    ),
    "cmake": Toolchain(
        ["cmake", "cc", "make"],
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(app C)\n"
            "add_library(word SHARED word.c)\nadd_executable(check check.c)\n"
            "target_link_libraries(check word)\n",
            "word.c": 'const char *word = "good";\n',
            "check.c": "extern const char *word;\nint main(void) { return word[0] != 'g'; }\n",
        },
        "cmake -S . -B build; cmake --build build",
        "cmake --build build && build/check",
        "word.c",
        "echo 'add_library(extra word.c)' >> CMakeLists.txt\ncmake --build build; test -f build/libextra.a",
    ),
}


def fill_shelf(shelf):
    """Packages that can be installed without a registry."""
    shelf.mkdir()
    with zipfile.ZipFile(shelf / "extra-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", "")
        wheel.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        wheel.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("extra-1.dist-info/RECORD", "")
    for name, version in (("left", 1), ("left", 2), ("extra", 1)):
        manifest = f'{{"name": "{name}", "version": "{version}.0.0"}}'
        package = write(
            shelf / "package", {"package.json": manifest, "index.js": f"module.exports = {version};"}
        )
        with tarfile.open(shelf / f"{name}-{version}.tgz", "w:gz") as archive:
            archive.add(package, "package")
        shutil.rmtree(package)
