"""Which folder is the root of a package's monorepo, and what its rules say inside the package."""

import os

import pytest

from snapstore.folder import monorepos
from snapstore.folder.ignore.hidden import lines_below
from support.files import write

CARGO, UV = "[workspace]\n", "[tool.uv.workspace]\n"
OWN_FILE = {"pnpm-workspace.yaml": "package.json", "go.work": "go.mod"}


def root_of(folder):
    root = monorepos.root_of(os.fsencode(folder))
    return root and os.fsdecode(root)


@pytest.mark.parametrize(
    ("name", "text", "is_member"),
    [
        ("package.json", '\ufeff{"workspaces": ["./libs/*/"]}\r\n', True),
        ("package.json", '{"workspaces": {"packages": ["{apps,libs}/**"]}}', True),
        ("package.json", '{"workspaces": ["*"]}', False),
        ("package.json", '{"workspaces": ["libs/*", "!libs/a"]}', False),
        ("package.json", '{"name": "top"}', False),
        ("package.json", '{"workspaces": [1]}', False),
        ("package.json", "{", False),
        (
            "pnpm-workspace.yaml",
            "a: b\r\npackages:\r\n  # ours\r\n  - 'apps/*'\r\n  - libs/* # too\r\n",
            True,
        ),
        ("pnpm-workspace.yaml", 'packages:\n- "libs/a"\ncatalog:\n  x: 1\n', True),
        ("pnpm-workspace.yaml", "packages: [apps/*, libs/*]", True),
        ("pnpm-workspace.yaml", "packages:\n  - apps/*\n  # - libs/*\nother:\n  - libs/*\n", False),
        ("Cargo.toml", CARGO, True),
        ("Cargo.toml", CARGO + 'exclude = ["libs"]', False),
        ("Cargo.toml", CARGO + 'exclude = ["libs"]\nmembers = ["libs/a"]', True),
        ("Cargo.toml", "[package]", False),
        ("pyproject.toml", UV + 'members = ["libs/*"]', True),
        ("pyproject.toml", UV + 'members = ["libs/*"]\nexclude = ["libs/a"]', False),
        ("go.work", "go 1.22\r\nuse (\r\n\t./b // other\r\n\t./libs/a\r\n)\r\n", True),
        ("go.work", 'use "./libs/a"', True),
        ("go.work", "use ./b\n// use ./libs/a", False),
        ("pom.xml", "<modules>\n<module> libs </module></modules>", True),
        ("pom.xml", "<modules><!-- <module>libs/a</module> --></modules>", False),
    ],
)
def test_the_root_must_list_the_package(host, name, text, is_member):
    write(host, {name: text.encode(), f"libs/a/{OWN_FILE.get(name, name)}": ""})
    assert root_of(host / "libs/a") == (str(host) if is_member else None)


def test_the_outermost_counts_but_not_beyond_the_work_tree_or_in_the_home(host, monkeypatch):
    everything = '{"workspaces": ["**"]}'
    write(host, dict.fromkeys(["package.json", "in/package.json", "in/a/package.json"], everything))
    assert root_of(host / "in/a") == str(host)
    monkeypatch.setenv("HOME", str(host))
    assert root_of(host / "in/a") == str(host / "in")
    write(host, {"in/a/.git/HEAD": ""})
    assert root_of(host / "in/a") is None


@pytest.mark.parametrize(
    ("line", "below"),
    [
        ("*.pem", ["*.pem"]),
        ("keys/", ["keys/"]),
        ("/keys", []),
        ("libs/a/", []),
        ("libs/b/key", []),
        ("!/libs/*/key/", ["!/key/"]),
        ("**/a/key", ["/**/a/key", "/key"]),
        ("libs/**/key", ["/**/key"]),
    ],
)
def test_a_rule_of_the_root_is_rewritten_for_the_package(line, below):
    assert lines_below(line.encode(), b"libs/a") == [each.encode() for each in below]
