"""Rules of the design that import-linter cannot see."""

import ast
from pathlib import Path

import pytest

import snapstore

SOURCE = Path(snapstore.__file__).parent


@pytest.mark.parametrize(
    ("names", "owners"),
    [
        ({"location", "own_folder", "is_guest"}, {"workspace"}),
        ({"run_key"}, {"history/migration.py", "history/transitions.py"}),
    ],
    ids=["only the workspace package knows the kinds", "only the transitions save a run"],
)
def test_a_name_is_used_by_its_owners_alone(names, owners):
    users = set()
    for file in SOURCE.rglob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text()))
        if any(isinstance(node, ast.Attribute) and node.attr in names for node in nodes):
            relative = file.relative_to(SOURCE)
            users.add(relative.parts[0] if relative.parts[0] in owners else str(relative))
    assert users and users <= owners
