"""surface.txt and openapi.json list what programs can depend on, so that a diff shows each change to it."""

import difflib
import inspect
import json
import os
from collections import defaultdict
from pathlib import Path

import msgspec
import pytest

import snapstore
from snapstore_cli.commands.completion import whole_parser
from snapstore_cli.server import openapi
from support import needs
from support.files import write
from support.processes import snap

ROOT = Path(__file__).parents[1]
REWRITE = "REWRITE=1 .venv/bin/pytest tests/test_surface.py"
# Only the library makes these, so their constructors are not public.
HANDED_OUT = ("Change", "Diff", "Export", "Project", "Run", "Store")


def parameters(call):
    for position, item in enumerate(inspect.signature(call).parameters.values()):
        if item.name not in ("self", "cls"):
            place = "" if item.kind is item.KEYWORD_ONLY else f"{position}:"
            yield (
                place
                + item.name
                + ("" if item.default is item.empty else f"={item.default!r}".replace(" ", ""))
            )


def library():
    for name in snapstore.__all__:
        value = getattr(snapstore, name)
        yield f"python {name}", parameters(value) if inspect.isfunction(value) else ()
        if not inspect.isclass(value):
            continue
        if issubclass(value, BaseException):
            yield f"python {name}", [f"is:{value.__base__.__name__}"]
        elif issubclass(value, msgspec.Struct | tuple):
            yield f"python {name}", getattr(value, "__struct_fields__", None) or value._fields
        elif name not in HANDED_OUT:
            yield f"python {name}", parameters(value)
        for owner in (owner for owner in value.__mro__ if owner.__module__.startswith("snapstore")):
            for member, found in vars(owner).items():
                if inspect.isfunction(found) or isinstance(found, classmethod):
                    if not member.startswith("_"):
                        yield f"python {name}.{member}", parameters(getattr(value, member))
                    elif member in ("__iter__", "__enter__", "__bool__", "__fspath__"):
                        yield f"python {name}", [member]
                elif not member.startswith("_") and hasattr(found, "__get__"):
                    yield f"python {name}", [member]


def flags():
    top = whole_parser("snap")
    everywhere = set(top._option_string_actions)
    yield "flags snap", everywhere
    for name, parser in top._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for word in action.option_strings or [str(action.metavar or action.dest)]:
                if word not in everywhere:
                    yield f"flags {name}", [f"{word}={choice}" for choice in action.choices or ()] or [word]


def routes():
    document = openapi.document()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (
                f"route {method.upper()}:{path}",
                [operation["operationId"], *(p["name"] for p in operation["parameters"])],
            )
    for name, schema in document["components"]["schemas"].items():
        yield f"schema {name}", schema["properties"]


def fields_of(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from fields_of(item, path)
    elif isinstance(value, dict) and not path.endswith(("labels.", ".task.", "versions.", "disk_bytes.")):
        for key, item in value.items():
            yield path + key
            yield from fields_of(item, f"{path}{key}.")


def documents(host, top):
    write(host, {"a": "1\n", ".env": "", ".gitignore": "*.o\n", "x.o": "", "sub/.GIT": ""})
    write(
        top, {"plan.json": json.dumps({"tasks": [{"task_id": "t", "goal": "g", "command": ["touch", "t"]}]})}
    )
    edit = ("--", "sh", "-c", "echo 2 >> a")
    for words in (
        *(["snapshot", "--tag", "v"], ["tag"], ["tag", "w", "@"], ["ls", "@"], ["ignored"], ["log"]),
        *(["checkout", "@", "../copy"], ["export", "@", "-o", "../t.tar"], ["import", "../t.tar"]),
        *(["push", "v", f"file://{top}/remote"], ["pull", "v", f"file://{top}/remote"]),
        *(
            ["run", "--dry-run"],
            ["run", "--yes", *edit],
            ["status"],
            ["diff", "@", "--hunks"],
            ["undo", "--yes"],
        ),
        *(["in"], ["exec", *edit], ["out"], ["diff"], ["ps"], ["sandboxes"], ["du"], ["apply", "--yes"]),
        *(["stop", "--yes"], ["restore", "@", "--yes"], ["undo", "--yes"], ["discard", "--yes"]),
        *(["policy", "show"], ["policy", "check"], ["tasks", "run", "../plan.json", "--yes"]),
        *(["forget", "--keep-last", "1"], ["gc"], ["verify"], ["ls", "nothing"], ["watch", "status"]),
        *(["snapshot"], ["show"], ["log", "--stat"], ["hook", "install", "codex"], ["hook", "status"]),
        *(["snapshot"], ["revert", "@", "--yes"]),
    ):
        yield f"json {words[0]}", fields_of(snap("--json", *words, cwd=host, code=None).json)
    for name in ("first", "second"):
        snap("hook", "run", input=b'{"hook_event_name": "Stop"}', cwd=write(host, {name: ""}))
    for words in (["log"], ["show"], ["revert", "@", "--dry-run"]):
        yield f"json {words[0]}", fields_of(snap("--json", *words, cwd=host).json)


def assert_up_to_date(path, text):
    if os.environ.get("REWRITE"):
        path.write_text(text)
    changes = "".join(difflib.unified_diff(path.read_text().splitlines(True), text.splitlines(True), n=0))
    if changes:
        pytest.fail(f"{changes}\n{path.name} is out of date. Write it again with: {REWRITE}", pytrace=False)


def test_the_list_of_public_names_is_up_to_date(host, config, tmp_path):
    needs.bubblewrap()
    present = defaultdict(set)
    for subject, words in (*library(), *flags(), *routes(), *documents(host, tmp_path)):
        present[subject].update(words)
    lines = (" ".join([subject, *sorted(words)]) + "\n" for subject, words in sorted(present.items()))
    assert_up_to_date(ROOT / "tests/surface.txt", "".join(lines))


def test_the_openapi_file_is_up_to_date():
    assert_up_to_date(ROOT / "docs/openapi.json", openapi.text())
