"""What the short commands load, and that each import inside a function saves something."""

import ast
import os
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import snapstore
import snapstore_cli
from support.files import write

NEVER = """
    concurrent ctypes difflib inspect logging pickle psutil pyfastcdc rich shutil socket string subprocess
    tempfile tomli typing_extensions snapstore.agents snapstore.git snapstore.history.runs
    snapstore.history.writes snapstore.lending snapstore.operations.runs snapstore.sandbox snapstore.tasks
    snapstore.workspace snapstore_cli.hooks snapstore_cli.server snapstore_cli.writing
"""
LIST_MODULES = """
import sys
before = set(sys.modules)
from snapstore_cli import startup
startup.tune_interpreter()
code = startup.run_command(sys.argv[1:])
print(*set(sys.modules) - before, file=sys.stderr)
sys.exit(code)
"""


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ("snapshot", "hashlib rapidfuzz snapstore.compare.patch"),
        ("status", "hashlib"),
        (
            "diff @~1 @ --patch",
            "snapstore.folder.scan.scanner snapstore.folder.kernels snapstore.objects.ingest",
        ),
    ],
)
def test_a_short_command_loads_nothing_that_is_slow_and_unneeded(project, host, store, command, unneeded):
    for text in ("one\n", "one\ntwo\n"):
        write(host, {"file": text})
        project.snapshot()
    words = [sys.executable, "-c", LIST_MODULES, *command.split(), "--store", store.path]
    loaded = set(subprocess.run(words, cwd=host, capture_output=True, text=True, check=True).stderr.split())
    assert "snapstore.session" in loaded
    # LMDB's locks are reached through ctypes where they are semaphores.
    allowed = {"ctypes"} if sys.platform != "linux" else set()
    # There, `ExitStack` itself imports it.
    allowed |= {"inspect"} if sys.version_info >= (3, 15) else set()
    assert loaded & set(f"{NEVER} {unneeded}".split()) <= allowed


@cache
def sources():
    found = {}
    for package in (snapstore, snapstore_cli):
        top = Path(package.__file__).parent
        for file in top.rglob("*.py"):
            name = os.fspath(file.relative_to(top.parent).with_suffix("")).replace("/", ".")
            found[name.removesuffix(".__init__")] = ast.parse(file.read_text())
    return found


def imported_by(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in sources() or node.module in ("snapstore", "lmdb") else node.module


@cache
def at_the_top():
    return {name: set(imported_by(tree.body)) for name, tree in sources().items()}


@cache
def loaded_with(module):
    direct = at_the_top().get(module, set())
    return direct.union(*map(loaded_with, direct))


def test_any_module_can_be_the_first_that_is_imported():
    assert set(TopologicalSorter(at_the_top()).static_order()) >= sources().keys()


def test_no_function_imports_what_its_module_has_already_loaded():
    pointless = {
        (module, name)
        for module, tree in sources().items()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        for name in imported_by(ast.walk(function))
        if name in loaded_with(module)
    }
    assert not pointless
