"""With the real tools and no network: a member's tests pass, and a reinstall from scratch works."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from support import needs
from support.files import read, write
from support.processes import commit_all
from support.sampling import EXHAUSTIVE
from support.small_projects import BACKEND, TOOLCHAINS, fill_shelf

pytestmark = pytest.mark.slow

PYTHON = os.path.realpath(sys.executable)
IGNORED = "node_modules\ntarget\n__pycache__\n.yarn\n.pnp.*\n"
POM = "<project><modelVersion>4.0.0</modelVersion>%s</project>"
TOP = "<groupId>com.example</groupId><artifactId>top</artifactId><version>1</version>"
MODULE = f"<parent>{TOP}<relativePath>../..</relativePath></parent><artifactId>%s</artifactId>"


class Monorepo(NamedTuple):
    program: str
    files: dict[str, str]
    install: str
    """At the root. The other commands run in `packages/a`."""
    test: str
    reinstall: str = ""


MONOREPOS = {
    "npm": Monorepo(
        "npm",
        TOOLCHAINS["npm"].files,
        "npm install --offline",
        "npm test --offline",
        "rm -rf node_modules ../../node_modules; npm install --offline; (cd ../..; npm ci --offline)",
    ),
    "pnpm": Monorepo(
        "pnpm",
        TOOLCHAINS["pnpm"].files,
        "pnpm install --offline",
        "pnpm test",
        "rm -rf node_modules ../../node_modules; pnpm install --offline",
    ),
    "yarn": Monorepo(
        "yarn",
        TOOLCHAINS["npm"].files
        | {".yarnrc.yml": "enableGlobalCache: false\nenableTelemetry: 0\nenableImmutableInstalls: 0\n"},
        "yarn install",
        "yarn test",
        "rm -rf ../../.yarn; yarn install",
    ),
    "uv": Monorepo(
        "uv",
        {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]\n',
            "packages/lib/pyproject.toml": TOOLCHAINS["uv"].files["pyproject.toml"],
            "packages/lib/backend.py": BACKEND,
            "packages/lib/src/app.py": "word = 'good'\n",
            "packages/a/pyproject.toml": '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.11"\n'
            'dependencies = ["app"]\n[tool.uv.sources]\napp = { workspace = true }\n',
        },
        f"uv sync -q --offline --all-packages --python {PYTHON}",
        "uv run -q --offline python -c 'import app; assert app.word == \"good\"'",
        f"rm -rf ../../.venv; uv sync -q --offline --python {PYTHON}",
    ),
    "cargo": Monorepo(
        "cargo",
        {
            "Cargo.toml": '[workspace]\nmembers = ["packages/*"]\nresolver = "2"\npackage.edition = "2021"\n',
            "packages/lib/Cargo.toml": '[package]\nname = "word"\nedition.workspace = true\n',
            "packages/lib/src/lib.rs": 'pub const WORD: &str = "good";\n',
            "packages/a/Cargo.toml": '[package]\nname = "a"\nedition.workspace = true\n'
            '[dependencies]\nword = { path = "../lib" }\n',
            "packages/a/src/lib.rs": '#[test]\nfn word() { assert_eq!(word::WORD, "good"); }\n',
        },
        "cargo test -q --offline --lib",
        "cargo test -q --offline --lib",
        "cargo clean -q; test ! -e ../../target",
    ),
    "go": Monorepo(
        "go",
        {
            "go.work": "go 1.20\n\nuse (\n\t./packages/a\n\t./packages/lib\n)\n",
            "packages/lib/go.mod": "module example.com/lib\ngo 1.20\n",
            "packages/lib/lib.go": 'package lib\nconst Word = "good"\n',
            "packages/a/go.mod": "module example.com/a\ngo 1.20\n",
            "packages/a/main.go": 'package main\nimport "example.com/lib"\nfunc main() { _ = lib.Word }\n',
        },
        "true",
        "CGO_ENABLED=0 go run .",
    ),
    "maven": Monorepo(
        "mvn",
        {
            "pom.xml": POM % f"{TOP}<packaging>pom</packaging><modules><module>packages/a</module></modules>",
            "packages/a/pom.xml": POM % (MODULE % "a"),
        },
        "true",
        "mvn -q --offline validate",
    ),
}


@pytest.mark.parametrize("name", MONOREPOS if EXHAUSTIVE else ["npm", "uv"])
def test_a_members_tests_pass_before_and_after_a_reinstall(runner, host, name, monkeypatch):
    monorepo = MONOREPOS[name]
    if tools := os.environ.get("SNAPSTORE_TEST_TOOLS"):
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tools}/{monorepo.program}/bin")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{needs.own_home()}/.rustup"))
    needs.program(monorepo.program)
    write(host, monorepo.files | {".gitignore": IGNORED, ".npmrc": "audit=false\nupdate-notifier=false\n"})
    fill_shelf(host / "shelf")
    subprocess.run(["sh", "-ec", monorepo.install], cwd=host, check=True, capture_output=True)
    commit_all(host)
    before, runner.folder = read(host), host / "packages/a"
    script = "\n".join([monorepo.test, monorepo.reinstall, monorepo.test])
    done = runner.sh(script, "--dev", "--json", *(["--network", "block"] * (runner.provider != "local")))
    assert done.json["changes"] == [] and read(host) == before
