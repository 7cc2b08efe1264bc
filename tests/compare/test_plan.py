"""The planner alone, over every combination of what base, host and result can have at one path."""

from itertools import product

import pytest

from snapstore.compare.edits import FOLDER, State, edited_tree, edits_from, screened
from snapstore.compare.plan import make_plan
from snapstore.compare.protected import is_protected
from snapstore.compare.tree_diff import differences
from snapstore.objects import paths
from snapstore.objects.trees import EMPTY_ROOT, Kind, MemoryTrees

ONE, TWO = b"1" * 32, b"2" * 32
CASES = {
    "absent": {},
    "file": {b"p": State(Kind.FILE, ONE, 1)},
    "edited": {b"p": State(Kind.FILE, TWO, 1)},
    "executable": {b"p": State(Kind.EXECUTABLE, ONE, 1)},
    "link": {b"p": State(Kind.SYMLINK, ONE, 1)},
    "folder": {b"p": FOLDER, b"p/f": State(Kind.FILE, ONE, 1)},
}
# For each base and host, the verdict for each result in the order above:
# `.` nothing to do, `W` written, `C` conflict, `s` skipped.
TABLE = """
absent      absent      .WWWsW
absent      file        ..CCsC
absent      edited      .C.CsC
absent      executable  .CC.sC
absent      link        .CCCsC
absent      folder      .CCCs.
file        absent      ..CCsC
file        file        W.WWsW
file        edited      C..CsC
file        executable  C.C.sC
file        link        C.CCsC
file        folder      C.CCs.
edited      absent      .C.CsC
edited      file        C..CsC
edited      edited      WW.WsW
edited      executable  CC..sC
edited      link        CC.CsC
edited      folder      CC.Cs.
executable  absent      .CC.sC
executable  file        C.C.sC
executable  edited      CC..sC
executable  executable  WWW.sW
executable  link        CCC.sC
executable  folder      CCC.s.
link        absent      ssss.s
link        file        ssss.s
link        edited      ssss.s
link        executable  ssss.s
link        link        ssss.s
link        folder      ssss.s
folder      absent      .CCCs.
folder      file        C.CCs.
folder      edited      CC.Cs.
folder      executable  CCC.s.
folder      link        CCCCs.
folder      folder      WWWWs.
"""
VERDICTS = {(base, host): row for base, host, row in map(str.split, TABLE.strip().splitlines())}


class HostOf(dict):
    keeps_modes = True
    state = dict.get

    def names_in(self, folder):
        return [name for parent, name in map(paths.split, self) if parent == folder]

    def folds(self, folder, name, other):
        return False


def edits_between(base, result):
    memory = MemoryTrees()
    old, new = (edited_tree(memory.read, EMPTY_ROOT, states, memory.add_tree) for states in (base, result))
    return edits_from(differences(memory.read, old, memory.read, new))


@pytest.mark.parametrize(("base", "host", "result"), list(product(CASES, repeat=3)))
def test_the_table(base, host, result):
    edits, skipped = screened(
        edits_between(CASES[base], CASES[result]), links=lambda _: False, protected=False
    )
    plan = make_plan(edits, HostOf(CASES[host]))
    verdict = "s" if skipped else "C" if plan.conflicts else "W" if plan.steps else "."
    assert verdict == VERDICTS[base, host][list(CASES).index(result)]
    after = CASES[host] | {step.path: step.new for step in plan.steps}
    assert {path: state for path, state in after.items() if state} == CASES[
        result if verdict == "W" else host
    ]
    if verdict in ".W":
        assert plan.received == {edit.path for edit in edits}


@pytest.mark.parametrize(("base", "result"), list(product(CASES, repeat=2)))
def test_with_links_allowed_an_untouched_host_becomes_the_result(base, result):
    plan = make_plan(edits_between(CASES[base], CASES[result]), HostOf(CASES[base]))
    after = CASES[base] | {step.path: step.new for step in plan.steps}
    assert not plan.conflicts and {path: state for path, state in after.items() if state} == CASES[result]


def test_a_special_file_is_in_the_way():
    plan = make_plan(edits_between({}, CASES["file"]), HostOf({b"p": State(None)}))
    assert plan.conflicts == [(b"p", "in_the_way")]


def test_which_paths_are_protected():
    protected = (
        ".snapstore/x .snapignore a/.cursorignore .vscode/tasks.json .IDEA/x a.code-workspace .mcp.json"
    )
    for path in [*protected.split(), ".cursor/mcp.json", "web/.claude/deep/settings.json"]:
        assert is_protected(path.encode()), path
    for path in (".claude/notes.md", ".cursor/rules/a.mdc", "vscode/x", "package.json", ".gitignore"):
        assert not is_protected(path.encode()), path
