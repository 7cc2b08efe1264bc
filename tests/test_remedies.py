import ast
import inspect
import pickle
import re
import shlex
from pathlib import Path

import pytest

import snapstore
from snapstore import Applied, ConflictError, InputError, Project, Run, SandboxOptions, Store, TaskBoard
from snapstore.remedies import COMMANDS, FLAGS, Remedy, command, use, use_option
from snapstore_cli.commands.completion import whole_parser

OWNERS = {"Store": Store, "TaskBoard": TaskBoard, "Project": Project, "Run": Run, "Remote": snapstore.Remote}
TOP = whole_parser("snap")
PARSERS = TOP._subparsers._group_actions[0].choices
SOURCES = {path: ast.parse(path.read_text()) for path in Path(snapstore.__file__).parent.rglob("*.py")}


def built_by_the_source():
    """Every `use` and `use_option`. A value that is not a constant becomes `...`, or a word."""

    def value(node, otherwise):
        return node.value if isinstance(node, ast.Constant) else otherwise

    for tree in SOURCES.values():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("use", "use_option"):
                method = node.args[0].value if node.func.id == "use" else None
                options = {keyword.arg: value(keyword.value, ...) for keyword in node.keywords}
                run = "NAME" if options.pop("run", None) else None
                word = "apply" if method == "recover" else "WORD"
                yield Remedy(method, "", tuple(value(item, word) for item in node.args[2:]), options, run)


def methods_of(remedy):
    if remedy.method is None:
        every = [m for owner in OWNERS.values() for _, m in inspect.getmembers(owner, inspect.isfunction)]
        return [*every, SandboxOptions]
    owner, _, name = remedy.method.rpartition(".")
    owners = [OWNERS[owner]] if owner else [Run] if remedy.run else [Store, Project, Run]
    return [getattr(owner, name) for owner in owners if hasattr(owner, name)]


def fits_python(remedy):
    return any(set(remedy.options) <= set(inspect.signature(m).parameters) for m in methods_of(remedy))


def fits_command_line(remedy):
    words = shlex.split(command(remedy))

    def fits(parser):
        for flag, following in zip(words, [*words[1:], None], strict=True):
            if flag.startswith("-") and flag != "--":
                action = (TOP._option_string_actions | parser._option_string_actions).get(flag)
                if action is None or (action.choices and following and following not in action.choices):
                    return False
        return True

    if words[0] == "snap":
        return words[1] in PARSERS and fits(PARSERS[words[1]])
    return any(map(fits, PARSERS.values()))


def test_every_remedy_names_a_real_method_and_a_real_command():
    remedies = list(built_by_the_source())
    assert len(remedies) > 100
    assert [remedy for remedy in remedies if not (fits_python(remedy) and fits_command_line(remedy))] == []
    assert set(COMMANDS) <= {remedy.method for remedy in remedies}
    assert set(FLAGS) <= {name for remedy in remedies for name in remedy.options}


@pytest.mark.parametrize(
    "wrong", [use("gc", "", repair=True), use("log", "", run="a", rehash=True), use_option("", colour=True)]
)
def test_that_check_notices_a_wrong_remedy(wrong):
    assert not fits_python(wrong) and not fits_command_line(wrong)


def test_no_sentence_of_an_error_names_a_command_or_a_flag():
    found = [
        (path.name, text.value)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("Error")
        for argument in node.args[2:]
        for text in ast.walk(argument)
        if isinstance(text, ast.Constant) and re.search("`(snap |--)", str(text.value))
    ]
    assert found == []


def test_a_remedy_has_two_wordings():
    stage = use("copy_out", "stages it", run="my run", allow_empty=True, tracked=False, exclude=["*.o", "a"])
    error = InputError("usage", "no", "look first", stage, use_option("names one", image=...))
    assert error.hint == (
        "look first; `copy_out(allow_empty=True, tracked=False, exclude=['*.o', 'a'])` stages it; "
        "`image=...` names one"
    )
    assert error.command_hint == (
        "look first; `snap out 'my run' --allow-empty --no-tracked --exclude '*.o' --exclude a` stages it; "
        "`--image NAME` names one"
    )


def test_an_error_keeps_its_facts_when_pickled():
    remedy, outcome = use_option("names one", image=...), Applied("run", None, (), (), (), ())
    for error in (
        ConflictError("conflict", "no", "wait", remedy, outcome=outcome),
        InputError("not_a_store", "no", remedy, reason="no_store"),
    ):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), vars(copy)) == (type(error), vars(error))
